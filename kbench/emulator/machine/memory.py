"""Loads, stores and atomics. An access outside its region is reported and never performed."""

from kbench.emulator.machine.code import (
    REGIONS_PER_SPACE,
    SPACE_SHIFT,
    WINDOW_SHIFT,
    Fate,
    Flag,
    Kind,
    Mode,
    Op,
    Space,
    lengthened,
)
from kbench.emulator.machine.copies import make_room_for_copies, note_copy
from kbench.emulator.machine.faults import NO_REGION, fault_slot, report, stop, thread_of
from kbench.emulator.machine.races import (
    Use,
    begin_access,
    check_atomic_read,
    check_atomic_write,
    check_read,
    check_write,
)
from kbench.emulator.machine.registers import (
    define,
    place_of,
    read,
    set_undefined,
    undefined_bits,
    undefined_lanes,
    write,
)
from kbench.emulator.machine.state import Arena, FaultKind, Machine, Region, Status
from kbench.emulator.machine.undefined import consumed, make_origin, require_defined
from kbench.emulator.native.functions import inlined, native, rare
from kbench.emulator.native.pointers import Array, Byte, Half, Word, address_of, at
from kbench.emulator.native.primitives import call_address, fill_bytes, lowest_bit, set_bits, shift_in_zeros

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
def _truncated(value: int, width: int) -> int:
    mask: int = shift_in_zeros(-1, 64 - 8 * width)
    return value & mask


@inlined
def _extended(op: Op, value: int, width: int) -> int:
    spare = 64 - 8 * width
    return (value << spare) >> spare if op.flags & Flag.SIGNED else value


@native
def region_index(m: Machine, address: int) -> int:
    space: int = shift_in_zeros(address, SPACE_SHIFT)
    if space > Space.LOCAL:
        return NO_REGION
    index = m.first_region[space] + ((address >> WINDOW_SHIFT) & (REGIONS_PER_SPACE - 1))
    return index if index < m.first_region[space + 1] else NO_REGION


@inlined
def arena_of(m: Machine, region: Region) -> Arena:
    if region.arena:
        return region.arena
    return m.block.shared if region.start >> SPACE_SHIFT == Space.SHARED else m.warp.local


@inlined
def access_size(op: Op) -> int:
    if op.kind == Kind.LOAD:
        return op.width * op.results
    return op.width * (op.sources - 1) if op.kind == Kind.STORE else op.width


@native
def compute_addresses(m: Machine, op: Op) -> None:
    """Fill `m.addresses` with each lane's generic address."""
    register = op.operands[op.results]
    registers = m.warp.registers
    addresses = m.addresses
    offset = op.offset
    if op.flags & Flag.SHORT_ADDRESS:
        for lane in range(32):
            addresses[lane] = lengthened(read(registers, register, lane) + offset)
    elif register & 1:
        values = at(Array[int], place_of(registers, register))
        for lane in range(32):
            addresses[lane] = values[lane] + offset
    else:
        for lane in range(32):
            addresses[lane] = read(registers, register, lane) + offset


@native
def access(m: Machine, op: Op, lanes: int, site: int, fate: int) -> None:
    compute_addresses(m, op)
    register = op.operands[op.results]
    for lane in set_bits(require_defined(m, op, register, lanes, site)):
        lanes &= ~(1 << lane)
        _poison_results(m, op, lane, consumed(m, register, lane, site))
    while lanes and not m.status:
        lanes &= ~_access_region(m, op, lanes, site, fate)


@inlined
def _access_region(m: Machine, op: Op, lanes: int, site: int, fate: int) -> int:
    """Serve the lanes that point into the same region as the first does, and return them."""
    addresses = m.addresses
    places = m.places
    first = lowest_bit(lanes)
    index = region_index(m, addresses[first])
    if index == NO_REGION:
        _stray(m, op, 1 << first, index, site)
        only_first: int = 1 << first
        return only_first
    region = m.regions[index]
    size = access_size(op)
    start = region.start
    last = region.size - size
    base = region.base
    stride = region.lane_stride
    inside = 0
    stray = 0
    low_bits = 0
    for lane in range(32):
        offset = addresses[lane] - start
        inside |= ((addresses[lane] ^ start) >> WINDOW_SHIFT == 0) << lane
        stray |= ((offset < 0) | (offset > last)) << lane
        low_bits |= addresses[lane] & -((lanes >> lane) & 1)
        places[lane] = base + stride * lane + offset
    group = lanes & inside
    if low_bits & (size - 1):
        check_alignment(m, group & ~stray, size, site)
    if group & stray:
        _stray(m, op, group & stray, index, site)
    if not stride:
        last_access = m.warp.last_access
        for lane in range(32):
            last_access[lane] = site if (group >> lane) & 1 else last_access[lane]
    if group & ~stray:
        begin_access(m, op, arena_of(m, region), index, start >> SPACE_SHIFT == Space.SHARED, site)
        if op.kind == Kind.LOAD:
            _load(m, op, group & ~stray, fate)
        elif _may_write(m, op, group & ~stray):
            if op.kind == Kind.STORE:
                _store(m, op, group & ~stray)
            else:
                _atomic(m, op, group & ~stray, fate)
    return group


