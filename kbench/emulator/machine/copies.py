"""`cp.async`. The bytes are copied at once, but any access to them races until the thread has waited."""

from kbench.emulator.checkers.ordering import FIRST_TOKEN, PENDING, TIME_SHIFT, finished_steps
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.code import ALL_LANES
from kbench.emulator.state.structs import PENDING_COPIES, Machine, PendingCopy, Warp

EVERY_GROUP = -1
"""The number of pending groups that means "wait for all", including the group not yet committed."""


@native
def note_copy(m: Machine, lane: int, place: int, size: int) -> None:
    warp = m.warp
    copy = warp.pending[warp.pending_count]
    copy.place = place
    copy.size = size
    copy.lane = lane
    copy.group = warp.copy_groups[lane]
    copy.token = 0
    warp.pending_count += 1


@native
def commit_copies(warp: Warp, lanes: int) -> None:
    for lane in set_bits(lanes):
        warp.copy_groups[lane] += 1


@native
def await_copies(m: Machine, warp: Warp, lanes: int, groups_left: int) -> None:
    m.fuel -= warp.pending_count >> 2
    kept = 0
    learnt = 0
    for index in range(warp.pending_count):
        copy = warp.pending[index]
        if (lanes >> copy.lane) & 1 and copy.group < warp.copy_groups[copy.lane] - groups_left:
            if not copy.token:
                _restamp(m, copy, m.now)
            elif copy.token != learnt:
                learnt = copy.token
                token = m.tokens[learnt]
                warp.knows[copy.lane] = finished_steps(m, warp.knows[copy.lane], token.agent, token.step + 1)
        else:
            _keep(warp, kept, copy)
            kept += 1
    warp.pending_count = kept


@inlined
def _restamp(m: Machine, copy: PendingCopy, time: int) -> None:
    stamps = m.block.shared.writes
    shift = m.block.shared.granule_shift
    for granule in range(copy.place >> shift, (copy.place + copy.size) >> shift):
        if stamps[granule] >> TIME_SHIFT == PENDING:
            stamps[granule] -= (PENDING - time) << TIME_SHIFT


@native
def adopt_copies(m: Machine, lanes: int) -> None:
    """Make each lane's copies part of the operation that it has just begun.

    They stay in the queue until the next are adopted, since the thread may also wait for their group.
    """
    warp = m.warp
    kept = 0
    for index in range(warp.pending_count):
        copy = warp.pending[index]
        if not ((lanes >> copy.lane) & 1 and copy.token):
            if (lanes >> copy.lane) & 1:
                copy.token = warp.agents.tokens[copy.lane]
                _restamp(m, copy, FIRST_TOKEN + copy.token)
            _keep(warp, kept, copy)
            kept += 1
    warp.pending_count = kept


@inlined
def _keep(warp: Warp, index: int, copy: PendingCopy) -> None:
    slot = warp.pending[index]
    slot.place = copy.place
    slot.size = copy.size
    slot.lane = copy.lane
    slot.group = copy.group
    slot.token = copy.token


@native
def make_room_for_copies(m: Machine, warp: Warp) -> None:
    """Complete the pending copies if the queue is full, as the hardware's finite queue does."""
    if warp.pending_count + 32 > PENDING_COPIES:
        await_copies(m, warp, ALL_LANES, EVERY_GROUP)
