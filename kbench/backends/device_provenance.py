"""The provenance of a run on a GPU. The GPU says who writes where, and the emulator runs only those blocks.

The emulator finds what the chosen blocks read, the GPU finds the blocks that write those bytes, and so on
until none is missing. So a pass never lacks a value that one of its blocks needs. If a block reads what
another block of its own launch writes, their order matters, and the emulator runs the whole job.
"""

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kbench.backends.cuda import gpu_architecture, run_ptx
from kbench.backends.write_tracing import Integers, LaunchWrites, WriteTracer
from kbench.core.errors import Error
from kbench.core.job import Job, Progress
from kbench.core.memory import PAGE, reserved
from kbench.core.run import Run
from kbench.core.stamps import Stamps
from kbench.core.view import View
from kbench.emulator.device.device_memory import Checkpoint, SavedRegion
from kbench.emulator.device.reach import Reach
from kbench.replay.history.replays.recording import take_traced_survey
from kbench.replay.reads import find_reads
from kbench.replay.survey import Survey, take_survey
from kbench.replay.writers import Writers, stamped_writers

WHOLE_PASS_REFUSAL: ContextVar[str | None] = ContextVar("whole pass refusal", default=None)
"""While this is set, a question that the GPU cannot answer raises it in place of emulating the whole job."""
MOST_STAMPS = 1 << 26
"""The writers of an output with more elements than this are found anew for each part that is asked for."""

_SURVEYS_KEPT = 4

_Blocks = dict[int, Integers]


class _OrderMattersError(Error):
    """Blocks of one launch pass values to each other."""


def gpu_provenance(run: Run) -> "DeviceProvenance | None":
    """None unless the run's job can be run again, to its end, on a GPU that is here."""
    job, choice = run.job, run.settings.device
    has_ended = not any(finding.kind in ("crash", "hang", "assert") for finding in run.findings)
    if not has_ended or any(launch.module.machine_code is None for launch in job.launches):
        return None
    try:
        return DeviceProvenance(job, WriteTracer(job, gpu_architecture(choice), partial(run_ptx, choice)))
    except Error:
        return None


