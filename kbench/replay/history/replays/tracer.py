"""The observer of the first replay. It notes which lanes did what, and at which addresses, but no values."""

from typing import Annotated

from kbench.emulator.machine.shuffles import shuffle_source
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Struct, address_of
from kbench.emulator.native.primitives import lowest_bit, set_bits
from kbench.emulator.state.code import Kind, Op
from kbench.emulator.state.lanes import lanes_off_pattern
from kbench.emulator.state.registers import read, true_lanes
from kbench.emulator.state.structs import Machine, PerLane
from kbench.replay.history.graph import bytes_of
from kbench.replay.history.plans import Action
from kbench.replay.history.replays.events import Fact, Phase, Slot, Timeline
from kbench.replay.history.replays.journal import Journal, change
from kbench.replay.observers import addressing_lanes

ABSENT = -1
"""In the pattern of a shuffle: the lane to take from was not there."""


class Tracer(Struct):
    timeline: Timeline
    journal: Journal
    last: Slot
    running: Annotated[Array[int], 2]
    """The first block of the running cluster, and the running block's place among the resident ones."""
    registers: int
    expected: PerLane
    """What each lane of a compare-and-swap expects to find."""


@native
def trace(t: Tracer, m: Machine, op: Op, slot: Slot, lanes: int) -> None:
    journal = t.journal
    journal.time = t.timeline.time
    change(journal, slot.facts, Fact.PREVIOUS, address_of(t.last))
    change(journal, slot.facts, Fact.LANES, lanes)
    change(journal, t.running, 0, m.block.cluster.first_block)
    change(journal, t.running, 1, m.resident_turn)
    t.last = slot
    action = slot.recipe.action if slot.phase == Phase.DO else Action.IGNORE
    if action == Action.ACCESS:
        _trace_access(t, m, op, slot, lanes)
    elif action == Action.SELECT:
        change(journal, slot.facts, Fact.CHOSEN, true_lanes(m.warp, slot.recipe.parts[3].register) & lanes)
    elif action == Action.COMBINE:
        change(journal, slot.facts, Fact.CHOSEN, t.timeline.members)
    elif action == Action.SHUFFLE:
        for lane in set_bits(lanes):
            change(journal, slot.pattern, lane, source_lane(m, op, lane, t.timeline.members))


@inlined
def source_lane(m: Machine, op: Op, lane: int, members: int) -> int:
    source = shuffle_source(m, op, lane)
    source = source if source >= 0 else lane
    return source if (members >> source) & 1 else ABSENT


@inlined
def _trace_access(t: Tracer, m: Machine, op: Op, slot: Slot, lanes: int) -> None:
    addressing = addressing_lanes(m, op, lanes)
    first = lowest_bit(lanes)
    base = m.addresses[first] - slot.pattern[first]
    change(t.journal, slot.facts, Fact.CHOSEN, addressing)
    change(t.journal, slot.facts, Fact.STRIDE, base - slot.base)
    slot.base = base
    for lane in set_bits(addressing & lanes_off_pattern(m.addresses, slot.pattern, base)):
        change(t.journal, slot.pattern, lane, m.addresses[lane] - base)
    if is_swap(op):
        t.timeline.awaits_results = True
        t.registers = m.warp.registers
        for lane in set_bits(lanes):
            t.expected[lane] = read(t.registers, op.operands[op.results + 1], lane)


@inlined
def is_swap(op: Op) -> bool:
    return op.kind == Kind.ATOMIC and op.sources == 3


@native
def trace_swaps(t: Tracer) -> None:
    """Whether a compare-and-swap succeeded shows only in its result."""
    op = t.last.recipe.op
    swapped = t.last.facts[Fact.LANES]
    for lane in set_bits(swapped if op.results else 0):
        if bytes_of(read(t.registers, op.operands[0], lane) ^ t.expected[lane], 0, op.width):
            swapped &= ~(1 << lane)
    change(t.journal, t.last.facts, Fact.SWAPPED, swapped)
