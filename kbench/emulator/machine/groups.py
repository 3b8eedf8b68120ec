"""Begins asynchronous operations, and commits and waits for the groups of bulk copies and of `wgmma`."""

from kbench.core.faults import FaultKind
from kbench.emulator.checkers.agents import new_agent, new_token
from kbench.emulator.checkers.ordering import finished_steps, full_summary, join, join_into_lanes
from kbench.emulator.machine.copies import adopt_copies
from kbench.emulator.machine.waits import answer
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.primitives import lowest_bit, set_bits
from kbench.emulator.state.agents import GROUP_SLOTS, Warpgroup
from kbench.emulator.state.code import Mode, Op
from kbench.emulator.state.faults import NO_REGION, report, thread_of
from kbench.emulator.state.structs import Machine


@inlined
def _warpgroup(m: Machine) -> Warpgroup:
    group = m.block.agents.warpgroups[m.warp.index >> 2]
    if not group.agent:
        group.agent = new_agent(m)
    return group


@native
def begin(m: Machine, op: Op, lanes: int, site: int) -> None:
    agents = m.warp.agents
    if op.mode == Mode.IN_PRODUCT_GROUP:
        # The products of one group complete together, so they share a token.
        if not m.warp.has_open_products or m.tokens[agents.product_token].step != agents.product_groups:
            agents.product_token = new_token(m, _warpgroup(m).agent, 0, agents.product_groups)
        m.warp.has_open_products = True
        if m.warp.index | 3 >= m.warp_count:
            report(m, FaultKind.PARTIAL_WARPGROUP, site, NO_REGION, thread_of(m, 0), m.warp_count)
    for lane in set_bits(lanes):
        if op.mode == Mode.IN_PRODUCT_GROUP:
            agents.tokens[lane] = agents.product_token
        elif op.mode == Mode.IN_BULK_GROUP:
            if not agents.bulk_agents[lane]:
                agents.bulk_agents[lane] = new_agent(m)
                new_agent(m)
            agent = agents.bulk_agents[lane]
            agents.tokens[lane] = new_token(m, agent, agent + 1, agents.bulk_groups[lane])
        else:
            agents.tokens[lane] = new_token(m, 0, 0, 0)
    if op.mode == Mode.EARLIER_COPIES:
        adopt_copies(m, lanes)


@native
def commit(m: Machine, op: Op, lanes: int) -> None:
    agents = m.warp.agents
    if op.mode == Mode.IN_BULK_GROUP:
        for lane in set_bits(lanes):
            agents.bulk_groups[lane] += 1
        return
    issued = _warpgroup(m).issued
    slot = agents.product_groups & (GROUP_SLOTS - 1)
    issued[slot] = join(m, issued[slot], full_summary(m, lanes))
    agents.product_groups += 1
    m.changes += 1


@native
def await_groups(m: Machine, op: Op, lanes: int, site: int) -> None:
    if op.mode == Mode.IN_PRODUCT_GROUP:
        answer(m, op, lanes, lanes if _await_products(m, op.offset, lanes, site) else 0, site, 0)
        return
    warp = m.warp
    for lane in set_bits(lanes):
        agent = warp.agents.bulk_agents[lane]
        steps = warp.agents.bulk_groups[lane] - op.offset
        for writes in range(1 + (op.mode == Mode.IN_BULK_GROUP) if agent and steps > 0 else 0):
            warp.knows[lane] = finished_steps(m, warp.knows[lane], agent + writes, steps)


@inlined
def _await_products(m: Machine, pending: int, lanes: int, site: int) -> bool:
    """The four warps of a warpgroup multiply together, so a group is complete for all of them or for none.

    CUTLASS relies on that: one thread of the four warps releases a stage that all of them have read.
    """
    warp = m.warp
    agents = warp.agents
    steps = agents.product_groups - pending
    if steps <= agents.finished_groups:
        return True
    for index in range(warp.index & ~3, min((warp.index | 3) + 1, m.warp_count)):
        other = m.block.warps[index]
        if other.agents.product_groups < steps:
            if other.live:
                return False
            report(m, FaultKind.PARTIAL_WARPGROUP, site, NO_REGION, thread_of(m, lowest_bit(lanes)), index)
    group = _warpgroup(m)
    issued = group.issued[(steps - 1) & (GROUP_SLOTS - 1)]
    join_into_lanes(m, warp.knows, lanes, finished_steps(m, issued, group.agent, steps))
    agents.finished_groups = steps
    if m.tokens[agents.product_token].step < steps:
        warp.has_open_products = False
    return True
