"""A fault, and the instructions and memory that it concerns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from kbench.core.faults import FaultKind, Space
from kbench.core.findings import Origin
from kbench.core.job import View
from kbench.core.memory import Buffer
from kbench.emulator.device.launch import Area, LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.isa import heap
from kbench.emulator.isa.subroutines import subroutine
from kbench.emulator.lowering.lowered import routine_at
from kbench.emulator.lowering.steps import Step
from kbench.emulator.state.code import WINDOW_SHIFT, Flag, Kind, Mode
from kbench.emulator.state.faults import NO_REGION
from kbench.replay.flow import Pair
from kbench.replay.naming import Spot, member_spot, unassigned_variable

if TYPE_CHECKING:
    from kbench.replay.cures import Cure

_ACCESSES: dict[Kind, Literal["load", "store", "atomic"]] = {
    Kind.LOAD: "load",
    Kind.STORE: "store",
    Kind.ATOMIC: "atomic",
}
_BARRIERS = {Kind.MBARRIER: "mbarrier", Kind.CLUSTER_TEST: "cluster", Kind.AWAIT: "products"}
_OF_PHASES = (FaultKind.EARLY_COPY, FaultKind.EARLY_WAIT, FaultKind.LATE_EXPECTATION)


@dataclass(frozen=True, slots=True)
class Site:
    """One instruction, reached by one chain of calls."""

    sites: Sites
    number: int

    @property
    def frames(self) -> list[Origin]:
        """The user's own, innermost first."""
        return self.sites.frames(self.number)

    @property
    def origin(self) -> Origin:
        return self.sites.origin(self.number)

    @property
    def access(self) -> Literal["load", "store", "atomic"] | None:
        step = self._step
        if step.kind == Kind.CHECK_ALIGNMENT:
            return "store" if re.match(r"(wmma\.)?st", step.instruction.opcode) else "load"
        return _ACCESSES.get(step.kind)

    @property
    def size(self) -> int:
        """The bytes that each thread accesses."""
        step = self._step
        return step.width * {Kind.LOAD: len(step.results), Kind.STORE: len(step.sources) - 1}.get(
            step.kind, 1
        )

    @property
    def is_volatile(self) -> bool:
        return bool(self._step.flags & Flag.VOLATILE)

    @property
    def operation(self) -> Literal["copy", "wgmma"] | None:
        """The kind of asynchronous operation that it is part of."""
        if not self._step.flags & (Flag.ENGINE | Flag.ASYNC):
            return None
        return "wgmma" if self._step.instruction.opcode.startswith("wgmma") else "copy"

    @property
    def compound(self) -> str:
        """Within one of the emulator's subroutines, the opcode of the instruction that called that."""
        if not self._step.flags & Flag.BUILT_IN:
            return ""
        return self.sites.launch(self.number).program.steps[self.sites.pcs(self.number)[1]].instruction.opcode

    @property
    def frees(self) -> bool:
        """Whether it is within `free`, which overwrites the memory so that races with it show."""
        routine = routine_at(self.sites.launch(self.number).program, self.sites.pcs(self.number)[0])
        return routine.function.name == subroutine(heap.free).name

    @property
    def awaits(self) -> str | None:
        """The kind of barrier that it uses."""
        return _BARRIERS.get(self._step.kind)

    @property
    def crash(self) -> str:
        """What an instruction that ends the kernel does, such as "traps". Empty for a failed assertion."""
        if self.lacks_grid_workspace:
            return "calls `grid.sync()`, which works only in a launch by cudaLaunchCooperativeKernel"
        return self._step.name

    @property
    def lacks_grid_workspace(self) -> bool:
        """Cooperative groups trap when the driver has left no workspace in the environment registers."""
        loaded, instruction = self.sites.launch(self.number), self._step.instruction
        return (
            instruction.opcode == "trap"
            and not loaded.has_grid_workspace
            and _asks_for_grid_workspace(loaded)
            and (instruction.location is None or "cooperative_groups" in instruction.location.file)
        )

    def steers(self, other: "Site") -> bool:
        """Whether its result goes into the other's address, or decides whether the other runs."""
        return Pair.of(self.sites, self.number, other.number).first_steers_second()

    @property
    def _step(self) -> Step:
        return self.sites.step(self.number)


