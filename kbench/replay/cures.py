"""Finds barriers that mend a race, by putting them into the lowered code and replaying the racing blocks."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from kbench.core.faults import FaultKind, MissingOrder
from kbench.core.job import Job
from kbench.emulator.device.device_memory import Checkpoint
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.lowering.added_barriers import with_barriers
from kbench.emulator.state.structs import Status
from kbench.replay.barrier_places import Chain, Gap, Place, gaps_between
from kbench.replay.confirming import faults_so_far
from kbench.replay.dependencies import Dependencies
from kbench.replay.faults import Fault, Site

_SPARE_INSTRUCTIONS = 6_000_000
"""All trials together may take twice the run's instructions, and this many more."""
_INSTRUCTIONS_PER_OP = 10
"""Each trial is also charged for preparing its code, so that a huge kernel gets fewer."""
_MOST_ROUNDS = 5
_MOST_PRUNED = 3
_DATA_FAULTS = {
    FaultKind.OUT_OF_BOUNDS,
    FaultKind.MISALIGNED,
    FaultKind.UNDEFINED_MEMORY,
    FaultKind.UNDEFINED_REGISTER,
    FaultKind.SAME_VALUE,
    FaultKind.VOLATILE_AND_ATOMIC,
}
"""A barrier is never to blame for one of these, though the values that it changes may bring one to light."""

_Pair: TypeAlias = tuple[Chain, Chain]
"""The two accesses of a race, in the order of the code."""


@dataclass(frozen=True, slots=True)
class Cure:
    is_for_warp: bool
    """Whether a barrier of the warp is enough."""
    places: tuple[Place, ...]


class _Outcome(NamedTuple):
    races: set[_Pair]
    misplaced: set[Place]
    """The barriers that not all threads reach together."""


class Trials:
    """Tries cures for the races of one pass. It replays nothing until it is asked."""

    def __init__(
        self,
        job: Job,
        faults: Sequence[Fault],
        checkpoints: Mapping[int, Checkpoint],
        dependencies: Dependencies,
        instructions: int,
    ) -> None:
        self.job, self.faults, self.checkpoints, self.dependencies = job, faults, checkpoints, dependencies
        self.instructions_left = 2 * instructions + _SPARE_INSTRUCTIONS
        self._cures: dict[tuple[int, frozenset[int]], Cure | None] = {}

    def cure(self, races: Sequence[Fault]) -> Cure | None:
        """Barriers after which the first race's launch has none on these arrays, and no new fault."""
        loaded = races[0].loaded
        regions = frozenset(race.region for race in races if race.loaded is loaded)
        if (loaded.number, regions) not in self._cures:
            self._cures[loaded.number, regions] = _Search(self, loaded, regions).cure()
        return self._cures[loaded.number, regions]


