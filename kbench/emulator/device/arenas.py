"""Allocates the memory that a kernel sees, and its shadows."""

import ctypes
import math
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from kbench.core.memory import PAGE, Bytes, Rows, reserved
from kbench.emulator.checkers.ordering import FIRST_TOKEN, TIME_SHIFT
from kbench.emulator.checkers.races import Use
from kbench.emulator.machine.cells import POISON
from kbench.emulator.machine.pages import touch_rows
from kbench.emulator.native.functions import entry_point
from kbench.emulator.native.pointers import Struct
from kbench.emulator.state.memory import Arena

_Struct = TypeVar("_Struct", bound=Struct)

CACHE_LINE = 64
_PAGES_AT_ONCE = 32


class Keeper:
    """Keeps alive what native code holds the address of."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def keep(self, thing: object) -> None:
        self._kept.append(thing)

    def pin(self, thing: Any) -> Any:
        self.keep(thing)
        return thing.ctypes.data if isinstance(thing, np.ndarray) else ctypes.addressof(thing)

    def zeros(self, count: int, dtype: DTypeLike = np.int64) -> Any:
        return self.pin(np.zeros(count + 1, dtype))


@cache
def dtype_of(struct: type) -> np.dtype[Any]:
    """NumPy takes long to read the fields of a ctypes structure."""
    return np.dtype(struct)


def aligned_zeros(size: int) -> Bytes:
    """In cache lines of their own, which no other thread's writes then take away."""
    spacious = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    return spacious[-spacious.ctypes.data % CACHE_LINE :][:size]


def apart(struct: _Struct) -> _Struct:
    """A copy in `aligned_zeros`, for a struct that a machine writes often."""
    room = aligned_zeros(ctypes.sizeof(struct)).data
    room[:] = bytes(struct)
    return type(struct).from_buffer(room)


