"""Tracks undefined bits through registers, and reports their origin when the kernel depends on them.

Loading or copying an undefined value is not an error. Each one carries an origin, which packs the thread, the
offset that was read, and the fault slot of the load or computation that first consumed it. That fault is only
counted when the value decides a branch or an address, or is left in an output. A register that nothing has
consumed yet has no fault slot, and its origin is its own number.
"""

from kbench.core.faults import FaultKind
from kbench.emulator.isa.semantics import Flow
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of
from kbench.emulator.native.primitives import call_address, lowest_bit, set_bits
from kbench.emulator.state.code import ALL_LANES, Flag, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, thread_of
from kbench.emulator.state.registers import (
    define,
    origin_of,
    read,
    set_undefined,
    undefined_bits,
    undefined_lanes,
    write,
)
from kbench.emulator.state.seniority import become_senior
from kbench.emulator.state.structs import Machine, Warp

ORIGIN_SLOT_SHIFT = 46
ORIGIN_THREAD_SHIFT = 36
ORIGIN_OFFSET_MASK = (1 << ORIGIN_THREAD_SHIFT) - 1

_NO_SOURCE = -1
_EVERY_SOURCE = -2


def make_origin(slot: int, thread: int, offset: int) -> int:
    return (slot << ORIGIN_SLOT_SHIFT) | (thread << ORIGIN_THREAD_SHIFT) | (offset & ORIGIN_OFFSET_MASK)


def origin_thread(origin: int) -> int:
    return (origin >> ORIGIN_THREAD_SHIFT) & 1023


@native
def consumed(m: Machine, register: int, lane: int, site: int) -> int:
    """The origin of an undefined register that `site` computes with. It gets a fault slot if needed."""
    origin = origin_of(m.warp, register, lane)
    if origin >> ORIGIN_SLOT_SHIFT:
        return origin
    return make_origin(
        fault_slot(m, FaultKind.UNDEFINED_REGISTER, site, NO_REGION, 0), thread_of(m, lane), origin
    )


@out_of_line
def report_dependence(m: Machine, op: Op, register: int, lanes: int, site: int) -> None:
    """Report that `register`, which is undefined in `lanes`, decides a branch or an address."""
    for lane in set_bits(lanes):
        origin = consumed(m, register, lane, site)
        if op.flags & Flag.LIBRARY:
            # A branch inside a library function such as `tanhf` matters only if the function's result is
            # used.
            m.warp.tainted[lane] = origin
            m.warp.tainted_lanes |= 1 << lane
        else:
            _blame(m, origin, site)


@native
def _blame(m: Machine, origin: int, site: int) -> None:
    fault = m.faults[origin >> ORIGIN_SLOT_SHIFT]
    if fault.kind == FaultKind.OUT_OF_BOUNDS:
        if not fault.detail and become_senior(m) and not fault.detail:
            fault.detail = site
    elif count_fault(m, fault, origin_thread(origin), origin & ORIGIN_OFFSET_MASK):
        fault.detail = site


@inlined
def require_defined(m: Machine, op: Op, register: int, lanes: int, site: int) -> int:
    """Report the lanes in which `register` is undefined, and return their mask."""
    spoiled = undefined_lanes(m.warp, register) & lanes
    if spoiled:
        report_dependence(m, op, register, spoiled, site)
    return spoiled


@native
def undefine(warp: Warp, register: int, lanes: int) -> None:
    for lane in set_bits(lanes):
        write(warp.registers, register, lane, -1)
        set_undefined(warp, register, lane, -1, register)


@native
def absorb(m: Machine, op: Op, lanes: int, site: int) -> None:
    warp = m.warp
    for lane in set_bits(lanes & warp.tainted_lanes):
        if op.results:
            set_undefined(warp, op.operands[0], lane, -1, warp.tainted[lane])
        else:
            _blame(m, warp.tainted[lane], site)
    warp.tainted_lanes &= ~lanes


@inlined
def propagate(m: Machine, op: Op, lanes: int, site: int) -> None:
    """Work out the undefined bits of a computation's results. Call it before they overwrite any source."""
    warp = m.warp
    touched = 0
    for source in range(op.results, op.results + op.sources):
        touched |= warp.undefined_lanes[op.operands[source] >> 1]
    touched &= lanes
    if touched:
        _propagate_lanes(m, op, lanes if op.flow == Flow.WARP else touched, site)
        if op.flow == Flow.WARP:
            return
    for result in range(op.results):
        define(warp, op.operands[result], lanes & ~touched)


