"""mbarriers: their arrivals, bytes and phases, and the order that a wait gives.

A copy completes at once here, so a phase ends as early as it can. On a GPU it may end much later. Whoever
uses a barrier for one phase must therefore know that the copies of the phase before have completed.
"""

import ctypes

from kbench.core.faults import FaultKind, Space
from kbench.emulator.checkers.agents import engine_stamp, new_agent, note_user
from kbench.emulator.checkers.lifetimes import visit_peer
from kbench.emulator.checkers.ordering import (
    TIME_SHIFT,
    covers,
    finished_steps,
    full_summary,
    happened_before,
    join,
    join_into_lanes,
    knows_steps,
    make_stamp,
    stamp_site,
    tick,
)
from kbench.emulator.checkers.races import Use, begin_access, is_unordered, own_stamp, record, report_race
from kbench.emulator.checkers.undefined import require_defined
from kbench.emulator.machine.cells import peek
from kbench.emulator.machine.memory import check_alignment, compute_addresses, report_address
from kbench.emulator.machine.waits import answer, describe_phase
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of
from kbench.emulator.native.primitives import fill_bytes, lowest_bit, set_bits
from kbench.emulator.state.agents import USER_SLOTS, MemoryBarrier
from kbench.emulator.state.clusters import owner_of
from kbench.emulator.state.code import ALL_LANES, INITIALISED_BARRIER, SPACE_SHIFT, Flag, Mode, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, thread_of
from kbench.emulator.state.lanes import lanes_differing, set_words
from kbench.emulator.state.records import FaultRecord
from kbench.emulator.state.regions import barrier_at, region_index
from kbench.emulator.state.registers import define, read, write
from kbench.emulator.state.seniority import become_senior
from kbench.emulator.state.structs import Machine

_BARRIER_BYTES = ctypes.sizeof(MemoryBarrier)


@out_of_line
def use_mbarriers(m: Machine, op: Op, lanes: int, site: int) -> None:
    compute_addresses(m, op)
    for source in range(op.results, op.results + op.sources):
        require_defined(m, op, op.operands[source], lanes, site)
    m.block.has_knowledge = True
    while lanes:
        address = m.addresses[lowest_bit(lanes)]
        alike = lanes & ~lanes_differing(m.addresses, address, -1)
        lanes &= ~alike
        m.fuel -= 8
        if not _is_usable(m, op, alike, site):
            # Nothing will ever complete such a barrier, and waiting for it would only add a hang.
            for lane in set_bits(alike if op.results else 0):
                write(m.warp.registers, op.operands[0], lane, 1)
                define(m.warp, op.operands[0], 1 << lane)
        elif op.mode == Mode.INIT:
            _initialise(m, barrier_at(m, address), _source(m, op, 1, lowest_bit(alike)))
        elif op.mode == Mode.TEST:
            answer(m, op, alike, _test(m, op, barrier_at(m, address), alike), site, address)
        else:
            _arrive(m, op, barrier_at(m, address), alike)


@inlined
def _source(m: Machine, op: Op, position: int, lane: int) -> int:
    return read(m.warp.registers, op.operands[op.results + position], lane)


@native
def _is_usable(m: Machine, op: Op, lanes: int, site: int) -> bool:
    """Report a barrier that is not. The store that comes before INIT has already checked its address."""
    first = lowest_bit(lanes)
    address = m.addresses[first]
    index = region_index(m, address)
    offset = address - m.regions[max(index, 0)].start
    is_inside = index != NO_REGION and offset >= 0 and offset + 8 <= m.regions[index].size
    if not is_inside or address >> SPACE_SHIFT != Space.SHARED:
        if op.mode != Mode.INIT or is_inside:
            report_address(
                m, FaultKind.WRONG_SPACE if is_inside else FaultKind.OUT_OF_BOUNDS, first, index, site
            )
        return False
    if address & 7 or op.mode == Mode.INIT:
        check_alignment(m, 0 if op.mode == Mode.INIT else lanes, 8, site)
        return not address & 7
    region = m.regions[index]
    arena = owner_of(m, region).shared
    begin_access(m, op, arena, index, True, site)
    if region.peer:
        visit_peer(m, op, region, lanes)
    place = region.base + offset
    if peek(arena.data + place, 8) != INITIALISED_BARRIER:
        fault = _fault(m, FaultKind.MBARRIER_NOT_INITIALISED, first, 0)
        if fault.count == 1:
            fault.detail = peek(arena.undefined + place, 8) != 0
        return False
    granule = place >> arena.granule_shift
    arena.kinds_seen |= 1 << Use.ATOMIC_READ
    known = -1
    for lane in set_bits(lanes):
        # Only the lane that initialised it can differ from others that know the same.
        if m.warp.knows[lane] != known or lane == first + 1:
            known = m.warp.knows[lane]
            if is_unordered(m, arena.writes[granule], lane, False):
                report_race(m, FaultKind.MBARRIER_NOT_SEEN, granule, lane, arena.writes[granule])
            record(m, Use.ATOMIC_READ, granule, own_stamp(m, lane))
    return True


