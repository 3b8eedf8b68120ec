"""Moves values between registers and one region, for lanes whose `Machine.places` are known to lie in it."""

from kbench.emulator.checkers.agents import act_as_engine, check_engine_reads, stamp_engine_writes
from kbench.emulator.checkers.aliasing import check_routes
from kbench.emulator.checkers.atomics import check_read_modify_write, check_strong_load, check_strong_store
from kbench.emulator.checkers.plain_accesses import check_reads, stamp_plain_writes
from kbench.emulator.checkers.races import check_write, granule_of
from kbench.emulator.checkers.read_log import log_read
from kbench.emulator.checkers.releases import begin_release
from kbench.emulator.checkers.undefined import consumed
from kbench.emulator.machine.cells import origin_in_memory, peek, poke, store_undefined, truncated
from kbench.emulator.machine.copies import make_room_for_copies, note_copy
from kbench.emulator.machine.runs import fills_register, load_run, store_run
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of
from kbench.emulator.native.primitives import call_address, lowest_bit, set_bits
from kbench.emulator.state.code import ALL_LANES, Flag, Mode, Op, ResultUse
from kbench.emulator.state.faults import thread_of
from kbench.emulator.state.registers import (
    define,
    read,
    set_undefined,
    undefined_bits,
    undefined_lanes,
    write,
)
from kbench.emulator.state.structs import Machine


@inlined
def _sign_extended(value: int, width: int) -> int:
    spare = 64 - 8 * width
    return (value << spare) >> spare


@inlined
def is_atomic_load(op: Op, result_use: int) -> bool:
    """A volatile load that polls a flag, or peeks at a value, counts as one."""
    is_steering = result_use in (ResultUse.POLLED, ResultUse.PEEKED)
    return op.flags & Flag.STRONG != 0 or (op.flags & Flag.VOLATILE != 0 and is_steering)


@out_of_line
def load(m: Machine, op: Op, lanes: int, result_use: int) -> None:
    arena = m.access.arena
    for element in range(op.results):
        register = op.operands[element]
        skip = element * op.width
        # Pass the common widths as constants, so that each gets its own specialised loop.
        if m.access.is_run and op.results == 1 and fills_register(op, register):
            any_undefined = load_run(m, op.width, register)
        elif op.width == 4 and not register & 1:
            any_undefined = _load_element(m, lanes, skip, 4, register & ~1, False)
        elif op.width == 8 and register & 1:
            any_undefined = _load_element(m, lanes, skip, 8, register | 1, False)
        else:
            any_undefined = _load_element(m, lanes, skip, op.width, register, op.flags & Flag.SIGNED != 0)
        define(m.warp, register, lanes)
        if any_undefined:
            _load_undefined(m, op, lanes, skip, register)
    if not arena.writes:
        return
    if op.target:
        lanes = _without_replicas(m, lanes, op.target)
    if arena.routes:
        check_routes(m, lanes, op.width * op.results, False)
    if not op.flags & Flag.ENGINE and is_atomic_load(op, result_use):
        for lane in set_bits(lanes):
            check_strong_load(m, op, lane, peek(arena.data + m.places[lane], op.width), result_use)
    elif arena.is_frozen:
        return
    elif op.flags & Flag.ENGINE:
        check_engine_reads(m, lanes, op.width * op.results)
    elif not (m.access.is_private and log_read(m, lanes, op.width * op.results, m.access.site)):
        check_reads(m, lanes, op.width * op.results)


@out_of_line
def _without_replicas(m: Machine, lanes: int, replica_bits: int) -> int:
    kept = 0
    for lane in set_bits(lanes):
        if not thread_of(m, lane) & replica_bits:
            kept |= 1 << lane
    return kept


@inlined
def _load_element(m: Machine, lanes: int, skip: int, width: int, register: int, signed: bool) -> int:
    """Returns the undefined bits of all lanes together."""
    registers = m.warp.registers
    places = m.places
    data = m.access.arena.data + skip
    undefined = m.access.arena.undefined
    bits = 0
    if lanes == ALL_LANES and not signed:  # LLVM unrolls this loop.
        shadow = undefined + skip if undefined else data
        for lane in range(32):
            place = places[lane]
            bits |= peek(shadow + place, width)
            write(registers, register, lane, peek(data + place, width))
        return bits if undefined else 0
    for lane in set_bits(lanes):
        place = places[lane]
        value = peek(data + place, width)
        if undefined:
            bits |= peek(undefined + skip + place, width)
        write(registers, register, lane, _sign_extended(value, width) if signed else value)
    return bits


