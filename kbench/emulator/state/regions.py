"""Finds the region or the mbarrier that an address names."""

from kbench.core.faults import Space
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.primitives import shift_in_zeros
from kbench.emulator.state.agents import MemoryBarrier
from kbench.emulator.state.clusters import owner_of
from kbench.emulator.state.code import REGIONS_PER_SPACE, SPACE_SHIFT, WINDOW_SHIFT
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.structs import Machine


@native
def region_index(m: Machine, address: int) -> int:
    space: int = shift_in_zeros(address, SPACE_SHIFT)
    if space > Space.LOCAL:
        return NO_REGION
    index = m.first_region[space] + ((address >> WINDOW_SHIFT) & (REGIONS_PER_SPACE - 1))
    return index if index < m.first_region[space + 1] else NO_REGION


@inlined
def barrier_at(m: Machine, address: int) -> MemoryBarrier:
    region = m.regions[region_index(m, address)]
    return owner_of(m, region).agents.barriers[(region.base + address - region.start) >> 3]
