"""What some threads read and wrote, as the small pictures of the Memory view."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.accesses import Accesses
from kbench.core.job import View
from kbench.core.wording import element
from kbench.ui.inspecting.documents import place
from kbench.ui.protocol.answers import ArrayAccesses, Banks, Footprint, StrayInfo

FOOTPRINT = (32, 128)
MARGINS = (16, 128)
"""A part of an array begins and ends on multiples of these, along its last two axes."""
NAMED_ELEMENTS = 4


def footprints(views: Sequence[View], accesses: Accesses) -> list[ArrayAccesses]:
    """The arrays that the threads strayed from come first, and those that they left alone last."""
    nothing = np.empty(0, np.int64)

    def pictured(name: str, kind: str, shape: Sequence[int], *touched: NDArray[np.intp]) -> ArrayAccesses:
        is_whole = any(stray.array == name for stray in accesses.strays)
        window = tuple(map(range, shape)) if is_whole else _window(shape, np.concatenate(touched))
        read, written = (footprint(shape, flat, window) for flat in touched)
        ends = [(axis.start, axis.stop - 1) for axis in window]
        return ArrayAccesses(
            name, f"{kind}{list(shape)}", cells_for(list(map(len, window))), read, written, ends
        )

    arrays = [
        pictured(
            view.name,
            str(view.dtype),
            view.shape,
            *(of.get(view.name, nothing) for of in (accesses.read, accesses.written)),
        )
        for view in views
        if prod(view.shape)
    ]
    for each in accesses.shared:
        arrays.append(pictured(each.name, f"shared {each.type}", each.shape, each.read, each.written))
        if request := each.worst_request:
            arrays[-1].banks = Banks(place(request.origin), request.is_read, request.conflicts, request.words)
    by_name = {array.name: array for array in arrays}
    for stray in accesses.strays:
        if stray.array not in by_name:
            bare = footprint((), nothing)
            arrays.append(
                by_name.setdefault(stray.array, ArrayAccesses(stray.array, "", [1, 1], bare, bare, []))
            )
        by_name[stray.array].strays.append(
            StrayInfo(str(stray), place(stray.origin), stray.is_before, stray.is_after)
        )
    return sorted(arrays, key=lambda array: (not array.strays, not array.read.count + array.written.count))


def _window(shape: Sequence[int], flat: NDArray[np.intp]) -> tuple[range, ...]:
    """The part of an array to draw. In all of a large one, a thread's elements would be a dot."""
    if not flat.size or prod(shape) <= prod(FOOTPRINT):
        return tuple(map(range, shape))
    margins = [*[1] * len(shape), *MARGINS][-len(shape) :]
    return tuple(
        range(int(at.min()) // margin * margin, min(extent, (int(at.max()) // margin + 1) * margin))
        for at, extent, margin in zip(np.unravel_index(flat, shape), shape, margins, strict=True)
    )


def _rows_and_columns(shape: Sequence[int]) -> tuple[int, int]:
    return prod(shape[:-1]), prod(shape[-1:])


def cells_for(shape: Sequence[int]) -> list[int]:
    return [
        ceil(size / ceil(size / most)) for size, most in zip(_rows_and_columns(shape), FOOTPRINT, strict=True)
    ]


def footprint(shape: Sequence[int], flat: NDArray[np.int64], window: Sequence[range] = ()) -> Footprint:
    """The picture is of the `window`, which holds all of `flat`, or else of the whole array."""
    named = [tuple(map(int, np.unravel_index(at, shape))) for at in flat[:NAMED_ELEMENTS]]
    if window:
        inside = [at - axis.start for at, axis in zip(np.unravel_index(flat, shape), window, strict=True)]
        shape = list(map(len, window))
        flat = np.ravel_multi_index(inside, shape)
    (rows, columns), cells = _rows_and_columns(shape), cells_for(shape)
    touched = np.zeros((cells[0], cells[1] + 2), np.int8)
    touched[flat // columns * cells[0] // rows, flat % columns * cells[1] // columns + 1] = 1
    row, edge = np.nonzero(np.diff(touched))
    return Footprint(
        count=flat.size,
        first=[element("", index) for index in named if index],
        runs=np.column_stack([row[::2], edge[::2], edge[1::2]]).tolist(),
    )
