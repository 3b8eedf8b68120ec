"""Weighs the history of an element: is it right, and if not, is a fault, rounding or the logic to blame?"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from kbench.analysis.blame import MOST_QUOTED, Place, asides, dropped_writes, findings_on, missing_terms
from kbench.analysis.findings.causes import findings_from
from kbench.analysis.findings.emulated import overflow_of_writer
from kbench.analysis.rounding.element import weigh_element
from kbench.analysis.stories import Birth, Narrator
from kbench.core.comparison import Comparison, Status, is_floating, widened
from kbench.core.faults import HANGS, FaultKind
from kbench.core.findings import Finding, Origin
from kbench.core.job import Progress, View
from kbench.core.wording import number, told_apart
from kbench.oracles.precision import precision_of
from kbench.replay.faults import Fault
from kbench.replay.history.faults import faults_on
from kbench.replay.history.history import History
from kbench.replay.history.operations import Accuracy
from kbench.replay.history.rounding.recomputing import Loss, Recomputation, relative_error
from kbench.replay.numbers import FLOATS, Format, brief
from kbench.replay.survey import Survey

Verdict: TypeAlias = Literal["correct", "fault", "rounding", "logic", "unknown"]

_FLOAT_CONSTANTS = 2.0**-22
"""The compiler rounded the kernel's constants, which no recomputation undoes."""
_MARGIN = 100
"""One error counts as negligible beside another that is this many times as large."""


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    story: tuple[str, ...] = ()
    trail: tuple[int, ...] = ()
    """Nodes that the suspicious path goes through."""
    culprit: Origin | None = None
    recomputed: Any = None


def _blame(findings: list[Finding], lead: str) -> Judgement:
    first = findings[0]
    story = [f"{lead} ({found.kind}): {found.message}" for found in findings[:MOST_QUOTED]]
    return Judgement("fault", tuple(story), culprit=Origin(first.file or "", first.line or 0))


def _stoppers(survey: Survey) -> list[Fault]:
    """The faults that kept threads from finishing."""
    return [s for s in survey.faults if s.kind in (*HANGS, FaultKind.ABORT)] or (
        [] if survey.completed else list(survey.faults)
    )


def nonfinite_birth(history: History, element: Comparison) -> Birth | None:
    parts = np.atleast_1d(widened(element.output)).view(np.float64)
    roots = history.roots if len(history.roots) == len(parts) else history.roots[-1:] * len(parts)
    bad = [(root, part) for root, part in zip(roots, parts, strict=True) if not math.isfinite(part)]
    return Narrator(history).birth(*bad[0]) if bad else None


def judge(
    history: History, survey: Survey, element: Comparison, place: Place, progress: Progress
) -> Judgement:
    """`element` holds the emulator's value."""
    is_wrong = element.status != Status.OK
    if faults := faults_on(history, survey):
        found = _blame(findings_on(history, survey, faults, place, progress), "A fault lies on its history")
        lucky = ["The emulator's value matches the reference, but a GPU's need not."] * (
            not is_wrong and element.expected is not None
        )
        return replace(found, story=(*found.story, *lucky), trail=(faults[0][1],))
    if not is_wrong and element.expected is not None:
        within = f", within the allowed error of {float(element.allowed):.2g}" * bool(element.absolute)
        return Judgement("correct", (f"It matches the reference{within}.", *_made_from(history)))
    if stopped := _stoppers(survey):
        return _blame(findings_from(stopped), "The kernel did not finish")
    birth = nonfinite_birth(history, element) if is_floating(element.output.dtype) else None
    found = _by_recomputing(history, survey, element, birth is None, progress)
    if birth:
        culprit = history.place(birth.node).origin
        found = replace(found, story=(*birth.sentences, *found.story), trail=birth.trail, culprit=culprit)
        if birth.constant and found.verdict == "rounding":
            hidden = "The range of a wider type only hides that the constant is to blame."
            return replace(found, verdict="logic", story=(*found.story, hidden), culprit=birth.constant)
    elif found.verdict != "rounding":
        narrator = Narrator(history)
        constants = narrator.constants_near(history.roots[0], but_clamps=True) if is_wrong else ()
        story = (*found.story, *constants, *_made_from(history))
        found = replace(found, story=story, trail=found.trail or tuple(narrator.trail))
    if found.verdict == "logic" and (dropped := missing_terms(history, survey)):
        blamed = _blame(findings_from(dropped), "It is a sum, and may lack a term that went astray")
        return replace(blamed, story=(*blamed.story, *_made_from(history)), trail=found.trail)
    if is_wrong and found.verdict == "logic":
        writer = history.place(history.roots[-1]).launch, *history.author(history.roots[-1])
        if overflow := overflow_of_writer(survey, *writer, progress):
            found = replace(found, story=(found.story[0], overflow, *found.story[1:]))
    if found.verdict != "rounding":
        found = replace(found, story=(*found.story, *asides(history, survey)))
    return found


