"""Patterns in where the wrong elements lie."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.patterns.chance import is_telling
from kbench.core.arithmetic import ceil_div
from kbench.core.job import Job

COMMON_TILES = (1024, 512, 256, 128, 64, 32, 16, 8, 4, 2)


HasTile = Callable[[int | None, int], bool]
"""Whether an axis, or for None the flat output, is cut into tiles of a size."""


def place_pattern(
    wrong: NDArray[np.bool_], tiles: Sequence[int] = (), has_tile: HasTile = lambda axis, tile: True
) -> str | None:
    """`tiles` are the sizes by which the launch is likely to have cut the output."""
    count, sizes = int(np.count_nonzero(wrong)), list(dict.fromkeys([*tiles, *COMMON_TILES]))
    if count == wrong.size:
        return None
    phrases = list(_end_of_memory(wrong, count, sizes, has_tile))
    phrases = phrases or [
        each for axis in range(wrong.ndim) for each in _along(wrong, count, axis, sizes, has_tile)
    ]
    phrases = phrases or list(_edges(wrong, count, sizes, has_tile))[:1]
    return f"They lie in {', and in '.join(phrases)}." if phrases else None


def likely_tiles(job: Job) -> list[int]:
    """The sizes that the kernel's schedule, defines and launch suggest, largest first."""
    blocks = [launch.block for launch in job.launches]
    stated = [
        size
        for value in job.kernel.attrs.values()
        for size in (value if isinstance(value, tuple) else [value])
    ]
    sizes = [*stated, *(size for block in blocks for size in (*block, math.prod(block)))]
    return sorted({size for size in sizes if isinstance(size, int) and size > 1}, reverse=True)


def axis_name(axis: int, rank: int) -> str:
    return {1: ("element",), 2: ("row", "column")}[rank][axis] if rank <= 2 else f"axis-{axis} slice"


def _along(
    wrong: NDArray[np.bool_], count: int, axis: int, tiles: Sequence[int], has_tile: HasTile
) -> Iterator[str]:
    extent, noun = wrong.shape[axis], axis_name(axis, wrong.ndim)
    hit = np.flatnonzero(wrong.any(tuple(each for each in range(wrong.ndim) if each != axis)))
    first, last = int(hit[0]), int(hit[-1])
    span = f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"

    def is_likely(width: int) -> bool:
        return 2 * hit.size >= width and is_telling(count, width * (wrong.size // extent), wrong.size)

    is_whole = hit.size == extent - 1 > 1 and count >= 0.9 * hit.size * (wrong.size // extent)
    if (is_whole or (hit.size == extent - 1 > 1 and is_likely(hit.size))) and last - first == extent - 2:
        yield f"every {noun} but the {'first' if first else 'last'}"
    elif (tile := _last_tile(extent, first, tiles, partial(has_tile, axis))) and (
        is_likely(extent % tile) or (first == last == extent - 1 and extent > 100)
    ):
        yield f"the last partial tile of {tile} ({span} of {extent})"
    elif (
        hit.size > 2 and (step := int(np.gcd.reduce(np.diff(hit)))) > 1 and is_likely(ceil_div(extent, step))
    ):
        yield f"the {noun}s whose index % {step} is {first % step}"
    elif is_likely(last - first + 1) and (last - first + 1 == hit.size or 2 * (last - first) < extent):
        yield f"{span} of {extent}"
    elif hit.size == 2 and (first, last) == (0, extent - 1) and is_likely(2):
        yield f"the first and last {noun}s"


def _last_tile(extent: int, first: int, tiles: Sequence[int], is_real: Callable[[int], bool]) -> int | None:
    """A tile size whose last, partial tile starts at `first`."""
    return next(filter(is_real, (t for t in tiles if 1 < t < extent and extent - extent % t == first)), None)


def _end_of_memory(
    wrong: NDArray[np.bool_], count: int, tiles: Sequence[int], has_tile: HasTile
) -> Iterator[str]:
    """The tail of a kernel that treats its output as flat, which begins in the middle of a row."""
    first = int(wrong.argmax())
    tail = wrong.size - first
    if wrong.ndim > 1 and first % wrong.shape[-1] and count >= 0.9 * tail > 1:
        last = f"the last {tail:,} elements in memory"
        if tile := _last_tile(wrong.size, first, tiles, partial(has_tile, None)):
            yield f"the last partial tile of {tile} ({last})"
        elif count == tail > wrong.shape[-1] and first > wrong.shape[-1]:
            yield last


def _edges(wrong: NDArray[np.bool_], count: int, tiles: Sequence[int], has_tile: HasTile) -> Iterator[str]:
    """Patterns that no single axis shows."""
    if wrong.ndim < 2:
        return
    rows, columns = wrong.shape[-2:]
    for tile in tiles:
        whole = wrong[..., : rows - rows % tile, : columns - columns % tile]
        rim = wrong.size - whole.size
        fits = 2 * count >= rim and is_telling(count, rim, wrong.size) and not whole.any()
        if (
            fits
            and tile < min(rows, columns)
            and all(has_tile(wrong.ndim - back, tile) for back in (1, 2) if wrong.shape[-back] % tile)
        ):
            yield f"the last partial tiles of {tile}, along the bottom and right edges"
    inner = wrong[..., 1:-1, 1:-1]
    if is_telling(count, wrong.size - inner.size, wrong.size) and not inner.any():
        yield "the border"
