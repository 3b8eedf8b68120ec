"""Gives the blocks of a cluster their first state."""

import ctypes

from kbench.emulator.checkers.ordering import begin_turn
from kbench.emulator.machine.cells import forget
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import address_of
from kbench.emulator.native.primitives import fill_bytes, set_bits
from kbench.emulator.state.agents import Cluster, WarpAgents, Warpgroup
from kbench.emulator.state.code import ALL_LANES
from kbench.emulator.state.lanes import set_words
from kbench.emulator.state.registers import place_of
from kbench.emulator.state.structs import Barrier, Block, Machine, PathState, Wait, Warp

_BARRIER_BYTES = ctypes.sizeof(Barrier)
_WAIT_BYTES = ctypes.sizeof(Wait)
_CLUSTER_BYTES = ctypes.sizeof(Cluster)
_WARPGROUP_BYTES = ctypes.sizeof(Warpgroup)
_COUNTER_BYTES = WarpAgents.known.offset  # type: ignore[attr-defined]
"""What follows those names agents and tokens, whose numbers are never used again."""


@native
def start_cluster(m: Machine, first: int) -> None:
    """In the resident blocks from `first` on. The block of rank 0 then has the turn."""
    m.resident_turn = first
    m.block = m.resident[first][0]
    for rank in range(m.cluster_size):
        block = m.resident[first + rank][0]
        block.ordinal = m.next_block
        block.index = m.chosen_blocks[m.next_block] if m.chosen_blocks else m.next_block
        m.next_block += 1
    begin_turn(m)
    m.stalls = 0
    cluster = m.block.cluster
    fill_bytes(address_of(cluster), 0, _CLUSTER_BYTES)
    cluster.first_block = m.block.index
    cluster.first_agent = m.agent_count + 1
    cluster.started_at = m.now
    cluster.running = m.cluster_size
    cluster.live_threads = m.cluster_size * m.thread_count
    cluster.missing_threads = cluster.live_threads
    for rank in range(m.cluster_size):
        _start(m, m.resident[first + rank][0])


@native
def _start(m: Machine, block: Block) -> None:
    block.running = True
    block.live_threads = m.thread_count
    block.synced_at = m.now
    block.work = 0
    block.budget = m.cut_budget if block.cluster.first_block >= m.first_cut_block else m.budget
    block.is_endless = False
    block.loop_rank = 0
    block.shared.kinds_seen = 0
    forget(block.shared, 0, m.shared_size)
    m.fuel -= (m.shared_size + m.register_slots * m.warp_count) >> 7
    fill_bytes(block.shared.data + m.zeroed_shared_start, 0, m.zeroed_shared_size)
    fill_bytes(block.shared.undefined + m.zeroed_shared_start, 0, m.zeroed_shared_size)
    if block.has_knowledge and block.shared.released:
        table_bytes = 4 * (m.shared_size >> block.shared.granule_shift)
        fill_bytes(address_of(block.shared.released), 0, table_bytes)
        fill_bytes(address_of(block.shared.released_in_block), 0, table_bytes)
    for number in set_bits(block.barriers_in_use):
        fill_bytes(address_of(block.barriers[number]), 0, _BARRIER_BYTES)
    block.barriers_in_use = 0
    for index in range(m.warp_count):
        _start_warp(m, block, block.warps[index])
    rest = block.index
    for axis in range(3):
        position = rest % m.grid[axis]
        _set_special(m, block, axis, position)
        _set_special(m, block, 3 + axis, position // m.cluster_shape[axis])
        _set_special(m, block, 6 + axis, position % m.cluster_shape[axis])
        rest //= m.grid[axis]
    _set_special(m, block, 9, block.rank)
    if block.agents:
        fill_bytes(address_of(block.agents.warpgroups), 0, 8 * _WARPGROUP_BYTES)
        block.agents.has_met_cluster = False
    block.has_knowledge = False


@inlined
def _set_special(m: Machine, block: Block, position: int, value: int) -> None:
    register = m.block_registers[position]
    for index in range(m.warp_count if register else 0):
        set_words(place_of(block.warps[index].registers, register), ALL_LANES, value)


@inlined
def _start_warp(m: Machine, block: Block, warp: Warp) -> None:
    warp.live = warp.threads
    warp.newly_exited = 0
    fill_bytes(address_of(warp.last_access), 0, 4 * 32)
    set_words(warp.iterations, ALL_LANES, 0)
    warp.tainted_lanes = 0
    warp.has_open_products = False
    if warp.agents:
        fill_bytes(address_of(warp.agents), 0, _COUNTER_BYTES)
    warp.path_count = 1
    path = warp.paths[0]
    path.lanes = warp.threads
    path.pc = 0
    path.context = m.root_context
    path.state = PathState.READY
    if warp.undefined_count:
        fill_bytes(address_of(warp.undefined_lanes), 0, 4 * m.register_slots)
        warp.undefined_count = 0
    if block.has_knowledge:
        for lane in range(32):
            warp.knows[lane] = 0
            warp.fenced[lane] = 0
            warp.fenced_in_block[lane] = 0
            warp.observed[lane] = 0
            warp.observed_in_block[lane] = 0
        fill_bytes(address_of(warp.waits), 0, 32 * _WAIT_BYTES)
