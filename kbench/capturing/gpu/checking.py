"""Makes a run of a launch that was recorded on the GPU: the GPU's outputs, with the emulator's findings."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.judging import judge
from kbench.capturing.binding import Bound
from kbench.capturing.emulating import execute, read_unset, run_of
from kbench.capturing.gpu import driver
from kbench.capturing.gpu.bounds import UNKNOWN_BOUNDS
from kbench.capturing.gpu.choosing import Omissions
from kbench.capturing.gpu.copies import has_arrived
from kbench.capturing.gpu.recorded import Recorded
from kbench.capturing.gpu.tensor_maps import with_our_maps
from kbench.capturing.memory import POISON, Allocation
from kbench.capturing.recording import Recording
from kbench.capturing.unset_values import Placed
from kbench.core.comparison import Comparison, is_floating
from kbench.core.errors import Error
from kbench.core.findings import Finding
from kbench.core.job import Execution, Job, Progress, View, uploads
from kbench.core.memory import Buffer, Bytes
from kbench.core.module import MachineCode
from kbench.core.program import Operation
from kbench.core.progress import reporting, with_deadline
from kbench.core.run import Cached, Run
from kbench.core.tensor_maps import NO_MAP
from kbench.oracles.precision import precision_of
from kbench.oracles.tolerance import typed_tolerance

_WHOLE_SECONDS = 2.0
_WHOLE_SECONDS_OF_REPEAT = 0.1
"""A launch is emulated whole if its sample shows that this takes less."""
_SHARE_OF_ONE_LAUNCH = 1 / 4
"""Of the emulator's time, so that a kernel with very long blocks leaves some for the others."""

OUT_OF_TIME = "the emulator had no time for. Allow more than {:g} seconds with --seconds."
_LOST = "came after the GPU had failed."


class Checker:
    """Takes the launches and the library ops of one capture, in their order."""

    def __init__(self, recording: Recording, omissions: Omissions, poisoned: WeakSet[Allocation]) -> None:
        self._recording, self._omissions, self._poisoned = recording, omissions, poisoned
        self._latest: WeakKeyDictionary[Allocation, Bytes] = WeakKeyDictionary()
        """The last copy of each allocation, which the next run shares if it found the same bytes."""

    def follow(self, operation: Operation, targets: list[Placed], sources: list[Placed]) -> None:
        written, read = ([allocation for allocation, _ in placed] for placed in (targets, sources))
        carries_poison = any(each in self._poisoned for each in read)
        for allocation, view in targets:
            if carries_poison and operation.is_copy:
                self._poisoned.add(allocation)
            elif not carries_poison and view.rows == ((), allocation.size):
                self._poisoned.discard(allocation)
        self._recording.note(operation, written, read)

    def check(self, recorded: Recorded, failure: str | None) -> None:
        """`failure` is the error with which the GPU has stopped, at this launch or at any other."""
        launch, started = recorded.bound.launch, time.monotonic()
        try:
            if failure and not all(map(has_arrived, recorded.before)):
                self._omissions.add(_LOST, launch.module.name, launch.number)
                return
            has_ended = len(recorded.after) == len(recorded.written) and (
                not failure or all(map(has_arrived, recorded.after.values()))
            )
            with reporting(launch.module.name, self._recording.options.progress) as show:
                progress = self._with_deadline(show, recorded.is_repeat)
                run = self._run(recorded, None if has_ended else failure or "an error", progress)
            self._recording.program.device = run.device
            self._recording.add(run, recorded.bound.allocations)
        except TimeoutError:
            self._omissions.add(
                OUT_OF_TIME.format(self._recording.options.seconds), launch.module.name, launch.number
            )
        except Error as error:
            self._omissions.add(f"the emulator cannot run: {error}", launch.module.name, launch.number)
        finally:
            self._recording.seconds += time.monotonic() - started

    def _with_deadline(self, show: Progress, is_repeat: bool) -> Progress:
        """As with memory, repeats get only the first half of the time."""
        limit = self._recording.options.seconds
        left = limit / (2 if is_repeat else 1) - self._recording.seconds
        progress = with_deadline(show, min(left, limit * _SHARE_OF_ONE_LAUNCH))
        progress(0.0)
        return progress

    def _run(self, recorded: Recorded, crash: str | None, progress: Progress) -> Run:
        bound = self._with_contents(recorded)
        execution = self._execution(bound, recorded.is_repeat, progress)
        execution = execution if crash else _without_false_stops(execution)
        results = {} if crash else recorded.after
        after = {number: self._buffer(bound, number, copy) for number, copy in results.items()}
        for number in read_unset(execution):  # The next kernel that reads them has no fault of its own.
            self._poisoned.discard(bound.allocations[number])
        changed = {n for n, buffer in after.items() if buffer.contents is not bound.job.buffers[n].contents}
        written = changed | (after.keys() & execution.survey.effects.buffers.keys())
        job = replace(bound.job, outputs=tuple(view for view in bound.job.outputs if view.buffer in written))
        is_sample = execution.survey.schedule[0] is not None
        run = run_of(bound, execution)
        run = replace(
            run,
            job=_traceable(job) if is_sample else job,
            arguments=bound.arguments(job.outputs),
            settings=replace(run.settings, backend="cuda", device=recorded.gpu[0]),
            comparisons=tuple(_comparison(job, view, after[view.buffer]) for view in job.outputs),
            printed="",  # The GPU has printed it.
            device=recorded.gpu[1],
            unchecked=(*bound.call.unchecked, *_unchecked(bound, execution)),
            provenance=Cached(),
        )
        if crash and not run.findings:
            return replace(run, findings=(_crash(run, crash),))
        # The NaNs of a launch that has a finding are put down to that.
        return run if run.findings else judge(run, (), lambda share: None)

    def _execution(self, bound: Bound, is_repeat: bool, progress: Progress) -> Execution:
        chosen = self._recording.options.blocks
        sample = execute(replace(bound, job=replace(bound.job, blocks=chosen or "sample")), progress)
        if chosen or (blocks := sample.survey.schedule[0]) is None:
            return sample
        seconds = sample.survey.seconds * bound.launch.block_count / len(blocks)
        is_small = seconds < (_WHOLE_SECONDS_OF_REPEAT if is_repeat else _WHOLE_SECONDS)
        return execute(bound, progress) if is_small else sample

    def _with_contents(self, recorded: Recorded) -> Bound:
        bound = recorded.bound
        buffers = [self._buffer(bound, number, copy) for number, copy in enumerate(recorded.before)]
        return replace(bound, job=replace(bound.job, log=(*uploads(buffers), bound.launch)))

    def _buffer(self, bound: Bound, number: int, copy: Bytes) -> Buffer:
        allocation = bound.allocations[number]
        if bound.job.buffers[number].pointers:
            driver.current_context()
            copy = with_our_maps(copy, allocation.address)
        contents = self._latest.get(allocation)
        if contents is None or not np.array_equal(contents, copy):
            contents = self._latest[allocation] = copy.copy()  # This lets the rest of its slab go.
            contents.flags.writeable = False
        views = [view for view in bound.job.views if view.buffer == number]
        undefined = _still_poisoned(contents, views) if allocation in self._poisoned else None
        if undefined is None:
            self._poisoned.discard(allocation)
        return replace(bound.job.buffers[number], contents=contents, undefined=undefined)


