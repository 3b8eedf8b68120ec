"""Expressions of the loop IR. They are pure, immutable and compared by value, and carry no source line."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal, TypeAlias

from kbench.compiler.dtypes import BOOL, FLOAT32, HALVES, INDEX, DType, Scalar, as_scalar

Space: TypeAlias = Literal["global", "scalar", "constant", "shared", "register"]

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
PREDICATES = (*COMPARISONS, "isnan", "isinf", "isfinite", "signbit")


class Expr:
    __slots__ = ()
    dtype: DType

    def __add__(self, other: "Expr | int") -> "Expr":
        return call("add", self, other)

    def __sub__(self, other: "Expr | int") -> "Expr":
        return call("subtract", self, other)

    def __mul__(self, other: "Expr | int") -> "Expr":
        return call("multiply", self, other)

    def __floordiv__(self, other: int) -> "Expr":
        return call("div", self, other)

    def __mod__(self, other: int) -> "Expr":
        return call("mod", self, other)


@dataclass(frozen=True, slots=True)
class Const(Expr):
    value: Scalar = field(compare=False)
    dtype: DType = INDEX
    text: str = field(init=False, repr=False)
    """Equality compares this text, because float == finds 0.0 equal to -0.0, and NaN unequal to itself."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", as_scalar(self.value, self.dtype))
        object.__setattr__(self, "text", repr(self.value))


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """A scalar. Names that passes make up hold a dot, so that they cannot collide with the user's."""

    name: str
    dtype: DType = INDEX


@dataclass(frozen=True, slots=True)
class Buffer:
    """A C-contiguous array. One in the space `scalar` is an argument passed by value."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    space: Space = "global"
    zeroed: bool = field(default=False, compare=False)
    """Global memory that holds zeros before the first launch."""
    contents: bytes = field(default=b"", repr=False, compare=False)
    """The elements of a buffer in the space `constant`."""
    axes: tuple[Var, ...] = ()
    """Until loops are bound to threads, an on-chip buffer has one element per point of these axes."""
    padding: int = 0
    """Extra elements in each row of a shared buffer, to avoid bank conflicts."""
    owned: bool = False
    """Shared memory in which each element belongs to one thread, so that it needs no barrier."""
    flat: bool = False
    """A shared buffer that is bound with a single axis, so that copying it whole takes no division."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Expr | Sequence[Expr]) -> "Load":
        return Load(self, (index,) if isinstance(index, Expr) else tuple(index))


@dataclass(frozen=True, slots=True)
class Load(Expr):
    """An element of a buffer, by one index for each axis or by a single flat one."""

    buffer: Buffer
    index: tuple[Expr, ...]
    dtype: DType = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.buffer.dtype)

    @property
    def offset(self) -> Expr:
        return self.index[0] if len(self.index) == 1 else flatten(self.index, self.buffer.shape)


@dataclass(frozen=True, slots=True)
class Call(Expr):
    """An operation on operands of one type. Any operand may be evaluated, even one that is not needed.

    `op` is the name of a NumPy ufunc and means the same, or one of:

    - `where(condition, a, b)` and `cast(a)`;
    - `div(a, n)` and `mod(a, n)`, of an index that is not negative by a positive constant;
    - `part(axis)`, which of the blocks that share a reduced axis this is;
    - `thread_index(d)` and `block_index(d)`, for the dimension 0, 1 or 2;
    - `shuffle_xor(a, mask)`, the `a` of another lane. The whole warp must take part.
    """

    op: str
    args: tuple[Expr, ...]
    dtype: DType


ZERO = Const(0)
TRUE = Const(True, BOOL)
FALSE = Const(False, BOOL)
THREAD_INDEX = tuple(Call("thread_index", (Const(dimension),), INDEX) for dimension in range(3))
BLOCK_INDEX = tuple(Call("block_index", (Const(dimension),), INDEX) for dimension in range(3))


def call(op: str, first: Expr, *others: Expr | Scalar) -> Expr:
    """Build a call of `op`. Python numbers among the operands take the type of the first."""
    rest = (other if isinstance(other, Expr) else Const(other, first.dtype) for other in others)
    return Call(op, (first, *rest), BOOL if op in PREDICATES else first.dtype)


def where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    return Call("where", (condition, chosen, otherwise), chosen.dtype)


def cast(value: Expr, dtype: DType) -> Expr:
    match value:
        case Expr() if value.dtype == dtype:
            return value
        case Call("cast", (inner,)) if inner.dtype == dtype == INDEX and value.dtype.itemsize == 8:
            return inner
        case Call("cast", (inner,)) if inner.dtype == dtype and dtype in HALVES and value.dtype == FLOAT32:
            return inner
        case Const(int() as number) if INDEX in (dtype, value.dtype) and dtype.itemsize == 8:
            return Const(number, dtype)
    return Call("cast", (value,), dtype)


def all_of(conditions: Iterable[Expr]) -> Expr:
    needed = [condition for condition in dict.fromkeys(conditions) if condition != TRUE]
    return reduce(lambda a, b: call("logical_and", a, b), needed) if needed else TRUE


def conjuncts(condition: Expr) -> list[Expr]:
    match condition:
        case Call("logical_and", (a, b)):
            return conjuncts(a) + conjuncts(b)
    return [condition]


def flatten(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    offset: Expr = ZERO
    for position, extent in zip(index, shape, strict=True):
        offset = offset * extent + position
    return offset


def unflatten(offset: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    quotients = [offset // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(quotient % shape[axis] if axis else quotient for axis, quotient in enumerate(quotients))


def operands(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Call):
        return expr.args
    return expr.index if isinstance(expr, Load) else ()


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """`expr` and all that it holds, from left to right."""
    pending = [expr]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(operands(current)))


def variables(expr: Expr) -> set[Var]:
    return {each for each in subexpressions(expr) if isinstance(each, Var)}


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every subexpression, operands first."""
    if isinstance(expr, Call):
        expr = Call(expr.op, tuple([rewrite(arg, rule) for arg in expr.args]), expr.dtype)
    elif isinstance(expr, Load):
        expr = Load(expr.buffer, tuple([rewrite(position, rule) for position in expr.index]))
    return rule(expr)


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    return rewrite(expr, lambda each: values.get(each, each) if isinstance(each, Var) else each)
