"""Binds a loaded kernel to its arguments, with no compiler and no device.

A job is not saved. Binding checks every argument against the kernel, as it does for `kb.run`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from kbench.core.arguments import Arguments, Array
from kbench.core.job import Job, Progress
from kbench.core.kernel import Kernel
from kbench.core.run import Settings
from kbench.execution.backends import prepare
from kbench.execution.binding import bind
from kbench.execution.datatypes import scalar_type
from kbench.execution.program import Limits, Parameter, Program, Signature

_ANY_DEVICE = Limits(1 << 16, (1 << 16,) * 3, (1 << 32,) * 3, 1 << 32)


def ptx_job(kernel: Kernel, arguments: Arguments, settings: Settings) -> Job:
    return prepare(kernel, arguments, replace(settings, backend="emulator"))[1]


def opencl_job(kernel: Kernel, arguments: Arguments, settings: Settings, names: Sequence[str]) -> Job:
    """Only a device knows the types of the parameters, so this job names the arrays and is never run."""
    if kernel.plan is None:
        arrays = tuple(value if isinstance(value, Array) else None for value in arguments.values)
        arguments = replace(arguments, values=arrays)
    return bind(_Unbuilt(kernel, names), arguments, settings)


class _Unbuilt(Program):
    def __init__(self, kernel: Kernel, names: Sequence[str]) -> None:
        self.kernel, self._names = kernel, names

    def signature(self, entry: str) -> Signature:
        names, scalars = self._names, {}
        if plan := self.kernel.plan:
            names = next(launch.slots for launch in plan.launches if launch.entry == entry)
            scalars = {slot.name: scalar_type(slot.dtype) for slot in plan.inputs if slot.by_value}
        parameters = tuple(Parameter(name, scalars.get(name), 8, "u64") for name in names)
        return Signature(entry, parameters, _ANY_DEVICE)

    def variable(self, name: str) -> NoReturn:
        raise ValueError("an OpenCL kernel has no symbols")

    def execute(self, job: Job, progress: Progress) -> NoReturn:
        raise AssertionError("A rerun builds the kernel on a device, and binds it again.")
