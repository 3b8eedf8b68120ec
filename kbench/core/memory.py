"""Host memory that costs only the pages that are in use, and the buffers that hold a run's arrays."""

import math
import mmap
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kbench.core.errors import Error
from kbench.core.pieces import copy_into
from kbench.core.platforms import IS_LINUX

if TYPE_CHECKING:
    from kbench.core.view import View

Bytes: TypeAlias = NDArray[np.uint8]

PAGE_SHIFT = 12
PAGE = 1 << PAGE_SHIFT
_HUGE_PAGE = 1 << 21

# Python names this flag only from 3.13 on. Without it, Linux refuses a mapping larger than the machine's RAM.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def reserved(count: int, dtype: DTypeLike, is_dense: bool = False) -> NDArray[Any]:
    """Zeros that take memory a page at a time, as they are written. Dense ones get huge pages."""
    size = max(count, 1) * np.dtype(dtype).itemsize
    if not IS_LINUX:  # Only the arrays of a saved run come here, and the flags below are Linux's own.
        return np.frombuffer(mmap.mmap(-1, size), dtype, count)
    # One huge page costs what 40 small ones do. The system gives one only if all of it lies in the mapping.
    huge = (size + _HUGE_PAGE // 2) // _HUGE_PAGE * _HUGE_PAGE if is_dense else 0
    try:
        mapping = mmap.mmap(-1, max(size, huge) + (_HUGE_PAGE if huge else 0), mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError as error:
        raise Error(
            f"The system refused to set aside {size / 2**30:,.1f} GiB of addresses ({error.strerror}), of "
            "which kbench would use only a part. Raise `ulimit -v` and `ulimit -d`, or use smaller arrays."
        ) from error
    start = -np.frombuffer(mapping, np.uint8).ctypes.data % _HUGE_PAGE if huge else 0
    with suppress(OSError):  # A kernel that was built without huge pages does not know this advice.
        mapping.madvise(mmap.MADV_NOHUGEPAGE)
        if huge:
            mapping.madvise(mmap.MADV_HUGEPAGE, start, huge)
    return np.frombuffer(mapping, dtype, count, start)


def blank(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Room that will all be written. A large array from `malloc` would begin and end in small pages."""
    is_large = count * np.dtype(dtype).itemsize >= _HUGE_PAGE // 2
    return reserved(count, dtype, is_dense=True) if is_large else np.empty(count, dtype)


@dataclass(frozen=True, slots=True)
class Rows:
    """Evenly spaced stretches of bytes within a buffer. The last axis is one stretch, and has stride 1."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def covering(cls, low: int, shape: tuple[int, ...], strides: tuple[int, ...], item_size: int) -> "Rows":
        """The bytes of an array whose lowest is at `low`, with every gap that is smaller than a page."""
        if 0 in shape:
            return cls(low, (0,), (1,))
        axes = sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True))
        length, outer = item_size, list[tuple[int, int]]()
        for stride, extent in axes:
            if not outer and stride - length < PAGE:
                length += stride * (extent - 1)
            elif extent > 1:
                outer.insert(0, (stride, extent))
        return cls(low, (*(extent for _, extent in outer), length), (*(stride for stride, _ in outer), 1))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, memory: NDArray[Any]) -> NDArray[Any]:
        """These rows of `memory`, which holds the bytes of the buffer, or a shadow entry for each of them."""
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * memory.itemsize, strides)


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """The bytes of one allocation. Arguments that overlap in the caller's memory share one."""

    size: int
    contents: Bytes | None
    """Read-only, or None for memory that starts uninitialised."""
    skew: int = 0
    """How far the first byte lies past a multiple of ALLOCATION_ALIGNMENT, as it does for `x[1:]`."""
    sparse: tuple[Rows, ...] | None = None
    """For strided arrays with wide gaps, the parts that hold data. The rest is zeros that take no memory."""
    checksum: int | None = None
    """Set if `contents` is the caller's own memory, too large to copy. It tells whether that has changed."""
    undefined: Bytes | None = None
    """If only a part of `contents` has been set, 0xFF for each byte that has not, and 0 for the others."""
    pointers: Mapping[int, "View"] = field(default_factory=dict)
    """For an offset into `contents`, the array whose 8-byte address belongs there."""
    made_by: str | None = None
    """For an allocation of a captured program, the call that made it, such as `cudaMalloc at main.cu:12`."""
    freed_at: str | None = None
    """Where that program freed it, if it has. Every access is then a fault."""
    allows_any_offset: bool = False
    """A pointer into it may reach all of it, and not only the view that the pointer came from."""

    @property
    def parts(self) -> tuple[Rows, ...]:
        """Whoever copies a buffer copies these, and so leaves its gaps alone."""
        return (Rows(0, (self.size,), (1,)),) if self.sparse is None else self.sparse

    @property
    def has_changed(self) -> bool:
        return self.checksum is not None and self.checksum != self.current_checksum()

    def current_checksum(self) -> int:
        """Adding up each page first makes this as fast as reading the memory."""
        assert self.contents is not None
        whole = self.size - self.size % PAGE
        sums = self.contents[:whole].view(np.uint64).reshape(-1, PAGE // 8).sum(1)
        return zlib.crc32(self.contents[whole:].data, zlib.crc32(sums.data))

    def packed(self) -> list[Bytes]:
        """The data of each of `parts`."""
        assert self.contents is not None
        return [part.of(self.contents) for part in self.parts]

    def filled(self, packed: list[Bytes]) -> "Buffer":
        """A buffer of this layout, which has its own copy of the data of each of `parts`."""
        contents = blank(self.size, np.uint8) if self.sparse is None else reserved(self.size, np.uint8)
        for part, data in zip(self.parts, packed, strict=True):
            copy_into(part.of(contents), data)
        contents.flags.writeable = False
        return replace(self, contents=contents, checksum=None)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.sparse is None or self.contents is None:
            return Buffer, tuple(getattr(self, each.name) for each in fields(self))
        return replace(self, contents=None).filled, (self.packed(),)
