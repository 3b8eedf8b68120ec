"""Finds the region that each lane's address points to. An out-of-bounds access is reported and skipped."""

from kbench.core.faults import FaultKind, Space
from kbench.emulator.checkers.claims import claim
from kbench.emulator.checkers.dependencies import note_writers
from kbench.emulator.checkers.lifetimes import visit_peer
from kbench.emulator.checkers.races import begin_access
from kbench.emulator.checkers.read_log import before_write
from kbench.emulator.checkers.undefined import consumed, make_origin, require_defined
from kbench.emulator.machine.cells import truncated
from kbench.emulator.machine.gaps import lanes_in_gaps
from kbench.emulator.machine.pages import touch_places
from kbench.emulator.machine.transfers import is_atomic_load, load, read_modify_write, store
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.primitives import lowest_bit, set_bits
from kbench.emulator.native.values import S64, U32
from kbench.emulator.state.clusters import owner_of
from kbench.emulator.state.code import (
    ALL_LANES,
    SPACE_SHIFT,
    WINDOW_SHIFT,
    Flag,
    Kind,
    Op,
    ResultUse,
    lengthened,
)
from kbench.emulator.state.faults import NO_REGION, report, stop, thread_of
from kbench.emulator.state.lanes import (
    add_ramp,
    apply_to_lanes,
    lanes_differing,
    lanes_off_ramp,
    lanes_outside,
    narrow_to_words,
    set_words,
    widen_and_add,
)
from kbench.emulator.state.memory import Arena, Region
from kbench.emulator.state.regions import region_index
from kbench.emulator.state.registers import (
    place_of,
    set_undefined,
    write,
)
from kbench.emulator.state.seniority import become_senior, give_up
from kbench.emulator.state.structs import Machine, Status

ACCESS_FUEL = 4


@inlined
def arena_of(m: Machine, region: Region) -> Arena:
    if region.arena:
        return region.arena
    return owner_of(m, region).shared if region.start >> SPACE_SHIFT == Space.SHARED else m.warp.local


@inlined
def access_size(op: Op) -> int:
    if op.kind == Kind.LOAD:
        return op.width * op.results
    return op.width * (op.sources - 1) if op.kind == Kind.STORE else op.width


@native
def compute_addresses(m: Machine, op: Op) -> None:
    """Fill `m.addresses` with each lane's generic address."""
    register = op.operands[op.results]
    addresses = m.addresses
    if register & 1:
        widen_and_add(addresses, place_of(m.warp.registers, register), S64, op.offset)
    else:
        widen_and_add(addresses, place_of(m.warp.registers, register), U32, op.offset)
    if op.flags & Flag.SHORT_ADDRESS:
        apply_to_lanes(lengthened, addresses)


@out_of_line
def access(m: Machine, op: Op, lanes: int, site: int, result_use: int) -> None:
    compute_addresses(m, op)
    register = op.operands[op.results]
    for lane in set_bits(require_defined(m, op, register, lanes, site)):
        lanes &= ~(1 << lane)
        _poison_results(m, op, lane, consumed(m, register, lane, site))
    while lanes and not m.status:
        served = _access_region(m, op, lanes, site, result_use)
        m.fuel -= ACCESS_FUEL if served else 0
        lanes &= ~served
    if lanes:
        m.unserved_lanes = lanes
        m.unserved_op = op
        m.unserved_use = result_use
        m.status_site = site


@inlined
def _access_region(m: Machine, op: Op, lanes: int, site: int, result_use: int) -> int:
    """Perform the access for the lanes that point into the first lane's region, and return their mask."""
    addresses = m.addresses
    first = lowest_bit(lanes)
    index = region_index(m, addresses[first])
    if index == NO_REGION:
        _out_of_bounds(m, op, 1 << first, index, site)
        only_first: int = 1 << first
        return only_first
    region = m.regions[index]
    size = access_size(op)
    start = region.start
    stray = lanes & lanes_outside(addresses, start, start + region.size - size)
    group: int = lanes & ~lanes_differing(addresses, start, -1 << WINDOW_SHIFT) if stray else lanes
    if region.views:
        stray |= lanes_in_gaps(m, op, region, group & ~stray, size)
    add_ramp(m.places, addresses, region.base - start, region.lane_stride)
    arena = arena_of(m, region)
    if op.kind != Kind.LOAD and group & ~stray and _must_wait(m, arena, index, group & ~stray, size):
        return 0
    if group & ~stray & lanes_differing(addresses, 0, size - 1):
        check_alignment(m, group & ~stray, size, site)
    if group & stray:
        _out_of_bounds(m, op, group & stray, index, site)
    if not region.arena and (op.flags & Flag.GLOBAL_ONLY or (op.kind == Kind.ATOMIC and region.lane_stride)):
        for lane in set_bits(group & ~stray):
            report_address(m, FaultKind.WRONG_SPACE, lane, index, site)
    if not region.lane_stride:
        set_words(m.warp.last_access, group, site)
    if group & ~stray:
        begin_access(m, op, arena, index, start >> SPACE_SHIFT == Space.SHARED, site)
        m.access.is_run = group & ~stray & ~lanes_off_ramp(m.places, m.places[0], size) == ALL_LANES
        if region.peer:
            visit_peer(m, op, region, group & ~stray)
        if arena.pages and not _prepare_global(m, op, group & ~stray, size, result_use):
            return group
        if m.access.is_private:
            narrow_to_words(m.word_places, m.places)
            if op.kind != Kind.LOAD:
                before_write(m, op, group & ~stray, size)
        if op.kind == Kind.LOAD:
            load(m, op, group & ~stray, result_use)
        elif not arena.writable:
            for lane in set_bits(group & ~stray):
                report_address(m, FaultKind.READ_ONLY, lane, index, site)
        elif op.kind == Kind.STORE:
            store(m, op, group & ~stray)
        else:
            read_modify_write(m, op, group & ~stray, result_use)
    return group


