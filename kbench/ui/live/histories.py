"""The launches of a program in a live workbench, each with the reruns and drafts that belong to it."""

from kbench.core.errors import Error
from kbench.core.program import Program
from kbench.core.run import Run
from kbench.ui.inspecting.lookup import numbered
from kbench.ui.live.history import History


class Histories:
    """A workbench on a lone run has one history, whose position is None."""

    def __init__(self, shown: Run | Program) -> None:
        self._runs = tuple(shown.runs) if isinstance(shown, Program) else ()
        self._current = History(shown) if isinstance(shown, Run) else None
        self._worked_on: dict[int | None, History] = {}

    @property
    def is_empty(self) -> bool:
        return self._current is None

    @property
    def current(self) -> History:
        if self._current is None:
            raise Error("The program launched no kernel, so the workbench has no run on show.")
        return self._current

    def at(self, position: int) -> History:
        if self._current and self._current.position == position:
            return self._current
        return self._worked_on.get(position) or History(numbered(self._runs, position, "run"), position)

    def show(self, history: History) -> None:
        """The history that it replaces is forgotten, unless the user has rerun or edited something there."""
        if (old := self._current) and old is not history:
            old.stop_replays()
            if len(old.entries) > 1 or old.drafts:
                self._worked_on[old.position] = old
        self._current = history
