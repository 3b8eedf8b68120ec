"""Probes and sweeps from the workbench, whose results open as runs, and the search for the line."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kbench.analysis.block_search import block_that_writes
from kbench.analysis.elements import checked_index
from kbench.analysis.replays import blocks_that_ran, stretch
from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.located import Located
from kbench.core.run import Run
from kbench.core.wording import counted
from kbench.running.compare import compare
from kbench.running.runs import rerun
from kbench.search.locating.locate import locate
from kbench.search.probe import probe
from kbench.search.sweep import require_effective, sweep, trial_options
from kbench.search.trials import Trial
from kbench.ui.inspecting.lookup import numbered
from kbench.ui.live.changes import Changes
from kbench.ui.live.controller import Controller, SupersededError
from kbench.ui.live.controls import read_space
from kbench.ui.live.history import Comparing, Entry
from kbench.ui.protocol import requests
from kbench.ui.protocol.state import TrialRow, Trials

PROGRESS_SECONDS = 0.1

Opener = Callable[[Progress], Entry]


class Experiments:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._openers: Sequence[Opener] = ()
        self._shown = 0

    def probe(self) -> None:
        def task(progress: Progress) -> Callable[[], None]:
            base, number = self._controller.history.basis, self._controller.history.basis_number
            failures = probe(base.run, progress=progress)
            entries = [
                Entry(run, run.hints[0].message, base.recipe.probed(position), run.arguments, is_probed=True)
                for position, run in enumerate(failures)
            ]
            rows = [
                TrialRow(each.change, each.run.findings[0].kind, each.run.findings[0].message, False, [])
                for each in entries
            ]
            title = f"Probe of run {number}: {counted(len(rows), 'failing input')}"
            return partial(
                self._show, title, ["Input", "Verdict", ""], rows, [_ready(each) for each in entries]
            )

        self._controller.queue("Probing", task)

    def sweep(self, text: str) -> None:
        def task(progress: Progress) -> Callable[[], None]:
            base, number = self._controller.history.basis, self._controller.history.basis_number
            space = read_space(base.run, text)
            # As in the control, a preset changes the inputs as they were given.
            start = replace(base.run, arguments=base.given) if "preset" in space else base.run
            require_effective(start, space)
            result = sweep(start, space, progress=_interrupting(progress))
            measures = list(dict.fromkeys(name for trial in result for name in _measures(trial)))
            rows = [
                TrialRow(
                    trial.label,
                    trial.status,
                    trial.message,
                    best=trial is result.best,
                    figures=[_measures(trial).get(name, "") for name in measures],
                )
                for trial in result
            ]
            passed = sum(trial.status == "ok" for trial in result)
            title = f"Sweep of run {number}: {passed:,} of {counted(len(result), 'configuration')} passed"
            title += f"; stopped with {result.untried:,} untried" * bool(result.untried)
            openers = [partial(_reopen, base, start, trial) for trial in result]
            # It is shown from here, since what a task returns is dropped once it has been stopped.
            if rows:
                self._show(title, ["Configuration", "Verdict", *measures, ""], rows, openers)
            return lambda: None

        self._controller.queue("Sweeping", task)

    def locate(self, seconds: float = requests.SEARCH_SECONDS) -> None:
        def task(progress: Progress) -> Callable[[], None]:
            run = self._controller.run
            show = partial(self._controller.publish_located, run)
            show(Located(kernel=run.kernel.name))
            try:
                locate(run, seconds=seconds, update=show, progress=_interrupting(progress))
            finally:
                show()
            return lambda: None

        self._controller.queue("Finding the line", task)

    def compare(self, number: int) -> None:
        """Check the current outputs against those of an earlier run."""
        history = self._controller.history
        comparing, other = Comparing(history.basis, history.basis_number, number), history.entry(number).basis
        base = comparing.basis
        recipe = base.recipe.compared_with(other.recipe)
        change = f"outputs of run {comparing.number} against run {number}"

        def make(_: Progress) -> Entry:
            run = compare(base.run, other.run)
            return Entry(run, change, recipe, base.given, alone=base.alone, comparing=comparing)

        self._controller.open("Comparing", make)

    def extend(self, wanted: requests.Extend) -> None:
        """Run a sample again with one more block."""
        history = self._controller.history
        base = history.entry(wanted.run).basis
        run = base.run

        def make(progress: Progress) -> Entry:
            block = wanted.block
            if block is None:
                index = checked_index(wanted.index, numbered(run.comparisons, wanted.array, "output"))
                block = block_that_writes(run, wanted.array, index, stretch(progress, 0, 0.5))
            samples = (blocks_that_ran(run, launch) for launch in range(len(run.job.launches)))
            ids = set[int]().union(*(each.tolist() for each in samples if each is not None))
            if wanted.block is None and block in ids:
                raise Error(
                    f"Block {block} has written that element, but blocks that did not run may yet change it. "
                    "Empty blocks to run them all."
                )
            changes = Changes({"blocks": ", ".join(map(str, sorted({*ids, block})))})
            entry = changes.run(history.entry(1).run, base, stretch(progress, 0.5, 1))
            return replace(entry, change=f"block {block} too")

        self._controller.open("Running its block", make)

    def open(self, trial: int) -> None:
        self._controller.open("Opening", numbered(self._openers, trial, "trial"))

    def _show(self, title: str, columns: list[str], rows: list[TrialRow], openers: Sequence[Opener]) -> None:
        self._openers = openers
        self._shown += 1
        self._controller.publish("trials", Trials(self._shown, title, columns, rows))


def _interrupting(progress: Progress) -> Progress:
    """Turns Stop, or a change that takes a search's place, into an interrupt. That keeps what it has."""
    due = 0.0

    def report(share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            try:
                progress(share)
            except SupersededError:
                raise KeyboardInterrupt from None
            due = time.monotonic() + PROGRESS_SECONDS

    return report


def _ready(entry: Entry) -> Opener:
    return lambda _: entry


def _measures(trial: Trial) -> dict[str, str]:
    if trial.seconds is not None:
        return {"Time": f"{trial.seconds * 1e6:,.1f} µs"}
    return {
        name: f"{count:,.0f}" if count >= 1000 else f"{count:.3g}" for name, count in trial.counts.items()
    }


def _reopen(base: Entry, start: Run, trial: Trial, progress: Progress) -> Entry:
    options = trial_options(start, trial.attrs)
    run, preset = rerun(start, progress=progress, **options), options.get("preset", base.preset)
    alone = start.captured.number if start.captured else base.alone
    recipe = base.recipe.rerun(options)
    return Entry(run, trial.label, recipe, base.given, preset, alone=alone, is_probed=base.is_probed)
