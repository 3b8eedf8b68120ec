"""Fills global memory a page at a time, so that a run costs only the memory that it touches."""

from kbench.core.memory import PAGE, PAGE_SHIFT
from kbench.emulator.machine.cells import POISON
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array
from kbench.emulator.native.primitives import copy_bytes, fill_bytes, lowest_bit, set_bits
from kbench.emulator.native.threads import order_memory, replace_if, rest
from kbench.emulator.state.lanes import lanes_outside
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.structs import Machine

_FILLED, _BEING_FILLED = 1, 2


@inlined
def touch(arena: Arena, place: int, size: int) -> None:
    """Make some bytes of a paged arena ready for use."""
    for page in range(place >> PAGE_SHIFT, ((place + size - 1) >> PAGE_SHIFT) + 1):
        if arena.pages[page] != _FILLED:
            _fill_page(arena, page)
    order_memory()


@out_of_line
def _fill_page(arena: Arena, page: int) -> None:
    start = page << PAGE_SHIFT
    size = min(PAGE, arena.size - start)
    if not replace_if(arena.pages, page, 0, _BEING_FILLED):
        while arena.pages[page] != _FILLED:
            rest(0)
        return
    if arena.source:
        copy_bytes(arena.data + start, arena.source + start, size)
    else:
        fill_bytes(arena.data + start, POISON, size)
        fill_bytes(arena.undefined + start, 0xFF, size)
    order_memory()
    arena.pages[page] = _FILLED


@out_of_line
def touch_places(m: Machine, arena: Arena, lanes: int, size: int) -> None:
    """Touch `size` bytes at each lane's place. Usually all of them lie in one page."""
    start = m.places[lowest_bit(lanes)] & -PAGE
    _visit(m, arena, start, 1)
    for lane in set_bits(lanes & lanes_outside(m.places, start, start + PAGE - size)):
        _visit(m, arena, m.places[lane], size)


@inlined
def _visit(m: Machine, arena: Arena, place: int, size: int) -> None:
    touch(arena, place, size)
    if not m.crew:
        arena.lowest_page = min(arena.lowest_page, place >> PAGE_SHIFT)
        arena.highest_page = max(arena.highest_page, (place + size - 1) >> PAGE_SHIFT)


@native
def touch_rows(arena: Arena, starts: Array[int], count: int, size: int) -> None:
    """Touch `size` bytes at each of `starts`. Python calls this before it reads or writes paged memory."""
    for row in range(count):
        touch(arena, starts[row], size)
