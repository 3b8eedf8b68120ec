"""The writers of an output, by element for the thread map and by thread for the view of one block."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.accesses import replayed_footprints
from kbench.analysis.replays import blocks_that_ran
from kbench.analysis.writers import writers_at
from kbench.core.errors import Error
from kbench.core.grids import position
from kbench.core.job import Progress
from kbench.core.run import Run
from kbench.replay.writers import Writers
from kbench.ui.inspecting.arrays import Coordinates, ShownArray
from kbench.ui.inspecting.lookup import numbered
from kbench.ui.protocol.answers import BlockThreads

MOST_SCANNED = 1 << 26
"""The view of a block looks up the writer of every element that ran, which takes about 40 bytes for each."""


class OutputWriters:
    def __init__(self, run: Run, output: int, array: ShownArray, progress: Progress) -> None:
        self._run, self._output, self._array, self._progress = run, output, array, progress

    def at(self, index: Coordinates) -> Writers:
        # A scalar is shown as an array with one axis.
        return writers_at(
            self._run, self._output, np.newaxis if self._array.is_scalar else index, self._progress
        )

    def threads_of(self, launch: int, block: int) -> BlockThreads:
        """For each thread: how many elements it wrote, how many of them are wrong, and the worst."""
        size = numbered(self._run.job.launches, launch, "launch").thread_count
        comparison, writers = self._array.comparison, self._of_checked
        positions = np.flatnonzero(writers.block == block)
        positions = positions[writers.launch.flat[positions] == launch]
        positions = positions[np.argsort(-self._array.badness.flat[positions], kind="stable")]
        threads = writers.thread.flat[positions]
        worst = np.full(size, -1)
        active, first = np.unique(threads, return_index=True)
        worst[active] = positions[first] if comparison.ran is None else comparison.ran[positions[first]]
        wrong = threads[comparison.checked.status.flat[positions] != 0]
        chosen = blocks_that_ran(self._run, launch)
        return BlockThreads(
            written=np.bincount(threads, minlength=size).tolist(),
            wrong=np.bincount(wrong, minlength=size).tolist(),
            worst=worst.tolist(),
            ran=chosen is None or block in chosen,
        )

    def stores_of(self, launch: int, block: int) -> list[int] | None:
        """How often each thread wrote to the output, even where another did so later.

        None where the output shares its memory with another array, or is only made from what the block wrote.
        """
        job = self._run.job
        view = job.outputs[self._output]
        position(block, numbered(job.launches, launch, "launch").block_count, "the grid", "block")
        if any(each.buffer == view.buffer and each != view for each in job.outputs):
            return None
        stores = replayed_footprints(self._run, launch, block, None, self._progress)[0].stores(view)
        return stores.tolist() if stores.any() or not job.launches[launch].views else None

    @cached_property
    def _of_checked(self) -> Writers:
        """The writers of the elements that ran, in the order of `comparison.checked`."""
        comparison = self._array.comparison
        if (size := comparison.checked.output.size) > MOST_SCANNED:
            raise Error(f"{comparison.name} has {size:,} elements, too many to sort by their threads.")
        if comparison.ran is None:
            return writers_at(self._run, self._output, ..., self._progress)
        return self.at(np.unravel_index(comparison.ran, self._array.shape))


def writer_columns(writers: Writers) -> dict[str, NDArray[np.int32] | NDArray[np.float64]]:
    # A grid can have more than 2**31 blocks, and the views cannot calculate with 64-bit integers.
    is_huge = writers.block.max(initial=0) > np.iinfo(np.int32).max
    return {
        "block": writers.block.astype(np.float64) if is_huge else writers.block.astype(np.int32),
        "thread": writers.thread.astype(np.int32),
        "line": writers.line.astype(np.int32),
        "launch": writers.launch.astype(np.int32),
    }
