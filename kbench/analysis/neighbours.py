"""Who wrote the elements around one that nothing wrote."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.writers import writers_at
from kbench.core.findings import Dim3
from kbench.core.grids import coordinates
from kbench.core.job import Progress
from kbench.core.run import Run
from kbench.core.wording import element

_FARTHEST = 1 << 20
"""How many elements away, in C order, a neighbour is looked for."""


@dataclass(frozen=True, slots=True)
class Neighbour:
    element: str
    index: tuple[int, ...]
    block: Dim3
    thread: Dim3
    line: int

    def __str__(self) -> str:
        return f"{self.element} was written by block {self.block}, thread {self.thread} on line {self.line}."


def neighbours_of(run: Run, output: int, index: tuple[int, ...], progress: Progress) -> tuple[Neighbour, ...]:
    """The nearest written element on each side along each axis or, failing all those, in C order."""
    name, shape = run.comparisons[output].name, run.outputs[output].shape

    def along(axis: int) -> NDArray[np.bool_]:
        return writers_at(run, output, (*index[:axis], slice(None), *index[axis + 1 :]), progress).block >= 0

    places = [
        (*index[:axis], found, *index[axis + 1 :])
        for axis in reversed(range(len(index)))
        for found in _either_side(along(axis), index[axis])
    ]
    if index and not places:
        centre = int(np.ravel_multi_index(index, shape))
        near = np.arange(max(centre - _FARTHEST, 0), min(centre + _FARTHEST, math.prod(shape)))
        is_written = writers_at(run, output, np.unravel_index(near, shape), progress).block >= 0
        flat = near[_either_side(is_written, centre - near[0])]
        places = [tuple(map(int, np.unravel_index(found, shape))) for found in flat]

    def neighbour(place: tuple[int, ...]) -> Neighbour:
        who = writers_at(run, output, place, progress)
        launch = run.job.launches[int(who.launch)]
        block, thread = coordinates(int(who.block), launch.grid), coordinates(int(who.thread), launch.block)
        return Neighbour(element(name, place), place, block, thread, int(who.line))

    return tuple(map(neighbour, places))


def _either_side(is_written: NDArray[np.bool_], position: int) -> list[int]:
    written = np.flatnonzero(is_written)
    after = int(np.searchsorted(written, position))
    return list(map(int, written[max(after - 1, 0) : after + 1]))
