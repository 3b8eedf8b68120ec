"""Which bytes of registers and memory an element still depends on, as the slicer goes back in time.

A byte is live for one or both of two reasons: the element's value is made of it, or it only steers, through
an address or a comparison. A byte of memory has a flag for each. A byte of a register has a mask of 64 bits,
with the lanes in which it steers in the low half and those in which it is an ingredient in the high half.
"""

from typing import Annotated

from kbench.core.faults import Space
from kbench.core.memory import PAGE_SHIFT
from kbench.emulator.native.functions import inlined
from kbench.emulator.native.pointers import Array, Byte, Struct, address_of, at
from kbench.emulator.native.primitives import shift_in_zeros
from kbench.emulator.state.code import ALL_LANES, REGIONS_PER_SPACE, SPACE_SHIFT, WINDOW_SHIFT
from kbench.replay.history.replays.journal import Journal
from kbench.replay.history.replays.tracer import Tracer

STEERS = 1
INGREDIENT = 2


class Window(Struct):
    """One of the machine's regions."""

    start: int
    size: int
    base: int
    lane_stride: int
    peer: int
    flags: Array[Byte]
    """Null unless it is global memory. So is `pages`."""
    pages: Array[Byte]
    """For each page of `flags`, whether anything in it was ever live."""
    is_stored: int
    """Whether the slice has a store to it."""


class LiveWarp(Struct):
    deciding: int
    """The lanes that go on to make a node, and so need their comparisons."""
    has_locals: int
    """Whether any byte of its local memory has been live."""
    offered: Annotated[Array[int], 8]
    """Masks for the value that the lanes bring to a shuffle or a vote."""
    registers: Annotated[Array[int], 1]
    """Four masks for each 32-bit register, followed by the flags of local memory."""


class LiveBlock(Struct):
    block: int
    votes: int
    """Flags for the votes at its barriers."""
    shared: Annotated[Array[Byte], 8]
    """Flags for its shared memory, followed by a `LiveWarp` for each warp."""


class Slicer(Struct):
    tracer: Tracer
    plan: Journal
    time: int
    size: int
    """About how many bytes the nodes of the slice so far will take."""
    limit: int
    whole_from: int
    """The earliest time since which the slice is within the limit."""

    windows: Array[Window]
    first_window: Annotated[Array[int], 9]
    blocks: int
    """The address of a `LiveBlock` for each resident block, `block_bytes` apart."""
    block_bytes: int
    first_warp: int
    warp_bytes: int
    local_start: int
    """Where the flags of local memory begin in a `LiveWarp`."""

    cluster_size: int
    cluster: LiveBlock
    """That of the first block in the running cluster."""
    block: LiveBlock
    warp: LiveWarp
    taken: Annotated[Array[int], 8 * 32]
    """Masks for each byte of each output of the current event."""
    window: Window


@inlined
def masks_of(warp: LiveWarp, register: int) -> Array[int]:
    return at(Array[int], address_of(warp.registers) + 32 * (register >> 1))


@inlined
def for_both_reasons(lanes: int) -> int:
    return lanes | lanes << 32


@inlined
def lanes_in(mask: int) -> int:
    lanes: int = (mask | shift_in_zeros(mask, 32)) & ALL_LANES
    return lanes


@inlined
def flags_in(mask: int, lane: int) -> int:
    return (mask >> lane & STEERS) | (mask >> (lane + 31) & INGREDIENT)


@inlined
def mask_with(flags: int, lane: int) -> int:
    return (flags & STEERS) << lane | (flags & INGREDIENT) << (lane + 31)


@inlined
def flags_at(s: Slicer, address: int, size: int, lane: int) -> Array[Byte]:
    """Null for memory that is out of bounds or that no kernel can write. Sets `s.window`."""
    space = shift_in_zeros(address, SPACE_SHIFT)
    if space not in (Space.GLOBAL, Space.SHARED, Space.LOCAL):
        return at(Array[Byte], 0)
    index = s.first_window[space] + ((address >> WINDOW_SHIFT) & (REGIONS_PER_SPACE - 1))
    if index >= s.first_window[space + 1]:
        return at(Array[Byte], 0)
    window = s.windows[index]
    s.window = window
    offset = address - window.start
    if offset < 0 or offset + size > window.size:
        return at(Array[Byte], 0)
    first = address_of(window.flags)
    if space == Space.SHARED:
        first = address_of(s.block.shared) + window.base
        if window.peer:
            first = address_of(s.cluster.shared) + (window.peer - 1) * s.block_bytes + window.base
    elif space == Space.LOCAL:
        first = address_of(s.warp) + s.local_start + window.base + window.lane_stride * lane
    return at(Array[Byte], first + offset)


@inlined
def note_live(s: Slicer, address: int, size: int) -> None:
    """Some of the bytes that `flags_at` has just found are becoming live."""
    if s.window.pages:
        s.window.pages[(address - s.window.start) >> PAGE_SHIFT] = True
        s.window.pages[(address - s.window.start + size - 1) >> PAGE_SHIFT] = True
    s.warp.has_locals |= address >> SPACE_SHIFT == Space.LOCAL


@inlined
def may_be_live(s: Slicer, address: int) -> bool:
    """A quick test, which spares most warps from looking up their stores to local memory."""
    return s.warp.has_locals != 0 or address >> SPACE_SHIFT != Space.LOCAL
