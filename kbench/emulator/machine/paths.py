"""Warp divergence. A warp is a set of paths. The one furthest behind runs first, so that they reconverge."""

from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.threads import order_memory
from kbench.emulator.state.code import Op
from kbench.emulator.state.faults import stop
from kbench.emulator.state.seniority import become_senior, pause
from kbench.emulator.state.sites import result_use_of
from kbench.emulator.state.structs import HEADROOM, SITES, Machine, Path, PathState, Status, Warp

NO_PATH = -1


@inlined
def path_of(m: Machine, lane: int) -> Path:
    return m.warp.paths[m.lane_paths[lane]]


@inlined
def op_of(m: Machine, lane: int) -> Op:
    return m.ops[path_of(m, lane).pc]


@inlined
def site_of(m: Machine, path: Path) -> int:
    return m.contexts[path.context].site_offset + path.pc


@native
def split(warp: Warp, path: Path, lanes: int, pc: int) -> Path:
    """Move some of a path's lanes to a path at `pc`, and return that.

    `choose` removes paths with no lanes.
    """
    if lanes == path.lanes:
        path.pc = pc
        path.state = PathState.READY
        return path
    path.lanes &= ~lanes
    other = warp.paths[warp.path_count]
    warp.path_count += 1
    other.lanes = lanes
    other.pc = pc
    other.context = path.context
    other.state = PathState.READY
    return other


@native
def _is_behind(m: Machine, one: Path, other: Path) -> bool:
    """Compare two paths' positions as if every call were inlined."""
    pc = one.pc
    context = one.context
    other_pc = other.pc
    other_context = other.context
    while context != other_context:
        if m.contexts[context].depth >= m.contexts[other_context].depth:
            pc = m.contexts[context].call_pc
            context = m.contexts[context].parent
        else:
            other_pc = m.contexts[other_context].call_pc
            other_context = m.contexts[other_context].parent
    return pc < other_pc or (pc == other_pc and one.context < other.context)


@inlined
def _drop(warp: Warp, index: int) -> None:
    warp.path_count -= 1
    path = warp.paths[index]
    last = warp.paths[warp.path_count]
    path.lanes = last.lanes
    path.pc = last.pc
    path.context = last.context
    path.state = last.state
    path.barrier = last.barrier


@native
def choose(m: Machine, warp: Warp) -> int:
    """The index of the ready path that is furthest behind, merged with all others at the same place."""
    best = NO_PATH
    index = 0
    while index < warp.path_count:
        path = warp.paths[index]
        if path.lanes and path.state == PathState.READY:
            if best == NO_PATH or _is_behind(m, path, warp.paths[best]):
                best = index
            elif path.pc == warp.paths[best].pc and path.context == warp.paths[best].context:
                warp.paths[best].lanes |= path.lanes
                path.lanes = 0
        if path.lanes:
            index += 1
        else:
            _drop(warp, index)
    return best


@native
def callee_context(m: Machine, op: Op, caller: int, pc: int) -> int:
    site = m.contexts[caller].site_offset + pc
    if not m.callee_contexts[site] and not become_senior(m):
        return caller
    if not m.callee_contexts[site]:
        if m.site_count + op.width > SITES:
            stop(m, Status.TOO_MANY_SITES)
            return caller
        context = m.contexts[m.context_count]
        context.parent = caller
        context.call_pc = pc
        context.depth = m.contexts[caller].depth + 1
        context.first_site = m.site_count
        context.site_offset = m.site_count - op.target
        context.result_use = result_use_of(m, op, caller)
        m.site_count += op.width
        order_memory()
        m.callee_contexts[site] = m.context_count
        m.context_count += 1
        if m.context_count + HEADROOM > m.context_capacity:
            pause(m, m.fuel)
    order_memory()
    m.context_count = max(m.context_count, m.callee_contexts[site] + 1)  # Another machine may have added it.
    return m.callee_contexts[site]
