"""Statements. Each knows the Python line that it came from."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kbench.compiler.dtypes import DType
from kbench.compiler.ir.expressions import Buffer, Expr, Load, Var
from kbench.core.findings import Origin


@dataclass(frozen=True, slots=True)
class Statement:
    origin: Origin = field(kw_only=True, compare=False)


Body: TypeAlias = tuple[Statement, ...]
Place: TypeAlias = Var | Load


@dataclass(frozen=True, slots=True)
class Let(Statement):
    """Declare and initialise a scalar, which lives until the end of the enclosing body.

    It may take the name of an earlier variable only if that one is never used again.
    """

    var: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Declare(Statement):
    """Declare an uninitialised buffer in registers or shared memory."""

    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Assign(Statement):
    target: Place
    value: Expr


@dataclass(frozen=True, slots=True)
class AtomicAdd(Statement):
    target: Load
    value: Expr


@dataclass(frozen=True, slots=True)
class Copy(Statement):
    """Copy `count` consecutive elements in one access of up to 16 bytes.

    Source and target are aligned to its size.
    """

    target: Load
    source: Load
    count: int


@dataclass(frozen=True, slots=True)
class Reduce(Statement):
    """Fold `values` into `targets`, in any order. `kind` is a key of `reducers.REDUCERS`."""

    kind: str
    targets: tuple[Place, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Contract(Reduce):
    """A matrix product's reduction: the `sum` of left times right, or attention's `softmax_mean`."""

    operands: DType | None = None
    """The type in which the tensor cores take its factors, if they are to."""


@dataclass(frozen=True, slots=True)
class Combine(Statement):
    """All-reduce `targets` across the threads of a row. The whole block must take part."""

    kind: str
    targets: tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Exchange(Statement):
    """Store `value` in `target`, in the shared memory of the cluster's block `receiver` if there is one.

    Then wait until the cluster has filled this block's own buffer. Every thread of it runs this exactly once.
    """

    target: Load
    value: Expr
    receiver: Expr


@dataclass(frozen=True, slots=True)
class Tiles(Statement):
    """Run `body` once for each tile of these axes of the nest."""

    axes: tuple[Var, ...]
    body: Body


@dataclass(frozen=True, slots=True)
class Each(Statement):
    """Run `body` for each point of these axes, in any order. Within `Tiles`, for the points of that tile."""

    axes: tuple[Var, ...]
    body: Body
    cooperative: bool = False
    """The block's threads divide the points among themselves, last axis fastest, ignoring the axes' binding.

    The body empties a shared buffer or fills one, which gets zeros where the tile extends past the array.
    """


@dataclass(frozen=True, slots=True)
class For(Statement):
    """A serial loop over `range(start, stop, step)`. The body must not change what the bounds read."""

    var: Var
    start: Expr
    stop: Expr
    step: int
    body: Body
    kind: Literal["serial", "lanes", "unrollable", "unrolled"] = "serial"
    """The `vector` attribute applies to `lanes` loops, and the `unroll` attribute to `unrollable` ones."""


@dataclass(frozen=True, slots=True)
class While(Statement):
    condition: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class If(Statement):
    condition: Expr
    body: Body
    orelse: Body = ()
    kind: Literal["branch", "guard", "fast path"] = "branch"
    """A `guard` is a bounds check on the tile or array.

    A `fast path` has such checks only in its `orelse`.
    """


@dataclass(frozen=True, slots=True)
class Jump(Statement):
    """Leave the innermost `For` or `While`, or go on to its next iteration."""

    keyword: Literal["break", "continue"]


@dataclass(frozen=True, slots=True)
class Print(Statement):
    """Print text and values with nothing between them."""

    parts: tuple[str | Expr, ...]


@dataclass(frozen=True, slots=True)
class Barrier(Statement):
    """Wait for all threads of the block."""
