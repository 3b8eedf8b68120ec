"""Statements on whole tiles, for the tensor cores, and the instructions that they become.

A fragment is a register buffer with `axes`. Its elements are spread over the warps as the tensor cores hold
them, and `Each` over its axes has each thread visit its own.
"""

from dataclasses import dataclass

from kbench.compiler.dtypes import DType
from kbench.compiler.ir.expressions import Buffer, Expr, Load, Var
from kbench.compiler.ir.statements import Body, Statement
from kbench.core.tensor_maps import TensorMap


@dataclass(frozen=True, slots=True)
class Tile:
    """An operand's tile in shared memory, with room for several stages.

    It is cut into panels that lie one after another, each with all the rows and `panel` columns. In a panel,
    the 16-byte pieces of each row are shuffled, so that a column of them meets every bank.
    """

    name: str
    dtype: DType
    axes: tuple[Var, Var]
    """The axis across the rows, and the one along them."""
    shape: tuple[int, int]
    panel: int
    stages: int
    ring: str
    """Tiles that are fetched and released together have the same."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def panel_bytes(self) -> int:
        return self.panel * self.dtype.itemsize

    @property
    def buffer(self) -> Buffer:
        return Buffer(self.name, self.dtype, (self.stages, self.size), "shared")

    @property
    def stage(self) -> Var:
        """The stage that is being multiplied."""
        return Var(f"{self.ring}.stage")


@dataclass(frozen=True, slots=True)
class Window:
    """A stack of matrices within a buffer, whose rows are contiguous and start on multiples of 16 bytes."""

    buffer: Buffer
    shape: tuple[int, ...]
    """Innermost first: along a row, across the rows, and then the axes of the stack."""
    strides: tuple[int, ...]
    """In elements, for all but the first axis."""
    corner: tuple[Expr, ...]
    """Where the operand's matrix begins along each axis. It ends with the window's rows and columns."""


@dataclass(frozen=True, slots=True)
class Fetch(Statement):
    """Fill a tile with `value` at the points from `starts` on, and with zeros from `ends` on."""

    tile: Tile
    starts: tuple[Expr, Expr]
    value: Expr
    ends: tuple[int, int]
    window: Window | None
    """Where `value` lies, unless threads must compute it."""
    stage: Expr | None = None
    barrier: Load | None = None
    """The mbarrier that counts its bytes. Without one, it ends with the threads' group of copies."""


@dataclass(frozen=True, slots=True)
class Staged(Statement):
    """The `Fetch` statements that open `body` fill tiles that only the rest of it reads."""

    body: Body

    @property
    def fetches(self) -> list[Fetch]:
        return [each for each in self.body if isinstance(each, Fetch)]

    @property
    def rest(self) -> Body:
        return tuple(each for each in self.body if not isinstance(each, Fetch))


@dataclass(frozen=True, slots=True)
class Multiply(Statement):
    """Add the product of two tiles, or of a fragment and a tile, to the fragment `result`."""

    result: Buffer
    left: Tile | Buffer
    right: Tile
    adds: bool = True
    """If not, the product replaces what `result` held."""


@dataclass(frozen=True, slots=True)
class Finish(Statement):
    """On sm_90, where a `Multiply` only begins, wait until all are complete and `result` may be used."""

    result: Buffer


@dataclass(frozen=True, slots=True)
class Instruction(Statement):
    """One of `printers.instructions`. A `Load` among its arguments stands for the element's address."""

    name: str
    args: tuple[Expr, ...] = ()
    variant: tuple[str | int, ...] = ()
    """What is part of the instruction's own text, such as a shape or a type."""


@dataclass(frozen=True, slots=True)
class MapOf(Expr):
    """A tensor map that the launch takes as a parameter."""

    buffer: Buffer
    map: TensorMap
    dtype: DType


def start_of(axis: Var) -> Var:
    """Where the block's tile begins."""
    return Var(f"{axis.name}.start")
