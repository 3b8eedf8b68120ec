"""The native observer that follows the effects of some faults through registers and memory.

A value is tainted if it was read from a byte that raced, or in a block whose threads were out of step, or if
it was computed from a tainted one. A lane is steered from a branch on a tainted or undefined value until the
two ways meet again. All that it computes meanwhile is tainted, and so is all that the other way would have
computed. A store that it may have skipped has no known address, so that only puts an array in doubt.
"""

from enum import IntEnum

from kbench.core.faults import Space
from kbench.emulator.checkers.undefined import ORIGIN_SLOT_SHIFT, consumed
from kbench.emulator.machine.cells import peek, poke
from kbench.emulator.machine.memory import access_size
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.machine.paths import op_of
from kbench.emulator.machine.shuffles import shuffle_source
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, Word, address_of, at
from kbench.emulator.native.primitives import fill_bytes, set_bits
from kbench.emulator.state.clusters import own_region, owner_slot
from kbench.emulator.state.code import ALL_LANES, SPACE_SHIFT, Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION, thread_of
from kbench.emulator.state.registers import undefined_lanes
from kbench.emulator.state.sightings import block_place, race_sighting
from kbench.emulator.state.structs import Machine
from kbench.replay.observers import addressing_lanes, pc_of, region_holding

WRITES_LOCAL = 1
WRITES_SHARED = 2
GLOBAL_BITS = 30
"""A set of writes has those two bits, then one for the stores to each global region, and one for its atomics.

Where there are more regions than this, several share a bit.
"""

_NEVER = -1


class Race(IntEnum):
    NONE = 0
    WITH_READS = 1
    """What is read there is tainted. The writes themselves still leave the right value."""
    BETWEEN_WRITES = 2


class Watched(Struct):
    """What is known about one region."""

    shadow: int
    """For writable global memory, a byte for each byte, which is set where that is tainted."""
    race: int
    stores: int
    """Its bit in a set of writes."""


class BlockFault(Struct):
    """A fault that taints every access to one region, in the blocks where it happened."""

    slot: int
    region: int
    """NO_REGION if it puts the threads out of step, and so taints all that they exchange."""


class TaintedWarp(Struct):
    steered: int
    until: int
    """The site at which the steered lanes will have met the other way."""


class TaintedBlock(Struct):
    ordinal: int
    """Its position among the blocks that run, counted from 1."""
    index: int
    regions: int
    """A bit for each region that a `BlockFault` taints, by its index modulo 64."""
    is_out_of_step: int
    skipped: int
    """The set of writes that any of its threads may have skipped."""


class Taint(Struct):
    is_chosen: Array[Byte]
    """For each fault slot, whether to follow it."""
    faulting_blocks: Array[Byte]
    raced_bytes: Array[Byte]
    """These two are the sightings of the first pass."""
    block_faults: Array[BlockFault]
    block_fault_count: int
    follows_aborts: int
    regions: Array[Watched]
    writes: Array[int]
    """The set of writes of each op. That of a call includes its callee's."""
    all_writes: int
    skipped_by: Array[int]
    """For each thread of each block that runs, the set of writes that it may have skipped."""
    skipped: int
    skipped_earlier: int
    """The same for all threads together: in this launch, and in those before it."""
    blocks: Array[TaintedBlock]
    """One for each resident block, as the next four have. Registers have a mask of tainted lanes."""
    warps: Array[TaintedWarp]
    registers: Array[Word]
    shared: int
    local: int
    local_size: int


@native
def taint(m: Machine, op: Op, lanes: int, site: int) -> None:
    t = at(Taint, m.observer_state)
    warp = _catch_up(m, t, lanes, site)
    registers = _registers(m, t)
    if site == CONVERGED:
        _exchange(m, t, op, lanes, warp.steered)
    elif op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        _access(m, t, op, lanes, warp.steered, site)
    elif op.kind == Kind.ABORT and t.follows_aborts:
        _skip(m, t, lanes, t.all_writes)
    elif op.kind <= Kind.BARRIER and op.kind != Kind.ABSORB:
        # Any thread of the block may have a say in the result of a barrier that counts or votes.
        tainted = ALL_LANES if op.kind == Kind.BARRIER else _tainted_sources(registers, op, 0) | warp.steered
        _set_results(registers, op, lanes, tainted)


