"""What a run has besides its kernel and its job, to the schema and back."""

import math
from dataclasses import replace
from typing import Any, cast

from kbench.analysis.writers import stamps_to_save
from kbench.core.arguments import Arguments
from kbench.core.findings import Finding, Kind, Origin
from kbench.core.job import Job
from kbench.core.joined import JoinedKernel
from kbench.core.program import Program
from kbench.core.run import Captured, Run, Settings
from kbench.running.runs import check_settings, portable
from kbench.storage import schema
from kbench.storage.archive import Reader, Writer
from kbench.storage.kernels import read_hints, write_hints
from kbench.storage.launches import read_blocks, write_blocks
from kbench.storage.located import read_located, write_located
from kbench.storage.outputs import read_output, write_output
from kbench.storage.recorded import launched_arguments
from kbench.storage.values import write_arguments
from kbench.storage.writers import read_stamps, write_stamps


def write_results(run: Run, kernel: schema.Kernel, writer: Writer) -> dict[str, Any]:
    """The fields of `schema.Results`, for a run whose kernel was saved as `kernel`."""
    outputs = [write_output(comparison, writer) for comparison in run.comparisons]
    # Finding the writers takes a launch on the GPU, which is too much for each of a program's sound launches.
    is_worth_a_launch = run.captured is None or (bool(run.findings) and not run.is_dropped)
    for number, stamps in (stamps_to_save(run) if is_worth_a_launch else run.stamps).items():
        outputs[number].writers = write_stamps(stamps, writer)
    arguments, captured = run.arguments, None
    if kernel.is_recorded and not run.is_dropped and not isinstance(run.kernel, JoinedKernel):
        arguments = launched_arguments(run.job, arguments)
    if place := run.captured:
        captured = schema.Captured(
            list(place.allocations), place.same_fault_as, place.dropped, place.is_trial
        )
    return {
        "arguments": write_arguments(arguments, writer),
        "settings": _write_settings(portable(run)),
        "outputs": outputs,
        "findings": list(map(write_finding, run.findings)),
        "hints": write_hints(run.hints),
        "unchecked": list(run.unchecked),
        "printed": writer.text(run.printed),
        "device": run.device,
        "seconds": run.seconds,
        "captured": captured,
        "located": run.located.value and write_located(run.located.value, writer),
    }


def read_results(
    saved: schema.Results,
    job: Job,
    arguments: Arguments,
    settings: Settings,
    reader: Reader,
    program: Program,
    own: Run | None = None,
) -> Run:
    """If the run was captured, it belongs to `program`, and `own` is as in `Captured`."""
    captured = (
        _read_captured(saved.captured, own.job if own else job, program, own) if saved.captured else None
    )
    numbers = set(map(job.number_of, range(len(job.launches))))
    is_whole = not isinstance(job.kernel, JoinedKernel)
    if is_whole and any(each.launch is not None and each.launch not in numbers for each in saved.findings):
        raise ValueError("a finding names a launch that its log does not have")
    outputs = zip(saved.outputs, () if captured and captured.dropped else job.outputs, strict=True)
    run = Run(
        job=replace(job, budget=settings.budget, timeout=settings.timeout, blocks=settings.blocks),
        arguments=arguments,
        settings=settings,
        comparisons=tuple(read_output(output, view, reader) for output, view in outputs),
        findings=tuple(map(read_finding, saved.findings)),
        hints=read_hints(saved.hints),
        printed=reader.text(saved.printed),
        device=saved.device,
        seconds=saved.seconds,
        unchecked=tuple(saved.unchecked),
        stamps={
            number: read_stamps(output.writers, job.outputs[number].shape, len(job.launches), reader)
            for number, output in enumerate(saved.outputs)
            if output.writers
        },
        captured=captured,
    )
    run.located.value = saved.located and read_located(saved.located, job.kernel.name, reader)
    return run


def _read_captured(saved: schema.Captured, job: Job, program: Program, own: Run | None) -> Captured:
    [launch] = job.launches
    if launch.number is None or launch.operation or launch.module.ptx is None or saved.dropped == "":
        raise ValueError("a captured launch lacks its number or its PTX")
    if not len(job.buffers) == len(saved.allocations) == len(set(saved.allocations)):
        raise ValueError("a captured launch does not have one allocation for each of its buffers")
    return Captured(
        launch.number,
        tuple(saved.allocations),
        program,
        same_fault_as=saved.same_fault_as,
        own=own,
        dropped=saved.dropped,
        is_trial=saved.is_trial,
    )


def _write_settings(run: Run) -> schema.Settings:
    given, launch = run.settings, run.job.launches[0]
    brings_launches = run.kernel.brings_launch or isinstance(run.kernel, JoinedKernel)
    return schema.Settings(
        grid=None if given.grid is None else launch.asked_grid,
        block=None if given.block is None and brings_launches else launch.block,
        shared=launch.shared if given.shared else 0,
        rtol=None if given.rtol is None else float(given.rtol),
        atol=None if given.atol is None else float(given.atol),
        backend=given.backend,
        device=given.device,
        budget=None if given.budget is None else min(int(given.budget), 1 << 61),
        timeout=float(given.timeout) if math.isfinite(given.timeout) else None,
        optimized=bool(given.optimized),
        blocks=write_blocks(given.blocks),
        cluster=None if given.cluster is None else launch.cluster,
    )


def read_settings(saved: schema.Settings) -> Settings:
    settings = Settings(
        grid=saved.grid,
        block=saved.block,
        shared=saved.shared,
        rtol=saved.rtol,
        atol=saved.atol,
        backend=saved.backend,
        device=saved.device,
        budget=saved.budget,
        timeout=math.inf if saved.timeout is None else saved.timeout,
        optimized=saved.optimized,
        blocks=read_blocks(saved.blocks),
        cluster=saved.cluster,
    )
    check_settings(settings)
    return settings


def write_finding(of: Finding) -> schema.Finding:
    related = [(origin.file, origin.line) for origin in of.related]
    return schema.Finding(
        of.kind, of.message, of.file, of.line, of.block, of.thread, of.count, related, of.launch
    )


def read_finding(of: schema.Finding) -> Finding:
    related = tuple(Origin(file, line) for file, line in of.related)
    return Finding(
        cast(Kind, of.kind), of.message, of.file, of.line, of.block, of.thread, of.count, related, of.launch
    )
