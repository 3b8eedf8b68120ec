"""Gives a nest the schedule that the user asked for, fills in the rest, and refuses what cannot exist."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kbench.compiler.attributes import FOR_THREADS, Options, Request, impossible
from kbench.compiler.cores.scheduling import schedule_on_cores
from kbench.compiler.ir.expressions import Var
from kbench.compiler.ir.program import Axis, Nest
from kbench.compiler.schedule import clusters, defaults, short_rows
from kbench.compiler.schedule.limits import MAX_REGISTER_ELEMENTS, Limits, limits_of
from kbench.compiler.schedule.merging import merged
from kbench.compiler.schedule.reuse import is_product, stageable
from kbench.compiler.schedule.vectors import default_vector, with_vector
from kbench.core.arithmetic import ceil_div
from kbench.core.device import WARP_SIZE
from kbench.core.errors import ScheduleError

MAX_ROWS_PER_THREAD = 4096


def schedule(nest: Nest, number: int, options: Options) -> Nest:
    """`nest`, scheduled as launch `number`."""
    if nest.scheduled:
        return nest
    if on_cores := schedule_on_cores(nest, number, options):
        return on_cores
    asked = dict(options.by_launch.get(number, {}))
    if foreign := [f"{name}@{number}" for name in asked if name not in FOR_THREADS]:
        cause = f"launch {number} does not run on the tensor cores, so {foreign[0]} has no meaning"
        raise impossible(nest.origin, cause, dict.fromkeys(foreign))
    common = {} if nest.auxiliary else {k: v for k, v in options.common.items() if k in FOR_THREADS}
    if "tile" in common and not takes_tile(nest, common["tile"]):
        del common["tile"]  # It is meant for another launch.
    return _Scheduler(Request(**common | asked), number, options, limits_of(options), nest).run()


def takes_tile(nest: Nest, tile: Sequence[int]) -> bool:
    return any(
        len(tile) in (len(real_axes(each)), len(each.outer) * is_product(each)) for each in _forms(nest)
    )


def real_axes(nest: Nest) -> list[Axis]:
    return [axis for axis in nest.axes if axis.role != "idle"]


def describe_axes(nest: Nest) -> str:
    return ", ".join(f"{axis.var.name} < {axis.extent}" for axis in real_axes(nest)) or "none"


def _forms(nest: Nest) -> list[Nest]:
    return [nest] if nest.scheduled else [nest, merged(nest)]


@dataclass(slots=True)
class _Scheduler:
    request: Request
    number: int
    options: Options
    limits: Limits
    nest: Nest

    def run(self) -> Nest:
        self._settle_axes()
        if clusters.prefers_cluster(self.nest, self.options):
            self.request = Request(cache="cluster")
        elif short_rows.prefers_staging(self.nest, self.options):
            self.request = Request(cache="shared", bind_thread=(1, short_rows.ROWS), unroll=WARP_SIZE)
        request = self.request
        tiles = self._asked_tiles()
        self._settle_vector(tiles)
        if request.cache == "cluster":
            self.nest = replace(self.nest, cache="cluster")
        if request.bind_thread:
            self._bind_threads(request.bind_thread)
        else:
            self.nest = defaults.choose_threads(self.nest, tiles, self.limits, self.options.thread_reduction)
        self.nest = replace(self.nest, unroll=request.unroll or defaults.default_unroll(self.nest))
        blocks = self._asked_blocks(tiles)
        if self.nest.cache == "cluster" and len(self.nest.sweeps) > 1:
            return self._in_clusters(tiles, blocks)
        whole = defaults.choose_tiles(self.nest, tiles, whole_rows=True)
        split = any(blocks.get(axis.var, 1) > 1 for axis in self.nest.inner)
        may_keep = len(self.nest.sweeps) > 1 and not split and not self.nest.repeats_reductions
        cache = self._row_cache(whole) if may_keep else None
        self.nest = whole if cache else defaults.choose_tiles(self.nest, tiles, whole_rows=False)
        self._check_rows_per_thread()
        if not request.unroll:
            steps = max(axis.steps for axis in self.nest.axes)
            # With a cached row, the same threads always hit the row's end, so a fast path would only cause
            # divergence.
            self.nest = replace(self.nest, unroll=1 if cache else min(self.nest.unroll, steps))
        if blocks:
            self.nest = self.nest.with_axes(lambda axis: replace(axis, blocks=blocks[axis.var]))
        else:
            may_split = self.options.thread_reduction and not cache and not self.nest.auxiliary
            self.nest = defaults.choose_blocks(self.nest, self.limits, may_split=may_split)
        return replace(self.nest, cache=cache or self._tile_cache(), scheduled=True)

    def _refuse(self, cause: str, **cure: Any) -> ScheduleError:
        keyed = {self.options.key(name, self.number): value for name, value in cure.items()}
        return impossible(self.nest.origin, cause, keyed)

    def _settle_axes(self) -> None:
        """Merge the axes unless the user sized each, and add idle axes for extra thread dimensions."""
        request, fewest = self.request, merged(self.nest)
        if request.tile and not takes_tile(self.nest, request.tile):
            cause = f"the tile has {len(request.tile)} sizes, but the axes are: {describe_axes(self.nest)}"
            raise self._refuse(cause, tile=None)
        by_axis = request.dim or request.bind_thread or request.bind_block
        if len(request.tile) < len(self.nest.axes) - is_product(self.nest) if request.tile else not by_axis:
            self.nest = fewest
        sizes = (request.bind_thread or (), request.bind_block or ())
        needed = max([1, *(at + 1 for each in sizes for at, size in enumerate(each) if size > 1)])
        idle = [Axis(Var(f"idle.{at}"), 1, "idle") for at in range(len(self.nest.axes), needed)]
        self.nest = self.nest.with_row(self.nest.row, [*idle, *self.nest.axes])

    def _asked_tiles(self) -> dict[Var, int]:
        axes = real_axes(self.nest)
        tiles = {axis.var: size for axis, size in zip(axes, self.request.tile or (), strict=False)}
        for position, size in self.request.dim.items():
            if position >= len(axes):
                cause = f"dim names axis {position} of launch {self.number}, whose axes, counted from 0, are"
                raise impossible(self.nest.origin, f"{cause}: {describe_axes(self.nest)}", {"dim": None})
            if tiles.setdefault(axes[position].var, size) != size:
                cause = f"dim and tile are one attribute, but they differ for axis {position}"
                raise impossible(self.nest.origin, cause, {"dim": None})
        return tiles

    def _settle_vector(self, tiles: dict[Var, int]) -> None:
        x = self.nest.binding_order[0]
        tile = tiles.get(x.var)
        # A user who sets bind_thread expects adjacent threads on adjacent elements, so do not vectorise by
        # default.
        # In a cluster, a thread has only one row.
        is_scalar = self.request.bind_thread or (
            self.request.cache == "cluster" and self.nest.inner and not x.inner
        )
        vector = self.request.vector or (1 if is_scalar else default_vector(self.nest, tile))
        if tile is not None and tile < x.extent and tile % vector:
            cause = f"a tile of {tile} along '{x.var.name}' cannot hold whole vectors of {vector}"
            raise self._refuse(cause, vector=math.gcd(tile, vector))
        vectorised = with_vector(self.nest, vector)
        self.nest = self.nest.with_axes(lambda axis: vectorised if axis == x else axis)

    def _bind_threads(self, sizes: tuple[int, ...]) -> None:
        allowed, room = [], self.limits.threads
        for size, limit in zip(sizes, self.limits.block, strict=False):
            allowed.append(min(size, limit, room))
            room //= allowed[-1]
        if tuple(allowed) != sizes:
            raise self._refuse(
                f"bind_thread asks for {' x '.join(map(str, sizes))} threads, but a block holds at most "
                f"{self.limits.threads} in all and {self.limits.block[2]} along z",
                bind_thread=tuple(allowed),
            )
        threads = self._distribute(sizes, lambda axis: axis.extent)
        self.nest = self.nest.with_axes(lambda axis: replace(axis, threads=threads[axis.var]))
        if not self.options.thread_reduction and any(axis.threads > 1 for axis in self.nest.inner):
            self.nest = replace(self.nest, repeats_reductions=True)

    def _asked_blocks(self, tiles: dict[Var, int]) -> dict[Var, int]:
        sizes = self.request.bind_block
        if not sizes:
            return {}
        allowed = tuple(map(min, sizes, self.limits.grid))
        if allowed != sizes:
            cause = f"bind_block asks for {sizes} blocks, but a grid holds at most {self.limits.grid}"
            raise self._refuse(cause, bind_block=allowed)
        tiled = defaults.choose_tiles(self.nest, tiles, whole_rows=False)
        return self._distribute(sizes, lambda axis: tiled.axis(axis.var).tiles)

    def _distribute(self, sizes: tuple[int, ...], capacity: Callable[[Axis], int]) -> dict[Var, int]:
        """Give x and y to one axis each.

        The remaining axes share z, and the innermost takes as much as it can use.
        """
        x, y, z = (*sizes, 1, 1)[:3]
        order = self.nest.binding_order
        distributed = {axis.var: size for axis, size in zip(order, (x, y), strict=False)}
        for axis in order[2:]:
            distributed[axis.var] = capacity(axis) if axis is not order[-1] and z % capacity(axis) == 0 else z
            z //= distributed[axis.var]
        return distributed

    def _in_clusters(self, tiles: dict[Var, int], blocks: dict[Var, int]) -> Nest:
        """The blocks along the swept axis form a cluster, which keeps its rows in registers."""

        def refuse(cause: str) -> ScheduleError:
            return self._refuse(f"a cluster cannot keep these rows: {cause}", cache="none")

        swept = clusters.shared_axis(self.nest)
        if self.options.arch != "sm_90" or self.options.for_opencl:
            raise refuse("clusters need CUDA and sm_90")
        if swept is None or self.nest.repeats_reductions:
            raise refuse("threads must share one reduced axis, which is on x or y")
        nest = clusters.with_cluster(self.nest, blocks.get(swept.var))
        nest = defaults.choose_tiles(nest, tiles, whole_rows=True)
        nest = defaults.choose_blocks(nest, self.limits, may_split=False)
        if blocks:
            nest = nest.with_axes(lambda axis: axis if axis.inner else replace(axis, blocks=blocks[axis.var]))
        if nest.inner[0].cluster > (most := min(clusters.MAX_CLUSTER, swept.threads)):
            raise refuse(f"it may have {most} blocks along '{swept.var.name}', not {blocks.get(swept.var)}")
        if nest.inner[0].tiles > 1:
            raise refuse("the tile must cover the whole row")
        if any(axis.tile > axis.threads or axis.tiles != axis.blocks for axis in nest.outer):
            raise refuse("each thread must have one row, and each block one tile of rows")
        self._row_cache(nest)
        return replace(nest, unroll=self.request.unroll or 1, scheduled=True)

    def _row_cache(self, whole: Nest) -> str | None:
        cache, elements = self.request.cache, defaults.row_elements(whole)
        if cache in ("registers", "cluster") and elements > MAX_REGISTER_ELEMENTS:
            raise self._refuse(
                f"each thread would keep {elements} elements in registers, "
                f"where {MAX_REGISTER_ELEMENTS} fit. More threads along the row would each keep fewer",
                cache="none",
            )
        if cache is None and defaults.fits_in_registers(whole):
            return "registers"
        return None if cache == "none" else cache

    def _tile_cache(self) -> str:
        fits = stageable(self.nest) and defaults.staged_bytes(self.nest) <= self.limits.shared_bytes * 0.8
        return self.request.cache or ("shared" if fits else "none")

    def _check_rows_per_thread(self) -> None:
        rows = math.prod(ceil_div(axis.tile, axis.threads) for axis in self.nest.outer)
        if self.nest.inner and rows > MAX_ROWS_PER_THREAD:
            cause = f"the tile gives each thread {rows} results to hold, where {MAX_ROWS_PER_THREAD} fit"
            raise self._refuse(cause, tile=None)
