"""Counts, for each site, the lanes that work, the sectors of global memory and the bank conflicts."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.device import SECTOR_BYTES
from kbench.core.faults import Space
from kbench.core.findings import Origin
from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper, dtype_of
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.sites import Sites
from kbench.emulator.machine.memory import access_size
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, Word, address_of, at
from kbench.emulator.native.primitives import count_bits, fill_bytes, lowest_bit, set_bits
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Op
from kbench.emulator.state.structs import SITES, Machine, Status
from kbench.replay.observers import (
    addressing_lanes,
    attach,
    in_first_window,
    is_instruction,
)
from kbench.replay.variables import text_at

_VECTOR_BYTES = 16
BANKS = 32
BANK_BYTES = 4
_SET_SLOTS = 128
_MOST_THREADS = 1024


class Counts(Struct):
    instructions: int
    lanes: int
    global_requests: int
    sectors: int
    fewest_sectors: int
    """What the same bytes would take if they lay side by side, where that could be helped."""
    shared_requests: int
    bank_conflicts: int
    global_stores: int


class CountingState(Struct):
    sites: Array[Counts]
    most_requests: int
    """At each site, requests past this many are not looked into."""
    loads: Array[int]
    stores: Array[int]
    """Of global memory, by thread."""
    last_vector: int
    last_counts: int
    keys: Annotated[Array[int], _SET_SLOTS]
    is_taken: Annotated[Array[Byte], _SET_SLOTS]
    words_in_bank: Annotated[Array[Word], BANKS]


@native
def count(m: Machine, op: Op, lanes: int, site: int) -> None:
    """What a GPU's copy engine, tensor cores and texture unit do is no work of any lane."""
    if site == CONVERGED or not is_instruction(op) or op.flags & (Flag.BUILT_IN | Flag.ENGINE):
        return
    state = at(CountingState, m.observer_state)
    counts = state.sites[site]
    counts.instructions += 1
    counts.lanes += count_bits(lanes)
    if op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        _count_access(m, op, addressing_lanes(m, op, lanes), state, counts)


