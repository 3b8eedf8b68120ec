"""Compile a kernel for the backend that was asked for, and bind its arguments."""

from concurrent.futures import ThreadPoolExecutor, wait

from kbench.backends.assembling import require_assembled
from kbench.backends.binding.jobs import bind
from kbench.backends.cuda import CudaBackend
from kbench.backends.interface import Backend
from kbench.backends.opencl import OpenCLBackend
from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.core.errors import Error
from kbench.core.job import Execution, Job, Progress
from kbench.core.kernel import Compiled, Kernel
from kbench.core.run import Settings

_HEAD_START = 0.002
"""The seconds in which the assembler's thread can send its request, before lowering holds the GIL."""


class EmulatorBackend(Backend):
    def compile(self, kernel: Kernel, arguments: Arguments) -> Compiled:
        return self._as_cuda(kernel).compile(arguments, Target(self.settings.optimized))

    def execute(self, job: Job, progress: Progress) -> Execution:
        from kbench.backends.emulator import emulate  # Loads LLVM, which the other backends do without.

        # The assembler works on another core meanwhile. Its refusal ends the run, and outranks our own.
        pool = ThreadPoolExecutor(1)
        verdict = pool.submit(require_assembled, job)
        pool.shutdown(wait=False)  # An interrupt does not wait for it.
        wait([verdict], _HEAD_START)

        def report(share: float) -> None:
            if verdict.done():
                verdict.result()
            progress(share)

        try:
            execution = emulate(job, report)
        except Error as error:
            raise verdict.exception() or error from None
        pool.shutdown()
        self.unchecked += verdict.result()
        return execution


BACKENDS: dict[str, type[Backend]] = {
    "emulator": EmulatorBackend,
    "cuda": CudaBackend,
    "opencl": OpenCLBackend,
}


def backend_for(settings: Settings) -> Backend:
    if not isinstance(settings.backend, str) or settings.backend not in BACKENDS:
        raise Error(
            f"There is no backend {settings.backend!r}. Choose from {', '.join(map(repr, BACKENDS))}."
        )
    return BACKENDS[settings.backend](settings)


def prepare(kernel: Kernel, arguments: Arguments, settings: Settings) -> tuple[Backend, Job]:
    backend = backend_for(settings)
    compiled = backend.compile(kernel, arguments)
    return backend, bind(compiled, arguments, settings, backend.limits)
