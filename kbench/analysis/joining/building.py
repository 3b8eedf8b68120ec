"""Makes one job of some of a program's events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from kbench.analysis.joining.events import Event
from kbench.analysis.joining.naming import named_views
from kbench.analysis.joining.selecting import Selection, as_copy
from kbench.analysis.joining.tracking import Arrival, Tracked
from kbench.core.findings import Origin
from kbench.core.job import Command, Job, Launch, Value, View
from kbench.core.joined import JoinedKernel
from kbench.core.run import Run
from kbench.core.sources import Source
from kbench.core.summary import is_sampled
from kbench.frontends.copies import copy_launch


@dataclass(frozen=True, slots=True, eq=False)
class Held:
    """An array of a program, with its values at some time. The view's `buffer` is an allocation's number."""

    view: View
    values: NDArray[Any]
    unwritten: NDArray[Any] | None = None
    """The elements that nothing has set, if there are any."""


@dataclass(frozen=True, slots=True, eq=False)
class Joined:
    job: Job
    followed: frozenset[Event]
    """The events that it has as launches."""


def join(name: str, selection: Selection, outputs: Sequence[Held], inputs: Sequence[Held] = ()) -> Joined:
    """`inputs` are as they were before the first event, and `outputs` as they are after the last."""
    builder = _Builder(selection)
    for each in inputs:
        builder.give(each)
    for event in selection.events:
        if event.run and event not in selection.left_out:
            builder.add_launch(event, event.run)
        elif event in selection.left_out or not builder.add_copy(event):
            builder.add_other(event)
    return Joined(builder.job(name, outputs), frozenset(builder.followed))


class _Builder:
    def __init__(self, selection: Selection) -> None:
        self.followed: list[Event] = []
        self._selection = selection
        self._buffers: list[Tracked] = []
        self._of_allocation: dict[int, Tracked] = {}
        self._log: list[Launch | Arrival] = []
        self._inputs: list[View] = []
        self._written: list[View] = []
        self._last_writes: dict[int, int] = {}
        """For each buffer, the position of the last launch that wrote it."""

    def give(self, array: Held) -> None:
        tracked, view = self._placed(array.view)
        tracked.given.append((view, array.values))
        tracked.size, tracked.is_used = max(tracked.size, view.span.stop), True
        self._inputs.append(view)

    def add_launch(self, event: Event, run: Run) -> None:
        assert run.captured is not None
        job, launch = run.job, run.job.launches[0]
        for allocation, buffer in zip(run.captured.allocations, job.buffers, strict=True):
            # No copy can bring a table of addresses or the end of an allocation, so these start afresh.
            if (known := self._of_allocation.get(allocation)) and (buffer.pointers or buffer.freed_at):
                self._of_allocation[allocation] = self._new() if known.is_used else known
        buffers = list(map(self._tracked, run.captured.allocations))

        def moved(view: View) -> View:
            return replace(view, buffer=buffers[view.buffer].number)

        def pointers(given: Mapping[int, View]) -> dict[int, View]:
            return {offset: moved(view) for offset, view in given.items()}

        def value(given: Value) -> Value:
            return replace(given, pointers=pointers(given.pointers))

        for tracked, buffer in zip(buffers, job.buffers, strict=True):
            self._log += filter(
                None, [tracked.see(replace(buffer, pointers=pointers(buffer.pointers)), self._position)]
            )
            tracked.is_used = True
        for view, values in zip(job.outputs, run.outputs, strict=True):
            buffers[view.buffer].written_by_launch(moved(view), values)
        module = launch.module
        if job.symbols and module.ptx:
            # With code of its own it has variables of its own, which start as it found them.
            module = replace(module, ptx=replace(module.ptx))
        launch = replace(
            launch,
            module=module,
            parameters=tuple(map(value, launch.parameters)),
            views=tuple(map(moved, job.views)),
            symbols={name: value(given) for name, given in job.symbols.items()},
            blocks=job.blocks if is_sampled(run) else None,
        )
        self._follow(event, launch, *map(moved, job.outputs))

    def add_copy(self, event: Event) -> bool:
        """Tell whether the event is a copy or a sum, and of values that the emulator will have."""
        if (views := as_copy(event)) is None:
            return False
        (written, target), (read, source) = map(self._placed, views)
        if not read.knows(source):
            return False
        if typed := next((view for view in reversed(self._written) if view.buffer == source.buffer), None):
            target, source = _retyped(target, source, typed)
        origin = event.origin or Origin(f"<{event.name}>", 1)
        read.is_used = True
        written.written_by_copy(target)
        self._follow(event, copy_launch(event.name, origin, target, source), target)
        return True

    def add_other(self, event: Event) -> None:
        name, origin, why = event.name, event.origin, self._selection.left_out.get(event, "")
        if event.operation and event.operation.is_copy:
            # A copy of what an op has made counts as made by that op.
            tracked, view = self._placed(event.reads[0])
            if first := tracked.source_of(view):
                name, origin, why = first.name, first.origin, first.why
        launches = self._selection.launches_read.get(event, ())
        for tracked, view in map(self._placed, event.writes):
            self._log.append(arrival := Arrival(Source(name, origin, view, self._position, launches, why)))
            tracked.written_by_other(arrival)

    def job(self, name: str, outputs: Sequence[Held]) -> Job:
        placed = [(*self._placed(each.view), each.values) for each in outputs]
        for tracked in dict.fromkeys(tracked for tracked, _, _ in placed):
            now = tracked.as_it_would_be(
                [(view, values) for owner, view, values in placed if owner is tracked]
            )
            self._log += filter(None, [tracked.see(now, self._position)])
        shown = tuple(view for _, view, _ in placed)
        views, launches = named_views(
            self._inputs, shown, [each for each in self._log if isinstance(each, Launch)]
        )
        log: list[Command] = [command for tracked in self._buffers for command in tracked.upload()]
        renamed = iter(launches)
        log += filter(None, (next(renamed) if isinstance(each, Launch) else each.copy for each in self._log))
        written = {view.buffer for view in (*self._written, *shown)}
        runs = tuple(event.run for event in self.followed if event.run)
        chief = next((run for run in runs if run.findings), runs[0])
        return Job(
            replace(JoinedKernel(**chief.kernel.common_fields(), runs=runs), name=name, attrs={}, hints=()),
            tuple(log),
            views,
            shown,
            budget=chief.job.budget,
            made=tuple(view for view in views if view.buffer in written and view not in self._inputs),
            sources=tuple(
                replace(source, is_final=self._last_writes.get(source.view.buffer, -1) < source.position)
                for source in (each.source for each in self._log if isinstance(each, Arrival))
            ),
        )

    @property
    def _position(self) -> int:
        return len(self.followed)

    def _follow(self, event: Event, launch: Launch, *written: View) -> None:
        self._last_writes |= {view.buffer: self._position for view in written}
        self.followed.append(event)
        self._log.append(launch)
        self._written += written

    def _new(self) -> Tracked:
        self._buffers.append(Tracked(len(self._buffers)))
        return self._buffers[-1]

    def _tracked(self, allocation: int) -> Tracked:
        if allocation not in self._of_allocation:
            self._of_allocation[allocation] = self._new()
        return self._of_allocation[allocation]

    def _placed(self, view: View) -> tuple[Tracked, View]:
        tracked = self._tracked(view.buffer)
        return tracked, replace(view, buffer=tracked.number)


def _retyped(target: View, source: View, like: View) -> tuple[View, View]:
    """A `cudaMemcpy` moves bytes, but its history should show the numbers that a kernel wrote there."""
    size, are_bytes = like.dtype.itemsize, target.dtype == source.dtype == "u1"
    if not are_bytes or not target.strides == source.strides == (1,) or size not in (2, 4, 8):
        return target, source
    if (target.offset | source.offset | target.shape[0]) % size:
        return target, source
    shape = (target.shape[0] // size,)
    return (
        replace(target, dtype=like.dtype, shape=shape, strides=(size,)),
        replace(source, dtype=like.dtype, shape=shape, strides=(size,)),
    )