@out_of_line
def _load_undefined(m: Machine, op: Op, lanes: int, skip: int, register: int) -> None:
    for lane in set_bits(lanes):
        place = m.places[lane] + skip
        bits = peek(m.access.arena.undefined + place, op.width)
        if bits:
            origin = origin_in_memory(m, lane, place + lowest_bit(bits) // 8)
            extended = _sign_extended(bits, op.width) if op.flags & Flag.SIGNED else bits
            set_undefined(m.warp, register, lane, extended, origin)


@inlined
def _begin_write(m: Machine, op: Op, lanes: int, size: int) -> None:
    if m.access.arena.routes:
        check_routes(m, lanes, size, True)
    if op.flags & Flag.RELEASES:
        begin_release(m, lanes)


@out_of_line
def store(m: Machine, op: Op, lanes: int) -> None:
    arena = m.access.arena
    size = op.width * (op.sources - 1)
    contested = 0
    if arena.writes:
        _begin_write(m, op, lanes, size)
        if op.flags & (Flag.STRONG | Flag.VOLATILE):
            contested = lanes
        elif op.flags & Flag.ENGINE:
            contested = stamp_engine_writes(m, lanes, size)
        else:
            contested = stamp_plain_writes(m, lanes, size)
    changes = 0
    for element in range(op.sources - 1):
        register = op.operands[1 + element]
        if m.access.is_run and op.sources == 2 and not contested and fills_register(op, register):
            changes |= store_run(m, op.width, register)
        elif op.width == 4 and not register & 1:
            changes |= _store_element(m, lanes & ~contested, element * 4, 4, register & ~1, -1)
        elif op.width == 8 and register & 1:
            changes |= _store_element(m, lanes & ~contested, element * 8, 8, register | 1, -1)
        else:
            changes |= _store_element(m, lanes & ~contested, element * op.width, op.width, register, -1)
    if arena.writes:
        m.changes += changes != 0
    for lane in set_bits(contested):
        _store_contested(m, op, lane, size)
    if m.warp.undefined_count:
        _store_undefined(m, op, lanes)
    if op.flags & Flag.ASYNC and m.access.is_shared:
        make_room_for_copies(m, m.warp)
        for lane in set_bits(lanes):
            note_copy(m, lane, m.places[lane], size)


@inlined
def _store_element(m: Machine, lanes: int, skip: int, width: int, register: int, known: int) -> int:
    """Returns the bits that changed in any lane.

    Overwriting an undefined bit counts only if it is in `known`.
    """
    registers = m.warp.registers
    places = m.places
    data = m.access.arena.data + skip
    undefined = m.access.arena.undefined + skip
    changes = 0
    for lane in set_bits(lanes):
        place = places[lane]
        value = truncated(read(registers, register, lane), width)
        changes |= (peek(data + place, width) ^ value) | (peek(undefined + place, width) & known)
        poke(data + place, width, value)
        poke(undefined + place, width, 0)
    return changes


@out_of_line
def _store_contested(m: Machine, op: Op, lane: int, size: int) -> None:
    changes = 0
    for element in range(op.sources - 1):
        register = op.operands[1 + element]
        # Ignore undefined bits, so that an earlier fault does not turn stores of the same value into a race.
        known = ~undefined_bits(m.warp, register, lane)
        changes |= _store_element(m, 1 << lane, element * op.width, op.width, register, known)
    m.changes += changes != 0
    if op.flags & (Flag.STRONG | Flag.VOLATILE):
        check_strong_store(m, op, lane, changes != 0)
    else:
        if op.flags & Flag.ENGINE:
            act_as_engine(m, lane)
        for part in range(size >> m.access.arena.granule_shift):
            check_write(m, granule_of(m, lane, part), lane, changes != 0)


@native
def _store_undefined(m: Machine, op: Op, lanes: int) -> None:
    for element in range(op.sources - 1):
        register = op.operands[1 + element]
        for lane in set_bits(undefined_lanes(m.warp, register) & lanes):
            origin = consumed(m, register, lane, m.access.site)
            bits = undefined_bits(m.warp, register, lane)
            store_undefined(m, m.places[lane] + element * op.width, op.width, bits, origin)


@out_of_line
def read_modify_write(m: Machine, op: Op, lanes: int, result_use: int) -> None:
    """Perform an atomic. The handler takes the new value, the old value, and the atomic's operands."""
    arena = m.access.arena
    warp = m.warp
    scratch = m.scratch_registers
    operands = m.scratch_operands
    for index in range(op.sources + 1):
        operands[index] = 4 * index + (op.width == 8)
    _begin_write(m, op, lanes, op.width)
    for lane in set_bits(lanes):
        place = m.places[lane]
        old = peek(arena.data + place, op.width)
        old_origin = origin_in_memory(m, lane, place) if peek(arena.undefined + place, op.width) else 0
        origin = 0 if op.mode == Mode.EXCH else old_origin
        write(scratch, operands[1], 0, old)
        for source in range(1, op.sources):
            register = op.operands[op.results + source]
            write(scratch, operands[1 + source], 0, read(warp.registers, register, lane))
            if not origin and truncated(undefined_bits(warp, register, lane), op.width):
                origin = consumed(m, register, lane, m.access.site)
        call_address(op.handler, scratch, address_of(operands), 1)
        new = truncated(read(scratch, operands[0], 0), op.width)
        poke(arena.data + place, op.width, new)
        poke(arena.undefined + place, op.width, 0)
        if origin:
            store_undefined(m, place, op.width, -1, origin)
        if op.results:
            write(warp.registers, op.operands[0], lane, old)
            set_undefined(warp, op.operands[0], lane, -(old_origin != 0), old_origin)
        m.changes += new != old
        if arena.writes:
            check_read_modify_write(m, op, lane, old, new, result_use)