class _Search:
    def __init__(self, trials: Trials, loaded: LoadedLaunch, regions: frozenset[int]) -> None:
        self._trials, self._loaded, self._regions = trials, loaded, regions
        faults = [fault for fault in trials.faults if fault.loaded is loaded]
        self._races = [fault for fault in faults if self._is_to_mend(fault)]
        self._known = {(fault.kind, _pair(fault)) for fault in faults}
        self._gaps: dict[_Pair, list[Gap]] = {}
        # The last block often has idle threads, which may skip a barrier that suits all other blocks.
        last = loaded.launch.block_count - 1 if loaded.blocks is None else int(loaded.blocks[-1])
        wanted = {last, *(race.block for race in self._races)}
        needed = [trials.dependencies.blocks_before(loaded.number, block)[loaded.number] for block in wanted]
        listed = [blocks for blocks in needed if blocks is not None]
        self._blocks = np.unique(np.concatenate(listed)) if len(listed) == len(needed) else None

    def cure(self) -> Cure | None:
        widest = max(race.detail for race in self._races)
        if widest > MissingOrder.BLOCK_SYNC:
            return None
        has_warp_barrier = not self._loaded.launch.module.dialect.manages_threads
        if widest == MissingOrder.WARP_SYNC and has_warp_barrier and (cure := self._search(True)):
            return cure
        return self._search(False)

    def _is_to_mend(self, fault: Fault) -> bool:
        return fault.kind == FaultKind.RACE and fault.region in self._regions

    def _search(self, is_for_warp: bool) -> Cure | None:
        """Put a barrier into a gap of each race, and then into another gap of each that is left."""
        places: list[Place] = []
        misplaced: set[Place] = set()
        races = {_pair(race) for race in self._races}
        for _ in range(_MOST_ROUNDS):
            added = self._next_places(races, places, misplaced)
            if not added or not (outcome := self._try([*places, *added], is_for_warp)):
                return None
            if outcome.misplaced:
                misplaced |= outcome.misplaced
                continue
            places, races = [*places, *added], outcome.races
            if not races:
                needed = self._without_needless(places, is_for_warp)
                return Cure(is_for_warp, tuple(sorted(needed, key=lambda place: place.pc)))
        return None

    def _next_places(self, races: Iterable[_Pair], used: list[Place], misplaced: set[Place]) -> list[Place]:
        """Empty if some race has no gap left to try."""
        added: list[Place] = []
        for pair in sorted(races, key=lambda pair: pair[::-1]):
            if pair not in self._gaps:
                self._gaps[pair] = gaps_between(self._loaded.program, *pair)
            untried = [
                gap
                for gap in self._gaps[pair]
                if gap.best not in misplaced and not any(place.pc in gap.pcs for place in used)
            ]
            if not untried:
                return []
            if not any(place.pc in untried[0].pcs for place in added):
                added.append(untried[0].best)
        return added

    def _without_needless(self, places: list[Place], is_for_warp: bool) -> list[Place]:
        for place in places[:-1] if len(places) <= _MOST_PRUNED else ():
            others = [other for other in places if other != place]
            if (outcome := self._try(others, is_for_warp)) and not any(outcome):
                places = others
        return places

    def _try(self, places: list[Place], is_for_warp: bool) -> _Outcome | None:
        """None if the trials have run out of time."""
        if self._trials.instructions_left <= 0:
            return None
        number = self._loaded.number
        self._places = sorted({place.pc: place for place in places}.values(), key=lambda place: place.pc)
        program = with_barriers(self._loaded.program, {place.pc for place in places}, is_for_warp)
        self._outcome, self._records_seen = _Outcome(set(), set()), 0
        checkpoint = self._trials.checkpoints[number]
        emulation = Emulation(
            self._trials.job, {number: self._blocks}, None, self, checkpoint, programs={number: program}
        )
        emulation.run().drop_memory()
        self._trials.instructions_left -= emulation.instructions + _INSTRUCTIONS_PER_OP * len(program.steps)
        return self._outcome if emulation.completed or any(self._outcome) else None

    def begin(self, emulation: Emulation) -> None:
        """A trial is an `Observer` only so that it can stop at the first sign of failure."""

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        records = int(np.count_nonzero(emulation.faults["count"]))
        if records > self._records_seen:
            self._records_seen = records
            for fault in faults_so_far(emulation):
                self._judge(fault)
        return any(self._outcome) or (
            emulation.instructions > self._trials.instructions_left and status != Status.FINISHED
        )

    def _judge(self, fault: Fault) -> None:
        added = {place.pc + count: place for count, place in enumerate(self._places)}
        pair = _pair(fault, list(added))
        own = {added[chain[-1]] for chain in _pair(fault) if chain and chain[-1] in added}
        is_new = bool(own) or (fault.kind, pair) not in self._known
        if fault.kind == FaultKind.RACE:
            self._outcome.races.update([pair] if is_new or self._is_to_mend(fault) else [])
        elif is_new and fault.kind not in _DATA_FAULTS:
            self._outcome.misplaced.update(own or self._places)


def _pair(fault: Fault, added: Sequence[int] = ()) -> _Pair:
    """In the pcs of the original code. `added` are the sorted pcs of the barriers that a trial has added."""

    def chain(site: Site) -> Chain:
        pcs = site.sites.pcs(site.number) if site.number else []
        return tuple(pc - bisect_right(added, pc) for pc in reversed(pcs))

    first, second = sorted([chain(fault.at), chain(fault.other)])
    return first, second
