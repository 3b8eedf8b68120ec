"""Find the stage at which a built kernel went wrong."""

import difflib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kbench.analysis.explain import explain_without_evidence
from kbench.core.errors import CompileError, Error, UnsupportedError
from kbench.core.job import Progress
from kbench.core.joined import require_one_kernel
from kbench.core.kernel import Kernel, Rebuildable, Stage
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.terminal import printable
from kbench.core.wording import counted, element, number
from kbench.oracles.reference import expected_values
from kbench.running.runs import perform

ROUNDING = (
    "\nThe worst element is off by rounding alone, so this stage is only the first to round that much. "
    "Try a wider `accumulate`, or see kb.explain."
)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Culprit(Stage):
    """The first wrong stage."""

    position: int
    """Its place in `kernel.stages`."""
    diff: str
    """What it changed, as a unified diff against the stage before."""
    reason: str
    run: Run | None
    """The failing run of this very stage, for stages that run as CUDA."""

    def __str__(self) -> str:
        reason = textwrap.indent(self.reason, "  ")
        return printable(f"The first wrong stage is {self.name}.\n{reason}\n\n{self.diff}".rstrip())

    def __repr__(self) -> str:
        return f"<Stage {self.position}, {self.name}: {self.reason.splitlines()[0]}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


@dataclass(frozen=True, slots=True)
class _Failure:
    reason: str
    run: Run | None = None


def bisect(run: Run, *, progress: Progress | None = None) -> Culprit | None:
    """The stage from which on a built kernel is wrong, with its diff. None if `run` is ok.

    Graphs are evaluated in NumPy and loops on the checking emulator, with the run's inputs and tolerance.
    """
    require_run(run, "bisect")
    require_one_kernel(run, "bisect")
    kernel = run.kernel.rebuildable
    if kernel is None:
        raise UnsupportedError(
            f"{run.kernel.name} has no passes to bisect, as kb.build did not make it here. "
            "Use kb.explain on a wrong element."
        )
    if run.ok:
        return None
    stages = run.kernel.stages
    guilty, failure = len(stages) - 1, _Failure(_why_only_the_source(run, kernel), run)
    # From the end, since a fault that a later pass happens to mend is not what the user is looking at.
    with reporting("bisect", progress) as report:
        for position in reversed(range(len(stages) - 1)):
            report(done := 1 - (position + 1) / len(stages))
            if guilty == position + 1 and stages[position].text == stages[guilty].text:
                guilty = position
            elif (candidate := kernel.runnable_stage(position)) is not None:
                found = _try(candidate, run, partial(_within, report, done, 1 / len(stages)))
                if found is None:
                    break
                guilty, failure = position, found
    stage, before = stages[guilty], stages[max(guilty - 1, 0)]
    if kernel.edited and stage is stages[-1]:
        before = replace(kernel.as_printed(), name="as printed")
    diff = difflib.unified_diff(
        before.text.splitlines(), stage.text.splitlines(), before.name, stage.name, lineterm=""
    )
    return Culprit(
        stage.name,
        stage.text,
        stage.seconds,
        stage.language,
        stage.origins,
        stage.ir,
        position=guilty,
        diff="".join(f"{line}\n" for line in diff),
        reason=failure.reason + ROUNDING * _is_rounding(run),
        run=failure.run,
    )


def _is_rounding(run: Run) -> bool:
    if any(finding.kind != "mismatch" for finding in run.findings):
        return False
    output, wrong = next(pair for pair in enumerate(run.comparisons) if pair[1].wrong_count)
    try:
        return (
            wrong.worst is not None
            and explain_without_evidence(run, wrong.worst, output).verdict == "rounding"
        )
    except UnsupportedError:
        return False


def _within(report: Progress, start: float, width: float, share: float) -> None:
    report(start + width * share)


def _why_only_the_source(run: Run, kernel: Rebuildable) -> str:
    cause = "The source was edited" if kernel.edited else f"It fails on {run.device}"
    return f"{run.findings[0]}\n{cause}, and the stage before it is right on the emulator."


def _try(candidate: Kernel | Callable[..., Any], run: Run, progress: Progress) -> _Failure | None:
    if not isinstance(candidate, Kernel):
        return _try_in_numpy(candidate, run)
    settings = replace(run.settings, backend="emulator", device=None)
    try:
        trial = perform(candidate, run.arguments, settings, progress, run)
    except CompileError as error:
        return _Failure(str(error))
    return None if trial.ok else _Failure(str(trial.findings[0]), trial)


def _try_in_numpy(function: Callable[..., Any], run: Run) -> _Failure | None:
    try:
        outputs = expected_values(function, run.arguments, run.job.outputs)
    except Error as error:
        return _Failure(f"It cannot be evaluated: {error.__cause__ or error}")
    for known, output in zip(run.comparisons, outputs, strict=True):
        with np.errstate(all="ignore"):
            rounded = output.astype(known.output.dtype)
        comparison = replace(known, output=rounded, unwritten=np.zeros(output.shape, bool))
        wrong = comparison.wrong_count
        if wrong and (worst := comparison.worst) is not None:
            expected = "" if known.expected is None else f", expected {number(known.expected[worst])}"
            return _Failure(
                f"Even in float64 it gets {wrong:,} of {counted(output.size, 'element')} wrong: "
                f"{element(known.name, worst)} is {number(rounded[worst])}{expected}."
            )
    return None
