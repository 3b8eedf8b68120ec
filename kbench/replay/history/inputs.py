"""Says which elements of the input arrays are in a slice."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kbench.core.job import View
from kbench.core.memory import PAGE, Bytes
from kbench.core.portions import Portion

_PAGES_AT_ONCE = 256


def portion_of(view: View, flags: Bytes, pages: Bytes, flag: int) -> Portion | None:
    """The elements that have `flag` in any of their bytes. Only the `pages` that are marked can have it."""
    count, last = 0, -1
    lows, highs = list(view.shape), [0] * len(view.shape)
    word = math.gcd(view.dtype.itemsize, 8, view.offset, *view.strides)
    for offsets in _flagged(flags, pages, flag, word) if 0 not in view.shape else ():
        _, starts, indices = elements_at(view, offsets)
        if len(starts):
            count, last = count + int(np.count_nonzero(np.diff(starts, prepend=last))), starts[-1]
            lows = [min(low, int(index.min())) for low, index in zip(lows, indices, strict=True)]
            highs = [max(high, int(index.max()) + 1) for high, index in zip(highs, indices, strict=True)]
    for axis, stride in enumerate(view.strides):
        if not stride:  # Along a broadcast axis, all elements are the same memory.
            count, highs[axis] = count * view.shape[axis], view.shape[axis]
    return Portion(view.name, int(count), tuple(map(range, lows, highs))) if count else None


def _flagged(flags: Bytes, pages: Bytes, flag: int, word: int) -> Iterator[NDArray[np.intp]]:
    """The offsets of the words that have `flag`, in order and a few at a time."""
    marked, rows = np.flatnonzero(pages), flags.view(f"u{word}").reshape(-1, PAGE // word)
    in_any_byte = int.from_bytes(bytes([flag] * word))
    for start in range(0, len(marked), _PAGES_AT_ONCE):
        some = marked[start : start + _PAGES_AT_ONCE]
        found = np.flatnonzero(rows[some] & in_any_byte != 0) * word
        yield some[found // PAGE] * PAGE + (found & PAGE - 1)


def elements_at(
    view: View, offsets: NDArray[np.intp]
) -> tuple[NDArray[np.bool_], NDArray[np.intp], list[NDArray[np.intp]]]:
    """Which offsets lie in the view. For those, where their element starts, and its index along each axis."""
    axes = list(zip(view.shape, view.strides, strict=True))
    rest = offsets - view.offset - sum(min(stride * (extent - 1), 0) for extent, stride in axes)
    indices = [np.zeros_like(rest)] * len(axes)
    for axis, (extent, stride) in sorted(enumerate(axes), key=lambda item: -abs(item[1][1])):
        if stride:
            steps = np.clip(rest // abs(stride), 0, extent - 1)
            rest -= steps * abs(stride)
            indices[axis] = steps if stride > 0 else extent - 1 - steps
    inside = (rest >= 0) & (rest < view.dtype.itemsize)
    return inside, (offsets - rest)[inside], [index[inside] for index in indices]
