"""Runs one path of a warp, an instruction at a time for all its lanes."""

from kbench.core.faults import FaultKind, Hang
from kbench.emulator.checkers.accumulators import follow_products
from kbench.emulator.checkers.ordering import fence_proxies
from kbench.emulator.checkers.releases import fence
from kbench.emulator.checkers.undefined import absorb, propagate, require_defined, undefine
from kbench.emulator.machine.barriers import arrive_at_barrier, count_iteration, release_if_complete
from kbench.emulator.machine.cells import forget
from kbench.emulator.machine.cluster_barrier import arrive_in_cluster, leave_cluster, test_cluster
from kbench.emulator.machine.collectives import arrive_in_warp, run_collectives
from kbench.emulator.machine.copies import EVERY_GROUP, await_copies, commit_copies
from kbench.emulator.machine.groups import await_groups, begin, commit
from kbench.emulator.machine.mbarriers import use_mbarriers
from kbench.emulator.machine.memory import access, check_alignment, compute_addresses
from kbench.emulator.machine.observing import observer_of
from kbench.emulator.machine.paths import callee_context, site_of, split
from kbench.emulator.machine.shortcuts import take_shortcut
from kbench.emulator.machine.stretches import announce, run_stretch
from kbench.emulator.machine.waits import PATIENCE, report_stalls
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of, at
from kbench.emulator.native.primitives import call_address, count_bits, lowest_bit, set_bits
from kbench.emulator.state.code import ALL_LANES, Flag, Kind, Op, ResultUse, Stretch
from kbench.emulator.state.faults import NO_REGION, report, stop, thread_of
from kbench.emulator.state.registers import define, read, true_lanes, write
from kbench.emulator.state.seniority import become_senior
from kbench.emulator.state.sites import result_use_of
from kbench.emulator.state.structs import Machine, Path, PathState, Status, Warp


@native
def run_path(m: Machine, warp: Warp, path: Path) -> None:
    """Run until the path waits, ends or may reconverge with another, or the machine has to pause."""
    ops = m.ops
    stretches = m.stretches
    heat = m.heat
    registers = warp.registers
    pc = path.pc
    m.running_context = path.context
    site_offset = m.contexts[path.context].site_offset
    observer = observer_of(m)
    may_fuse = not observer or m.only_counts
    done = 0
    while True:
        op = ops[pc]
        lanes = path.lanes
        if stretches[pc] and may_fuse:
            stretch = at(Stretch, stretches[pc])
            # Near the end of the fuel, single ops pause where they would have if nothing were fused.
            is_usable = m.fuel - done > stretch.work and not (observer and stretch.has_guards)
            if is_usable and run_stretch(m, warp, stretch, lanes, site_offset + pc):
                if observer:
                    announce(m, pc, pc + stretch.length, site_offset, lanes)
                done += stretch.work
                pc += stretch.length
                continue
        done += 1
        if op.guard:
            if observer and m.guard_observer:
                call_address(m.guard_observer, m, op, lanes, site_offset + pc)
            require_defined(m, op, op.guard, lanes, site_offset + pc)
            passed = true_lanes(warp, op.guard)
            lanes &= ~passed if op.flags & Flag.NEGATED_GUARD else passed
            if not lanes:
                pc += 1
                continue
        if observer:
            call_address(observer, m, op, lanes, site_offset + pc)
        if warp.has_open_products:
            follow_products(m, op, lanes, site_offset + pc)
        if op.kind == Kind.COMPUTE:
            if warp.undefined_count:
                propagate(m, op, lanes, site_offset + pc)
            call_address(op.handler, registers, address_of(op.operands), lanes)
            heat[pc] += may_fuse
            pc += 1
        elif op.kind == Kind.JOIN:
            pc += 1
            if warp.path_count > 1:
                path.pc = pc
                break
        elif op.kind == Kind.BRANCH and lanes == path.lanes and warp.path_count == 1 and op.target > pc:
            pc = op.target
        else:
            _charge(m, done)
            done = 0
            path.pc = pc
            if not _step(m, warp, path, op, lanes, site_offset + pc):
                break
            if m.status or m.fuel <= 0:
                m.paused_path = address_of(path)
                break
            pc = path.pc
            m.running_context = path.context
            site_offset = m.contexts[path.context].site_offset
    _charge(m, done)


