"""Default threads, tiles and blocks, chosen from a nest's shape and its memory access pattern.

There are four kinds of nest: a matrix product, one with no reduction, one that reduces along contiguous
memory (rows), and one that reduces across it (columns). Each function assumes the earlier choices are made.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kbench.compiler.ir.expressions import Var
from kbench.compiler.ir.program import Axis, Nest, points
from kbench.compiler.ir.statements import Reduce
from kbench.compiler.ir.traversal import find
from kbench.compiler.schedule import clusters
from kbench.compiler.schedule.limits import Limits
from kbench.compiler.schedule.reuse import (
    ON_CHIP_BYTES,
    global_accesses,
    is_product,
    is_straight,
    row_fits_on_chip,
    stageable,
    value_bytes,
)
from kbench.core.arithmetic import ceil_div
from kbench.core.device import MULTIPROCESSORS, WARP_SIZE

BLOCK = 256
FULL_GPU = MULTIPROCESSORS * 2048
"""The threads that can run at once."""
ROW_ELEMENTS = 32
"""How many elements of a row a thread can hold while leaving registers for other blocks."""
STAGED_BYTES = 32 * 1024
MIN_SPLIT_ROUNDS = 16
"""An extra launch costs about as much as this many sequential rounds of loads."""


def choose_threads(nest: Nest, tiles: Mapping[Var, int], limits: Limits, thread_reduction: bool) -> Nest:
    threads = _Threads(nest, tiles, limits)
    order = nest.binding_order
    x = order[0]
    outer = [axis for axis in order if not axis.inner]
    inner = [axis for axis in order if axis.inner]
    if is_product(nest):
        threads.spread(outer[1:2], 16)
        threads.spread(outer[:1], min(BLOCK // threads.total, 2 * WARP_SIZE))
    elif not inner and (staged := stageable(nest)):
        threads.spread([x], min(WARP_SIZE, 64 // x.vector))
        threads.spread([staged[0].contiguous_axis(outer) or x], BLOCK // threads.total)
    elif not inner or not thread_reduction:
        if len(outer) > 1:
            threads.spread([x], _least_wasteful(threads.work([x])))
            outer = outer[1:]
        threads.spread(outer, BLOCK // threads.total)
    elif nest.cache == "cluster" and clusters.shared_axis(nest):
        threads.spread(outer[:1], clusters.side_by_side(nest))
        threads.spread(inner, _power_of_two(clusters.threads_per_block(nest)) // threads.total)
    elif x.inner:
        sharing = _threads_along_row(nest, threads.work(inner))
        along_x = sharing
        if len(inner) > 1 and threads.work([x]) > sharing and not _stays_on_chip(nest):
            # Steps along x are the ones that get unrolled, so there must be enough to fill the fast path.
            along_x = min(sharing, max(_power_of_two(threads.work([x]) // 8), WARP_SIZE))
        threads.spread([x], along_x)
        threads.spread(inner[1:], sharing // threads.total)
        # Put enough rows in a block to stay within the grid's size limit, or each block would need a loop.
        fewest = min(
            _power_of_two(ceil_div(threads.work(outer[:1]), limits.grid[1])), 2 * BLOCK // threads.total
        )
        threads.spread(outer, max(BLOCK // 2 // threads.total, fewest))
    else:
        across = _threads_down_column(nest, threads.work(outer), threads.work(inner))
        threads.spread([x], max(BLOCK // across, min(16 // x.vector, limits.threads // across)))
        threads.spread(inner, across)
        threads.spread(outer[1:], BLOCK // threads.total)
    return nest.with_axes(lambda axis: replace(axis, threads=threads.chosen.get(axis.var, 1)))


class _Threads:
    """Distributes threads over the axes in powers of two, within the device's limits."""

    def __init__(self, nest: Nest, tiles: Mapping[Var, int], limits: Limits) -> None:
        self._order, self._tiles, self._limits = nest.binding_order, tiles, limits
        self.chosen: dict[Var, int] = {}

    @property
    def total(self) -> int:
        return math.prod(self.chosen.values())

    def work(self, axes: Sequence[Axis]) -> int:
        """The most threads that these axes could keep busy."""
        return math.prod(ceil_div(min(self._tiles.get(a.var, a.span), a.span), a.vector) for a in axes)

    def spread(self, axes: Sequence[Axis], budget: int) -> None:
        for axis in axes:
            dimension = min(self._order.index(axis), 2)
            on_z = (
                math.prod(self.chosen.get(other.var, 1) for other in self._order[2:]) if dimension == 2 else 1
            )
            room = min(self._limits.block[dimension] // on_z, self._limits.threads // self.total)
            self.chosen[axis.var] = max(min(_power_of_two(self.work([axis])), budget, room), 1)
            budget //= self.chosen[axis.var]


def _least_wasteful(vectors: int) -> int:
    """The widest row of threads that leaves few of them idle in the last tile."""
    widths = (BLOCK, BLOCK // 2, BLOCK // 4)
    return next((width for width in widths if -vectors % width <= vectors // 16), WARP_SIZE)


def _threads_along_row(nest: Nest, vectors: int) -> int:
    vector = nest.binding_order[0].vector
    # Give each thread enough loads to hide latency and amortise the shuffles. An uncached row needs no
    # registers.
    steps = 16 if vector == 1 else 4 if _stays_on_chip(nest) and vector > 2 else 8
    side_by_side = min(max(WARP_SIZE // vector, 4), 16, _power_of_two(vectors) // 2)
    threads = max(_power_of_two(ceil_div(vectors, steps)), side_by_side)
    if _stays_on_chip(nest) and vector > 4 and WARP_SIZE < threads < BLOCK and vectors == steps * threads:
        threads *= 2  # Narrow values are widened in registers, so take fewer if no thread then idles.
    # With few rows the GPU is mostly idle, so use more threads to cut latency.
    while points(nest.outer) * threads < FULL_GPU // 4 and threads * 4 < vectors * vector:
        threads *= 2
    return min(threads, 1024 if _stays_on_chip(nest) else BLOCK)


def _threads_down_column(nest: Nest, columns: int, length: int) -> int:
    if _stays_on_chip(nest):
        return _power_of_two(ceil_div(length * nest.binding_order[0].vector, ROW_ELEMENTS))
    wanted = min(ceil_div(FULL_GPU, columns), ceil_div(length, 8))
    # An auxiliary launch is never split further, so it takes the largest block.
    block = 1024 if nest.auxiliary else BLOCK
    return min(_power_of_two(wanted), block // min(_power_of_two(columns), WARP_SIZE))


def _stays_on_chip(nest: Nest) -> bool:
    return len(nest.sweeps) > 1 and row_fits_on_chip(nest)


def row_elements(nest: Nest) -> int:
    """How many elements each thread would hold if the block cached its whole rows."""
    return math.prod(axis.steps * axis.vector * (axis.tiles if axis.inner else 1) for axis in nest.axes)


def fits_in_registers(nest: Nest) -> bool:
    size = row_elements(nest) * value_bytes(nest)
    return size <= 2 * ROW_ELEMENTS * 4 and size * math.prod(nest.block) <= ON_CHIP_BYTES * 1.25


def default_unroll(nest: Nest) -> int:
    """Enough independent loads to cover the latency of memory."""
    vector = nest.binding_order[0].vector
    if is_product(nest):
        return 32
    if stageable(nest):
        return 16
    if any(axis.span > axis.threads * axis.vector for axis in nest.inner):
        return 4 if vector > 1 else 8
    if not is_straight(nest) or points(nest.axes) < 4 * FULL_GPU * vector:
        return 1
    return 8 if _is_stencil(nest) else 2 if vector > 1 else 4


def _is_stencil(nest: Nest) -> bool:
    buffers = [access.load.buffer for access in global_accesses(nest)]
    return len(nest.axes) > 1 and len(set(buffers)) < len(buffers)


def choose_tiles(nest: Nest, fixed: Mapping[Var, int], *, whole_rows: bool) -> Nest:
    """Choose the tiles that are not `fixed`: one step of the block's threads, or more if that is faster."""
    steps: dict[Var, int] = {}
    if is_product(nest):
        steps = _register_tile(nest)
    elif not nest.inner and (staged := stageable(nest)):
        sides = {
            nest.binding_order[0],
            *filter(None, (access.contiguous_axis(nest.axes) for access in staged)),
        }
        side = 64 if len(sides) == 2 and 64 * 65 * len(staged) * value_bytes(nest) <= STAGED_BYTES else 32
        steps = {axis.var: ceil_div(side, axis.threads * axis.vector) for axis in sides}
    elif whole_rows:
        steps = {axis.var: axis.span for axis in nest.inner}
    elif unrolled := [axis for axis in nest.unrolling_order if axis.span > axis.threads * axis.vector]:
        # With no reduction, unroll across rows if possible. They share operands, and leave no partial tile.
        steps = {
            unrolled[
                not nest.inner and len(unrolled) > 1 and unrolled[1].span >= 8 * nest.unroll
            ].var: nest.unroll
        }

    def tiled(axis: Axis) -> Axis:
        step = axis.threads * axis.vector
        whole = ceil_div(axis.span, axis.vector) * axis.vector
        if axis.var not in fixed:
            return replace(axis, tile=min(step * steps.get(axis.var, 1), whole))
        if fixed[axis.var] < axis.extent:
            return replace(axis, tile=fixed[axis.var])
        overhang = min(ceil_div(fixed[axis.var], axis.vector) * axis.vector, step * nest.unroll)
        return replace(axis, tile=max(whole, overhang))

    return nest.with_axes(tiled)


def _register_tile(nest: Nest) -> dict[Var, int]:
    """Choose the largest register tile that still gives each multiprocessor a block."""
    x, y = nest.binding_order[:2]
    (k,) = nest.inner
    for side in (8, 4, 2)[value_bytes(nest) > 4 :]:
        width, height = x.threads * max(side, x.vector), y.threads * side
        tiles = (
            points(nest.outer)
            // (x.extent * y.extent)
            * ceil_div(x.extent, width)
            * ceil_div(y.extent, height)
        )
        if tiles >= MULTIPROCESSORS:
            break
    depth = min(nest.unroll, _power_of_two(STAGED_BYTES // ((width + height) * value_bytes(nest)) + 1) // 2)
    return {x.var: ceil_div(side, x.vector), y.var: side, k.var: max(depth, 1)}


def choose_blocks(nest: Nest, limits: Limits, *, may_split: bool) -> Nest:
    """A block for each tile. A reduction is split only if its rows alone leave much of the GPU idle."""
    reduces = bool(find(nest.body, Reduce))
    wanted = {axis.var: 1 if axis.inner and reduces else axis.tiles for axis in nest.axes}
    blocks = math.prod(wanted.values())
    enough = MULTIPROCESSORS if is_product(nest) else FULL_GPU // max(math.prod(nest.block), BLOCK)
    rounds = math.prod(axis.tiles * ceil_div(axis.steps, nest.unroll) for axis in nest.inner)
    if reduces and may_split and blocks < enough and rounds >= MIN_SPLIT_ROUNDS:
        # Two full waves of blocks. A few more would start a third.
        longest = max(nest.inner, key=lambda axis: axis.tiles)
        wanted[longest.var] = min(2 * enough // blocks, rounds // 4, longest.tiles)
    chosen: dict[Var, int] = {}
    for position, axis in enumerate(nest.binding_order):
        room = limits.grid[min(position, 2)] // math.prod(list(chosen.values())[2:])
        # Use the fewest blocks that need no extra loop iteration, so that they all get equally many tiles.
        chosen[axis.var] = ceil_div(axis.tiles, ceil_div(axis.tiles, min(wanted[axis.var], room)))
    return nest.with_axes(lambda axis: replace(axis, blocks=chosen[axis.var]))


def resident_blocks(nest: Nest) -> int:
    """How many blocks per multiprocessor to leave registers for, so that one computes while another loads."""
    results = math.prod(axis.steps * axis.vector for axis in nest.outer)
    threads = math.prod(nest.block)
    return 2 * BLOCK // threads if is_product(nest) and 32 <= results <= 64 and threads >= BLOCK // 2 else 1


def staged_bytes(nest: Nest) -> int:
    """An estimate of the shared memory that staging the tiles needs, including padding."""
    return sum(
        max(access.load.dtype.itemsize, 4)
        * math.prod(axis.tile for axis in nest.axes if access.uses(axis))
        * 9
        // 8
        for access in stageable(nest)
    )


def _power_of_two(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()