@native
def _count_access(m: Machine, op: Op, lanes: int, state: CountingState, counts: Counts) -> None:
    in_global = 0
    in_shared = 0
    while lanes:
        group = in_first_window(m, lanes)
        space = m.addresses[lowest_bit(group)] >> SPACE_SHIFT
        in_global |= group if space == Space.GLOBAL else 0
        in_shared |= group if space == Space.SHARED else 0
        lanes &= ~group
    tally = state.loads if op.kind == Kind.LOAD else state.stores
    for lane in set_bits(in_global):
        tally[32 * m.warp.index + lane] += 1
    if op.kind != Kind.LOAD:
        counts.global_stores += count_bits(in_global)
    size = access_size(op)
    if in_global and counts.global_requests < state.most_requests:
        counts.global_requests += 1
        fill_bytes(address_of(state.is_taken), 0, _SET_SLOTS)
        sectors = 0
        for lane in set_bits(in_global):
            sectors += _is_new(state, m.addresses[lane] // SECTOR_BYTES)
        counts.sectors += sectors
        # A debug build reads a `float4` member by member, which wastes nothing once it is optimised.
        vector = m.addresses[lowest_bit(in_global)] // _VECTOR_BYTES
        is_member = vector == state.last_vector and address_of(counts) != state.last_counts
        packed = (count_bits(in_global) * size + SECTOR_BYTES - 1) // SECTOR_BYTES
        counts.fewest_sectors += sectors if is_member else packed
        state.last_vector = vector
        state.last_counts = address_of(counts)
    if in_shared and counts.shared_requests < state.most_requests:
        counts.shared_requests += 1
        counts.bank_conflicts += bank_conflicts(m, op, in_shared, max(size, BANK_BYTES), state)


@inlined
def _is_new(state: CountingState, key: int) -> bool:
    slot = (key * 0x9E3779B1 >> 20) & (_SET_SLOTS - 1)
    while state.is_taken[slot]:
        if state.keys[slot] == key:
            return False
        slot = (slot + 1) & (_SET_SLOTS - 1)
    state.is_taken[slot] = True
    state.keys[slot] = key
    return True


@inlined
def _is_paired(m: Machine, lanes: int, distance: int) -> bool:
    """Neighbours that load the same wide word take one place between them."""
    for lane in set_bits(lanes):
        if (lanes >> (lane ^ distance)) & 1 and m.addresses[lane] != m.addresses[lane ^ distance]:
            return False
    return True


@inlined
def bank_conflicts(m: Machine, op: Op, lanes: int, size: int, state: CountingState) -> int:
    """The banks serve 128 bytes at once, so for wide words only half or a quarter of a warp compete."""
    together = max(BANKS * BANK_BYTES // size, 1)
    if together < 32 and op.kind == Kind.LOAD and (_is_paired(m, lanes, 1) or _is_paired(m, lanes, 2)):
        together *= 2
    conflicts = 0
    for phase in range(32 // together):
        fill_bytes(address_of(state.is_taken), 0, _SET_SLOTS)
        fill_bytes(address_of(state.words_in_bank), 0, 4 * BANKS)
        deepest = 1
        for lane in set_bits(lanes & (((1 << together) - 1) << (phase * together))):
            word = m.addresses[lane] // BANK_BYTES
            state.words_in_bank[word & (BANKS - 1)] += _is_new(state, word)
            deepest = max(deepest, state.words_in_bank[word & (BANKS - 1)])
        conflicts += deepest - 1
    return conflicts


class _SiteCounter:
    def __init__(self, most_requests: int) -> None:
        self._most_requests, self._keeper = most_requests, Keeper()
        self._sites = reserved(SITES, dtype_of(Counts))
        self._first_sites: list[int] = []
        self._by_thread: list[NDArray[np.int64]] = []
        """For each launch, a row of loads and a row of stores."""

    def _attach(self, emulation: Emulation, blocks: int | None) -> None:
        machine = emulation.machine
        self._first_sites.append(machine.site_count - len(emulation.launches[-1].program.routines[0].steps))
        self._by_thread.append(np.zeros((2, _MOST_THREADS), np.int64))
        loads, stores = map(self._keeper.pin, self._by_thread[-1])
        state = CountingState(self._sites.ctypes.data, self._most_requests, loads, stores)
        attach(machine, self._keeper, count, state, blocks)

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return False


class LineCounter(_SiteCounter):
    """An observer of every block."""

    def __init__(self) -> None:
        super().__init__(most_requests=1 << 62)

    def begin(self, emulation: Emulation) -> None:
        self._attach(emulation, None)

    def lines(self, emulation: Emulation) -> dict[tuple[Origin, str], Counter[str]]:
        """For each of the user's lines and its text, the sums of the fields of `Counts`."""
        counts, sites = self._sites[: emulation.machine.site_count], emulation.sites
        lines: dict[tuple[Origin, str], Counter[str]] = defaultdict(Counter)
        for site in np.flatnonzero(counts["instructions"]).tolist():
            origin = sites.origin(site)
            sums = lines[origin, text_at(sites.launch(site).program.ptx, origin)]
            sums.update(dict(zip(counts.dtype.names or (), counts[site].item(), strict=True)))
        return lines


@dataclass(frozen=True, slots=True, eq=False)
class BlockProfile:
    """What one block of a launch did."""

    counts: NDArray[Any]
    """`Counts` for each site of the launch."""
    loads: NDArray[np.int64]
    stores: NDArray[np.int64]
    """Of global memory, for each thread."""
    sites: Sites
    first_site: int

    def origin(self, index: int) -> Origin | None:
        """None for `wmma`, since the emulator itself chooses which lane reads which element."""
        site = self.first_site + index
        return (
            None if self.sites.step(site).instruction.opcode.startswith("wmma") else self.sites.origin(site)
        )


class BlockProfiler(_SiteCounter):
    """Watches only the middle block of each launch, so that a run hardly slows. The outer ones have edges."""

    def __init__(self) -> None:
        super().__init__(most_requests=256)

    def begin(self, emulation: Emulation) -> None:
        loaded = emulation.launches[-1]
        middle = (loaded.block_count - 1) // 2
        self._attach(emulation, middle if loaded.blocks is None else int(loaded.blocks[middle]))
        emulation.machine.only_counts = True

    def profiles(self, emulation: Emulation) -> tuple[BlockProfile, ...]:
        bounds = pairwise([*self._first_sites, emulation.machine.site_count])
        launches = zip(emulation.launches, bounds, self._by_thread, strict=True)
        return tuple(
            BlockProfile(
                self._sites[first:end].copy(),
                loads[: loaded.threads],
                stores[: loaded.threads],
                emulation.sites,
                first,
            )
            for loaded, (first, end), (loads, stores) in launches
        )
