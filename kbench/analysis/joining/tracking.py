"""Follows one allocation through a job that is being joined.

The log of a program has no data, and may miss what the host wrote. But each launch has recorded the bytes
that it found and left. Whatever differs from one launch to the next is copied in, so each finds its own.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kbench.core.arithmetic import rounded_up
from kbench.core.job import Allocate, Command, Copy, View
from kbench.core.memory import Buffer, Bytes, Rows, reserved
from kbench.core.sources import Source

_WORD = 8
_OVERLAP_EFFORT = 1000


@dataclass(eq=False, slots=True)
class Arrival:
    """The place in the log of a write that is not followed. The next launch shows its bytes."""

    source: Source
    copy: Copy | None = None


@dataclass(eq=False)
class Tracked:
    """It becomes one buffer of the job, and the `buffer` of all its views is that one's number."""

    number: int
    size: int = 0
    first: Buffer | None = None
    """As it was first seen."""
    given: list[tuple[View, NDArray[Any]]] = field(default_factory=list)
    """What some of it held before anything ran."""
    is_used: bool = False
    """What it has held so far matters: it is an input, or a launch of the job has had it."""
    _seen: Buffer | None = None
    _results: list[tuple[View, NDArray[Any]]] = field(default_factory=list)
    """What the launch that saw it last wrote."""
    _copied: list[View] = field(default_factory=list)
    _arrivals: list[tuple[Arrival, bool]] = field(default_factory=list)
    """These two are of the operations since. Each arrival has whether the buffer was used by then."""

    def written_by_launch(self, view: View, values: NDArray[Any]) -> None:
        self._results.append((view, values))

    def written_by_copy(self, view: View) -> None:
        self.size, self.is_used = max(self.size, view.span.stop), True
        self._copied.append(view)
        self._arrivals = [each for each in self._arrivals if not _covers(view, each[0].source.view)]

    def written_by_other(self, arrival: Arrival) -> None:
        self.size = max(self.size, arrival.source.view.span.stop)
        self._arrivals.append((arrival, self.is_used))

    def source_of(self, view: View) -> Source | None:
        """The last write to some of `view` that is not followed, and whose bytes no launch has seen yet."""
        sources = (arrival.source for arrival, _ in reversed(self._arrivals))
        return next((source for source in sources if _overlap(source.view, view)), None)

    def knows(self, view: View) -> bool:
        """Whether the emulator will have the right values in `view` at this point."""
        if self.source_of(view):
            return False
        if self._seen is not None:
            return True
        known = np.zeros(max(self.size, view.span.stop), np.bool_)
        for each in (*self._copied, *(each for each, _ in self.given)):
            _bytes(each).of(known)[...] = True
        return bool(_bytes(view).of(known).all())

    def as_it_would_be(self, arrays: list[tuple[View, NDArray[Any]]]) -> Buffer:
        """What a launch would see if it came now, given what some arrays hold."""
        size = max([self.size, *(view.span.stop for view, _ in arrays)])
        base = self._seen or Buffer(size, None, allows_any_offset=True)
        return replace(base, contents=_overlaid(base, [*self._results, *arrays]), undefined=None, sparse=None)

    def see(self, buffer: Buffer, position: int) -> Arrival | None:
        """Take in what a launch found. Gives the bytes that changed with no operation to account for it."""
        contents = _contents(buffer)
        for arrival, was_used in self._arrivals:
            if was_used:
                arrival.copy = self._copy(arrival.source.view, contents)
        changed = self._changed(contents)
        self.first, self._seen, self.size = self.first or buffer, buffer, buffer.size
        self._results, self._copied, self._arrivals = [], [], []
        if changed is None:
            return None
        return Arrival(Source("the host", None, changed, position), self._copy(changed, contents))

    def upload(self) -> list[Command]:
        first = self.first or Buffer(self.size, None, allows_any_offset=True)
        if self.given or first.contents is None:
            first = replace(first, contents=_overlaid(first, self.given), sparse=None)
        return [Allocate(first.size, first.skew), Copy(self.number, first)]

    def _changed(self, contents: Bytes) -> View | None:
        if self._seen is None or (contents is self._seen.contents and not self._results):
            return None
        differs = _overlaid(self._seen, self._results) != contents
        for view in (*self._copied, *(arrival.source.view for arrival, _ in self._arrivals)):
            _bytes(view).of(differs)[...] = False
        if not differs.any():
            return None
        start = int(differs.argmax()) // _WORD * _WORD
        stop = min(rounded_up(differs.size - int(differs[::-1].argmax()), _WORD), differs.size)
        return View("", self.number, start, np.dtype(np.uint8), (stop - start,), (1,))

    def _copy(self, view: View, contents: Bytes) -> Copy:
        rows, span = _bytes(view), view.span
        part = Buffer(len(span), contents[span.start : span.stop], sparse=(replace(rows, offset=0),))
        return Copy(self.number, part, span.start)


def _contents(buffer: Buffer) -> Bytes:
    return reserved(buffer.size, np.uint8) if buffer.contents is None else buffer.contents


def _overlaid(buffer: Buffer, arrays: list[tuple[View, NDArray[Any]]]) -> Bytes:
    contents = np.array(_contents(buffer))
    for view, values in arrays:
        view.of(contents)[...] = values
    contents.flags.writeable = False
    return contents


def _bytes(view: View) -> Rows:
    axes, row_size = view.rows
    shape, strides = (*(extent for _, extent in axes), row_size), (*(stride for stride, _ in axes), 1)
    return Rows(view.span.start, shape, strides)


def _covers(view: View, other: View) -> bool:
    return not view.rows[0] and view.span.start <= other.span.start and other.span.stop <= view.span.stop


def _overlap(one: View, other: View) -> bool:
    addresses = as_strided(np.zeros(1, np.uint8), (max(one.span.stop, other.span.stop),), (1,))  # Never read.
    first, second = (
        as_strided(addresses[rows.offset :], rows.shape, rows.strides) for rows in map(_bytes, (one, other))
    )
    return np.may_share_memory(first, second, _OVERLAP_EFFORT)  # type: ignore[arg-type]
