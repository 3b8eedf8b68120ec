"""What a launch may ask of a device, and what the defaults assume of one."""

from dataclasses import dataclass

from kbench.core.findings import Dim3

WARP = 32
ACCESS_BYTES = 16
"""The widest load or store."""
MAX_REGISTER_ELEMENTS = 256
"""A larger array of one thread goes to local memory, however it is indexed."""
MULTIPROCESSORS = 132
"""The defaults aim to fill a large GPU. On a smaller one they cost a few more waves of blocks."""


@dataclass(frozen=True, slots=True)
class Limits:
    threads: int
    block: Dim3
    grid: Dim3
    shared_bytes: int
    shuffles: bool


LIMITS = {"cuda": Limits(1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 48 * 1024, shuffles=True)}