class DeviceProvenance:
    def __init__(self, job: Job, tracer: WriteTracer) -> None:
        self._job = job
        self._tracer = tracer
        self._stamps: dict[int, Stamps] = {}
        self._gives_stamps = True
        """False once the GPU has failed to, since each try may cost a timeout."""
        self._writes: list[LaunchWrites] = []
        self._surveys: dict[Any, Survey] = {}
        self.whole: Survey | None = None
        """The pass over the whole job, once one was needed."""

    def writers(self, output: int, index: Any, progress: Progress) -> Writers:
        found = None
        if self._gives_stamps:
            try:
                if (stamps := self.stamps_of(output, progress)) is None:
                    part, within = _enclosing(self._job.outputs[output], index)
                    found = stamped_writers(self._tracer.stamps(part, progress), within)
                else:
                    found = stamped_writers(stamps, index)
            except Error:
                self._gives_stamps = False
        return found or self._emulated(progress).writers(output, index, progress)

    def stamps_of(self, output: int, progress: Progress) -> Stamps | None:
        """None for an output that is too large to keep them all."""
        view = self._job.outputs[output]
        if output not in self._stamps and np.prod(view.shape) <= MOST_STAMPS:
            self._stamps[output] = self._tracer.stamps(view, progress)
        return self._stamps.get(output)

    def around_element(self, output: int, index: tuple[int, ...], progress: Progress) -> Survey:
        element, _ = _enclosing(self._job.outputs[output], index)
        intervals = {element.buffer: np.array([[element.span.start, element.span.stop]])}
        if self.whole is None:
            with suppress(Error):
                return self._survey(self._blocks_writing(intervals, progress), None, progress)
        return self._emulated(progress)

    def around_block(self, launch: int, block: int, progress: Progress) -> Survey:
        if self.whole is None:
            with suppress(Error):
                if not self._writes:
                    self._blocks_writing({}, progress)
                return self._survey({launch: np.array([block])}, self._checkpoint(launch, progress), progress)
        return self._emulated(progress)

    def _emulated(self, progress: Progress) -> Survey:
        """Whatever keeps the GPU from answering, a pass of the emulator over the whole job still can."""
        self._job.require_unchanged()
        if self.whole is None and (refusal := WHOLE_PASS_REFUSAL.get()):
            raise Error(refusal)
        self.whole = self.whole or take_survey(self._job, progress)
        return self.whole

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self._job)

    def _blocks_writing(self, intervals: Mapping[int, Integers], progress: Progress) -> _Blocks:
        self._writes = self._tracer.writes_to(intervals, progress)
        return {launch: each.blocks for launch, each in enumerate(self._writes) if len(each.blocks)}

    def _changing(self, launch: int, since: int = 0) -> set[int]:
        """The global regions that a launch may read, among those that it or an earlier one writes."""
        first_buffer, writes = self._reach.first_buffer, self._writes[since : launch + 1]
        written = {first_buffer + buffer for each in writes for buffer in each.buffers}
        variables = range(first_buffer) if any(each.writes_elsewhere for each in writes) else ()
        return written.union(variables) & self._reach.read_by(launch)

    def _survey(self, blocks: _Blocks, checkpoint: Checkpoint | None, progress: Progress) -> Survey:
        """A pass over `blocks` and all that they depend on, but for what a `checkpoint` already holds."""
        key = (checkpoint is None, *((launch, ids.tobytes()) for launch, ids in blocks.items()))
        if key not in self._surveys:
            since = 0 if checkpoint is None else min(blocks)
            while missing := self._missing(blocks, checkpoint, since, progress):
                blocks = blocks | {n: np.union1d(ids, blocks.get(n, ids)) for n, ids in missing.items()}
            self._surveys = dict(list(self._surveys.items())[1 - _SURVEYS_KEPT :])
            take = take_traced_survey if checkpoint is None else partial(take_survey, checkpoint=checkpoint)
            self._surveys[key] = take(self._job, progress, dict(sorted(blocks.items())))
        return self._surveys[key]

    def _missing(
        self, blocks: _Blocks, checkpoint: Checkpoint | None, since: int, progress: Progress
    ) -> _Blocks:
        """The other blocks that write what `blocks` read, in the latest launch that lacks any."""
        regions = {launch: self._changing(launch, since) for launch in blocks}
        if not any(regions.values()):
            return {}
        reads = find_reads(self._job, blocks, regions, checkpoint, progress)
        first_buffer = self._reach.first_buffer
        for launch in sorted(reads, reverse=True):
            if any(number < first_buffer for number in reads[launch]):
                raise _OrderMattersError  # The GPU does not say who writes a variable.
            if not (intervals := {number - first_buffer: read for number, read in reads[launch].items()}):
                continue
            missing = {
                writer: absent
                for writer, ids in self._blocks_writing(intervals, progress).items()
                if since <= writer <= launch and len(absent := np.setdiff1d(ids, blocks.get(writer, [])))
            }
            if launch in missing:
                raise _OrderMattersError
            if missing:
                return missing
        return {}

    def _checkpoint(self, launch: int, progress: Progress) -> Checkpoint | None:
        """What a launch reads of earlier launches' results. None if the GPU cannot hand all of that over."""
        first_buffer, buffers = self._reach.first_buffer, self._job.buffers
        earlier = self._writes[:launch]
        wanted = {first_buffer + buffer for each in earlier for buffer in each.buffers} & self._reach.read_by(
            launch
        )
        if any(each.writes_elsewhere for each in earlier) or any(
            buffers[number - first_buffer].sparse is not None for number in wanted
        ):
            return None
        return {number: self._saved(launch, number - first_buffer, progress) for number in wanted}

    def _saved(self, launch: int, buffer: int, progress: Progress) -> SavedRegion:
        data, is_defined = self._tracer.memory_before(launch, buffer, progress)
        if is_defined.all():
            return SavedRegion(data)
        padding = (0, -data.size % PAGE)
        undefined = np.where(is_defined, np.uint8(0), np.uint8(0xFF))
        rows = [np.pad(each, padding).reshape(-1, PAGE) for each in (data, undefined)]
        return SavedRegion(None, np.arange(len(rows[0])), *rows)


def _enclosing(view: View, index: Any) -> tuple[View, tuple[Any, ...]]:
    """A part of `view` that holds the elements of `index`, and their index within that part."""
    index = index if isinstance(index, tuple) else (index,)
    if (
        all(isinstance(each, np.ndarray) and each.dtype.kind in "iu" and each.size for each in index)
        and index
    ):
        places = [each % extent for each, extent in zip(index, view.shape, strict=False)]
        box: tuple[Any, ...] = tuple(slice(each.min(), each.max() + 1) for each in places)
        within: tuple[Any, ...] = tuple(each - each.min() for each in places)
    elif all(each is ... or each is None or isinstance(each, slice | int | np.integer) for each in index):
        box, within = index if any(each is ... for each in index) else (*index, ...), (...,)
    else:
        return view, index
    memory = reserved(view.span.stop, np.uint8)
    part = view.of(memory)[box]
    offset = part.ctypes.data - memory.ctypes.data
    return replace(view, offset=offset, shape=part.shape, strides=part.strides), within
