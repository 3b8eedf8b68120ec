"""What a run has to say: findings are errors, hints are advice."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from kbench.core.terminal import printable

Dim3: TypeAlias = tuple[int, int, int]

Kind: TypeAlias = Literal[
    "out-of-bounds",
    "misaligned",
    "uninitialized",
    "race",
    "sync",
    "hang",
    "assert",
    "crash",
    "unwritten",
    "nonfinite",
    "mismatch",
]
COMPARISON_KINDS: tuple[Kind, ...] = ("unwritten", "nonfinite", "mismatch")
"""Those that come of looking at the outputs, in the order in which they are listed."""
STOPPING_KINDS: tuple[Kind, ...] = ("hang", "crash", "assert")
"""After one of these, a launch does not run to its end."""

# A wrong element is blamed on a finding by that finding's position, or else gets one of these.
INDEPENDENT = -1
"""It depends on no fault."""
SOME_CAUSE = -2
"""It depends on a fault, but the findings were not told apart."""


@dataclass(frozen=True, slots=True)
class Origin:
    """A line of someone's source, counted from 1."""

    file: str
    line: int

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}")


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause of error, however many times it happened."""

    kind: Kind
    message: str
    file: str | None = None
    line: int | None = None
    """The innermost frame in the user's own file."""
    block: Dim3 | None = None
    thread: Dim3 | None = None
    """The first thread in which it happened."""
    count: int = 1
    related: tuple[Origin, ...] = ()
    """Other lines that take part, such as the second access of a race."""
    launch: int | None = None
    """The number of the launch that `block` and `thread` belong to, where it is known."""

    def continued(self, sentence: str) -> "Finding":
        """With one more sentence, before the lines of source that the message may quote."""
        head, newline, rest = self.message.partition("\n")
        return replace(self, message=f"{head.rstrip('.')}. {sentence}{newline}{rest}")

    def __str__(self) -> str:
        return printable(f"{self.kind}: {self.message}")


@dataclass(frozen=True, slots=True)
class Hint:
    """Advice that does not make a run fail."""

    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return printable(self.message)
