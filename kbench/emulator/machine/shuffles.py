"""Which lane a shuffle reads from, and the shuffle of a whole warp whose values are all defined."""

from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import Array, Word, address_of, at
from kbench.emulator.state.code import Mode, Op
from kbench.emulator.state.lanes import copy_words, set_words
from kbench.emulator.state.registers import (
    place_of,
    read,
    undefined_lanes,
)
from kbench.emulator.state.structs import Machine, Warp


@inlined
def is_plain(warp: Warp, op: Op) -> bool:
    """Whether all its operands are defined, and have 32 bits."""
    found = 0
    for index in range(op.results + op.sources):
        found |= (op.operands[index] & 1) | undefined_lanes(warp, op.operands[index])
    return not found


@out_of_line
def shuffle_plainly(m: Machine, warp: Warp, op: Op) -> None:
    values = at(Array[Word], place_of(warp.registers, op.operands[op.results]))
    distances = at(Array[Word], place_of(warp.registers, op.operands[op.results + 1]))
    clamps = at(Array[Word], place_of(warp.registers, op.operands[op.results + 2]))
    shuffled = at(Array[Word], address_of(m.lane_values))
    mode = op.mode
    in_range = 0
    for lane in range(32):
        source = _source(mode, lane, distances[lane] & 31, clamps[lane])
        shuffled[lane] = values[source if source >= 0 else lane]
        in_range |= (source >= 0) << lane
    copy_words(place_of(warp.registers, op.operands[0]), shuffled)
    if op.results == 2:
        set_words(place_of(warp.registers, op.operands[1]), in_range, 1)
        set_words(place_of(warp.registers, op.operands[1]), ~in_range, 0)


@native
def shuffle_source(m: Machine, op: Op, lane: int) -> int:
    """The lane that `lane` reads from, or -1 if that is out of range and it keeps its own value."""
    distance = read(m.warp.registers, op.operands[op.results + 1], lane) & 31
    return _source(op.mode, lane, distance, read(m.warp.registers, op.operands[op.results + 2], lane))


@inlined
def _source(mode: int, lane: int, distance: int, clamp: int) -> int:
    segment = (clamp >> 8) & 31
    limit = (lane & segment) | (clamp & 31 & ~segment)
    if mode == Mode.UP:
        return lane - distance if lane - distance >= limit else -1
    source = lane + distance
    if mode == Mode.BFLY:
        source = lane ^ distance
    elif mode == Mode.IDX:
        source = (lane & segment) | (distance & ~segment)
    return source if source <= limit else -1
