"""The observer that logs every op of one thread, with the op that made each of its operands.

A history leaves out index arithmetic. Such a log has all of it, and is made only when someone asks why.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from kbench.core.faults import Space
from kbench.core.memory import reserved
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.machine.memory import access_size
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.machine.shuffles import shuffle_source
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Struct, Word, at
from kbench.emulator.state.clusters import owner_slot
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.registers import read, true_lanes
from kbench.emulator.state.structs import Machine, Status
from kbench.replay.observers import OneBlock, addressing_lanes, native_address, region_holding

MOST_ENTRIES = 1 << 21
RESULT_BITS = 8
THREAD_BITS = 11


class Entry(Struct):
    """One op, as the thread came to it once. Entries are numbered from 1."""

    address: int
    """Of an access. For a shuffle, the thread that it takes from."""
    site: Word
    moment: Word
    """How much work its block had done. That is the same in every replay, and differs for each pass."""
    call: Word
    """The entry that called its function, or 0."""
    first_register: Word
    """Its results come first, then its sources, and then its guard."""
    has_run: Word
    """False if its guard was off."""


class Register(Struct):
    bits: int
    giver: Word
    """The latest entry to set it before this one, shifted by RESULT_BITS, plus which result that was."""
    stores: Annotated[Array[int], 2]
    """For a value loaded from shared or local memory, the stores of its first and last bytes, or 0.

    Each is a moment, shifted by THREAD_BITS, plus 1 more than the thread.
    """


class _State(Struct):
    entries: Array[Entry]
    registers: Array[Register]
    givers: Array[Word]
    stores: Array[int]
    """For each byte of shared memory, and then of the warp's local memory."""
    thread: int
    entry_count: int
    register_count: int
    call: int
    last: Op


@inlined
def _is_own(m: Machine, state: _State, lanes: int) -> bool:
    is_there = m.warp.index == state.thread >> 5 and (lanes >> (state.thread & 31)) & 1 != 0
    return is_there and state.entry_count < MOST_ENTRIES


@native
def log_op(m: Machine, op: Op, lanes: int, site: int) -> None:
    state = at(_State, m.observer_state)
    if _is_own(m, state, lanes):
        if site == CONVERGED:
            state.entries[state.entry_count - 1].moment = m.block.work
        else:
            _add_entry(m, state, op, site, True)
    if op.kind in (Kind.STORE, Kind.ATOMIC):
        _note_stores(m, state, op, addressing_lanes(m, op, lanes))


@native
def log_guard(m: Machine, op: Op, lanes: int, site: int) -> None:
    state = at(_State, m.observer_state)
    passed = true_lanes(m.warp, op.guard)
    if _is_own(m, state, lanes & (passed if op.flags & Flag.NEGATED_GUARD else ~passed)):
        _add_entry(m, state, op, site, False)


@native
def _add_entry(m: Machine, state: _State, op: Op, site: int, has_run: bool) -> None:
    lane = state.thread & 31
    before = state.entries[state.entry_count - 1]
    for position in range(state.last.results if state.last else 0):
        number = state.last.operands[position]
        state.registers[before.first_register + position].bits = read(m.warp.registers, number, lane)
        state.givers[number] = (state.entry_count - 1 << RESULT_BITS) + position
    state.last = op
    entry = state.entries[state.entry_count]
    entry.site = site
    entry.moment = m.block.work
    entry.call = state.call
    entry.first_register = state.register_count
    entry.has_run = has_run
    for position in range(op.results + op.sources + (op.guard != 0)):
        number = op.operands[position] if position < op.results + op.sources else op.guard
        register = state.registers[state.register_count]
        register.bits = read(m.warp.registers, number, lane)
        register.giver = state.givers[number]
        state.register_count += 1
    if op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        _note_access(m, state, op, entry, lane)
    elif op.kind == Kind.SHUFFLE:
        source = shuffle_source(m, op, lane)
        entry.address = state.thread - lane + source if source >= 0 else state.thread
    elif op.kind == Kind.CALL and has_run:
        state.call = state.entry_count
    elif op.kind == Kind.RETURN and has_run:
        state.call = state.entries[state.call].call
    state.entry_count += 1


@inlined
def _note_access(m: Machine, state: _State, op: Op, entry: Entry, lane: int) -> None:
    place = _place_of_access(m, op, lane) if addressing_lanes(m, op, 1 << lane) else -1
    entry.address = m.addresses[lane]
    for position in range(op.results if place >= 0 else 0):
        register = state.registers[entry.first_register + position]
        for end in range(2):
            register.stores[end] = state.stores[place + (position + end) * op.width - end]


@native
def _place_of_access(m: Machine, op: Op, lane: int) -> int:
    """Its index in `_State.stores`, or -1 if it has none."""
    address = m.addresses[lane]
    if address >> SPACE_SHIFT not in (Space.SHARED, Space.LOCAL):
        return -1
    index = region_holding(m, op, address, access_size(op))
    if index == NO_REGION or owner_slot(m, m.regions[index]) != m.resident_turn:
        return -1
    region = m.regions[index]
    start = m.shared_size if address >> SPACE_SHIFT == Space.LOCAL else 0
    return start + region.base + region.lane_stride * lane + address - region.start


@native
def _note_stores(m: Machine, state: _State, op: Op, lanes: int) -> None:
    for lane in range(32):
        thread = 32 * m.warp.index + lane
        is_seen = thread == state.thread or m.addresses[lane] >> SPACE_SHIFT == Space.SHARED
        place = _place_of_access(m, op, lane) if is_seen and (lanes >> lane) & 1 else -1
        # What an atomic leaves is in no thread's register.
        store = (m.block.work << THREAD_BITS) + thread + 1 if op.kind == Kind.STORE else 0
        for byte in range(access_size(op) if place >= 0 else 0):
            state.stores[place + byte] = store


class Logger(OneBlock):
    def __init__(self, block: int, thread: int) -> None:
        super().__init__(block)
        self._state = _State(thread=thread, entry_count=1)

    def prepare(self, loaded: LoadedLaunch) -> tuple[Callable[..., Any], Struct]:
        program, state = loaded.program, self._state
        most_registers = max(len(step.results) + len(step.reads) for step in program.steps)
        self._entries = reserved(MOST_ENTRIES, np.dtype(Entry))
        self._registers = reserved(MOST_ENTRIES * most_registers, np.dtype(Register))
        givers = reserved(2 * program.register_slots, np.uint32)
        stores = reserved(loaded.shared_size + program.layout.local_size, np.int64)
        state.entries, state.registers, state.givers, state.stores = map(
            self.keeper.pin, (self._entries, self._registers, givers, stores)
        )
        return log_op, state

    def begin(self, emulation: Emulation) -> None:
        super().begin(emulation)
        emulation.machine.guard_observer = native_address(log_guard)

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return self._state.entry_count == MOST_ENTRIES

    @property
    def tables(self) -> tuple[Any, Any]:
        """The entries, and their registers."""
        return self._entries[: self._state.entry_count], self._registers[: self._state.register_count]
