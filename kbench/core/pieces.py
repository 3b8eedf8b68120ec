"""Works on large arrays a piece at a time: small pieces stay in the cache, and large ones go to threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kbench.core.threads import thread_count

# Small enough that the temporaries of a comparison stay in the cache.
CHUNK = 1 << 14
SHARE = 1 << 20
"""The elements that a thread takes at a time. An array no larger is not worth starting one."""
_MOST_THREADS = 8
"""More would only wait for the memory."""

_Result = TypeVar("_Result")


def regions(shape: tuple[int, ...], size: int = CHUNK) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array into pieces of about `size` elements, in order."""
    inner, axis = 1, len(shape)
    while axis and inner * shape[axis - 1] <= size:
        axis -= 1
        inner *= shape[axis]
    if axis == 0:
        yield (...,)
        return
    step = size // inner
    for outer in np.ndindex(shape[: axis - 1]):
        for start in range(0, shape[axis - 1], step):
            yield (*outer, slice(start, start + step))


def for_each_share(
    work: Callable[[tuple[Any, ...]], _Result], shape: tuple[int, ...], size: int = SHARE
) -> list[_Result]:
    """Calls `work` with the index of each piece of an array. NumPy's warnings are off meanwhile."""

    def quietly(region: tuple[Any, ...]) -> _Result:
        with np.errstate(all="ignore"):
            return work(region)

    shares = list(regions(shape, size))
    threads = min(len(shares), thread_count(), _MOST_THREADS)
    if threads < 2:
        return list(map(quietly, shares))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(quietly, shares))


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    """Most of a copy's time goes into the first touch of each new page, which threads can share."""
    size = max(
        8 * SHARE // max(target.itemsize, 1), 1
    )  # Several huge pages, so that threads rarely meet in one.
    for_each_share(lambda region: np.copyto(target[region], source[region], "unsafe"), target.shape, size)
    return target
