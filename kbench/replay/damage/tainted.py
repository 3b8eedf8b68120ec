"""Replays a run to see which elements its races, barrier faults and undefined conditions reach."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import HANGS, WITHOUT_EFFECT_HERE, FaultKind, Space
from kbench.core.job import Progress, View
from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.lowering.pointers import Variable, find_pointers
from kbench.emulator.lowering.steps import Routine, Step
from kbench.emulator.state.code import Kind
from kbench.emulator.state.structs import Status
from kbench.replay.damage.tainting import (
    GLOBAL_BITS,
    WRITES_LOCAL,
    WRITES_SHARED,
    BlockFault,
    Race,
    Taint,
    TaintedBlock,
    TaintedWarp,
    Watched,
    taint,
    taint_guard,
)
from kbench.replay.faults import Fault
from kbench.replay.observers import attach, native_address
from kbench.replay.survey import Survey
from kbench.replay.writers import Writers

_MAKE_UNDEFINED = (FaultKind.UNDEFINED_MEMORY, FaultKind.UNDEFINED_REGISTER, FaultKind.ABSENT_LANE)


def needs_replay(survey: Survey, fault: Fault) -> bool:
    """Whether it may have spoiled more than the undefined values and missing writes that the run shows."""
    if fault.kind in _MAKE_UNDEFINED:
        return fault.reached is None
    if fault.kind == FaultKind.OUT_OF_BOUNDS:
        return bool(fault.detail) or _drops_terms_that_are_read(survey, fault)
    return fault.kind not in (*HANGS, *WITHOUT_EFFECT_HERE)


def _drops_terms_that_are_read(survey: Survey, fault: Fault) -> bool:
    if fault.at.access != "atomic" or fault.area is None:
        return False
    return fault.area.space != Space.GLOBAL or fault.launch < max(survey.schedule)


def _store_bit(region: int) -> int:
    return 4 << region % GLOBAL_BITS


class Tainted:
    """What some faults reach. It is the Python half of the observer in `tainting`."""

    def __init__(self, survey: Survey, faults: Sequence[Fault], progress: Progress | None) -> None:
        self._survey, self._faults = survey, faults
        self._shadows = {number: reserved(size, np.uint8) for number, size in survey.writable.items()}
        self._skipped_by: dict[LoadedLaunch, NDArray[np.int64]] = {}
        self._state, self._keeper = Taint(), Keeper()
        begun = {number: blocks for number, blocks in survey.schedule.items() if number in survey.checkpoints}
        survey.replay(begun, self, progress)

    def elements(self, view: View, index: Any, writers: Writers, are_sums: Any) -> NDArray[np.bool_]:
        """Which of `view[index]` hold a tainted value, or lack a write that a steered thread skipped."""
        region = self._survey.first_buffer + view.buffer
        shape, strides = (*view.shape, view.dtype.itemsize), (*view.strides, 1)
        shadow: Any = np.ndarray(shape, np.uint8, self._shadows[region], view.offset, strides)
        found: NDArray[np.bool_] = shadow[index].any(-1)
        stores, sums = _store_bit(region), _store_bit(region) << GLOBAL_BITS
        skipped = self._state.skipped | self._state.skipped_earlier
        if skipped & (stores | sums):
            found |= (writers.thread < 0) | (are_sums & bool(skipped & sums))
        for loaded, by_thread in self._skipped_by.items():
            launch = loaded.number
            # We take a skipped store to be meant for what its own thread or an earlier launch wrote.
            own = writers.launch == launch
            ordinals = loaded.ordinals(writers.block[own])
            found[own] |= by_thread[ordinals, writers.thread[own]] & (stores | sums) != 0
            if (writers.launch < launch).any() and np.bitwise_or.reduce(by_thread, None) & (stores | sums):
                found |= writers.launch < launch
        return found

    def begin(self, emulation: Emulation) -> None:
        loaded, machine = emulation.launches[-1], emulation.machine
        faults = [fault for fault in self._faults if fault.launch == loaded.number]
        is_chosen = np.zeros(machine.fault_slots, np.uint8)
        is_chosen[[fault.slot for fault in self._faults]] = 1
        block_faults = [(fault.slot, fault.region) for fault in faults if self._taints_blocks(fault)]
        writes = _writes(loaded)
        skipped_by = reserved(loaded.block_count * loaded.threads, np.int64)
        self._skipped_by[loaded] = skipped_by.reshape(-1, loaded.threads)
        self._keeper = keeper = Keeper()
        residents, local_size = machine.resident_limit, loaded.program.layout.local_size
        warps = residents * loaded.warps
        self._state = Taint(
            is_chosen=keeper.pin(is_chosen),
            faulting_blocks=keeper.pin(self._survey.sightings[0]),
            raced_bytes=keeper.pin(self._survey.sightings[1]),
            block_faults=keeper.pin(np.array(block_faults, np.dtype(BlockFault))),
            block_fault_count=len(block_faults),
            follows_aborts=any(fault.kind == FaultKind.ABORT for fault in faults),
            regions=keeper.pin(self._regions(loaded, faults)),
            writes=keeper.pin(writes),
            all_writes=int(np.bitwise_or.reduce(writes)),
            skipped_by=keeper.pin(skipped_by),
            skipped_earlier=self._state.skipped_earlier | self._state.skipped,
            blocks=keeper.pin(np.zeros(residents, np.dtype(TaintedBlock))),
            warps=keeper.pin(np.zeros(warps, np.dtype(TaintedWarp))),
            registers=keeper.pin(reserved(warps * loaded.program.register_slots, np.uint32)),
            shared=keeper.pin(reserved(residents * loaded.shared_size, np.uint8)),
            local=keeper.pin(reserved(warps * local_size, np.uint8)),
            local_size=local_size,
        )
        attach(machine, keeper, taint, self._state)
        machine.guard_observer = native_address(taint_guard)

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return False

    def _taints_blocks(self, fault: Fault) -> bool:
        if fault.kind == FaultKind.OUT_OF_BOUNDS:
            return _drops_terms_that_are_read(self._survey, fault)
        return fault.kind not in (*_MAKE_UNDEFINED, *HANGS, FaultKind.ABORT) and not fault.is_race

    def _regions(self, loaded: LoadedLaunch, faults: Sequence[Fault]) -> NDArray[Any]:
        regions = np.zeros(len(loaded.areas), np.dtype(Watched))
        for index, area in enumerate(loaded.areas):
            if area.space == Space.GLOBAL and area.number in self._shadows:
                regions[index] = self._shadows[area.number].ctypes.data, Race.NONE, _store_bit(area.number)
            elif area.space in (Space.SHARED, Space.LOCAL):
                regions["stores"][index] = WRITES_SHARED if area.space == Space.SHARED else WRITES_LOCAL
        for fault in faults:
            if fault.is_race:
                race = (
                    Race.WITH_READS
                    if "load" in (fault.at.access, fault.other.access)
                    else Race.BETWEEN_WRITES
                )
                regions["race"][fault.region] = max(regions["race"][fault.region], race)
        return regions


def _writes(loaded: LoadedLaunch) -> NDArray[np.int64]:
    """For each op, the set of writes that it may do. A call has all those of its callee."""
    addresses = find_pointers(loaded.program).addresses
    of_routine: dict[Routine, int] = {}

    def of_step(step: Step) -> int:
        if step.callee:
            if step.callee not in of_routine:
                of_routine[step.callee] = int(np.bitwise_or.reduce(list(map(of_step, step.callee.steps))))
            return of_routine[step.callee]
        if step.kind not in (Kind.STORE, Kind.ATOMIC):
            return 0
        targets = addresses[step]
        spaces = {target.space for target in targets if isinstance(target, Variable)}
        writes = WRITES_LOCAL * (Space.LOCAL in spaces) | WRITES_SHARED * (
            Space.SHARED in spaces or not targets
        )
        for region in loaded.memory.reach.regions(loaded.number, targets):
            writes |= _store_bit(region) << GLOBAL_BITS * (step.kind == Kind.ATOMIC)
        return writes

    return np.array(list(map(of_step, loaded.program.steps)), np.int64)
