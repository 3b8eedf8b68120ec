"""The race detector's rules for strong accesses: atomics, volatile stores, and volatile loads that steer.

Two strong accesses do not race if the scope of each includes the other's thread. Volatile accesses are strong
in PTX's memory model, but people also use them for plain data. So two volatile stores still race, and so do a
volatile store and a peek.

A thread *waits* at an address if it polls it, or looks at the result of a swap there. It *unlocks* the
address if it later writes there without looking at the old value, or swaps back the value that it took. That
is how a lock is told from a flag or a counter.
"""

from kbench.core.faults import FaultKind, MissingOrder
from kbench.emulator.checkers.ordering import BENIGN, TIME_SHIFT, block_at, stamp_site, stamp_thread
from kbench.emulator.checkers.races import (
    Use,
    check_against_engine_reads,
    check_against_write,
    granule_of,
    is_unordered,
    own_stamp,
    record,
    report_race,
    unordered_of,
)
from kbench.emulator.checkers.releases import acquire, arrive_in_grid, is_lock, release_to
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.state.clusters import is_in_cluster
from kbench.emulator.state.code import Flag, Kind, Mode, Op, ResultUse
from kbench.emulator.state.faults import thread_of
from kbench.emulator.state.sites import context_at, op_at, result_use_of
from kbench.emulator.state.structs import Machine

# Bits of `Arena.kinds_seen` that have no tables. They spare most kernels the look-up of an earlier op.
_VOLATILE_STORES = 1 << (2 * len(Use))
_PEEKS = _VOLATILE_STORES << 1


@inlined
def _has_seen(m: Machine, use: int) -> bool:
    return (m.access.arena.kinds_seen >> use) & 1 != 0


@inlined
def _is_only_volatile(op: Op) -> bool:
    return op.kind != Kind.ATOMIC and not op.flags & Flag.STRONG


@inlined
def _is_wait(op: Op, result_use: int) -> bool:
    is_swap = op.mode in (Mode.EXCH, Mode.CAS) and result_use != ResultUse.DROPPED
    return is_swap or result_use == ResultUse.POLLED


@inlined
def _result_use_at(m: Machine, stamp: int) -> int:
    return result_use_of(m, op_at(m, stamp_site(stamp)), context_at(m, stamp_site(stamp)))


@native
def check_strong_load(m: Machine, op: Op, lane: int, value: int, result_use: int) -> None:
    arena = m.access.arena
    first = granule_of(m, lane, 0)
    _check_scopes(m, op, first, lane)
    if result_use == ResultUse.POLLED:
        _note_wait(m, first, lane, value, False)
    acquire(m, op, first, lane)
    is_peek = result_use == ResultUse.PEEKED and _is_only_volatile(op)
    arena.kinds_seen |= (1 << Use.ATOMIC_READ) | (_PEEKS if is_peek else 0)
    for granule in range(first, first + max(op.width * op.results >> arena.granule_shift, 1)):
        check_against_write(m, granule, lane)
        if is_peek and arena.kinds_seen & _VOLATILE_STORES and not is_lock(m, first):
            _check_against_volatile_stores(m, FaultKind.RACE, granule, lane)
        record(m, Use.ATOMIC_READ, granule, own_stamp(m, lane))
        if result_use == ResultUse.POLLED and arena.accesses[Use.ATOMIC_WRITE][granule]:
            arena.accesses[Use.ATOMIC_WRITE][granule] |= BENIGN
            arena.accesses[Use.ATOMIC_WRITE + 1][granule] = 0