def _made_from(history: History) -> list[str]:
    arrays, steering = (", ".join(map(str, parts)) for parts in (history.ingredients, history.steering))
    chosen = f" Comparisons and addresses on the way depend on {steering}." * bool(steering)
    return [f"It is made from {arrays or 'no input array'}.{chosen}"]


def _by_recomputing(
    history: History, survey: Survey, element: Comparison, names_loss: bool, progress: Progress
) -> Judgement:
    again = Recomputation(history, progress)
    exact = _exact_value(history, again, element)
    if exact is None:
        return Judgement("unknown", ("It is made from the bits of other numbers, so it was not recomputed.",))
    precision = "extended precision" if again.is_double else "float64"
    lead = f"Recomputed in {precision}, the same steps give"
    said = f"{lead} {brief(exact)}"
    if element.expected is None:
        return Judgement("unknown", ("There is no reference to judge it by.", f"{said}."), recomputed=exact)
    expected = element.expected.item()
    weighed = weigh_element(history, again, element, precision_of(survey.job).accumulate)
    is_equal = _agrees(element, exact)
    if (is_equal or (weighed and weighed.is_near_enough)) and (loss := again.greatest_loss()):
        if weighed and weighed.node and history.place(weighed.node).origin != history.place(loss.node).origin:
            loss = Loss(weighed.node, 1, again.error(weighed.node), weighed.node)
        alike = (
            "as the reference does"
            if is_equal
            else f"and the reference's {brief(expected)} is within rounding of that"
        )
        sentences = [f"{said}, {alike}."]
        if names_loss:
            sentences += [_loss_in_words(history, again, loss), *([weighed.warrant] if weighed else [])]
        return Judgement("rounding", tuple(sentences), (loss.worst,), history.place(loss.node).origin, exact)
    if node := again.diverted:
        doubt = "rounding changed a comparison, an address or an integer, and the other way was not run"
    elif _may_have_drifted(again, exact, expected):
        node = again.drifting
        doubt = f"a number's bits are used, so its relative error of {again.drift:.1g} could not be taken out"
    else:
        given, wanted = told_apart(exact, expected, brief)
        story = f"{lead} {given}, not {wanted}, so more precision would not help: the logic is to blame."
        return Judgement("logic", (story,), recomputed=exact)
    doubts = f"{said}. But on {Narrator(history).line(node)} {doubt}."
    return Judgement("unknown", (doubts,), (node,), history.place(node).origin, exact)


def _may_have_drifted(again: Recomputation, exact: Any, expected: Any) -> bool:
    """An error that is large for its own number may still be far too small to explain the element's."""
    if again.drift * _MARGIN <= relative_error(exact, expected) / 2:
        return False
    return not again.doubt() * _MARGIN < abs(exact - expected) / 2


def _exact_value(history: History, again: Recomputation, element: Comparison) -> Any:
    recorded = element.output.item()
    values = [again.value(root) for root in history.roots]
    if all(value is None for value in values):
        return recorded
    if isinstance(recorded, complex) and len(values) == 2:
        parts = zip(values, (recorded.real, recorded.imag), strict=True)
        return complex(*(old if new is None else new for new, old in parts))
    stored = FLOATS.get(history.formats[history.sources[history.roots[0]]])
    is_alike = stored == element.output.dtype if stored else not is_floating(element.output.dtype)
    return values[0] if is_alike and not values[1:] else None


def _agrees(element: Comparison, exact: Any) -> bool:
    assert element.expected is not None
    expected, value = element.expected.item(), element.output.item()
    if not np.isfinite(expected):
        return bool(exact == expected or (exact != exact and expected != expected))
    # The reference of a float64 kernel is no more precise than the kernel itself.
    is_double = element.output.dtype in (np.float64, np.complex128)
    slack = abs(value - expected) / _MARGIN if is_double else abs(expected) * _FLOAT_CONSTANTS
    is_inexact = is_floating(element.output.dtype) and np.isfinite(slack)
    return bool(abs(exact - expected) <= max(float(element.allowed), slack if is_inexact else 0))


