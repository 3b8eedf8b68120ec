"""Typed numbers whose operators emit LLVM IR, one at a time or a vector at once."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from llvmlite import ir

BUILDER: ContextVar[Any] = ContextVar("builder")
"""The llvmlite builder of the function that is being emitted."""


_LONG_DOUBLE = {63: "x86_fp80", 112: "fp128"}.get(np.finfo(np.longdouble).nmant, "double")


class _LongDoubleType(ir.Type):  # type: ignore[misc]
    """C's `long double`, for which llvmlite has no class."""

    def _to_string(self) -> str:
        return _LONG_DOUBLE

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LongDoubleType)

    def __hash__(self) -> int:
        return hash(_LongDoubleType)


_FLOAT_TYPES = {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType, 128: _LongDoubleType}


@dataclass(frozen=True, slots=True)
class Scalar:
    kind: Literal["s", "u", "f"]
    bits: int

    def llvm(self, lanes: int | None = None) -> Any:
        element = _FLOAT_TYPES[self.bits]() if self.kind == "f" else ir.IntType(self.bits)
        return element if lanes is None else ir.VectorType(element, lanes)


PRED = Scalar("u", 1)
U8, U16, U32, U64 = (Scalar("u", bits) for bits in (8, 16, 32, 64))
S8, S16, S32, S64 = (Scalar("s", bits) for bits in (8, 16, 32, 64))
F32, F64 = Scalar("f", 32), Scalar("f", 64)
EXTENDED = F64 if _LONG_DOUBLE == "double" else Scalar("f", 128)
"""What `float` means in a native function: the same as `np.longdouble`."""

Operand: TypeAlias = "Value | int | float"
_Operator: TypeAlias = Callable[["Value", Operand], "Value"]


def _operator(signed: str, unsigned: str, floating: str = "", *, reflected: bool = False) -> _Operator:
    def emit(self: "Value", other: Operand) -> "Value":
        left, right = self.llvm, self.like(other).llvm
        if reflected:
            left, right = right, left
        method = {"s": signed, "u": unsigned, "f": floating}[self.type.kind]
        return Value(getattr(BUILDER.get(), method)(left, right), self.type)

    return emit


def _operators(signed: str, unsigned: str, floating: str = "") -> tuple[_Operator, _Operator]:
    return _operator(signed, unsigned, floating), _operator(signed, unsigned, floating, reflected=True)


def _comparison(symbol: str) -> _Operator:
    def emit(self: "Value", other: Operand) -> "Value":
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        method = {"s": "icmp_signed", "u": "icmp_unsigned", "f": floating}[self.type.kind]
        return Value(getattr(BUILDER.get(), method)(symbol, self.llvm, self.like(other).llvm), PRED)

    return emit


class Value:
    """Operators follow LLVM: integers wrap, `//` truncates, and an oversized shift gives poison.

    Dividing by zero, or the lowest integer by -1, traps. Both sides of an operator must have one type,
    which a Python number takes from the other side.
    """

    __slots__ = ("llvm", "type")

    def __init__(self, llvm: Any, scalar: Scalar) -> None:
        self.llvm = llvm
        self.type = scalar

    @property
    def lanes(self) -> int | None:
        return self.llvm.type.count if isinstance(self.llvm.type, ir.VectorType) else None

    def like(self, other: Operand) -> "Value":
        if not isinstance(other, Value):
            return constant(other, self.type, self.lanes)
        assert other.type == self.type, f"{self.type} meets {other.type}"
        return other

    def to(self, target: Scalar) -> "Value":
        """Convert the number. A float is truncated towards zero, and must fit the integer."""
        source = self.type
        if source.kind == target.kind == "f":
            method = "fpext" if target.bits > source.bits else "fptrunc"
        elif source.kind == "f":
            method = f"fpto{target.kind}i"
        elif target.kind == "f":
            method = f"{source.kind}itofp"
        elif target.bits < source.bits:
            method = "trunc"
        else:
            method = "sext" if source.kind == "s" else "zext"
        return Value(getattr(BUILDER.get(), method)(self.llvm, target.llvm(self.lanes)), target)

    def view(self, target: Scalar) -> "Value":
        """The same bits as another type of the same width."""
        return Value(BUILDER.get().bitcast(self.llvm, target.llvm(self.lanes)), target)

    def shuffled(self, sources: Sequence[int]) -> "Value":
        """A vector whose lane `i` holds this one's lane `sources[i]`."""
        indices = ir.Constant(S32.llvm(len(sources)), [int(source) for source in sources])
        return Value(BUILDER.get().shuffle_vector(self.llvm, self.llvm, indices), self.type)

    __add__, __radd__ = _operators("add", "add", "fadd")
    __sub__, __rsub__ = _operators("sub", "sub", "fsub")
    __mul__, __rmul__ = _operators("mul", "mul", "fmul")
    __truediv__, __rtruediv__ = _operators("", "", "fdiv")
    __floordiv__, __rfloordiv__ = _operators("sdiv", "udiv")
    __mod__, __rmod__ = _operators("srem", "urem")
    __and__, __rand__ = _operators("and_", "and_")
    __or__, __ror__ = _operators("or_", "or_")
    __xor__, __rxor__ = _operators("xor", "xor")
    __lshift__, __rlshift__ = _operators("shl", "shl")
    __rshift__, __rrshift__ = _operators("ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return Value(BUILDER.get().fneg(self.llvm), self.type) if self.type.kind == "f" else 0 - self

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth until the code runs: use select()")


class _Splat(ir.Constant):  # type: ignore[misc]
    """One constant in every lane. llvmlite would spell out each, which takes most of a handler's time."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.type, self.constant = ir.VectorType(element.type, lanes), element

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


def constant(number: int | float, scalar: Scalar, lanes: int | None = None) -> Value:
    if scalar.bits > 64 and scalar.kind == "f":
        return constant(number, F64, lanes).to(scalar)
    plain = float(number) if scalar.kind == "f" else int(number) & ((1 << scalar.bits) - 1)
    element = ir.Constant(scalar.llvm(), plain)
    return Value(element if lanes is None else _Splat(element, lanes), scalar)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    model = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(model, Value), "one side must give the type"
    chosen = BUILDER.get().select(condition.llvm, model.like(if_true).llvm, model.like(if_false).llvm)
    return Value(chosen, model.type)


def external(name: str, result: Any, *arguments: Any) -> Any:
    """Call an intrinsic or a C library function, on llvmlite's own values."""
    builder = BUILDER.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def intrinsic(name: str, first: Value, *others: Value) -> Value:
    """Call an LLVM intrinsic, such as `fma`, that is overloaded on the type that it takes and returns."""
    suffix = ("f" if first.type.kind == "f" else "i") + str(first.type.bits)
    if first.lanes:
        suffix = f"v{first.lanes}{suffix}"
    arguments = [value.llvm for value in (first, *others)]
    return Value(external(f"llvm.{name}.{suffix}", first.llvm.type, *arguments), first.type)
