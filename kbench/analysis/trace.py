"""One thread's view of a run: the lines that it ran, and its variables after each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.replays import launch_number, provenance_of
from kbench.core.findings import Origin
from kbench.core.grids import linear_id
from kbench.core.job import Progress
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.terminal import printable
from kbench.core.wording import counted
from kbench.replay.following import Follower
from kbench.replay.frames import Frames, Shown
from kbench.replay.numbers import brief

_ENDS_SHOWN = 20
_CHANGES_SHOWN = 16
"""One tensor copy may store thousands of elements."""


@dataclass(frozen=True, slots=True)
class Moment:
    """One line, as one thread ran it once."""

    file: str
    line: int
    text: str
    function: str
    depth: int
    """How many of the user's calls lead here."""
    origin: Origin | None
    """The line of Python behind a built kernel's line."""
    locals: Mapping[str, Shown]
    """After the line. It also has the elements of shared and global memory that this line stored."""
    changed: tuple[str, ...]

    def __str__(self) -> str:
        names = self.changed[:_CHANGES_SHOWN]
        values = (self.locals[name] for name in names)
        pairs = zip(names, (v if isinstance(v, str) else brief(v) for v in values), strict=True)
        changes = ", ".join(f"{name} = {value}" for name, value in pairs)
        changes += f", and {len(self.changed) - len(names):,} more" * (len(self.changed) > len(names))
        return printable(
            f"{self.line:4} | {'  ' * self.depth}{self.text}{f'    -> {changes}' if changes else ''}"
        )


class Trace(Sequence[Moment]):
    """Each moment is worked out when it is asked for."""

    def __init__(self, frames: Frames, truncated: bool, faulty_events: Sequence[int]) -> None:
        self.truncated = truncated
        """Whether the thread went on for longer than a trace can hold, or its block hung."""
        self._frames, self._starts = frames, frames.line_starts()
        steps = np.searchsorted(self._starts, faulty_events) - 1
        self.faulty_steps: tuple[int, ...] = tuple(dict.fromkeys(steps[steps >= 0].tolist()))
        """The first few in which the thread went out of bounds, or its warp met a new kind of fault."""

    def passes(self, line: Origin) -> NDArray[np.intp]:
        """The steps in which the thread ran a line."""
        return self._passes.get(line, np.zeros(0, np.intp))

    @cached_property
    def _passes(self) -> dict[Origin, NDArray[np.intp]]:
        return self._frames.origins(self._starts[:-1])

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: int) -> Moment: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Moment, ...]: ...

    def __getitem__(self, index: int | slice) -> Moment | tuple[Moment, ...]:
        chosen = range(len(self))[index]
        return tuple(map(self._moment, chosen)) if isinstance(chosen, range) else self._moment(chosen)

    def _moment(self, index: int) -> Moment:
        line = self._frames.line(*self._starts[index : index + 2].tolist())
        return Moment(line.origin.file, line.origin.line, *line[1:])

    def __str__(self) -> str:
        return printable("\n".join(self._lines()))

    def __repr__(self) -> str:
        return f"<Trace of {counted(len(self), 'line')}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _lines(self) -> Iterator[str]:
        yield from map(str, self[:_ENDS_SHOWN])
        if len(self) > 2 * _ENDS_SHOWN:
            yield f"     ... {counted(len(self) - 2 * _ENDS_SHOWN, 'more line')} ..."
        yield from map(str, self[max(_ENDS_SHOWN, len(self) - _ENDS_SHOWN) :])
        if self.truncated:
            yield "     ... and the thread goes on, past what a trace can hold"


def trace(
    run: Run,
    block: int | Sequence[int],
    thread: int | Sequence[int],
    launch: int = 0,
    *,
    progress: Progress | None = None,
) -> Trace:
    """The lines that one thread ran, in order. `block` and `thread` are (x, y, z) or linear ids."""
    require_run(run, "trace")
    launch, sizes = launch_number(run, launch)
    block = linear_id(block, sizes.grid, "block")
    follower = Follower(block, linear_id(thread, sizes.block, "thread"))
    with reporting(f"tracing {run.kernel.name}", progress) as report:
        survey = provenance_of(run, report).around_block(launch, block, report)
        emulation = survey.replay(survey.blocks_before(launch, block), follower, report)
    is_cut = follower.is_full or not emulation.completed
    return Trace(Frames(emulation, follower.events), is_cut, follower.faulty_events)