def _still_poisoned(contents: Bytes, views: Sequence[View]) -> Bytes | None:
    """0xFF for each byte that holds poison.

    Two bytes of it are a NaN that no arithmetic on 16-bit floats makes. Any other type needs a run of four,
    since fewer would match by chance.
    """
    width = 2 if all(view.dtype.itemsize == 2 and is_floating(view.dtype) for view in views) else 4
    whole, unit = contents.size // width * width, np.dtype(f"u{width}")
    if not (found := contents[:whole].view(unit) == np.tile(POISON, 2).view(unit)[0]).any():
        return None
    undefined = np.zeros(contents.size, np.uint8)
    undefined[:whole].view(unit)[found] = np.iinfo(unit).max
    return undefined


def _comparison(job: Job, view: View, after: Buffer) -> Comparison:
    """Its tolerance only says when a replay on the emulator counts as agreeing with the GPU."""
    before, first_bytes = job.buffers[view.buffer], replace(view, dtype=np.dtype(np.uint8))
    assert after.contents is not None and before.contents is not None
    values = view.of(after.contents)
    unwritten: NDArray[Any] = np.broadcast_to(False, view.shape)
    if after.undefined is not None:
        unwritten = np.asarray(first_bytes.of(after.undefined) != 0)
    if before.undefined is not None and view.dtype.itemsize == 1 and is_floating(view.dtype):
        # Poison that shares its word with a written element is still no NaN of the kernel's making.
        is_kept = (first_bytes.of(before.undefined) != 0) & (
            first_bytes.of(after.contents) == first_bytes.of(before.contents)
        )
        unwritten = unwritten | is_kept & np.isnan(values)
    tolerance = typed_tolerance(view.dtype, precision_of(job).accumulate)
    return Comparison(view.name, values, None, unwritten, tolerance)


def _without_false_stops(execution: Execution) -> Execution:
    """The GPU ended the launch.

    It may have waited for the host or another stream, which no job holds, or its driver may lay out a tensor
    map in a way that kbench cannot read.
    """
    stops = [each for each in execution.findings if each.kind == "hang" or NO_MAP in each.message]
    gaps = (
        f"what comes after {each.file}:{each.line}, which the GPU got past but the emulator did not."
        for each in stops
    )
    findings = tuple(each for each in execution.findings if each not in stops)
    return replace(execution, findings=findings, unchecked=(*execution.unchecked, *gaps))


def _traceable(job: Job) -> Job:
    """With machine code, the GPU can say which block wrote an element, and the emulator need run no other."""
    (launch,) = job.launches
    assert launch.module.ptx is not None
    module = replace(
        launch.module, machine_code=MachineCode(launch.module.ptx.text.encode(), launch.module.ptx)
    )
    return replace(job, log=(*job.log[:-1], replace(launch, module=module)))


def _unchecked(bound: Bound, execution: Execution) -> list[str]:
    """What the emulator says of a sample's outputs does not hold here, since the outputs are the GPU's."""
    sentences = list(execution.unchecked)
    if (blocks := execution.survey.schedule[0]) is not None:
        total = bound.launch.block_count
        sentences = [
            f"faults in {total - len(blocks):,} of the {total:,} blocks. The emulator ran only a sample, and "
            'kb.rerun(run, backend="emulator") runs them all.',
            *(each for each in sentences if "as not run" not in each),
        ]
    if guessed := [
        view.name for view in bound.job.views if bound.allocations[view.buffer].name == UNKNOWN_BOUNDS
    ]:
        sentences.append(f"the bounds of {', '.join(guessed)}, whose allocation kbench did not see.")
    return sentences


def _crash(run: Run, error: str) -> Finding:
    return Finding(
        "crash",
        f"the GPU failed with {error} while it ran {run.kernel.name}, whose outputs are lost. "
        "The blocks that the emulator ran show no fault.",
        launch=run.job.number_of(0),
    )
