"""Other shapes for a built kernel's inputs. Axes of equal extent are taken to be one, and change together."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.patterns.places import likely_tiles
from kbench.backends.binding.snapshot import snapshot
from kbench.core.arguments import Arguments
from kbench.core.errors import Error
from kbench.core.kernel import Kernel
from kbench.core.run import Run

PRIMES = (3, 37, 251)
MOST_TILES = 3
# An awkward shape may be larger than the original, but only while that stays cheap.
SMALL = 1 << 18


def shapes_of(arguments: Arguments) -> list[tuple[int, ...]]:
    return [array.view.shape for array in arguments.arrays()]


def awkward_changes(run: Run) -> Iterator[tuple[int, int]]:
    """Pairs of an extent and what to make it."""
    around_tiles = [tile + step for tile in likely_tiles(run.job)[:MOST_TILES] for step in (-1, 1)]
    largest = max(map(np.prod, shapes_of(run.arguments)), default=0)
    for old in _extents(run):
        for new in sorted({1, *PRIMES, *around_tiles, old - 1, old + 1} - {0, old}):
            if largest * new / old <= max(SMALL, 2 * largest):
                yield old, new


def smaller_changes(run: Run) -> Iterator[tuple[int, int]]:
    """The boldest first."""
    for old in _extents(run):
        steps = {1, 2, 3, *((1 << power) + 1 for power in range(2, old.bit_length())), old // 2}
        yield from ((old, new) for new in sorted(steps) if 0 < new < old)


def _extents(run: Run) -> list[int]:
    # A launch given by hand suits one shape only.
    is_by_hand = run.settings.grid is not None or run.settings.block is not None
    kernel = run.kernel.rebuildable
    if is_by_hand or kernel is None or kernel.edited:
        return []
    return sorted(
        {extent for shape in shapes_of(run.arguments) for extent in shape if extent > 1}, reverse=True
    )


def resized(arguments: Arguments, old: int, new: int) -> Arguments:
    """Each axis of extent `old` is cut short, or goes round again."""

    def resize(array: NDArray[Any]) -> NDArray[Any]:
        for axis in np.flatnonzero(np.equal(array.shape, old)):
            array = array.take(np.arange(new), axis, mode="wrap")
        may_index_it = (
            array.dtype.kind in "iu" and array.size and array.min() >= 0 and new <= array.max() < old
        )
        return array % new if may_index_it else array

    return snapshot(
        [resize(value) if isinstance(value, np.ndarray) else value for value in arguments.given()]
    )


def rebuilt(kernel: Kernel, arguments: Arguments) -> Kernel | None:
    """None where the function or its schedule does not suit these shapes."""
    assert kernel.rebuildable is not None
    try:
        return kernel.rebuildable.for_examples(*arguments.given())
    except Error:
        return None
