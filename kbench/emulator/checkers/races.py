"""The race detector: finds conflicting accesses to one granule that no synchronisation orders.

Each granule keeps the stamp of its last plain write, and two stamps for each other kind of access. One is the
latest. The other is the farthest access that is unordered with it: another block is farther than another
warp, which is farther than another lane. With barriers of whole blocks and warps, a thread that is ordered
after those two is ordered after all the others as well.
"""

from enum import IntEnum

from kbench.core.faults import FaultKind, MissingOrder
from kbench.emulator.checkers.ordering import (
    BENIGN,
    FIRST_TOKEN,
    PENDING,
    THREAD_SHIFT,
    TIME_SHIFT,
    block_at,
    happened_before,
    is_only_observed,
    is_token,
    make_stamp,
    real_time,
    stamp_site,
    stamp_thread,
    token_of,
)
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.state.agents import Token
from kbench.emulator.state.clusters import own_region, owner_of
from kbench.emulator.state.code import Flag, Op
from kbench.emulator.state.faults import count_fault, fault_slot, thread_of
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.records import FaultRecord
from kbench.emulator.state.regions import barrier_at
from kbench.emulator.state.seniority import become_senior
from kbench.emulator.state.structs import Machine

FIRST_TIMELESS = FIRST_TOKEN << TIME_SHIFT


class Use(IntEnum):
    """A kind of access. Its value indexes its first table in `Arena.accesses`, and a bit of `kinds_seen`."""

    READ = 0
    ATOMIC_WRITE = 2
    ATOMIC_READ = 4
    BLOCK_SCOPE = 6
    """Its tables hold the latest write and the latest read of block scope, in global memory."""
    TEST_AND_SET = 8
    """Its tables hold the latest store by a thread that had just polled the granule, and the value it saw."""
    ENGINE_READ = 10
    """Its one table holds a list of `Machine.readers`: see `agents`."""


@out_of_line
def report_race(m: Machine, kind: int, granule: int, lane: int, other: int) -> FaultRecord:
    access = m.access
    fault = m.faults[fault_slot(m, kind, access.site, access.region, stamp_site(other))]
    offset = (granule << access.arena.granule_shift) - m.regions[access.region].base
    if count_fault(m, fault, thread_of(m, lane), offset):
        fault.other_block = block_at(m, other >> TIME_SHIFT)
        fault.other_thread = stamp_thread(other)
        fault.detail = MissingOrder.COPY_PENDING if other >> TIME_SHIFT == PENDING else MissingOrder.WARP_SYNC
        fault.owner = access.owner
        is_unwritten = real_time(m, access.arena.writes[granule] >> TIME_SHIFT) < m.block.cluster.started_at
        if access.is_shared and is_unwritten and is_token(max(other, access.stamp) >> TIME_SHIFT):
            fault.detail = MissingOrder.FIRST_WRITE
        elif is_token(other >> TIME_SHIFT):
            fault.detail = MissingOrder.OPERATION_PENDING
            fault.barrier = token_of(m, other).barrier
            fault.phase = token_of(m, other).step
            fault.missing_bytes = _unexpected_bytes(m, token_of(m, other)) if fault.barrier else 0
        elif kind == FaultKind.RACE and is_only_observed(m, other, lane):
            fault.detail = MissingOrder.ACQUIRE
    if fault.detail < MissingOrder.GRID_SYNC:
        time = other >> TIME_SHIFT
        need = MissingOrder.BLOCK_SYNC if stamp_thread(other) >> 5 != m.warp.index else MissingOrder.WARP_SYNC
        if time < m.block.resumed_at and block_at(m, time) != m.block.index:
            need = MissingOrder.GRID_SYNC
        if need > fault.detail and become_senior(m):
            fault.detail = max(fault.detail, need)
    return fault


@inlined
def _unexpected_bytes(m: Machine, copy: Token) -> int:
    """The bytes of a copy whose phase expects none, and came after one that ended without expecting any."""
    barrier = barrier_at(m, copy.barrier)
    is_open = barrier.agent == copy.agent and barrier.phase == copy.step and copy.step > 0
    expected = barrier.expected_bytes + barrier.last_expected_bytes
    return barrier.missing_bytes if is_open and not expected else 0


@inlined
def note_use(m: Machine, use: int) -> None:
    """For a use that needs no seniority in itself. Only one machine at a time may change an arena."""
    arena = m.access.arena
    if not (arena.kinds_seen >> use) & 1 and (m.access.is_shared or become_senior(m)):
        arena.kinds_seen |= 1 << use


@inlined
def is_unordered(m: Machine, other: int, lane: int, is_read: bool) -> bool:
    return other >= m.access.floor and not happened_before(m, other, lane, is_read)


@native
def unordered_of(m: Machine, kind: int, granule: int, lane: int) -> int:
    """Return the stamp of an access of this kind that is unordered with `lane`, the farthest first, or 0."""
    arena = m.access.arena
    if (arena.kinds_seen >> kind) & 1:
        for nearer in range(2):
            other = arena.accesses[kind + 1 - nearer][granule]
            if not other & BENIGN and is_unordered(m, other, lane, kind != Use.ATOMIC_WRITE):
                return other
    return 0


