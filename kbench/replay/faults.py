"""Reads the machine's table of faults."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from kbench.core.errors import UnsupportedError
from kbench.core.faults import HINTS, FaultKind, Space
from kbench.core.findings import Origin
from kbench.core.job import View
from kbench.core.memory import Buffer
from kbench.emulator.checkers.undefined import ORIGIN_OFFSET_MASK, ORIGIN_SLOT_SHIFT, origin_thread
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import Area, LoadedLaunch
from kbench.emulator.device.outputs import Output
from kbench.emulator.device.printing import reader, string_at
from kbench.emulator.device.sites import Sites
from kbench.emulator.lowering.steps import Step
from kbench.emulator.state.code import WINDOW_SHIFT, Flag, Kind, Mode
from kbench.emulator.state.faults import NO_REGION
from kbench.replay.dependencies import Dependencies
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
_SKIPS = (
    FaultKind.EXITED_BEFORE_BARRIER,
    FaultKind.EXITED_BEFORE_MEETING,
    FaultKind.BARRIER_IN_OTHER_ITERATION,
)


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


def read_faults(
    emulation: Emulation, outputs: Sequence[Output], dependencies: Dependencies
) -> tuple[tuple[Fault, ...], tuple[Fault, ...]]:
    """The faults in the order in which they first happened, and apart from them the harmless races."""
    found = _confirmed_records(emulation, outputs, dependencies)
    for fault in found:
        _refuse_grid_sync(fault)
    racing = {fault.area.start for fault in found if fault.kind == FaultKind.RACE and fault.area}
    harmless = tuple(
        fault
        for fault in found
        if fault.kind in HINTS and fault.area and fault.area.start not in racing
        if not (fault.loaded.is_compilers_own(fault.area) or _is_one_copy_by_a_warp(fault))
    )
    real = tuple(fault for fault in found if fault.kind not in HINTS)
    # Whatever else puts a pipeline out of step also lets one side run ahead, and says more.
    overtaken = () if real else tuple(fault for fault in found if fault.kind == FaultKind.OVERTAKEN_WAIT)
    return real, harmless + overtaken


def _is_one_copy_by_a_warp(race: Fault) -> bool:
    """CUTLASS has every lane of a warp begin the same store."""
    is_alike = (race.site, race.block, race.thread // 32) == (
        race.other_site,
        race.other_block,
        race.other_thread // 32,
    )
    return is_alike and race.at.operation == "copy"


def faults_so_far(emulation: Emulation) -> Iterator[Fault]:
    """Those of a pass that may still be running, but for undefined values that only reach an output.

    It counts a barrier that threads seem to skip even in optimised code, where that is not certain.
    """
    sites, table = emulation.sites, emulation.faults
    for kind, *fields in table[table["count"] != 0].tolist():
        fault = Fault(sites, FaultKind(kind), *fields)
        if _is_skipped(fault) if fault.kind in _SKIPS else _confirmed(fault):
            yield fault


def _refuse_grid_sync(fault: Fault) -> None:
    loaded = fault.loaded
    if fault.at.lacks_grid_workspace and loaded.launch.allows_grid_sync:
        is_sampled = loaded.block_count < loaded.launch.block_count
        problem = "only some of them are chosen" if is_sampled else "they do not all fit"
        raise UnsupportedError(
            f"{fault.at.origin}: `grid.sync()` needs all {loaded.launch.block_count:,} blocks to run at "
            f"once, and {problem}. Run all the blocks of a smaller grid."
        )


def _confirmed_records(
    emulation: Emulation, outputs: Sequence[Output], dependencies: Dependencies
) -> list[Fault]:
    sites, table = emulation.sites, emulation.faults
    faults = {}
    for slot in np.flatnonzero(table["kind"]):
        kind, *fields = table[slot].item()
        faults[int(slot)] = _with_assertion(replace(Fault(sites, FaultKind(kind), *fields), slot=int(slot)))
    for view, found in zip(emulation.job.outputs, outputs, strict=True):
        slots, firsts, counts = np.unique(
            found.origins >> ORIGIN_SLOT_SHIFT, return_index=True, return_counts=True
        )
        for slot, first, count in zip(slots.tolist(), firsts, counts.tolist(), strict=True):
            # The fault that overflowed the table has no entry.
            if (fault := faults.get(slot)) and not fault.count:
                index = tuple(map(int, np.unravel_index(found.spoiled_indices[first], view.shape)))
                origin = int(found.origins[first])
                faults[slot] = replace(
                    fault,
                    count=count,
                    block=int(dependencies.turns["block"][dependencies.turns_at(found.stamps[index])]),
                    thread=origin_thread(origin),
                    offset=origin & ORIGIN_OFFSET_MASK,
                    reached=(view, index),
                )
    real = [real for fault in faults.values() if fault.count and (real := _confirmed(fault))]
    short = {(fault.loaded, fault.block) for fault in real if fault.kind == FaultKind.EXITED_BEFORE_BARRIER}
    real = [
        replace(fault, kind=FaultKind.DIVERGENT_BARRIER)
        if fault.kind == FaultKind.SCATTERED_BARRIER
        else fault
        for fault in real
        if fault.kind != FaultKind.SCATTERED_BARRIER or (fault.loaded, fault.block) in short
    ]
    real = list(_with_clues([_unless_a_refill(fault, real) for fault in real], faults.values()))
    return sorted(_with_hidden_operands(real, faults.values()), key=lambda fault: fault.order)


def _with_clues(real: list[Fault], records: Iterable[Fault]) -> Iterator[Fault]:
    """Adds the first signs in each launch that some wait is missing, or has the wrong parity."""
    stale, early = {}, {}
    for record in sorted(records if real else (), key=lambda record: record.order, reverse=True):
        if record.kind == FaultKind.STALE_WAIT:
            stale[record.loaded] = record
        elif record.kind == FaultKind.UNDEFINED_MEMORY and record.area and record.area.space == Space.SHARED:
            early[record.loaded] = record
    for fault in real:
        read = early.get(fault.loaded) if fault.kind == FaultKind.STUCK else None
        yield replace(fault, stale_wait=stale.get(fault.loaded), early_read=read)


def _unless_a_refill(fault: Fault, faults: list[Fault]) -> Fault:
    """A copy that overwrites the last one's bytes is early for the next phase, not one too many."""
    if fault.kind == FaultKind.EARLY_COPY and any(
        race.kind == FaultKind.RACE
        and race.order < fault.order
        and race.at.access == race.other.access == "store"
        for race in faults
    ):
        return replace(fault, kind=FaultKind.EARLY_ARRIVAL, other_site=0)
    return fault