@native
def taint_guard(m: Machine, op: Op, lanes: int, site: int) -> None:
    t = at(Taint, m.observer_state)
    warp = _catch_up(m, t, lanes, site)
    registers = _registers(m, t)
    tainted = registers[op.guard >> 1]
    if not op.flags & Flag.LIBRARY:  # An undefined value that steers a library makes its result undefined.
        tainted |= _chosen_undefined(m, t, op.guard, lanes, site)
    tainted &= lanes & ~warp.steered
    if tainted:
        _steer(m, t, warp, pc_of(m, op), tainted, site)


@inlined
def _warp_number(m: Machine) -> int:
    return m.resident_turn * m.warp_count + m.warp.index


@inlined
def _registers(m: Machine, t: Taint) -> Array[Word]:
    return at(Array[Word], address_of(t.registers) + 4 * m.register_slots * _warp_number(m))


@inlined
def _catch_up(m: Machine, t: Taint, lanes: int, site: int) -> TaintedWarp:
    """Notice that a new block has started, or that steered lanes have come to where the ways meet."""
    block = t.blocks[m.resident_turn]
    if not block.ordinal or block.index != m.block.index:
        _start_block(m, t, block)
    warp = t.warps[_warp_number(m)]
    if warp.steered and site == warp.until and site != _NEVER:
        warp.steered &= ~lanes
    return warp


@native
def _start_block(m: Machine, t: Taint, block: TaintedBlock) -> None:
    first = m.resident_turn * m.warp_count
    for index in range(m.warp_count):
        t.warps[first + index].steered = 0
    fill_bytes(address_of(t.registers) + 4 * m.register_slots * first, 0, 4 * m.register_slots * m.warp_count)
    fill_bytes(t.local + t.local_size * first, 0, t.local_size * m.warp_count)
    if not m.block.rank:  # It runs first, and may write to the memory of peers that have not yet run.
        fill_bytes(t.shared + m.shared_size * m.resident_turn, 0, m.cluster_size * m.shared_size)
    block.ordinal = m.block.ordinal + 1
    block.index = m.block.index
    block.regions = 0
    block.is_out_of_step = False
    block.skipped = 0
    for index in range(t.block_fault_count):
        fault = t.block_faults[index]
        if t.faulting_blocks[block_place(fault.slot, m.block.index)]:
            block.is_out_of_step |= fault.region == NO_REGION
            block.regions |= 0 if fault.region == NO_REGION else 1 << (fault.region & 63)


@inlined
def _tainted_sources(registers: Array[Word], op: Op, first: int) -> int:
    tainted = 0
    for source in range(op.results + first, op.results + op.sources):
        tainted |= registers[op.operands[source] >> 1]
    return tainted


@inlined
def _set_results(registers: Array[Word], op: Op, lanes: int, tainted: int) -> None:
    for result in range(op.results):
        slot = op.operands[result] >> 1
        registers[slot] = registers[slot] & ~lanes | tainted & lanes


@inlined
def _chosen_undefined(m: Machine, t: Taint, register: int, lanes: int, site: int) -> int:
    """The lanes in which a register is undefined because of a fault that is followed."""
    found = 0
    for lane in set_bits(undefined_lanes(m.warp, register) & lanes):
        found |= t.is_chosen[consumed(m, register, lane, site) >> ORIGIN_SLOT_SHIFT] << lane
    return found


@native
def _steer(m: Machine, t: Taint, warp: TaintedWarp, pc: int, lanes: int, site: int) -> None:
    """The guard at `pc` governs the shortest stretch of code around it that no branch leaves."""
    start = pc
    stop = pc + 1
    position = pc
    while position < stop:
        op = m.ops[position]
        position += 1
        if op.kind in (Kind.RETURN, Kind.EXIT):
            stop = _NEVER
        elif op.kind == Kind.BRANCH:
            stop = max(stop, op.target)
            if op.target < start:
                start = op.target
                position = start
    registers = _registers(m, t)
    writes = t.all_writes if stop == _NEVER else 0
    for position in range(start, stop):
        _set_results(registers, m.ops[position], lanes, lanes)
        writes |= t.writes[position]
    _skip(m, t, lanes, writes)
    until = _NEVER if stop == _NEVER else site + stop - pc
    # Lanes that are steered already come from an enclosing branch, or else from one beside this.
    if not warp.steered or until == _NEVER or (warp.until != _NEVER and warp.until < until):
        warp.until = until
    warp.steered |= lanes


@inlined
def _skipped_by(m: Machine, t: Taint) -> Array[int]:
    """For the lanes of the running warp."""
    first = (t.blocks[m.resident_turn].ordinal - 1) * m.thread_count + thread_of(m, 0)
    return at(Array[int], address_of(t.skipped_by) + 8 * first)


