"""Reads the machine's table of records, and decides which of them are faults."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kbench.core.errors import UnsupportedError
from kbench.core.faults import HINTS, FaultKind, Space
from kbench.core.findings import Origin
from kbench.emulator.checkers.undefined import ORIGIN_OFFSET_MASK, ORIGIN_SLOT_SHIFT, origin_thread
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.outputs import Output
from kbench.emulator.device.printing import reader, string_at
from kbench.emulator.state.code import Kind
from kbench.replay.dependencies import Dependencies
from kbench.replay.faults import (
    Fault,
)
from kbench.replay.flow import Pair

_SKIPS = (
    FaultKind.EXITED_BEFORE_BARRIER,
    FaultKind.EXITED_BEFORE_MEETING,
    FaultKind.BARRIER_IN_OTHER_ITERATION,
)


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