@native
def _fault(m: Machine, kind: int, lane: int, other_site: int) -> FaultRecord:
    access = m.access
    address = m.addresses[lane]
    fault = m.faults[fault_slot(m, kind, access.site, access.region, other_site)]
    if count_fault(m, fault, thread_of(m, lane), address - m.regions[region_index(m, address)].start):
        fault.owner = access.owner
        describe_phase(fault, barrier_at(m, address), address)
    return fault


@inlined
def _initialise(m: Machine, barrier: MemoryBarrier, arrivals: int) -> None:
    fill_bytes(address_of(barrier), 0, _BARRIER_BYTES)
    barrier.agent = new_agent(m)
    barrier.arrivals = arrivals
    barrier.missing_arrivals = arrivals


@inlined
def _test(m: Machine, op: Op, barrier: MemoryBarrier, lanes: int) -> int:
    """The lanes that pass. A phase's parity also passes all through the phase before it."""
    passed = 0
    for lane in set_bits(lanes):
        passed |= ((_source(m, op, 1, lane) ^ barrier.phase) & 1) << lane
    is_again = barrier.wait_site == m.access.site and passed & barrier.passed[m.warp.index]
    if passed:
        barrier.stale_site = m.access.site if is_again or not barrier.phase else barrier.stale_site
        barrier.has_passed_twice |= is_again
        barrier.first_passed_at = barrier.first_passed_at if barrier.first_passed_at else m.now
        barrier.wait_site = m.access.site
        barrier.passed[m.warp.index] |= passed
    if passed and barrier.phase:
        first = lowest_bit(passed)
        if barrier.phase > 1 and not _knows_earlier_phase(m, barrier, first):
            has_run_ahead = barrier.phase - barrier.awaited_phases > 2
            _fault(m, FaultKind.EARLY_WAIT, first, stamp_site(barrier.last_ended_by) if has_run_ahead else 0)
        barrier.awaited_phases = barrier.phase
        join_into_lanes(m, m.warp.knows, passed, barrier.released)
    return passed


@inlined
def _knows_earlier_phase(m: Machine, barrier: MemoryBarrier, lane: int) -> bool:
    """Whether a lane knows that the phase before the one that it waits for has ended."""
    ended = barrier.earlier_ended_by
    if knows_steps(m, lane, barrier.agent, barrier.phase - 1, ended >> TIME_SHIFT):
        return True
    return not barrier.earlier_copied_at and happened_before(m, ended, lane, False)


@native
def _arrive(m: Machine, op: Op, barrier: MemoryBarrier, lanes: int) -> None:
    """Count the arrivals and bytes of some lanes, in order."""
    _require_last_phase(m, op, barrier, lowest_bit(lanes))
    barrier.arriving = join(m, barrier.arriving, full_summary(m, lanes))
    m.changes += 1
    for lane in set_bits(lanes):
        count = _source(m, op, 1, lane)
        size = _source(m, op, 2, lane)
        if op.results:
            write(m.warp.registers, op.operands[0], lane, (barrier.missing_arrivals << 1) | barrier.phase & 1)
            define(m.warp, op.operands[0], 1 << lane)
        if count > barrier.missing_arrivals:
            _fault(m, FaultKind.TOO_MANY_ARRIVALS, lane, 0)
            _note_stale_wait(m, barrier, lane)
        if op.mode != Mode.COMPLETE:
            _follow_expectation(m, barrier, lane, count, size)
        barrier.missing_arrivals -= min(count, barrier.missing_arrivals)
        barrier.arrivals -= count if op.mode == Mode.DROP else 0
        if op.mode == Mode.COMPLETE:
            barrier.missing_bytes -= size
        elif size:
            barrier.missing_bytes += size
            barrier.expected_bytes += size
            barrier.expect_site = m.access.site
        if op.flags & Flag.ENGINE:
            _complete(m, barrier, lane, size)
        if not (barrier.missing_arrivals or barrier.missing_bytes):
            _note_stale_wait(m, barrier, lane)
            if barrier.unheeded:
                _fault(m, FaultKind.LATE_EXPECTATION, lane, stamp_site(barrier.unheeded))
            if barrier.first_passed_at:
                _require_a_waiter(m, barrier, lane)
            _end_phase(m, barrier, lane)


