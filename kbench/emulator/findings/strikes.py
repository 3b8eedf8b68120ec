"""Reads the machine's table of faults."""

from dataclasses import dataclass, replace

import numpy as np

from kbench.core.job import View
from kbench.emulator.findings.naming import Spot, spot
from kbench.emulator.host.emulation import Emulation
from kbench.emulator.host.launch import Area, LoadedLaunch
from kbench.emulator.host.outputs import Undefined, blocks_of, last_stamps
from kbench.emulator.host.sites import Sites, routine_at
from kbench.emulator.lowering.steps import ENDS_A_BLOCK, Routine, Step
from kbench.emulator.machine.code import Kind
from kbench.emulator.machine.faults import NO_REGION
from kbench.emulator.machine.state import FaultKind
from kbench.emulator.machine.undefined import ORIGIN_OFFSET_MASK, ORIGIN_SLOT_SHIFT, origin_thread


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
        return spot(self.loaded, self.area, self.offset)


def read_strikes(emulation: Emulation, undefined: list[Undefined]) -> list[Strike]:
    """In the order in which they first happened."""
    sites, faults = emulation.sites, emulation.faults
    strikes = {}
    for slot in np.flatnonzero(faults["kind"]):
        kind, *fields = faults[slot].item()
        strikes[int(slot)] = Strike(sites, FaultKind(kind), *fields)
    for view, found in zip(emulation.job.outputs, undefined, strict=True):
        slots, firsts, counts = np.unique(
            found.origins >> ORIGIN_SLOT_SHIFT, return_index=True, return_counts=True
        )
        for slot, first, count in zip(slots.tolist(), firsts, counts.tolist(), strict=True):
            strike = strikes[slot]
            if not strike.count:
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
    return sorted(
        (strike for strike in strikes.values() if _is_real(strike)), key=lambda strike: strike.order
    )


def _is_real(strike: Strike) -> bool:
    return strike.count > 0 and (strike.kind != FaultKind.EXITED_BEFORE_BARRIER or _went_round(strike))


def _went_round(strike: Strike) -> bool:
    """Whether the thread that exited had skipped the barrier and gone on to work that comes after it."""
    program = strike.loaded.program
    if not program.is_debug_build:
        return False  # An optimiser may have merged an early return's code with the kernel's own ending.
    chains = (reversed(strike.sites.pcs(site)) for site in (strike.site, strike.other_site))
    barrier, access = next(pair for pair in zip(*chains, strict=False) if pair[0] != pair[1])
    routine = routine_at(program, barrier)
    barrier, access = barrier - routine.start, access - routine.start
    return access in _reachable(routine, barrier) and barrier not in _reachable(routine, access)


def _reachable(routine: Routine, start: int) -> set[int]:
    labels = routine.label_indices()
    seen, pending = set(), [start]
    while pending:
        if (index := pending.pop()) not in seen:
            seen.add(index)
            step = routine.steps[index]
            if step.kind == Kind.BRANCH:
                pending.append(labels[step.label])
            if step.guard or step.kind not in ENDS_A_BLOCK:
                pending.append(index + 1)
    return seen