@native
def _skip(m: Machine, t: Taint, lanes: int, writes: int) -> None:
    for lane in set_bits(lanes if writes else 0):
        _skipped_by(m, t)[lane] |= writes
        t.blocks[m.resident_turn].skipped |= writes
        t.skipped |= writes


@native
def _exchange(m: Machine, t: Taint, op: Op, lanes: int, steered: int) -> None:
    """The lanes that meet at a warp instruction may each be at a different copy of it."""
    registers = _registers(m, t)
    given = lanes if t.blocks[m.resident_turn].is_out_of_step else steered & lanes
    for lane in set_bits(lanes):
        given |= _tainted_sources(registers, op_of(m, lane), 0) & (1 << lane)
    for lane in set_bits(lanes):
        givers = lanes
        if op.kind == Kind.SHUFFLE:
            source = shuffle_source(m, op_of(m, lane), lane)
            givers = (1 << lane) | (0 if source < 0 else 1 << source)
        _set_results(registers, op_of(m, lane), 1 << lane, -(given & givers != 0))


@native
def _access(m: Machine, t: Taint, op: Op, lanes: int, steered: int, site: int) -> None:
    registers = _registers(m, t)
    pointer = op.operands[op.results]
    misled = registers[pointer >> 1] | _chosen_undefined(m, t, pointer, lanes, site)
    _skip(m, t, misled & lanes, t.writes[pc_of(m, op)])
    misled |= steered
    given = misled | _tainted_sources(registers, op, 1)
    loaded = misled
    size = access_size(op)
    for lane in set_bits(addressing_lanes(m, op, lanes)):
        index = region_holding(m, op, m.addresses[lane], size)
        if index == NO_REGION:
            continue
        offset = m.addresses[lane] - m.regions[index].start
        shadow = _shadow(m, t, index, lane, offset)
        race = _race_at(m, t, index, offset, size)
        is_faulty = (t.blocks[m.resident_turn].regions >> (index & 63)) & 1
        is_old_tainted = False
        if op.kind != Kind.STORE:
            is_old_tainted = is_faulty != 0 or _is_tainted(shadow, op.width, size)
            is_read_tainted = is_old_tainted or race or _is_in_doubt(m, t, index, lane)
            loaded |= (is_read_tainted != 0) << lane
        if op.kind != Kind.LOAD and shadow:
            is_new_tainted = is_old_tainted or is_faulty or (given >> lane) & 1 or race == Race.BETWEEN_WRITES
            for element in range(size // op.width):
                poke(shadow + element * op.width, op.width, -(is_new_tainted != 0))
            if is_faulty:
                _skip(m, t, 1 << lane, t.writes[pc_of(m, op)])
    _set_results(registers, op, lanes, loaded)


@inlined
def _shadow(m: Machine, t: Taint, index: int, lane: int, offset: int) -> int:
    """The address of the taint of a byte, or 0 for memory that never changes."""
    region = m.regions[index]
    if region.arena:
        return t.regions[index].shadow + offset if t.regions[index].shadow else 0
    if region.start >> SPACE_SHIFT == Space.SHARED:
        return t.shared + m.shared_size * owner_slot(m, region) + region.base + offset
    return t.local + t.local_size * _warp_number(m) + region.base + region.lane_stride * lane + offset


@inlined
def _is_tainted(shadow: int, width: int, size: int) -> bool:
    bits = 0
    for element in range(size // width if shadow else 0):
        bits |= peek(shadow + element * width, width)
    return bits != 0


@inlined
def _race_at(m: Machine, t: Taint, index: int, offset: int, size: int) -> int:
    race = t.regions[own_region(m, index)].race
    for byte in range(size if race else 0):
        if t.raced_bytes[race_sighting(m, index, offset + byte)]:
            return race
    return Race.NONE


@inlined
def _is_in_doubt(m: Machine, t: Taint, index: int, lane: int) -> bool:
    """Whether a write that a load should have seen may be missing."""
    block = t.blocks[m.resident_turn]
    stores = t.regions[index].stores
    if stores == WRITES_SHARED:
        return block.is_out_of_step != 0 or block.skipped & stores != 0
    if block.is_out_of_step and stores > WRITES_SHARED and t.all_writes & (stores | stores << GLOBAL_BITS):
        return True
    own = _skipped_by(m, t)[lane] if block.skipped else 0
    sums = stores << GLOBAL_BITS if stores > WRITES_SHARED else 0
    return (own | t.skipped_earlier) & stores != 0 or (t.skipped | t.skipped_earlier) & sums != 0
