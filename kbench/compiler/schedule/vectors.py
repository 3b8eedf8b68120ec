"""How many elements a thread takes at once, and where each row's first vector starts."""

from dataclasses import replace

from kbench.compiler.ir.expressions import ZERO, Expr, substitute
from kbench.compiler.ir.indices import is_multiple, residue, simplified
from kbench.compiler.ir.program import Axis, Nest, points
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.compiler.schedule.reuse import (
    Access,
    global_accesses,
    is_direct,
    is_product,
    is_straight,
    stageable,
)

MIN_SKEWED_BYTES = 3072
"""From this row length on, vector accesses gain more than their scalar head and tail cost."""
MAX_TINY_POINTS = 32 * 1024
"""So small a nest takes as long as its slowest thread, which would be the one with a head or a tail."""


def default_vector(nest: Nest, tile: int | None) -> int:
    """The widest vector that keeps the nest's main contiguous accesses aligned."""
    x = nest.binding_order[0]
    streams = _streams(nest)
    if not streams or not is_straight(nest):
        return 1
    size = max(access.load.dtype.itemsize for access in streams)
    vector = ACCESS_BYTES // max(size, 4 * is_product(nest))
    main = [access for access in streams if 4 * access.load.buffer.size >= streams[0].load.buffer.size]
    while vector > 1:
        skew = with_vector(nest, vector).skew
        aligned = all(is_multiple(_row_start(access, x) - (skew or ZERO), vector) for access in main)
        long_enough = x.extent * size >= MIN_SKEWED_BYTES if skew else x.extent >= vector
        is_ragged = skew is not None or x.extent % vector != 0
        if (
            (aligned or is_product(nest))
            and not (is_ragged and points(nest.axes) <= MAX_TINY_POINTS)
            and long_enough
            and (tile is None or tile % vector == 0 or tile >= x.extent)
        ):
            break
        vector //= 2
    return vector


def with_vector(nest: Nest, vector: int) -> Axis:
    """Return the axis on x with this vector width, and a skew if that aligns the main contiguous access.

    The skew differs between rows, so it is impossible if threads keep values per column or share a tile.
    """
    x = replace(nest.binding_order[0], vector=vector)
    streams = _streams(nest)
    if vector == 1 or not streams or (nest.inner and not x.inner) or stageable(nest):
        return x
    start = _row_start(streams[0], x)
    if is_multiple(start, vector) or not is_direct(start, nest):
        return x
    return replace(x, skew=simplified(residue(start, vector).expr() % vector, {}))


def _streams(nest: Nest) -> list[Access]:
    return [access for access in global_accesses(nest) if access.stride(nest.binding_order[0]) == 1]


def _row_start(access: Access, x: Axis) -> Expr:
    return substitute(access.offset, {x.var: ZERO})
