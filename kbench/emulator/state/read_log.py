"""The reads of a block's shared memory that have no stamps yet: see `checkers.read_log`."""

from typing import Annotated

from kbench.emulator.native.pointers import Array, Struct, Word

LOGGED_READS = 1 << 12
ZONE_ALIGNMENT = 16
"""A zone is a multiple of this, so an aligned access that is no larger lies within one."""


class LoggedRead(Struct):
    stamp: int
    """That of lane 0."""
    resumed_at: int
    lanes: int
    size: int
    places: Annotated[Array[Word], 32]


class ReadLog(Struct):
    entries: Array[LoggedRead]
    zone_shift: int
    floor: int
    """That of the accesses which the next three are about."""
    count: int
    read_zones: int
    written_zones: int
    copied_zones: int
    """Where a copy has ever written, whose stamps may outlast a barrier."""
