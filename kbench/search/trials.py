"""The results of a sweep, as values, as a table and as a plot."""

import html
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from kbench.core.terminal import printable
from kbench.core.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_BARS = 60


@dataclass(frozen=True, slots=True)
class Trial:
    attrs: Mapping[str, Any]
    status: Literal["ok", "refused", "wrong", "crashed"]
    message: str = ""
    """The error or the first finding."""
    seconds: float | None = None
    """Only a correct run on a real device has a time."""
    counts: Mapping[str, float] = field(default_factory=dict)
    """Only a correct run on the emulator has efficiency counts."""

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.attrs.items())


@dataclass(frozen=True, repr=False)
class Sweep:
    trials: tuple[Trial, ...]
    """In the order of the space."""
    untried: int
    """The combinations that an interrupt left over."""
    is_compared: bool
    caveats: tuple[str, ...] = ()
    """Why trials may not be of what was asked for."""

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __getitem__(self, place: int) -> Trial:
        return self.trials[place]

    @property
    def best(self) -> Trial | None:
        """The fastest trial that matched the reference. The emulator times nothing, so it gives None."""
        timed = [trial for trial in self.trials if trial.seconds is not None and self.is_compared]
        return min(timed, key=lambda trial: trial.seconds or 0.0, default=None)

    def table(self) -> list[dict[str, Any]]:
        """A row for each trial, ready for `pandas.DataFrame`."""
        return [
            {**trial.attrs, "status": trial.status, **_measures(trial), "message": trial.message}
            for trial in self.trials
        ]

    def plot(self) -> "Figure":
        """A bar for each trial: its time, fastest first, or on the emulator each efficiency count."""
        from matplotlib.figure import Figure

        shown = sorted(self.trials, key=lambda trial: (trial.status != "ok", trial.seconds or 0.0))[
            :MOST_BARS
        ]
        measures, best = self._measure_names() or [""], self.best
        figure = Figure(figsize=(4 + 3 * len(measures), 1.2 + 0.25 * len(shown)), layout="constrained")
        panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, measure in zip(panels, measures, strict=True):
            values = [_measures(trial).get(measure, 0.0) for trial in shown]
            bars = axes.barh(
                range(len(shown)), values, color=["C1" if trial is best else "C0" for trial in shown]
            )
            labels = [_cell(_measures(trial).get(measure, trial.status)) for trial in shown]
            axes.bar_label(bars, labels, padding=3, fontsize="small")
            axes.set(xlabel=measure, xlim=(0, 1.25 * max(values, default=0) or 1))
        panels[0].set_yticks(range(len(shown)), [trial.label for trial in shown], parse_math=False)
        panels[0].invert_yaxis()
        if len(shown) < len(self.trials):
            figure.suptitle(f"The first {len(shown)} of {len(self.trials):,} trials")
        return figure

    def _measure_names(self) -> list[str]:
        return list(dict.fromkeys(name for trial in self.trials for name in _measures(trial)))

    def _cells(self) -> list[list[str]]:
        header = [*(self.trials[0].attrs if self.trials else ()), "status", *self._measure_names(), "message"]
        return [header, *([_cell(row.get(name, "")) for name in header] for row in self.table())]

    def _conclusion(self) -> str:
        passed = sum(trial.status == "ok" for trial in self.trials)
        sentences = [f"{passed:,} of {counted(len(self.trials), 'configuration')} passed.", *self.caveats]
        if self.untried:
            sentences.append(f"Interrupted with {self.untried:,} left.")
        if not self.is_compared:
            sentences.append("With no reference their values were not compared, so none is called best.")
        elif self.best:
            sentences.append(f"Fastest: {self.best.label}.")
        elif passed:
            sentences.append('The emulator says nothing of time: sweep a run with backend="cuda" for that.')
        return " ".join(sentences)

    def __str__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return printable("\n".join([*lines, self._conclusion()]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag} style='text-align: left'>{html.escape(cell)}</{tag}>" for cell in row)
            for place, row in enumerate(self._cells())
            for tag in ["td" if place else "th"]
        )
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table><p>{html.escape(self._conclusion())}</p>"


def _measures(trial: Trial) -> dict[str, float]:
    return dict(trial.counts) if trial.seconds is None else {"microseconds": trial.seconds * 1e6}


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return textwrap.shorten(str(value).partition("\n")[0], 100, placeholder=" ...")
