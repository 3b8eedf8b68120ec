"""Checks that peers and engines use a block's shared memory only between its start and its exit."""

from kbench.core.faults import FaultKind
from kbench.emulator.checkers.ordering import (
    FIRST_TOKEN,
    TIME_SHIFT,
    block_at,
    covers,
    join_of_lanes,
    stamp_site,
    stamp_thread,
    token_of,
)
from kbench.emulator.checkers.races import own_stamp
from kbench.emulator.native.functions import native, out_of_line
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.agents import USER_SLOTS
from kbench.emulator.state.clusters import owner_of
from kbench.emulator.state.code import Flag, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, thread_of
from kbench.emulator.state.memory import Region
from kbench.emulator.state.records import FaultRecord
from kbench.emulator.state.seniority import has_exchanged
from kbench.emulator.state.structs import Block, Machine


@out_of_line
def visit_peer(m: Machine, op: Op, region: Region, lanes: int) -> None:
    """Call it for an access through an address from `mapa`, once `Machine.access` describes it."""
    owner = owner_of(m, region)
    # Blocks that have exchanged values through global memory may know by those that the peer has started.
    is_started = m.block.agents.has_met_cluster or has_exchanged(m)
    for lane in set_bits(lanes if owner.rank != m.block.rank else 0):
        if not (owner.live_threads and is_started):
            kind = FaultKind.PEER_NOT_STARTED if not is_started else FaultKind.PEER_EXITED
            _report(m, kind, m.access.site, thread_of(m, lane), owner)
        elif not op.flags & Flag.ENGINE:
            slot = USER_SLOTS + m.block.rank * m.thread_count + thread_of(m, lane)
            owner.agents.users[slot] = own_stamp(m, lane)
            owner.agents.has_users = True


@native
def _report(m: Machine, kind: int, site: int, thread: int, owner: Block) -> FaultRecord:
    fault = m.faults[fault_slot(m, kind, site, NO_REGION, 0)]
    if count_fault(m, fault, thread, 0):
        fault.owner = owner.index
    return fault


@out_of_line
def check_exit(m: Machine, block: Block) -> None:
    """Its memory lasts until its last thread exits, so it is enough that any one of them has waited."""
    known = 0
    for index in range(m.warp_count):
        known = join_of_lanes(m, known, block.warps[index].knows, block.warps[index].threads)
    users = block.agents.users
    for position in range(USER_SLOTS + m.cluster_size * m.thread_count):
        # Agents come in the order in which they were made, whatever their numbers.
        slot = (
            (position + block.cluster.first_agent) & (USER_SLOTS - 1) if position < USER_SLOTS else position
        )
        stamp = users[slot]
        users[slot] = 0
        if stamp and not covers(m, known, stamp, True):
            is_token = stamp >> TIME_SHIFT >= FIRST_TOKEN
            kind = FaultKind.EXIT_DURING_OPERATION if is_token else FaultKind.PEER_EXITED
            fault = _report(m, kind, stamp_site(stamp), stamp_thread(stamp), block)
            if fault.count == 1:
                fault.block = block_at(m, stamp >> TIME_SHIFT)
                fault.barrier = token_of(m, stamp).barrier if is_token else 0
    block.agents.has_users = False
