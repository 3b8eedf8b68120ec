"""The live workbench, whatever its host: takes changes, reruns in the background, and publishes the state."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import msgspec

from kbench.core.job import Progress
from kbench.core.located import Located
from kbench.core.program import Program, require_run_or_program
from kbench.core.run import Run
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.inspecting.kernels import shown_kernels
from kbench.ui.inspecting.located import describe_located
from kbench.ui.inspecting.lookup import numbered
from kbench.ui.inspecting.palette import palettes
from kbench.ui.inspecting.programs import describe_program, opening_position
from kbench.ui.inspecting.reruns import as_comparison, as_rerun_of
from kbench.ui.live.changes import Changes, Edit
from kbench.ui.live.controls import Control, controls_for
from kbench.ui.live.histories import Histories
from kbench.ui.live.history import Entry, History
from kbench.ui.live.selection import Selection, opening_selection
from kbench.ui.live.worker import Worker
from kbench.ui.protocol.state import Activity, Failure, StateKey, StateValue
from kbench.ui.protocol.wire import encode

STATE: tuple[StateKey, ...] = get_args(StateKey)
"""What a host mirrors to the browser, as JSON text."""

Listener = Callable[[str, str], None]
"""Is called with a key and its JSON. The key is one of STATE, or "controls" when Python has changed those."""
Task = Callable[[Progress], Callable[[], None]]
"""Does the slow work in the background. It returns a quick function that shows the result, under the lock."""


class SupersededError(Exception):
    pass


class Controller:
    """Its methods may be called from any thread, and return at once. Of several changes, the latest wins."""

    def __init__(self, shown: Run | Program) -> None:
        require_run_or_program(shown, "Workbench")
        self.shown = shown
        self.histories = Histories(shown)
        self.selection = Selection()
        self._listeners: list[Listener] = []
        self._worker = Worker("kbench-rerun")
        self._lock = threading.RLock()
        self._turn = 0
        self._changes = Changes()
        self._refusal: Failure | None = None
        """Why the last change gave no run. It stays on show through probes and sweeps."""
        self.state: dict[str, str] = dict.fromkeys(STATE, encode(None))
        self.publish("palettes", palettes())
        self._publish_status()
        if isinstance(shown, Run):
            self._switch_to(self.history)
            return
        self.publish("program", describe_program(shown))
        if (position := opening_position(shown)) is not None:
            self._switch_to(self.histories.at(position))

    @property
    def history(self) -> History:
        return self.histories.current

    @property
    def run(self) -> Run:
        return self.history.current.run

    def controls(self) -> list[Control]:
        with self._lock:
            typed = self._changes.typed
            return [replace(each, value=typed.get(each.name, each.value)) for each in self._controls_as_run()]

    def _controls_as_run(self) -> list[Control]:
        return [] if self.histories.is_empty else controls_for(self.history.entry(1).run, self.history.basis)

    def observe(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def unobserve(self, listener: Listener) -> None:
        with self._lock:
            self._listeners.remove(listener)

    def publish(self, key: StateKey | Literal["controls"], value: StateValue | list[Control]) -> None:
        with self._lock:
            self.state[key] = text = encode(value)
            for listener in self._listeners:
                listener(key, text)

    def publish_located(self, run: Run, so_far: Located | None = None) -> None:
        """Nothing happens if another run is on show by now."""
        with self._lock:
            if run is self.run:
                self.publish("located", describe_located(run, self.history.number, so_far))

    def change(self, control: str, text: str) -> None:
        with self._lock:
            if any((each.name, each.value) == (control, text) for each in self.controls()):
                return
            ran_with = {each.name: each.value for each in self._controls_as_run()}
            typed = {**self._changes.typed, control: text}
            typed = {name: value for name, value in typed.items() if value != ran_with.get(name)}
            self._rerun(replace(self._changes, typed=typed))

    def keep_draft(self, text: str | None, name: str) -> None:
        with self._lock:
            drafts = self.history.drafts
            drafts.pop(name, None)
            drafts |= {} if text is None else {name: text}
            self.publish("drafts", drafts)

    def edit(self, source: str | None, kernel: int = 0, headers: Mapping[str, str] | None = None) -> None:
        """`kernel` is the position of the edited one among the run's kernels."""
        with self._lock:
            edit = Edit(
                numbered(shown_kernels(self.history.basis.run), kernel, "kernel"), source, headers or {}
            )
            for name, text in edit.texts.items():
                self.keep_draft(text, edit.shown.draft if name == edit.shown.kernel.file else name)
            self._rerun(replace(self._changes, edit=edit))

    def show(self, position: int) -> None:
        """Go to another of the program's runs."""

        def task(_: Progress) -> Callable[[], None]:
            history = self.histories.at(position)
            history.inspector(history.number).opening  # noqa: B018  (as in `open`)
            return lambda: self._switch_to(history)

        self.start("Opening", task)

    def restore(self, number: int) -> None:
        def task(_: Progress) -> Callable[[], None]:
            self.history.entry(number)
            return lambda: self._settle(lambda: self.history.restore(number))

        self.start("Restoring", task)

    def open(self, activity: str, make: Callable[[Progress], Entry]) -> None:
        """Make a run in the background, and add it to the history as the current one."""

        def task(progress: Progress) -> Callable[[], None]:
            started = time.perf_counter()
            entry = make(progress)
            entry = replace(entry, seconds=time.perf_counter() - started)
            inspector = Inspector(entry.run)
            inspector.opening  # noqa: B018  (slow for a large run, so not left until the lock is held)
            return lambda: self._settle(lambda: self.history.add(entry, inspector))

        self.start(activity, task)

    def start(self, activity: str, task: Task) -> None:
        """Run `task` in the background, in place of whatever is under way."""
        with self._lock:
            self._turn += 1
            self._publish_status(activity)
            self.queue(activity, task)

    def queue(self, activity: str, task: Task) -> None:
        """Run `task` in the background, after whatever is under way."""
        with self._lock:
            turn = self._turn
            self._worker.submit(lambda: self._attempt(turn, activity, task))

    def stop(self) -> None:
        with self._lock:
            self._turn += 1
            self._changes, self._refusal = Changes(), None
            self._publish_status()
            self._publish_controls()

    def wait(self, timeout: float | None = None) -> bool:
        return self._worker.wait(timeout)

    def close(self) -> None:
        with self._lock:
            self._listeners.clear()
            if not self.histories.is_empty:
                self.history.stop_replays()
            self.stop()

    def _rerun(self, changes: Changes) -> None:
        self._changes, self._refusal = changes, None
        if changes:
            self.open("Running", partial(changes.run, self.history.entry(1).run, self.history.basis))
        else:
            self.stop()

    def _attempt(self, turn: int, activity: str, task: Task) -> None:
        def progress(share: float) -> None:
            with self._lock:
                if turn != self._turn:
                    raise SupersededError
                self._publish_status(activity, round(share, 2))

        try:
            progress(0)
            finish = task(progress)
            with self._lock:
                if turn == self._turn:
                    finish()
                    self._publish_status()
        except SupersededError:
            pass
        except Exception as error:  # The user's own reference and passes run here, and may raise anything.
            with self._lock:
                if turn == self._turn:
                    self._fail(error)

    def _fail(self, error: Exception) -> None:
        """An edit that failed stays a draft, and so does not fail the next change to a control too."""
        failure = self._changes.failure(error)
        if self._changes and self._refusal is None:
            self._changes, self._refusal = Changes(self._changes.typed), failure
        self._publish_status(error=failure)

    def _switch_to(self, history: History) -> None:
        self.publish("trials", None)
        self.publish("drafts", history.drafts)
        self._settle(lambda: self.histories.show(history))

    def _settle(self, move: Callable[[], None]) -> None:
        move()
        self._changes, self._refusal = Changes(), None
        self.selection = opening_selection(self.run)
        self._publish_run()

    def _publish_run(self) -> None:
        history = self.history
        self.publish("history", [entry.row(number) for number, entry in history.entries.items()])
        opening = history.inspector(history.number).opening
        opening = msgspec.structs.replace(opening, id=history.number)
        if history.position is not None:
            opening.position = history.position
        if (alone := history.current.alone) is not None:
            opening = as_rerun_of(alone, opening)
        if (comparing := history.current.comparing) is not None:
            opening = as_comparison(comparing.number, comparing.against, opening)
        self.publish("located", None)
        self.publish("run", opening)
        self.publish_located(self.run)
        self._publish_controls()

    def _publish_controls(self) -> None:
        self.publish("controls", self.controls())

    def _publish_status(
        self, activity: str | None = None, share: float = 0, error: Failure | None = None
    ) -> None:
        self.publish("status", Activity(activity, share, error or self._refusal))
