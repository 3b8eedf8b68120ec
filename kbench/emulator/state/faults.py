"""The hash table of faults. All faults of one kind at one site share a slot, however many there are."""

from kbench.emulator.native.functions import inlined, native, out_of_line
from kbench.emulator.native.threads import order_memory
from kbench.emulator.state.records import FaultRecord
from kbench.emulator.state.seniority import become_senior
from kbench.emulator.state.sightings import note_sighting, slot_of
from kbench.emulator.state.structs import Machine, Status

NO_REGION = -1


@inlined
def stop(m: Machine, status: int) -> None:
    """Return control to Python after this instruction."""
    m.status = status


@inlined
def thread_of(m: Machine, lane: int) -> int:
    return m.warp.index * 32 + lane


@out_of_line
def fault_slot(m: Machine, kind: int, site: int, region: int, other_site: int) -> int:
    """Find or add the slot for a fault.

    It is never 0, which in an undefined value's origin means "no slot".
    """
    slot = (kind + site * 40503 + region * 9973 + other_site * 257) & (m.fault_slots - 1)
    while slot == 0 or m.faults[slot].kind:
        order_memory()
        fault = m.faults[slot]
        if (
            fault.kind == kind
            and fault.site == site
            and fault.region == region
            and fault.other_site == other_site
        ):
            return slot
        slot = (slot + 1) & (m.fault_slots - 1)
    if m.is_junior:
        return fault_slot(m, kind, site, region, other_site) if become_senior(m) else slot
    if m.fault_count > m.fault_slots * 3 // 4:
        stop(m, Status.TOO_MANY_FAULTS)
        return slot
    fault = m.faults[slot]
    fault.site = site
    fault.region = region
    fault.other_site = other_site
    fault.order = m.fault_count
    m.fault_count += 1
    order_memory()
    fault.kind = kind
    return slot


@native
def count_fault(m: Machine, fault: FaultRecord, thread: int, offset: int) -> bool:
    """Count one fault, and tell whether it is the first."""
    m.fuel -= 1
    if m.focus_stop and not (
        m.focus_start <= offset and offset < m.focus_stop and m.focus_block in (-1, m.block.index)
    ):
        return False
    note_sighting(m, fault, offset)
    if fault.count < 2 and not become_senior(m):
        return False
    if m.crew and fault.count >= 2:
        m.tallies[slot_of(m, fault)] += 1
        return False
    fault.count += 1
    if fault.count > 1:
        return False
    fault.block = m.block.index
    fault.thread = thread
    fault.offset = offset
    return True


@out_of_line
def report(m: Machine, kind: int, site: int, region: int, thread: int, offset: int) -> int:
    slot = fault_slot(m, kind, site, region, 0)
    count_fault(m, m.faults[slot], thread, offset)
    return slot
