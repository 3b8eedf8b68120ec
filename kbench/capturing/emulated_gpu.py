"""The GPU that a program is told of when there is none: an H100."""

from kbench.core.device import BLOCKS_PER_MULTIPROCESSOR as BLOCKS_PER_MULTIPROCESSOR
from kbench.core.device import MULTIPROCESSORS as MULTIPROCESSORS
from kbench.core.device import REGISTERS_PER_MULTIPROCESSOR as REGISTERS_PER_MULTIPROCESSOR
from kbench.core.device import SHARED_PER_MULTIPROCESSOR as SHARED_PER_MULTIPROCESSOR
from kbench.core.device import THREADS_PER_MULTIPROCESSOR as THREADS_PER_MULTIPROCESSOR
from kbench.core.device import WARP_SIZE as WARP_SIZE
from kbench.core.device import Limits

NAME = "kbench emulator"
CAPABILITY = (9, 0)
"""What CUDA C++ is compiled for."""
LIBRARY_CAPABILITY = (8, 0)
"""What PyTorch, Triton and Numba see, unless the user asks for another."""
LIMITS = Limits()
MULTIPROCESSOR_GROUPS = (18, 18, 16, 16, 16, 16, 16, 16)
"""How many each GPC has. It varies from one H100 to the next."""
MEMORY = 80 << 30
L2_CACHE = 50 << 20
CONSTANT_MEMORY = 64 << 10
SHARED_WITHOUT_OPT_IN = 48 << 10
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
