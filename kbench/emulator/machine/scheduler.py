"""Decides which warp and block run. The order is fixed, so a run can be replayed exactly.

Clusters run one after another, and without clusters each block is one. A block runs until it does nothing but
poll, and then a peer does. The next cluster starts early only if all of them poll and may be waiting for it,
since on a GPU both would have been resident.
"""

from kbench.emulator.checkers.lifetimes import check_exit
from kbench.emulator.checkers.ordering import begin_turn
from kbench.emulator.machine.barriers import force_a_barrier
from kbench.emulator.machine.chunks import next_chunk
from kbench.emulator.machine.collectives import run_collectives
from kbench.emulator.machine.interpreter import run_path
from kbench.emulator.machine.memory import access
from kbench.emulator.machine.paths import NO_PATH, choose
from kbench.emulator.machine.starting import start_cluster
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import address_of, at
from kbench.emulator.state.faults import stop
from kbench.emulator.state.seniority import give_up, has_exchanged
from kbench.emulator.state.structs import Block, Machine, Path, PathState, Status

QUANTUM = 1 << 20
"""The most instructions that a warp runs before the next warp gets a turn."""


@native
def run_slice(m: Machine) -> int:
    """Run until `fuel` is spent or Python is needed. The next call resumes from there."""
    m.status = Status.RUNNING
    if m.unserved_lanes:
        lanes = m.unserved_lanes
        m.unserved_lanes = 0
        access(m, m.unserved_op, lanes, m.status_site, m.unserved_use)
    while not m.status:
        if m.fuel <= 0:
            return Status.PAUSED
        if m.block.running:
            _run_block(m, m.block)
        else:
            _next_block(m, False)
    return m.status


@inlined
def _run_block(m: Machine, block: Block) -> None:
    if block.turn == m.warp_count:
        _end_round(m, block)
        return
    warp = block.warps[block.turn]
    m.warp = warp
    path = m.paused_path
    m.paused_path = 0
    if not path:
        index = choose(m, warp)
        path = 0 if index == NO_PATH else address_of(warp.paths[index])
    if path:
        block.round_ran = True
        run_path(m, warp, at(Path, path))
        return
    for index in range(warp.path_count):
        if warp.paths[index].state == PathState.YIELDED:
            warp.paths[index].state = PathState.READY
    block.turn += 1
    m.quantum = QUANTUM
    m.polls = 0


@native
def _end_round(m: Machine, block: Block) -> None:
    stalled = block.round_polled and m.changes == block.round_changes
    if not stalled:
        m.longest_wait = max(m.longest_wait, m.idle_work)
    m.idle_work = m.idle_work + block.work - block.round_work if stalled else 0
    m.stalls = m.stalls + 1 if stalled else 0
    if not block.live_threads:
        _end_block(m, block)
    elif not block.round_ran:
        _break_deadlock(m, block)
    _begin_round(m, block)
    if stalled:
        _next_block(m, True)


@inlined
def _end_block(m: Machine, block: Block) -> None:
    block.running = False
    block.cluster.running -= 1
    if block.agents and block.agents.has_users:
        check_exit(m, block)
    if m.resident_count == m.cluster_size and not block.cluster.running:
        m.knowledge_count = m.knowledge_kept
        m.search_root = 0


@inlined
def _begin_round(m: Machine, block: Block) -> None:
    block.turn = 0
    block.round_ran = False
    block.round_polled = 0
    block.round_changes = m.changes
    block.round_work = block.work


@native
def _break_deadlock(m: Machine, block: Block) -> None:
    for index in range(m.warp_count):
        m.warp = block.warps[index]
        if run_collectives(m, m.warp, True):
            return
    force_a_barrier(m)


@native
def _next_block(m: Machine, stalled: bool) -> None:
    """Start a new cluster if that is needed and there is room. Otherwise give the next block its turn."""
    running = m.block.cluster.running
    may_wait_for_next = running and m.stalls >= running and has_exchanged(m)
    if m.crew and may_wait_for_next:
        give_up(m)
        return
    if m.crew and not running and m.next_block == m.block_count:
        next_chunk(m)
    if m.next_block < m.block_count and (not running or may_wait_for_next):
        for index in range(m.resident_count):
            if not m.resident[index][0].cluster.running:
                start_cluster(m, index)
                _begin_round(m, m.block)
                m.quantum = QUANTUM
                return
        if stalled and m.resident_count < m.resident_limit:
            stop(m, Status.NEEDS_BLOCK)
            return
    for _ in range(m.resident_count):
        m.resident_turn = (m.resident_turn + 1) % m.resident_count
        block = m.resident[m.resident_turn][0]
        if block.running:
            if address_of(block) != address_of(m.block):
                m.block = block
                begin_turn(m)
                _begin_round(m, block)
            return
    stop(m, Status.FINISHED)
