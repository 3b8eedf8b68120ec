"""Builds a `Program` as its launches come in: each fault once, within the limits on memory and time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from kbench.capturing.host_lines import called
from kbench.capturing.keeping import Keeper
from kbench.capturing.memory import Allocation
from kbench.capturing.options import Options
from kbench.core.findings import Finding, Hint, Kind
from kbench.core.job import Launch
from kbench.core.program import Operation, Program
from kbench.core.run import Captured, Run
from kbench.core.wording import counted

_MOST_HINTS = 100
_FOLLOW_FROM_BAD_VALUES: tuple[Kind, ...] = ("uninitialized", "unwritten", "nonfinite", "mismatch")


class Recording:
    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options = program, options
        self.launch_count = 0
        """Those that the filters left out count too."""
        self.seconds = 0.0
        """What the emulator has taken so far."""
        self.last_writers: WeakKeyDictionary[Allocation, int] = WeakKeyDictionary()
        """For each allocation, the latest launch that wrote it, or whose results were worked into it."""
        self.spoiled: WeakKeyDictionary[Allocation, int] = WeakKeyDictionary()
        """For each allocation whose values may derive from a fault, the launch that has the finding."""
        self._keeper = Keeper(program, options.memory)
        self._firsts: dict[tuple[Kind, str | None, int | None], Finding] = {}
        self._recurrences = Counter[Finding]()
        self._hinted = set[Hint | tuple[str | None, int]]()
        self._left_out = Counter[str]()
        self._kernels_of: dict[str, list[str]] = {}

    def add(self, run: Run, allocations: Sequence[Allocation], is_trial: bool = False) -> None:
        """Record a launch. `run` has its findings as if it stood alone."""
        launch, number = run.job.launches[0], run.job.number_of(0)
        upstream = self._first_fault_among(allocations)
        findings, same_fault_as = [], None
        for finding in run.findings:
            if first := self._firsts.get(kind_and_line(finding)):
                self._recurrences[first] += 1
                same_fault_as = first.launch
            elif upstream is not None and finding.kind in _FOLLOW_FROM_BAD_VALUES:
                same_fault_as = upstream
            else:
                findings.append(_of_launch(finding, launch))
        self._firsts |= {kind_and_line(finding): finding for finding in reversed(findings) if finding.line}
        captured = Captured(
            number, tuple(each.number for each in allocations), self.program, same_fault_as, is_trial=is_trial
        )
        self._keeper.append(replace(run, findings=tuple(findings), captured=captured))
        for finding in findings:
            self._add_finding(finding)
        ptx = launch.module.ptx
        for hint in run.hints:
            # In a library's kernel, such as one of Thrust's, there is no line that the user could change.
            if not (ptx and ptx.user_files and hint.file == ptx.file):
                self.hint(hint)
        for sentence in run.unchecked:
            self._unchecked_in(launch.module.name, sentence)
        cause = min({number if findings else None, same_fault_as, upstream} - {None}, default=None)  # type: ignore[type-var]
        if not is_trial:
            self._derive([allocations[view.buffer] for view in run.job.outputs], number, cause)

    def leave_out(self, run: Run, allocations: Sequence[Allocation], is_trial: bool = False) -> None:
        """A launch that the filters do not choose is logged as a library's op would be."""
        launch, job = run.job.launches[0], run.job
        self._left_out[launch.module.name] += 1
        if is_trial:
            return
        writes, reads = (
            tuple(replace(view, buffer=allocations[view.buffer].number) for view in views)
            for views in (job.outputs, job.views)
        )
        name = f"launch {launch.number} of {launch.module.name}"
        written = [allocations[view.buffer] for view in job.outputs]
        self.note(Operation(name, launch.origin, self.launch_count, writes, reads), written, allocations)

    def note(self, operation: Operation, written: Sequence[Allocation], read: Sequence[Allocation]) -> None:
        self.program.operations.append(operation)
        for allocation, view in zip(written, operation.writes, strict=True):
            if allocation not in read and view.rows == ((), allocation.size):
                self.spoiled.pop(allocation, None)
                self.last_writers.pop(allocation, None)
        writers = (self.last_writers[each] for each in read if each in self.last_writers)
        self._derive(written, max(writers, default=None), self._first_fault_among(read))

    def report(self, finding: Finding) -> None:
        """Add a finding that no single launch shows. It joins the run of its launch, if it names one."""
        if first := self._firsts.get(kind_and_line(finding)):
            self._recurrences[first] += 1
            return
        self._firsts |= {kind_and_line(finding): finding} if finding.line else {}
        self._add_finding(finding)
        if run := self.program.run_of(finding.launch):
            self._keeper.update(replace(run, findings=(*run.findings, finding)))

    def report_of_launch(self, finding: Finding, number: int, remark: str) -> None:
        """Add a finding of the user's test, at the launch that it names or else at this one."""
        run = self.program.run_of(number if finding.launch is None else finding.launch)
        finding = finding.continued(remark)
        if run is not None and run.captured is not None:
            finding = _of_launch(finding, run.job.launches[run.job.position_of(run.captured.number)])
        self.report(finding)

    def update(self, run: Run) -> None:
        """Put `run` in the place of the one that has the same launch number."""
        self._keeper.update(run)

    def hint(self, hint: Hint) -> None:
        """A line gets one hint."""
        key = (hint.file, hint.line) if hint.line else hint
        if key not in self._hinted:
            self._hinted.add(key)
            if len(self._hinted) <= _MOST_HINTS:
                self.program.hints.append(hint)

    def unchecked(self, sentence: str) -> None:
        if sentence not in self.program.unchecked:
            self.program.unchecked.append(sentence)

    def stop(self, why: str) -> None:
        self.program.error = self.program.error or why

    def close(self) -> None:
        if (dropped := len(self._hinted) - _MOST_HINTS) > 0:
            more = f"this list leaves out {counted(dropped, 'more hint')}. Check fewer kernels to see them"
            self.program.hints.append(Hint(f"{more}, with --kernels (kernels= in Python)."))
        for finding, times in self._recurrences.items():
            again = f"this fault ({finding.kind}) recurs {counted(times, 'more time')} in the program."
            self.program.hints.append(Hint(again, finding.file, finding.line))
        if self._left_out:
            total, names = self._left_out.total(), ", ".join(self._left_out)
            self.unchecked(f"{total:,} launch{'es' * (total > 1)} that the filters left out, of {names}.")

    def _unchecked_in(self, kernel: str, sentence: str) -> None:
        """The kernels of which the same is said share one sentence."""
        sentences, kernels = self.program.unchecked, self._kernels_of.setdefault(sentence, [])
        if kernel not in kernels:
            place = sentences.index(f"in {', '.join(kernels)}, {sentence}") if kernels else len(sentences)
            kernels.append(kernel)
            sentences[place : place + 1] = [f"in {', '.join(kernels)}, {sentence}"]

    def _add_finding(self, finding: Finding) -> None:
        self.program.findings.append(finding)
        self.options.announce(finding)

    def _first_fault_among(self, allocations: Iterable[Allocation]) -> int | None:
        return min((self.spoiled[each] for each in allocations if each in self.spoiled), default=None)

    def _derive(self, written: Sequence[Allocation], writer: int | None, fault: int | None) -> None:
        for allocation in written:
            if writer is not None:
                self.last_writers[allocation] = writer
            if fault is not None:
                self.spoiled.setdefault(allocation, fault)


def _of_launch(finding: Finding, launch: Launch) -> Finding:
    source = f"This was launch {launch.number} of {called(launch.module.name, launch.origin)}."
    return replace(finding.continued(source), launch=launch.number)


def kind_and_line(finding: Finding) -> tuple[Kind, str | None, int | None]:
    return finding.kind, finding.file, finding.line
