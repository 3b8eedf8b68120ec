"""Where a history ends: the values in a joined job that none of its launches made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.core.findings import Origin
from kbench.core.view import View
from kbench.core.wording import enumerated


@dataclass(frozen=True, slots=True)
class Source:
    """A write by a library's op, by the host, or by a launch that the job leaves out."""

    name: str
    origin: Origin | None
    view: View
    position: int
    """How many of the job's launches came before it."""
    launches: tuple[int, ...] = ()
    """The numbers of the launches whose results it worked from, where they are known."""
    why: str = ""
    """For a launch, why it is left out, such as "is too far back to follow"."""
    is_final: bool = False
    """No launch of the job writes its buffer after it."""

    def __str__(self) -> str:
        return f"{self.name} at {self.origin}" if self.origin else self.name

    @property
    def in_full(self) -> str:
        """With what is known of the way before it."""
        if self.why:
            return f"{self}, which {self.why}"
        return f"{self}, which read the results of {listed(self.launches)}" if self.launches else str(self)


def listed(launches: Sequence[int]) -> str:
    """Such as `launches 0, 2 and 3`."""
    return f"{'launches' if launches[1:] else 'launch'} {enumerated(launches)}"


def source_at(sources: Sequence[Source], buffer: int, offset: int, position: float) -> Source | None:
    """The last of `sources` to write a byte before the launch at `position`."""
    earlier = (each for each in reversed(sources) if each.view.buffer == buffer and each.position <= position)
    return next((each for each in earlier if each.view.holds(offset)), None)


def source_of_element(sources: Sequence[Source], view: View, index: tuple[int, ...]) -> Source | None:
    """The last of `sources` to write an element. Unless that `is_final`, a launch may have done so since."""
    return source_at(sources, view.buffer, view.offset_of(index), math.inf)
