"""What is too large to emulate, and how much work counts as a hang."""

from kbench.core.arithmetic import ceil_div
from kbench.core.errors import UnsupportedError
from kbench.core.job import Job, Launch
from kbench.core.threads import thread_count
from kbench.emulator.lowering.lowered import LoweredKernel

MAX_THREADS = 1 << 30
MAX_BLOCKS = 1 << 24
"""These two count the blocks of a launch that run."""
MAX_GRID = (1 << 32) - 1
MAX_BUFFER_BYTES = 1 << 36
MAX_BLOCK_BYTES = 1 << 31
"""Of the local memory and registers of all resident blocks together."""
LEAST_BUDGET = 200_000_000

_SECONDS_PER_THREAD = 4e-9
"""On one CPU, for a kernel as short as saxpy."""
_BUDGET_PER_BYTE = 50


def default_budget(job: Job) -> int:
    """Enough for a single thread to work through all the data."""
    held = sum(rows.size for buffer in job.buffers for rows in buffer.parts)
    return max(LEAST_BUDGET, _BUDGET_PER_BYTE * held)


def require_within_limits(job: Job, launch: Launch, kernel: LoweredKernel, blocks: int) -> None:
    """`blocks` is how many of the launch's blocks are to run."""
    refusal = f"{launch.module.name} is too large to emulate"
    threads, warps = blocks * launch.thread_count, ceil_div(launch.thread_count, 32)
    if launch.block_count > MAX_GRID:
        raise UnsupportedError(
            f"{refusal}: its grid has {launch.block_count:,} blocks, and the limit is {MAX_GRID:,}. "
            'Try a smaller grid, or run with backend="cuda".'
        )
    if threads > MAX_THREADS or blocks > MAX_BLOCKS:
        raise UnsupportedError(
            f"{refusal}: {threads:,} threads in {blocks:,} blocks would take at least "
            f"{blocks * warps * 32 * _SECONDS_PER_THREAD / thread_count():,.0f} s. "
            f"The limits are {MAX_THREADS:,} threads and {MAX_BLOCKS:,} blocks. "
            'Pass blocks="sample" to run a few of them, or run with backend="cuda".'
        )
    largest = max((buffer.size for buffer in job.buffers), default=0)
    local = warps * kernel.layout.local_size
    for what, size, limit in (
        ("an array spans", largest, MAX_BUFFER_BYTES),
        ("a block's local memory takes", local, MAX_BLOCK_BYTES),
    ):
        if size > limit:
            raise UnsupportedError(
                f"{refusal}: {what} {size / 2**30:,.1f} GiB, and the limit is {limit >> 30} GiB. "
                'Make it smaller, or run with backend="cuda".'
            )
