"""The list of launches: what each one was, how it fared, and which arrays passed between them."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from heapq import merge
from typing import NamedTuple

from kbench.analysis.joining.excerpts import excerpt
from kbench.core.findings import Finding
from kbench.core.joined import JoinedKernel
from kbench.core.program import Operation, Program
from kbench.core.run import Run
from kbench.core.view import View
from kbench.core.wording import extents
from kbench.ui.inspecting.arrays import differs_from_expected
from kbench.ui.inspecting.folding import find_folds
from kbench.ui.protocol.launch_list import LaunchList, ListedArray, Row, Tone

MOST_ROWS = 20_000
MOST_LATER_FAULTS = 1_000
"""Beyond MOST_ROWS, only launches with a finding are listed."""
MOST_ARRAYS = 32
"""Of one row. A kernel may get a table of thousands of pointers."""
MOST_SOURCES = 3
REMEMBERED_WRITES = 16
"""For each allocation, so that a loop which fills it a slice at a time stays quick."""


class _Verdict(NamedTuple):
    word: str
    tone: Tone | None
    note: str
    has_finding: bool = False


@dataclass(eq=False)
class _Event:
    row: Row
    time: int
    """How many launches came before it."""
    gets: Sequence[View]
    writes: Sequence[View]
    """The `buffer` of each view is the number of an allocation."""
    is_trial: bool = False
    sources: list["_Event"] = field(default_factory=list)

    @property
    def is_launch(self) -> bool:
        return self.row.number is not None


def program_launch_list(program: Program) -> LaunchList:
    launches = [
        _launch(position, run.alone, _verdict(run, run.findings)) for position, run in enumerate(program.runs)
    ]
    return _launch_list(launches, program.operations, frozenset())


def joined_launch_list(run: Run) -> LaunchList | None:
    """None unless it joins a program's launches. The list goes on to the ops that finish its outputs."""
    if not isinstance(run.kernel, JoinedKernel):
        return None
    findings = defaultdict[int | None, list[Finding]](list)
    for finding in run.findings:
        findings[finding.launch].append(finding)
    # Where an output is wrong, a launch that has no finding may still be the one with the wrong formula.
    is_in_doubt = differs_from_expected(run)
    launches = []
    for each in run.kernel.runs:
        number = each.job.number_of(0)
        verdict = _verdict(each, findings[number] or each.findings)
        if is_in_doubt and verdict.tone == "good":
            verdict = _Verdict("no finding", None, verdict.note)
        launches.append(_launch(run.job.position_of(number), each, verdict))
    ends = {(each.operation, each.origin) for each in run.job.launches}
    ends |= {(each.name, each.origin) for each in run.job.sources if each.is_final}
    return _launch_list(launches, excerpt(run.kernel).operations, ends)


def _launch_list(
    launches: Sequence[_Event], operations: Iterable[Operation], ends: Set[object]
) -> LaunchList:
    """`ends` are the names and lines of operations that are listed although no launch gets their results."""
    # An operation's position counts the launches before it, so it precedes the launch of that number.
    events = list(merge(map(_operation, operations), launches, key=lambda event: event.time))
    _trace_arrays(events)
    rows = [event.row for event in _connecting(events, ends)]
    later_faults = [row for row in rows[MOST_ROWS:] if row.has_finding]
    rows = rows[:MOST_ROWS] + later_faults[:MOST_LATER_FAULTS]
    omitted = len(launches) - sum(row.number is not None for row in rows)
    return LaunchList(rows, find_folds(list(map(_likeness, rows))), omitted)


def _launch(position: int, run: Run, verdict: _Verdict) -> _Event:
    assert run.captured is not None
    launch, job, captured = run.job.launches[0], run.job, run.captured
    size = f"{extents(launch.grid)} \N{MULTIPLICATION SIGN} {extents(launch.block)}"
    row = Row(run.kernel.name, launch.origin, [], [], captured.number, position, size, *verdict)
    gets, writes = (
        [replace(view, buffer=captured.allocations[view.buffer]) for view in views]
        for views in (job.views, job.outputs)
    )
    row.writes = [_listed(view) for view in writes[:MOST_ARRAYS]]
    for listed, output in zip(row.writes, run.comparisons, strict=False):
        listed.is_partial = bool(output.unwritten.any())
    return _Event(row, captured.number, gets, writes, captured.is_trial)


def _verdict(run: Run, findings: Sequence[Finding]) -> _Verdict:
    is_trial = run.captured is not None and run.captured.is_trial
    note = ", ".join(["autotuning"] * is_trial + ["data dropped"] * run.is_dropped)
    if findings:
        return _Verdict(findings[0].kind, "bad", note, has_finding=True)
    if run.same_fault_as is not None:
        return _Verdict("failed", "bad", f"as launch {run.same_fault_as}")
    if differs_from_expected(run):
        return _Verdict("test failed", "hint", note)
    return _Verdict("partly checked", "hint", note) if run.unchecked else _Verdict("ok", "good", note)


def _operation(operation: Operation) -> _Event:
    row = Row(operation.name, operation.origin, [], list(map(_listed, operation.writes[:MOST_ARRAYS])))
    return _Event(row, operation.position, operation.reads, operation.writes)


def _trace_arrays(events: Sequence[_Event]) -> None:
    """Fill in the arrays that each row gets, with what wrote them last."""
    written: dict[int, deque[tuple[range, _Event]]] = defaultdict(lambda: deque(maxlen=REMEMBERED_WRITES))
    for event in events:
        outputs = set(event.writes)
        for view in event.gets:
            sources = list(dict.fromkeys(_last_writers(view, written.get(view.buffer, ()))))
            event.sources += sources
            # An output is among what a launch gets only if something has put values there before.
            if (sources or view not in outputs) and len(event.row.gets) < MOST_ARRAYS:
                event.row.gets.append(_listed(view, sources[:MOST_SOURCES]))
        for view in () if event.is_trial else event.writes:
            written[view.buffer].appendleft((view.span, event))


def _last_writers(view: View, writes: Iterable[tuple[range, _Event]]) -> Iterator[_Event]:
    """`writes` are to the view's allocation, latest first. One that a later one covers no longer counts."""
    wanted, later = view.span, list[range]()
    for span, event in writes:
        common = range(max(span.start, wanted.start), min(span.stop, wanted.stop))
        if common and not any(each.start <= common.start and common.stop <= each.stop for each in later):
            later.append(common)
            yield event


def _listed(view: View, sources: Sequence[_Event] = ()) -> ListedArray:
    names = (each.row.name if each.row.number is None else each.row.number for each in sources)
    return ListedArray(view.name, view.shape, str(view.dtype), tuple(dict.fromkeys(names)))


def _connecting(events: Sequence[_Event], ends: Set[object]) -> list[_Event]:
    """The launches, and the operations through which values pass from one launch to another."""
    after_a_launch, before_a_launch = set[_Event](), set[_Event]()
    for event in events:
        if event.is_launch or not after_a_launch.isdisjoint(event.sources):
            after_a_launch.add(event)
    for event in reversed(events):
        if event.is_launch or event in before_a_launch or (event.row.name, event.row.origin) in ends:
            before_a_launch.update([event, *event.sources])
    return [event for event in events if event in after_a_launch and event in before_a_launch]


def _likeness(row: Row) -> Hashable:
    """Rows that have this in common may stand for one another in a fold. One with a finding never does."""
    return row.number if row.has_finding else (row.name, row.origin, row.size, row.verdict, row.note)
