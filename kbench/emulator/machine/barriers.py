"""`__syncthreads` and named barriers. A thread that has exited does not hold up any of them."""

from kbench.core.faults import BARRIERS, FaultKind
from kbench.emulator.checkers.ordering import join, join_into_lanes, join_of_lanes, summary, tick
from kbench.emulator.checkers.undefined import consumed, require_defined
from kbench.emulator.machine.paths import site_of
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.primitives import count_bits, lowest_bit, set_bits
from kbench.emulator.state.code import ALL_LANES, Flag, Mode, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, report, thread_of
from kbench.emulator.state.lanes import increment_words, set_words, words_above
from kbench.emulator.state.registers import read, set_undefined, true_lanes, undefined_lanes, write
from kbench.emulator.state.structs import Barrier, Machine, Path, PathState, Warp


@native
def arrive_at_barrier(m: Machine, path: Path) -> None:
    warp = m.warp
    op = m.ops[path.pc]
    site = site_of(m, path)
    first = lowest_bit(path.lanes)
    require_defined(m, op, op.operands[op.results], path.lanes, site)
    number = read(warp.registers, op.operands[op.results], first)
    expected = read(warp.registers, op.operands[op.results + 1], first)
    if number >= BARRIERS or expected % 32:
        report(m, FaultKind.BAD_BARRIER, site, NO_REGION, thread_of(m, first), number + (expected << 32))
        path.pc += 1
        return
    barrier = m.block.barriers[number]
    if not barrier.threads:
        m.block.barriers_in_use |= 1 << number
        barrier.expected = expected
        barrier.site = site
        barrier.scattered = False
        barrier.first_thread = thread_of(m, first)
    elif expected != barrier.expected or (site != barrier.site and not expected):
        barrier.scattered = True
        # In ThunderKittens, whole warps meet at a numbered `bar.sync` from the code of their own roles.
        is_by_role = number != 0 and not barrier.arrived[warp.index]
        is_legal = expected == barrier.expected and (is_by_role or not op.flags & Flag.ALIGNED)
        kind = FaultKind.SCATTERED_BARRIER if is_legal else FaultKind.DIVERGENT_BARRIER
        _report_divergence(m, kind, barrier, site, thread_of(m, first))
    if barrier.arrived[warp.index] & path.lanes:
        report(m, FaultKind.ARRIVED_TWICE, site, NO_REGION, thread_of(m, first), number)
    barrier.threads += count_bits(path.lanes & ~barrier.arrived[warp.index])
    barrier.arrived[warp.index] |= path.lanes
    if op.sources == 3:
        _vote(m, op, barrier, path.lanes, site)
    if expected:
        barrier.knowledge = join(m, barrier.knowledge, summary(m, warp, path.lanes))
    if m.block.has_knowledge:
        barrier.knowledge = join_of_lanes(m, barrier.knowledge, warp.knows, 0 if expected else path.lanes)
        barrier.fenced = join_of_lanes(m, barrier.fenced, warp.fenced, path.lanes)
        barrier.fenced_in_block = join_of_lanes(m, barrier.fenced_in_block, warp.fenced_in_block, path.lanes)
        barrier.observed = join_of_lanes(m, barrier.observed, warp.observed, path.lanes)
        barrier.observed_in_block = join_of_lanes(
            m, barrier.observed_in_block, warp.observed_in_block, path.lanes
        )
    if op.mode == Mode.ARRIVE:
        path.pc += 1
    else:
        path.state = PathState.AT_BARRIER
        path.barrier = number
    release_if_complete(m, number)


@inlined
def _report_divergence(m: Machine, kind: int, barrier: Barrier, site: int, thread: int) -> None:
    fault = m.faults[fault_slot(m, kind, barrier.site, NO_REGION, site)]
    if count_fault(m, fault, barrier.first_thread, 0):
        fault.other_thread = thread


@inlined
def _vote(m: Machine, op: Op, barrier: Barrier, lanes: int, site: int) -> None:
    predicate = op.operands[op.results + 2]
    barrier.votes += count_bits(true_lanes(m.warp, predicate) & lanes)
    spoiled = undefined_lanes(m.warp, predicate) & lanes
    if spoiled:
        barrier.origin = consumed(m, predicate, lowest_bit(spoiled), site)


@native
def release_if_complete(m: Machine, number: int) -> None:
    block = m.block
    barrier = block.barriers[number]
    if not barrier.threads:
        return
    if not barrier.expected:
        if barrier.threads >= block.live_threads:
            release(m, number)
        return
    # The hardware counts whole warps, however few of their lanes are still running.
    counted = 0
    still_to_come = False
    for index in range(m.warp_count):
        if block.warps[index].live & ~barrier.arrived[index]:
            still_to_come = True
        elif barrier.arrived[index]:
            counted += 32
    if counted >= barrier.expected or (not still_to_come and barrier.expected <= 32 * m.warp_count):
        release(m, number)


