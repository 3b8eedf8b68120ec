"""Marks that tell `kb.run` which arguments the kernel writes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, slots=True)
class Out:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, slots=True)
class InOut:
    array: Any


def out(shape: int | tuple[int, ...], dtype: DTypeLike) -> Out:
    """A pure output, which starts uninitialised."""
    return Out(tuple(int(extent) for extent in np.atleast_1d(np.array(shape, np.int64))), np.dtype(dtype))


def inout(array: Any) -> InOut:
    """An array that the kernel updates in place. The kernel gets a copy, so `array` never changes."""
    return InOut(array)
