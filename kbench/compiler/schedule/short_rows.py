"""Rows so short that a thread takes each whole, and the block moves them through shared memory."""

from kbench.compiler.attributes import Options
from kbench.compiler.ir.indices import linear
from kbench.compiler.ir.program import Nest
from kbench.compiler.ir.statements import AtomicAdd
from kbench.compiler.ir.traversal import find, reads, writes
from kbench.compiler.schedule.limits import ACCESS_BYTES, limits_of
from kbench.compiler.schedule.reuse import Access, global_accesses, is_direct, is_straight
from kbench.core.device import MULTIPROCESSORS, WARP_SIZE

ROWS = 128
"""How many a block takes."""


def dense_accesses(nest: Nest) -> list[Access]:
    """The accesses that run through one row after another, of arrays that are only read or only written."""
    rows, x = nest.axes
    stores, loaded = writes(nest.body), {load.buffer for load in reads(nest.body)}

    def is_only_store(access: Access) -> bool:
        buffer = access.load.buffer
        return buffer not in loaded and sum(store.buffer == buffer for store in stores) == 1

    return [
        access
        for access in global_accesses(nest)
        if linear(access.offset).terms == {rows.var: x.extent, x.var: 1}
        and is_direct(access.load.offset, nest)
        and (not access.written or is_only_store(access))
    ]


def stages_rows(nest: Nest, options: Options) -> bool:
    """Whether the schedule gives each thread whole rows, and asks for shared memory that they fit in."""
    x = nest.binding_order[0]
    is_whole = x.threads == x.tiles == x.blocks == x.vector == 1
    return nest.cache == "shared" and is_whole and _can_stage(nest, nest.axes[0].tile, options)


def prefers_staging(nest: Nest, options: Options) -> bool:
    """Whether to do so by default: for many rows that are neither whole vectors nor an even part of one."""
    if options.schedules_threads or not _can_stage(nest, ROWS, options):
        return False
    rows, length = (axis.extent for axis in nest.axes)
    sizes = [length * access.load.dtype.itemsize for access in dense_accesses(nest)]
    is_uneven = any(size % ACCESS_BYTES and ACCESS_BYTES % size for size in sizes)
    return is_uneven and rows >= MULTIPROCESSORS * ROWS and limits_of(options).block[1] >= ROWS


def _can_stage(nest: Nest, rows: int, options: Options) -> bool:
    if [axis.role for axis in nest.axes] != ["parallel", "swept"] or nest.axes[1].extent >= WARP_SIZE:
        return False
    row_bytes = sum(nest.axes[1].extent * max(a.load.dtype.itemsize, 4) for a in dense_accesses(nest))
    fits = 0 < rows * row_bytes <= limits_of(options).shared_bytes * 0.8
    return fits and is_straight(nest) and not find(nest.body, AtomicAdd)
