"""Reads and writes the bytes of an arena, and their undefined bits."""

from kbench.core.faults import FaultKind
from kbench.emulator.checkers.undefined import make_origin
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array, Byte, Half, Word, address_of, at
from kbench.emulator.native.primitives import fill_bytes, shift_in_zeros
from kbench.emulator.state.faults import fault_slot, thread_of
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.structs import Machine

POISON = 0xFF
"""What undefined memory holds. As a float of any width it is a NaN."""


@inlined
def peek(address: int, width: int) -> int:
    if width == 4:
        return at(Array[Word], address)[0]
    if width == 8:
        return at(Array[int], address)[0]
    return at(Array[Half], address)[0] if width == 2 else at(Array[Byte], address)[0]


@inlined
def poke(address: int, width: int, value: int) -> None:
    if width == 4:
        at(Array[Word], address)[0] = value
    elif width == 8:
        at(Array[int], address)[0] = value
    elif width == 2:
        at(Array[Half], address)[0] = value
    else:
        at(Array[Byte], address)[0] = value


@inlined
def truncated(value: int, width: int) -> int:
    mask: int = shift_in_zeros(-1, 64 - 8 * width)
    return value & mask


@out_of_line
def origin_in_memory(m: Machine, lane: int, place: int) -> int:
    access = m.access
    origin = access.arena.origins[place >> access.arena.granule_shift]
    if origin:
        return origin
    region = m.regions[access.region]
    slot = fault_slot(m, FaultKind.UNDEFINED_MEMORY, access.site, access.region, 0)
    return make_origin(slot, thread_of(m, lane), place - region.base - region.lane_stride * lane)


@out_of_line
def store_undefined(m: Machine, place: int, width: int, bits: int, origin: int) -> None:
    arena = m.access.arena
    poke(arena.undefined + place, width, bits)
    arena.has_origins = True
    for byte in range(width):
        if (bits >> (8 * byte)) & 0xFF:
            arena.origins[(place + byte) >> arena.granule_shift] = origin


@native
def forget(arena: Arena, place: int, size: int) -> None:
    """Make memory as if nothing had ever written it."""
    fill_bytes(arena.data + place, POISON, size)
    fill_bytes(arena.undefined + place, 0xFF, size)
    if arena.has_origins:
        shift = arena.granule_shift
        fill_bytes(address_of(arena.origins) + 8 * (place >> shift), 0, 8 * (size >> shift))