@inlined
def _follow_expectation(m: Machine, barrier: MemoryBarrier, lane: int, count: int, size: int) -> None:
    """Only an arrival that is still to come, or bytes that are, keep a phase open for an `expect_tx`."""
    if count and barrier.unheeded and happened_before(m, barrier.unheeded, lane, False):
        barrier.unheeded = 0
    if size and not (count or barrier.unheeded or barrier.missing_bytes):
        barrier.unheeded = make_stamp(m.now, thread_of(m, lane), m.access.site)


@inlined
def _require_last_phase(m: Machine, op: Op, barrier: MemoryBarrier, lane: int) -> None:
    since = barrier.last_copied_at
    if since and not knows_steps(m, lane, barrier.agent, barrier.phase, since):
        is_surplus = op.mode == Mode.COMPLETE and not barrier.expected_bytes and barrier.last_expect_site
        kind = FaultKind.EARLY_COPY if is_surplus else FaultKind.EARLY_ARRIVAL
        fault = _fault(m, kind, lane, barrier.last_expect_site if is_surplus else 0)
        if fault.count == 1:
            fault.expected_bytes = barrier.last_expected_bytes
            fault.missing_bytes = _source(m, op, 2, lane)


@inlined
def _complete(m: Machine, barrier: MemoryBarrier, lane: int, size: int) -> None:
    """The lane's operation will be complete when this phase is."""
    token = m.tokens[m.warp.agents.tokens[lane]]
    token.agent = barrier.agent
    token.write_agent = barrier.agent
    token.step = barrier.phase
    token.barrier = m.addresses[lane]
    barrier.copied_at = tick(m)
    slot = barrier.agent & (USER_SLOTS - 1)
    if size:  # A thread's own `cp.async` copies count no bytes, and complete when it exits.
        note_user(
            owner_of(m, m.regions[region_index(m, token.barrier)]), slot, engine_stamp(m, lane, m.access.site)
        )
    if token.shared_read:
        note_user(m.block, slot, token.shared_read)


@native
def _note_stale_wait(m: Machine, barrier: MemoryBarrier, lane: int) -> None:
    """A producer's first wait is meant to pass at a fresh barrier, but no copies complete on that one."""
    if barrier.stale_site and (barrier.phase or barrier.copied_at or barrier.has_passed_twice):
        fault = m.faults[fault_slot(m, FaultKind.STALE_WAIT, barrier.stale_site, NO_REGION, 0)]
        if not fault.count and become_senior(m) and not fault.count:
            count_fault(m, fault, 0, barrier.has_passed_twice)
            describe_phase(fault, barrier, m.addresses[lane])


@native
def _require_a_waiter(m: Machine, barrier: MemoryBarrier, lane: int) -> None:
    """The waits that have passed in a phase would fail once it has ended, so its end must come after them.

    It is enough that it comes after one. Libraries let idle warps wait along with the one that does the work.
    """
    address = m.addresses[lane]
    owner = owner_of(m, m.regions[region_index(m, address)])
    waiter = 0
    for index in range(m.warp_count):
        for passed in set_bits(barrier.passed[index]):
            waiter = 32 * index + passed
            if covers(m, barrier.arriving, make_stamp(barrier.first_passed_at, waiter, 0), False):
                return
    fault = m.faults[fault_slot(m, FaultKind.OVERTAKEN_WAIT, barrier.wait_site, NO_REGION, m.access.site)]
    if count_fault(m, fault, waiter, 0):
        fault.block = owner.index
        describe_phase(fault, barrier, address)


@inlined
def _end_phase(m: Machine, barrier: MemoryBarrier, lane: int) -> None:
    barrier.earlier_ended_by = barrier.last_ended_by
    barrier.last_ended_by = make_stamp(m.now, thread_of(m, lane), m.access.site)
    barrier.phase += 1
    barrier.arriving = finished_steps(m, barrier.arriving, barrier.agent, barrier.phase)
    barrier.released = barrier.arriving
    barrier.missing_arrivals = barrier.arrivals
    barrier.earlier_copied_at = barrier.last_copied_at
    barrier.last_copied_at = barrier.copied_at
    barrier.last_expected_bytes = barrier.expected_bytes
    barrier.last_expect_site = barrier.expect_site
    barrier.copied_at = 0
    barrier.stale_site = 0
    barrier.first_passed_at = 0
    barrier.unheeded = 0
    barrier.has_passed_twice = 0
    set_words(barrier.passed, ALL_LANES, 0)
    barrier.expected_bytes = 0
    barrier.expect_site = 0
