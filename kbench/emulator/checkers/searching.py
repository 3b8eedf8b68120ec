"""Searches the happens-before graph of `ordering` for a node that covers an access."""

from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.state.code import ALL_LANES
from kbench.emulator.state.seniority import pause
from kbench.emulator.state.structs import COVER_SLOTS, Machine

EVERY_WARP = 255
AGENT = 254
"""A node with this for its warp says that the agent `block` has finished `time` steps."""


def _cover_slot(block: int, warp: int) -> int:
    return (block * 33 + warp) & (COVER_SLOTS - 1)


@inlined
def _first_cover(m: Machine, slot: int) -> int:
    return m.covers[slot] & ALL_LANES if m.covers[slot] >> 32 == m.search else 0


@inlined
def _covers(m: Machine, index: int, block: int, thread: int, time: int) -> bool:
    node = m.knowledge[index]
    in_warp = node.warp == thread >> 5 or (node.warp == EVERY_WARP and thread >> 5 != AGENT)
    return in_warp and node.block == block and time < node.time and (node.lanes >> (thread & 31)) & 1 != 0


@native
def _was_found(m: Machine, slot: int, block: int, thread: int, time: int) -> bool:
    index = _first_cover(m, slot)
    while index:
        pause(m, 1)  # Which nodes share a slot depends on their numbers, so this must not count as work.
        if _covers(m, index, block, thread, time):
            return True
        index = m.knowledge[index].next_cover
    return False


@native
def _remember(m: Machine, index: int) -> None:
    node = m.knowledge[index]
    slot = _cover_slot(node.block, node.warp)
    first = _first_cover(m, slot)
    head = m.knowledge[first]
    same_threads = head.block == node.block and head.warp == node.warp and not node.lanes & ~head.lanes
    if not (first and same_threads and node.time <= head.time):
        node.next_cover = first
        m.covers[slot] = (m.search << 32) | index


@inlined
def _enqueue(m: Machine, index: int) -> None:
    if index and m.knowledge[index].visited != m.search:
        m.knowledge[index].visited = m.search
        place = m.queue_length
        m.queue_length += 1
        while place and m.queue[(place - 1) >> 1] < index:
            m.queue[place] = m.queue[(place - 1) >> 1]
            place = (place - 1) >> 1
        m.queue[place] = index


@inlined
def _dequeue_newest(m: Machine) -> int:
    heap = m.queue
    newest = heap[0]
    m.queue_length -= 1
    last = heap[m.queue_length]
    place = 0
    while 2 * place + 1 < m.queue_length:
        child = 2 * place + 1
        child += child + 1 < m.queue_length and heap[child + 1] > heap[child]
        if heap[child] < last:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    return newest


@out_of_line
def is_known(m: Machine, root: int, block: int, thread: int, time: int, since: int) -> bool:
    """Whether the graph under `root` covers an access.

    Visits nodes newest first, back to the time `since`.

    The search stops once it has an answer, and resumes at the next query for the same root. So the last block
    of a reduction walks the graph only once for all the partial results that it reads.
    """
    if root != m.search_root:
        m.search += m.search_step
        m.search_root = root
        m.queue_length = 0
        _enqueue(m, root)
    if _was_found(m, _cover_slot(block, thread >> 5), block, thread, time):
        return True
    if _was_found(m, _cover_slot(block, EVERY_WARP), block, thread, time):
        return True
    while m.queue_length and m.knowledge[m.queue[0]].created > since:
        index = _dequeue_newest(m)
        m.fuel -= 1
        node = m.knowledge[index]
        _enqueue(m, node.right)
        _enqueue(m, node.left)
        if node.lanes:
            _remember(m, index)
            if _covers(m, index, block, thread, time):
                return True
    return False