@out_of_line
def _propagate_lanes(m: Machine, op: Op, lanes: int, site: int) -> None:
    warp = m.warp
    m.fuel -= (256 if op.flow == Flow.WARP else 8) * op.sources
    if op.flow == Flow.COPY:
        for lane in set_bits(lanes):
            bits = undefined_bits(warp, op.operands[1], lane)
            set_undefined(warp, op.operands[0], lane, bits, origin_of(warp, op.operands[1], lane))
        return
    for result in range(op.results):
        for lane in set_bits(lanes):
            m.scratch_bits[result * 32 + lane] = 0
    if op.flow == Flow.BITS:
        _by_trial(m, op, lanes, site)
    elif op.flow == Flow.WARP:
        _across_lanes(m, op, site)
    else:
        _by_rule(m, op, lanes, site)
    for result in range(op.results):
        for lane in set_bits(lanes):
            place = result * 32 + lane
            set_undefined(warp, op.operands[result], lane, m.scratch_bits[place], m.scratch_origins[place])


@native
def _mark_undefined(
    m: Machine, result: int, lane: int, bits: int, source: int, source_lane: int, site: int
) -> None:
    place = result * 32 + lane
    if bits and not m.scratch_bits[place]:
        m.scratch_origins[place] = consumed(m, source, source_lane, site)
    m.scratch_bits[place] |= bits


@native
def _by_rule(m: Machine, op: Op, lanes: int, site: int) -> None:
    for index in range(op.sources):
        source = op.operands[op.results + index]
        for lane in set_bits(undefined_lanes(m.warp, source) & lanes):
            bits = undefined_bits(m.warp, source, lane)
            low = 0xFFFF if bits & 0xFFFF else 0
            high = 0xFFFF0000 if bits & 0xFFFF0000 else 0
            for result in range(op.results):
                spoiled = -1
                if op.flow == Flow.PAIR:
                    half = 4 * op.width
                    spoiled = ((1 << half) - 1) << (half if index == 0 else 0)
                elif op.flow == Flow.HALVES:
                    spoiled = low | high if op.results == 1 else -((high if result else low) != 0)
                elif op.flow == Flow.UPWARDS:
                    spoiled = bits | -bits
                _mark_undefined(m, result, lane, spoiled, source, lane, site)


@native
def _scratch_like(m: Machine, op: Op) -> None:
    for index in range(op.results + op.sources):
        m.scratch_operands[index] = 4 * index + (op.operands[index] & 1)


@native
def _compute_trial(m: Machine, op: Op, lanes: int, ones: int) -> None:
    """Compute into scratch registers, with undefined bits as 1 in source `ones` and as 0 in the others."""
    for index in range(op.sources):
        source = op.operands[op.results + index]
        for lane in set_bits(lanes):
            bits = undefined_bits(m.warp, source, lane)
            value = read(m.warp.registers, source, lane) & ~bits
            if ones in (index, _EVERY_SOURCE):
                value |= bits
            write(m.scratch_registers, m.scratch_operands[op.results + index], lane, value)
    call_address(op.handler, m.scratch_registers, address_of(m.scratch_operands), lanes)


@native
def _by_trial(m: Machine, op: Op, lanes: int, site: int) -> None:
    _scratch_like(m, op)
    _compute_trial(m, op, lanes, _NO_SOURCE)
    baseline = 16 * 32
    for result in range(op.results):
        for lane in set_bits(lanes):
            value = read(m.scratch_registers, m.scratch_operands[result], lane)
            m.scratch_bits[baseline + result * 32 + lane] = value
    # First flip each source's undefined bits alone, to find which source is the cause. Then flip all at once,
    # for results that change only if two sources do, as with `and`.
    for trial in range(2 * op.sources):
        index = trial % op.sources
        source = op.operands[op.results + index]
        spoiled = undefined_lanes(m.warp, source) & lanes
        if not spoiled:
            continue
        _compute_trial(m, op, spoiled, index if trial < op.sources else _EVERY_SOURCE)
        for result in range(op.results):
            for lane in set_bits(spoiled):
                value = read(m.scratch_registers, m.scratch_operands[result], lane)
                changed = value ^ m.scratch_bits[baseline + result * 32 + lane]
                _mark_undefined(
                    m, result, lane, -1 if (op.steering >> index) & 1 else changed, source, lane, site
                )


@native
def _across_lanes(m: Machine, op: Op, site: int) -> None:
    _scratch_like(m, op)
    for index in range(op.results, op.results + op.sources - 1):
        for lane in range(32):
            write(m.scratch_registers, m.scratch_operands[index], lane, 0)
    for index in range(op.results, op.results + op.sources - 1):
        source = op.operands[index]
        spoiled = undefined_lanes(m.warp, source)
        if not spoiled:
            continue
        for lane in set_bits(spoiled):
            write(m.scratch_registers, m.scratch_operands[index], lane, undefined_bits(m.warp, source, lane))
        call_address(op.spread, m.scratch_registers, address_of(m.scratch_operands), ALL_LANES)
        for result in range(op.results):
            for lane in range(32):
                bits = read(m.scratch_registers, m.scratch_operands[result], lane)
                _mark_undefined(
                    m,
                    result,
                    lane,
                    bits,
                    source,
                    lane if (spoiled >> lane) & 1 else lowest_bit(spoiled),
                    site,
                )
