"""The heap behind a kernel's `malloc`, as the emulator lays it out in one variable of the module.

A header comes first, then an `Entry` for each allocation ever made, and then the allocations in that same
order. No address is given out twice, and a gap follows each allocation, so a stale or stray pointer shows.
"""

import ctypes

NAME = "the heap"
"""That of the variable. As a symbol of a job it holds the packed form: see `emulator.device.heap`."""
DEFAULT_LIMIT = 8 << 20
SIZE = 1 << 30
ALIGNMENT = 16
MOST_ALLOCATIONS = 1 << 20


class Header(ctypes.Structure):
    _fields_ = (
        ("limit", ctypes.c_uint64),
        ("live_bytes", ctypes.c_uint64),
        # One atomic adds to both of these, so that the entries are sorted by their starts.
        ("count", ctypes.c_uint32),
        ("used_units", ctypes.c_uint32),
        ("padding", ctypes.c_uint64),
    )


class Entry(ctypes.Structure):
    """`start` is an offset into the heap. The last two are from `line_code`, or 0 while it is live."""

    _fields_ = tuple((name, ctypes.c_uint32) for name in ("start", "size", "made_at", "freed_at"))


FIRST_ENTRY = ctypes.sizeof(Header)
ENTRY_SIZE = ctypes.sizeof(Entry)
FIRST_ALLOCATION = 2 * MOST_ALLOCATIONS * ENTRY_SIZE
"""It is so far from the entries that no short underrun reaches them."""
LINE_BITS = 22


def line_code(file: int, line: int) -> int:
    """A line of one of the user's files, which count from 0. The line is 0 if it is not known."""
    return (file + 1) << LINE_BITS | line
