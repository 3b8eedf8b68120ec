"""Which blocks a block's results depend on, from what the machine noted while it ran them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.emulator.checkers.dependencies import Link
from kbench.emulator.checkers.ordering import TIME_SHIFT
from kbench.emulator.device.emulation import Emulation, Schedule
from kbench.emulator.state.structs import MOST_DEPENDENCIES


class Dependencies:
    """A graph of turns. A turn is a stretch of time in which one block ran, and most blocks have just one."""

    def __init__(self, emulation: Emulation) -> None:
        self.turns: NDArray[Any] = emulation.tables.turns.used.copy()
        self._links = emulation.tables.dependencies.used.copy()
        for end in ("reader", "writer"):
            self._links[end] = self.turns["time"].searchsorted(self._links[end])
        self._schedule = emulation.schedule
        self._launches = emulation.job.launches
        self._overlapping = {loaded.number for loaded in emulation.launches if loaded.has_overlapped}

    def turns_at(self, stamps: NDArray[np.int64]) -> NDArray[np.intp]:
        return np.searchsorted(self.turns["time"], stamps >> TIME_SHIFT, "right") - 1

    def blocks_before(self, launch: int, block: int) -> Schedule:
        """A block, and those of its own launch that it depends on. A checkpoint stands for the rest."""
        own = np.flatnonzero((self.turns["launch"] == launch) & (self.turns["block"] == block)).tolist()
        return self.behind([(turn, False) for turn in own], launch) or {launch: np.array([block])}

    def _turns_of_cluster(self, turn: int, seen: NDArray[np.bool_]) -> list[int]:
        """All those of the blocks that ran together with this turn's, unless they have been `seen`."""
        if seen[turn]:
            return []
        launch = self.turns["launch"].item(turn)
        peers = self._launches[launch].with_peers(self.turns["block"][turn : turn + 1])
        found = np.flatnonzero((self.turns["launch"] == launch) & np.isin(self.turns["block"], peers))
        seen[found] = True
        return list(found.tolist())

    def behind(self, starts: Iterable[tuple[int, bool]], since: int) -> Schedule:
        """The blocks of some turns, with all that they depend on from launch number `since` on.

        Each turn comes with whether the sums that it added to with atomics are wanted too.
        """
        launches, links = self.turns["launch"], self._links
        readers = np.ascontiguousarray(links["reader"], np.int64)
        needed, pending, whole = np.zeros(len(self.turns), np.int8), list(starts), set[int]()
        seen = np.zeros(len(self.turns), np.bool_)
        while pending:
            turn, wants_sums = pending.pop()
            if needed[turn] > wants_sums or (launch := launches.item(turn)) < since:
                continue
            needed[turn] = 1 + wants_sums
            # Blocks that ran side by side would take turns differently if any were left out.
            if launch in self._overlapping and launch not in whole:
                whole.add(launch)
                pending += [(other, True) for other in np.flatnonzero(launches == launch).tolist()]
            elif self._launches[launch].cluster_size > 1:
                pending += [(other, True) for other in self._turns_of_cluster(turn, seen)]
            low, high = readers.searchsorted((turn, turn + 1))
            pending += [
                (writer, bool(flags & Link.READS_ATOMIC))
                for _, writer, flags in links[low:high].tolist()
                if wants_sums or not flags & Link.ONLY_ADDS
            ]
        if len(links) == MOST_DEPENDENCIES and needed.any():
            needed[: np.flatnonzero(needed)[-1]] = launches[: np.flatnonzero(needed)[-1]] >= since
        chosen = self.turns[needed != 0]
        return {
            launch: self._schedule[launch]
            if launch in whole
            else np.unique(chosen["block"][chosen["launch"] == launch])
            for launch in np.unique(chosen["launch"]).tolist()
        }
