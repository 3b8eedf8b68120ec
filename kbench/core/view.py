"""An array within a buffer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.memory import Bytes


@dataclass(frozen=True, slots=True)
class View:
    """An array as the user knows it, within a buffer. Offset and strides are in bytes."""

    name: str
    buffer: int
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> range:
        """The bytes from its lowest element to the end of its highest."""
        reaches = [
            stride * max(extent - 1, 0) for stride, extent in zip(self.strides, self.shape, strict=True)
        ]
        low = self.offset + sum(min(reach, 0) for reach in reaches)
        return range(low, self.offset + sum(max(reach, 0) for reach in reaches) + self.dtype.itemsize)

    @property
    def rows(self) -> tuple[tuple[tuple[int, int], ...], int]:
        """Its bytes as rows with no gap in them, from the start of `span`.

        First comes the stride and extent of each axis of rows, outermost first, and then the size of a row.
        Axes that overlap, as those of a sliding window do, become one axis that covers both.
        """
        if 0 in self.shape:
            return (), 0
        axes = [(1, self.dtype.itemsize)]
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if not stride or extent == 1:
                continue
            while axes and stride <= sum(step * (count - 1) for step, count in axes) + (not axes[1:]):
                step, count = axes.pop()
                common = math.gcd(step, stride)
                stride, extent = common, (step * (count - 1) + stride * (extent - 1)) // common + 1
            if axes and stride == math.prod(axes[-1]):
                stride, extent = axes[-1][0], axes.pop()[1] * extent
            axes.append((stride, extent))
        return tuple(axes[:0:-1]), axes[0][1]

    def offset_of(self, index: tuple[int, ...]) -> int:
        """Where in the buffer an element begins."""
        return self.offset + sum(place * stride for place, stride in zip(index, self.strides, strict=True))

    def holds(self, offsets: Any) -> NDArray[np.bool_]:
        """Which bytes of the buffer belong to one of its elements."""
        axes, row_size = self.rows
        rest = np.asarray(offsets) - self.span.start
        inside = rest >= 0
        for stride, extent in axes:
            index, rest = np.divmod(rest, stride)
            inside &= index < extent
        return np.asarray(inside & (rest < row_size))

    def of(self, memory: Bytes) -> NDArray[Any]:
        """This array within `memory`, which holds the bytes of its buffer."""
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)
