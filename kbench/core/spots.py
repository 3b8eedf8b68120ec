"""Names a byte in or near an array as the user would index it."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kbench.core.view import View
from kbench.core.wording import counted


@dataclass(frozen=True, slots=True)
class Spot:
    """One place in or near an array."""

    array: str
    element: str
    """Such as `b[4, 0]` or `tile[2][32]`."""
    bounds: str
    """Why the place would be out of bounds, such as `b has shape (4, 8)`."""
    item_size: int
    record: tuple[np.dtype[Any], int] | None = None
    """In an argument, the element's dtype and the byte within it."""
    view: View | None = None
    is_before: bool = False
    """It lies before an argument. Its index is then negative as in C, and does not count from the end."""


def nearest_view(views: Iterable[View], offset: int) -> View:
    def distance(view: View) -> tuple[int, bool]:
        """Slices of one array interleave, so a byte within a view's span may lie in one of its gaps."""
        return max(view.span.start - offset, offset - view.span.stop + 1, 0), not view.holds(offset)

    return min(views, key=distance)


def in_view(view: View, offset: int) -> Spot:
    item_size = view.dtype.itemsize
    bounds = f"shape {view.shape}"
    if view.rows[0] or any(s <= 0 for s, extent in zip(view.strides, view.shape, strict=True) if extent > 1):
        bounds += f" and strides ({', '.join(f'{stride / item_size:.15g}' for stride in view.strides)}"
        bounds += ",)" if len(view.shape) == 1 else ")"
    if offset < view.span.start:
        # No index along several axes would be true to this place, so it gets the one that C gives it.
        position, inside = divmod(offset - view.offset, item_size)
        side = "before the start" if view.offset == view.span.start else "below the pointer"
        bounds = f"that is {counted(-position, 'element')} {side} of {view.name}, which has {bounds}"
        element = f"{view.name}[{position}]"
        return Spot(view.name, element, bounds, item_size, (view.dtype, inside), view, True)
    # An axis of one element may have any stride. It takes what lies past the array only if it is outermost.
    strides = [
        abs(stride) if extent > 1 or stride >= len(view.span) else 0
        for stride, extent in zip(view.strides, view.shape, strict=True)
    ] or [item_size]
    # An array that is broadcast along every axis has one element, and what lies past that has no axis.
    if not any(strides):
        strides[-1] = item_size
    extents = view.shape if view.holds(offset) else ()
    index = index_at(offset - view.span.start, strides, extents)
    inside = offset - view.span.start - sum(map(operator.mul, index, strides))
    if view.shape:
        flipped = zip(index, view.shape, view.strides, strict=True)
        index = tuple(extent - 1 - place if stride < 0 else place for place, extent, stride in flipped)
    element, bounds = f"{view.name}[{', '.join(map(str, index))}]", f"{view.name} has {bounds}"
    if inside >= item_size:
        element = f"the gap next to {element}"
    if is_before := min(index) < 0:
        bounds = f"that is before the start of a reversed axis, and {bounds}"
    return Spot(view.name, element, bounds, item_size, (view.dtype, inside), view, is_before)


def index_at(offset: int, strides: list[int], extents: tuple[int, ...] = ()) -> tuple[int, ...]:
    """Without `extents` to stay within, the outermost axis takes any excess."""
    index = [0] * len(strides)
    for axis in sorted(range(len(strides)), key=lambda axis: -strides[axis]):
        if strides[axis]:
            index[axis] = offset // strides[axis]
            index[axis] = min(index[axis], extents[axis] - 1) if extents else index[axis]
            offset -= index[axis] * strides[axis]
    return tuple(index)