@native
def release(m: Machine, number: int) -> None:
    block = m.block
    barrier = block.barriers[number]
    released = 0
    if block.has_iterations and not barrier.expected:
        _compare_iterations(m, barrier)
    for index in range(m.warp_count):
        warp = block.warps[index]
        barrier.arrived[index] = 0
        if warp.newly_exited and not barrier.expected:
            _report_exits(m, barrier, warp)
        for waiting in range(warp.path_count):
            path = warp.paths[waiting]
            if path.state == PathState.AT_BARRIER and path.barrier == number:
                released += count_bits(path.lanes)
                _resume(m, barrier, warp, path)
    if released == block.live_threads and barrier.expected in (0, 32 * m.warp_count):
        block.synced_at = tick(m)
    block.barriers_in_use &= ~(1 << number)
    barrier.threads = 0
    barrier.votes = 0
    barrier.origin = 0
    barrier.knowledge = 0
    barrier.fenced = 0
    barrier.fenced_in_block = 0
    barrier.observed = 0
    barrier.observed_in_block = 0


@out_of_line
def count_iteration(m: Machine, lanes: int, site: int) -> None:
    increment_words(m.warp.iterations, lanes)
    set_words(m.warp.last_back_edge, lanes, site)
    m.block.has_iterations = True


@out_of_line
def _compare_iterations(m: Machine, barrier: Barrier) -> None:
    """Report threads that reached the same barrier in different iterations of an enclosing loop."""
    warps = m.block.warps
    waiter = barrier.first_thread
    fewest = warps[waiter >> 5].iterations[waiter & 31]
    for index in range(m.warp_count if fewest else 0):
        for lane in set_bits(barrier.arrived[index] & ~words_above(warps[index].iterations, fewest - 1)):
            if warps[index].iterations[lane] < fewest:
                waiter = index * 32 + lane
                fewest = warps[index].iterations[lane]
    for index in range(m.warp_count):
        warp = warps[index]
        for lane in set_bits(0 if barrier.scattered else words_above(warp.iterations, fewest)):
            fault = m.faults[
                fault_slot(
                    m,
                    FaultKind.BARRIER_IN_OTHER_ITERATION,
                    barrier.site,
                    NO_REGION,
                    warp.last_back_edge[lane],
                )
            ]
            if count_fault(m, fault, waiter, 0):
                fault.other_thread = index * 32 + lane
        set_words(warp.iterations, ALL_LANES, 0)
    m.block.has_iterations = False


@native
def _report_exits(m: Machine, barrier: Barrier, warp: Warp) -> None:
    for lane in set_bits(warp.newly_exited):
        if warp.last_access[lane]:
            slot = fault_slot(
                m, FaultKind.EXITED_BEFORE_BARRIER, barrier.site, NO_REGION, warp.last_access[lane]
            )
            if count_fault(m, m.faults[slot], barrier.first_thread, 0):
                m.faults[slot].other_thread = warp.index * 32 + lane
    warp.newly_exited = 0


@inlined
def _resume(m: Machine, barrier: Barrier, warp: Warp, path: Path) -> None:
    op = m.ops[path.pc]
    if op.results:
        value = barrier.votes
        if op.mode != Mode.POPC:
            value = barrier.votes == barrier.threads if op.mode == Mode.AND else barrier.votes > 0
        for lane in set_bits(path.lanes):
            write(warp.registers, op.operands[0], lane, value)
            set_undefined(warp, op.operands[0], lane, -(barrier.origin != 0), barrier.origin)
    if m.block.has_knowledge:
        join_into_lanes(m, warp.knows, path.lanes, barrier.knowledge)
        join_into_lanes(m, warp.fenced, path.lanes, barrier.fenced)
        join_into_lanes(m, warp.fenced_in_block, path.lanes, barrier.fenced_in_block)
        join_into_lanes(m, warp.observed, path.lanes, barrier.observed)
        join_into_lanes(m, warp.observed_in_block, path.lanes, barrier.observed_in_block)
    path.pc += 1
    path.state = PathState.READY


@native
def force_a_barrier(m: Machine) -> None:
    """Break a deadlock: report a barrier that threads wait at, and release it so the run can go on."""
    for index in range(m.warp_count):
        warp = m.block.warps[index]
        for waiting in range(warp.path_count):
            path = warp.paths[waiting]
            if path.lanes and path.state == PathState.AT_BARRIER:
                barrier = m.block.barriers[path.barrier]
                expected = barrier.expected if barrier.expected else m.block.live_threads
                thread = index * 32 + lowest_bit(path.lanes)
                counts = barrier.threads + (expected << 32)
                report(m, FaultKind.BARRIER_NOT_MET, site_of(m, path), NO_REGION, thread, counts)
                release(m, path.barrier)
                return
