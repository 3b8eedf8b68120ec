"""From an expression of scalars to the IR."""

import ast
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from kbench.compiler.dtypes import BOOL, SUPPORTED, widened
from kbench.compiler.ir.expressions import Buffer, Expr, Load, call
from kbench.compiler.loops.scope import Scope
from kbench.compiler.loops.source import refusal
from kbench.compiler.loops.trees import names
from kbench.compiler.loops.values import (
    Value,
    apply,
    as_float,
    as_int,
    element,
    extreme,
    number,
    position,
    select,
    special,
    typed_integer,
)
from kbench.compiler.tracing.elementwise import MAX_TABLE, UFUNCS

OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
    ast.Pow: np.power,
    ast.LShift: np.left_shift,
    ast.RShift: np.right_shift,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.invert,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_SEE_DOCS = "docs/how-to/loop-kernels.md lists what it can"
_MATH = """sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh
    asinh acosh atanh pow fmod fabs copysign radians degrees"""


def _on_floats(ufunc: np.ufunc, *values: Value) -> Value:
    return apply(ufunc, *map(as_float, values))


def _classified(ufunc: np.ufunc, value: Value) -> Value:
    return Value(_on_floats(ufunc, value).expr, True)


def _log(value: Value, base: Value | None = None) -> Value:
    logarithm = _on_floats(np.log, value)
    return logarithm if base is None else apply(np.divide, logarithm, _on_floats(np.log, base))


def _hypot(first: Value, second: Value, *others: Value) -> Value:
    return reduce(partial(_on_floats, np.hypot), (second, *others), first)


def _rounded(ufunc: np.ufunc, value: Value) -> Value:
    return as_int(apply(ufunc, value) if value.dtype.kind == "f" else value)


def _extreme(op: str, first: Value, second: Value, *others: Value) -> Value:
    return reduce(partial(extreme, op), (second, *others), first)


