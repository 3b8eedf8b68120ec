"""Numbers the events of a replay, in the same way for the tracer and for the recorder.

An event is one warp doing one op that can be part of a history. Each warp has a `Slot` for each site, which
describes its current event there. The slots are all that the tracer, the slicer and the recorder share.
"""

import ctypes
from enum import IntEnum, auto
from typing import Annotated

from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.machine.paths import site_of
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array, Byte, Struct, Word, address_of, at
from kbench.emulator.native.primitives import call_address, fill_bytes, lowest_bit, set_bits
from kbench.emulator.state.code import Kind, Op
from kbench.emulator.state.structs import SITES, Machine, PerLane
from kbench.replay.history.plans import Action, Recipe
from kbench.replay.observers import pc_of

SLOTS_PER_WARP = 3 * SITES


class Phase(IntEnum):
    DO = 0
    OFFER = auto()
    """Lanes arrive at a shuffle or a vote with their values. Others may take them at another site."""
    TALLY = auto()
    """Lanes leave a barrier with the result of its vote."""


class Fact(IntEnum):
    """The words of a slot that the tracer keeps a journal of."""

    PREVIOUS = 0
    """The slot of the event before."""
    LANES = auto()
    CHOSEN = auto()
    """Lanes whose address is defined, whose `selp` takes its first input, or that take part in a vote."""
    SWAPPED = auto()
    """Lanes whose compare-and-swap succeeded."""
    STRIDE = auto()
    """How far `Slot.base` has moved since the slot's last event."""


class Slot(Struct):
    recipe: Recipe
    phase: Byte
    warp: Byte
    site: Word
    facts: Annotated[Array[int], len(Fact)]
    needed: Annotated[Array[int], 1]
    """The lanes that are in the slice."""
    base: int
    block: int
    pattern: PerLane
    """Each lane's address less `base`, or the lane that it takes from in a shuffle."""
    runs: Annotated[Array[Word], 32]
    """How many of each lane's events here were in the slice so far, in `block`."""
    needed_bytes: Annotated[Array[int], 8]
    """For each byte of the first output, the lanes in which it is in the slice. Other outputs follow."""


_SLOT_BYTES = ctypes.sizeof(Slot)


class Muting(Struct):
    """Which threads of a resident block are between ENTER and LEAVE."""

    block: int
    lanes: PerLane
    depths: Annotated[Array[Byte], 1024]


class Timeline(Struct):
    time: int
    recipes: Array[Recipe]
    slots: Array[int]
    """By warp, site and phase. 0 where there has been no event."""
    free: int
    """The address of the next new slot."""
    mutings: Array[Muting]
    on_event: int
    """A native `(state, machine, op, slot, lanes)`."""
    on_results: int
    """A native `(state)`, called once the op's results are in place if `awaits_results` was set."""
    awaits_results: int
    state: int
    members: int
    """During a shuffle or a vote, the lanes that take part at any site."""


@native
def observe(m: Machine, op: Op, lanes: int, site: int) -> None:
    t = at(Timeline, m.observer_state)
    recipe = t.recipes[pc_of(m, op)]
    if recipe.action | recipe.tally | t.awaits_results:
        _observe(t, m, op, recipe, lanes, site)


@out_of_line
def _observe(t: Timeline, m: Machine, op: Op, recipe: Recipe, lanes: int, site: int) -> None:
    if t.awaits_results:
        t.awaits_results = False
        call_address(t.on_results, t.state)
    lanes = _unmuted(t.mutings[m.resident_turn], m, recipe, lanes)
    if lanes and recipe.tally and site != CONVERGED:
        _event(t, m, op, site, Phase.TALLY, lanes)
    if not lanes or recipe.action in (Action.IGNORE, Action.ENTER):
        return
    if op.kind < Kind.SYNC_WARP:
        _event(t, m, op, site, Phase.DO, lanes)
    elif op.kind == Kind.WARP_COMPUTE:
        if site == CONVERGED:
            _event(t, m, op, site_of(m, m.warp.paths[m.lane_paths[lowest_bit(lanes)]]), Phase.DO, lanes)
    elif site != CONVERGED:
        _event(t, m, op, site, Phase.OFFER, lanes)
    else:
        # The lanes of a shuffle or a vote may have come to different instructions.
        t.members = lanes
        while lanes:
            path = m.warp.paths[m.lane_paths[lowest_bit(lanes)]]
            _event(t, m, m.ops[path.pc], site_of(m, path), Phase.DO, lanes & path.lanes)
            lanes &= ~path.lanes


@inlined
def _unmuted(muting: Muting, m: Machine, recipe: Recipe, lanes: int) -> int:
    if muting.block != m.block.index:
        muting.block = m.block.index
        fill_bytes(address_of(muting.lanes), 0, 8 * m.warp_count)
        fill_bytes(address_of(muting.depths), 0, 32 * m.warp_count)
    warp = m.warp.index
    if recipe.action in (Action.ENTER, Action.LEAVE):
        muted = muting.lanes[warp] & ~lanes
        for lane in set_bits(lanes):
            muting.depths[32 * warp + lane] += 1 if recipe.action == Action.ENTER else -1
            muted |= (muting.depths[32 * warp + lane] != 0) << lane
        muting.lanes[warp] = muted
    return lanes & ~muting.lanes[warp]


@inlined
def _event(t: Timeline, m: Machine, op: Op, site: int, phase: int, lanes: int) -> None:
    index = m.warp.index * SLOTS_PER_WARP + 3 * site + phase
    if not t.slots[index]:
        t.slots[index] = t.free
        slot = at(Slot, t.free)
        slot.recipe = t.recipes[pc_of(m, op)]
        slot.phase = phase
        slot.warp = m.warp.index
        slot.site = site
        t.free += _SLOT_BYTES + 64 * slot.recipe.outputs
    t.time += 1
    call_address(t.on_event, t.state, m, op, t.slots[index], lanes)


@inlined
def needed_lanes(slot: Slot, output: int, size: int) -> int:
    lanes = 0
    for byte in range(size):
        lanes |= slot.needed_bytes[8 * output + byte]
    return lanes


@inlined
def needed_bytes(slot: Slot, output: int, size: int, lane: int) -> int:
    """A bit for each byte of one lane's output that is in the slice."""
    found = 0
    for byte in range(size):
        found |= (slot.needed_bytes[8 * output + byte] >> lane & 1) << byte
    return found
