"""A program is a list of loop nests, and each nest becomes one launch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kbench.compiler.attributes import Options
from kbench.compiler.ir.expressions import Buffer, Expr, Var
from kbench.compiler.ir.statements import Body, Each, Statement
from kbench.core.arithmetic import ceil_div
from kbench.core.findings import Dim3, Hint, Origin


@dataclass(frozen=True, slots=True)
class Axis:
    """One axis of a loop nest, with its part of the schedule.

    A point's position is `tile_number * tile + (step * threads + thread) * vector + lane - skew`. Tiles are
    assigned to blocks round-robin.
    """

    var: Var
    extent: int
    role: Literal["parallel", "swept", "contracted", "idle"] = "parallel"
    """How the axis is looped over.

    Each point of the `parallel` axes is called a row. A sweep is a loop within a row over the `swept` axes,
    such as a reduction. `contracted` is the swept axis of a matrix product. An `idle` axis has one point, and
    holds the threads that no other axis uses.
    """
    tile: int = 1
    threads: int = 1
    blocks: int = 1
    vector: int = 1
    skew: Expr | None = None
    """How far before the row's start its first vector begins, so that every vector is aligned."""
    cluster: int = 1
    """Each of `blocks` is a cluster of this many, whose threads take their steps as those of one block."""

    warps: int = 1
    """On the tensor cores, how many warps share the tile along it. On sm_90 they are warpgroups."""

    @property
    def inner(self) -> bool:
        return self.role in ("swept", "contracted")

    @property
    def span(self) -> int:
        """The number of positions that the tiles must cover, including room for the skew."""
        return self.extent + (0 if self.skew is None else self.vector - 1)

    @property
    def tiles(self) -> int:
        return ceil_div(self.span, self.tile)

    @property
    def steps(self) -> int:
        return ceil_div(self.tile, self.cluster * self.threads * self.vector)


@dataclass(frozen=True, slots=True)
class Cores:
    """What a nest on the tensor cores needs for its schedule, besides its axes' tiles, warps and blocks."""

    arch: str
    stages: int
    swizzle: int
    epilogue: str
    threads: int = 0
    blocks: int = 0
    """Where there are more tiles, each block takes several."""
    resident: int = 1
    """How many blocks a multiprocessor is to hold at once."""

    @property
    def is_hopper(self) -> bool:
        return self.arch == "sm_90"


@dataclass(frozen=True, slots=True)
class Nest:
    """Loops over `axes`, outermost first, whose body starts as one `Each` over the parallel ones."""

    axes: tuple[Axis, ...]
    body: Body
    origin: Origin
    scheduled: bool = False
    unroll: int = 1
    cache: str = "none"
    repeats_reductions: bool = False
    """Each thread of a row reduces the whole row by itself, instead of reducing a part and combining."""
    wide: bool = False
    """Its indices need 64 bits."""
    auxiliary: bool = False
    """The compiler added this nest, so only attributes that name its launch (`name@N`) apply to it."""
    cores: Cores | None = None

    @property
    def outer(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not axis.inner)

    @property
    def inner(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.inner)

    @property
    def binding_order(self) -> tuple[Axis, ...]:
        """The axis bound to x, the axis bound to y, and then the axes that share z."""
        innermost_first = self.axes[::-1]
        return tuple(sorted(innermost_first, key=lambda axis: axis.role == "contracted"))

    @property
    def block(self) -> Dim3:
        if self.cores:
            return self.cores.threads, 1, 1
        return _dimensions([axis.threads for axis in self.binding_order])

    @property
    def grid(self) -> Dim3:
        if self.cores:
            return self.cores.blocks, 1, 1
        return _dimensions([axis.blocks * axis.cluster for axis in self.binding_order])

    @property
    def cluster(self) -> Dim3:
        return _dimensions([axis.cluster for axis in self.binding_order])

    @property
    def unrolling_order(self) -> tuple[Axis, ...]:
        """`unroll` applies to the first of these axes along which a thread takes several steps."""
        return tuple(sorted(self.binding_order, key=lambda axis: not axis.inner))

    @property
    def row(self) -> Body:
        """Before tiling, what happens for each point of the parallel axes. Each `Each` in it is a sweep."""
        (each,) = self.body
        assert isinstance(each, Each)
        return each.body

    @property
    def sweeps(self) -> list[Each]:
        return [statement for statement in self.row if isinstance(statement, Each)]

    def with_row(self, row: Sequence[Statement], axes: Sequence[Axis] | None = None) -> "Nest":
        nest = replace(self, axes=self.axes if axes is None else tuple(axes))
        body = tuple(replace(s, axes=axis_vars(nest.inner)) if isinstance(s, Each) else s for s in row)
        return replace(nest, body=(Each(axis_vars(nest.outer), body, origin=self.origin),))

    @property
    def tiled(self) -> bool:
        return not (len(self.body) == 1 and isinstance(self.body[0], Each))

    def axis(self, var: Expr) -> Axis:
        return next(axis for axis in self.axes if axis.var == var)

    def with_axes(self, change: Callable[[Axis], Axis]) -> "Nest":
        return replace(self, axes=tuple(map(change, self.axes)))


@dataclass(frozen=True, slots=True)
class Program:
    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scratch: tuple[Buffer, ...]
    nests: tuple[Nest, ...]
    options: Options
    hints: tuple[Hint, ...] = ()

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.inputs + self.outputs + self.scratch

    def with_bodies(self, change: Callable[[Nest], Body]) -> "Program":
        return replace(self, nests=tuple(replace(nest, body=change(nest)) for nest in self.nests))

    def with_core_bodies(self, change: Callable[[Nest, Cores], Body]) -> "Program":
        """Like `with_bodies`, for the nests on the tensor cores."""
        return self.with_bodies(lambda nest: change(nest, nest.cores) if nest.cores else nest.body)


def axis_vars(axes: Sequence[Axis]) -> tuple[Var, ...]:
    return tuple(axis.var for axis in axes)


def points(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _dimensions(sizes: list[int]) -> Dim3:
    return math.prod(sizes[:1]), math.prod(sizes[1:2]), math.prod(sizes[2:])