@dataclass(frozen=True, slots=True)
class Overflow:
    """A 32-bit operation whose result did not fit, and went into an address."""

    at: Site
    access: Site
    noun: str
    spelled: str
    """Such as `product` and `65,536 * 32,768`. A conversion has no spelling."""
    exact: int
    is_signed: bool


@dataclass(frozen=True, slots=True)
class Fault:
    """A `FaultRecord` of the machine that proved to be a fault, with what the code says about it."""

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
    owner: int
    barrier: int
    phase: int
    missing_arrivals: int
    arrivals: int
    missing_bytes: int
    expected_bytes: int
    slot: int = 0
    """Its place in the machine's table, by which undefined values name it."""
    overflow: Overflow | None = None
    """What sent an access out of bounds, where that has been looked for and found."""
    reached: tuple[View, tuple[int, ...]] | None = None
    """For an undefined value that steered nothing, the first element of an output that it ended in."""
    also_unwritten: tuple[str, ...] = ()
    """Other arrays of which the same line reads what nothing has written."""
    stale_wait: "Fault | None" = None
    """A wait of the same launch that passed for no new phase."""
    early_read: "Fault | None" = None
    """For a hang, a read of shared memory that nothing had written. Its value need not have been used."""
    assertion: str = ""
    """The text of one that failed, read while the memory that holds it is still there."""
    find_cure: "Callable[[Sequence[Fault]], Cure | None] | None" = field(default=None, compare=False)
    """For a race, the `Trials.cure` of its pass."""

    @property
    def has_swaps(self) -> bool:
        """Whether the kernel has an atomic of the kinds that locks are made of."""
        return bool(np.isin(self.loaded.program.ops["mode"], (Mode.CAS, Mode.EXCH)).any())

    @property
    def has_grid_syncs(self) -> bool:
        return self.loaded.has_grid_workspace and _asks_for_grid_workspace(self.loaded)

    @property
    def has_mbarriers(self) -> bool:
        return bool(np.any(self.loaded.program.ops["kind"] == Kind.MBARRIER))

    @property
    def loaded(self) -> LoadedLaunch:
        return self.sites.launch(self.site)

    @property
    def launch(self) -> int:
        return self.loaded.number

    @property
    def at(self) -> Site:
        return Site(self.sites, self.site)

    @property
    def other(self) -> Site:
        """The second instruction, of a race or of a barrier fault."""
        return Site(self.sites, self.other_site)

    @property
    def is_race(self) -> bool:
        """Whether it is a conflict between two accesses to one place."""
        return self.region != NO_REGION and self.other_site != 0 and self.kind not in _OF_PHASES

    @property
    def steered(self) -> Site:
        """The branch or access that an undefined value decided."""
        return Site(self.sites, self.detail)

    @property
    def unset_variable(self) -> str | None:
        """The name of the register that was undefined."""
        return unassigned_variable(self.loaded.program, self.offset)

    @property
    def step(self) -> Step:
        return self.sites.step(self.site)

    @property
    def area(self) -> Area | None:
        return None if self.region == NO_REGION else self.loaded.areas[self.region]

    @property
    def buffer(self) -> Buffer | None:
        """The job's buffer that `area` is, if it is one."""
        if self.area is None or self.area.space != Space.GLOBAL or self.area.extent:
            return None
        return self.loaded.memory.job.buffers[self.loaded.buffer_of(self.area)]

    @property
    def barrier_spot(self) -> Spot:
        region = self._barrier_region
        return replace(self, region=region, offset=self.barrier - self.loaded.areas[region].start).spot

    @property
    def barrier_owner(self) -> int:
        """The block that has the mbarrier. That of a race is the one which the earlier copy named."""
        rank = self.loaded.areas[self._barrier_region].rank
        if rank is None:
            return self.other_block if self.kind == FaultKind.RACE else self.block
        return int(self.loaded.launch.with_peers(np.array([self.block]))[rank])

    @property
    def _barrier_region(self) -> int:
        areas = self.loaded.areas
        return next(n for n, area in enumerate(areas) if not (area.start ^ self.barrier) >> WINDOW_SHIFT)

    @property
    def spot(self) -> Spot:
        assert self.area is not None
        return member_spot(self.loaded, self.area, self.offset, self.sites.pcs(self.site))


def _asks_for_grid_workspace(loaded: LoadedLaunch) -> bool:
    return any(name.startswith("%envreg") for name in loaded.program.uniforms.specials)
