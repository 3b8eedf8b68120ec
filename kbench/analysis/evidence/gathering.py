"""Gathers the evidence: all of it for `kb.locate`, and what is cheap for `kb.explain`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from kbench.analysis.elements import element_at
from kbench.analysis.evidence.asking import inputs_of
from kbench.analysis.evidence.case import Case
from kbench.analysis.evidence.factors import factor_clues
from kbench.analysis.evidence.inquiry import Clock, Inquiry, OutOfTime
from kbench.analysis.evidence.misreads import address_leads
from kbench.analysis.evidence.parameters import Unread
from kbench.analysis.evidence.partial_reads import PartialReads
from kbench.analysis.replays import provenance_of
from kbench.analysis.verdicts import Judgement, judge
from kbench.core.comparison import Status
from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.located import Clue, InputUse
from kbench.core.run import Run
from kbench.replay.history.faults import faults_on
from kbench.replay.history.nodes import Role
from kbench.replay.history.replays.recording import record_history

STAGE_SECONDS_IN_EXPLAIN = 0.4
STAGE_SECONDS_IN_LOCATE = 2.0
_SHARE_OF_STAGE = 0.1
_CONVINCING = 0.4
_OF_UNREAD_PARAMETER = 0.12
_OF_ROUNDING = 0.6
_FOR_WANT_OF_TIME = "some of the evidence in the element's history, for want of time."


@dataclass
class Evidence:
    clues: list[Clue] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """Sentences that go on from "not checked:"."""
    inputs: list[InputUse] = field(default_factory=list)


def with_evidence(found: Judgement, case: Case, progress: Progress) -> Judgement:
    """For an element whose logic is wrong."""
    inquiry = Inquiry(case, Clock(STAGE_SECONDS_IN_EXPLAIN, progress), lambda view: None)
    try:
        inquiry.pursue()
    except OutOfTime:
        inquiry.unchecked.append(_FOR_WANT_OF_TIME)
    unread = [_in_words(inquiry.unread)] if inquiry.unread else []
    # With fixed values there is no reference to ask, so no question about it was left open.
    has_reference = case.run.settings.reference is not None
    unchecked = [f"Not checked: {each}" for each in inquiry.unchecked if has_reference]
    story = (*found.story, *inquiry.story, *unread, *unchecked)
    return replace(found, story=story, culprit=found.culprit or inquiry.culprit)


def clues_of(run: Run, progress: Progress, seconds: float = 0.0) -> Evidence:
    """From the worst element that has a wrong number. Two others check what could suit one by chance.

    `seconds` is the time for the whole search, of which each stage of the inquiry may take a share.
    """
    clock, evidence = Clock(max(STAGE_SECONDS_IN_LOCATE, seconds * _SHARE_OF_STAGE), progress), Evidence()
    try:
        _gather(run, clock, evidence)
    except OutOfTime:
        evidence.unchecked.append(_FOR_WANT_OF_TIME)
    except Error as error:
        evidence.unchecked.append(f"the history of a wrong element. {error}")
    return evidence


def _gather(run: Run, clock: Clock, evidence: Evidence) -> None:
    partial, cases, inquiries = PartialReads(run, clock.tick), list[Case](), list[Inquiry]()
    is_logic_right = False
    try:
        for case in _cases(run, clock):
            cases.append(case)
            inquiry = Inquiry(case, clock, partial.unread)
            if faults_on(case.history, case.survey):
                evidence.clues += _stray_clues(case, inquiry.unread)
                return
            # An element that used nothing of an input shows no way by which the others could have come.
            if not inquiries or inquiries[-1].lacks_whole_input:
                inquiries.append(inquiry)
                inquiry.pursue()
                if not any(use.needed is not None for use in inquiry.uses):
                    clock.begin_stage()
                    inquiry.clues += partial.clues(case, inquiry.uses, inquiry.unread)
            if _best_weight(inquiry) >= _CONVINCING:
                return
        # Where the logic is right, a factor that fits or a parameter that is not read is a coincidence.
        if cases and (rounding := _rounding_clue(cases[0], clock)):
            evidence.clues.append(rounding)
            is_logic_right = True
        else:
            evidence.clues += factor_clues(cases, clock.tick)
    finally:
        if best := max(inquiries, key=_best_weight, default=None):
            uses = sorted(best.uses, key=lambda use: not use.differs)
            evidence.inputs = [use.for_drawing(best.case) for use in uses]
            unread = [] if is_logic_right else best.unread
            evidence.clues = list(_with_unread([*best.clues, *evidence.clues], unread))
            evidence.unchecked += best.unchecked


def _rounding_clue(case: Case, clock: Clock) -> Clue | None:
    """The line that loses most, if the element would be right without rounding."""
    clock.begin_stage()
    try:
        place = case.element.view, case.index
        found = judge(case.history, case.survey, case.element.replayed, place, clock.tick)
    except OutOfTime:
        return None
    finally:
        clock.begin_stage()
    if found.verdict != "rounding" or found.culprit is None:
        return None
    sentence = " ".join((f"{case.element.name} is wrong by rounding.", *found.story))
    return Clue(found.culprit, sentence, _OF_ROUNDING)


def _best_weight(inquiry: Inquiry) -> float:
    return max((clue.weight for clue in inquiry.clues), default=0.0)


def _cases(run: Run, clock: Clock) -> Iterator[Case]:
    """Of the first output that has wrong numbers."""
    for output, comparison in enumerate(run.comparisons):
        if comparison.expected is None or not comparison.wrong_count:
            continue
        is_wrong = (comparison.checked.status != Status.OK) & ~comparison.checked.unwritten
        if not len(wrong := np.flatnonzero(is_wrong)):
            continue
        others = [comparison.index_of(int(wrong[len(wrong) * fifths // 5])) for fifths in (1, 4)]
        for index in dict.fromkeys([comparison.worst_of(is_wrong), *others]):
            assert index is not None
            survey = provenance_of(run, clock.report).around_element(output, index, clock.report)
            element = element_at(run, survey, output, index)
            clock.begin_stage()
            history = record_history(survey, output, element.view, index, clock.tick)
            if history is not None and element.replayed.status != Status.OK and survey.completed:
                yield Case(run, survey, output, index, element, history)
        return


def _stray_clues(case: Case, unread: list[Unread]) -> Iterator[Clue]:
    """The finding of a read out of bounds has the load's line, but its address was made on others."""
    h = case.history
    for node in np.flatnonzero(h.roles == Role.STRAY)[:1].tolist():
        name = h.described(node)[0]
        for view in (each for each in inputs_of(case.run) if each.name == name.partition("[")[0]):
            for lead in address_leads(case, view, node, unread):
                sentence = f"{case.element.name} is made from {name}, which is out of bounds{lead.reason}."
                yield Clue(lead.origin, sentence, lead.weight * 0.8)


def _with_unread(clues: list[Clue], unread: list[Unread]) -> Iterator[Clue]:
    """A parameter that nothing reads has no line but its own, so it is also told with the best other clue."""
    best = max(clues, key=lambda clue: clue.weight, default=None)
    for clue in clues:
        is_told = clue is best and unread and "nothing reads" not in clue.sentence
        yield replace(clue, sentence=f"{clue.sentence} {_in_words(unread)}") if is_told else clue
    if unread and not best:
        yield Clue(unread[0].origin, _in_words(unread), _OF_UNREAD_PARAMETER)


def _in_words(unread: list[Unread]) -> str:
    names = list(dict.fromkeys(f"`{each.name}`" for each in unread))
    return f"Nothing reads the parameter{'s' * (len(names) > 1)} {', '.join(names)}."
