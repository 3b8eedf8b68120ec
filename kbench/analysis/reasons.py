"""The addresses, masks and loop bounds behind the steps of a history, worked out when they are asked for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kbench.analysis.steps import Step, StepMaker, as_group, grouped
from kbench.core.grids import coordinates
from kbench.core.sources import Source
from kbench.replay.history.influence import Effect, Influence
from kbench.replay.history.logs.describing import describe
from kbench.replay.history.logs.log import Logs
from kbench.replay.history.logs.questions import is_masked, item_of, may_be_masked, node_of, reasons_for
from kbench.replay.history.logs.reading import Form, Item, Reading, passed_over, senders
from kbench.replay.history.statements import Statements
from kbench.replay.survey import Survey

_MOST_PASSES = 2000
"""How many passes of a loop are gone through at once. The first of those opens to the ones before."""


class ReasonedSteps(StepMaker):
    """Makes steps that also have a `why` and an `effect`."""

    def __init__(self, statements: Statements, survey: Survey, sources: Sequence[Source] = ()) -> None:
        super().__init__(statements, sources)
        self._logs, self._influence = Logs(survey), Influence(statements.history)

    def _plain(self, head: int, since: int = 0) -> Step:
        step = super()._plain(head, since)
        if step.kind == "group":
            return step
        if step.launch is None:
            return replace(step, _weigh=partial(self._influence.effect, head))
        return replace(step, _ask=partial(self._why, head), _weigh=partial(self._effect, head))

    def _effect(self, head: int) -> Effect | None:
        if may_be_masked(self._statements, head):
            item = item_of(self._logs, self._history, head)
            if item and is_masked(item):
                return "masked"
        return self._influence.effect(head)

    def _why(self, head: int) -> Sequence[Step]:
        item = item_of(self._logs, self._history, head)
        steps = self._reasons(item, is_in_history=True) if item else []
        if item is None or item.operand.log.is_full:
            note = "its thread ran too long for all its addresses, masks and bounds to be kept"
            steps.append(as_group(replace(self._plain(head), name="", value=None), 1, note, tuple))
        return steps

    def _reasons(self, item: Item, is_in_history: bool = False) -> list[Step]:
        """Each line's are folded apart, so that the many tests of a loop do not hide the others."""
        places: dict[object, list[Item]] = {}
        for reason in reasons_for(item, is_in_history):
            log, entry, _ = reason.operand
            places.setdefault((reason.form, log.place(entry).frames), []).append(reason)
        return [
            step
            for alike in places.values()
            for step in self._all(alike, "addresses" if alike[0].form == Form.ADDRESS else "tests")
        ]

    def _all(self, items: list[Item], noun: str) -> list[Step]:
        def make(index: int) -> Step:
            return self._logged(items[index])

        return grouped(range(len(items)), make, make, -1, noun)

    def _logged(self, item: Item) -> Step:
        log, entry, _ = item.operand
        found, place, launch = describe(item), log.place(entry), log.loaded.launch
        return Step(
            **found._asdict(),
            file=place.origin.file,
            line=place.origin.line,
            text=place.text,
            launch=place.number,
            block=coordinates(log.block, launch.grid),
            thread=coordinates(log.thread, launch.block),
            origin=place.python_origin,
            suspicious=False,
            _open=partial(self._children, item),
            _ask=tuple if item.form == Form.GIVEN else partial(self._reasons, item),
        )

    def _children(self, item: Item) -> list[Step]:
        if item.form == Form.FETCHED:
            return self._stores_before(item)
        before, others = _values_of(item)
        steps = self._all(others, "values")
        if loser := passed_over(item):
            steps.append(replace(self._logged(loser), note="passed over"))
        return [*steps, self._earlier_passes(before)] if before else steps

    def _stores_before(self, loaded: Item) -> list[Step]:
        """What an earlier launch left in global memory is known only if the history has it too."""
        h, node = self._history, node_of(self._history, loaded.operand)
        stores = self._statements.ingredients(node) if node else []
        return [self.step(store) for store in stores if h.place(store).launch < h.place(node).launch]

    def _earlier_passes(self, last: Item) -> Step:
        def passes() -> list[Step]:
            found = [last]
            while len(found) < _MOST_PASSES and (before := _values_of(found[-1])[0]):
                found.append(before)
            found.reverse()

            def one(index: int) -> Step:
                step = self._logged(found[index])
                return (
                    replace(step, _open=lambda: self._all(_values_of(found[index])[1], "values"))
                    if index
                    else step
                )

            return grouped(range(len(found)), one, one, -1, "passes")

        return as_group(self._logged(last), 1, "the passes before", passes)


def _values_of(item: Item) -> tuple[Item | None, list[Item]]:
    """What a statement made in the pass before, if it takes that, and the other values that it takes."""
    values = []
    for value in Reading(item).values:
        sent = senders(value.operand) if value.form == Form.FETCHED else []
        values += [Item(Form.SENT, each, value.read_as) for each in sent] or [value]
    log, entry, _ = item.operand
    carried = (
        each
        for each in values
        if each.form == item.form
        and each.operand.log is log
        and log.site(each.operand.entry) == log.site(entry)
    )
    before = next(carried, None)
    return before, [each for each in values if each is not before]
