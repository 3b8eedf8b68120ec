"""Loads and stores in which each of the 32 lanes lies right after the one before."""

from kbench.emulator.native.functions import inlined
from kbench.emulator.state.code import ALL_LANES, Op
from kbench.emulator.state.lanes import copy_words, nonzero_words, set_words
from kbench.emulator.state.registers import (
    place_of,
)
from kbench.emulator.state.structs import Machine

_RUN_BYTES = 32 * 4


@inlined
def fills_register(op: Op, register: int) -> bool:
    return op.width == 4 << (register & 1)


@inlined
def load_run(m: Machine, width: int, register: int) -> int:
    """Returns whether any bit is undefined."""
    arena = m.access.arena
    target = place_of(m.warp.registers, register)
    found = 0
    for half in range(width >> 2):
        place = m.places[0] + _RUN_BYTES * half
        copy_words(target + _RUN_BYTES * half, arena.data + place)
        found |= nonzero_words(arena.undefined + place) if arena.undefined else 0
    return found


@inlined
def store_run(m: Machine, width: int, register: int) -> int:
    """Returns whether any bit has changed."""
    arena = m.access.arena
    source = place_of(m.warp.registers, register)
    changes = 0
    for half in range(width >> 2):
        place = m.places[0] + _RUN_BYTES * half
        changes |= copy_words(arena.data + place, source + _RUN_BYTES * half)
        changes |= nonzero_words(arena.undefined + place)
        set_words(arena.undefined + place, ALL_LANES, 0)
    return changes
