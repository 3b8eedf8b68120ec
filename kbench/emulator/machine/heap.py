"""Checks that an access to the heap lies within a live allocation."""

from kbench.core.heap import (
    ENTRY_SIZE,
    FIRST_ALLOCATION,
    FIRST_ENTRY,
    LINE_BITS,
    MOST_ALLOCATIONS,
    Entry,
    Header,
)
from kbench.emulator.machine.cells import peek
from kbench.emulator.machine.pages import touch
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.state.code import Flag, Op
from kbench.emulator.state.memory import Arena

_COUNT, _START, _SIZE, _FREED_AT = (
    each.offset for each in (Header.count, Entry.start, Entry.size, Entry.freed_at)
)


@inlined
def _word(arena: Arena, offset: int) -> int:
    touch(arena, offset, 4)
    return peek(arena.data + offset, 4)


@native
def room_in_heap(arena: Arena, op: Op, offset: int) -> int:
    """How many bytes from `offset` on the op may touch. The tables are for `malloc` and `free` alone."""
    if offset < FIRST_ALLOCATION:
        return FIRST_ALLOCATION - offset if op.flags & Flag.BUILT_IN else 0
    low = 0
    high = min(_word(arena, _COUNT), MOST_ALLOCATIONS)
    while low < high:
        middle = (low + high) >> 1
        if _word(arena, FIRST_ENTRY + middle * ENTRY_SIZE + _START) <= offset:
            low = middle + 1
        else:
            high = middle
    entry = FIRST_ENTRY + (low - 1) * ENTRY_SIZE
    if not low or _word(arena, entry + _FREED_AT) >> LINE_BITS:
        return 0
    return max(_word(arena, entry + _START) + _word(arena, entry + _SIZE) - offset, 0)
