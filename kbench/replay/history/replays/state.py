"""What the recorder is told about a launch, and what it remembers besides the nodes."""

from typing import Annotated

from kbench.emulator.isa.handlers import REGISTER_SHIFT
from kbench.emulator.native.functions import inlined
from kbench.emulator.native.pointers import Array, Struct, Word, address_of, at
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.registers import read
from kbench.emulator.state.structs import Machine
from kbench.replay.history.graph import Graph, Shadow, bytes_of, gather, shifted
from kbench.replay.history.plans import MOST_OUTPUTS, Part
from kbench.replay.history.replays.events import Slot, Timeline
from kbench.replay.history.replays.journal import Journal

WARP_NOTES = 32 + 32 * 8
"""The references in a `WarpNotes` before those of its registers."""


class Watched(Struct):
    """One of the machine's regions."""

    shadow: Shadow
    """Null unless it is global memory to which the slice stores."""
    grain: int
    """The bytes in one of its numbers."""
    format: int
    is_initialised: int
    notes_stores: int
    """Whether a store to it is a step of a history. Spills to local memory are not."""
    is_transparent: int
    """Whether values pass through it without any node, as long as no data chose them."""


class WarpNotes(Struct):
    decisions: Annotated[Array[Word], 32]
    offered: Annotated[Array[Word], 32 * 8]
    """What each lane has brought to a shuffle or a vote."""
    registers: Annotated[Array[Word], 1]
    """A reference for each byte of the register file, followed by one for each byte of local memory."""


class BlockNotes(Struct):
    shadow: Shadow
    """References for the latest vote at a barrier, for shared memory, and in a `WarpNotes` for each warp."""
    block: int


class Recorder(Struct):
    graph: Graph
    timeline: Timeline
    plan: Journal
    """The slicer's changes to the slots, which are undone as time goes forwards."""
    whole_from: int
    """The time after which nothing more is condensed."""
    collect: int
    """The address of `collecting.collect`, which Python calls too. It takes a second to compile."""
    slot: Slot
    updates: Array[Word]
    """For each site, how many atomic updates have been recorded there."""
    regions: Array[Watched]
    blocks: Array[BlockNotes]
    """One for each resident block."""
    warp_length: int
    local_start: int
    warp: WarpNotes
    unfilled: int
    """From this node on, computed ones wait for their value, which will be at their `address`."""
    staged: Annotated[Array[Word], 32 * MOST_OUTPUTS * 8]
    scratch_registers: Annotated[Array[int], 8 * 32]
    scratch_operands: Annotated[Array[Word], 8]


@inlined
def offset_in_file(register: int, lane: int) -> int:
    return ((register & ~1) << REGISTER_SHIFT) + (lane << (2 + (register & 1)))


@inlined
def references_in(r: Recorder, register: int, lane: int) -> Array[Word]:
    return shifted(r.warp.registers, offset_in_file(register, lane))


@inlined
def notes_on_warp(r: Recorder, m: Machine) -> WarpNotes:
    start = 1 + m.shared_size + m.warp.index * r.warp_length
    return at(WarpNotes, address_of(shifted(r.blocks[m.resident_turn].shadow.references, start)))


@inlined
def turn_to(r: Recorder, m: Machine, lane: int) -> None:
    r.graph.thread = m.warp.index * 32 + lane
    r.graph.decision = r.warp.decisions[lane]
    r.graph.ordinal = r.slot.runs[lane]


@inlined
def value_in(m: Machine, part: Part, lane: int) -> int:
    return bytes_of(read(m.warp.registers, part.register, lane), part.byte, part.size)


@inlined
def gather_part(r: Recorder, m: Machine, part: Part, lane: int) -> None:
    references = shifted(references_in(r, part.register, lane), part.byte)
    gather(r.graph, references, value_in(m, part, lane), part.size, part.format)


@inlined
def copy_references(target: Array[Word], source: Array[Word], count: int) -> None:
    if count == 4:
        for word in range(2):
            at(Array[int], address_of(target))[word] = at(Array[int], address_of(source))[word]
    else:
        for byte in range(count):
            target[byte] = source[byte]


@inlined
def drop_unneeded(references: Array[Word], size: int, needed: int) -> None:
    """Make literals of the bytes outside the slice, whose references may be stale.

    A byte stays if it belongs to the same node as a needed one, so that a number stays whole.
    """
    for byte in set_bits(~needed & (1 << size) - 1):
        stays = not references[byte]
        for other in set_bits(needed):
            stays |= references[other] - other == references[byte] - byte
        if not stays:
            references[byte] = 1


@inlined
def clear_references(target: Array[Word], count: int) -> None:
    for byte in range(count):
        target[byte] = 0
