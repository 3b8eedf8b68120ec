"""Proves that a loop is endless, long before its block has used up its budget of instructions."""

import ctypes
from collections import Counter, defaultdict
from collections.abc import Hashable

from kbench.core.faults import Space
from kbench.emulator.device.launch import SLOT_BYTES, LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.lowering.loop_exits import ExitSlice, exit_slice
from kbench.emulator.lowering.pointers import Variable
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.structs import Block, Machine, Warp

FIRST_LOOK = 1 << 21
"""A block is first looked at after this many instructions, and again each time that they double."""

_MOST_PASSES = 80
"""How many passes of one loop are compared, which is enough for a 64-bit counter to be shifted to zero."""


class LoopWatcher:
    """Has the machine stop at one warp's backward branches, and compares what decides the loop's exits."""

    def __init__(self, loaded: LoadedLaunch) -> None:
        self._loaded = loaded
        self._next_look: dict[int, int] = defaultdict(lambda: FIRST_LOOK)
        self._seen: set[Hashable] = set()
        self._passes: Counter[int] = Counter()

    def look_if_due(self, machine: Machine) -> None:
        block = Block.at(machine.block)
        if block.work >= FIRST_LOOK and block.work >= self._next_look[block.index]:
            self._next_look[block.index] = 2 * block.work
            self._seen.clear()
            self._passes.clear()
            machine.watched_warp, machine.watched_rank = ctypes.addressof(Warp.at(machine.warp)), 0

    def at_back_edge(self, machine: Machine, sites: Sites) -> None:
        """Ends the block's budget if the warp is where it was before. The machine then reports the hang."""
        block, warp, site = Block.at(machine.block), Warp.at(machine.warp), machine.status_site
        deciding = exit_slice(self._loaded.program, tuple(sites.pcs(site)))
        self._passes[site] += 1
        if deciding is None or self._passes[site] > _MOST_PASSES or not self._is_closed(deciding):
            machine.watched_rank += 1  # From now on, only the loops round this one are watched.
        elif machine.status_lanes == warp.live or not deciding.mixes_lanes:
            state = block.index, site, machine.status_lanes, self._values(deciding, warp)
            if state in self._seen:
                block.budget, block.is_endless, machine.watched_warp = block.work, True, 0
            self._seen.add(state)

    def _is_closed(self, deciding: ExitSlice) -> bool:
        """Whether no other thread can change the memory that the loop's exits depend on."""
        targets, loaded = deciding.other_memory, self._loaded
        is_shared = any(isinstance(target, Variable) and target.space == Space.SHARED for target in targets)
        return not is_shared and loaded.memory.reach.regions(loaded.number, targets).isdisjoint(
            loaded.written
        )

    def _values(self, deciding: ExitSlice, warp: Warp) -> bytes:
        pieces = [
            (warp.registers + register.number // 2 * SLOT_BYTES, SLOT_BYTES << register.wide)
            for register in deciding.registers
        ]
        extents = self._loaded.program.layout.extents[Space.LOCAL]
        for extent in (extents[number] for number in deciding.local_regions):
            start = Arena.at(warp.local).data + extent.base
            pieces += [(start + lane * extent.lane_stride, extent.size) for lane in range(32)]
        return b"".join(ctypes.string_at(*piece) for piece in pieces)
