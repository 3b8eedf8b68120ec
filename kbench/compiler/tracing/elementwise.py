"""Constants, casts and ufuncs, with NumPy's promotion."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kbench.compiler.dtypes import BOOL, FLOAT16, FLOAT64, FLOATS, INT64, DType, as_scalar, extremes
from kbench.compiler.graph.nodes import Node
from kbench.compiler.ir.expressions import COMPARISONS
from kbench.compiler.tracing.recorder import RECORDER, record, refusal
from kbench.core.findings import Hint
from kbench.core.misuse import type_of

Operand: TypeAlias = tuple[Node, bool]
"""A value, and whether it is a Python number, which takes the other operand's type."""

MAX_TABLE = 1 << 16

_UFUNCS = """
    add subtract multiply divide floor_divide remainder fmod power negative absolute sign copysign
    maximum minimum fmax fmin sqrt cbrt hypot exp exp2 expm1 log log2 log10 log1p logaddexp erf erfc
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint
    less less_equal greater greater_equal equal not_equal isnan isinf isfinite signbit
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert
    left_shift right_shift square reciprocal positive conjugate fabs float_power deg2rad radians
    rad2deg degrees
"""
UFUNCS = frozenset(_UFUNCS.split())
_SYNONYMS = {"fabs": "absolute", "float_power": "power", "logical_xor": "not_equal"}
_ON_BOOLS = {
    **dict.fromkeys(("add", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "bitwise_and"), "logical_and"),
    "bitwise_xor": "not_equal",
    "invert": "logical_not",
}
_ON_WHOLE_NUMBERS = {"fmax": "maximum", "fmin": "minimum"}
_FACTORS = {"deg2rad": np.pi / 180, "radians": np.pi / 180, "rad2deg": 180 / np.pi, "degrees": 180 / np.pi}


def constant(value: Any, dtype: DType, shape: tuple[int, ...] = ()) -> Node:
    return record("constant", dtype, shape, detail=as_scalar(value, dtype))


def iota(extent: int) -> Node:
    return record("iota", INT64, (extent,))


def embed(value: Any) -> Node:
    """A number or an array that the function did not get as an argument."""
    array = np.asarray(value)
    if array.dtype.kind not in "biu" and array.dtype not in FLOATS:
        raise refusal(f"kbench cannot compute with {type_of(value)} of {array.dtype}", "Use real numbers")
    flat = array.ravel()
    if flat.tobytes() == flat[:1].tobytes() * flat.size:
        return constant(flat[0] if flat.size else 0, array.dtype, array.shape)
    if array.dtype.kind in "iuf" and np.array_equal(flat, np.arange(flat.size)):
        return record("reshape", array.dtype, array.shape, cast(iota(flat.size), array.dtype))
    if array.ndim > 1 and array.size == math.prod(array.shape[-2:]) and (mask := _triangular(array)):
        return mask
    if array.size > MAX_TABLE:
        raise refusal(
            f"a constant array of {array.size} elements is too large for the source ({MAX_TABLE} at most)",
            "Pass it as an argument",
        )
    return record("table", array.dtype, array.shape, detail=array.copy())


def _triangular(array: NDArray[Any]) -> Node | None:
    """`array` as a formula, if it holds one value up to some diagonal and another beyond, as a mask does."""
    rows, columns = array.shape[-2:]
    matrix = array.reshape(rows, columns)
    below, above = matrix[-1, 0], matrix[0, -1]
    last = int(np.sum(matrix[1:, 0] == below) + np.sum(matrix[0] == below)) - rows
    if np.where(np.tri(rows, columns, last, bool), below, above).tobytes() != matrix.tobytes():
        return None
    row = record("reshape", INT64, (*array.shape[:-1], 1), iota(rows))
    diagonal = apply_ufunc(np.subtract, (iota(columns), False), (row, False))
    is_below = apply_ufunc(np.less_equal, (diagonal, False), (constant(last, INT64), False))
    return where(is_below, (constant(below, array.dtype), False), (constant(above, array.dtype), False))


def cast(node: Node, dtype: DType) -> Node:
    if node.dtype == dtype:
        return node
    if node.op == "constant":
        value = node.detail if dtype in FLOATS else np.array(node.detail, node.dtype).astype(dtype)
        return constant(value, dtype, node.shape)
    return record("cast", dtype, node.shape, node)