class Memory:
    """An `Arena`, with the arrays that it points to. It starts read-only, and with no shadows."""

    def __init__(self, data: Bytes) -> None:
        self.arena = apart(Arena(data=data.ctypes.data, size=data.size))
        self.data = data
        self.undefined = np.zeros(0, np.uint8)
        self.tables: dict[str | int, NDArray[Any]] = {}
        """Those with an entry for each granule, by their field in the arena or their index in `accesses`."""

    @property
    def address(self) -> Any:
        return ctypes.addressof(self.arena)

    @property
    def granule(self) -> int:
        return 1 << self.arena.granule_shift

    def read(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size].tobytes()

    def refine(self, granule: int) -> None:
        """Split the granules into smaller ones, each of which starts with all that the old one had."""
        ratio, old = self.granule // granule, dict(self.tables)
        self._add_tables({key: table.dtype for key, table in old.items()}, granule)
        for key, table in old.items():
            used = self._entries_in_use(table, granule * ratio)
            self.tables[key].reshape(-1, ratio)[used] = table[used, np.newaxis]

    def _entries_in_use(self, table: NDArray[Any], granule: int) -> NDArray[np.intp]:
        return np.flatnonzero(table)

    def _zeros(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros(count, dtype)

    def _add_shadows(self, granule: int, tables: dict[str | int, DTypeLike]) -> None:
        self.undefined = self._zeros(self.data.size, np.uint8)
        self.arena.undefined, self.arena.writable = self.undefined.ctypes.data, True
        self._add_tables(tables, granule)

    def _add_tables(self, tables: dict[str | int, DTypeLike], granule: int) -> None:
        self.arena.granule_shift = granule.bit_length() - 1
        for key, dtype in tables.items():
            self.tables[key] = table = self._zeros((self.data.size // PAGE + 1) * PAGE // granule, dtype)
            if isinstance(key, int):
                self.arena.accesses[key] = table.ctypes.data  # type: ignore[assignment]
            else:
                setattr(self.arena, key, table.ctypes.data)


def _race_tables(with_atomics: bool) -> dict[str | int, DTypeLike]:
    stamps = "origins", "writes", *range(2 * len(Use) if with_atomics else 2)
    nodes = ("released", "released_in_block") if with_atomics else ()
    return {**dict.fromkeys(stamps, np.int64), **dict.fromkeys(nodes, np.uint32)}


class SharedMemory(Memory):
    def __init__(self, size: int, granule: int, with_atomics: bool) -> None:
        super().__init__(np.full(size, POISON, np.uint8))
        self._add_shadows(granule, _race_tables(with_atomics))
        self.undefined[:] = 0xFF


class GlobalMemory(Memory):
    """A buffer or a global variable.

    While it is only read, the kernel reads the host's own bytes, and its accesses leave no stamps. Once it is
    writable, each page is copied from `source` when it is first touched. With none, it is uninitialised.
    """

    def __init__(self, size: int, granule: int, with_atomics: bool, is_dense: bool) -> None:
        """`is_dense` says that most pages will be touched, so that huge pages are quicker."""
        super().__init__(np.broadcast_to(np.uint8(0), size))
        self.source: Bytes | None = None
        self.has_undefined_source = False
        """Some bytes are uninitialised although it has a `source`."""
        self.pages = np.zeros(0, np.bool_)
        self._granule, self._with_atomics, self._is_dense = granule, with_atomics, is_dense

    def start_from(self, source: Bytes) -> None:
        """Give it all its contents, before anything has touched it."""
        self.source, self.arena.source = source, source.ctypes.data
        if not self.arena.writable:
            self.data, self.arena.data = source, source.ctypes.data

    def make_writable(self) -> None:
        if not self.arena.writable:
            self.data = self._zeros(self.arena.size, np.uint8)
            self.pages = np.zeros(self.arena.size // PAGE + 1, np.bool_)
            self.arena.data, self.arena.pages = self.data.ctypes.data, self.pages.ctypes.data  # type: ignore[assignment]
            self._add_shadows(self._granule, _race_tables(self._with_atomics))

    def undefine(self, offset: int, bits: Bytes) -> None:
        """Mark the bits that the host never set, among the bytes that it has just copied to `offset`."""
        self.make_writable()
        self.touch(Rows(offset, (bits.size,), (1,)))
        self.undefined[offset : offset + bits.size] = bits
        self.has_undefined_source = True

    def watch_routes(self, routes: NDArray[np.uint32] | None) -> None:
        """Have `checkers.aliasing` check the coming launch, or not. The caller keeps `routes` alive."""
        self.arena.routes = 0 if routes is None else routes.ctypes.data  # type: ignore[assignment]
        if routes is not None and "routed_writer" not in self.tables:
            stamps = "routed_writer", "first_reader", "other_reader"
            self._add_tables(dict.fromkeys(stamps, np.int64), self.granule)

    def settle(self, times: NDArray[Any]) -> None:
        """Forget a launch's tokens once all its operations are complete. Their writes get their `times`."""
        stamps = self.tables["writes"].reshape(self.pages.size, -1)
        touched = np.flatnonzero(self.pages)
        for start in range(0, touched.size, _PAGES_AT_ONCE):
            pages = touched[start : start + _PAGES_AT_ONCE]
            numbers = (stamps[pages] >> TIME_SHIFT) - FIRST_TOKEN
            if (is_token := numbers >= 0).any():
                shifts = times[np.maximum(numbers, 0)] - (FIRST_TOKEN + numbers)
                stamps[pages] += shifts * is_token << TIME_SHIFT
        if self.arena.kinds_seen >> Use.ENGINE_READ & 1:
            self._add_tables({Use.ENGINE_READ: np.int64}, self.granule)
            self.arena.kinds_seen &= ~(1 << Use.ENGINE_READ)

    def was_written(self) -> bool:
        """By any thread."""
        if not self.arena.writable:
            return False
        has_atomics = self.arena.kinds_seen >> Use.ATOMIC_WRITE & 1
        return bool(has_atomics or self.tables["writes"].reshape(self.pages.size, -1)[self.pages].any())

    def touch(self, rows: Rows) -> None:
        if self.arena.writable and rows.size:
            starts = np.array([rows.offset])
            for extent, stride in zip(rows.shape[:-1], rows.strides, strict=False):
                starts = np.add.outer(starts, np.arange(extent) * stride).ravel()
            entry_point(touch_rows)(self.address, starts.ctypes.data, starts.size, rows.shape[-1])

    def read(self, offset: int, size: int) -> bytes:
        self.touch(Rows(offset, (size,), (1,)))
        return super().read(offset, size)

    def write(self, rows: Rows, data: Bytes) -> None:
        """A copy from the host, which leaves the bytes defined and with no thread as their writer."""
        self.make_writable()
        if finer := math.gcd(rows.offset, rows.shape[-1], *rows.strides[:-1]) % self.granule:
            self.refine(finer & -finer)
        self.touch(rows)
        rows.of(self.data)[...], rows.of(self.undefined)[...] = data, 0
        granule = self.granule
        shape = (*rows.shape[:-1], rows.shape[-1] // granule)
        for table in self.tables.values():
            strides = [stride // granule * table.itemsize for stride in rows.strides[:-1]]
            as_strided(table[rows.offset // granule :], shape, (*strides, table.itemsize))[...] = 0

    def _entries_in_use(self, table: NDArray[Any], granule: int) -> NDArray[np.intp]:
        pages = np.flatnonzero(self.pages)
        rows, columns = np.nonzero(table.reshape(self.pages.size, -1)[pages])
        return pages[rows] * (PAGE // granule) + columns

    def _zeros(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        return reserved(count + PAGE, dtype, self._is_dense)[:count]

    def paged(self, array: Bytes) -> Bytes:
        """`data` or `undefined`, with a row for each page. Both are allocated with room for the last."""
        return as_strided(array, (self.pages.size, PAGE), (PAGE, 1))