@inlined
def _charge(m: Machine, instructions: int) -> None:
    m.fuel -= instructions
    m.quantum -= instructions
    m.block.work += instructions


@inlined
def _step(m: Machine, warp: Warp, path: Path, op: Op, lanes: int, site: int) -> bool:
    """Execute an op that `run_path` has no fast path for. Returns whether this path should keep running."""
    pc = path.pc
    if op.kind == Kind.BRANCH:
        taken = split(warp, _advanced(path), lanes, op.target)
        if op.target <= pc:
            _loop_back(m, op, taken, site)
    elif op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        result_use = result_use_of(m, op, path.context)
        m.polls += result_use == ResultUse.POLLED
        if op.kind == Kind.ATOMIC or not take_shortcut(m, warp, op, lanes, site):
            access(m, op, lanes, site, result_use)
        path.pc += 1
        return True
    elif op.kind == Kind.CALL:
        context = callee_context(m, op, path.context, pc)
        split(warp, _advanced(path), lanes, op.target).context = context
        if path.lanes == lanes:
            return True
    elif op.kind == Kind.RETURN:
        caller = m.contexts[path.context]
        split(warp, _advanced(path), lanes, caller.call_pc + 1).context = caller.parent
    elif op.kind in (Kind.EXIT, Kind.ABORT):
        if op.kind == Kind.ABORT:
            _abort(m, op, lanes, site)
        _exit(m, warp, _advanced(path), lanes)
        return False
    elif op.kind >= Kind.BARRIER:
        if lanes != path.lanes:
            split(warp, path, path.lanes & ~lanes, pc + 1)
        if op.kind == Kind.BARRIER:
            arrive_at_barrier(m, path)
        else:
            arrive_in_warp(m, path)
    else:
        _step_in_place(m, warp, op, lanes, site)
        path.pc += 1
        return True
    return warp.path_count == 1 and path.state == PathState.READY


@inlined
def _advanced(path: Path) -> Path:
    path.pc += 1
    return path


@native
def _step_in_place(m: Machine, warp: Warp, op: Op, lanes: int, site: int) -> None:
    if op.kind == Kind.UNDEFINE:
        undefine(warp, op.operands[0], lanes)
    elif op.kind == Kind.FORGET:
        m.fuel -= op.width >> 2
        if lanes == ALL_LANES:
            forget(warp.local, op.offset, 32 * op.width)
            return
        for lane in set_bits(lanes):
            forget(warp.local, op.offset + lane * op.width, op.width)
    elif op.kind == Kind.ABSORB:
        absorb(m, op, lanes, site)
    elif op.kind == Kind.CHECK_ALIGNMENT:
        compute_addresses(m, op)
        check_alignment(m, lanes, op.width, site)
    elif op.kind == Kind.FENCE:
        fence(m, op, lanes)
    elif op.kind == Kind.COMMIT_COPIES:
        commit_copies(warp, lanes)
    elif op.kind == Kind.AWAIT_COPIES:
        await_copies(m, warp, lanes, op.offset)
    elif op.kind in (Kind.ACTIVE_MASK, Kind.CLOCK):
        for lane in set_bits(lanes):
            write(
                warp.registers, op.operands[0], lane, lanes if op.kind == Kind.ACTIVE_MASK else m.block.work
            )
        define(warp, op.operands[0], lanes)
    elif op.kind >= Kind.MBARRIER:
        _step_agents(m, op, lanes, site)
    elif op.kind == Kind.UNSUPPORTED or (not m.muted and become_senior(m)):
        m.status_site = site
        m.status_lanes = lanes
        stop(m, Status.PRINT if op.kind == Kind.PRINT else Status.UNSUPPORTED)


