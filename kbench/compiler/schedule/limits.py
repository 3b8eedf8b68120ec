"""The limits of a launch on a device, and the hardware that the default schedule assumes."""

from dataclasses import dataclass, replace

from kbench.compiler.attributes import Options
from kbench.core.findings import Dim3

ACCESS_BYTES = 16
"""The widest load or store."""
MAX_REGISTER_ELEMENTS = 256
"""A thread's array with more elements spills to local memory, even with constant indices."""


@dataclass(frozen=True, slots=True)
class Limits:
    threads: int
    block: Dim3
    grid: Dim3
    shared_bytes: int
    shuffles: bool


_CUDA = Limits(1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 48 * 1024, shuffles=True)


def limits_of(options: Options) -> Limits:
    """CUDA's limits hold for OpenCL too, so that every kernel has a twin that the emulator can run."""
    limits = replace(_CUDA, shuffles=not options.for_opencl)
    if not options.device:
        return limits
    x, y, z = map(min, limits.block, options.device["max_block"])
    threads = min(limits.threads, options.device["max_threads"])
    shared_bytes = min(limits.shared_bytes, options.device["max_shared"])
    return replace(limits, threads=threads, block=(x, y, z), shared_bytes=shared_bytes)
