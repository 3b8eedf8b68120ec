"""Gives each output of a run its allowance for rounding, and words what redoing its elements showed."""

from collections import Counter
from dataclasses import replace

import numpy as np

from kbench.analysis.replays import provenance_of
from kbench.analysis.rounding.allowances import MOST_KEPT
from kbench.analysis.rounding.doubts import Reason, with_guess
from kbench.analysis.rounding.examining import Examination, Examiner
from kbench.core.comparison import Comparison, Status, is_floating, widened
from kbench.core.errors import UnsupportedError
from kbench.core.findings import STOPPING_KINDS, Hint
from kbench.core.job import Progress
from kbench.core.progress import with_deadline
from kbench.core.run import Run
from kbench.core.wording import counted, element, told_apart
from kbench.oracles.precision import FLOAT32, precision_of
from kbench.replay.numbers import brief

DEVICE_REPLAY_SECONDS = 20.0
"""What is quick on a device may take hours to replay."""

_DIFFERING_SHARE = 0.25


def with_rounding_judged(run: Run, outputs: list[int], progress: Progress) -> tuple[Run, dict[int, Reason]]:
    reasons: dict[int, Reason] = {}
    is_emulated = run.settings.backend == "emulator"
    report = progress if is_emulated else with_deadline(progress, DEVICE_REPLAY_SECONDS)
    for output in outputs:
        comparison, found = run.comparisons[output], _examined(run, output, report)
        if isinstance(found, Examination):
            run = _with_examination(run, output, found)
            if found.is_wrong.any() and (reason := _reason(found)):
                reasons[output] = reason
        elif is_floating(comparison.output.dtype) and comparison.counts[Status.MISMATCH]:
            run = with_guess(run, output, found)
    return run, reasons


def _examined(run: Run, output: int, progress: Progress) -> Examination | str:
    """A string says why the steps were not redone."""
    if any(finding.kind in STOPPING_KINDS for finding in run.findings):
        return "the kernel did not finish"
    try:
        provenance, working = provenance_of(run, progress), precision_of(run.job).accumulate
        return Examiner(run.comparisons[output], output, provenance, working, progress).examine()
    except UnsupportedError:
        return "the emulator cannot redo its steps"
    except TimeoutError:
        return "redoing its steps on the emulator would take too long"


def _with_examination(run: Run, output: int, found: Examination) -> Run:
    comparisons, comparison = list(run.comparisons), run.comparisons[output]
    if found.suspects.size:
        comparisons[output] = comparison.with_rounding(found.suspects, found.allowed)
    hints = [] if found.is_wrong.any() else [each(comparison, found) for each in _HINTS]
    gap = (
        f"the steps of {counted(found.unproved, 'element')} of {comparison.name}, which pass because larger "
        "errors proved to be rounding."
    )
    return replace(
        run,
        comparisons=tuple(comparisons),
        hints=(*filter(None, hints), *run.hints),
        unchecked=(*run.unchecked, gap) if found.unproved else run.unchecked,
    )


def are_tipped(run: Run, output: int, indices: list[tuple[int, ...]]) -> bool:
    """Whether rounding has changed a whole number or a comparison on the way to each of some elements."""
    report, comparison = with_deadline(lambda share: None, DEVICE_REPLAY_SECONDS), run.comparisons[output]
    try:
        examiner = Examiner(comparison, output, provenance_of(run, report), FLOAT32, report)
        redone = examiner.redo(indices)
    except (UnsupportedError, TimeoutError):
        return False
    return bool((redone.is_tipped | redone.is_diverted).all())


def _reason(found: Examination) -> Reason | None:
    wrong, redone = found.is_wrong, found.redone
    for chosen, what in (
        (
            found.found.sums_narrowly,
            "rounds to a narrower type than the output warrants, as a narrow sum does",
        ),
        (found.found.cancels, "subtracts two nearly equal results, and so loses digits that the inputs have"),
    ):
        lines = Counter(redone.blamed[wrong & chosen & found.found.agrees].tolist())
        if 2 * lines.total() >= wrong.sum():
            origin = lines.most_common(1)[0][0]
            subject = f"line {origin.line}" if origin else "one step"
            return Reason(
                f"Without rounding, the kernel's steps would be right, but {subject} {what}.", origin
            )
    if ((redone.is_tipped & found.found.agrees) | redone.is_diverted)[wrong].all():
        return Reason("Rounding has tipped a threshold or a comparison on their way.")
    return None


def _tipped(comparison: Comparison, found: Examination) -> Hint | None:
    tipped = found.tipped
    if not tipped.size:
        return None
    return Hint(
        f"Rounding tipped a threshold in {counted(tipped.size, 'element')} of {comparison.name}, such as "
        f"{element(comparison.name, comparison.index_of(int(tipped[0])))}. They match without it."
    )


def _vanished(comparison: Comparison, found: Examination) -> Hint | None:
    if not (positions := found.redone_at[found.found.vanishes]).size:
        return None
    return Hint(
        f"{element(comparison.name, comparison.index_of(int(positions[0])))} and others like it hold nothing "
        "but rounding: the kernel's steps cancel to 0, and so does the reference. If they should not be 0 "
        "for every input, test with other data."
    )


def _hidden_formula(comparison: Comparison, found: Examination) -> Hint | None:
    """A formula that differs from the reference's by less than the rounding that the types allow."""
    redone, part = found.redone, comparison.checked
    assert part.expected is not None
    differs = (
        found.found.differs & ~redone.is_diverted & (redone.narrow_bound > 0) & (redone.kept < MOST_KEPT)
    )
    if (
        np.mean(differs) < _DIFFERING_SHARE
        or not is_floating(part.output.dtype)
        or _rounds_alike(part, found)
    ):
        return None
    expected = np.reshape(part.expected, -1)[found.redone_at]
    with np.errstate(all="ignore"):
        gaps = np.where(differs, np.abs(redone.exact - expected) / np.abs(expected), np.nan)
    middle = np.argsort(gaps)[(np.count_nonzero(differs) - 1) // 2]
    ours, theirs = told_apart(redone.exact[middle], expected[middle], brief)
    name = element(comparison.name, comparison.index_of(int(found.redone_at[middle])))
    return Hint(
        f"{comparison.name} passes, but its formula may be wrong by less than its rounding. Redone without "
        f"rounding, the kernel's steps give {name} = {ours}, and the reference {theirs}; they differ in "
        f"{np.count_nonzero(differs):,} of the {counted(differs.size, 'element')} that were redone. Look for "
        "a count or a constant that is slightly off, unless the kernel approximates on purpose."
    )


def _rounds_alike(part: Comparison, found: Examination) -> bool:
    """Whether the reference rounds on purpose, at its end or where the kernel does on the way."""
    assert part.expected is not None
    some = slice(None, None, part.output.size // 4096 + 1)
    expected, output = (widened(array.flat[some]) for array in (part.expected, part.output))
    with np.errstate(all="ignore"):
        stored = widened(expected.astype(part.output.dtype))
    redone = found.redone
    last = np.abs(redone.exact) * max(float(np.spacing(part.output.dtype.type(1).real)) / 2, FLOAT32)
    rounds_on_the_way = np.mean(redone.narrow_bound > 1.25 * last) > 0.5
    is_narrow = part.output.dtype.itemsize <= 2
    matches = np.isclose(output, stored, rtol=0 if is_narrow else 64 * FLOAT32, atol=0)
    return bool(
        (is_narrow and np.array_equal(stored, expected)) or (rounds_on_the_way and np.mean(matches) > 0.9)
    )


_HINTS = (_hidden_formula, _tipped, _vanished)
