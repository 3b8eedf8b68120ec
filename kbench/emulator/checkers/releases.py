"""How order passes through memory: the release and acquire patterns of PTX's memory model.

A fence followed by a strong write, or a write marked `release`, leaves with the granule all that the writer
has done or knows of. Each granule keeps what was released to every block apart from what was released within
the writer's block, which here includes its cluster. Whoever acquires either part knows it like anything else,
and its own fence passes it on.

The model also wants an acquiring read, or a fence after the read. CUDA's own last-block reduction has
neither, so a flag or a counter is taken to acquire without one. A lock is not, nor is a load that its author
marked `relaxed`: what they find is only *observed*, until a fence of a wide enough scope acquires it.
"""

from kbench.emulator.checkers.ordering import full_summary, join, join_into_lanes, join_of_lanes
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.clusters import is_in_cluster
from kbench.emulator.state.code import Flag, Op
from kbench.emulator.state.structs import KNOWLEDGE, Machine

_LOCK = KNOWLEDGE << 1
"""A bit of `Arena.released`, above every node's index. It is set once a lock has been unlocked."""


@native
def fence(m: Machine, op: Op, lanes: int) -> None:
    warp = m.warp
    is_wide = not op.flags & Flag.BLOCK_SCOPE
    if op.flags & Flag.ACQUIRES and m.block.has_knowledge:
        observed = join_of_lanes(m, 0, warp.observed_in_block, lanes)
        join_into_lanes(
            m, warp.knows, lanes, join_of_lanes(m, observed, warp.observed, lanes if is_wide else 0)
        )
        for lane in set_bits(lanes):
            warp.observed_in_block[lane] = 0
            if is_wide:
                warp.observed[lane] = 0
    if op.flags & Flag.RELEASES:
        knowledge = full_summary(m, lanes)
        for lane in set_bits(lanes):
            warp.fenced_in_block[lane] = knowledge
            if is_wide:
                warp.fenced[lane] = knowledge


@out_of_line
def begin_release(m: Machine, lanes: int) -> None:
    """Call it before a write marked `release`. Unlike a fence, that does nothing for later writes."""
    m.access.released = full_summary(m, lanes)


@inlined
def is_lock(m: Machine, granule: int) -> bool:
    return m.access.arena.released[granule] & _LOCK != 0


@inlined
def _released_in_block(m: Machine, granule: int) -> int:
    """A granule keeps this for one cluster only, which is that of the block that made the node."""
    index = m.access.arena.released_in_block[granule]
    return index if index and is_in_cluster(m, m.knowledge[index].block) else 0


@native
def acquire(m: Machine, op: Op, granule: int, lane: int) -> None:
    """Take what was released with a granule, in a strong read."""
    warp = m.warp
    from_any = m.access.arena.released[granule] & ~_LOCK
    from_block = _released_in_block(m, granule)
    if not (from_any or from_block):
        return
    m.block.has_knowledge = True
    needs_fence = op.flags & Flag.RELAXED or is_lock(m, granule)
    if needs_fence and not op.flags & Flag.ACQUIRES:
        warp.observed[lane] = join(m, warp.observed[lane], from_any)
        warp.observed_in_block[lane] = join(m, warp.observed_in_block[lane], from_block)
    else:
        warp.knows[lane] = join(m, join(m, warp.knows[lane], from_any), from_block)


@native
def release_to(m: Machine, op: Op, granule: int, lane: int, adds: bool, unlocks: bool) -> None:
    """Release what a lane has fenced to later readers of a granule, in a strong write.

    If the write `adds`, what earlier writes released stays. Otherwise it is replaced.
    """
    arena = m.access.arena
    to_any = m.warp.fenced[lane]
    to_block = m.warp.fenced_in_block[lane]
    if op.flags & Flag.RELEASES:
        to_block = m.access.released
        if not op.flags & Flag.BLOCK_SCOPE:
            to_any = to_block
    if m.access.is_shared:
        to_any = 0
    lock = _LOCK if unlocks or is_lock(m, granule) else 0
    if adds:
        to_any = join(m, arena.released[granule] & ~_LOCK, to_any)
    arena.released[granule] = to_any | lock
    if not adds:
        arena.released_in_block[granule] = to_block
    elif to_block:
        arena.released_in_block[granule] = join(m, _released_in_block(m, granule), to_block)
    if to_block and not m.access.is_shared:
        m.knowledge_kept = m.knowledge_count


@out_of_line
def arrive_in_grid(m: Machine, op: Op, granule: int, lane: int, is_last: bool) -> None:
    """`grid.sync()` adds to a counter, whose top bit flips when the last block arrives.

    A slow block may see that only after a quick one has arrived again, and must not learn what that one did
    in between. So arrivals gather in the unused word before the counter, and only the last one shows them.
    """
    release_to(m, op, granule - 1, lane, True, False)
    if is_last:
        m.access.arena.released[granule] = m.access.arena.released[granule - 1]
