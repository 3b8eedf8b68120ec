"""Quick tests for a warp's plain reads and writes. The lanes that they leave open go to `races`."""

from kbench.core.faults import FaultKind
from kbench.emulator.checkers.ordering import THREAD_SHIFT, TIME_SHIFT
from kbench.emulator.checkers.races import (
    FIRST_TIMELESS,
    Use,
    check_against_write,
    granule_of,
    note_use,
    own_stamp,
    record,
    report_race,
    unordered_of,
)
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array, address_of
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.code import ALL_LANES
from kbench.emulator.state.lanes import lanes_from, lanes_like_next, write_ramp
from kbench.emulator.state.structs import Machine

_THREAD_BITS = 1023 << THREAD_SHIFT
_WARP_BITS = (1023 & ~31) << THREAD_SHIFT


@inlined
def may_conflict(other: int, mine: int, floor: int, own_floor: int) -> bool:
    """A quick test that rules out accesses before the floor, and this thread's own completed accesses."""
    return other >= floor and (
        (other ^ mine) & _THREAD_BITS != 0 or other < own_floor or other >= FIRST_TIMELESS
    )


@inlined
def inner_lanes(lanes: int, like_next: int) -> int:
    """Those between two neighbours that read the same address. Only the first and the last are kept."""
    pairs = lanes & (lanes >> 1) & like_next
    return pairs & (pairs << 1)


@inlined
def record_in_block(
    latest: Array[int], farthest: Array[int], granule: int, mine: int, floor: int, own_floor: int
) -> None:
    """A quicker `record`, for a read of memory that no other block can reach."""
    before = latest[granule]
    latest[granule] = mine
    if may_conflict(before, mine, floor, own_floor):
        far = farthest[granule]
        is_nearer = (far ^ mine) & _WARP_BITS == 0 and ((far ^ before) >> TIME_SHIFT != 0 or far >= mine)
        if far < floor or (before ^ mine) & _WARP_BITS or is_nearer:
            farthest[granule] = before


@inlined
def _stamp_fresh_run(m: Machine, table: Array[int], size: int) -> bool:
    """Stamp a run of one granule a lane at once, if nothing since the floor has touched any of them."""
    access = m.access
    arena = access.arena
    if not access.is_run or size != 1 << arena.granule_shift or arena.kinds_seen & ~(1 << Use.READ):
        return False
    start = 8 * (m.places[0] >> arena.granule_shift)
    if lanes_from(address_of(arena.writes) + start, access.floor):
        return False
    if arena.kinds_seen and lanes_from(address_of(arena.accesses[Use.READ]) + start, access.floor):
        return False
    write_ramp(address_of(table) + start, access.stamp, 1 << THREAD_SHIFT)
    return True


@native
def check_reads(m: Machine, lanes: int, size: int) -> None:
    note_use(m, Use.READ)
    arena = m.access.arena
    if lanes != ALL_LANES or not _stamp_fresh_run(m, arena.accesses[Use.READ], size):
        for part in range(max(size >> arena.granule_shift, 1)):
            _check_part_of_reads(m, lanes, part)


@inlined
def _check_part_of_reads(m: Machine, lanes: int, part: int) -> None:
    """Check and record a read of granule number `part` of each lane's access.

    Common cases are inlined here.
    """
    access = m.access
    arena = access.arena
    need_full_check = lanes if arena.kinds_seen & (1 << Use.ATOMIC_WRITE) else 0
    places = m.places
    shift = arena.granule_shift
    writes = arena.writes
    latest = arena.accesses[Use.READ]
    farthest = arena.accesses[Use.READ + 1]
    floor = access.floor
    own_floor = m.block.resumed_at << TIME_SHIFT
    stamp = access.stamp
    is_private = access.is_private
    between = inner_lanes(lanes, lanes_like_next(places))
    for lane in set_bits(lanes & ~need_full_check & ~between):
        granule = (places[lane] >> shift) + part
        mine = stamp + (lane << THREAD_SHIFT)
        if may_conflict(writes[granule], mine, floor, own_floor):
            need_full_check |= 1 << lane
        elif is_private:
            record_in_block(latest, farthest, granule, mine, floor, own_floor)
        elif may_conflict(latest[granule], mine, floor, own_floor):
            need_full_check |= 1 << lane
        else:
            latest[granule] = mine
    for lane in set_bits(need_full_check | between if need_full_check else 0):
        _check_read(m, granule_of(m, lane, part), lane)


@out_of_line
def _check_read(m: Machine, granule: int, lane: int) -> None:
    check_against_write(m, granule, lane)
    other = unordered_of(m, Use.ATOMIC_WRITE, granule, lane)
    if other:
        report_race(m, FaultKind.RACE, granule, lane, other)
    record(m, Use.READ, granule, own_stamp(m, lane))


@native
def stamp_plain_writes(m: Machine, lanes: int, size: int) -> int:
    """Record the writes that clearly conflict with nothing. Returns the other lanes, for `check_write`."""
    access = m.access
    arena = access.arena
    if arena.kinds_seen & ~(1 << Use.READ):
        return lanes
    if _stamp_fresh_run(m, arena.writes, size):
        return 0
    places = m.places
    shift = arena.granule_shift
    writes = arena.writes
    latest = arena.accesses[Use.READ]
    farthest = arena.accesses[Use.READ + 1]
    has_readers = arena.kinds_seen
    floor = access.floor
    own_floor = m.block.resumed_at << TIME_SHIFT
    stamp = access.stamp
    contested = 0
    for part in range(size >> shift):
        for lane in set_bits(lanes & ~contested):
            granule = (places[lane] >> shift) + part
            mine = stamp + (lane << THREAD_SHIFT)
            was_read = has_readers and latest[granule] >= floor
            if may_conflict(writes[granule], mine, floor, own_floor) or (
                was_read
                and (may_conflict(latest[granule], mine, floor, own_floor) or farthest[granule] >= floor)
            ):
                contested |= 1 << lane
            else:
                writes[granule] = mine
    return contested
