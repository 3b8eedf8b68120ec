"""The commonest accesses, when all is well with them: spills, and loads of words that leave no stamps.

Each does just what `memory.access` would, in a fraction of the time. At any doubt it has changed nothing, and
leaves the access to that.
"""

from kbench.core.faults import Space
from kbench.emulator.checkers.read_log import log_read
from kbench.emulator.machine.cells import peek, poke
from kbench.emulator.machine.memory import ACCESS_FUEL, access_size, arena_of
from kbench.emulator.native.functions import inlined, out_of_line
from kbench.emulator.native.primitives import lowest_bit, set_bits
from kbench.emulator.native.values import U32, U64
from kbench.emulator.state.code import ALL_LANES, SPACE_SHIFT, Flag, Kind, Op, lengthened
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.gathers import find_places, gather_words, lanes_beyond_window, nonzero_at
from kbench.emulator.state.lanes import lanes_differing, set_words
from kbench.emulator.state.memory import Arena, Region
from kbench.emulator.state.regions import region_index
from kbench.emulator.state.registers import define, place_of, read, undefined_lanes, write
from kbench.emulator.state.structs import Machine, Warp

_UNUSUAL = Flag.STRONG | Flag.VOLATILE | Flag.ASYNC | Flag.ENGINE | Flag.RELEASES
_NO_WINDOW = -1
_WINDOW_BYTES = 32 * 4
_LARGEST_ARENA = (1 << 31) - 1


@out_of_line
def take_shortcut(m: Machine, warp: Warp, op: Op, lanes: int, site: int) -> bool:
    """Tell whether the load or store is done."""
    register = op.operands[op.results]
    if op.flags & _UNUSUAL or undefined_lanes(warp, register) & lanes:
        return False
    first = read(warp.registers, register, lowest_bit(lanes))
    address = lengthened(first + op.offset) if op.flags & Flag.SHORT_ADDRESS else first + op.offset
    index = region_index(m, address)
    if index == NO_REGION:
        return False
    region = m.regions[index]
    size = access_size(op)
    offset = address - region.start
    if offset < 0 or offset + size > region.size or (op.flags & Flag.GLOBAL_ONLY and not region.arena):
        return False
    if region.lane_stride:
        is_alike = register & 1 and not lanes & lanes_differing(place_of(warp.registers, register), first, -1)
        if not is_alike or offset & (size - 1) or not _spill(warp, op, lanes, region, offset):
            return False
    else:
        if op.kind != Kind.LOAD or op.width != 4 or (address | offset) & (size - 1):
            return False
        if not _load_words(m, op, lanes, region, first, offset, site):
            return False
        set_words(warp.last_access, lanes, site)
    for result in range(op.results if warp.undefined_count else 0):
        define(warp, op.operands[result], lanes)
    m.fuel -= ACCESS_FUEL
    return True


@inlined
def _spill(warp: Warp, op: Op, lanes: int, region: Region, offset: int) -> bool:
    """One word or two, which each lane has at the same offset in its own local memory."""
    register = op.operands[op.kind == Kind.STORE]
    if op.results + op.sources != 2 or op.width != 4 << (register & 1):
        return False
    if op.kind == Kind.STORE and undefined_lanes(warp, register) & lanes:
        return False
    if register & 1:
        return _spill_width(warp, op, lanes, region, offset, register | 1, 8)
    return _spill_width(warp, op, lanes, region, offset, register & ~1, 4)


@inlined
def _spill_width(
    warp: Warp, op: Op, lanes: int, region: Region, offset: int, register: int, width: int
) -> bool:
    data = warp.local.data + region.base + offset
    undefined = warp.local.undefined + region.base + offset
    stride = region.lane_stride
    registers = warp.registers
    if op.kind == Kind.STORE:
        for lane in set_bits(lanes):
            poke(data + lane * stride, width, read(registers, register, lane))
            poke(undefined + lane * stride, width, 0)
        return True
    bits = 0
    if lanes == ALL_LANES:  # LLVM unrolls these loops.
        for lane in range(32):
            bits |= peek(undefined + lane * stride, width)
        for lane in range(0 if bits else 32):
            write(registers, register, lane, peek(data + lane * stride, width))
        return not bits
    for lane in set_bits(lanes):
        bits |= peek(undefined + lane * stride, width)
    for lane in set_bits(0 if bits else lanes):
        write(registers, register, lane, peek(data + lane * stride, width))
    return not bits


@inlined
def _load_words(m: Machine, op: Op, lanes: int, region: Region, first: int, offset: int, site: int) -> bool:
    """The first lane has `first` in its address register, and that is `offset` in the region."""
    is_shared = region.start >> SPACE_SHIFT == Space.SHARED
    if region.views or region.peer or (is_shared and (m.shares_memory or op.target)):
        return False
    arena = arena_of(m, region)
    if arena.size > _LARGEST_ARENA or (arena.writable and not is_shared):
        return False
    size = 4 * op.results
    register = op.operands[op.results]
    addresses = place_of(m.warp.registers, register)
    last = region.size - size
    if register & 1:
        unfit = find_places(m.word_places, addresses, U64, lanes, offset - first, last, size, region.base)
    else:
        unfit = find_places(m.word_places, addresses, U32, lanes, offset - first, last, size, region.base)
    if unfit:
        return False
    window = min(region.base + offset, arena.size - _WINDOW_BYTES - size + 4 & -4)
    if window < 0 or lanes & lanes_beyond_window(m.word_places, window):
        return _fetch(m, op, lanes, arena, site, op.results, _NO_WINDOW)
    if op.results == 1:
        return _fetch(m, op, lanes, arena, site, 1, window)
    return _fetch(m, op, lanes, arena, site, op.results, window)


@inlined
def _fetch(m: Machine, op: Op, lanes: int, arena: Arena, site: int, count: int, window: int) -> bool:
    for result in range(count):
        if op.operands[result] & 1:
            return False
        if arena.writable and lanes & nonzero_at(arena.undefined + 4 * result, m.word_places, window):
            return False
    if arena.writable and not log_read(m, lanes, 4 * count, site):
        return False
    for result in range(count):
        target = place_of(m.warp.registers, op.operands[result])
        gather_words(target, lanes, arena.data + 4 * result, m.word_places, window)
    return True
