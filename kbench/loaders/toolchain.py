"""The way from any kernel to the code that a backend runs."""

from collections.abc import Sequence

from kbench.core.errors import UnsupportedError
from kbench.core.kernel import Kernel
from kbench.core.ptx import Ptx
from kbench.loaders.compilation import compile_program
from kbench.loaders.cuda import CudaKernel, instances, program_ptx
from kbench.loaders.loaded import LoadedKernel
from kbench.loaders.options import compiler_options
from kbench.loaders.program import generated_program


def compile_ptx(kernel: Kernel, *, optimized: bool = False, symbols: Sequence[str] = ()) -> Ptx:
    """The kernel's PTX, with full debug information unless it is `optimized`.

    `symbols` are the `__constant__` and `__device__` variables whose lowered names `Ptx.entries` must have.
    """
    if isinstance(kernel, LoadedKernel):
        return kernel.to_ptx(optimized, symbols)
    if kernel.language != "cuda":
        raise UnsupportedError(
            f'{kernel.name} is written in {kernel.language}, which has no PTX. Run it with backend="opencl".'
        )
    return program_ptx(
        generated_program(kernel.source, kernel.file), _entries(kernel), tuple(symbols), optimized
    )


def compile_cubin(kernel: Kernel, architecture: int, *, symbols: Sequence[str] = ()) -> bytes:
    """Optimised code for a device of `architecture`, such as 90, with the lowered names of `compile_ptx`.

    It is machine code wherever there is CUDA source, because a driver older than NVRTC refuses its PTX.
    """
    if kernel.language != "cuda":
        return compile_ptx(kernel, optimized=True).text.encode()
    program = (
        kernel.program if isinstance(kernel, CudaKernel) else generated_program(kernel.source, kernel.file)
    )
    options = compiler_options(program.options, True, architecture)
    return compile_program(program, options, instances(*_entries(kernel), *symbols)).cubin


def _entries(kernel: Kernel) -> tuple[str, ...]:
    return tuple(launch.entry for launch in kernel.plan.launches) if kernel.plan else (kernel.name,)
