"""Finds the time that a fault happened at a given place, where the run noted only the first time."""

from dataclasses import replace

from kbench.core.faults import FaultKind, Space
from kbench.core.job import Progress
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.state.structs import Status
from kbench.replay.faults import Fault
from kbench.replay.survey import Survey

ANYWHERE = range(-(1 << 62), 1 << 62)
_FIELDS = ("owner", "barrier", "phase", "block", "thread", "offset", "other_block", "other_thread")


class _Focus:
    """Has the machine count only the faults at some offsets, until one of those `wanted` is among them."""

    def __init__(self, wanted: list[Fault], block: int | None, offsets: range) -> None:
        self._wanted, self._block, self._offsets = wanted, block, offsets
        self.found: Fault | None = None

    def begin(self, emulation: Emulation) -> None:
        machine = emulation.machine
        machine.focus_start, machine.focus_stop = self._offsets.start, self._offsets.stop
        machine.focus_block = -1 if self._block is None else self._block

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        table, sites = emulation.faults, emulation.sites
        counted = table[(table["count"] != 0) & (table["region"] == self._wanted[0].region)]
        counted = counted[counted["kind"] != FaultKind.SAME_VALUE]
        for fault in self._wanted if len(counted) else ():
            site, other = (
                each and sites.matching(fault.sites, each) for each in (fault.site, fault.other_site)
            )
            for record in counted[(counted["site"] == site) & (counted["other_site"] == other)]:
                self.found = replace(fault, **{name: record[name].item() for name in _FIELDS})
                return True
        return False


def instance_at(survey: Survey, fault: Fault, block: int, offsets: range, progress: Progress) -> Fault | None:
    """The fault as it happened at some `offsets` of its array, which `block` used. None if it did not."""
    # At another place the two accesses of a race may come in the other order, or from unrolled copies.
    alike = [
        other
        for other in survey.faults
        if (other.kind, other.launch, other.region) == (fault.kind, fault.launch, fault.region)
    ]
    wanted = [fault, *alike] if fault.is_race else [fault]
    if fault.is_race and fault.area and fault.area.space == Space.GLOBAL:
        # The other thread may be in any block, and the race is noted in whichever of the two ran last.
        schedule, focus = {fault.launch: survey.schedule[fault.launch]}, _Focus(wanted, None, offsets)
    else:
        schedule, focus = dict(survey.blocks_before(fault.launch, block)), _Focus(wanted, block, offsets)
    survey.replay(schedule, focus, progress)
    return focus.found
