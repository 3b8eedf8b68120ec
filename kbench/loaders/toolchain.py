"""The way from any kernel to PTX."""

from collections.abc import Sequence

from kbench.core.errors import UnsupportedError
from kbench.core.kernel import Kernel
from kbench.core.ptx import Ptx
from kbench.loaders.cuda import program_ptx
from kbench.loaders.loaded import LoadedKernel
from kbench.loaders.program import generated_program


def compile_ptx(
    kernel: Kernel, *, optimized: bool = False, symbols: Sequence[str] = (), architecture: str | None = None
) -> Ptx:
    """The kernel's PTX, with full debug information unless it is `optimized`.

    `symbols` are the `__constant__` and `__device__` variables whose lowered names `Ptx.entries` must have.
    `architecture` is a device's compute capability, such as "80".
    """
    if isinstance(kernel, LoadedKernel):
        return kernel.to_ptx(optimized, symbols, architecture)
    if kernel.language != "cuda":
        raise UnsupportedError(
            f'{kernel.name} is written in {kernel.language}, which has no PTX. Run it with backend="opencl".'
        )
    entries = tuple(launch.entry for launch in kernel.plan.launches) if kernel.plan else (kernel.name,)
    program = generated_program(kernel.source, kernel.file)
    return program_ptx(program, entries, tuple(symbols), optimized, architecture)
