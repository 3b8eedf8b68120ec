"""Picks the elements of an array that a map has room for, and packs them for the browser (web/patch.js)."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arithmetic import ceil_div
from kbench.core.comparison import is_floating, members
from kbench.core.errors import Error
from kbench.ui.inspecting.arrays import Coordinates, ShownArray
from kbench.ui.inspecting.pooling import box_for, first_in_boxes, worst_in_boxes
from kbench.ui.protocol.answers import Column, Patch
from kbench.ui.protocol.requests import Region

SMALL = 1 << 14
"""An array of up to this many elements is sent whole, and then zooms without Python."""


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """The elements that stand for an array, or for a part of it, on a map."""

    index: Coordinates
    box: tuple[int, ...] | None = None
    """How many elements each one stands for, along the array's axes."""
    step: tuple[int, ...] | None = None
    """The same, along the map's rows and columns."""


def sample_all(array: ShownArray, cells: int) -> Sample:
    box = box_for(array.shape, cells)
    if array.is_sampled:
        return Sample(first_in_boxes(array.shape, array.ran_worst_first, box), box=box)
    return Sample(tuple(at.ravel() for at in worst_in_boxes(array.badness, box)), box=box)


def sample_region(array: ShownArray, region: Region) -> Sample:
    _require_within(array, region)
    if region.index is not None:
        return Sample(tuple(np.array([at]) for at in region.index))
    y, x = _pool_sampled(array, region) if array.is_sampled else _pool_whole(array, region)
    y, x = y + region.start[0], x + region.start[1]
    row, column = region.row, region.column
    along = {column: y * region.fold + x} if row is None else {row: y, column: x}
    real = along[column] < array.shape[column]
    index = (along.get(axis, np.full_like(y, at))[real] for axis, at in enumerate(region.at))
    return Sample(tuple(index), step=region.step)


def _pool_whole(array: ShownArray, region: Region) -> Coordinates:
    """The row and column of each cell's worst element, counted from the region's start."""
    row, column, fold = region.row, region.column, region.fold
    top, left = region.start
    bottom, right = np.add(region.start, np.multiply(region.count, region.step))
    plane = array.badness[
        tuple(slice(None) if axis in (row, column) else at for axis, at in enumerate(region.at))
    ]
    if row is None:
        rows = _folded(plane[top * fold : bottom * fold], fold)
    else:
        rows = (plane if row < column else plane.T)[top:bottom]
    return tuple(at.ravel() for at in worst_in_boxes(rows[:, left:right], region.step))


def _pool_sampled(array: ShownArray, region: Region) -> Coordinates:
    """Like `_pool_whole`, but looks only at the elements that ran."""
    row, column, fold = region.row, region.column, region.fold
    ran, length = array.ran_worst_first, array.shape[column]
    y, x = np.divmod(ran[column], fold) if row is None else (ran[row], ran[column])
    y, x = y - region.start[0], x - region.start[1]
    plane = (ceil_div(length, fold), fold) if row is None else (array.shape[row], length)
    height, width = np.clip(np.subtract(plane, region.start), 0, np.multiply(region.count, region.step))
    shown = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    for axis, at in enumerate(region.at):
        if axis not in (row, column):
            shown &= ran[axis] == at
    return first_in_boxes((height, width), (y[shown], x[shown]), region.step)


def _require_within(array: ShownArray, region: Region) -> None:
    name, shape = array.comparison.name, array.shape
    index = region.at if region.index is None else region.index
    if len(index) != len(shape) or any(at >= extent for at, extent in zip(index, shape, strict=True)):
        raise Error(f"{name} has the shape {list(shape)}, so it has no element {list(index)}.")
    if region.row == region.column or max(region.row or 0, region.column) >= len(shape):
        raise Error(f"{name} cannot be shown with axis {region.row} down and axis {region.column} across.")


def _folded(line: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    if spare := -line.size % width:
        line = np.pad(line, (0, spare), constant_values=-1)
    return line.reshape(-1, width)


def value_columns(array: ShownArray, sample: Sample) -> dict[str, NDArray[Any]]:
    part = array.comparison[sample.index]
    columns = _exact("value", part.output)
    if part.expected is not None:
        columns |= _exact("reference", part.expected)
        wide = part.output.dtype.itemsize > 4
        with np.errstate(all="ignore"):
            for name in ("absolute", "relative", "ulp", "allowed"):
                columns[name] = getattr(part, name).astype(np.float64 if wide else np.float32)
    return columns


def _exact(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Convert `values` losslessly to JavaScript's types. Compound values get a column for each part."""
    if values.dtype.names or values.dtype.kind == "c":
        parts = members(values) if values.dtype.names else (values.real, values.imag)
        columns = [column for part in parts for column in _exact(name, part).values()]
        return {f"{name} {at}" if at else name: column for at, column in enumerate(columns)}
    if is_floating(values.dtype):
        return {name: values.astype(np.float32 if values.dtype.itemsize <= 4 else np.float64)}
    return {name: values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)}


def patch(array: ShownArray, sample: Sample, columns: Mapping[str, NDArray[Any]]) -> Patch:
    flat = np.ravel_multi_index(sample.index, array.shape).astype(
        np.uint32 if array.size < 1 << 32 else np.float64
    )
    every = {
        "index": flat,
        "state": array.status_at(sample.index),
        "ratio": array.badness_at(sample.index),
        **columns,
    }
    return Patch(sample.box, sample.step, {name: _packed(column) for name, column in every.items()})


def _packed(column: NDArray[Any]) -> Column:
    return Column(column.dtype.name, base64.b64encode(column.tobytes()).decode())
