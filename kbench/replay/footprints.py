"""Marks the bytes of global memory that some threads of one block read and write, or stray to."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.job import View
from kbench.core.memory import PAGE_SHIFT, reserved
from kbench.core.summary import counted
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.machine.memory import access_size
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, at
from kbench.emulator.native.primitives import fill_bytes, set_bits
from kbench.emulator.state.code import Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.regions import region_index
from kbench.emulator.state.structs import Machine, PerLane
from kbench.replay.naming import spot
from kbench.replay.numbers import touched_elements
from kbench.replay.observers import (
    OneBlock,
    addressing_lanes,
    is_instruction,
    region_holding,
)


class _Marks(Struct):
    read: int
    written: int
    pages: Array[Byte]


class _Strays(Struct):
    """The reads, or the writes, that were outside the views of one buffer."""

    count: int
    lowest: int
    highest: int
    """Offsets of the first and the last byte."""
    site: int


class _State(Struct):
    strays: Array[_Strays]
    """Two for each region."""
    regions: Array[_Marks]
    instructions: Array[int]
    chosen: PerLane
    """For each warp, its lanes."""


@native
def mark(m: Machine, op: Op, lanes: int, site: int) -> None:
    state = at(_State, m.observer_state)
    lanes &= state.chosen[m.warp.index]
    if not lanes or site == CONVERGED or not is_instruction(op):
        return
    for lane in set_bits(lanes):
        state.instructions[32 * m.warp.index + lane] += not op.flags & Flag.BUILT_IN
    if op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        size = access_size(op)
        for lane in set_bits(addressing_lanes(m, op, lanes)):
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


@inlined
def _note_stray(m: Machine, op: Op, state: _State, address: int, size: int, site: int) -> None:
    index = region_index(m, address)
    if index == NO_REGION or not m.regions[index].views:
        return
    offset = address - m.regions[index].start
    strays = state.strays[2 * index + (op.kind != Kind.LOAD)]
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
        buffers = loaded.memory.job.buffers
        self._marks = [reserved(2 * b.size, np.uint8).reshape(2, b.size) for b in buffers]
        """For each buffer, a row of the bytes read and a row of those written."""
        self._pages = [np.zeros((b.size >> PAGE_SHIFT) + 1, np.bool_) for b in buffers]
        self.instructions = np.zeros(loaded.threads, np.int64)
        regions = np.zeros(len(loaded.areas), np.dtype(_Marks))
        for index, area in enumerate(loaded.areas):
            if area.space == Space.GLOBAL and area.extent is None:
                buffer = area.number - loaded.memory.first_buffer
                regions[index] = tuple(row.ctypes.data for row in (*self._marks[buffer], self._pages[buffer]))
        self._loaded, self._strays = loaded, np.zeros(2 * len(loaded.areas), np.dtype(_Strays))
        state = _State(self._strays.ctypes.data, self.keeper.pin(regions), self.instructions.ctypes.data)
        for thread in self._threads:
            state.chosen[thread // 32] |= 1 << thread % 32
        return mark, state

    def elements(self, view: View, are_written: bool) -> NDArray[np.intp]:
        """The sorted flat indices of those that the threads read, or wrote."""
        marks, pages = self._marks[view.buffer][int(are_written)], self._pages[view.buffer]
        return touched_elements(view, marks, pages)

    def in_gaps(self, sites: Sites) -> Iterator[str]:
        """Such as `8 reads from x[0, 24] to x[0, 31]`, for each view that the threads strayed from."""
        loaded = self._loaded
        for row in np.flatnonzero(self._strays["count"]).tolist():
            count, *offsets, site = self._strays[row].item()
            spots = [spot(loaded, loaded.areas[row // 2], offset, sites.pcs(site)) for offset in offsets]
            first, last = (each.element + " (before the array)" * each.is_before for each in spots)
            where = f"at {first}" if first == last else f"from {first} to {last}"
            yield f"{counted(count, 'write' if row % 2 else 'read')} {where}"
