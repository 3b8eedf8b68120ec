"""Remembers where each fault happened, beyond the first time: in which blocks, and for races at which bytes.

Both tables are hashed, so after millions of faults they may also name places that had none. They never
leave out a place that had one.
"""

import ctypes
from typing import Any

from kbench.core.faults import FaultKind, Space
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import address_of
from kbench.emulator.state.clusters import own_region
from kbench.emulator.state.code import SPACE_SHIFT
from kbench.emulator.state.records import FaultRecord
from kbench.emulator.state.structs import SIGHTINGS, Machine

_RECORD_BYTES = ctypes.sizeof(FaultRecord)
_SCATTER = 0x61C8864680B583EB
"""2^64 divided by the golden ratio squared. Multiplying by it spreads neighbouring keys far apart."""


def _hashed(key: Any, position: Any) -> Any:
    """Neighbouring positions stay neighbours, so they neither collide nor touch many pages."""
    return ((key * _SCATTER >> 32) + position) & (SIGHTINGS - 1)


def block_place(slot: Any, block: Any) -> Any:
    """In `Machine.faulting_blocks`. This and `byte_place` serve native code and arrays of int64 alike."""
    return _hashed(slot, block)


def byte_place(launch: Any, region: Any, owner: Any, offset: Any) -> Any:
    """In `Machine.raced_bytes`. The `owner` of shared memory is its cluster's first block, and else -1."""
    return _hashed((owner << 28) + (launch << 16) + region, offset)


@inlined
def race_sighting(m: Machine, region: int, offset: int) -> int:
    """The blocks of a cluster count as one owner, since they may race in each other's memory."""
    owner = m.block.cluster.first_block if m.regions[region].start >> SPACE_SHIFT == Space.SHARED else -1
    place: int = byte_place(m.launch, own_region(m, region), owner, offset)
    return place


@inlined
def slot_of(m: Machine, fault: FaultRecord) -> int:
    slot: int = (address_of(fault) - address_of(m.faults)) // _RECORD_BYTES
    return slot


@native
def note_sighting(m: Machine, fault: FaultRecord, offset: int) -> None:
    m.faulting_blocks[block_place(slot_of(m, fault), m.block.index)] = True
    if fault.region >= 0 and fault.other_site and fault.kind != FaultKind.SAME_VALUE:
        arena = m.regions[fault.region].arena if m.regions[fault.region].arena else m.block.shared
        for byte in range(1 << arena.granule_shift):
            m.raced_bytes[race_sighting(m, fault.region, offset + byte)] = True
