"""The race detector's rules for asynchronous operations: bulk copies, and the reads of `wgmma`.

The machine performs such an operation at once, but what it touches is stamped with a *token* in place of a
time. No barrier of threads orders a token. It belongs to an *agent*, which finishes numbered steps in order:
an mbarrier and its phases, a thread and its bulk groups, or a warpgroup and its groups of products. A wait
adds to the thread's knowledge that the agent has finished so many steps, and that knowledge travels like any
other. So a finding does not depend on how soon the operation would really have completed.
"""

from kbench.core.faults import FaultKind
from kbench.emulator.checkers.ordering import (
    BENIGN,
    FIRST_TOKEN,
    PENDING,
    THREAD_SHIFT,
    TIME_SHIFT,
    is_proxied,
    make_stamp,
    stamp_site,
    stamp_thread,
    tick,
    token_of,
)
from kbench.emulator.checkers.races import (
    Use,
    first_unfinished,
    granule_of,
    is_unordered,
    note_use,
    report_race,
    unordered_of,
)
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.agents import LIST_SLOTS, USER_SLOTS
from kbench.emulator.state.code import Flag
from kbench.emulator.state.faults import stop, thread_of
from kbench.emulator.state.seniority import pause
from kbench.emulator.state.sites import op_at
from kbench.emulator.state.structs import HEADROOM, Block, Machine, Status

_MOST_READERS = 6
"""How many agents a granule remembers as its readers. A block has at most four warpgroups that multiply."""


@inlined
def new_agent(m: Machine) -> int:
    m.agent_count += 1
    return m.agent_count


@native
def new_token(m: Machine, agent: int, write_agent: int, step: int) -> int:
    index = m.token_count
    token = m.tokens[index]
    token.agent = agent
    token.write_agent = write_agent
    token.step = step
    token.issued_at = tick(m)
    token.barrier = 0
    token.shared_read = 0
    m.token_count += 1
    m.block.has_knowledge = True
    if index + HEADROOM > m.token_capacity:
        pause(m, m.fuel)
    if FIRST_TOKEN + index + HEADROOM > PENDING:
        stop(m, Status.OUT_OF_TIME)
    return index


@inlined
def engine_stamp(m: Machine, lane: int, site: int) -> int:
    return make_stamp(FIRST_TOKEN + m.warp.agents.tokens[lane], thread_of(m, lane), site)


@inlined
def act_as_engine(m: Machine, lane: int) -> None:
    """Stamp the current access of one lane with its token."""
    m.access.stamp = engine_stamp(m, lane, m.access.site) - (lane << THREAD_SHIFT)


@inlined
def note_user(block: Block, slot: int, stamp: int) -> None:
    """The access with this stamp must be over before the block exits."""
    block.agents.users[slot] = stamp
    block.agents.has_users = True


@out_of_line
def check_engine_reads(m: Machine, lanes: int, size: int) -> None:
    """Neighbouring granules nearly always have the same writer and readers, so those are judged once."""
    arena = m.access.arena
    note_use(m, Use.ENGINE_READ)
    has_atomics = arena.kinds_seen & (1 << Use.ATOMIC_WRITE)
    writes = arena.writes
    readers = arena.accesses[Use.ENGINE_READ]
    token = 0
    cleared = 0
    before = 0
    after = 0
    for lane in set_bits(lanes):
        if m.warp.agents.tokens[lane] != token:
            token = m.warp.agents.tokens[lane]
            cleared = 0
            before = -1
            _note_shared_read(m, lane)
        first = granule_of(m, lane, 0)
        for granule in range(first, first + max(size >> arena.granule_shift, 1)):
            written = writes[granule]
            if written != cleared and _may_read(m, granule, lane, written):
                cleared = written
            if has_atomics and arena.accesses[Use.ATOMIC_WRITE][granule] > 0:
                _check_against_atomics(m, granule, lane)
            if readers[granule] != before:
                before = readers[granule]
                after = _with_reader(m, before, engine_stamp(m, lane, m.access.site))
            readers[granule] = after


