"""Why one element has the value that it has."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kbench.analysis.elements import Element, checked_index, element_at
from kbench.analysis.evidence.case import Case
from kbench.analysis.evidence.gathering import with_evidence
from kbench.analysis.joining.crossing import with_earlier_launches
from kbench.analysis.neighbours import Neighbour, neighbours_of
from kbench.analysis.reasons import ReasonedSteps
from kbench.analysis.replays import provenance_of, stretch
from kbench.analysis.sources import ends_in_words
from kbench.analysis.steps import Step
from kbench.analysis.verdicts import (
    Judgement,
    Verdict,
    beside_device,
    judge,
    judge_cut_short,
    judge_unwritten,
)
from kbench.core.comparison import Status
from kbench.core.findings import Dim3, Origin
from kbench.core.grids import position
from kbench.core.job import Progress
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.sources import Source, source_of_element
from kbench.core.terminal import printable
from kbench.core.wording import element as element_name
from kbench.core.wording import number, told_apart
from kbench.replay.history.replays.recording import record_history
from kbench.replay.history.statements import Statements
from kbench.replay.survey import Survey

_WIDTH = 110
_STEPS_SHOWN = 20
_DEEPEST_INDENT = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    element: str
    value: Any
    """As the run gave it. None if nothing wrote it."""
    expected: Any
    recomputed: Any
    """What its history gives without rounding, where that was worked out."""
    verdict: Verdict
    story: tuple[str, ...]
    culprit: Origin | None
    """The line of the fault, of the first NaN or Inf, of the most loss to rounding, or of a wrong index."""
    launch: int | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    file: str | None = None
    line: int | None = None
    """These five are of the last write."""
    steps: tuple[Step, ...] = ()
    """Each statement once, backwards, the suspicious path first. The first is the root of the whole tree."""
    neighbours: tuple[Neighbour, ...] = ()
    """Of an element that nothing wrote, the nearest written ones along each axis."""
    has_run: bool = True
    """False if it belongs to a block that a sampled run left out."""

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def __repr__(self) -> str:
        return printable(f"<Explanation of {self.element}: {self.verdict}>")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _lines(self) -> Iterator[str]:
        value, wanted = number(self.value), number(self.expected)
        if self.verdict != "correct":
            value, wanted = told_apart(self.value, self.expected)
        if self.value is None:
            value = "unwritten" if self.has_run else "not run"
        expected = "" if self.expected is None else f", expected {wanted}"
        yield f"{self.element} is {value}{expected}: {self.verdict}"
        for sentence in self.story:
            yield textwrap.fill(sentence, _WIDTH, initial_indent="  ", subsequent_indent="    ")
        yield from (f"  {neighbour}" for neighbour in self.neighbours)
        if not self.steps:
            return
        crosses = any(step.launch != self.launch for step in self.steps)
        if self.launch is not None:
            author = f"{f'launch {self.launch}, ' * crosses}block {self.block}, thread {self.thread}"
            yield f"  Written by {author} at {self.file}:{self.line}."
        yield f"History, latest first{', with * on the suspicious path' * self.steps[0].suspicious}:"
        shown = self.steps[: max(_STEPS_SHOWN, sum(step.suspicious for step in self.steps))]
        results = [" " * min(step.depth, _DEEPEST_INDENT) + step.result for step in shown]
        places = [str(step.line) if step.file == self.file else f"{step.file}:{step.line}" for step in shown]
        left, right = (max(map(len, column)) for column in (results, places))
        for step, result, place in zip(shown, results, places, strict=True):
            start = f"{' *'[step.suspicious]} {result:{left}}  {place:>{right}} | "
            room = max(_WIDTH - len(start), 40)
            text = step.text if len(step.text) <= room else f"{step.text[: room - 3]}..."
            yield start + text + (f"  <- {step.origin}" if step.origin else "")
        if len(shown) < len(self.steps):
            yield f"  ... and {len(self.steps) - len(shown):,} more in .steps"


def explain(
    run: Run, index: int | Sequence[int], output: int = 0, *, progress: Progress | None = None
) -> Explanation:
    """Who wrote one element of an output, from which values, and what is to blame if it is wrong.

    The blocks that it depends on are replayed on the emulator, whichever backend made the run.
    """
    return _explained(run, index, output, progress, gathers_evidence=True)


def explain_without_evidence(
    run: Run, index: int | Sequence[int], output: int = 0, *, progress: Progress | None = None
) -> Explanation:
    """For a search that needs only the verdict or the steps. It never calls the reference."""
    return _explained(run, index, output, progress, gathers_evidence=False)


def _explained(
    run: Run, index: int | Sequence[int], output: int, progress: Progress | None, gathers_evidence: bool
) -> Explanation:
    require_run(run, "explain")
    output = position(output, len(run.comparisons), run.kernel.name, "output")
    place = checked_index(index, run.comparisons[output])
    with reporting(f"explaining {run.kernel.name}", progress) as report:
        if run.comparisons[output][place].ran is not None:
            return _not_run(run, output, place)
        early = stretch(report, 0, 0.2)
        run = with_earlier_launches(run, early)
        source = source_of_element(run.job.sources, run.job.outputs[output], place)
        if source and source.is_final:
            return _made_elsewhere(run, output, place, source)
        survey = provenance_of(run, early).around_element(output, place, early)
        element = element_at(run, survey, output, place)
        history = record_history(survey, output, element.view, place, stretch(report, 0.2, 0.8))
        if history is None and survey.blocks_behind([(output, place)]):
            return _explanation(run, survey, element, judge_cut_short(survey))
        if history is None:
            is_unset = survey.job.buffers[element.view.buffer].contents is None or element.seen.unwritten
            element = replace(element, replayed=replace(element.replayed, unwritten=np.asarray(is_unset)))
            bare = _explanation(run, survey, element, judge_unwritten(survey, element.replayed, element.view))
            if source and not is_unset:
                bare = replace(bare, story=(*bare.story, f"It came from {source.in_full}."))
            return replace(bare, neighbours=neighbours_of(run, output, place, stretch(report, 0.2, 1)))
        found = judge(history, survey, element.replayed, (element.view, place), stretch(report, 0.8, 1))
        if gathers_evidence and found.verdict == "logic" and element.seen.status != Status.OK:
            found = with_evidence(found, Case(run, survey, output, place, element, history), report)
    statements = Statements(history, history.path_through(found.trail))
    steps = ReasonedSteps(statements, survey, run.job.sources).outline()
    found = replace(found, story=(*found.story, *ends_in_words(history, run.job.sources)))
    stored = next((step for step in steps if step.launch is not None), steps[0])
    last_write = {name: getattr(stored, name) for name in ("launch", "block", "thread", "file", "line")}
    return replace(_explanation(run, survey, element, found), steps=steps, **last_write)


def _made_elsewhere(run: Run, output: int, index: tuple[int, ...], source: Source) -> Explanation:
    seen = run.comparisons[output][index]
    verdict: Verdict = "unknown"
    story = [f"It came from {source.in_full}. Its history ends there."]
    faults = [each for each in run.findings if each.launch in source.launches and each.thread]
    if seen.status == Status.OK and seen.expected is not None:
        verdict, story = "correct", ["It matches the reference.", *story]
    elif seen.status != Status.OK and faults:
        verdict = "fault"
        story.append(f"This may be why ({faults[0].kind}): {faults[0].message}")
    return Explanation(
        element=element_name(seen.name, index),
        value=None if seen.unwritten else seen.output.item(),
        expected=None if seen.expected is None else seen.expected.item(),
        recomputed=None,
        verdict=verdict,
        story=tuple(story),
        culprit=Origin(faults[0].file or "", faults[0].line or 0) if verdict == "fault" else None,
        file=source.origin.file if source.origin else None,
        line=source.origin.line if source.origin else None,
    )


def _not_run(run: Run, output: int, index: tuple[int, ...]) -> Explanation:
    whole = run.comparisons[output]
    story = (
        "It has no result, since this run emulated only some blocks, and none of them finished it. Name its "
        "block in blocks=, or run them all with kb.rerun(run, blocks=None)."
    )
    return Explanation(
        element=element_name(whole.name, index),
        value=None,
        expected=None if whole.expected is None else whole.expected[index].item(),
        recomputed=None,
        verdict="unknown",
        story=(story,),
        culprit=None,
        has_run=False,
    )


def _explanation(run: Run, survey: Survey, element: Element, found: Judgement) -> Explanation:
    seen = element.seen
    if run.settings.backend != "emulator":
        twin = "" if run.job.launches[0].module.ptx else " of the kernel's CUDA twin"
        found = beside_device(
            found, seen, element.replayed, f"This is a replay{twin} on the emulator", run.device
        )
    elif run.job.launches[0].views is not None and seen.output.tobytes() != element.replayed.output.tobytes():
        # A library adds in another order than the kernel that stands for its sum.
        found = beside_device(found, seen, element.replayed, "This is a replay", "the program")
    return Explanation(
        element=element.name,
        value=None if seen.unwritten else seen.output.item(),
        expected=None if seen.expected is None else seen.expected.item(),
        recomputed=found.recomputed,
        verdict=found.verdict,
        story=found.story,
        culprit=found.culprit,
    )