@out_of_line
def _step_agents(m: Machine, op: Op, lanes: int, site: int) -> None:
    if op.kind == Kind.MBARRIER:
        use_mbarriers(m, op, lanes, site)
    elif op.kind == Kind.BEGIN:
        begin(m, op, lanes, site)
    elif op.kind == Kind.COMMIT:
        commit(m, op, lanes)
    elif op.kind == Kind.AWAIT:
        await_groups(m, op, lanes, site)
    elif op.kind == Kind.PROXY_FENCE:
        fence_proxies(m, lanes)
    elif op.kind == Kind.CLUSTER_ARRIVE:
        arrive_in_cluster(m, op, lanes, site)
    else:
        test_cluster(m, op, lanes, site)


@inlined
def _loop_back(m: Machine, op: Op, path: Path, site: int) -> None:
    if op.flags & Flag.BARRIER_LOOP:
        count_iteration(m, path.lanes, site)
    if m.polls > PATIENCE or m.quantum <= 0:
        m.block.round_polled += m.polls > PATIENCE
        m.polls = 0
        path.state = PathState.YIELDED
    if m.block.work > m.block.budget or m.idle_work > m.idle_budget:
        _find_hung_loop(m, op, path, site)
    elif m.watched_warp == address_of(m.warp):
        _watch_loop(m, path, site)


@inlined
def _rank(m: Machine, path: Path, site: int) -> int:
    """Rank the loop that `path` has just repeated. Outer loops, in a caller or with more ops, rank higher."""
    context = m.contexts[path.context]
    return ((1 << 20) - context.depth << 32) + site - context.site_offset - path.pc


@out_of_line
def _watch_loop(m: Machine, path: Path, site: int) -> None:
    rank = _rank(m, path, site)
    if rank >= m.watched_rank:
        m.watched_rank = rank
        m.status_site = site
        m.status_lanes = path.lanes
        stop(m, Status.AT_BACK_EDGE)


@out_of_line
def _find_hung_loop(m: Machine, op: Op, path: Path, site: int) -> None:
    """The budget is spent. Run a little longer, and report the outermost loop that repeats meanwhile."""
    block = m.block
    rank = _rank(m, path, site)
    if not block.loop_rank:
        block.deadline = block.work + min(m.budget // 16, 1 << 20)
    if rank > block.loop_rank:
        block.loop_rank = rank
        # Report the loop's condition, which is at its end if the back edge is conditional, or else its top.
        block.loop_site = site if op.guard else site_of(m, path)
        block.loop_thread = thread_of(m, lowest_bit(path.lanes))
    if block.work > block.deadline:
        hang = Hang.ENDLESS if block.is_endless else Hang.OUT_OF_BUDGET
        if block.work <= block.budget:
            hang = Hang.WAITING
        if not (hang == Hang.WAITING and report_stalls(m)):
            report(m, FaultKind.HANG, block.loop_site, NO_REGION, block.loop_thread, hang)
        stop(m, Status.HUNG)


@out_of_line
def _abort(m: Machine, op: Op, lanes: int, site: int) -> None:
    for lane in set_bits(lanes):
        message = read(m.warp.registers, op.operands[0], lane) if op.sources else 0
        report(m, FaultKind.ABORT, site, NO_REGION, thread_of(m, lane), message)


@native
def _exit(m: Machine, warp: Warp, path: Path, lanes: int) -> None:
    path.lanes &= ~lanes
    warp.live &= ~lanes
    warp.newly_exited |= lanes
    m.block.live_threads -= count_bits(lanes)
    m.changes += 1
    await_copies(m, warp, lanes, EVERY_GROUP)
    if warp.agents:
        leave_cluster(m, lanes)
    if warp.live:
        run_collectives(m, warp, False)
    for number in set_bits(m.block.barriers_in_use):
        release_if_complete(m, number)
