"""The GPU that a program is told of when there is none: an H100."""

from kbench.core.device import MULTIPROCESSORS as MULTIPROCESSORS
from kbench.core.device import Limits

NAME = "kbench emulator"
CAPABILITY = (9, 0)
"""What CUDA C++ is compiled for."""
LIBRARY_CAPABILITY = (8, 0)
"""What PyTorch, Triton and Numba see, unless the user asks for another."""
LIMITS = Limits()
MULTIPROCESSOR_GROUPS = (18, 18, 16, 16, 16, 16, 16, 16)
"""How many each GPC has. It varies from one H100 to the next."""
WARP_SIZE = 32
MEMORY = 80 << 30
L2_CACHE = 50 << 20
CONSTANT_MEMORY = 64 << 10
SHARED_WITHOUT_OPT_IN = 48 << 10
SHARED_PER_MULTIPROCESSOR = 228 << 10
THREADS_PER_MULTIPROCESSOR = 2048
BLOCKS_PER_MULTIPROCESSOR = 32
REGISTERS_PER_MULTIPROCESSOR = 65536
REGISTERS_PER_THREAD = 32
"""Only the assembler knows a kernel's true number, and this one never limits the occupancy."""
CLOCK_KILOHERTZ = 1_980_000
MEMORY_CLOCK_KILOHERTZ = 2_619_000
MEMORY_BUS_BITS = 5120
RESERVED_SHARED = 1024
"""What the system takes for each block."""
HEAP_LIMIT = 2
"""cudaLimitMallocHeapSize."""
PITCH_ALIGNMENT = 512


def resident_blocks(threads: int, shared: int) -> int:
    """How many such blocks one multiprocessor holds at once."""
    return min(
        BLOCKS_PER_MULTIPROCESSOR,
        THREADS_PER_MULTIPROCESSOR // (threads + -threads % WARP_SIZE),
        SHARED_PER_MULTIPROCESSOR // (shared + RESERVED_SHARED),
    )
