"""Sets up a module's heap, packs it for the next launch of a program, and looks up its allocations.

The packed form is the header and the entries, the bytes of the live allocations, and a bit for each of those
bytes that says whether it is undefined.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import Error
from kbench.core.findings import Origin
from kbench.core.heap import (
    ALIGNMENT,
    DEFAULT_LIMIT,
    ENTRY_SIZE,
    FIRST_ENTRY,
    LINE_BITS,
    MOST_ALLOCATIONS,
    SIZE,
    Entry,
    Header,
)
from kbench.core.memory import PAGE, Bytes, Rows
from kbench.core.ptx import Ptx
from kbench.emulator.device.arenas import GlobalMemory, Memory, dtype_of


class Allocation(NamedTuple):
    start: int
    size: int
    made_at: Origin | None
    freed_at: Origin | None


def _tables(memory: Memory) -> Bytes:
    count = min(Header.from_buffer_copy(memory.read(0, FIRST_ENTRY)).count, MOST_ALLOCATIONS)
    return np.frombuffer(memory.read(0, FIRST_ENTRY + count * ENTRY_SIZE), np.uint8)


def _entries(tables: Bytes) -> NDArray[Any]:
    count = Header.from_buffer_copy(tables[:FIRST_ENTRY].tobytes()).count
    return tables[FIRST_ENTRY:][: count * ENTRY_SIZE].view(dtype_of(Entry))


def _live_units(entries: NDArray[Any]) -> NDArray[np.int64]:
    """Which pieces of `ALIGNMENT` bytes the live allocations take."""
    live = entries[entries["freed_at"] == 0]
    counts = -(-live["size"].astype(np.int64) // ALIGNMENT)
    skips = live["start"] // ALIGNMENT - (np.cumsum(counts) - counts)
    return np.asarray(np.arange(counts.sum()) + np.repeat(skips, counts))


def _in_units(memory: GlobalMemory, units: NDArray[np.int64]) -> tuple[Bytes, Bytes]:
    """Its data and its undefined bits, with a row for each unit. Those of `units` are ready for use."""
    for page in np.unique(units * ALIGNMENT // PAGE).tolist():
        memory.touch(Rows(page * PAGE, (1,), (1,)))
    return memory.data.reshape(-1, ALIGNMENT), memory.undefined.reshape(-1, ALIGNMENT)


def packed(memory: GlobalMemory) -> Bytes:
    tables = _tables(memory)
    units = _live_units(_entries(tables))
    data, undefined = _in_units(memory, units)
    return np.concatenate([tables, data[units].ravel(), np.packbits(undefined[units] == 0xFF)])


def _checked_entries(given: Bytes) -> NDArray[Any]:
    """A saved file may hold anything."""
    with suppress(ValueError):
        entries = _entries(given)
        sizes = entries["size"].astype(np.int64)
        units = int((-(-sizes[entries["freed_at"] == 0] // ALIGNMENT)).sum())
        is_whole = given.size == FIRST_ENTRY + entries.nbytes + units * ALIGNMENT * 9 // 8
        if is_whole and np.all(entries["start"] + sizes <= SIZE):
            return entries
    raise Error("The contents of the kernel's heap are damaged. Run the program again.")


def unpack(memory: GlobalMemory, given: Bytes | None) -> None:
    """All that `given` does not hold stays uninitialised."""
    given = np.frombuffer(bytes(Header(DEFAULT_LIMIT)), np.uint8) if given is None else given
    entries = _checked_entries(given)
    units = _live_units(entries)
    tables, contents, bits = np.split(
        given, np.cumsum([FIRST_ENTRY + entries.nbytes, len(units) * ALIGNMENT])
    )
    memory.write(Rows(0, (tables.size,), (1,)), tables)
    data, undefined = _in_units(memory, units)
    data[units] = contents.reshape(-1, ALIGNMENT)
    undefined[units] = np.unpackbits(bits).reshape(-1, ALIGNMENT) * np.uint8(0xFF)


def entries_of(memory: Memory) -> NDArray[Any]:
    return _entries(_tables(memory))


def allocation_near(entries: NDArray[Any], ptx: Ptx, offset: int) -> Allocation | None:
    files = list(ptx.user_files)
    if not len(entries):
        return None

    def origin(code: int) -> Origin | None:
        file, line = divmod(code, 1 << LINE_BITS)
        return ptx.origin(files[file - 1], line) if file and line else None

    starts = entries["start"].astype(np.int64)
    start, size, made_at, freed_at = entries[
        np.maximum(starts - offset, offset - starts - entries["size"]).argmin()
    ].item()
    return Allocation(start, size, origin(made_at), origin(freed_at))