@rare
def check_alignment(m: Machine, lanes: int, size: int, site: int) -> None:
    for lane in set_bits(lanes):
        if m.addresses[lane] & (size - 1):
            _report_address(m, FaultKind.MISALIGNED, lane, region_index(m, m.addresses[lane]), site)


@native
def _report_address(m: Machine, kind: int, lane: int, index: int, site: int) -> int:
    offset = m.addresses[lane] - (0 if index == NO_REGION else m.regions[index].start)
    return report(m, kind, site, index, thread_of(m, lane), offset)


@rare
def _stray(m: Machine, op: Op, lanes: int, index: int, site: int) -> None:
    for lane in set_bits(lanes):
        slot = _report_address(m, FaultKind.OUT_OF_BOUNDS, lane, index, site)
        _poison_results(m, op, lane, make_origin(slot, thread_of(m, lane), 0))


@rare
def _poison_results(m: Machine, op: Op, lane: int, origin: int) -> None:
    for result in range(op.results):
        write(m.warp.registers, op.operands[result], lane, _truncated(-1, op.width))
        set_undefined(m.warp, op.operands[result], lane, -1, origin)


@inlined
def _may_write(m: Machine, op: Op, lanes: int) -> bool:
    """Hands control back if the arena was set up on a guess that this write proves wrong."""
    arena = m.access.arena
    region = m.regions[m.access.region]
    m.status_region = m.access.region
    if not arena.writable:
        if region.start >> SPACE_SHIFT == Space.GLOBAL:
            stop(m, Status.NEEDS_WRITABLE)
        else:
            for lane in set_bits(lanes):
                _report_address(m, FaultKind.READ_ONLY, lane, m.access.region, m.access.site)
        return False
    if arena.writes:
        places = m.places
        low_bits = access_size(op)
        for lane in range(32):
            low_bits |= places[lane] & -((lanes >> lane) & 1)
        if low_bits & ((1 << arena.granule_shift) - 1):
            m.status_width = low_bits & -low_bits
            stop(m, Status.NEEDS_FINER)
            return False
    return True


@native
def _load(m: Machine, op: Op, lanes: int, fate: int) -> None:
    arena = m.access.arena
    for element in range(op.results):
        if op.width == 4 and not op.operands[element] & 1:
            _load_element(m, op, lanes, element, 4, op.operands[element] & ~1)
        elif op.width == 8:
            _load_element(m, op, lanes, element, 8, op.operands[element] | 1)
        else:
            _load_element(m, op, lanes, element, op.width, op.operands[element])
    if not arena.writes:
        return
    shift = arena.granule_shift
    size = access_size(op)
    if op.flags & Flag.STRONG or (op.flags & Flag.VOLATILE and fate == Fate.POLLED):
        for lane in set_bits(lanes):
            for granule in range(m.places[lane] >> shift, ((m.places[lane] + size - 1) >> shift) + 1):
                check_atomic_read(m, granule, lane, fate)
        return
    arena.kinds_seen |= 1 << Use.READ
    for lane in set_bits(lanes):
        for granule in range(m.places[lane] >> shift, ((m.places[lane] + size - 1) >> shift) + 1):
            check_read(m, granule, lane)


