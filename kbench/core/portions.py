"""Names some elements of an array by the box that holds them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Portion:
    """Some elements of an array, and the smallest box that holds them."""

    array: str
    count: int
    box: tuple[range, ...]

    def __str__(self) -> str:
        """Such as `x[3, 0:64]` or, where the elements do not fill their box, `7 elements of x[3, 0:64]`."""
        box = ", ".join(f"{axis.start}:{axis.stop}" if axis[1:] else str(axis.start) for axis in self.box)
        share = "" if self.count == math.prod(map(len, self.box)) else f"{self.count:,} elements of "
        return f"{share}{self.array}[{box}]" if self.box else self.array


def region_in_words(name: str, shape: tuple[int, ...], flat: NDArray[np.intp]) -> str:
    """Of the elements at some positions in C order."""
    axes = np.unravel_index(flat, shape) if shape else ()
    return str(Portion(name, len(flat), tuple(range(axis.min(), axis.max() + 1) for axis in axes)))
