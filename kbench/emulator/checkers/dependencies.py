"""Notes which blocks read what other blocks wrote, so that a replay can leave all the others out."""

from enum import IntEnum

from kbench.emulator.checkers.ordering import TIME_SHIFT, real_time, turn_at
from kbench.emulator.checkers.races import Use, granule_of
from kbench.emulator.native.functions import native, out_of_line
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.seniority import pause
from kbench.emulator.state.structs import HEADROOM, MOST_DEPENDENCIES, Machine


class Link(IntEnum):
    """The flags of a `Dependency`."""

    READS_ATOMIC = 1
    """The last write was an atomic, so the value may also include what earlier blocks added."""
    ONLY_ADDS = 2
    """The reader is an atomic whose result is unused, so the old value only affects the same address."""


@native
def note_writers(m: Machine, lanes: int, granules: int, only_adds: bool) -> None:
    """Record whose writes an access reads. Call it before the access updates the granules' stamps."""
    arena = m.access.arena
    has_atomics = arena.kinds_seen & (1 << Use.ATOMIC_WRITE)
    own = m.block.resumed_at << TIME_SHIFT
    flags = Link.ONLY_ADDS if only_adds else 0
    noted = 0
    for part in range(granules):
        for lane in set_bits(lanes):
            granule = granule_of(m, lane, part)
            time = arena.writes[granule] >> TIME_SHIFT
            if time == noted and not has_atomics:
                continue
            noted = time
            plain = real_time(m, time) << TIME_SHIFT
            atomic = arena.accesses[Use.ATOMIC_WRITE][granule] if has_atomics else 0
            if atomic > plain:
                # A block that reads its own sum depends on the blocks that added to it before.
                if atomic < own or not only_adds:
                    _depend(m, atomic, flags | Link.READS_ATOMIC)
            elif plain and plain < own:
                _depend(m, plain, flags)


@out_of_line
def _depend(m: Machine, stamp: int, flags: int) -> None:
    turn = turn_at(m, stamp >> TIME_SHIFT)
    reader = m.block.resumed_at
    if turn.last_reader != reader:
        turn.last_reader = reader
        turn.links_noted = 0
    if (turn.links_noted >> flags) & 1 or m.dependency_count == MOST_DEPENDENCIES:
        return
    turn.links_noted |= 1 << flags
    dependency = m.dependencies[m.dependency_count]
    dependency.reader = reader
    dependency.writer = turn.time
    dependency.flags = flags
    m.dependency_count += 1
    if m.dependency_count + HEADROOM > m.dependency_capacity:
        pause(m, m.fuel)
