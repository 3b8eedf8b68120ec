"""What all tests of a barrier share: their answer, and the report of who waits for what in a hang."""

from kbench.core.faults import FaultKind, Hang
from kbench.emulator.checkers.ordering import stamp_site
from kbench.emulator.machine.paths import site_of
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.primitives import lowest_bit, set_bits
from kbench.emulator.state.agents import MemoryBarrier
from kbench.emulator.state.clusters import peer
from kbench.emulator.state.code import ALL_LANES, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, report
from kbench.emulator.state.lanes import nonzero_words, set_words
from kbench.emulator.state.records import FaultRecord
from kbench.emulator.state.regions import barrier_at
from kbench.emulator.state.registers import define, place_of
from kbench.emulator.state.structs import Block, Machine, PathState, Warp

PATIENCE = 16
"""How often a path may poll before others get to run."""
_IDLE_WORK = 256
"""A failed test is surely idle, so it counts as this many instructions, and a deadlock shows sooner."""


@native
def answer(m: Machine, op: Op, lanes: int, passed: int, site: int, address: int) -> None:
    """Give a test its result. If any lane fails, the path lets others run at the end of its loop."""
    warp = m.warp
    result = place_of(warp.registers, op.operands[0])
    set_words(result, lanes & passed, 1)
    set_words(result, lanes & ~passed, 0)
    define(warp, op.operands[0], lanes)
    set_words(warp.agents.stalled_sites, lanes, 0)
    if lanes & ~passed:
        m.polls = PATIENCE + 1
        m.idle_work += _IDLE_WORK
        first = lowest_bit(lanes & ~passed)
        warp.agents.stalled_sites[first] = site
        warp.agents.stalled_at[first] = address


@native
def describe_phase(fault: FaultRecord, barrier: MemoryBarrier, address: int) -> None:
    fault.barrier = address
    fault.phase = barrier.phase
    fault.arrivals = barrier.arrivals
    fault.missing_arrivals = barrier.missing_arrivals
    fault.expected_bytes = barrier.expected_bytes
    fault.missing_bytes = barrier.missing_bytes


@out_of_line
def report_stalls(m: Machine) -> bool:
    """Report what the running cluster hangs at, unless none of its lanes fails a test. Tell which."""
    running = m.block
    stalled = 0
    for rank in range(m.cluster_size if running.agents else 0):
        for index in range(m.warp_count):
            stalled |= _stalled_lanes(peer(m, rank).warps[index])
    # A loop that polls memory comes first, since the waits at barriers are then only waiting for it.
    for rank in range(m.cluster_size if stalled else 0):
        if _report_polling(m, peer(m, rank)):
            return True
    for rank in range(m.cluster_size if stalled else 0):
        m.block = peer(m, rank)
        for index in range(m.warp_count):
            warp = m.block.warps[index]
            for lane in set_bits(_stalled_lanes(warp)):
                _report_stall(m, warp, lane)
            _report_barriers(m, warp)
        m.block = running
    return stalled != 0


@inlined
def _stalled_lanes(warp: Warp) -> int:
    lanes: int = nonzero_words(warp.agents.stalled_sites) & warp.live
    return lanes


@inlined
def _report_polling(m: Machine, block: Block) -> bool:
    for index in range(m.warp_count):
        warp = block.warps[index]
        for number in range(warp.path_count):
            path = warp.paths[number]
            if path.lanes and path.state <= PathState.YIELDED and not path.lanes & _stalled_lanes(warp):
                running = m.block
                m.block = block
                thread = 32 * index + lowest_bit(path.lanes)
                report(m, FaultKind.HANG, site_of(m, path), NO_REGION, thread, Hang.WAITING)
                m.block = running
                return True
    return False


@inlined
def _report_stall(m: Machine, warp: Warp, lane: int) -> None:
    site = warp.agents.stalled_sites[lane]
    address = warp.agents.stalled_at[lane]
    if not address:
        fault = _stuck(m, warp, site, lane, 0, 0)
        fault.arrivals = m.block.cluster.live_threads
        fault.missing_arrivals = m.block.cluster.missing_threads
        return
    barrier = barrier_at(m, address)
    missed = barrier.phase - barrier.awaited_phases
    has_run_ahead = missed > 1 and not barrier.missing_bytes
    other_site = stamp_site(barrier.last_ended_by) if has_run_ahead else barrier.expect_site
    fault = _stuck(m, warp, site, lane, address, other_site)
    if fault.count == 1 or (barrier.phase < fault.phase and fault.block != m.block.index):
        # Of the blocks that wait at one place, the one that is farthest behind holds up the others.
        fault.block = m.block.index
        fault.thread = warp.index * 32 + lane
        fault.offset = address
        fault.other_thread = (1 << warp.index) & ALL_LANES
        describe_phase(fault, barrier, address)
        fault.detail = missed


@inlined
def _report_barriers(m: Machine, warp: Warp) -> None:
    for index in range(warp.path_count):
        path = warp.paths[index]
        if path.lanes and path.state == PathState.AT_BARRIER:
            barrier = m.block.barriers[path.barrier]
            fault = _stuck(m, warp, site_of(m, path), lowest_bit(path.lanes), path.barrier, 0)
            fault.arrivals = barrier.expected if barrier.expected else m.block.live_threads
            fault.missing_arrivals = fault.arrivals - barrier.threads


@native
def _stuck(m: Machine, warp: Warp, site: int, lane: int, barrier: int, other_site: int) -> FaultRecord:
    """The record's `other_thread` is the mask of the warps that wait as the first does."""
    fault = m.faults[fault_slot(m, FaultKind.STUCK, site, NO_REGION, other_site)]
    count_fault(m, fault, warp.index * 32 + lane, barrier)
    if fault.block == m.block.index and fault.offset == barrier:
        fault.other_thread |= (1 << warp.index) & ALL_LANES
    return fault