_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    **{getattr(math, name): partial(_on_floats, getattr(np, name)) for name in _MATH.split()},
    **{getattr(math, name): partial(_rounded, getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{getattr(math, name): partial(special, name) for name in ("erf", "erfc")},
    **{getattr(np, name): partial(apply, getattr(np, name)) for name in UFUNCS if hasattr(np, name)},
    **{
        getattr(math, name): partial(_classified, getattr(np, name))
        for name in ("isnan", "isinf", "isfinite")
    },
    math.log: _log,
    math.hypot: _hypot,
    np.round: lambda value: apply(np.rint, value) if value.dtype.kind == "f" else value,
    round: partial(_rounded, np.rint),
    abs: partial(apply, np.absolute),
    pow: partial(apply, np.power),
    min: partial(_extreme, "minimum"),
    max: partial(_extreme, "maximum"),
    int: as_int,
    float: as_float,
    bool: lambda value: Value(value.to(BOOL), True),
    np.where: lambda condition, chosen, otherwise: select(condition.to(BOOL), chosen, otherwise),
    np.clip: lambda value, low, high: apply(np.minimum, apply(np.maximum, value, low), high),
}


@dataclass(slots=True)
class Expressions:
    scope: Scope
    buffers: Mapping[str, Buffer]
    variable: Callable[[ast.Name], Value]
    tables: dict[tuple[Any, ...], Buffer]

    def truth(self, node: ast.expr) -> Expr:
        return self.value(node).to(BOOL)

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(bool() | int() | float() as literal):
                return number(literal)
            case ast.Constant(np.integer() as typed):
                return typed_integer(typed)
            case ast.Name(name) if name in self.buffers and not self.buffers[name].shape:
                return element(Load(self.buffers[name], ()))
            case ast.Name(name) if name in self.buffers or isinstance(self.scope.resolve(node), np.ndarray):
                cause = f"{name!r} is a whole array, and a kernel computes with one element at a time"
                raise refusal(
                    node, cause, "Index it in a loop, or leave out @kb.kernel to work on whole arrays"
                )
            case ast.Name(name) if name not in self.scope.outside:
                return self.variable(node)
            case ast.Subscript():
                return element(self.element(node))
            case ast.UnaryOp(ast.Not(), operand):
                return Value(call("logical_not", self.truth(operand)), True)
            case ast.UnaryOp(op, operand):
                return self.operation(node, op, self.value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return self.operation(node, op, self.value(left), self.value(right))
            case ast.BoolOp(op, operands):
                return reduce(partial(_either, isinstance(op, ast.And)), map(self.value, operands))
            case ast.IfExp(test, chosen, otherwise):
                return select(self.truth(test), self.value(chosen), self.value(otherwise))
            case ast.Call():
                return self._call(node)
            case ast.Tuple():
                raise refusal(node, "a number is needed here, not a tuple", "Take its members one by one")
        raise refusal(node, "a kernel cannot compute this", _SEE_DOCS)

    def operation(self, node: ast.AST, op: ast.AST, *operands: Value) -> Value:
        if type(op) not in OPERATORS:
            raise refusal(node, "a kernel has no such operator", _SEE_DOCS)
        return _checked(node, partial(apply, OPERATORS[type(op)]), operands)

    def integer(self, node: ast.expr, what: str) -> Value:
        value = self.value(node)
        if value.dtype.kind not in "iu":
            cure = "Wrap it in int(). A variable that ever holds a float is a float throughout"
            raise refusal(node, f"{what} must be an integer, and this is {value.dtype.name}", cure)
        return value

    def element(self, node: ast.Subscript) -> Load:
        is_array = isinstance(node.value, ast.Name) and node.value.id in self.buffers
        buffer = self.buffers[ast.unparse(node.value)] if is_array else self._table(node.value)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if any(isinstance(item, ast.Slice) for item in items):
            raise refusal(node, "a kernel cannot take a slice", "Loop over its elements")
        if len(items) != len(buffer.shape):
            cause = f"{buffer.name} has the shape {buffer.shape}, and a kernel takes one element at a time"
            raise refusal(node, cause, "Give one index for each axis")
        return buffer[
            [position(self.integer(i, "an index"), n) for i, n in zip(items, buffer.shape, strict=True)]
        ]

    def _table(self, node: ast.expr) -> Buffer:
        """Turn a tuple of constants or a global array into a constant table in the generated source."""
        is_constant = self.scope.is_known(node) and not names([node]) & self.buffers.keys()
        contents = np.asarray(self.scope.evaluate(node) if is_constant else None, order="C")
        if contents.dtype not in SUPPORTED or not contents.ndim:
            cause = "only an array, or a tuple of constants, can take an index that varies"
            raise refusal(node, cause, "Index the array itself, with one index for each axis")
        if contents.size > MAX_TABLE:
            cause = f"a constant array of {contents.size} elements is too large ({MAX_TABLE} at most)"
            raise refusal(node, cause, "Pass it as an argument")
        contents = contents.astype(widened(contents.dtype))
        key = contents.dtype, contents.shape, contents.tobytes()
        if key not in self.tables:
            name = self.scope.taken.fresh(node.id.lower() if isinstance(node, ast.Name) else "table")
            self.tables[key] = Buffer(name, contents.dtype, contents.shape, "constant", contents=key[2])
        return self.tables[key]

    def _call(self, node: ast.Call) -> Value:
        function = self.scope.resolve(node.func)
        for dtype in SUPPORTED:
            if function is dtype.type and len(node.args) == 1:
                return element(self.value(node.args[0]).to(dtype))
        if not isinstance(function, Hashable) or function not in _FUNCTIONS:
            raise refusal(node.func, f"a kernel cannot call {ast.unparse(node.func)}", _SEE_DOCS)
        if node.keywords:
            raise refusal(node.keywords[0], "a kernel cannot pass this by keyword", "Pass it by position")
        result = _checked(node, _FUNCTIONS[function], [self.value(each) for each in node.args])
        # NumPy functions return NumPy integers even for Python ones, and those do not adapt to narrower
        # types.
        is_numpys = function is getattr(np, getattr(function, "__name__", ""), None)
        return replace(result, weak=False) if is_numpys and result.dtype.kind != "f" else result


def _either(is_and: bool, first: Value, second: Value) -> Value:
    if first.dtype == second.dtype == BOOL:
        return apply(np.logical_and if is_and else np.logical_or, first, second)
    return select(first.to(BOOL), *((second, first) if is_and else (first, second)))


def _checked(node: ast.AST, rule: Callable[..., Value], operands: Sequence[Value]) -> Value:
    try:
        return rule(*operands)
    except OverflowError as error:
        raise refusal(node, str(error), "Convert the other operand with int() first") from None
    except (TypeError, ValueError, IndexError):
        types = ", ".join(operand.dtype.name for operand in operands)
        raise refusal(
            node, f"this is not defined for ({types})", "Check the operands' number and types"
        ) from None