@native
def check_strong_store(m: Machine, op: Op, lane: int, changes: bool) -> None:
    arena = m.access.arena
    first = granule_of(m, lane, 0)
    _check_scopes(m, op, first, lane)
    _check_test_and_set(m, first, lane, changes)
    unlocks = _has_waited_here(m, lane)
    # A release also covers its own thread's later stores to the same address.
    latest = arena.accesses[Use.ATOMIC_WRITE][first]
    is_own = latest >> TIME_SHIFT >= m.block.resumed_at and stamp_thread(latest) == thread_of(m, lane)
    release_to(m, op, first, lane, is_own, unlocks)
    for granule in range(first, first + (op.width * (op.sources - 1) >> arena.granule_shift)):
        if _is_only_volatile(op):
            arena.kinds_seen |= _VOLATILE_STORES
            if changes:
                _check_volatile_store(m, granule, lane, unlocks)
        _check_against_plain(m, granule, lane, changes)
        record(m, Use.ATOMIC_WRITE, granule, own_stamp(m, lane))


@native
def check_read_modify_write(m: Machine, op: Op, lane: int, old: int, new: int, result_use: int) -> None:
    arena = m.access.arena
    first = granule_of(m, lane, 0)
    is_used = result_use != ResultUse.DROPPED
    is_wait = _is_wait(op, result_use)
    _check_scopes(m, op, first, lane)
    wait = m.warp.waits[lane]
    swaps_back = is_wait and old != new and new == wait.value and not wait.is_test
    unlocks = (swaps_back or not is_used) and _has_waited_here(m, lane)
    if is_wait:
        _note_wait(m, first, lane, old, old != new)
    elif op.mode == Mode.EXCH:
        _check_test_and_set(m, first, lane, old != new)
    else:
        m.warp.waits[lane].is_test = False
    if is_used:
        acquire(m, op, first, lane)
    if m.regions[m.access.region].is_grid_barrier:
        arrive_in_grid(m, op, first, lane, (old ^ new) >> 31 & 1 != 0)
    else:
        release_to(m, op, first, lane, True, unlocks)
    for granule in range(first, first + (op.width >> arena.granule_shift)):
        if arena.kinds_seen & _VOLATILE_STORES and old != new and not is_wait:
            _check_against_volatile_stores(m, FaultKind.VOLATILE_AND_ATOMIC, granule, lane)
        _check_against_plain(m, granule, lane, old != new)
        if is_used:
            # A thread that uses the result, such as a counter's value, is ordered after all earlier atomics
            # here. So the last one may reset the counter.
            arena.accesses[Use.ATOMIC_WRITE][granule] = own_stamp(m, lane)
            arena.accesses[Use.ATOMIC_WRITE + 1][granule] = 0
        else:
            record(m, Use.ATOMIC_WRITE, granule, own_stamp(m, lane))


@inlined
def _check_against_plain(m: Machine, granule: int, lane: int, changes: bool) -> None:
    check_against_write(m, granule, lane)
    reader = unordered_of(m, Use.READ, granule, lane)
    if reader and changes:
        report_race(m, FaultKind.RACE, granule, lane, reader)
    if m.access.arena.kinds_seen & (1 << Use.ENGINE_READ) and changes:
        check_against_engine_reads(m, granule, lane)
    m.access.arena.kinds_seen |= 1 << Use.ATOMIC_WRITE


@inlined
def _is_rival(m: Machine, other: int, lane: int) -> bool:
    return not other & BENIGN and is_unordered(m, other, lane, False)


@out_of_line
def _check_against_volatile_stores(m: Machine, kind: int, granule: int, lane: int) -> None:
    for table in range(Use.ATOMIC_WRITE, Use.ATOMIC_WRITE + 2):
        other = m.access.arena.accesses[table][granule]
        if _is_rival(m, other, lane) and _is_only_volatile(op_at(m, stamp_site(other))):
            report_race(m, kind, granule, lane, other)
            return


@out_of_line
def _check_volatile_store(m: Machine, granule: int, lane: int, unlocks: bool) -> None:
    _check_against_volatile_stores(m, FaultKind.RACE, granule, lane)
    arena = m.access.arena
    for nearer in range(0 if unlocks else 2):
        writer = arena.accesses[Use.ATOMIC_WRITE + 1 - nearer][granule]
        if _is_rival(m, writer, lane):
            op = op_at(m, stamp_site(writer))
            if op.kind == Kind.ATOMIC and not _is_wait(op, _result_use_at(m, writer)):
                report_race(m, FaultKind.VOLATILE_AND_ATOMIC, granule, lane, writer)
        reader = arena.accesses[Use.ATOMIC_READ + 1 - nearer][granule] if arena.kinds_seen & _PEEKS else 0
        if is_unordered(m, reader, lane, True):
            is_peek = _result_use_at(m, reader) == ResultUse.PEEKED
            if is_peek and _is_only_volatile(op_at(m, stamp_site(reader))):
                report_race(m, FaultKind.RACE, granule, lane, reader)


