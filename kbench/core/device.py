"""What kbench needs to know of a device, in order to compile for it and to check a launch."""

from dataclasses import dataclass

from kbench.core.findings import Dim3

WARP_SIZE = 32
SECTOR_BYTES = 32
"""The unit in which global memory is read and written."""

# These are an H100's. The emulator and the GPU that a program is told of have the same, and built kernels are
# scheduled for them. On a smaller GPU, that costs a few more waves of blocks.
MULTIPROCESSORS = 132
THREADS_PER_MULTIPROCESSOR = 2048
BLOCKS_PER_MULTIPROCESSOR = 32
REGISTERS_PER_MULTIPROCESSOR = 65536
SHARED_PER_MULTIPROCESSOR = 228 << 10


@dataclass(frozen=True, slots=True)
class Limits:
    """What a launch may ask for. The defaults are those of compute capability 9.0."""

    threads: int = 1024
    block: Dim3 = (1024, 1024, 64)
    grid: Dim3 = (2**31 - 1, 65535, 65535)
    shared: int = 227 * 1024


@dataclass(frozen=True, slots=True)
class Target:
    """What CUDA code is compiled for."""

    optimized: bool = False
    """The module's PTX is the optimised build. Otherwise it has full debug information."""
    architecture: int | None = None
    """For a real GPU, its compute capability, such as 90. The module then has machine code too."""


@dataclass(frozen=True, slots=True)
class OpenCLDevice:
    name: str
    max_threads: int
    max_block: Dim3
    max_shared: int
    extensions: tuple[str, ...]
    rounds_division: bool = False
    """On request, it rounds float division and square roots correctly."""

    @property
    def limits(self) -> Limits:
        return Limits(self.max_threads, self.max_block, (2**32 - 1,) * 3, self.max_shared)
