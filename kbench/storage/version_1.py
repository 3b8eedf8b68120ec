"""Reads what version 1 of the format has in another shape, and works out what it lacks.

It stored no log, so the kernel is bound to its arguments again. Nor did it store the launch of a finding.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from kbench.backends.binding.datatypes import scalar_type
from kbench.backends.binding.jobs import bind
from kbench.backends.preparing import prepare
from kbench.core.arguments import Arguments, Array, Local
from kbench.core.comparison import Comparison
from kbench.core.device import Target
from kbench.core.findings import Finding
from kbench.core.job import Job
from kbench.core.kernel import Compiled, PortableKernel
from kbench.core.module import OpenCLSource, Parameter, Signature
from kbench.core.run import Settings
from kbench.frontends.opencl import opencl_module
from kbench.frontends.portable import restore
from kbench.ptx.wide_accesses import with_optimized_widths
from kbench.storage import schema
from kbench.storage.archive import Reader
from kbench.storage.kernels import read_common, read_specialization
from kbench.storage.launches import ANY_DEVICE
from kbench.storage.modules import read_ptx
from kbench.storage.schema import Argument, Count, Dim3, KernelData, Ptx


class CudaKernel(KernelData, tag="cuda"):
    ptx: Ptx
    optimized_ptx: Ptx
    options: list[str]
    includes: dict[str, dict[str, str]]


class PtxKernel(KernelData, tag="ptx"):
    ptx: Ptx


class TritonKernel(KernelData, tag="triton"):
    ptx: Ptx
    parameters: dict[str, Argument]
    block: Dim3
    shared: Count


class OpenCLKernel(KernelData, tag="opencl"):
    options: list[str]
    parameters: list[str]
    twin: CudaKernel | None


Kernel: TypeAlias = CudaKernel | PtxKernel | TritonKernel | OpenCLKernel


class Run(schema.Results):
    kernel: Kernel


def read_job(saved: Kernel, arguments: Arguments, settings: Settings, reader: Reader, trusted: bool) -> Job:
    portable = _read_kernel(saved, arguments, reader)
    kernel = restore(portable, arguments, Target(settings.optimized), trusted)
    if not isinstance(saved, OpenCLKernel):
        return prepare(kernel, arguments, replace(settings, backend="emulator"))[1]
    if arguments.symbols:
        raise ValueError("an OpenCL kernel has no symbols")
    # Only a device knows the types of the parameters, so this job names the arrays and is never run.
    if plan := portable.plan:
        scalars = {slot.name: scalar_type(slot.dtype) for slot in plan.inputs if slot.by_value}
        entries = {
            launch.entry: tuple(Parameter(name, scalars.get(name), 8) for name in launch.slots)
            for launch in plan.launches
        }
    else:
        values = tuple(value if isinstance(value, Array | Local) else None for value in arguments.values)
        pairs = zip(saved.parameters, values, strict=True)
        entries = {
            saved.name: tuple(
                Parameter(name, None, 8, is_local=isinstance(value, Local)) for name, value in pairs
            )
        }
        arguments = replace(arguments, values=values)
    module = replace(
        opencl_module(kernel, OpenCLSource(kernel.source, (), has_twin=bool(plan and saved.twin))),
        origins=kernel.stages[-1].origins if plan else (),
        signatures={entry: Signature(entry, parameters) for entry, parameters in entries.items()},
    )
    return bind(Compiled(kernel, module), arguments, settings, ANY_DEVICE)


def _read_kernel(saved: Kernel, arguments: Arguments, reader: Reader) -> PortableKernel:
    common = read_common(saved, reader)
    if isinstance(saved, OpenCLKernel):
        twin = _read_kernel(saved.twin, arguments, reader) if saved.twin else None
        return PortableKernel(**common, language="opencl", options=tuple(saved.options), twin=twin)
    ptx = read_ptx(saved.ptx, reader)
    if isinstance(saved, PtxKernel):
        return PortableKernel(**common, language="ptx", debug_ptx=ptx)
    if isinstance(saved, CudaKernel):
        optimized = read_ptx(saved.optimized_ptx, reader)
        return PortableKernel(
            **common,
            language="cuda",
            debug_ptx=with_optimized_widths(ptx, lambda: optimized),
            optimized_ptx=optimized,
            options=tuple(saved.options),
            includes=saved.includes,
        )
    chosen = read_specialization(
        schema.Specialization(saved.parameters, saved.block, saved.shared), arguments, reader
    )
    return PortableKernel(**common, language="python", debug_ptx=ptx, specialization=chosen)


def with_saved_allowance(comparison: Comparison) -> Comparison:
    """This version does not say which allowances are those of finite differences, so a rerun keeps all."""
    return replace(comparison, is_estimated=comparison.tolerance.rounding is not None)


def with_launches(findings: Sequence[Finding], job: Job) -> tuple[Finding, ...]:
    return tuple(replace(each, launch=_launch_of(each, job)) if each.block else each for each in findings)


def _launch_of(finding: Finding, job: Job) -> int | None:
    """Only generated source has several launches, and each has an entry point of its own there."""
    if len(job.launches) == 1:
        return 0
    kernel = job.kernel
    if finding.file != kernel.file and job.launches[0].module.is_replayable:
        kernel = kernel.as_cuda()
    if finding.file != kernel.file or finding.line is None:
        return None
    above = "\n".join(kernel.source.split("\n")[: finding.line])
    starts = [
        (found.start(), number)
        for number, entry in enumerate(kernel.entries)
        if (found := re.search(rf"\b{re.escape(entry)}\s*\(", above))
    ]
    return max(starts)[1] if starts else None
