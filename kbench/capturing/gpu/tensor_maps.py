"""Puts kbench's tensor maps in place of the driver's, in the copies that the emulator gets."""

import numpy as np

from kbench.core.driver_maps import from_drivers_bytes
from kbench.core.memory import Bytes
from kbench.core.tensor_maps import ALIGNMENT, SIZE

ADDRESSES = range(1 << 32, 1 << 48)
_MOST_TRIED = 4096
"""An array with more addresses than this is a table of pointers, and trying each would take too long."""


def with_our_maps(data: Bytes, start: int = 0) -> Bytes:
    """`data` itself if it holds no map. `start` is its address, since a map is aligned."""
    first = -start % ALIGNMENT
    count = (data.size - first - SIZE) // ALIGNMENT + 1
    if count <= 0:
        return data
    words = data[first : first + count * ALIGNMENT].view(np.uint64)[:: ALIGNMENT // 8]
    places = np.flatnonzero((words >= ADDRESSES.start) & (words < ADDRESSES.stop) & (words % 16 == 0))
    changed = data
    for offset in (first + ALIGNMENT * places[:_MOST_TRIED]).tolist():
        if map := from_drivers_bytes(data[offset : offset + SIZE].tobytes()):
            changed = data.copy() if changed is data else changed
            changed[offset : offset + SIZE] = np.frombuffer(map.encoded(), np.uint8)
    return changed
