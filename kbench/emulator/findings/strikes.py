"""Reads the machine's table of faults."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from kbench.core.findings import Origin
from kbench.core.job import View
from kbench.emulator.findings.flow import Pair
from kbench.emulator.findings.naming import Spot, member_at, spot
from kbench.emulator.host.emulation import Emulation
from kbench.emulator.host.launch import Area, LoadedLaunch
from kbench.emulator.host.outputs import Undefined, blocks_of, last_stamps
from kbench.emulator.host.printing import reader, string_at
from kbench.emulator.host.sites import Sites
from kbench.emulator.lowering.steps import Step
from kbench.emulator.machine.code import Flag, Kind
from kbench.emulator.machine.faults import NO_REGION
from kbench.emulator.machine.state import FaultKind
from kbench.emulator.machine.undefined import ORIGIN_OFFSET_MASK, ORIGIN_SLOT_SHIFT, origin_thread

_SKIPS = (FaultKind.EXITED_BEFORE_BARRIER, FaultKind.EXITED_BEFORE_MEETING, FaultKind.LAPPED_BARRIER)


@dataclass(frozen=True, slots=True)
class Strike:
    """A `machine.state.Fault` that did strike."""

    sites: Sites
    kind: FaultKind
    site: int
    region: int
    other_site: int
    order: int
    count: int
    block: int
    thread: int
    offset: int
    other_block: int
    other_thread: int
    detail: int
    reached: tuple[View, tuple[int, ...]] | None = None
    """For an undefined value that steered nothing, the first element of an output that it ended in."""
    also_unwritten: tuple[str, ...] = ()
    """Other arrays of which the same line reads what nothing has written."""
    assertion: str = ""
    """The text of one that failed, read while the memory that holds it is still there."""

    @property
    def loaded(self) -> LoadedLaunch:
        return self.sites.launch(self.site)

    @property
    def step(self) -> Step:
        return self.sites.step(self.site)

    @property
    def area(self) -> Area | None:
        return None if self.region == NO_REGION else self.loaded.areas[self.region]

    @property
    def spot(self) -> Spot:
        assert self.area is not None
        found, kind = spot(self.loaded, self.area, self.offset), self.area.extent and self.area.extent.type
        if kind and kind.kind == "struct" and 0 <= self.offset < self.area.size:
            path, member = member_at(kind, self.offset, 1)
            return replace(found, element=found.array + path, item_size=member.size) if path else found
        return found


def read_strikes(emulation: Emulation, undefined: list[Undefined]) -> list[Strike]:
    """In the order in which they first happened."""
    sites, faults = emulation.sites, emulation.faults
    strikes = {}
    for slot in np.flatnonzero(faults["kind"]):
        kind, *fields = faults[slot].item()
        strikes[int(slot)] = _with_assertion(Strike(sites, FaultKind(kind), *fields))
    for view, found in zip(emulation.job.outputs, undefined, strict=True):
        slots, firsts, counts = np.unique(
            found.origins >> ORIGIN_SLOT_SHIFT, return_index=True, return_counts=True
        )
        for slot, first, count in zip(slots.tolist(), firsts, counts.tolist(), strict=True):
            # The fault that overflowed the table has no entry.
            if (strike := strikes.get(slot)) and not strike.count:
                index = tuple(map(int, np.unravel_index(np.flatnonzero(found.spoiled)[first], view.shape)))
                origin = int(found.origins[first])
                strikes[slot] = replace(
                    strike,
                    count=count,
                    block=int(blocks_of(emulation, last_stamps(emulation, view)[index])),
                    thread=origin_thread(origin),
                    offset=origin & ORIGIN_OFFSET_MASK,
                    reached=(view, index),
                )
    real = [real for strike in strikes.values() if strike.count and (real := _confirmed(strike))]
    short = {
        (strike.loaded, strike.block) for strike in real if strike.kind == FaultKind.EXITED_BEFORE_BARRIER
    }
    real = [
        replace(strike, kind=FaultKind.DIVERGENT_BARRIER)
        if strike.kind == FaultKind.SCATTERED_BARRIER
        else strike
        for strike in real
        if strike.kind != FaultKind.SCATTERED_BARRIER or (strike.loaded, strike.block) in short
    ]
    return sorted(_with_hidden_operands(real, strikes.values()), key=lambda strike: strike.order)


def _with_assertion(strike: Strike) -> Strike:
    if strike.kind != FaultKind.ABORT:
        return strike
    return replace(strike, assertion=string_at(reader(strike.loaded), strike.offset))


def _with_hidden_operands(real: list[Strike], records: Iterable[Strike]) -> Iterator[Strike]:
    """A value has one origin, so the first undefined operand of a computation hides the others."""
    arrays: dict[Origin, dict[str, None]] = defaultdict(dict)
    for record in records if real else ():
        if record.kind == FaultKind.UNDEFINED_MEMORY and not record.count:
            arrays[record.sites.origin(record.site)][record.spot.array] = None
    for strike in real:
        names = arrays[strike.sites.origin(strike.site)] if strike.kind == FaultKind.UNDEFINED_MEMORY else {}
        yield replace(strike, also_unwritten=tuple(name for name in names if name != strike.spot.array))


def _confirmed(strike: Strike) -> Strike | None:
    """Some records are faults only if the code round them says so."""
    if strike.kind == FaultKind.VOLATILE_RACE:
        other = strike.sites.step(strike.other_site)
        is_atomic = other.kind == Kind.ATOMIC or other.flags & Flag.STRONG
        return None if is_atomic else replace(strike, kind=FaultKind.RACE)
    if strike.kind == FaultKind.RACE and strike.area and strike.loaded.is_compilers_own(strike.area):
        # Each thread that holds a copy of an element may store it, and their sums may differ in the last bit.
        are_copies = strike.step.kind == strike.sites.step(strike.other_site).kind == Kind.STORE
        return None if are_copies else strike
    if strike.kind not in _SKIPS:
        return strike
    if not strike.loaded.program.is_debug_build:
        return None  # An optimiser may have merged an early return's code with the kernel's own ending.
    pair = Pair.of(strike.sites, strike.site, strike.other_site)
    if strike.kind == FaultKind.LAPPED_BARRIER:
        return strike if pair.first_is_in_loop_of_second() else None
    # Unlike an early return, the thread went on to work that comes after the place where the others wait.
    return strike if pair.first_precedes_second() else None
