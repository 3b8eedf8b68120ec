"""Shrinks an array for display by keeping the worst element of each box, so that none can hide."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray


def worst_in_boxes(badness: NDArray[np.float32], box: Sequence[int]) -> tuple[NDArray[np.intp], ...]:
    """For each axis, the coordinates of every box's largest element. `badness` holds no NaN.

    Maxima are far cheaper than argmax, so this takes maxima one axis at a time and then retraces its steps,
    which only touches one line of elements for each box and axis.
    """
    levels = [badness]
    for axis, size in enumerate(box):
        levels.append(_maxima(levels[-1], axis, size))
    coordinates: list[Any] = list(np.indices(levels.pop().shape))
    for axis in reversed(range(len(box))):
        level = levels.pop()
        line = np.minimum(
            coordinates[axis][..., None] * box[axis] + np.arange(box[axis]), level.shape[axis] - 1
        )
        index = tuple(line if other == axis else at[..., None] for other, at in enumerate(coordinates))
        coordinates[axis] = coordinates[axis] * box[axis] + level[index].argmax(-1)
    return tuple(coordinates)


def _maxima(array: NDArray[np.float32], axis: int, size: int) -> NDArray[np.float32]:
    if size == 1:
        return array
    starts = np.arange(0, array.shape[axis], size)
    if axis == array.ndim - 1:
        return np.maximum.reduceat(array, starts, axis)
    # Along an outer axis, reduceat walks against the grain of memory and takes ten times as long.
    return np.stack([part.max(axis) for part in np.split(array, starts[1:], axis)], axis)


def box_for(shape: Sequence[int], cells: int) -> tuple[int, ...]:
    """The box that leaves at most `cells` boxes, found by halving whichever axis has most of them."""
    box = [1] * len(shape)
    while prod(counts := [-(-extent // size) for extent, size in zip(shape, box, strict=True)]) > max(
        cells, 1
    ):
        box[counts.index(max(counts))] *= 2
    return tuple(box)
