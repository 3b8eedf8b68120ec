"""The backend that runs OpenCL C on a real device."""

from dataclasses import replace
from functools import cached_property

from kbench.backends.device_runs import run_on_device
from kbench.backends.interface import Backend
from kbench.backends.opencl_errors import build_crash, build_failure, missing_entry
from kbench.backends.opencl_types import EntryInfo, opencl_parameter
from kbench.backends.worker import Worker, WorkerLost
from kbench.core.arguments import Arguments
from kbench.core.device import OpenCLDevice
from kbench.core.errors import CompileError, Error, UnsupportedError
from kbench.core.job import Execution, Job, Progress
from kbench.core.kernel import Compiled, Kernel
from kbench.core.module import Module, OpenCLSource, Signature

OPENCL_WORKER = Worker("kbench.backends.drivers.opencl")


class OpenCLBackend(Backend):
    def compile(self, kernel: Kernel, arguments: Arguments) -> Compiled:
        compiled = kernel.compile_opencl(lambda: self._device)
        kernel, source = compiled.kernel, compiled.module.opencl
        assert source is not None
        if self.settings.shared:
            raise Error(
                "OpenCL has no dynamic shared memory. Pass kb.local(shape, dtype) for a __local parameter."
            )
        if self.settings.cluster is not None:
            raise Error("OpenCL has no clusters. Leave out cluster=.")
        for name in arguments.symbols:
            raise UnsupportedError(
                f"The host cannot set '{name}' in OpenCL. Pass it as a __constant parameter."
            )
        self.limits = self._device.limits
        twin = ' Use backend="emulator" to check its CUDA twin.' if source.has_twin else ""
        self.unchecked = (
            "memory and race checks did not take place. An OpenCL device shows only crashes, hangs, "
            f"unwritten elements and stray writes near an array.{twin}",
        )
        built = self._build(kernel, source)
        for entry in kernel.entries:
            if entry not in built:
                raise missing_entry(kernel, self._device, entry, built)
        signatures = {entry: _signature(entry, built[entry]) for entry in kernel.entries}
        return replace(compiled, module=replace(compiled.module, signatures=signatures))

    def execute(self, job: Job, progress: Progress) -> Execution:
        return run_on_device(
            OPENCL_WORKER, self._device.name, self.settings.device, _program_of, job, progress
        )

    @cached_property
    def _device(self) -> OpenCLDevice:
        device: OpenCLDevice = OPENCL_WORKER.ask("describe", self.settings.device)
        return device

    def _build(self, kernel: Kernel, source: OpenCLSource) -> dict[str, EntryInfo]:
        device = self._device
        try:
            entries, _ = OPENCL_WORKER.call("build", self.settings.device, source.text, source.options)
        except CompileError as error:
            raise build_failure(kernel, device, source.options, error.log) from None
        except WorkerLost as lost:
            raise build_crash(kernel, device, source.options, lost) from None
        return dict(entries)


def _signature(entry: str, info: EntryInfo) -> Signature:
    parameters = tuple(opencl_parameter(entry, *parameter) for parameter in info.parameters)
    return Signature(entry, parameters, info.static_shared, required_block=info.required_block)


def _program_of(module: Module) -> tuple[str, tuple[str, ...]]:
    assert module.opencl is not None
    return module.opencl.text, module.opencl.options
