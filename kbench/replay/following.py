"""Records what one thread does: each line that it comes to, each variable that it sets and each store."""

from collections.abc import Callable
from enum import IntEnum, auto
from typing import Annotated, Any

import numpy as np

from kbench.core.findings import Origin
from kbench.core.memory import reserved
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.device.sites import user_lines
from kbench.emulator.machine.memory import access_size
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, Word, at
from kbench.emulator.state.code import Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.registers import read, undefined_bits
from kbench.emulator.state.structs import Machine, Status
from kbench.replay.observers import OneBlock, addressing_lanes, pc_of, region_holding
from kbench.replay.variables import assigned, own_locals, register_names

MAX_EVENTS = 1 << 22
_ONE_OP_EVENTS = 64
_MOST_FAULTS = 256


class Happening(IntEnum):
    LINE = 0
    ENTRY = auto()
    REGISTER = auto()
    STORE = auto()


class Event(Struct):
    bits: int
    place: int
    """The site of a line, the pc of an entry or of an op that set a register, or a store's offset."""
    region: Word
    """For a register, which of the op's results it is."""
    kind: Byte
    size: Byte
    is_undefined: Byte


class _Note(Struct):
    """About one op."""

    line: Word
    """A number for each of the user's lines, and 0 in libraries."""
    named_results: Word
    is_entry: Word


class _State(Struct):
    notes: Array[_Note]
    is_shown: Array[Byte]
    """For each region."""
    events: Array[Event]
    capacity: int
    thread: int
    count: int
    last_pc: int
    """Of the thread's op before this one, plus 1."""
    line: int
    line_site: int
    line_pc: int
    """Of its latest op on that line."""
    first_pc: int
    known_faults: int
    """`Machine.fault_count` before the op that was announced last."""
    did_last_op: int
    faulty_count: int
    faulty: Annotated[Array[int], _MOST_FAULTS]
    """For each op of the thread that met a fault, how many events there were by then."""


@native
def follow(m: Machine, op: Op, lanes: int, site: int) -> None:
    state = at(_State, m.observer_state)
    lane = state.thread & 31
    if state.did_last_op and m.fault_count != state.known_faults:
        _note_fault(state)
    state.known_faults = m.fault_count
    state.did_last_op = False
    if (
        m.warp.index != state.thread >> 5
        or not (lanes >> lane) & 1
        or site == CONVERGED
        or state.count > state.capacity
    ):
        return
    state.did_last_op = True
    if state.last_pc:
        _note_results(m, state, state.last_pc - 1, lane)
    pc = pc_of(m, op)
    state.last_pc = pc + 1
    note = state.notes[pc]
    if note.is_entry:
        _add(state, Happening.ENTRY, pc, 0)
    if note.line:
        is_new = note.line != state.line or site - pc != state.line_site - state.line_pc
        # Coming round to the same op is the next turn of a loop on one line.
        if is_new or (state.first_pc <= pc and pc <= state.line_pc):
            _add(state, Happening.LINE, site, 0)
        if is_new or pc <= state.line_pc:
            state.first_pc = pc
        state.line = note.line
        state.line_site = site
        state.line_pc = pc
    if op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC) and addressing_lanes(m, op, 1 << lane):
        if region_holding(m, op, m.addresses[lane], access_size(op)) == NO_REGION:
            _note_fault(state)
        elif op.kind == Kind.STORE:
            _note_store(m, op, state, lane)


@inlined
def _note_fault(state: _State) -> None:
    if state.faulty_count < _MOST_FAULTS:
        state.faulty[state.faulty_count] = state.count
        state.faulty_count += 1


@inlined
def _add(state: _State, kind: int, place: int, region: int) -> Event:
    event = state.events[state.count]
    state.count += 1
    event.kind = kind
    event.place = place
    event.region = region
    return event


@inlined
def _note_results(m: Machine, state: _State, pc: int, lane: int) -> None:
    op = m.ops[pc]
    for result in range(op.results):
        if (state.notes[pc].named_results >> result) & 1:
            event = _add(state, Happening.REGISTER, pc, result)
            event.bits = read(m.warp.registers, op.operands[result], lane)
            event.size = 4 << (op.operands[result] & 1)
            event.is_undefined = undefined_bits(m.warp, op.operands[result], lane) & 0xFF != 0


@inlined
def _note_store(m: Machine, op: Op, state: _State, lane: int) -> None:
    index = region_holding(m, op, m.addresses[lane], op.width * (op.sources - 1))
    if index != NO_REGION and state.is_shown[index]:
        for element in range(op.sources - 1):
            offset = m.addresses[lane] - m.regions[index].start + element * op.width
            event = _add(state, Happening.STORE, offset, index)
            event.bits = read(m.warp.registers, op.operands[1 + element], lane)
            event.size = op.width
            event.is_undefined = undefined_bits(m.warp, op.operands[1 + element], lane) & 0xFF != 0


class Follower(OneBlock):
    def __init__(self, block: int, thread: int) -> None:
        super().__init__(block)
        self._thread = thread
        self._state = _State()

    def prepare(self, loaded: LoadedLaunch) -> tuple[Callable[..., Any], Struct]:
        program, lines, notes = loaded.program, dict[Origin, int](), []
        for routine in program.routines:
            names = register_names(program, routine)
            for pc, step in enumerate(routine.steps, routine.start):
                origin = next(user_lines(program, pc), None)
                if not program.ptx.user_files and not step.flags & Flag.BUILT_IN:
                    origin = Origin(program.ptx.file, step.instruction.ptx_line)
                # A label lies before its statement, and lanes pass it on their way to others too.
                line = lines.setdefault(origin, len(lines) + 1) if origin and step.kind != Kind.JOIN else 0
                sets = [bool(assigned(program, step, result, names)) for result in step.results]
                named = sum(is_set << index for index, is_set in enumerate(sets))
                notes.append((line, named, pc == routine.start and not routine.is_library))
        own = own_locals(program, loaded.areas)
        shown = [
            index in own or not (area.extent and area.extent.lane_stride)
            for index, area in enumerate(loaded.areas)
        ]
        self._events = reserved(MAX_EVENTS + _ONE_OP_EVENTS, np.dtype(Event))
        tables = np.array(notes, np.dtype(_Note)), np.array(shown, np.uint8), self._events
        self._state = _State(*map(self.keeper.pin, tables), MAX_EVENTS, self._thread)
        return follow, self._state

    @property
    def is_full(self) -> bool:
        return self._state.count > self._state.capacity

    @property
    def faulty_events(self) -> list[int]:
        return [self._state.faulty[index] for index in range(self._state.faulty_count)]

    @property
    def events(self) -> Any:
        return self._events[: self._state.count].copy()

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return self.is_full
