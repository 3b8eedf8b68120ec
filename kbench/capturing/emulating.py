"""Runs one launch of a program on the emulator, and leaves its results in the program's memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from kbench.analysis.findings.emulated import worded
from kbench.analysis.judging import judge
from kbench.backends.clusters import NO_CLUSTER
from kbench.backends.emulator import emulate
from kbench.capturing.binding import Bound
from kbench.core.comparison import Comparison
from kbench.core.faults import FaultKind
from kbench.core.findings import Hint
from kbench.core.job import Copy, Execution, Job, Progress, Value
from kbench.core.memory import Buffer
from kbench.core.run import Cached, Run, Settings
from kbench.replay.effects import Effects

_MOST_REMEMBERED = 32
_MOST_BYTES_REMEMBERED = 256 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    run: Run
    effects: Effects
    has_finished: bool
    read_unset: frozenset[int]
    """The buffers whose uninitialised bytes have a finding now."""

    @property
    def size(self) -> int:
        return sum(buffer.size for buffer in (*self.run.job.buffers, *self.effects.buffers.values()))


Emulator = Callable[[Bound, Progress], Outcome]


def emulated(bound: Bound, progress: Progress) -> Outcome:
    execution = execute(bound, progress)
    if execution.is_provisional:  # The blocks of the sample need the others.
        return emulated(replace(bound, job=replace(bound.job, blocks=None)), progress)
    survey, effects = execution.survey, execution.survey.effects
    run = _written_only(judge(run_of(bound, execution), (), progress), bound, effects)
    return Outcome(run, effects, survey.completed, read_unset(execution))


def execute(bound: Bound, progress: Progress) -> Execution:
    job = bound.job
    execution = worded(emulate(_confined(bound), progress, keeps_effects=True))
    if execution.survey.job is job or not any(each.kind == "out-of-bounds" for each in execution.findings):
        return execution
    free = worded(emulate(job, progress, keeps_effects=True))
    return replace(free, hints=(*_left_views(execution, free), *free.hints))


def run_of(bound: Bound, execution: Execution) -> Run:
    job, launch = bound.job, bound.launch
    cluster = None if launch.cluster == NO_CLUSTER else launch.cluster
    return Run(
        job=job,
        arguments=bound.arguments(job.outputs),
        settings=Settings(
            grid=launch.asked_grid,
            block=launch.block,
            shared=launch.shared,
            cluster=cluster,
            budget=job.budget,
        ),
        comparisons=tuple(
            Comparison(view.name, output, None, unwritten, ran=ran)
            for view, output, unwritten, ran in zip(
                job.outputs, execution.outputs, execution.unwritten, execution.ran, strict=True
            )
        ),
        findings=execution.findings,
        hints=execution.hints,
        printed=execution.printed,
        device=execution.device,
        seconds=None,
        unchecked=execution.unchecked,
        provenance=Cached(execution.survey),
    )


def read_unset(execution: Execution) -> frozenset[int]:
    """The buffers whose uninitialised bytes have a finding."""
    return frozenset(
        fault.loaded.buffer_of(fault.area)
        for fault in execution.survey.faults
        if fault.kind == FaultKind.UNDEFINED_MEMORY and fault.buffer
    )


def _confined(bound: Bound) -> Job:
    """The job with each pointer held to the tensor that it came from, where all came from tensors."""
    job, given = bound.job, zip(bound.call.parameters, bound.launch.parameters, strict=True)
    tensors = {
        view for each, value in given if not isinstance(each, bytes) for view in value.pointers.values()
    }
    partial = {view.buffer for view in tensors if view.rows != ((), job.buffers[view.buffer].size)}
    confined = partial - {view.buffer for view in job.views if view not in tensors}
    if not confined:
        return job
    log = (
        replace(command, source=replace(command.source, allows_any_offset=False))
        if isinstance(command, Copy) and command.buffer in confined
        else command
        for command in job.log
    )
    return replace(job, log=tuple(log))


def _left_views(confined: Execution, free: Execution) -> list[Hint]:
    """Going from a slice into the rest of its allocation is often a fault, but some kernels mean to."""
    real = {(finding.file, finding.line) for finding in free.findings}
    return [
        Hint(
            f"the kernel leaves its tensor, but stays within that tensor's storage: {finding.message}",
            finding.file,
            finding.line,
        )
        for finding in confined.findings
        if finding.kind == "out-of-bounds" and (finding.file, finding.line) not in real
    ]


def _written_only(run: Run, bound: Bound, effects: Effects) -> Run:
    """Also lets go of the emulator's memory and shadows, which are many times the size of the arrays."""
    outputs, comparisons = [], []
    for view, part in zip(run.job.outputs, run.comparisons, strict=True):
        # The blocks that a sample leaves out may write what the others do not.
        after = effects.buffers.get(view.buffer, None if part.ran is None else run.job.buffers[view.buffer])
        if after and after.contents is not None:
            unwritten = part.unwritten.copy() if part.unwritten.any() else np.broadcast_to(False, view.shape)
            outputs.append(view)
            comparisons.append(Comparison(view.name, view.of(after.contents), None, unwritten, ran=part.ran))
    return replace(
        run,
        job=replace(run.job, outputs=tuple(outputs)),
        arguments=bound.arguments(tuple(outputs)),
        comparisons=tuple(comparisons),
        provenance=Cached(),
    )


class Repeats:
    """The outcomes of recent launches. The same bytes would give the same outcome again."""

    def __init__(self) -> None:
        self._outcomes: OrderedDict[Hashable, Outcome] = OrderedDict()

    def outcome(self, bound: Bound, progress: Progress, emulator: Emulator) -> Outcome:
        key = _identity(bound)
        if known := self._outcomes.get(key):
            self._outcomes.move_to_end(key)
            log = (*known.run.job.log[:-1], bound.launch)
            return replace(known, run=replace(known.run, job=replace(known.run.job, log=log)))
        outcome = self._outcomes[key] = emulator(bound, progress)
        while len(self._outcomes) > _MOST_REMEMBERED or (
            len(self._outcomes) > 1
            and sum(each.size for each in self._outcomes.values()) > _MOST_BYTES_REMEMBERED
        ):
            self._outcomes.popitem(last=False)
        return outcome


def _identity(bound: Bound) -> Hashable:
    """All that decides what a launch does. Addresses do not, so a loop may allocate its outputs anew."""

    def of_value(value: Value) -> Hashable:
        return value.data, *value.pointers.items()

    def of_buffer(buffer: Buffer) -> Hashable:
        return buffer.size, buffer.freed_at, *buffer.pointers.items()

    launch, job = bound.launch, bound.job
    return (
        (launch.module.ptx, launch.entry, launch.grid, launch.block, launch.shared, job.budget),
        (launch.cluster, launch.allows_grid_sync, job.blocks),
        tuple(map(of_value, launch.parameters)),
        tuple((name, of_value(value)) for name, value in job.symbols.items()),
        tuple(map(of_buffer, job.buffers)),
        tuple(allocation.digest() for allocation in bound.allocations),
    )
