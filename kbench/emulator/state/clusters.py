"""Finds the blocks of the running cluster."""

from kbench.emulator.native.functions import inlined, native
from kbench.emulator.state.memory import Region
from kbench.emulator.state.structs import Block, Machine


@inlined
def peer(m: Machine, rank: int) -> Block:
    return m.resident[m.resident_turn - m.block.rank + rank][0]


@inlined
def owner_slot(m: Machine, region: Region) -> int:
    """The place among the resident blocks of the one whose shared memory a region is."""
    return m.resident_turn + (region.peer - 1 - m.block.rank if region.peer else 0)


@inlined
def owner_of(m: Machine, region: Region) -> Block:
    return m.resident[owner_slot(m, region)][0] if region.peer else m.block


@inlined
def own_region(m: Machine, index: int) -> int:
    """For a variable of any block, the index of the running block's own region for it."""
    return index - m.regions[index].peer * m.shared_regions


@native
def is_in_cluster(m: Machine, block: int) -> bool:
    found = False
    for rank in range(m.cluster_size):
        found |= peer(m, rank).index == block
    return found
