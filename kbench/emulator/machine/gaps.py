"""Checks that an access lies in the elements of a view, and not in a gap between them.

A dense array that has its buffer to itself needs none of this, since the bounds of its region say it all.
"""

import ctypes

from kbench.emulator.machine.heap import room_in_heap
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of, at
from kbench.emulator.native.primitives import lowest_bit
from kbench.emulator.state.code import Op
from kbench.emulator.state.lanes import lanes_outside
from kbench.emulator.state.memory import Region, ViewLayout
from kbench.emulator.state.structs import Machine

_OP_BYTES = ctypes.sizeof(Op)


@inlined
def pc_of(m: Machine, op: Op) -> int:
    pc: int = (address_of(op) - address_of(m.ops)) // _OP_BYTES
    return pc


@out_of_line
def lanes_in_gaps(m: Machine, op: Op, region: Region, lanes: int, size: int) -> int:
    """Neighbouring lanes usually lie in one row, so each look-up clears all the lanes in the same row."""
    found = 0
    while lanes:
        lane = lowest_bit(lanes)
        address = m.addresses[lane]
        room = room_at(m, op, region, address, size)
        if room < size:
            found |= 1 << lane
            lanes &= ~(1 << lane)
        else:
            lanes &= lanes_outside(m.addresses, address, address + room - size)
    return found


@native
def room_at(m: Machine, op: Op, region: Region, address: int, wanted: int) -> int:
    """How many bytes from `address` on the op may touch. It stops counting once it has those `wanted`."""
    if region.is_heap:
        return room_in_heap(region.arena, op, address - region.start)
    room = 0
    while room < wanted:
        more = _room_in_any(region.views[pc_of(m, op)], address + room)
        context = m.contexts[m.running_context]
        while context.depth:
            if region.views[context.call_pc]:
                more = min(more, _room_in_any(region.views[context.call_pc], address + room))
            context = m.contexts[context.parent]
        if not more:
            break
        room += more
    return room


@native
def _room_in_any(first: int, address: int) -> int:
    room = 0
    while first:
        view = at(ViewLayout, first)
        room = max(room, _rest_of_row(view, address))
        first = view.next
    return room


@inlined
def _rest_of_row(view: ViewLayout, address: int) -> int:
    offset = address - view.start
    if offset < 0:
        return 0
    for axis in range(view.rank):
        stride = view.axes[2 * axis]
        index = offset // stride
        if index >= view.axes[2 * axis + 1]:
            return 0
        offset -= index * stride
    return max(view.row_size - offset, 0)
