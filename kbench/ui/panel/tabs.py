"""Keeps the runs and edits of each browser tab, so that they outlast a reload of the Panel page."""

import secrets
from dataclasses import dataclass, field

from kbench.core.program import Program
from kbench.core.run import Run
from kbench.ui.live.controller import Controller
from kbench.ui.live.experiments import Experiments

MOST_CLOSED = 8


@dataclass(eq=False)
class Tab:
    controller: Controller
    experiments: Experiments
    key: str = field(default_factory=lambda: secrets.token_hex(4))
    """The page puts it into its own address."""
    pages: int = 0
    """How many are showing it."""


class Tabs:
    def __init__(self, shown: Run | Program) -> None:
        self._shown = shown
        self._tabs: dict[str, Tab] = {}

    def enter(self, key: str) -> Tab:
        """A key that is not known gets a new tab."""
        if (tab := self._tabs.get(key)) is None:
            controller = Controller(self._shown)
            tab = Tab(controller, Experiments(controller))
            self._tabs[tab.key] = tab
        tab.pages += 1
        return tab

    def leave(self, tab: Tab) -> None:
        """Of the tabs that no page shows, those that were closed first are forgotten."""
        tab.pages -= 1
        self._tabs[tab.key] = self._tabs.pop(tab.key)
        closed = [each for each in self._tabs.values() if not each.pages]
        for each in closed[:-MOST_CLOSED]:
            self._tabs.pop(each.key).controller.close()
