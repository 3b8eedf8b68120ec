"""Finds the block that writes an element which a sample left out, by running a few blocks one at a time."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.accesses import replayed_footprints
from kbench.analysis.replays import blocks_that_ran
from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.run import Run
from kbench.core.wording import element

MOST_TRIED = 200
LARGEST_GROUP = 32

Distance: TypeAlias = Callable[[NDArray[np.intp]], Any]
"""From the flat indices of some elements to how far each lies from the wanted one."""


def block_that_writes(run: Run, output: int, index: tuple[int, ...], progress: Progress) -> int:
    """Its linear id. Blocks with near ids mostly write near elements, which leads the search."""
    launches = range(len(run.job.launches))
    for launch in reversed([each for each in launches if blocks_that_ran(run, each) is not None]):
        if (found := _Search(run, launch, output, index, progress).block()) is not None:
            return found
    name = element(run.comparisons[output].name, index)
    raise Error(
        f"None of the blocks that were tried writes {name}, so perhaps no block does. "
        "Name one under blocks, or empty that to run them all."
    )


class _Search:
    def __init__(
        self, run: Run, launch: int, output: int, index: tuple[int, ...], progress: Progress
    ) -> None:
        self._run, self._launch, self._index, self._progress = run, launch, index, progress
        self._view, self._sizes = run.job.outputs[output], run.job.launches[launch]
        self._target = np.ravel_multi_index(index, self._view.shape) if index else 0
        self._written: dict[int, NDArray[np.intp]] = {}

    def block(self) -> int | None:
        for block in self._candidates():
            if block not in self._written and 0 <= block < self._sizes.block_count:
                if len(self._written) == MOST_TRIED:
                    break
                footprints, _ = replayed_footprints(
                    self._run,
                    self._launch,
                    block,
                    None,
                    lambda _: self._progress(len(self._written) / MOST_TRIED),
                )
                self._written[block] = footprints.elements(self._view, are_written=True)
                if self._target in self._written[block]:
                    return block
        return None

    def _candidates(self) -> Iterator[int]:
        """Each has been run by the time that the next is asked for."""
        count = self._sizes.block_count
        yield from (int(self._target) * count // int(np.prod(self._view.shape)), 0, count - 1)
        if not (self._index and any(each.size for each in self._written.values())):
            return
        # A grid may go through its tiles row by row, column by column, or in groups of a few rows.
        x, y, z = self._sizes.grid
        axes, shape = [(1, x), (x, y), (x * y, z)], self._view.shape

        def by_columns(index: Any) -> Any:
            return np.ravel_multi_index(index, shape, order="F")

        wanted = by_columns(self._index)
        yield from self._descend(lambda flat: abs(flat - self._target), axes)
        yield from self._descend(lambda flat: self._offsets(flat).sum(0), axes)
        yield from self._descend(lambda flat: abs(by_columns(np.unravel_index(flat, shape)) - wanted), axes)
        for axis in range(len(shape)):
            yield from self._follow_line(axis, axes)

    def _offsets(self, flat: NDArray[np.intp]) -> Any:
        return abs(np.array(np.unravel_index(flat, self._view.shape)) - np.array(self._index)[:, None])

    def _gaps(self, distance: Distance) -> Callable[[], dict[int, float]]:
        """The result tells how near each block that was tried has come."""
        gap = cache(lambda block: distance(flat).min() if (flat := self._written[block]).size else np.inf)
        return lambda: {block: gap(block) for block in self._written}

    def _descend(self, distance: Distance, axes: list[tuple[int, int]]) -> Iterator[int]:
        """Steps from the nearest block by halving strides. Each axis is a stride and an extent, in ids."""
        gaps = self._gaps(distance)
        for power in reversed(range(max(extent - 1 for _, extent in axes).bit_length())):
            for stride in (unit << power for unit, extent in axes if 1 << power < extent):
                start = _nearest(gaps())
                yield start + stride
                if _nearest(gaps()) == start:
                    yield start - stride

    def _follow_line(self, axis: int, axes: list[tuple[int, int]]) -> Iterator[int]:
        """Finds blocks that are right along one axis of the array, and goes on by their spacing."""

        def off_line(flat: NDArray[np.intp]) -> Any:
            return self._offsets(flat)[axis]

        yield from self._descend(off_line, axes)
        gaps, size = self._gaps(off_line), sum(self._view.shape)
        start = _nearest(gaps())
        for step in range(1, LARGEST_GROUP + 1):
            yield from (start + step, start - step)
            near = sorted(block for block, gap in gaps().items() if not gap and abs(block - start) <= step)
            if near[1:]:
                spacing = near[1] - near[0]
                line = [(spacing, self._sizes.block_count // spacing)]
                yield from self._descend(
                    lambda flat: self._offsets(flat).sum(0) + size * off_line(flat), line
                )
                return


def _nearest(gaps: dict[int, float]) -> int:
    return min(gaps, key=gaps.__getitem__)
