"""Records the histories of some elements, by two replays of the blocks behind them.

The first is traced, and the trace gives the dynamic slice. The second makes nodes for that slice alone.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from kbench.core.job import Job, Progress, View
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.device.emulation import Emulation, Schedule
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.state.structs import Machine, Status
from kbench.replay.history.history import History
from kbench.replay.history.replays.events import Timeline, observe
from kbench.replay.history.replays.record import Record
from kbench.replay.history.replays.slicing import Span, Trace
from kbench.replay.observers import attach
from kbench.replay.survey import SECONDS_PER_INSTRUCTION, Survey, take_survey

WHOLE_HISTORY_BYTES = 24 << 20
"""A history of this size keeps every step. Of a larger one, at least this much of the end does."""

Element = tuple[int, View, tuple[int, ...]]
"""The number of an output, its view or that of one member of its records, and an index."""

_SECONDS_PER_BYTE = 3e-9
_UNUSED_TRACES: WeakKeyDictionary[Survey, Trace] = WeakKeyDictionary()


class Recording(NamedTuple):
    history: History | None
    roots: NDArray[np.uint32]
    """For each element, the node that stored it, or 0 where no single node did."""
    seconds: float
    """About what it cost, from counts, so that the same recording always costs the same."""


def take_traced_survey(job: Job, progress: Progress | None, schedule: Schedule) -> Survey:
    """A survey that is taken in order to record a history, and so also serves as its first replay."""
    trace = Trace()
    survey = take_survey(job, progress, schedule, observer=_Replay(trace))
    if survey.completed:  # A replay of a hang stops sooner than its survey did.
        _UNUSED_TRACES[survey] = trace
    return survey


def record_history(
    survey: Survey, output: int, view: View, index: tuple[int, ...], progress: Progress | None
) -> History | None:
    """None if nothing wrote the element."""
    return record_together(survey, [(output, view, index)], progress).history


def record_together(
    survey: Survey, elements: Sequence[Element], progress: Progress | None, limit: int | None = None
) -> Recording:
    """Several elements share the two replays, and one history."""
    limit = WHOLE_HISTORY_BYTES if limit is None else limit
    spans = [_span(survey, view, index) for _, view, index in elements]
    if not (schedule := survey.blocks_behind([(output, index) for output, _, index in elements])):
        return Recording(None, np.zeros(len(spans), np.uint32), 0.0)

    def stretch(start: float, end: float) -> Progress:
        return lambda share: progress(start + share * (end - start)) if progress else None

    if trace := _UNUSED_TRACES.pop(survey, None):
        schedule = survey.schedule
    else:
        trace = Trace()
        survey.replay(schedule, _Replay(trace), stretch(0, 0.4))
    found = trace.slice(survey.job, survey.first_buffer, spans, limit, stretch(0.4, 0.5))
    record = Record(found, limit, transparent=not survey.faults)
    second = survey.replay(schedule, _Replay(record), stretch(0.5, 1))
    seconds = 2 * second.instructions * SECONDS_PER_INSTRUCTION + found.size * _SECONDS_PER_BYTE
    return Recording(*record.history(second.sites, spans), seconds)


def _span(survey: Survey, view: View, index: tuple[int, ...]) -> Span:
    return Span(survey.first_buffer + view.buffer, view.offset_of(index), view.dtype.itemsize)


class _Follower(Protocol):
    timeline: Timeline

    def begin(self, loaded: LoadedLaunch, machine: Machine) -> None: ...

    def after_slice(self, machine: Machine) -> None: ...


class _Replay:
    def __init__(self, follower: _Follower) -> None:
        self._follower, self._keeper = follower, Keeper()

    def begin(self, emulation: Emulation) -> None:
        self._follower.begin(emulation.launches[-1], emulation.machine)
        attach(emulation.machine, self._keeper, observe, self._follower.timeline)

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        self._follower.after_slice(emulation.machine)
        return False
