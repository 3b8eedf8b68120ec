"""Goes between the linear id of a block or thread and its coordinates, and checks those that users give."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import Error
from kbench.core.findings import Dim3


def coordinates(linear: int, extents: Dim3) -> Dim3:
    rest, x = divmod(int(linear), extents[0])
    z, y = divmod(rest, extents[1])
    return x, y, z


def first_of_cluster(blocks: Any, grid: Dim3, cluster: Dim3) -> Any:
    """For the linear id of a block, or an array of them, that of the block of rank 0 in its cluster."""
    place = np.unravel_index(blocks, grid, order="F")
    first = tuple(axis - axis % size for axis, size in zip(place, cluster, strict=True))
    return np.ravel_multi_index(first, grid, order="F")


def clusters_of(blocks: Any, grid: Dim3, cluster: Dim3) -> NDArray[np.int64]:
    """The blocks of the clusters that some blocks are in: a row for each cluster, in the order of rank."""
    ranks = np.unravel_index(np.arange(math.prod(cluster)), cluster, order="F")
    firsts = np.unique(first_of_cluster(blocks, grid, cluster))
    return np.asarray(np.add.outer(firsts, np.ravel_multi_index(ranks, grid, order="F")), np.int64)


def position(given: Any, count: int, owner: str, noun: str) -> int:
    """As in a list, -1 is the last."""
    try:
        return range(count)[operator.index(given)]
    except (TypeError, IndexError):
        cure = f"Give a whole number from 0 to {count - 1:,}." if count else "It has none."
        raise Error(f"{owner} has no {noun} {given!r}. {cure}") from None


def linear_id(given: Any, extents: Dim3, noun: str) -> int:
    """Of a block or thread that is given by its linear id, or as (x, y, z)."""
    if not np.iterable(given):
        return position(given, math.prod(extents), "the grid" if noun == "block" else "a block", noun)
    axes = tuple(given)
    x, y, z, *surplus = (*axes, 0, 0, 0)[: max(len(axes), 3)]
    inside = all(
        hasattr(i, "__index__") and 0 <= i < extent for i, extent in zip((x, y, z), extents, strict=True)
    )
    if surplus or not inside:
        raise Error(f"there is no {noun} {given!r} among {extents}. Give (x, y, z), or one linear id.")
    return int(x + extents[0] * (y + extents[1] * z))
