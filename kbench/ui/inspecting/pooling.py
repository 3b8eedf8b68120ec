"""Shrinks an array for display. Each box of elements keeps its worst, so that no wrong element is hidden."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arithmetic import ceil_div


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
    # Along an outer axis, reduceat reads memory with a large stride and takes ten times as long.
    return np.stack([part.max(axis) for part in np.split(array, starts[1:], axis)], axis)


def first_in_boxes(
    shape: Sequence[int], elements: Sequence[NDArray[np.intp]], box: Sequence[int]
) -> tuple[NDArray[np.intp], ...]:
    """For each axis, the coordinates of the first of `elements` in every box, or of an empty box's corner.

    The work depends on the numbers of elements and boxes, and not on the size of the array.
    """
    counts = [ceil_div(extent, size) for extent, size in zip(shape, box, strict=True)]
    boxes = np.ravel_multi_index([at // size for at, size in zip(elements, box, strict=True)], counts)
    first = np.full(prod(counts), boxes.size)
    np.minimum.at(first, boxes, np.arange(boxes.size))
    occupied = first < boxes.size
    coordinates = tuple(at.ravel() * size for at, size in zip(np.indices(counts), box, strict=True))
    for chosen, at in zip(coordinates, elements, strict=True):
        chosen[occupied] = at[first[occupied]]
    return coordinates


def box_for(shape: Sequence[int], cells: int) -> tuple[int, ...]:
    """The box that leaves at most `cells` boxes, found by doubling it along the axis with most boxes."""
    box = [1] * len(shape)
    while prod(counts := [ceil_div(extent, size) for extent, size in zip(shape, box, strict=True)]) > max(
        cells, 1
    ):
        box[counts.index(max(counts))] *= 2
    return tuple(box)
