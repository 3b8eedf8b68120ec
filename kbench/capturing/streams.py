"""Finds work on two streams that touches the same bytes, with nothing to order the two.

Everything has run in the order in which the host asked for it. A race is found from what a GPU would have
been free to do, so it does not depend on timing.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kbench.capturing.memory import Allocation
from kbench.capturing.stream_order import DEFAULT_STREAM, StreamOrder
from kbench.capturing.stream_work import LaunchWork, OperationWork, Side, Work, conflicts
from kbench.core.findings import Finding, Origin
from kbench.core.program import Operation
from kbench.core.run import Run
from kbench.core.spots import in_view, nearest_view
from kbench.ptx.heap import HEAP
from kbench.ptx.naming import plain_name
from kbench.ptx.syntax import Variable
from kbench.replay.touches import Access

_USES_KEPT = 256
"""Of one allocation, by one stream."""
_RUNS_HELD = 4
"""The arrays of older launches are at hand only for as long as the program keeps them."""
_VERBS = {
    Access.READ: "reads",
    Access.WRITE: "writes",
    Access.ATOMIC_READ: "atomically reads",
    Access.ATOMIC_WRITE: "atomically updates",
}


class _Use(NamedTuple):
    place: int
    """How many pieces of work its stream had been given, with this one."""
    work: Work | None
    """None stands for the uses that were forgotten."""
    writes: bool


@dataclass(slots=True)
class _Uses:
    """What one stream has done with one allocation."""

    recent: deque[_Use] = field(default_factory=deque)
    forgotten: dict[bool, _Use] = field(default_factory=dict)
    """The last that wrote, and the last that did not."""

    def add(self, use: _Use) -> None:
        self.recent.append(use)
        if len(self.recent) > _USES_KEPT:
            oldest = self.recent.popleft()
            self.forgotten[oldest.writes] = oldest._replace(work=None)

    def after(self, count: int) -> Iterator[_Use]:
        """Latest first."""
        for use in reversed(self.recent):
            if use.place <= count:
                return
            yield use
        yield from (use for use in self.forgotten.values() if use.place > count)


class Streams(StreamOrder):
    def __init__(self, unchecked: Callable[[str], None]) -> None:
        super().__init__()
        self._unchecked = unchecked
        self._uses: WeakKeyDictionary[Allocation, dict[int, _Uses]] = WeakKeyDictionary()
        self._held: deque[Run] = deque(maxlen=_RUNS_HELD)
        self._places: dict[frozenset[Origin | None], Origin | None] = {}

    def synchronize(self, stream: int | None = None) -> None:
        super().synchronize(stream)
        if stream is None:
            self._uses.clear()
            self._held.clear()

    def launched(
        self,
        stream: int,
        run: Run,
        allocations: Sequence[Allocation],
        library_op: str | None = None,
        variables: Mapping[Allocation, Variable] = MappingProxyType({}),
        written_variables: Collection[Allocation] = (),
    ) -> list[Finding]:
        """The races of a launch with what came before it. `allocations` are those of its job's buffers."""
        self._held.append(run)
        by_number = {place.number: variable for place, variable in variables.items()}
        work = LaunchWork(run, [each.number for each in allocations], by_number, library_op)
        written = [*(allocations[view.buffer] for view in run.job.outputs), *written_variables]
        return self._add(stream, work, written, [*allocations, *variables])

    def operated(
        self, stream: int, operation: Operation, written: Sequence[Allocation], read: Sequence[Allocation]
    ) -> list[Finding]:
        """The same for a copy or a library's op, with an allocation for each of its views."""
        return self._add(stream, OperationWork(operation), written, read)

    def is_used_beside(self, allocation: Allocation, streams: Sequence[int]) -> bool:
        """Whether some other stream has work on it for which neither the host nor the first of these waits.

        It changes nothing, since the garbage collector may call it at any time.
        """
        clock = self._clocks.get(streams[0], {})
        return any(
            uses.recent[-1].place > max(clock.get(other, 0), self._host.get(other, 0))
            for other, uses in self._uses.get(allocation, {}).items()
            if other not in streams and uses.recent
        )

    def _add(
        self, handle: int, work: Work, written: Sequence[Allocation], read: Sequence[Allocation]
    ) -> list[Finding]:
        stream, clock = self._enqueue(handle)
        findings = []
        for allocation in dict.fromkeys((*read, *written)):
            use = _Use(clock[stream], work, allocation in written)
            by_stream = self._uses.setdefault(allocation, {})
            for other, uses in list(by_stream.items()):
                if uses.recent[-1].place <= self._host.get(other, 0):
                    del by_stream[other]
                elif race := self._race(allocation, work, use.writes, uses.after(clock.get(other, 0))):
                    findings.append(self._finding(allocation, *race, stream, other))
                    # As if the cure were in place, since all that follows would race for the same reason.
                    self._order_after(stream, other)
            by_stream.setdefault(stream, _Uses()).add(use)
        return findings

    def _race(
        self, allocation: Allocation, work: Work, writes: bool, unordered: Iterator[_Use]
    ) -> tuple[int, Side, Side] | None:
        is_unsure, mine = False, None
        for use in unordered:
            if not (writes or use.writes):
                continue
            theirs = use.work.touches(allocation.number) if use.work else None
            mine = work.touches(allocation.number) if mine is None else mine
            if use.work is None or theirs is None or mine is None:
                is_unsure = True
            elif race := next(conflicts(work, mine, use.work, theirs), None):
                return race
        if is_unsure:
            self._unchecked(
                f"whether two streams race on the memory from {allocation.made_by}. They use it with nothing "
                "to order them, and kbench no longer has the details of the earlier work."
            )
        return None

    def _finding(
        self, allocation: Allocation, offset: int, later: Side, earlier: Side, stream: int, other: int
    ) -> Finding:
        late, early = self.name_of(stream), self.name_of(other)
        message = (
            f"{_told(later, late, _element(allocation, offset, later, earlier))}, and "
            f"{_told(earlier, early, 'it')}, with nothing to order the two streams. "
            f"Make {late} wait for {early} first: record an event on {early} and have {late} wait for it, "
            "or synchronise in between."
        )
        if DEFAULT_STREAM in (stream, other):
            message += " The default stream orders nothing with a stream that was made non-blocking."
        lines = [later.line, later.work.origin, earlier.line, earlier.work.origin]
        # In a loop the two also race the other way round. With the same place, that is the same finding.
        place = self._places.setdefault(frozenset(lines), later.line or later.work.origin)
        return Finding(
            "race",
            message,
            place.file if place else None,
            place.line if place else None,
            related=tuple(line for line in dict.fromkeys(lines) if line and line != place),
            launch=earlier.work.launch if later.work.launch is None else later.work.launch,
        )


def _told(side: Side, stream: str, element: str) -> str:
    where = f" at {side.line}" if side.line else ""
    return f"{side.work.name}, on {stream}, {_VERBS[side.access]} {element}{where}"


def _element(allocation: Allocation, offset: int, *sides: Side) -> str:
    """By the name that a user's kernel has for it, if one took part."""
    for side in sides:
        views = [view for view in side.work.views if view.buffer == allocation.number]
        if side.work.launch is not None and views:
            return in_view(nearest_view(views, offset), offset).element
        if variable := side.work.variables.get(allocation.number):
            if variable is HEAP:
                return "memory from a kernel's `malloc` or `new`"
            return f"byte {offset:,} of " * (variable.size > 8) + plain_name(variable.name)
    return f"byte {offset:,} of the memory from {allocation.made_by}"
