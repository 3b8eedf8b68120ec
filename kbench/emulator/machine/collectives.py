"""Warp collectives, at which the lanes of a mask wait for each other even if they have diverged."""

import ctypes

from kbench.core.faults import Absence, FaultKind
from kbench.emulator.checkers.ordering import meet_lanes, sync_lanes
from kbench.emulator.checkers.undefined import consumed, make_origin, propagate, require_defined
from kbench.emulator.machine.observing import CONVERGED, observer_of
from kbench.emulator.machine.paths import op_of, path_of, site_of, split
from kbench.emulator.machine.shuffles import is_plain, shuffle_plainly, shuffle_source
from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.pointers import address_of
from kbench.emulator.native.primitives import call_address, lowest_bit, set_bits
from kbench.emulator.state.code import ALL_LANES, Flag, Kind, Mode, Op
from kbench.emulator.state.faults import NO_REGION, count_fault, fault_slot, report, thread_of
from kbench.emulator.state.lanes import words_above, write_ramp
from kbench.emulator.state.registers import (
    place_of,
    read,
    set_undefined,
    undefined_bits,
    undefined_lanes,
    write,
)
from kbench.emulator.state.structs import Machine, Path, PathState, Warp

# Offsets of the rows in `Machine.lane_values`. Each lane's input is copied there before any result is
# written.
_BITS = 32
_ORIGIN = 64
_PATH_BYTES = ctypes.sizeof(Path)