@out_of_line
def check_alignment(m: Machine, lanes: int, size: int, site: int) -> None:
    for lane in set_bits(lanes):
        address = m.addresses[lane]
        index = region_index(m, address)
        # A debug build packs its stack frame, whereas an optimised one aligns each local array as needed. So
        # an offset that is aligned within the array is accepted too.
        start = m.regions[index].start if index != NO_REGION and m.regions[index].lane_stride else 0
        if address & (size - 1) and (address - start) & (size - 1):
            report_address(m, FaultKind.MISALIGNED, lane, index, site)


@native
def report_address(m: Machine, kind: int, lane: int, index: int, site: int) -> int:
    offset = m.addresses[lane] - (0 if index == NO_REGION else m.regions[index].start)
    return report(m, kind, site, index, thread_of(m, lane), offset)


@out_of_line
def _out_of_bounds(m: Machine, op: Op, lanes: int, index: int, site: int) -> None:
    for lane in set_bits(lanes):
        slot = report_address(m, FaultKind.OUT_OF_BOUNDS, lane, index, site)
        _poison_results(m, op, lane, make_origin(slot, thread_of(m, lane), 0))


@out_of_line
def _poison_results(m: Machine, op: Op, lane: int, origin: int) -> None:
    for result in range(op.results):
        write(m.warp.registers, op.operands[result], lane, truncated(-1, op.width))
        set_undefined(m.warp, op.operands[result], lane, -1, origin)


@out_of_line
def _prepare_global(m: Machine, op: Op, lanes: int, size: int, result_use: int) -> bool:
    """Fill the pages that an access touches, and note which other blocks it depends on.

    False if a crew has given up.
    """
    arena = m.access.arena
    if m.crew and not _is_in_order(m, op, lanes, size, result_use):
        give_up(m)
        return False
    touch_places(m, arena, lanes, size)
    if op.kind == Kind.STORE:
        return True
    only_adds = op.kind == Kind.ATOMIC and result_use == ResultUse.DROPPED
    note_writers(m, lanes, max(size >> arena.granule_shift, 1), only_adds)
    is_exchange = not only_adds if op.kind == Kind.ATOMIC else is_atomic_load(op, result_use)
    if is_exchange and not m.exchange_site:
        m.exchange_site = m.access.site
    return True


@inlined
def _is_in_order(m: Machine, op: Op, lanes: int, size: int, result_use: int) -> bool:
    """Wait, if need be, until an access to global memory finds what it would on a single machine."""
    is_load = op.kind == Kind.LOAD
    is_strong = op.kind == Kind.ATOMIC or op.flags & (Flag.STRONG | Flag.VOLATILE) != 0
    is_ordered = is_atomic_load(op, result_use) if is_load else is_strong
    if is_ordered and not (m.crew.may_exchange and become_senior(m)):
        return False
    return is_load if m.access.arena.is_frozen else claim(m, m.access.arena, lanes, size)


@inlined
def _must_wait(m: Machine, arena: Arena, region: int, lanes: int, size: int) -> bool:
    """Pause the machine if Python must first add shadow memory or shrink the granules for this write."""
    granule = 1 << arena.granule_shift
    if not arena.writable and m.regions[region].start >> SPACE_SHIFT == Space.GLOBAL:
        stop(m, Status.NEEDS_WRITABLE)
    elif arena.writes and (size < granule or lanes & lanes_differing(m.places, 0, granule - 1)):
        for lane in set_bits(lanes):
            size |= m.places[lane]
        m.status_width = size & -size
        stop(m, Status.NEEDS_FINER)
    else:
        return False
    m.status_region = region
    return True
