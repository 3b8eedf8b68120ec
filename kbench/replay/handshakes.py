"""Logs the copies, products, arrivals and waits of one block, with those of its peers at its barriers."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.machine.memory import compute_addresses
from kbench.emulator.machine.observing import CONVERGED
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Struct, at
from kbench.emulator.native.primitives import lowest_bit, set_bits
from kbench.emulator.state.clusters import own_region, owner_of
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Mode, Op
from kbench.emulator.state.lanes import lanes_differing
from kbench.emulator.state.regions import barrier_at, region_index
from kbench.emulator.state.registers import read
from kbench.emulator.state.structs import Machine, PerLane, Status
from kbench.replay.observers import attach, region_holding

MOST_HANDSHAKES = 20_000


class Deed(IntEnum):
    INIT = 0
    ARRIVE = auto()
    EXPECT = auto()
    """It expects bytes, and may arrive too."""
    LOAD = auto()
    """A copy that completes on an mbarrier."""
    STORE = auto()
    """A copy that completes in a bulk group."""
    PRODUCT = auto()
    COMMIT = auto()
    WAIT = auto()
    WAIT_FOR_GROUPS = auto()
    PROXY_FENCE = auto()
    SYNC = auto()
    CLUSTER_ARRIVE = auto()
    CLUSTER_WAIT = auto()


class Handshake(Struct):
    deed: int
    block: int
    warp: int
    site: int
    region: int
    offset: int
    owner: int
    """These three give the mbarrier. The region is -1 if there is none."""
    phase: int
    arrivals: int
    size: int
    times: int
    """For a wait, how often it tested. Otherwise how many of the warp's deeds in a row it stands for."""
    has_passed: int
    """For a wait at an mbarrier, whether its last test succeeded."""


class _State(Struct):
    block: int
    log: Array[Handshake]
    count: int
    left_out: int
    exited: PerLane
    """For each warp of the block, its lanes that have."""
    latest: Array[int]
    """For each thread of the cluster, one more than the index of the last entry that it was first in."""


@native
def note_handshake(m: Machine, op: Op, lanes: int, site: int) -> None:
    state = at(_State, m.observer_state)
    if op.kind == Kind.EXIT and m.block.index == state.block:
        state.exited[m.warp.index] |= lanes
    if op.kind < Kind.MBARRIER or op.kind > Kind.BARRIER or site == CONVERGED:
        return
    if op.kind == Kind.MBARRIER:
        compute_addresses(m, op)
        while lanes:
            address = m.addresses[lowest_bit(lanes)]
            alike = lanes & ~lanes_differing(m.addresses, address, -1)
            lanes &= ~alike
            if address >> SPACE_SHIFT == Space.SHARED and region_holding(m, op, address, 8) >= 0:
                _note_barrier(m, state, op, alike, site)
    elif m.block.index == state.block and op.mode not in (Mode.ON_BARRIER, Mode.EARLIER_COPIES):
        entry = _entry(m, state, lanes, _deed(op), site, -1, 0, 0)
        entry.size = op.offset


@inlined
def _deed(op: Op) -> int:
    if op.kind == Kind.BEGIN:
        return Deed.PRODUCT if op.mode == Mode.IN_PRODUCT_GROUP else Deed.STORE
    if op.kind in (Kind.COMMIT, Kind.AWAIT):
        return Deed.COMMIT if op.kind == Kind.COMMIT else Deed.WAIT_FOR_GROUPS
    if op.kind in (Kind.CLUSTER_ARRIVE, Kind.CLUSTER_TEST):
        return Deed.CLUSTER_ARRIVE if op.kind == Kind.CLUSTER_ARRIVE else Deed.CLUSTER_WAIT
    return Deed.SYNC if op.kind == Kind.BARRIER else Deed.PROXY_FENCE


@inlined
def _note_barrier(m: Machine, state: _State, op: Op, lanes: int, site: int) -> None:
    first = lowest_bit(lanes)
    address = m.addresses[first]
    index = region_index(m, address)
    owner = owner_of(m, m.regions[index]).index
    if state.block not in (owner, m.block.index):
        return
    count = read(m.warp.registers, op.operands[op.results + 1], first)
    phase = barrier_at(m, address).phase
    deed = Deed.LOAD if op.flags & Flag.ENGINE else Deed.ARRIVE
    if op.mode == Mode.INIT:
        deed = Deed.INIT
        phase = 0
    elif op.mode == Mode.TEST:
        deed = Deed.WAIT
        phase -= (count ^ phase) & 1
    elif op.mode != Mode.COMPLETE and read(m.warp.registers, op.operands[op.results + 2], first):
        deed = Deed.EXPECT
    entry = _entry(m, state, lanes, deed, site, own_region(m, index), address - m.regions[index].start, phase)
    entry.owner = owner
    entry.has_passed = phase < barrier_at(m, address).phase
    for lane in set_bits(0 if op.mode == Mode.TEST else lanes):
        entry.arrivals += read(m.warp.registers, op.operands[op.results + 1], lane)
        entry.size += read(m.warp.registers, op.operands[op.results + 2], lane)


@native
def _entry(
    m: Machine, state: _State, lanes: int, deed: int, site: int, region: int, offset: int, phase: int
) -> Handshake:
    """A warp that polls, or that multiplies several times in a row, adds to its last entry.

    Lanes that have parted each have their own, since they may take turns to poll.
    """
    thread = 32 * (m.block.rank * m.warp_count + m.warp.index) + lowest_bit(lanes)
    entry = state.log[max(state.latest[thread] - 1, 0)]
    is_alike = (
        entry.deed == deed and entry.region == region and entry.offset == offset and entry.phase == phase
    )
    repeats = deed in (Deed.WAIT, Deed.WAIT_FOR_GROUPS, Deed.CLUSTER_WAIT) and entry.site == site
    if not (state.latest[thread] and is_alike and (repeats or deed == Deed.PRODUCT)):
        # The entry past the limit takes all that are left out.
        entry = state.log[state.count]
        state.latest[thread] = state.count + 1
        state.left_out += state.count == MOST_HANDSHAKES
        state.count = min(state.count + 1, MOST_HANDSHAKES)
        entry.deed = deed
        entry.block = m.block.index
        entry.warp = m.warp.index
        entry.site = site
        entry.region = region
        entry.offset = offset
        entry.phase = phase
    entry.times += 1
    return entry


class Handshakes:
    """The observer. After the replay, `log` has the entries in the order in which the machine made them."""

    def __init__(self, block: int) -> None:
        self._entries = reserved(MOST_HANDSHAKES + 1, np.dtype(Handshake))
        self._keeper = Keeper()
        self._state = _State(block, self._entries.ctypes.data)

    @property
    def log(self) -> NDArray[Any]:
        return self._entries[: self._state.count]

    @property
    def left_out(self) -> int:
        return self._state.left_out

    def has_exited(self, warp: int, threads: int) -> bool:
        return self._state.exited[warp].bit_count() == min(32, threads - 32 * warp)

    def begin(self, emulation: Emulation) -> None:
        loaded = emulation.launches[-1]
        self._state.latest = self._keeper.zeros(32 * loaded.launch.cluster_size * loaded.warps)
        cluster = loaded.launch.with_peers(np.array([self._state.block]))
        attach(emulation.machine, self._keeper, note_handshake, self._state, cluster)

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return False