def _loss_in_words(history: History, again: Recomputation, loss: Loss) -> str:
    narrator, operation = Narrator(history), history.place(loss.worst).operation.name
    line, error = narrator.line(loss.node), again.error(loss.node)
    opcode = history.sites.step(history.nodes["site"].item(loss.worst)).name
    form = "TF32" if ".tf32" in opcode else FLOATS.get(Format(history.formats[loss.worst]), "an integer")
    if history.place(loss.worst).operation.accuracy == Accuracy.SHORT_SUM:
        form = "the 14 bits that `wgmma` keeps of a sum of 8-bit floats"
    name, value = history.name_given(loss.node), history.described(loss.node)[1]
    got, exact = told_apart(value, again.value(loss.node) or 0, brief)
    outcome = f"{f'`{name}`' if name else 'the result'} is {got} instead of {exact}"
    terms = np.abs(history.operand_floats[history.span(loss.worst)])
    cancels = operation in ("add", "sub", "fma") and error > _MARGIN * loss.before
    if cancels and loss.operations < 8 and abs(history.floats[loss.worst]) * 16 < terms[-1]:
        return f"Most is lost on {line}, where {narrator.spelled(loss.worst)} cancels in {form}: {outcome}."
    if loss.operations >= 8:
        return f"Most is lost on {line}, over {loss.operations:,} operations in {form}: {outcome}."
    overflows = np.isinf(history.floats[loss.worst]) and np.isfinite(terms).all() and terms.all()
    is_inexact = "mma" in operation or ".approx" in opcode
    how = f"{'overflows' if overflows else 'is approximated in' if is_inexact else 'is rounded to'} {form}"
    spelled = narrator.spelled(loss.worst).removeprefix("converting ")
    if source := again.magnified(loss.worst):
        earlier = narrator.line(source)
        how = "magnifies an earlier error" if earlier == line else f"magnifies the error from {earlier}"
    return f"Most is lost on {line}, where {spelled} {how}: {outcome}."


def judge_cut_short(survey: Survey) -> Judgement:
    """For an element that was written late in a block that hung, where a replay gives up sooner."""
    found = _blame(findings_from(_stoppers(survey)), "The kernel did not finish")
    return replace(found, story=(*found.story, "Its steps are not replayed, since that would hang as well."))


def judge_unwritten(survey: Survey, element: Comparison, view: View) -> Judgement:
    kept = "No thread wrote it." if element.unwritten else "No thread wrote it, so it is as it came in."
    if element.status == Status.OK:
        return Judgement("unknown" if element.expected is None else "correct", (kept,))
    if faults := _stoppers(survey) or dropped_writes(survey, view):
        found = _blame(findings_from(faults), "This may be why")
        return replace(found, story=(kept, *found.story))
    others = [
        f"The {other.kind} finding on line {other.line} may be why."
        for other in findings_from(list(survey.faults))[:1]
    ]
    return Judgement("fault" if element.unwritten else "logic", (kept, *others))


def beside_device(
    found: Judgement, seen: Comparison, replayed: Comparison, replay: str, device: str
) -> Judgement:
    """A verdict on the emulator's value holds for the device's only if the two are alike."""
    ours, theirs = ("nothing" if part.unwritten else number(part.output) for part in (replayed, seen))
    is_wrong, is_replay_wrong = (bool(part.status != Status.OK) for part in (seen, replayed))
    if seen.unwritten == replayed.unwritten and is_wrong == is_replay_wrong:
        if seen.unwritten or not relative_error(replayed.output.item(), seen.output.item()):
            return replace(found, story=(*found.story, f"{replay}, which agrees with {device}."))
        if replace(seen, expected=widened(replayed.output)).status == Status.OK:
            closely = f"{replay}, which gives {ours}, and so agrees with {device} within the tolerance."
            return replace(found, story=(*found.story, closely))
    story = (
        f"{replay}, which disagrees with {device}: it gives {ours}, and the device {theirs}.",
        *found.story,
    )
    if found.verdict == "fault" or (is_wrong and is_replay_wrong):
        return replace(found, story=story)
    return replace(found, verdict="unknown" if is_wrong or seen.expected is None else "correct", story=story)
