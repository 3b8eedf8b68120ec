"""Keeps a row that is too long for one block in the registers of a cluster, so that it is read only once."""

from dataclasses import replace

from kbench.compiler.attributes import Options
from kbench.compiler.ir.program import Axis, Nest, points
from kbench.compiler.schedule.limits import limits_of
from kbench.compiler.schedule.reuse import BURST_BYTES, ON_CHIP_BYTES, global_accesses, value_bytes
from kbench.core.arithmetic import ceil_div
from kbench.core.device import MULTIPROCESSORS

MAX_CLUSTER = 8
"""The most blocks in a cluster that every GPU with clusters can run."""
FEWEST_THREADS, MOST_THREADS = 128, 512
"""Small blocks are faster, since some of them load while the others wait for their clusters."""
NARROW_ROOM_BYTES = 80 * 1024
"""A block that keeps more has a multiprocessor to itself. For 16-bit values, reading twice is then faster."""


def shared_axis(nest: Nest) -> Axis | None:
    """The axis that a cluster would share, if the nest sweeps one several times. It must be on x or y."""
    is_suited = len(nest.sweeps) > 1 and len(nest.inner) == 1 and nest.inner[0] in nest.binding_order[:2]
    return nest.inner[0] if is_suited else None


def prefers_cluster(nest: Nest, options: Options) -> bool:
    """Whether to use one by default: if in a single block the rows would leave no room for a second block.

    Any attribute of a schedule rules it out, since that was chosen for blocks that work alone.
    """
    if options.arch != "sm_90" or options.for_opencl or not options.thread_reduction:
        return False
    if options.schedules_threads or (swept := shared_axis(nest)) is None:
        return False
    x = nest.binding_order[0]
    if x.extent < side_by_side(nest):
        return False
    size = swept.extent * side_by_side(nest) * value_bytes(nest)
    arrays = sum(not each.written and all(map(each.uses, nest.axes)) for each in global_accesses(nest))
    room = ON_CHIP_BYTES if _item_bytes(nest) >= 4 else NARROW_ROOM_BYTES
    fits_grid = points([axis for axis in nest.outer if axis != x]) <= limits_of(options).grid[1]
    return fits_grid and size > ON_CHIP_BYTES // 2 and size * max(arrays, 1) <= MAX_CLUSTER * room


def side_by_side(nest: Nest) -> int:
    """How many rows a cluster keeps. Those that lie across memory come in groups that fill a DRAM burst."""
    if nest.binding_order[0].inner:
        return 1
    return BURST_BYTES // max(_item_bytes(nest), 2)


def _item_bytes(nest: Nest) -> int:
    return next((access.load.dtype.itemsize for access in global_accesses(nest)), 4)


def threads_per_block(nest: Nest) -> int:
    """The fewest with which the largest cluster holds the rows, not yet rounded to a power of two."""
    wanted = ceil_div(_threads_per_row(nest) * side_by_side(nest), MAX_CLUSTER)
    return min(max(wanted, FEWEST_THREADS), MOST_THREADS)


def with_cluster(nest: Nest, blocks: int | None) -> Nest:
    """Spread the swept axis over `blocks`, or over the fewest that hold it."""
    threads = nest.inner[0].threads
    size = blocks or min(ceil_div(_threads_per_row(nest), threads), threads, MAX_CLUSTER)
    return nest.with_axes(lambda axis: replace(axis, cluster=size) if axis.inner else axis)


def _threads_per_row(nest: Nest) -> int:
    """Each takes eight loads of 16 bytes. With so few rows that multiprocessors would idle, it takes four."""
    (swept,) = nest.inner
    elements = max(8 * swept.vector, 128 // value_bytes(nest))
    is_idle = points(nest.outer) * MAX_CLUSTER <= MULTIPROCESSORS * side_by_side(nest)
    return ceil_div(swept.span, elements // 2 if is_idle else elements)