@out_of_line
def stamp_engine_writes(m: Machine, lanes: int, size: int) -> int:
    """Record the writes that refill a stage in good order. Returns the other lanes, for `check_write`."""
    arena = m.access.arena
    if arena.kinds_seen & (1 << Use.ATOMIC_WRITE):
        return lanes
    readers = arena.accesses[Use.ENGINE_READ]
    has_readers = arena.kinds_seen & (1 << Use.ENGINE_READ)
    contested = 0
    token = 0
    cleared = 0
    cleared_readers = 0
    for lane in set_bits(lanes):
        if m.warp.agents.tokens[lane] != token:
            token = m.warp.agents.tokens[lane]
            cleared = 0
            cleared_readers = 0
        first = granule_of(m, lane, 0)
        for granule in range(first, first + (size >> arena.granule_shift)):
            written = arena.writes[granule]
            node = readers[granule] if has_readers else 0
            is_clear = written == cleared or not (written & BENIGN or is_unordered(m, written, lane, False))
            if (
                not is_clear
                or _was_read_by_threads(m, granule)
                or (node != cleared_readers and first_unfinished(m, node, lane))
            ):
                contested |= 1 << lane
                break
            cleared = written
            cleared_readers = node
            arena.writes[granule] = engine_stamp(m, lane, m.access.site)
            if node:
                readers[granule] = 0
    return contested


@inlined
def _was_read_by_threads(m: Machine, granule: int) -> bool:
    arena = m.access.arena
    latest = arena.accesses[Use.READ][granule] if arena.kinds_seen & (1 << Use.READ) else 0
    if arena.kinds_seen & (1 << Use.ATOMIC_READ):
        latest = max(latest, arena.accesses[Use.ATOMIC_READ][granule])
    return latest >= m.access.floor


@inlined
def _note_shared_read(m: Machine, lane: int) -> None:
    token = m.tokens[m.warp.agents.tokens[lane]]
    if m.access.is_shared and not token.shared_read:
        token.shared_read = engine_stamp(m, lane, m.access.site)
        if token.agent:
            note_user(m.block, token.agent & (USER_SLOTS - 1), token.shared_read)


@out_of_line
def _check_against_atomics(m: Machine, granule: int, lane: int) -> None:
    other = unordered_of(m, Use.ATOMIC_WRITE, granule, lane)
    _may_read(m, granule, lane, other if other else m.access.arena.accesses[Use.ATOMIC_WRITE][granule])


@native
def _may_read(m: Machine, granule: int, lane: int, written: int) -> bool:
    """Report it if not. A thread's write must be ordered before the operation, by way of a proxy fence."""
    time = written >> TIME_SHIFT
    if time < (m.block.cluster.started_at if m.access.is_shared else m.launched_at):
        return True
    token = m.warp.agents.tokens[lane]
    is_own_block = time < FIRST_TOKEN and m.access.is_private
    known = m.cleared_writers[stamp_thread(written)]
    if is_own_block and known >> 32 == token and time <= known & 0xFFFFFFFF:
        return True
    if is_unordered(m, written, lane, False):
        report_race(m, FaultKind.RACE, granule, lane, written)
        return False
    if time >= FIRST_TOKEN:
        return True
    if is_proxied(m, written, lane):
        if is_own_block:
            m.cleared_writers[stamp_thread(written)] = (token << 32) | time
        return True
    # Triton has no fence between `cp.async` and `wgmma`, so the two are taken to share a proxy.
    if op_at(m, stamp_site(written)).flags & (Flag.ASYNC | Flag.ENGINE):
        return True
    report_race(m, FaultKind.MISSING_PROXY_FENCE, granule, lane, written)
    return False


@native
def _with_reader(m: Machine, before: int, stamp: int) -> int:
    """A list of readers with one more. It leaves out the earlier steps of the same agent."""
    number = (stamp >> TIME_SHIFT) - FIRST_TOKEN
    token = m.tokens[number]
    if before and token.agent:
        newest = token_of(m, m.readers[before].stamp)
        if newest.agent == token.agent and newest.step >= token.step:
            return before
    known = m.reader_lists[(before * 31 + number) & (LIST_SLOTS - 1)]
    if known.before != before or known.token != number:
        known.before = before
        known.token = number
        known.after = _add_reader(m, stamp)
        last = known.after
        floor = m.block.cluster.started_at if m.access.is_shared else m.launched_at
        while before and last - known.after + 1 < _MOST_READERS:
            other = m.readers[before].stamp
            earlier = token_of(m, other)
            if earlier.issued_at >= floor and (earlier.agent != token.agent or earlier.step > token.step):
                m.readers[last].next = m.reader_count
                last = _add_reader(m, other)
            before = m.readers[before].next
    return known.after


@inlined
def _add_reader(m: Machine, stamp: int) -> int:
    index = m.reader_count
    m.readers[index].stamp = stamp
    m.readers[index].next = 0
    m.reader_count += 1
    if index + HEADROOM > m.reader_capacity:
        pause(m, m.fuel)
    return index
