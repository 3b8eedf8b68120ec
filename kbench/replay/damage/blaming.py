"""Says for each wrong element which cause it depends on, if any."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arithmetic import ceil_div
from kbench.core.faults import HANGS, FaultKind, Space
from kbench.core.findings import INDEPENDENT, SOME_CAUSE
from kbench.core.job import Progress
from kbench.emulator.checkers.undefined import ORIGIN_SLOT_SHIFT
from kbench.replay.damage.tainted import Tainted, needs_replay
from kbench.replay.faults import Fault
from kbench.replay.survey import Survey
from kbench.replay.writers import Writers

_MOST_REPLAYS = 4

Mask = NDArray[np.bool_]


class Damage:
    """`causes` are groups of the survey's faults. Those that need one get a replay each, when first asked."""

    def __init__(self, survey: Survey, causes: Sequence[Sequence[Fault]], progress: Progress) -> None:
        self._survey, self._causes, self._progress = survey, causes, progress
        self._tainted: dict[int, Tainted] = {}
        self._replayed = {
            number: faults
            for number, faults in enumerate(causes)
            if any(needs_replay(survey, fault) for fault in faults)
        }
        if len(self._replayed) > _MOST_REPLAYS:
            rest = [self._replayed.pop(number) for number in list(self._replayed)[_MOST_REPLAYS - 1 :]]
            self._replayed[SOME_CAUSE] = [fault for faults in rest for fault in faults]

    def culprits(self, output: int, wrong: NDArray[np.intp]) -> NDArray[np.int16]:
        """For some flat indices of wrong elements, the number of a cause, INDEPENDENT or SOME_CAUSE."""
        if self._survey.has_too_many_faults:
            return np.full(len(wrong), SOME_CAUSE, np.int16)
        elements = _Elements(self._survey, output, wrong)
        found = np.full(len(wrong), INDEPENDENT, np.int16)
        owners = {fault.slot: number for number, faults in enumerate(self._causes) for fault in faults}
        is_undefined, slots = elements.undefined()
        kinds, inverse = np.unique(slots, return_inverse=True)
        found[is_undefined] = np.array([owners.get(slot, SOME_CAUSE) for slot in kinds.tolist()])[inverse]
        for number, faults in enumerate(self._causes):
            if any(fault.kind in HANGS for fault in faults):
                found[(found == INDEPENDENT) & elements.unfinished()] = number
        for number, faults in enumerate(self._causes):
            found[elements.missed_by(faults, found == INDEPENDENT)] = number
        for number, faults in self._replayed.items():
            if (left := found == INDEPENDENT).any():
                if number not in self._tainted:
                    self._tainted[number] = Tainted(self._survey, faults, self._progress)
                found[left & elements.tainted(self._tainted[number])] = number
        return found


class _Elements:
    """Some elements of one output."""

    def __init__(self, survey: Survey, output: int, flat: NDArray[np.intp]) -> None:
        self._survey, self._output, self._flat = survey, output, flat
        self._view = survey.job.outputs[output]
        self._region = survey.first_buffer + self._view.buffer

    @cached_property
    def _index(self) -> Any:
        return np.unravel_index(self._flat, self._view.shape) if self._view.shape else np.newaxis

    @cached_property
    def _writers(self) -> Writers:
        return self._survey.writers_of(self._survey.outputs[self._output].stamps[self._index])

    @cached_property
    def _are_sums(self) -> Mask:
        return np.asarray(self._survey.outputs[self._output].stamps.of_granules(self._index)[1].any(-1))

    def undefined(self) -> tuple[Mask, NDArray[np.int64]]:
        """Those that hold an undefined value, and for each of them the slot of the fault that made it."""
        output = self._survey.outputs[self._output]
        chosen = output.spoiled.reshape(-1)[self._flat]
        return chosen, output.origins[
            output.spoiled_indices.searchsorted(self._flat[chosen])
        ] >> ORIGIN_SLOT_SHIFT

    def unfinished(self) -> Mask:
        """Those that the blocks which hung, or those that never began, may have been about to write."""
        cutoff, writers = self._survey.cutoff, self._writers
        assert cutoff is not None
        loaded = next(fault.loaded for fault in self._survey.faults if fault.launch == cutoff.launch)
        later = range(cutoff.launch + 1, len(self._survey.job.launches))
        if any(self._region in loaded.memory.reach.written_by(launch) for launch in later):
            return np.ones(len(self._flat), np.bool_)
        has_finished = (writers.launch == cutoff.launch) & (writers.block < cutoff.block) & ~self._are_sums
        return np.asarray((~has_finished | loaded.has_overlapped) & (self._region in loaded.written))

    def missed_by(self, faults: Sequence[Fault], among: Mask) -> Mask:
        """Those that stores and atomics out of bounds may have been meant for.

        A store may have been meant for an element that nothing wrote, and an atomic also for a sum. If there
        are more such elements than were dropped, they need another explanation.
        """
        dropped = [fault for fault in faults if self._is_dropped_write(fault)]
        if not dropped:
            return np.zeros_like(among)
        has_atomics = any(fault.at.access == "atomic" for fault in dropped)
        missed: Mask = among & ((self._writers.thread < 0) | (self._are_sums & has_atomics))
        most = sum(fault.count * ceil_div(fault.at.size, self._view.dtype.itemsize) for fault in dropped)
        return missed & (np.count_nonzero(missed) <= most)

    def tainted(self, tainted: Tainted) -> Mask:
        return tainted.elements(self._view, self._index, self._writers, self._are_sums)

    def _is_dropped_write(self, fault: Fault) -> bool:
        if fault.kind != FaultKind.OUT_OF_BOUNDS or fault.at.access == "load":
            return False
        return fault.area is None or (fault.area.space, fault.area.number) == (Space.GLOBAL, self._region)
