"""The first replay, which traces the blocks behind some elements, and the slice found in its trace."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kbench.core.faults import Space
from kbench.core.job import Copy, Job, Progress
from kbench.core.memory import PAGE, Bytes, Rows, reserved
from kbench.core.portions import Portion
from kbench.emulator.device.arenas import Keeper, dtype_of
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.state.structs import Machine
from kbench.replay.history.inputs import portion_of
from kbench.replay.history.recipes import recipes_for
from kbench.replay.history.replays.copies import copied_rows, copies_between
from kbench.replay.history.replays.events import SLOTS_PER_WARP, Muting, Timeline
from kbench.replay.history.replays.journal import StoredJournal
from kbench.replay.history.replays.liveness import INGREDIENT, STEERS, LiveBlock, LiveWarp, Slicer, Window
from kbench.replay.history.replays.slicer import slice_back_to
from kbench.replay.history.replays.tracer import Tracer, trace, trace_swaps
from kbench.replay.observers import compiled, native_address

_ROOM_FOR_SLOTS = 1 << 34
_EVENTS_AT_ONCE = 1 << 16


class Span(NamedTuple):
    """Some bytes of a region of global memory."""

    number: int
    offset: int
    size: int


class Slots:
    """The slots of all events, which last from the first replay to the end of the second."""

    def __init__(self) -> None:
        self._table = reserved(32 * SLOTS_PER_WARP, np.int64)
        self._room = reserved(_ROOM_FOR_SLOTS, np.uint8)

    def timeline(self, state: Any, on_event: Callable[..., Any], on_results: Callable[..., Any]) -> Timeline:
        timeline = Timeline(slots=self._table.ctypes.data, free=self._room.ctypes.data)
        timeline.on_event, timeline.on_results = (
            native_address(on_event),
            native_address(on_results),
        )
        timeline.state = ctypes.addressof(state)
        state.timeline = ctypes.addressof(timeline)
        return timeline


def begin_launch(timeline: Timeline, loaded: LoadedLaunch, machine: Machine, keeper: Keeper) -> None:
    recipes = recipes_for(loaded.program)
    keeper.keep(recipes)
    timeline.recipes = keeper.pin(recipes.table)
    timeline.mutings = keeper.pin(reserved(machine.resident_limit, dtype_of(Muting)))


@dataclass(slots=True)
class _TracedLaunch:
    loaded: LoadedLaunch
    start: int
    residents: int = 1


@dataclass(frozen=True, slots=True, eq=False)
class Slice:
    slots: Slots
    plan: StoredJournal
    """Undoing it, as time goes forwards, gives each slot the lanes and bytes that are in the slice."""
    end: int
    """The time of the last event."""
    whole_from: int
    size: int
    """The bytes that its history would take if nothing were condensed."""
    stored: frozenset[int]
    """The numbers of the global regions to which it stores."""
    ingredients: tuple[Portion, ...]
    steering: tuple[Portion, ...]


class Trace:
    """Attach `events.observe` with `timeline` as its state. Call `begin` before each launch."""

    def __init__(self) -> None:
        self._slots, self._journal, self._keeper = Slots(), StoredJournal(), Keeper()
        self._tracer = Tracer(journal=self._journal.address)
        self.timeline = self._slots.timeline(self._tracer, trace, trace_swaps)
        self._launches: list[_TracedLaunch] = []

    def begin(self, loaded: LoadedLaunch, machine: Machine) -> None:
        self._launches.append(_TracedLaunch(loaded, self.timeline.time))
        begin_launch(self.timeline, loaded, machine, self._keeper)

    def after_slice(self, machine: Machine) -> None:
        self._launches[-1].residents = machine.resident_count
        self._journal.balance()

    def slice(
        self, job: Job, first_buffer: int, spans: Sequence[Span], limit: int, progress: Progress
    ) -> Slice:
        """What some bytes depend on at the end of the trace, which this uses up."""
        plan, end = StoredJournal(), self.timeline.time
        slicer = Slicer(ctypes.addressof(self._tracer), plan.address, time=end, limit=limit)
        areas = [area for area in self._launches[-1].loaded.areas if area.space == Space.GLOBAL]
        live = {area.number: _LiveMemory(area.size) for area in areas}
        for span in spans:
            live[span.number].flags[span.offset : span.offset + span.size] = INGREDIENT
        stored, later = set[int](), len(job.launches)
        for launch in reversed(self._launches):
            for copy in copies_between(job, launch.loaded.number, later):
                live[first_buffer + copy.buffer].end_at(copy)
            keeper, later = Keeper(), launch.loaded.number
            windows = _lay_out(slicer, launch, live, keeper)
            while slicer.time > launch.start:
                compiled(slice_back_to)(
                    ctypes.addressof(slicer), max(launch.start, slicer.time - _EVENTS_AT_ONCE)
                )
                self._journal.balance()
                plan.balance()
                progress(1 - slicer.time / end)
            pairs = zip(launch.loaded.areas, windows["is_stored"].tolist(), strict=True)
            stored |= {area.number for area, is_stored in pairs if is_stored and area.space == Space.GLOBAL}
        self._journal.close()
        for memory in live.values():
            memory.add_copied()

        def portions(flag: int) -> tuple[Portion, ...]:
            # An op's result may lie where one of its inputs did.
            inputs = {view.buffer for view in job.views if view not in job.made}
            shown = (view for view in job.views if view not in job.made or view.buffer not in inputs)
            given = (view for view in shown if job.buffers[view.buffer].contents is not None)
            memories = ((view, live[first_buffer + view.buffer]) for view in given)
            return tuple(filter(None, (portion_of(view, m.flags, m.pages, flag) for view, m in memories)))

        whole_from = slicer.whole_from if slicer.size > limit else 0
        return Slice(
            self._slots,
            plan,
            end,
            whole_from,
            slicer.size,
            frozenset(stored),
            *map(portions, (INGREDIENT, STEERS)),
        )


class _LiveMemory:
    def __init__(self, size: int) -> None:
        self.pages: Bytes = reserved(size // PAGE + 1, np.uint8)
        self.flags: Bytes = reserved(len(self.pages) * PAGE, np.uint8)
        self._copied: list[tuple[Rows, Bytes]] = []

    def end_at(self, copy: Copy) -> None:
        """No earlier store made the bytes that a copy from the host brought."""
        for rows in copied_rows(copy):
            if (flags := rows.of(self.flags)).any():
                self._copied.append((rows, flags.copy()))
                flags[...] = 0

    def add_copied(self) -> None:
        """Once the slice is complete, those bytes count among its inputs."""
        for rows, flags in self._copied:
            rows.of(self.flags)[...] |= flags


def _lay_out(slicer: Slicer, launch: _TracedLaunch, live: dict[int, _LiveMemory], keeper: Keeper) -> Any:
    """Give the slicer room for one launch's blocks, and its table of windows, which this returns."""
    loaded = launch.loaded
    windows = np.zeros(len(loaded.areas), dtype_of(Window))
    for index, area in enumerate(loaded.areas):
        placing = (area.extent.base, area.extent.lane_stride) if area.extent else (0, 0)
        memory = live[area.number] if area.space == Space.GLOBAL else None
        tables = (memory.flags.ctypes.data, memory.pages.ctypes.data) if memory else (0, 0)
        windows[index] = area.start, area.size, *placing, loaded.peer_number(area), *tables, False
    slicer.cluster_size = loaded.launch.cluster_size
    slicer.windows = keeper.pin(windows)
    for space in range(len(Space) + 1):
        slicer.first_window[space] = sum(area.space < space for area in loaded.areas)
    # A register has a mask of 8 bytes for each of its 4 bytes.
    slicer.local_start = ctypes.sizeof(LiveWarp) + 32 * loaded.program.register_slots
    slicer.warp_bytes = slicer.local_start + loaded.program.layout.local_size
    slicer.first_warp = ctypes.sizeof(LiveBlock) + loaded.shared_size
    slicer.block_bytes = slicer.first_warp + loaded.warps * slicer.warp_bytes
    slicer.blocks = keeper.pin(reserved(launch.residents * slicer.block_bytes, np.uint8))
    return windows