def _with_assertion(fault: Fault) -> Fault:
    if fault.kind != FaultKind.ABORT:
        return fault
    return replace(fault, assertion=string_at(reader(fault.loaded), fault.offset))


def _with_hidden_operands(real: list[Fault], records: Iterable[Fault]) -> Iterator[Fault]:
    """A value has one origin, so the first undefined operand of a computation hides the others."""
    arrays: dict[Origin, dict[str, None]] = defaultdict(dict)
    for record in records if real else ():
        if record.kind == FaultKind.UNDEFINED_MEMORY and not record.count:
            arrays[record.sites.origin(record.site)][record.spot.array] = None
    for fault in real:
        names = arrays[fault.sites.origin(fault.site)] if fault.kind == FaultKind.UNDEFINED_MEMORY else {}
        yield replace(fault, also_unwritten=tuple(name for name in names if name != fault.spot.array))


def _confirmed(fault: Fault) -> Fault | None:
    """Some records are faults only if the code round them says so."""
    if fault.kind == FaultKind.RACE and fault.area and fault.loaded.is_compilers_own(fault.area):
        # Each thread that holds a copy of an element may store it, and their sums may differ in the last bit.
        are_copies = fault.step.kind == fault.sites.step(fault.other_site).kind == Kind.STORE
        return None if are_copies else fault
    if fault.kind == FaultKind.STALE_WAIT:
        return None
    if fault.kind not in _SKIPS:
        return fault
    if not fault.loaded.program.is_debug_build:
        return None  # An optimiser may have merged an early return's code with the kernel's own ending.
    return fault if _is_skipped(fault) else None


def _is_skipped(fault: Fault) -> bool:
    pair = Pair.of(fault.sites, fault.site, fault.other_site)
    if fault.kind == FaultKind.BARRIER_IN_OTHER_ITERATION:
        return pair.first_is_in_loop_of_second()
    # Unlike an early return, the thread went on to work that comes after the place where the others wait.
    return pair.first_precedes_second()