@inlined
def _load_element(m: Machine, op: Op, lanes: int, element: int, width: int, register: int) -> None:
    arena = m.access.arena
    registers = m.warp.registers
    places = m.places
    data = arena.data + element * width
    extends = op.flags & Flag.SIGNED and width < 4 + 4 * (register & 1)
    for lane in set_bits(lanes):
        value = peek(data + places[lane], width)
        write(registers, register, lane, _extended(op, value, width) if extends else value)
    define(m.warp, register, lanes)
    if arena.undefined:
        undefined = arena.undefined + element * width
        for lane in set_bits(lanes):
            bits = peek(undefined + places[lane], width)
            if bits:
                origin = _origin_in_memory(m, lane, places[lane] + element * width + lowest_bit(bits) // 8)
                set_undefined(m.warp, register, lane, _extended(op, bits, width), origin)


@rare
def _origin_in_memory(m: Machine, lane: int, place: int) -> int:
    access = m.access
    origin = access.arena.origins[place >> access.arena.granule_shift]
    if origin:
        return origin
    region = m.regions[access.region]
    slot = fault_slot(m, FaultKind.UNDEFINED_MEMORY, access.site, access.region, 0)
    return make_origin(slot, thread_of(m, lane), place - region.base - region.lane_stride * lane)


@native
def _store(m: Machine, op: Op, lanes: int) -> None:
    if op.flags & Flag.ASYNC:
        make_room_for_copies(m, m.warp)
    for element in range(op.sources - 1):
        register = op.operands[1 + element]
        if op.width == 4 and not register & 1:
            _store_element(m, op, lanes, element, 4, register & ~1)
        else:
            _store_element(m, op, lanes, element, op.width, register)
        for lane in set_bits(undefined_lanes(m.warp, register) & lanes):
            bits = undefined_bits(m.warp, register, lane)
            _store_undefined(
                m,
                m.places[lane] + element * op.width,
                op.width,
                bits,
                consumed(m, register, lane, m.access.site),
            )
    if op.flags & Flag.ASYNC:
        for lane in set_bits(lanes):
            note_copy(m, lane, m.places[lane], access_size(op))


@inlined
def _store_element(m: Machine, op: Op, lanes: int, element: int, width: int, register: int) -> None:
    arena = m.access.arena
    registers = m.warp.registers
    places = m.places
    data = arena.data
    undefined = arena.undefined
    shift = arena.granule_shift
    is_checked = address_of(arena.writes)
    is_strong = op.flags & (Flag.STRONG | Flag.VOLATILE)
    any_change = False
    for lane in set_bits(lanes):
        place = places[lane] + element * width
        value = _truncated(read(registers, register, lane), width)
        changes = peek(data + place, width) != value
        poke(data + place, width, value)
        if undefined:
            changes |= peek(undefined + place, width) != 0
            poke(undefined + place, width, 0)
        if is_checked:
            any_change |= changes
            for granule in range(place >> shift, ((place + width - 1) >> shift) + 1):
                if is_strong:
                    check_atomic_write(m, op, granule, lane, changes, Fate.DROPPED)
                else:
                    check_write(m, granule, lane, changes)
    m.changes += any_change


@rare
def _store_undefined(m: Machine, place: int, width: int, bits: int, origin: int) -> None:
    arena = m.access.arena
    poke(arena.undefined + place, width, bits)
    arena.has_origins = True
    for byte in range(width):
        if (bits >> (8 * byte)) & 0xFF:
            arena.origins[(place + byte) >> arena.granule_shift] = origin


@native
def _atomic(m: Machine, op: Op, lanes: int, fate: int) -> None:
    """The handler's operands are the new value, the old one, and the instruction's own."""
    arena = m.access.arena
    warp = m.warp
    scratch = m.scratch_registers
    operands = m.scratch_operands
    for index in range(op.sources + 1):
        operands[index] = 4 * index + (op.width == 8)
    for lane in set_bits(lanes):
        place = m.places[lane]
        old = peek(arena.data + place, op.width)
        old_origin = _origin_in_memory(m, lane, place) if peek(arena.undefined + place, op.width) else 0
        origin = 0 if op.mode == Mode.EXCH else old_origin
        write(scratch, operands[1], 0, old)
        for source in range(1, op.sources):
            register = op.operands[op.results + source]
            write(scratch, operands[1 + source], 0, read(warp.registers, register, lane))
            if not origin and _truncated(undefined_bits(warp, register, lane), op.width):
                origin = consumed(m, register, lane, m.access.site)
        call_address(op.handler, scratch, address_of(operands), 1)
        new = _truncated(read(scratch, operands[0], 0), op.width)
        poke(arena.data + place, op.width, new)
        poke(arena.undefined + place, op.width, 0)
        if origin:
            _store_undefined(m, place, op.width, -1, origin)
        if op.results:
            write(warp.registers, op.operands[0], lane, old)
            set_undefined(warp, op.operands[0], lane, -(old_origin != 0), old_origin)
        m.changes += new != old
        if arena.writes:
            for granule in range(place >> arena.granule_shift, (place + op.width) >> arena.granule_shift):
                check_atomic_write(m, op, granule, lane, new != old, fate)


@native
def forget(arena: Arena, place: int, size: int) -> None:
    """Make memory as if nothing had ever written it."""
    fill_bytes(arena.data + place, POISON, size)
    fill_bytes(arena.undefined + place, 0xFF, size)
    if arena.has_origins:
        shift = arena.granule_shift
        fill_bytes(address_of(arena.origins) + 8 * (place >> shift), 0, 8 * (size >> shift))
