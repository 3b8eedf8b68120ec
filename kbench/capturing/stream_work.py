"""One piece of work on a stream, and the bytes that it touched. Those are worked out only when asked for."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from kbench.capturing.host_lines import called
from kbench.core.findings import Origin
from kbench.core.job import View
from kbench.core.program import Operation
from kbench.core.run import Cached, Run
from kbench.ptx.syntax import Variable
from kbench.replay.touches import Access, Touch, find_touches

_touches: weakref.WeakKeyDictionary[Cached, list[list[Touch]]] = weakref.WeakKeyDictionary()
"""By the run's provenance, which the repeats of a launch share, and which goes when its arrays go."""

_WRITES = (Access.WRITE, Access.ATOMIC_WRITE)
_ATOMICS = (Access.ATOMIC_READ, Access.ATOMIC_WRITE)


class Work(ABC):
    """Its views lie in allocations: the `buffer` of each is the number of one."""

    name: str
    origin: Origin | None
    launch: int | None = None
    views: Sequence[View]
    variables: Mapping[int, Variable] = MappingProxyType({})
    """Those that it reaches by name, by the numbers of their allocations."""

    @abstractmethod
    def touches(self, allocation: int) -> list[Touch] | None:
        """None if that can no longer be worked out."""


class OperationWork(Work):
    def __init__(self, operation: Operation) -> None:
        self.name, self.origin = called(operation.name, operation.origin), operation.origin
        self.views = (*operation.writes, *operation.reads)
        self._accesses = [Access.WRITE] * len(operation.writes) + [Access.READ] * len(operation.reads)

    def touches(self, allocation: int) -> list[Touch]:
        pairs = zip(self.views, self._accesses, strict=True)
        return [_whole(view, access) for view, access in pairs if view.buffer == allocation]


class LaunchWork(Work):
    """It holds its arrays weakly, so that the program's limit on memory holds for them too."""

    def __init__(
        self, run: Run, allocations: Sequence[int], variables: Mapping[int, Variable], library_op: str | None
    ) -> None:
        launch = run.job.launches[0]
        self.origin, self.launch = launch.origin, None if library_op else run.job.number_of(0)
        self.name = called(library_op or f"launch {self.launch} of {launch.module.name}", launch.origin)
        self._job, self._key = weakref.ref(run.job), weakref.ref(run.provenance)
        self._allocations, self._views, self.variables = allocations, run.job.views, variables

    @property
    def views(self) -> Sequence[View]:  # type: ignore[override]
        return [replace(view, buffer=self._allocations[view.buffer]) for view in self._views]

    def touches(self, allocation: int) -> list[Touch] | None:
        job, key = self._job(), self._key()
        if key is not None and job is not None and key not in _touches:
            _touches[key] = find_touches(job, variables=list(self.variables.values()))
        found = None if key is None else _touches.get(key)
        if found is None:
            return None
        # A variable whose address was passed too is there twice.
        pairs = zip((*self._allocations, *self.variables), found, strict=True)
        return [touch for number, touches in pairs if number == allocation for touch in touches]


class Side(NamedTuple):
    """What one piece of work did to the byte that two of them contend for."""

    work: Work
    access: Access
    line: Origin | None
    """That of the user's kernel."""


def conflicts(
    one: Work, its: list[Touch], other: Work, others: list[Touch]
) -> Iterator[tuple[int, Side, Side]]:
    """For each two ways of access that conflict, the first byte that they have in common."""
    for mine in its:
        for theirs in others:
            accesses = {mine.access, theirs.access}
            if accesses.isdisjoint(_WRITES) or accesses.issubset(_ATOMICS):
                continue
            # For each of my stretches, the first of theirs that ends after it starts.
            nearest = np.searchsorted(theirs.ends, mine.starts, "right")
            overlaps = np.append(theirs.starts, np.iinfo(np.int64).max)[nearest] < mine.ends
            if overlaps.any():
                place = int(overlaps.argmax())
                offset = int(max(mine.starts[place], theirs.starts[nearest[place]]))
                yield offset, _side(one, mine, place), _side(other, theirs, int(nearest[place]))


def _side(work: Work, touch: Touch, stretch: int) -> Side:
    has_line = touch.lines is not None and work.launch is not None
    return Side(work, touch.access, touch.lines[stretch] if has_line else None)  # type: ignore[index]


def _whole(view: View, access: Access) -> Touch:
    axes, row_size = view.rows
    starts = np.array([view.span.start], np.int64)
    for stride, extent in axes:
        starts = np.add.outer(starts, stride * np.arange(extent)).ravel()
    return Touch(access, starts, starts + row_size)