@native
def arrive_in_warp(m: Machine, path: Path) -> None:
    op = m.ops[path.pc]
    mask = op.operands[op.results + op.sources - 1]
    require_defined(m, op, mask, path.lanes, site_of(m, path))
    if path.lanes == ALL_LANES and not mask & 1 and not observer_of(m) and _names_all(m, mask):
        write_ramp(m.lane_paths, (address_of(path) - address_of(m.warp.paths)) // _PATH_BYTES, 0)
        write_ramp(m.lane_masks, ALL_LANES, 0)
        _perform(m, m.warp, ALL_LANES, True)
        path.pc += 1
        return
    for lane in set_bits(path.lanes):
        named = read(m.warp.registers, mask, lane)
        if not (named >> lane) & 1:
            report(m, FaultKind.NOT_IN_MASK, site_of(m, path), NO_REGION, thread_of(m, lane), named)
    path.state = PathState.MEETING
    run_collectives(m, m.warp, False)


@inlined
def _names_all(m: Machine, mask: int) -> bool:
    lanes: int = words_above(place_of(m.warp.registers, mask), ALL_LANES - 1)
    return lanes == ALL_LANES


@native
def run_collectives(m: Machine, warp: Warp, forced: bool) -> bool:
    """Run each collective whose lanes have all arrived, and return whether any ran.

    With `forced`, run only the first one, even if some of its lanes are missing.
    """
    waiting = 0
    for index in range(warp.path_count):
        path = warp.paths[index]
        if path.state == PathState.MEETING:
            waiting |= path.lanes
            op = m.ops[path.pc]
            mask = op.operands[op.results + op.sources - 1]
            for lane in set_bits(path.lanes):
                m.lane_paths[lane] = index
                m.lane_masks[lane] = read(warp.registers, mask, lane)
    went_on = False
    while waiting and not (forced and went_on):
        first = lowest_bit(waiting)
        members = _members(m, first, waiting)
        waiting &= ~members
        missing = m.lane_masks[first] & warp.live & ~members
        if missing and not forced:
            continue
        _check_members(m, members, missing)
        if observer_of(m):
            call_address(m.observer, m, op_of(m, first), members, CONVERGED)
        _perform(m, warp, members, False)
        for index in range(warp.path_count):
            path = warp.paths[index]
            if path.state == PathState.MEETING and path.lanes & members:
                split(warp, path, path.lanes & members, path.pc + 1)
        went_on = True
    return went_on


@inlined
def _needs_same_instruction(op: Op) -> bool:
    return op.kind in (Kind.CONVERGE, Kind.WARP_COMPUTE)


@native
def _members(m: Machine, first: int, waiting: int) -> int:
    """The waiting lanes that have the same instruction and mask as `first`."""
    op = op_of(m, first)
    members = 0
    for lane in set_bits(waiting):
        if m.lane_masks[lane] == m.lane_masks[first]:
            alike = m.lane_paths[lane] == m.lane_paths[first]
            if not alike and _needs_same_instruction(op):
                alike = site_of(m, path_of(m, lane)) == site_of(m, path_of(m, first))
            elif not alike:
                alike = op_of(m, lane).kind == op.kind and op_of(m, lane).mode == op.mode
            members |= alike << lane
    return members


@inlined
def _check_members(m: Machine, members: int, missing: int) -> None:
    first = lowest_bit(members)
    site = site_of(m, path_of(m, first))
    if _needs_same_instruction(op_of(m, first)):
        if members != ALL_LANES:
            report(m, FaultKind.PARTIAL_WARP, site, NO_REGION, thread_of(m, first), ALL_LANES & ~members)
    elif missing:
        slot = report(m, FaultKind.MASK_NOT_MET, site, NO_REGION, thread_of(m, first), missing)
        if m.faults[slot].count == 1:
            m.faults[slot].detail = m.lane_masks[first]
    else:
        _report_exits(m, first, site)


@native
def _report_exits(m: Machine, first: int, site: int) -> None:
    warp = m.warp
    noted = 0
    for lane in set_bits(m.lane_masks[first] & warp.threads & ~warp.live):
        if warp.last_access[lane] not in (0, noted):
            noted = warp.last_access[lane]
            fault = m.faults[fault_slot(m, FaultKind.EXITED_BEFORE_MEETING, site, NO_REGION, noted)]
            if count_fault(m, fault, thread_of(m, first), m.lane_masks[first]):
                fault.other_thread = thread_of(m, lane)


@native
def _perform(m: Machine, warp: Warp, members: int, is_one_path: bool) -> None:
    op = op_of(m, lowest_bit(members))
    named = members | (m.lane_masks[lowest_bit(members)] & warp.threads & ~warp.live)
    if op.kind == Kind.SYNC_WARP:
        sync_lanes(m, warp, named)
        return
    meet_lanes(m, warp, named)
    m.fuel -= 256 if op.kind == Kind.WARP_COMPUTE else 16
    if op.kind == Kind.WARP_COMPUTE:
        if warp.undefined_count:
            propagate(m, op, members, site_of(m, path_of(m, lowest_bit(members))))
        if members == ALL_LANES:
            call_address(op.handler, warp.registers, address_of(op.operands), members)
        else:
            _compute_without_absent(m, op, members)
    elif op.kind == Kind.SHUFFLE and is_one_path and is_plain(warp, op):
        shuffle_plainly(m, warp, op)
    elif op.kind == Kind.ELECT:
        for lane in set_bits(members):
            _set_result(m, lane, lowest_bit(members), 0, 0, lane == lowest_bit(members))
    elif op.kind != Kind.CONVERGE:
        _gather(m, warp, members)
        if op.kind == Kind.SHUFFLE:
            _shuffle(m, warp, members)
        else:
            _combine(m, op, members)


@out_of_line
def _compute_without_absent(m: Machine, op: Op, members: int) -> None:
    """Absent lanes give zeros. Their registers may hold anything, even what another block left there."""
    for index in range(op.results + op.sources):
        m.scratch_operands[index] = 4 * index + (op.operands[index] & 1)
        for lane in range(32):
            value = read(m.warp.registers, op.operands[index], lane) if (members >> lane) & 1 else 0
            write(m.scratch_registers, m.scratch_operands[index], lane, value)
    call_address(op.handler, m.scratch_registers, address_of(m.scratch_operands), members)
    for index in range(op.results):
        for lane in set_bits(members):
            value = read(m.scratch_registers, m.scratch_operands[index], lane)
            write(m.warp.registers, op.operands[index], lane, value)


@inlined
def _gather(m: Machine, warp: Warp, members: int) -> None:
    for lane in set_bits(members):
        op = op_of(m, lane)
        source = op.operands[op.results]
        m.lane_values[lane] = read(warp.registers, source, lane)
        m.lane_values[_BITS + lane] = undefined_bits(warp, source, lane)
        if m.lane_values[_BITS + lane]:
            m.lane_values[_ORIGIN + lane] = consumed(m, source, lane, site_of(m, path_of(m, lane)))


@inlined
def _set_result(m: Machine, lane: int, value: int, bits: int, origin: int, flag: bool) -> None:
    warp = m.warp
    op = op_of(m, lane)
    write(warp.registers, op.operands[0], lane, value)
    if bits or warp.undefined_count:
        set_undefined(warp, op.operands[0], lane, bits, origin)
    if op.results == 2:
        write(warp.registers, op.operands[1], lane, flag)
        if bits or warp.undefined_count:
            set_undefined(warp, op.operands[1], lane, 0 if op.kind == Kind.SHUFFLE else bits, origin)


@inlined
def _shuffle(m: Machine, warp: Warp, members: int) -> None:
    for lane in set_bits(members):
        op = op_of(m, lane)
        source = shuffle_source(m, op, lane)
        in_range = source >= 0
        source = source if in_range else lane
        selector = op.operands[op.results + 1]
        if (undefined_lanes(warp, selector) >> lane) & 1:
            _set_result(m, lane, -1, -1, consumed(m, selector, lane, site_of(m, path_of(m, lane))), in_range)
        elif (members >> source) & 1:
            bits = m.lane_values[_BITS + source]
            _set_result(m, lane, m.lane_values[source], bits, m.lane_values[_ORIGIN + source], in_range)
        else:
            slot = fault_slot(m, FaultKind.ABSENT_LANE, site_of(m, path_of(m, lane)), NO_REGION, 0)
            why = Absence.NOT_NAMED if (warp.live >> source) & 1 else Absence.EXITED
            why = why if (warp.threads >> source) & 1 else Absence.NO_SUCH_THREAD
            _set_result(m, lane, -1, -1, make_origin(slot, thread_of(m, lane), source + 32 * why), in_range)


@native
def _reduced(m: Machine, op: Op, members: int) -> int:
    total = 0
    for lane in set_bits(members):
        value = m.lane_values[lane]
        if op.flags & Flag.SIGNED:
            value = (value << 32) >> 32
        if lane == lowest_bit(members):
            total = value
        elif op.mode == Mode.ADD:
            total += value
        elif op.mode == Mode.MIN:
            total = min(total, value)
        elif op.mode == Mode.MAX:
            total = max(total, value)
        elif op.mode == Mode.AND:
            total &= value
        elif op.mode == Mode.OR:
            total |= value
        else:
            total ^= value
    return total


@native
def _lanes_with(m: Machine, members: int, value: int) -> int:
    lanes = 0
    for lane in set_bits(members):
        lanes |= (m.lane_values[lane] == value) << lane
    return lanes


@native
def _combine(m: Machine, op: Op, members: int) -> None:
    """Votes, matches and reductions."""
    spoiled = 0
    for lane in set_bits(members):
        spoiled |= (m.lane_values[_BITS + lane] != 0) << lane
    origin = m.lane_values[_ORIGIN + lowest_bit(spoiled)] if spoiled else 0
    bits = spoiled if op.mode == Mode.BALLOT else -(spoiled != 0)
    unanimous = _lanes_with(m, members, m.lane_values[lowest_bit(members)]) == members
    true_votes = members & ~_lanes_with(m, members, 0)
    value = true_votes
    if op.kind == Kind.REDUCE:
        value = _reduced(m, op, members)
    elif op.kind == Kind.MATCH:
        value = members if unanimous else 0
    elif op.mode == Mode.ALL:
        value = true_votes == members
    elif op.mode == Mode.ANY:
        value = true_votes != 0
    elif op.mode == Mode.UNI:
        value = unanimous
    for lane in set_bits(members):
        if op.kind == Kind.MATCH and op.mode == Mode.ANY:
            value = _lanes_with(m, members, m.lane_values[lane])
        _set_result(m, lane, value, bits, origin, unanimous)
