"""`kb.locate`."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from itertools import islice
from numbers import Real

from kbench.analysis.evidence.gathering import Evidence, clues_of
from kbench.core.errors import Error
from kbench.core.findings import Origin
from kbench.core.job import Progress
from kbench.core.located import Clue, Located
from kbench.core.misuse import require
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.summary import source_of
from kbench.core.wording import counted
from kbench.frontends.edits.making import Edit
from kbench.search.locating.attempts import attempt
from kbench.search.locating.checking import Checker
from kbench.search.locating.parting import parting_clue, require_comparable
from kbench.search.locating.ranking import (
    MOST_REPAIRS,
    Passing,
    best_passing,
    clue_of,
    described,
    repair_of,
    surcharge,
    suspects_of,
    weight_of,
)
from kbench.search.locating.searching import Results, Search, editors_of

_MARGIN = 1.0
"""After a repair, edits that cost up to this much more are still tried, in case one of them holds better."""
_MOST_CHECKED = 24
_TURN = 100
"""The edits of one kernel that are tried before the next kernel has its turn."""
_BEFORE_PAIRS = 3000
_LEAST_TO_BUILD_ON = 0.25
_MOST_BUILT_ON = 3
_DEAREST_SECOND = 3.5
_UPDATE_SECONDS = 0.5


class _OutOfTime(BaseException):
    """It passes through the handlers of a rerun."""


def locate(
    run: Run,
    *,
    good: Run | None = None,
    seconds: float = 60,
    executor: Executor | None = None,
    progress: Progress | None = None,
    update: Callable[[Located], None] | None = None,
) -> Located:
    """Find the lines that may be at fault in a failing run, and small edits that make it pass.

    The result has `.suspects` and `.repairs`, the best first. No file is written to. `good` is a run that is
    known to be right. `update` is called with the result so far whenever that changes. After `seconds`, or at
    an interrupt, the search ends with what it has. An `executor` spreads the edits over its workers.
    """
    require_run(run, "locate")
    if not (isinstance(seconds, Real) and 0 < float(seconds) <= math.inf):
        raise Error(f"seconds is {seconds!r}. Pass a positive number.")
    require(
        "executor",
        executor,
        Executor | None,
        "a concurrent.futures.Executor; for Dask, client.get_executor()",
    )
    require("update", update, Callable | None, "a function of the result so far")
    if run.ok:
        raise Error(f"{run.kernel.name} has no finding, so there is nothing to locate. Give it a reference.")
    if good is not None:
        require_run(good, "locate")
        require_comparable(run, good)
    with reporting(f"locating the fault of {run.kernel.name}", progress) as report:
        locator = _Locator(run, seconds, report, update)
        with suppress(KeyboardInterrupt, _OutOfTime):
            locator.search(good, executor)
        run.located.value = located = locator.result(is_final=True)
        return located


class _Locator:
    def __init__(
        self, run: Run, seconds: float, report: Progress, update: Callable[[Located], None] | None
    ) -> None:
        self._run, self._seconds, self._report, self._update = run, seconds, report, update
        self._started = self._updated_at = time.monotonic()
        self._deadline = self._started + seconds
        self._checker = Checker(run, lambda share: self._tick())
        self._clues: list[Clue] = []
        self._evidence = Evidence()
        self._searches: list[Search] = []
        """One for each kernel."""
        self._firsts: dict[Search, tuple[Search, Edit]] = {}
        """For a search that starts from an edited source, the edit that it builds on."""
        self._passing: list[Passing] = []
        self._tried = 0
        self._shown: Located | None = None

    def search(self, good: Run | None, executor: Executor | None) -> None:
        if good is not None:
            self._clues += filter(None, [parting_clue(self._run, good, lambda share: self._tick())])
        self._evidence = clues_of(self._run, lambda share: self._tick(), self._seconds)
        self._clues += self._evidence.clues
        self._updated_at = 0.0
        self._tick()
        count = len(editors_of(self._run))
        self._searches = [
            Search(self._run, position, self._clues, self._tick, good) for position in range(count)
        ]
        with ExitStack() as stack:
            active = {each: stack.enter_context(closing(each.results(executor))) for each in self._searches}
            while active or self._has_more_to_build_on:
                for search, results in list(active.items()):
                    if not self._take_turn(search, results):
                        del active[search]
                if (self._tried >= _BEFORE_PAIRS or not active) and not active.keys() & self._firsts:
                    active |= {
                        each: stack.enter_context(closing(each.results(executor)))
                        for each in self._built_on()
                    }

    def result(self, is_final: bool = False) -> Located:
        clues = [*self._clues, *self._clues_from_edits()]
        best = best_passing(self._passing, self._clues)
        return Located(
            kernel=self._run.kernel.name,
            suspects=tuple(suspects_of(best, clues, self._text_of)),
            repairs=tuple(map(repair_of, _one_for_each_line(best)[:MOST_REPAIRS])),
            inputs=tuple(self._evidence.inputs),
            edits_tried=self._tried,
            unchecked=tuple(self._unchecked(bool(best))) if is_final else (),
        )

    def _take_turn(self, search: Search, results: Results) -> bool:
        """Tells whether the search has more to try."""
        taken = 0
        for edit, effect in islice(results, _TURN):
            taken += 1
            if effect is not None:
                self._tried += 1
                search.queue.note(edit, effect)
                if effect.passes:
                    self._check(search, edit)
            self._tick()
        return taken == _TURN

    def _check(self, search: Search, edit: Edit) -> None:
        first_search, first = self._firsts.get(search, (search, edit))
        source = search.editor.source_with(edit)
        cost = edit.cost + (first.cost + _MARGIN) * (first is not edit)
        cost += surcharge(first_search.editor.kernel.source, source)
        holding = [each for each in self._passing if each.verdict.failure is None]
        is_outdone = any(
            each.cost <= cost
            and each.origin == first_search.editor.origin(first.line)
            and each.verdict.is_complete
            for each in holding
        )
        if is_outdone or len(self._passing) >= _MOST_CHECKED + 100 * (not holding):
            return
        verdict = self._checker.verdict(source)
        self._passing.append(Passing(first_search.editor, first, source, verdict, cost))
        if verdict.failure is None:
            for each in (*self._searches, *self._firsts):
                each.dearest = min(each.dearest, cost + _MARGIN if each in self._searches else -math.inf)
            now = time.monotonic()
            self._deadline = min(self._deadline, now + min(max(3.0, now - self._started), 10.0))
            self._updated_at = 0.0

    @property
    def _has_more_to_build_on(self) -> bool:
        return self._next_to_build_on() is not None

    def _next_to_build_on(self) -> tuple[Search, Edit] | None:
        if len(self._firsts) >= _MOST_BUILT_ON or any(each.verdict.failure is None for each in self._passing):
            return None
        used = set(self._firsts.values())
        helpful = [
            (max(effect.gain, effect.mended * (not effect.spoiled), weight_of(edit, effect)), search, edit)
            for search in self._searches
            for edit, effect in search.queue.best.values()
            if (search, edit) not in used
        ]
        gain, search, edit = max(helpful, key=lambda each: each[0], default=(0.0, None, None))
        return (search, edit) if search and edit and gain >= _LEAST_TO_BUILD_ON else None

    def _built_on(self) -> Iterator[Search]:
        """An edit that mends much may be the first of two."""
        if chosen := self._next_to_build_on():
            search, edit = chosen
            edited = attempt(self._run, lambda share: self._tick(), source=search.editor.source_with(edit))
            if edited is None:
                del search.queue.best[edit.line]
                return
            second = Search(edited, self._searches.index(search), (), self._tick)
            second.dearest, self._firsts[second] = _DEAREST_SECOND, chosen
            yield second

    def _clues_from_edits(self) -> Iterator[Clue]:
        failures: dict[Origin, Clue] = {}
        for each in sorted(self._passing, key=lambda each: -each.cost):
            if each.verdict.failure and each.verdict.passes_as_given:
                change, inputs = described(each.editor, each.edit), each.verdict.failure
                sentence = f"With {change} it passes on the given inputs, but not on {inputs}."
                failures[each.origin] = Clue(each.origin, sentence, 0.75 * 0.95 ** max(each.cost, 0), True)
        yield from failures.values()
        for search in self._searches:
            for edit, effect in search.queue.best.values():
                if search.editor.origin(edit.line) not in failures:
                    yield clue_of(search.editor, edit, effect)

    def _unchecked(self, has_repair: bool) -> Iterator[str]:
        if not self._searches and editors_of(self._run):
            yield "any edit, since the search was ended before the first."
        elif not self._searches:
            yield f"edits of {self._run.kernel.name}, which need its CUDA C++ or Triton source and compiler."
        if not any(each.expected is not None for each in self._run.comparisons):
            yield "the values, since there is no reference. Only barriers, guards and atomics were tried."
        elif not self._checker.has_other_inputs:
            yield (
                "other inputs, since the expected values are fixed. "
                "Pass reference= to rule out an edit that suits only these."
            )
        if not has_repair:
            yield from self._evidence.unchecked
        if not has_repair and (left := sum(len(each.queue) for each in self._searches)):
            yield f"{counted(left, 'more edit')}, since the search was ended. Allow more with seconds=."

    def _text_of(self, origin: Origin) -> str:
        return "".join(source_of(origin.file, self._run).split("\n")[origin.line - 1 : origin.line]).strip()

    def _tick(self) -> None:
        now = time.monotonic()
        if now > self._deadline:
            raise _OutOfTime
        total = self._tried + sum(len(each.queue) for each in self._searches)
        self._report(max((now - self._started) / self._seconds, self._tried / max(total, 1)))
        if self._update and now - self._updated_at > _UPDATE_SECONDS:
            self._updated_at, result = now, self.result()
            if (result.suspects, result.repairs) != (
                (self._shown and (self._shown.suspects, self._shown.repairs)) or ((), ())
            ):
                self._shown = result
                self._update(result)


def _one_for_each_line(best: list[Passing]) -> list[Passing]:
    firsts: dict[Origin, Passing] = {}
    for each in best:
        firsts.setdefault(each.origin, each)
    return list(firsts.values())
