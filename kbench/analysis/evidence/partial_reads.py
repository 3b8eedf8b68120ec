"""Finds the elements of the inputs that no thread of the whole run reads."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from kbench.analysis.evidence.case import Case
from kbench.analysis.evidence.differences import Use
from kbench.analysis.evidence.misreads import address_leads
from kbench.analysis.evidence.needs import Mask
from kbench.analysis.evidence.omissions import omission_leads
from kbench.analysis.evidence.parameters import Unread
from kbench.analysis.replays import replayable
from kbench.core.job import Progress, View
from kbench.core.located import Clue
from kbench.core.portions import region_in_words
from kbench.core.run import Run
from kbench.replay.numbers import touched_elements
from kbench.replay.touches import Access, Touch, find_touches


class PartialReads:
    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress = run, progress

    @cached_property
    def _touches(self) -> list[list[Touch]]:
        return find_touches(replayable(self._run), self._progress)

    def unread(self, view: View) -> Mask | None:
        """None if only some blocks ran."""
        job = self._run.job
        if self._run.settings.blocks is not None:
            return None
        edges = np.zeros(job.buffers[view.buffer].size + 1, np.int8)
        for touch in (each for each in self._touches[view.buffer] if each.access != Access.WRITE):
            np.add.at(edges, touch.starts, 1)
            np.add.at(edges, touch.ends, -1)
        unread = np.ones(view.shape, bool)
        unread.flat[touched_elements(view, edges.cumsum(dtype=np.uint8))] = False
        return unread

    def clues(self, case: Case, uses: Sequence[Use], parameters: Sequence[Unread]) -> Iterator[Clue]:
        """For when the reference cannot be asked. They weigh less, since a right kernel may read a part."""
        for use in uses:
            unread = self.unread(use.view)
            if unread is None or not unread.any() or not use.used.any():
                continue
            said = f"No thread reads {region_in_words(use.view.name, use.view.shape, np.flatnonzero(unread))}"
            # The element may lack those that continue its own along some axis.
            lacking = np.zeros_like(unread)
            for axis in range(unread.ndim):
                if use.used.sum(axis).max() > 1:
                    lacking |= unread & use.used.any(axis, keepdims=True)
            supposed = Use(use.view, use.reads, use.used, use.used | lacking)
            for lead in (
                omission_leads(case, supposed)
                if lacking.any()
                else address_leads(case, use.view, int(use.reads.nodes[0]), parameters)
            ):
                yield Clue(lead.origin, f"{said}{lead.reason}.", lead.weight / 3)
            return  # Any other input that is read in part most often goes with this one.
