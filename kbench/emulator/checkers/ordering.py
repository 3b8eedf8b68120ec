"""The happens-before relation: which earlier accesses are ordered before a thread's next one.

It follows from the kernel's synchronisation, and not from the order in which the machine ran the threads. A
logical clock ticks at every synchronisation. A barrier of a whole block or warp records the time, and all
earlier accesses of its threads are then ordered. Any finer synchronisation (part of a warp, a named barrier,
a fence with an atomic) adds a `Knowledge` node to a graph. Each thread points to the node that covers all the
accesses it is ordered after, which serves the purpose of a vector clock.
"""

from kbench.emulator.checkers.searching import AGENT, EVERY_WARP, is_known
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, at
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.agents import AGENT_SLOTS, Token
from kbench.emulator.state.code import ALL_LANES
from kbench.emulator.state.faults import stop
from kbench.emulator.state.lanes import lanes_differing
from kbench.emulator.state.records import Turn
from kbench.emulator.state.seniority import give_up, pause
from kbench.emulator.state.structs import HEADROOM, Machine, Status, Warp

# A stamp describes one access in 63 bits: its time, thread and site, and the BENIGN flag. The time is in the
# highest bits, so later accesses have greater stamps.
TIME_SHIFT = 33
THREAD_SHIFT = 23
SITE_MASK = (1 << (THREAD_SHIFT - 1)) - 1
BENIGN = 1
"""On a plain write, it means that other threads stored the same value.

On an atomic write, it means that a polling thread has seen it.
"""
PENDING = (1 << 30) - 1
"""The time given to an asynchronous copy until its thread waits for it. It is later than any real time."""

FIRST_TOKEN = 1 << 29
"""From here up to PENDING, a stamp's time stands for a token: see `agents`."""

_READS = 32
"""Added to a node's warp, it makes the node cover only reads."""
_WORK_PER_NODE = 24
"""Each node counts as this many instructions, so an endless loop exhausts its budget before the memory."""


def make_stamp(time: int, thread: int, site: int) -> int:
    return (time << TIME_SHIFT) | (thread << THREAD_SHIFT) | (site << 1)


def stamp_thread(stamp: int) -> int:
    return (stamp >> THREAD_SHIFT) & 1023


def stamp_site(stamp: int) -> int:
    return (stamp >> 1) & SITE_MASK


@inlined
def token_of(m: Machine, stamp: int) -> Token:
    return m.tokens[(stamp >> TIME_SHIFT) - FIRST_TOKEN]


@inlined
def is_token(time: int) -> bool:
    return time >= FIRST_TOKEN and time != PENDING


@inlined
def real_time(m: Machine, time: int) -> int:
    return m.tokens[time - FIRST_TOKEN].issued_at if is_token(time) else time


@native
def tick(m: Machine) -> int:
    m.now += 1
    if m.now > m.time_limit:
        stop(m, Status.OUT_OF_TIME)
    return m.now


@native
def begin_turn(m: Machine) -> None:
    """Record that accesses from now on belong to the running block."""
    m.block.resumed_at = tick(m)
    m.turns[m.turn_count].time = m.now
    m.turns[m.turn_count].block = m.block.index
    m.turns[m.turn_count].launch = m.launch
    m.turns[m.turn_count].last_reader = -1
    m.turn_count += 1
    if m.turn_count + HEADROOM > m.turn_capacity:
        pause(m, m.fuel)


@native
def block_at(m: Machine, time: int) -> int:
    time = real_time(m, time)
    if time >= m.block.resumed_at:
        return m.block.index
    return turn_at(m, time).block


