"""What the search for the line of a fault has found."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Origin
from kbench.core.terminal import printable
from kbench.core.wording import counted

_WIDTH = 110


@dataclass(frozen=True, slots=True)
class Clue:
    """Evidence against one line."""

    origin: Origin
    sentence: str
    weight: float
    """From 0 to 1: about how often such a clue points at the line that is at fault."""
    is_from_edit: bool = False


@dataclass(frozen=True, slots=True)
class Suspect:
    file: str
    line: int
    evidence: str
    text: str = ""
    """That line of the source."""
    is_guess: bool = True
    """No edit of this line is known to make the run pass."""


@dataclass(frozen=True, slots=True)
class Repair:
    """An edit that makes the run pass. It need not be what the author meant."""

    file: str
    line: int
    diff: str
    source: str
    """The whole new text, as `kb.rerun(run, source=...)` takes it."""
    tried: str
    """The inputs on which it passed."""


@dataclass(frozen=True, slots=True, eq=False)
class InputUse:
    """The elements of an input that the reference needs for a wrong element, and that the kernel used."""

    name: str
    element: str
    """The wrong element of the output, such as `y[1, 5]`."""
    needed: NDArray[np.bool_] | None
    """None if the reference could not be asked."""
    used: NDArray[np.bool_]
    """Both have the input's shape."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Located:
    kernel: str
    suspects: tuple[Suspect, ...] = ()
    repairs: tuple[Repair, ...] = ()
    inputs: tuple[InputUse, ...] = ()
    """Those in which the reference and the kernel differ come first."""
    edits_tried: int = 0
    unchecked: tuple[str, ...] = ()
    """What could not be tried, or was left for want of time."""

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def __repr__(self) -> str:
        found = f"{counted(len(self.suspects), 'suspect')}, {counted(len(self.repairs), 'repair')}"
        return printable(f"<Located in {self.kernel}: {found}>")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _lines(self) -> Iterator[str]:
        tried = f"{self.kernel}: tried {counted(self.edits_tried, 'edit')}"
        if self.repairs:
            yield f"{tried}."
        else:
            yield f"{tried}, and none makes it pass.{' No line stands out.' * (not self.suspects)}"
        for suspect in self.suspects:
            yield _wrapped(
                f"{suspect.file}:{suspect.line}{' (a guess)' * suspect.is_guess}: {suspect.evidence}"
            )
            if suspect.text:
                yield f"    {suspect.line} | {textwrap.shorten(suspect.text, 200)}"
        for position, repair in enumerate(self.repairs):
            yield _wrapped(f"This edit {'also ' * bool(position)}makes it pass, {repair.tried}:")
            yield textwrap.indent(repair.diff.rstrip("\n"), "    ")
        yield from (_wrapped(f"not checked: {sentence}") for sentence in self.unchecked)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ")
