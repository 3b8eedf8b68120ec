"""Puts off the stamps of reads of shared memory until a write may need them.

Between two barriers, most shared memory is either read or written. A read's stamps then never meet a write
before the next barrier makes them void. So a read is only logged, and the log is worked off in order if a
write comes near anything in it. Near means in the same one of 32 zones. The places of an access are in
`Machine.word_places`.
"""

from kbench.emulator.checkers.ordering import THREAD_SHIFT, TIME_SHIFT, make_stamp
from kbench.emulator.checkers.plain_accesses import inner_lanes, may_conflict, record_in_block
from kbench.emulator.checkers.races import Use
from kbench.emulator.native.functions import inlined, out_of_line
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.code import Flag, Op
from kbench.emulator.state.faults import thread_of
from kbench.emulator.state.lanes import copy_words, words_like_next, words_with, zones_of
from kbench.emulator.state.read_log import LOGGED_READS, ZONE_ALIGNMENT, ReadLog
from kbench.emulator.state.structs import Machine

_EVERY_ZONE = -1


@inlined
def _current_log(m: Machine) -> ReadLog:
    log = m.block.reads
    if log.floor != m.block.synced_at << TIME_SHIFT:
        log.floor = m.block.synced_at << TIME_SHIFT
        log.count = 0
        log.read_zones = 0
        log.written_zones = 0
    return log


@inlined
def _zones(m: Machine, log: ReadLog, lanes: int, size: int) -> int:
    if size > ZONE_ALIGNMENT or lanes & words_with(m.word_places, size - 1):
        return _EVERY_ZONE
    zones: int = zones_of(m.word_places, lanes, log.zone_shift)
    return zones


@inlined
def log_read(m: Machine, lanes: int, size: int, site: int) -> bool:
    """False if the read needs a closer look. The stamps of all earlier reads are then in place."""
    arena = m.block.shared
    log = _current_log(m)
    stamp = make_stamp(m.now, thread_of(m, 0), site)
    written = log.written_zones | log.copied_zones
    zones = _zones(m, log, lanes, size) if written else _EVERY_ZONE
    if arena.kinds_seen & (1 << Use.ATOMIC_WRITE) or (
        zones & written and _may_meet_write(m, lanes, size, stamp)
    ):
        _work_off(m, log)
        return False
    if log.count == LOGGED_READS:
        _work_off(m, log)
    arena.kinds_seen |= 1 << Use.READ
    entry = log.entries[log.count]
    log.count += 1
    log.read_zones |= zones
    entry.stamp = stamp
    entry.resumed_at = m.block.resumed_at
    entry.lanes = lanes
    entry.size = size
    copy_words(entry.places, m.word_places)
    return True


@inlined
def before_write(m: Machine, op: Op, lanes: int, size: int) -> None:
    log = _current_log(m)
    zones = _zones(m, log, lanes, size)
    if zones & log.read_zones:
        _work_off(m, log)
    log.written_zones |= zones
    if op.flags & (Flag.ASYNC | Flag.ENGINE):
        log.copied_zones |= zones


@out_of_line
def _may_meet_write(m: Machine, lanes: int, size: int, stamp: int) -> bool:
    writes = m.block.shared.writes
    shift = m.block.shared.granule_shift
    floor = m.block.reads.floor
    own_floor = m.block.resumed_at << TIME_SHIFT
    for part in range(max(size >> shift, 1)):
        for lane in set_bits(lanes):
            written = writes[(m.word_places[lane] >> shift) + part]
            if may_conflict(written, stamp + (lane << THREAD_SHIFT), floor, own_floor):
                return True
    return False


@out_of_line
def _work_off(m: Machine, log: ReadLog) -> None:
    arena = m.block.shared
    shift = arena.granule_shift
    latest = arena.accesses[Use.READ]
    farthest = arena.accesses[Use.READ + 1]
    floor = log.floor
    for index in range(log.count):
        entry = log.entries[index]
        stamp = entry.stamp
        own_floor = entry.resumed_at << TIME_SHIFT
        lanes = entry.lanes & ~inner_lanes(entry.lanes, words_like_next(entry.places))
        for part in range(max(entry.size >> shift, 1)):
            for lane in set_bits(lanes):
                granule = (entry.places[lane] >> shift) + part
                record_in_block(latest, farthest, granule, stamp + (lane << THREAD_SHIFT), floor, own_floor)
    log.count = 0
    log.read_zones = 0
