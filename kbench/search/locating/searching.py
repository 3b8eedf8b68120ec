"""The search through the edits of one kernel."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from functools import cached_property, lru_cache

import cloudpickle

from kbench.core.errors import Error
from kbench.core.joined import parts_of
from kbench.core.located import Clue
from kbench.core.run import Run
from kbench.core.threads import on_one_thread
from kbench.frontends.edits.editor import Editor
from kbench.frontends.edits.making import Edit, reversions
from kbench.search.locating.queueing import Queue
from kbench.search.locating.screening import Screen, Version, has_faults
from kbench.search.locating.watching import Effect, watches

_FIRST_BATCH, _LARGEST_BATCH = 100, 300
_BATCHES_AT_AN_EXECUTOR = 8

Results = Generator[tuple[Edit, Effect | None], None, None]
"""None stands for an edit that is not valid."""


def editors_of(run: Run) -> list[Editor]:
    """One for each kernel of the run that can be edited."""
    found: dict[tuple[str, str], Editor | None] = {}
    for each in parts_of(run):
        if (key := (each.kernel.file, each.kernel.name)) not in found:
            found[key] = each.kernel.editor(each.job.launches[0], each.arguments)
    return list(filter(None, found.values()))


class Search:
    def __init__(
        self,
        run: Run,
        position: int,
        clues: Sequence[Clue],
        tick: Callable[[], None],
        good: Run | None = None,
    ) -> None:
        """`position` is among `editors_of(run)`. `tick` is called often, and may raise to stop."""
        self.run, self.editor, self._position, self._tick = run, editors_of(run)[position], position, tick
        is_compared = any(each.expected is not None for each in run.comparisons)
        # With nothing to compare, any edit that does less would pass.
        self._edits = [each for each in self.editor.edits(has_faults(run)) if is_compared or each.is_cure]
        earlier = {each.kernel.name: each.kernel.source for each in parts_of(good)} if good else {}
        source = self.editor.kernel.source
        self._reversions = list(reversions(source, earlier.get(self.editor.kernel.name, source)))
        self.queue = Queue(self.editor, self._edits, clues)
        self.dearest = math.inf
        """Edits that cost more are left out."""

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.run, self.editor, watches(self.run, lambda share: self._tick()))

    def results(self, executor: Executor | None) -> Results:
        yield from ((edit, self.screen.slow_effect(edit)) for edit in self._reversions)
        if executor is not None:
            yield from self._spread(executor)
            return
        # The compiler works on the next batch meanwhile, on another core.
        pool = ThreadPoolExecutor(1)
        try:
            yield from self._in_turn(pool)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _batches(self) -> Iterator[list[Edit]]:
        size = _FIRST_BATCH
        while batch := self.queue.take(size if self.screen.is_quick else 4, self.dearest):
            yield batch
            size = min(2 * size, _LARGEST_BATCH)

    def _is_quick(self, edit: Edit) -> bool:
        return self.screen.is_quick and self.editor.is_quick(edit)

    def _in_turn(self, pool: Executor) -> Results:
        batches = (
            (each, pool.submit(self.screen.prepare, list(filter(self._is_quick, each))))
            for each in self._batches()
        )
        current = next(batches, None)
        while current:
            batch, future = current
            while not wait([future], 0.05).done:
                self._tick()
            current = next(batches, None)
            yield from self.tried(batch, future.result())

    def tried(self, batch: Sequence[Edit], versions: Mapping[Edit, Version]) -> Results:
        yield from self.screen.effects(
            {edit: each for edit, each in versions.items() if edit.cost <= self.dearest}
        )
        for edit in batch:
            if not self._is_quick(edit) and edit.cost <= self.dearest:
                yield edit, self.screen.slow_effect(edit)

    def _spread(self, executor: Executor) -> Results:
        try:
            # Unlike an executor's own pickle, this takes functions that were defined in a notebook.
            packed = cloudpickle.dumps(self.run)
        except Exception as error:
            raise Error(f"The run cannot be sent to an executor: {error}. Locate without one.") from error
        numbers = {edit: number for number, edit in enumerate(self._edits)}
        batches, pending = self._batches(), deque[Future[list[tuple[int, Effect | None]]]]()
        try:
            while True:
                while len(pending) < _BATCHES_AT_AN_EXECUTOR and (batch := next(batches, None)):
                    pending.append(
                        executor.submit(_remote, packed, self._position, [numbers[each] for each in batch])
                    )
                if not pending:
                    return
                while not wait([pending[0]], 0.05).done:
                    self._tick()
                yield from ((self._edits[number], effect) for number, effect in pending.popleft().result())
        except BrokenExecutor as error:
            raise Error(f"The executor has failed: {error}. Pass another, or none.") from error
        finally:
            for future in pending:
                future.cancel()

    def numbered_results(self, numbers: Sequence[int]) -> list[tuple[int, Effect | None]]:
        batch = {self._edits[number]: number for number in numbers}
        versions = self.screen.prepare(list(filter(self._is_quick, batch)))
        return [(batch[edit], effect) for edit, effect in self.tried(list(batch), versions)]


@on_one_thread()
def _remote(run: bytes, position: int, numbers: list[int]) -> list[tuple[int, Effect | None]]:
    return _search_of(run, position).numbered_results(numbers)


@lru_cache(maxsize=1)
def _search_of(run: bytes, position: int) -> Search:
    """A worker makes the same edits in the same order, so that numbers can stand for them."""
    return Search(cloudpickle.loads(run), position, (), lambda: None)