@inlined
def _distance(m: Machine, other: int, mine: int) -> int:
    """The distance of an unordered access: 1 in this warp, 2 in this block, 3 beyond. 0 if ordered."""
    if other < m.access.floor:
        return 0
    time = other >> TIME_SHIFT
    is_earlier_turn = time < m.block.resumed_at and not m.access.is_private
    if is_earlier_turn and (m.cluster_size == 1 or block_at(m, time) != m.block.index):
        return 3
    apart = stamp_thread(other ^ mine)
    if time < m.block.synced_at or not apart:
        return 0
    if apart >> 5:
        return 2
    return time >= m.warp.synced_at


@inlined
def record(m: Machine, kind: int, granule: int, mine: int) -> None:
    latest = m.access.arena.accesses[kind]
    before = latest[granule]
    latest[granule] = mine
    distance = _distance(m, before, mine)
    if distance:
        farthest = m.access.arena.accesses[kind + 1]
        far = farthest[granule]
        far_distance = _distance(m, far, mine)
        # If several lanes read at once, keep the first and the last. They are the likeliest to be in
        # different cooperative-group tiles.
        same_time = distance == 1 and (far ^ before) >> TIME_SHIFT == 0 and far < mine
        if distance > far_distance or (distance == far_distance and not same_time):
            farthest[granule] = before


@inlined
def own_stamp(m: Machine, lane: int) -> int:
    return m.access.stamp + (lane << THREAD_SHIFT)


@native
def check_against_write(m: Machine, granule: int, lane: int) -> None:
    written = m.access.arena.writes[granule]
    if is_unordered(m, written, lane, False):
        # If lanes all store the same value and then read it, the result does not depend on their order.
        own_warp = stamp_thread(written) >> 5 == m.warp.index and written >> TIME_SHIFT >= m.block.resumed_at
        if not (written & BENIGN and own_warp):
            report_race(m, FaultKind.RACE, granule, lane, written)


@inlined
def granule_of(m: Machine, lane: int, part: int) -> int:
    return (m.places[lane] >> m.access.arena.granule_shift) + part


@native
def check_write(m: Machine, granule: int, lane: int, changes: bool) -> None:
    """Check and record a plain write. `changes` is false if it stores the value that is already there."""
    arena = m.access.arena
    mine = own_stamp(m, lane)
    written = arena.writes[granule]
    is_conflict = written != mine and is_unordered(m, written, lane, False)
    # Whether a stage is refilled with the same values is chance, and says nothing about the kernel.
    changes = changes or (m.access.is_shared != 0 and max(written, mine) >= FIRST_TIMELESS)
    # Threads that all store the same value may also read it meanwhile. In any other case, storing an
    # unchanged value is a coincidence and can still race.
    redundant = not changes and (is_conflict or written & BENIGN)
    other = unordered_of(m, Use.ATOMIC_WRITE, granule, lane)
    if not (other or redundant):
        other = unordered_of(m, Use.READ, granule, lane)
    if not (other or redundant):
        other = unordered_of(m, Use.ATOMIC_READ, granule, lane)
    if other:
        report_race(m, FaultKind.RACE, granule, lane, other)
    if arena.kinds_seen & (1 << Use.ENGINE_READ) and arena.accesses[Use.ENGINE_READ][granule]:
        check_against_engine_reads(m, granule, lane)
    if is_conflict:
        report_race(m, FaultKind.RACE if changes else FaultKind.SAME_VALUE, granule, lane, written)
    if is_conflict and not changes and max(written, mine) < FIRST_TIMELESS:
        _keep_as_read(m, granule, written & ~BENIGN, mine)
    arena.writes[granule] = mine | (BENIGN if redundant else 0)


@native
def first_unfinished(m: Machine, node: int, lane: int) -> int:
    """In a list of `Machine.readers`, the first that a lane does not know to be complete, or 0."""
    while node and happened_before(m, m.readers[node].stamp, lane, True):
        node = m.readers[node].next
    return node


@native
def check_against_engine_reads(m: Machine, granule: int, lane: int) -> None:
    """Check a write against the operations that have read the granule, and forget those."""
    lists = m.access.arena.accesses[Use.ENGINE_READ]
    node = first_unfinished(m, lists[granule], lane)
    lists[granule] = 0
    if node:
        report_race(m, FaultKind.RACE, granule, lane, m.readers[node].stamp)


@inlined
def _keep_as_read(m: Machine, granule: int, written: int, mine: int) -> None:
    """Record an overwritten store of the same value as a read, so it still races with other values."""
    arena = m.access.arena
    note_use(m, Use.READ)
    farthest = arena.accesses[Use.READ + 1]
    if _distance(m, written, mine) >= _distance(m, farthest[granule], mine):
        farthest[granule] = written
    arena.accesses[Use.READ][granule] = max(arena.accesses[Use.READ][granule], written)


@inlined
def begin_access(m: Machine, op: Op, arena: Arena, region: int, is_shared: bool, site: int) -> None:
    access = m.access
    access.arena = arena
    access.region = own_region(m, region)
    access.is_shared = is_shared
    access.is_private = is_shared and not m.shares_memory
    access.owner = owner_of(m, m.regions[region]).index
    access.site = site
    access.floor = m.launched_at << TIME_SHIFT
    if is_shared:
        access.floor = (m.block.synced_at if access.is_private else m.block.cluster.started_at) << TIME_SHIFT
    access.stamp = make_stamp(PENDING if op.flags & Flag.ASYNC else m.now, thread_of(m, 0), site)