@native
def turn_at(m: Machine, time: int) -> Turn:
    turns = m.turns
    low = 0
    high = m.turn_count
    if time < m.chunk_time and time > m.crew.first_time:
        chunk = m.crew.chunks[(time - m.crew.first_time) // m.crew.stride]
        turns = at(Array[Turn], chunk.turns)
        high = chunk.turn_count
    while high - low > 1:
        middle = (low + high) >> 1
        if turns[middle].time <= time:
            low = middle
        else:
            high = middle
    return turns[low]


@native
def happened_before(m: Machine, stamp: int, lane: int, is_read: bool) -> bool:
    """Whether the access with this stamp, made in this launch, is ordered before what `lane` does now."""
    warp = m.warp
    time = stamp >> TIME_SHIFT
    if time >= FIRST_TOKEN:
        is_same_operation = time == m.access.stamp >> TIME_SHIFT
        return time != PENDING and (is_same_operation or _is_complete(m, token_of(m, stamp), lane, is_read))
    thread = stamp_thread(stamp)
    block = block_at(m, time)
    if block == m.block.index:
        if time < m.block.synced_at or thread == warp.index * 32 + lane:
            return True
        if thread >> 5 == warp.index:
            if time < warp.synced_at:
                return True
            met = time < warp.last_met_at[lane] and (warp.last_met[lane] >> (thread & 31)) & 1
            if is_read and (met or time < warp.met_at):
                return True
    root = warp.knows[lane]
    return root != 0 and (
        is_known(m, root, block, thread, time, time)
        or (is_read and is_known(m, root, block, thread + 32 * _READS, time, time))
    )


@inlined
def _is_complete(m: Machine, token: Token, lane: int, is_read: bool) -> bool:
    if token.issued_at < (m.block.cluster.started_at if m.access.is_shared else m.launched_at):
        return True
    agent = token.agent if is_read else token.write_agent
    return agent != 0 and knows_steps(m, lane, agent, token.step + 1, token.issued_at)


@native
def knows_steps(m: Machine, lane: int, agent: int, steps: int, since: int) -> bool:
    """Whether a lane knows that an agent has finished so many steps, which it had not at the time `since`."""
    warp = m.warp
    known = warp.agents.known[agent & (AGENT_SLOTS - 1)]
    if known.agent == agent and known.steps >= steps and (known.lanes >> lane) & 1:
        return True
    root = warp.knows[lane]
    if not (root and is_known(m, root, agent, 32 * AGENT, steps - 1, since)):
        return False
    known.agent = agent
    known.steps = steps
    known.lanes = ~lanes_differing(warp.knows, root, -1)
    return True


@native
def finished_steps(m: Machine, knowledge: int, agent: int, steps: int) -> int:
    """Make a node that adds to some knowledge that an agent has finished so many steps."""
    tick(m)
    index = _add(m, knowledge, 0, AGENT, 1, steps)
    m.knowledge[index].block = agent
    return index


@native
def covers(m: Machine, root: int, stamp: int, is_read: bool) -> bool:
    """Whether the graph under `root` covers the access with this stamp."""
    time = stamp >> TIME_SHIFT
    if not root or time == PENDING:
        return False
    if time < FIRST_TOKEN:
        return is_known(m, root, block_at(m, time), stamp_thread(stamp), time, time)
    token = token_of(m, stamp)
    agent = token.agent if is_read else token.write_agent
    return is_known(m, root, agent, 32 * AGENT, token.step, token.issued_at)


@native
def fence_proxies(m: Machine, lanes: int) -> None:
    """From now on, asynchronous operations that are ordered after these lanes see all that the lanes do."""
    fenced = full_summary(m, lanes)
    carrier = _add_node(m, 0, 0, 0, 0, 0)
    m.knowledge[carrier].proxied = fenced
    join_into_lanes(m, m.warp.knows, lanes, carrier)


@inlined
def is_proxied(m: Machine, stamp: int, lane: int) -> bool:
    """Whether a proxy fence lies between an access and what `lane` does now."""
    return covers(m, m.knowledge[m.warp.knows[lane]].proxied, stamp, False)


@native
def _add(m: Machine, left: int, right: int, warp: int, lanes: int, time: int) -> int:
    proxied = m.knowledge[left].proxied
    other = m.knowledge[right].proxied
    proxied = max(proxied, other) if _is_joined(m, proxied, other) else _add_node(m, proxied, other, 0, 0, 0)
    index = _add_node(m, left, right, warp, lanes, time)
    m.knowledge[index].proxied = proxied
    return index


@inlined
def _is_joined(m: Machine, left: int, right: int) -> bool:
    """Whether the newer of two nodes plainly covers the other."""
    newer = m.knowledge[max(left, right)]
    return left == right or min(left, right) in (0, newer.left, newer.right)


@native
def _add_node(m: Machine, left: int, right: int, warp: int, lanes: int, time: int) -> int:
    index = m.knowledge_count
    if index >= m.knowledge_limit:
        if m.crew:
            give_up(m)
        stop(m, Status.TOO_MUCH_KNOWLEDGE)
        return 0
    node = m.knowledge[index]
    node.left = left
    node.right = right
    node.block = m.block.index
    node.warp = warp
    node.lanes = lanes
    node.time = time
    node.created = m.now
    node.visited = 0
    node.proxied = 0
    m.knowledge_count += 1
    m.block.has_knowledge = True
    m.block.work += _WORK_PER_NODE
    if index + HEADROOM > m.knowledge_capacity:
        pause(m, m.fuel)
    return index


@native
def join(m: Machine, left: int, right: int) -> int:
    return max(left, right) if _is_joined(m, left, right) else _add(m, left, right, 0, 0, 0)


@native
def join_of_lanes(m: Machine, knowledge: int, of_lanes: Array[int], lanes: int) -> int:
    previous = 0
    for lane in set_bits(lanes):
        if of_lanes[lane] != previous:
            previous = of_lanes[lane]
            knowledge = join(m, knowledge, previous)
    return knowledge


@native
def summary(m: Machine, warp: Warp, lanes: int) -> int:
    """Make a node that covers all that these lanes have done or know of, since the block's last barrier."""
    knowledge = join_of_lanes(m, 0, warp.knows, lanes)
    if warp.synced_at > m.block.synced_at and lanes != warp.threads:
        knowledge = _add(m, knowledge, 0, warp.index, ALL_LANES, warp.synced_at)
    if warp.met_at > max(warp.synced_at, m.block.synced_at) and lanes != warp.threads:
        # After a shuffle or an `mma`, one lane may release a stage that all of them have read.
        knowledge = _add(m, knowledge, 0, warp.index + _READS, ALL_LANES, warp.met_at)
    return _add(m, knowledge, 0, warp.index, lanes, tick(m))


@native
def join_into_lanes(m: Machine, of_lanes: Array[int], lanes: int, knowledge: int) -> None:
    before = 0
    after = knowledge
    for lane in set_bits(lanes):
        if of_lanes[lane] != before:
            before = of_lanes[lane]
            after = join(m, before, knowledge)
        of_lanes[lane] = after


@native
def _share(m: Machine, of_lanes: Array[int], lanes: int) -> None:
    knowledge = join_of_lanes(m, 0, of_lanes, lanes)
    for lane in set_bits(lanes if knowledge else 0):
        of_lanes[lane] = knowledge


@native
def sync_lanes(m: Machine, warp: Warp, lanes: int) -> None:
    """Order the lanes' accesses, as `__syncwarp` does. `lanes` is the whole mask, including exited lanes."""
    if lanes == warp.threads:
        warp.synced_at = tick(m)
        if not m.block.has_knowledge:
            return
        _share(m, warp.knows, lanes)
    else:
        join_into_lanes(m, warp.knows, lanes, summary(m, warp, lanes))
    _share(m, warp.fenced, lanes)
    _share(m, warp.fenced_in_block, lanes)
    _share(m, warp.observed, lanes)
    _share(m, warp.observed_in_block, lanes)


@native
def meet_lanes(m: Machine, warp: Warp, lanes: int) -> None:
    now = tick(m)
    if m.block.has_knowledge:
        # Share what the lanes have acquired. In cooperative groups, one lane does an atomic and shuffles its
        # result to the others.
        _share(m, warp.knows, lanes)
        _share(m, warp.observed, lanes)
        _share(m, warp.observed_in_block, lanes)
    if lanes == warp.threads:
        warp.met_at = now
        return
    for lane in set_bits(lanes):
        warp.last_met_at[lane] = now
        warp.last_met[lane] = lanes


@native
def full_summary(m: Machine, lanes: int) -> int:
    """Make a node that covers all that is ordered before these lanes of the running warp."""
    return _add(m, summary(m, m.warp, lanes), 0, EVERY_WARP, ALL_LANES, m.block.synced_at)


@native
def is_only_observed(m: Machine, stamp: int, lane: int) -> bool:
    """Whether a device-wide fence would order the access with this stamp before `lane`."""
    return covers(m, join(m, m.warp.observed[lane], m.warp.observed_in_block[lane]), stamp, False)