@inlined
def _check_scopes(m: Machine, op: Op, granule: int, lane: int) -> None:
    if not m.access.is_shared and (op.flags & Flag.BLOCK_SCOPE or _has_seen(m, Use.BLOCK_SCOPE)):
        _check_block_scope(m, op, granule, lane)


@out_of_line
def _check_block_scope(m: Machine, op: Op, granule: int, lane: int) -> None:
    """Strong accesses of two clusters race if either has the scope of a block or a cluster."""
    arena = m.access.arena
    writes = op.kind != Kind.LOAD
    is_narrow = op.flags & Flag.BLOCK_SCOPE
    rival = _from_other_block(m, Use.BLOCK_SCOPE, granule, lane)
    if writes and not rival:
        rival = _from_other_block(m, Use.BLOCK_SCOPE + 1, granule, lane)
    for farther in range(2 if is_narrow else 0):
        rival = rival if rival else _from_other_block(m, Use.ATOMIC_WRITE + farther, granule, lane)
        if writes and not rival:
            rival = _from_other_block(m, Use.ATOMIC_READ + farther, granule, lane)
    if rival:
        report_race(m, FaultKind.RACE, granule, lane, rival).detail = MissingOrder.WIDER_SCOPE
    if is_narrow:
        arena.kinds_seen |= 1 << Use.BLOCK_SCOPE
        arena.accesses[Use.BLOCK_SCOPE + (not writes)][granule] = own_stamp(m, lane)


@native
def _from_other_block(m: Machine, table: int, granule: int, lane: int) -> int:
    other = m.access.arena.accesses[table][granule]
    is_rival = is_unordered(m, other, lane, False) and not is_in_cluster(m, block_at(m, other >> TIME_SHIFT))
    return other if is_rival else 0


@inlined
def _has_waited_here(m: Machine, lane: int) -> bool:
    wait = m.warp.waits[lane]
    return m.addresses[lane] in (wait.address, wait.earlier_address)


@native
def _note_wait(m: Machine, granule: int, lane: int, value: int, changes: bool) -> None:
    """Call it before the read acquires, since only what was known before it decides what it can see."""
    wait = m.warp.waits[lane]
    if wait.address != m.addresses[lane]:
        wait.earlier_address = wait.address
        wait.address = m.addresses[lane]
    m.block.has_knowledge = True
    wait.is_test = not changes
    wait.value = value
    wait.rival = 0
    tables = m.access.arena.accesses
    if _has_seen(m, Use.TEST_AND_SET) and tables[Use.TEST_AND_SET + 1][granule] == value:
        other = tables[Use.TEST_AND_SET][granule]
        wait.rival = other if is_unordered(m, other, lane, False) else 0


@native
def _check_test_and_set(m: Machine, granule: int, lane: int, changes: bool) -> None:
    """Two threads that each wait for one value and then overwrite it may both see it before either writes.

    The emulator may have let the first finish and put the value back, so that the two never met.
    """
    wait = m.warp.waits[lane]
    arena = m.access.arena
    if wait.is_test and changes and wait.address == m.addresses[lane]:
        if wait.rival:
            report_race(m, FaultKind.RACE, granule, lane, wait.rival).detail = MissingOrder.ATOMIC_SWAP
        arena.kinds_seen |= 1 << Use.TEST_AND_SET
        arena.accesses[Use.TEST_AND_SET][granule] = own_stamp(m, lane)
        arena.accesses[Use.TEST_AND_SET + 1][granule] = wait.value
    wait.is_test = False