def promoted(*operands: Operand) -> list[Node]:
    """The operands in their common type."""
    dtype = np.result_type(*(as_scalar(0, node.dtype) if weak else node.dtype for node, weak in operands))
    return [cast(node, dtype) for node, _ in operands]


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    args = cast(condition, BOOL), *promoted(chosen, otherwise)
    return record("where", args[1].dtype, np.broadcast_shapes(*(arg.shape for arg in args)), *args)


def apply_ufunc(ufunc: np.ufunc, *operands: Operand) -> Node:
    op = ufunc.__name__
    if op not in UFUNCS:
        raise refusal(f"kbench cannot build np.{op}", "docs/how-to/builder.md lists what it can")
    adapts = not all(weak for _, weak in operands)
    kinds = [
        type(as_scalar(0, n.dtype)) if weak and adapts and n.dtype != BOOL else n.dtype
        for n, weak in operands
    ]
    *inputs, result = ufunc.resolve_dtypes((*kinds, None))
    common = BOOL if op.startswith("logical") else np.result_type(*inputs)
    for node, weak in operands:
        whole = weak and node.op == "constant" and common.kind in "iu"
        if whole and not extremes(common)[0] <= node.detail <= extremes(common)[1]:
            if op not in COMPARISONS:
                raise OverflowError(f"Python integer {node.detail} out of bounds for {common}")
            common = INT64 if common.itemsize < 8 else FLOAT64
    if (
        op in COMPARISONS
        and common.kind in "iu"
        and common.itemsize < 8
        and any(_is_argument(o) for o in operands)
    ):
        common = INT64  # NumPy compares with a Python integer exactly, however large.
    _warn_of_float64(common, operands)
    if common == FLOAT16 and not any(node.dtype in FLOATS for node, _ in operands):
        _hint(
            f"NumPy computes np.{op} of 8-bit values in float16, so the reference has only three digits "
            "from here on. Convert them with astype(np.float32) first."
        )
    args = [cast(node, common) for node, _ in operands]
    return _primitive(op, result, np.broadcast_shapes(*(arg.shape for arg in args)), args)


def apply_operator(ufunc: np.ufunc, *nodes: Node) -> Node:
    """Apply an operator to Python numbers. Bools count as integers, and negative powers give floats."""
    args = list(nodes)
    if not ufunc.__name__.startswith("bitwise"):
        args = [cast(node, INT64) if node.dtype == BOOL else node for node in args]
    if ufunc is np.power and (args[1].op == "negative" or (args[1].op == "constant" and args[1].detail < 0)):
        args = [cast(node, FLOAT64) for node in args]
    return apply_ufunc(ufunc, *((node, True) for node in args))


def _is_argument(operand: Operand) -> bool:
    return operand[1] and operand[0].op != "constant"


def _primitive(op: str, result: DType, shape: tuple[int, ...], args: list[Node]) -> Node:
    first, op = args[0], _SYNONYMS.get(op, op)
    if first.dtype not in FLOATS:
        if op in ("floor", "ceil", "trunc", "rint") or (op == "absolute" and first.dtype.kind in "bu"):
            return first
        if op in ("isnan", "isinf", "isfinite"):
            return constant(op == "isfinite", BOOL, shape)
        op = _ON_WHOLE_NUMBERS.get(op, op)
    if op in ("positive", "conjugate"):
        return first
    if op == "square":
        op, args = "multiply", [first, first]
    elif op == "reciprocal":
        if result not in FLOATS:
            raise refusal("np.reciprocal of integers is nearly always 0", "Write 1 / x")
        op, args = "divide", [constant(1, result), first]
    elif op in _FACTORS:
        op, args = "multiply", [first, constant(_FACTORS[op], result)]
    return record(_ON_BOOLS.get(op, op) if first.dtype == BOOL else op, result, shape, *args)


def _warn_of_float64(common: DType, operands: tuple[Operand, ...]) -> None:
    narrow = [node.dtype for node, _ in operands if node.dtype in FLOATS and node.dtype != FLOAT64]
    if common == FLOAT64 and narrow and any(n.op == "constant" and n.dtype == FLOAT64 for n, _ in operands):
        _hint(
            f"A NumPy float64 constant turns {narrow[0]} into float64 here, as it does in NumPy, "
            "and that is slow on a GPU. Wrap the constant in float()."
        )


def _hint(message: str) -> None:
    recorder = RECORDER.get()
    origin = recorder.look()
    recorder.hints[Hint(message, origin.file, origin.line)] = None
