"""Marks the bytes of global and shared memory that some threads of one block read and write, or stray to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.findings import Origin
from kbench.core.job import View
from kbench.core.memory import PAGE_SHIFT, reserved
from kbench.core.wording import counted
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.machine.memory import access_size
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, at
from kbench.emulator.native.primitives import fill_bytes, lowest_bit, set_bits
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.regions import region_index
from kbench.emulator.state.structs import Machine, PerLane
from kbench.replay.counting import CountingState
from kbench.replay.naming import spot
from kbench.replay.numbers import touched_elements
from kbench.replay.observers import (
    OneBlock,
    addressing_lanes,
    in_first_window,
    is_instruction,
    region_holding,
)
from kbench.replay.shared_use import SharedUse, WorstRequest, array_name, note_request, shared_use


class _Marks(Struct):
    read: int
    written: int
    pages: Array[Byte]
    stores: Array[int]
    """By thread."""


class _Strays(Struct):
    """The reads, or the writes, that were outside one region or its views."""

    count: int
    lowest: int
    highest: int
    """Offsets of the first and the last byte."""
    site: int


class _State(Struct):
    strays: Array[_Strays]
    """Two for addresses that are near no region, and then two for each region."""
    regions: Array[_Marks]
    instructions: Array[int]
    requests: Array[WorstRequest]
    scratch: Array[CountingState]
    chosen: PerLane
    """For each warp, its lanes."""


@dataclass(frozen=True, slots=True)
class Stray:
    """The reads, or the writes, that missed the elements of one array."""

    array: str
    words: str
    origin: Origin
    """That of the first."""
    is_before: bool
    is_after: bool
    """With neither, they fell into the gaps of a slice."""

    def __str__(self) -> str:
        return self.words


@native
def mark(m: Machine, op: Op, active: int, site: int) -> None:
    state = at(_State, m.observer_state)
    lanes = active & state.chosen[m.warp.index]
    if not lanes or site == CONVERGED or not is_instruction(op):
        return
    for lane in set_bits(lanes):
        state.instructions[32 * m.warp.index + lane] += not op.flags & Flag.BUILT_IN
    if op.kind not in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        return
    size = access_size(op)
    active = addressing_lanes(m, op, active)
    for lane in set_bits(lanes & active):
        index = region_holding(m, op, m.addresses[lane], size)
        if index == NO_REGION:
            _note_stray(m, op, state, m.addresses[lane], size, site)
        elif state.regions[index].read:
            offset = m.addresses[lane] - m.regions[index].start
            state.regions[index].pages[offset >> PAGE_SHIFT] = True
            state.regions[index].pages[(offset + size - 1) >> PAGE_SHIFT] = True
            if op.kind != Kind.STORE:
                fill_bytes(state.regions[index].read + offset, 1, size)
            if op.kind != Kind.LOAD:
                fill_bytes(state.regions[index].written + offset, 1, size)
                state.regions[index].stores[32 * m.warp.index + lane] += 1
    while active and not op.flags & (Flag.BUILT_IN | Flag.ENGINE):
        group = in_first_window(m, active)
        active &= ~group
        address = m.addresses[lowest_bit(group)]
        index = region_index(m, address)
        if group & lanes and address >> SPACE_SHIFT == Space.SHARED and index != NO_REGION:
            note_request(m, op, group, site, state.requests[index], state.scratch[0])


@inlined
def _note_stray(m: Machine, op: Op, state: _State, address: int, size: int, site: int) -> None:
    index = region_index(m, address)
    offset = address if index == NO_REGION else address - m.regions[index].start
    strays = state.strays[2 * (index - NO_REGION) + (op.kind != Kind.LOAD)]
    if not strays.count:
        strays.lowest = offset
        strays.highest = offset
        strays.site = site
    strays.count += 1
    strays.lowest = min(strays.lowest, offset)
    strays.highest = max(strays.highest, offset + size - 1)


class Footprints(OneBlock):
    def __init__(self, block: int, threads: range) -> None:
        super().__init__(block)
        self._threads = threads

    def prepare(self, loaded: LoadedLaunch) -> tuple[Callable[..., Any], Struct]:
        self._loaded, areas = loaded, loaded.areas
        self._buffers = {
            loaded.buffer_of(area): index
            for index, area in enumerate(areas)
            if area.space == Space.GLOBAL and area.extent is None
        }
        self._shared = [index for index, area in enumerate(areas) if area.space == Space.SHARED and area.size]
        sizes = {index: loaded.memory.job.buffers[buffer].size for buffer, index in self._buffers.items()}
        sizes |= {index: areas[index].size for index in self._shared}
        self._marks = {index: reserved(2 * size, np.uint8).reshape(2, size) for index, size in sizes.items()}
        """By region, a row of the bytes read and a row of those written."""
        self._pages = {index: np.zeros((size >> PAGE_SHIFT) + 1, np.bool_) for index, size in sizes.items()}
        self._stores = np.zeros((len(areas), loaded.threads), np.int64)
        self.instructions = np.zeros(loaded.threads, np.int64)
        self._strays = np.zeros(2 * (len(areas) + 1), np.dtype(_Strays))
        self._requests = np.zeros(len(areas), np.dtype(WorstRequest))
        regions = np.zeros(len(areas), np.dtype(_Marks))
        for index in sizes:
            rows = *self._marks[index], self._pages[index], self._stores[index]
            regions[index] = tuple(row.ctypes.data for row in rows)
        tables = self._strays, regions, self.instructions, self._requests, CountingState()
        state = _State(*map(self.keeper.pin, tables))
        for thread in self._threads:
            state.chosen[thread // 32] |= 1 << thread % 32
        return mark, state

    def elements(self, view: View, are_written: bool) -> NDArray[np.intp]:
        """The sorted flat indices of those that the threads read, or wrote."""
        index = self._buffers[view.buffer]
        return touched_elements(view, self._marks[index][int(are_written)], self._pages[index])

    def stores(self, view: View) -> NDArray[np.int64]:
        """For each thread of the block, how often it wrote to the view's buffer."""
        return np.asarray(self._stores[self._buffers[view.buffer]])

    def shared(self, sites: Sites) -> Iterator[SharedUse]:
        """The block's own arrays, and those of its cluster's other blocks that the threads touched."""
        for index in self._shared:
            area, marks = self._loaded.areas[index], self._marks[index]
            if marks.any() or (area.rank is None and area.extent and area.extent.type):
                yield shared_use(self._loaded, sites, area, marks, self._requests[index])

    def strays(self, sites: Sites) -> Iterator[Stray]:
        """Their words are such as `8 reads from x[0, 24] to x[0, 31]`."""
        loaded = self._loaded
        for row in np.flatnonzero(self._strays["count"]).tolist():
            count, lowest, highest, site = self._strays[row].item()
            accesses, origin = counted(count, "write" if row % 2 else "read"), sites.origin(site)
            if row < 2:
                yield Stray(
                    "no array", f"{accesses} at the address {lowest % 2**64:#x}", origin, False, False
                )
                continue
            area = loaded.areas[row // 2 - 1]
            spots = [spot(loaded, area, offset, sites.pcs(site)) for offset in (lowest, highest)]
            first, last = (each.element + " (before the array)" * each.is_before for each in spots)
            where = f"at {first}" if first == last else f"from {first} to {last}"
            span = spots[0].view.span if spots[0].view else range(area.size)
            name = array_name(loaded, area) if area.extent else spots[0].array
            yield Stray(name, f"{accesses} {where}", origin, lowest < span.start, highest >= span.stop)
