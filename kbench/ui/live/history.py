"""The runs that a workbench has made."""

import time
from dataclasses import dataclass, field

from kbench.core.arguments import Arguments
from kbench.core.errors import Error
from kbench.core.run import Run
from kbench.core.summary import is_sampled
from kbench.ui.inspecting.arrays import differs_from_expected
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.inspecting.kernels import shown_kernels
from kbench.ui.live.recipes import Recipe
from kbench.ui.protocol.launch_list import Tone
from kbench.ui.protocol.state import HistoryRow

MOST_RUNS = 100
MOST_BYTES = 1 << 29


@dataclass(frozen=True, eq=False)
class Entry:
    run: Run
    change: str
    """How it differs from the run that it was made from."""
    recipe: Recipe
    given: Arguments
    """The arguments from before any preset."""
    preset: str | None = None
    edited: bool = False
    alone: int | None = None
    """The number of a program's launch, if that is all that has run again."""
    is_probed: bool = False
    """Its arguments are those that a probe found."""
    comparing: "Comparing | None" = None
    seconds: float | None = None
    clock: float = field(default_factory=time.time)

    @property
    def basis(self) -> "Entry":
        return self.comparing.basis if self.comparing else self

    @property
    def verdict(self) -> str:
        if self.comparing and (self.run.ok or differs_from_expected(self.run)):
            return "same" if self.run.ok else "differs"
        if self.run.findings:
            return self.run.findings[0].kind
        return "failed" if not self.run.ok else "ok in a sample" if is_sampled(self.run) else "ok"

    def row(self, number: int) -> HistoryRow:
        kernels = [each.kernel.name for each in shown_kernels(self.run)]
        tone: Tone = "hint" if self.comparing else "good" if self.run.ok else "bad"
        return HistoryRow(
            number, tone, self.verdict, self.change, self.seconds, self.run.seconds, self.clock, kernels
        )


@dataclass(frozen=True, eq=False)
class Comparing:
    """What an entry shows, if it only holds one run's outputs against another's."""

    basis: Entry
    number: int
    against: int


class History:
    """Numbers runs from 1. When it is full it forgets the oldest, but never the first or an edit."""

    def __init__(self, first: Run, position: int | None = None) -> None:
        """`position` is that of `first` among the runs of its program, if the workbench shows one."""
        self.position = position
        self.drafts: dict[str, str] = {}
        """The editor's texts, by `ShownKernel.draft`."""
        self.entries = {1: Entry(first, "as given", Recipe(), first.arguments)}
        self.number = 1
        self._inspector: Inspector | None = None

    @property
    def current(self) -> Entry:
        return self.entries[self.number]

    @property
    def basis(self) -> Entry:
        """What a change starts from. A comparison is only a view, and never the new reference."""
        return self.current.basis

    @property
    def basis_number(self) -> int:
        return self.current.comparing.number if self.current.comparing else self.number

    def entry(self, number: int) -> Entry:
        if number not in self.entries:
            raise Error(f"Run {number} is no longer in the history.")
        return self.entries[number]

    def inspector(self, number: int) -> Inspector:
        """Only the current run keeps its inspector, which is several times the size of the outputs."""
        run, kept = self.entry(number).run, self._inspector
        if kept and kept.run is run:
            return kept
        inspector = Inspector(run)
        if number == self.number:
            self._inspector = inspector
        return inspector

    def restore(self, number: int) -> None:
        self._show(number, Inspector(self.entry(number).run))

    def add(self, entry: Entry, inspector: Inspector) -> None:
        number = max(self.entries) + 1
        entries = self.entries | {number: entry}
        spare = [old for old, kept in self.entries.items() if old != 1 and not kept.edited]
        while spare and (len(entries) > MOST_RUNS or sum(map(_size, entries.values())) > MOST_BYTES):
            del entries[spare.pop(0)]
        self.entries = entries
        self._show(number, inspector)

    def stop_replays(self) -> None:
        """It also lets go of the inspector."""
        if self._inspector:
            self._inspector.abandoned.set()
        self._inspector = None

    def _show(self, number: int, inspector: Inspector) -> None:
        self.stop_replays()
        self._inspector, self.number = inspector, number


def _size(entry: Entry) -> int:
    return sum(output.nbytes for output in entry.run.outputs)
