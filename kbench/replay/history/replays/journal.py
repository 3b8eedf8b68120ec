"""A stack of the changes to some words of memory, from which each of their earlier states can be restored.

A loop does much the same in every pass. A log of what changed is therefore far shorter than a log of what
happened, and is often empty.
"""

import ctypes
import tempfile
from typing import IO

import numpy as np

from kbench.core.memory import reserved
from kbench.emulator.device.arenas import dtype_of
from kbench.emulator.native.functions import inlined
from kbench.emulator.native.pointers import Array, Struct, address_of

RESIDENT_CHANGES = 1 << 22
"""More than one slice of a replay adds or undoes. Twice as many stay in memory, and the rest go to a file."""


class Change(Struct):
    time: int
    word: Array[int]
    before: int


class Journal(Struct):
    changes: Array[Change]
    count: int
    time: int
    """That of the changes being made. It never falls."""


@inlined
def change(journal: Journal, words: Array[int], index: int, value: int) -> None:
    if words[index] != value:
        entry = journal.changes[journal.count]
        journal.count += 1
        entry.time = journal.time
        entry.word = address_of(words) + 8 * index
        entry.before = words[index]
        words[index] = value


@inlined
def undo_after(journal: Journal, time: int) -> None:
    while journal.count and journal.changes[journal.count - 1].time > time:
        journal.count -= 1
        entry = journal.changes[journal.count]
        entry.word[0] = entry.before


class StoredJournal:
    """Owns the memory of a `Journal`. Call `balance` between slices of native work."""

    def __init__(self) -> None:
        self._changes = reserved(1 << 26, dtype_of(Change))
        self._file: IO[bytes] | None = None
        self.native = Journal(self._changes.ctypes.data)
        self.address = ctypes.addressof(self.native)

    def balance(self) -> None:
        """Move the oldest changes to the file if there are too many, or back if there are too few."""
        count, step = self.native.count, RESIDENT_CHANGES
        oldest = self._changes[:step].view(np.uint8)
        if count >= 3 * step:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(oldest.data)
            self._move(step, 0, count - step)
        elif count < step and self._file and self._file.tell():
            assert count, "one slice undid more changes than were in memory"
            self._move(0, step, count)
            start = self._file.seek(-len(oldest), 1)
            self._file.readinto(oldest.data)  # type: ignore[attr-defined]
            self._file.seek(start)

    def _move(self, source: int, target: int, count: int) -> None:
        first, size = self._changes.ctypes.data, self._changes.itemsize
        ctypes.memmove(first + target * size, first + source * size, count * size)
        self.native.count = target + count

    def close(self) -> None:
        if self._file:
            self._file.close()
