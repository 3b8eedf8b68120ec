"""Sorts faults into causes, puts the root cause first, and folds its consequences into it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from kbench.analysis.findings.asynchronous import stale_wait
from kbench.analysis.findings.deadlocks import deadlock, has_early_reader, suspicion
from kbench.analysis.findings.messages import WORDINGS
from kbench.analysis.findings.phrases import line_name, triple
from kbench.analysis.findings.races import race_cure
from kbench.core.faults import HANGS, FaultKind, MissingOrder, Space
from kbench.core.findings import Finding, Origin
from kbench.core.grids import coordinates
from kbench.core.wording import counted
from kbench.replay.faults import Fault, Site

_BARRIER_FAULTS = {
    FaultKind.DIVERGENT_BARRIER,
    FaultKind.EXITED_BEFORE_BARRIER,
    FaultKind.BARRIER_IN_OTHER_ITERATION,
    FaultKind.BARRIER_NOT_MET,
    FaultKind.ARRIVED_TWICE,
    FaultKind.BAD_BARRIER,
}
_WARP_FAULTS = {
    FaultKind.NOT_IN_MASK,
    FaultKind.MASK_NOT_MET,
    FaultKind.EXITED_BEFORE_MEETING,
    FaultKind.PARTIAL_WARP,
    FaultKind.ABSENT_LANE,
}
_UNDEFINED = {FaultKind.UNDEFINED_MEMORY, FaultKind.UNDEFINED_REGISTER, FaultKind.ABSENT_LANE}
_STEERED = {FaultKind.OUT_OF_BOUNDS, FaultKind.MISALIGNED, FaultKind.HANG, FaultKind.ABORT, *_BARRIER_FAULTS}
_UNPUBLISHED = {FaultKind.MBARRIER_NOT_INITIALISED, FaultKind.MBARRIER_NOT_SEEN}
_OUT_OF_PHASE = {
    FaultKind.TOO_MANY_ARRIVALS,
    FaultKind.EARLY_ARRIVAL,
    FaultKind.EARLY_COPY,
    FaultKind.EARLY_WAIT,
    FaultKind.LATE_EXPECTATION,
}
_EARLY_ARRIVALS = {FaultKind.TOO_MANY_ARRIVALS, FaultKind.EARLY_ARRIVAL}
_EARLY_EXITS = {FaultKind.PEER_EXITED, FaultKind.EXIT_DURING_OPERATION}
_BREAKS_PIPELINES = {*_UNPUBLISHED, *_OUT_OF_PHASE, FaultKind.PEER_NOT_STARTED, FaultKind.PARTIAL_WARPGROUP}
_BROKEN_PROMISES = {FaultKind.CACHED_AND_WRITTEN, FaultKind.RESTRICTED_ALIAS}
_TELLING = {MissingOrder.ACQUIRE, MissingOrder.WIDER_SCOPE, MissingOrder.ATOMIC_SWAP}
_LINES_NAMED = 4
_LOADS_FOLLOWED = 4


@dataclass(eq=False)
class _Cause:
    faults: list[Fault] = field(default_factory=list)
    consequences: list[Fault] = field(default_factory=list)

    @property
    def first(self) -> Fault:
        return self.faults[0]

    @cached_property
    def sites(self) -> set[int]:
        return {site.number for fault in self.faults for site in _sites(fault)}


def findings_from(faults: list[Fault]) -> list[Finding]:
    return [_finding(cause) for cause in _causes(faults)]


def own_findings(faults: list[Fault], instance: Callable[[Fault], Fault | None]) -> Iterator[Finding]:
    """Like `findings_from`, but each tells of the one time that `instance` picks, in place of the first."""
    return (_finding(cause, instance) for cause in _causes(faults))


def faults_by_finding(faults: list[Fault]) -> list[list[Fault]]:
    """For each of `findings_from(faults)`, its own faults and then their consequences."""
    return [cause.faults + cause.consequences for cause in _causes(faults)]


def _causes(faults: list[Fault]) -> list[_Cause]:
    grouped: dict[Hashable, _Cause] = {}
    for fault in faults:
        grouped.setdefault(_cause_key(fault), _Cause()).faults.append(fault)
    everything = list(grouped.values())
    for cause in everything:
        if cause.first.kind == FaultKind.STUCK:
            cause.faults.sort(key=suspicion, reverse=True)
    owners = {cause: cause for cause in everything}
    for cause in everything:
        roots = (
            owners[other] for other in everything if owners[other] is not cause and _explains(other, cause)
        )
        if root := next(roots, None):
            root.consequences += cause.faults + cause.consequences
            owners = {folded: root if owner is cause else owner for folded, owner in owners.items()}
    causes = [cause for cause in everything if owners[cause] is cause]
    causes.sort(key=lambda cause: min(fault.order for fault in cause.faults + cause.consequences))
    return causes


def _cause_key(fault: Fault) -> Hashable:
    """Faults of one kind on one array have one cause. Otherwise each line is its own."""
    if fault.area:
        return fault.kind, fault.area.start, fault.area.space == Space.GLOBAL or fault.loaded
    if fault.kind in (
        FaultKind.STUCK,
        FaultKind.EARLY_ACCUMULATOR,
        FaultKind.PEER_NOT_STARTED,
        *_EARLY_EXITS,
    ):
        return fault.kind, fault.loaded
    if fault.kind in _BARRIER_FAULTS or fault.kind == FaultKind.ABSENT_LANE:
        return fault.kind in _BARRIER_FAULTS, fault.loaded
    if fault.kind == FaultKind.UNDEFINED_REGISTER:
        return fault.kind, fault.loaded, fault.offset
    return fault.kind, fault.at.origin


def _explains(cause: _Cause, effect: _Cause) -> bool:
    root, fault = cause.first, effect.first
    later = fault.order > root.order
    if root.kind == FaultKind.ABORT:
        # A GPU would have stopped here.
        return later and fault.kind != FaultKind.ABORT and not _race_steers(effect, root)
    if root.kind == FaultKind.STUCK and root.early_read and has_early_reader(root):
        return fault.kind == FaultKind.UNDEFINED_MEMORY and _same_array(root.early_read, fault)
    if root.kind in _BARRIER_FAULTS:
        # A thread that skips a barrier may do its damage before anyone waits at that barrier.
        if fault.kind == FaultKind.RACE:
            return fault.block == fault.other_block and not _race_steers(effect, root)
        if fault.kind == FaultKind.UNDEFINED_MEMORY:
            return fault.area is not None and fault.area.space == Space.SHARED
        return later and fault.kind in (*HANGS, *_WARP_FAULTS)
    if root.kind in _WARP_FAULTS - {FaultKind.ABSENT_LANE}:
        return later and fault.kind in (FaultKind.RACE, *HANGS, *_WARP_FAULTS, *_BARRIER_FAULTS)
    if root.kind in _BREAKS_PIPELINES:
        is_effect = fault.kind == FaultKind.RACE and _race_explains(effect, cause)
        return root.loaded is fault.loaded and not is_effect and _follows_a_broken_pipeline(root, fault)
    if root.kind == FaultKind.EARLY_ACCUMULATOR:
        return fault.kind == FaultKind.EXIT_DURING_OPERATION and fault.at.operation == "wgmma"
    if root.kind == FaultKind.RACE:
        return _race_explains(cause, effect)
    if root.kind in _BROKEN_PROMISES:
        # Whoever passes one array twice has also made the threads race for it.
        is_race = fault.kind == FaultKind.RACE and root.kind == FaultKind.RESTRICTED_ALIAS
        return _same_array(root, fault) and (is_race or (later and fault.kind in _BROKEN_PROMISES))
    if root.kind == FaultKind.MISALIGNED:
        # A vector that does not divide the row is misaligned in some rows, and overruns the last.
        return later and fault.kind == FaultKind.OUT_OF_BOUNDS and _same_array(root, fault)
    if root.kind == FaultKind.OUT_OF_BOUNDS and fault.kind == FaultKind.RACE:
        # An index that runs off the last row has first run into the other rows, which other threads own.
        return _same_array(root, fault) and not cause.sites.isdisjoint(effect.sites)
    if root.kind == FaultKind.OUT_OF_BOUNDS or (root.kind in _UNDEFINED and not root.reached):
        return later and _follows_a_bad_value(root, fault)
    return False


def _same_array(one: Fault, other: Fault) -> bool:
    return one.area is not None and other.area is not None and one.area.start == other.area.start


def _follows_a_bad_value(root: Fault, fault: Fault) -> bool:
    """What the emulator made up for a missing value may have sent the thread anywhere."""
    if fault.kind == FaultKind.OUT_OF_BOUNDS:
        # Or the thread should not be at work at all, and overruns each of its arrays.
        has_cause = bool(root.detail) or fault.count == root.count
        return has_cause and (fault.block, fault.thread) == (root.block, root.thread)
    return fault.kind in HANGS or (fault.kind == FaultKind.UNDEFINED_MEMORY and _same_array(root, fault))


def _follows_a_broken_pipeline(root: Fault, fault: Fault) -> bool:
    """Once a barrier is out of step, all that it should have ordered goes wrong too."""
    if root.kind in _UNPUBLISHED and fault.kind == FaultKind.PEER_NOT_STARTED:
        return True
    if fault.kind in (FaultKind.RACE, FaultKind.UNDEFINED_MEMORY):
        return fault.area is not None and fault.area.space == Space.SHARED
    is_related = fault.kind in (*HANGS, *_EARLY_EXITS, *_BREAKS_PIPELINES - _UNPUBLISHED)
    return fault.order > root.order and (is_related or {root.kind, fault.kind} <= _UNPUBLISHED)


def _race_explains(race: _Cause, effect: _Cause) -> bool:
    root, fault = race.first, effect.first
    if fault.kind == FaultKind.EARLY_WAIT and root.loaded is fault.loaded:
        # The side that runs ahead takes a barrier past the phase that the other side waits for.
        return fault.order > root.order and not (fault.stale_wait and fault.stale_wait.site == fault.site)
    if root.loaded is fault.loaded and (root.at.operation or root.other.operation):
        # An early arrival most often comes just before a stage is refilled early, and that race says more.
        if fault.kind in (*_EARLY_ARRIVALS, FaultKind.STUCK, *_EARLY_EXITS):
            return True
        if fault.kind == FaultKind.RACE and fault.at.operation and fault.order > root.order:
            # One missing wait exposes all the tiles of a stage.
            return (fault.at.access, fault.thread) == (root.at.access, root.thread) or _share_a_line(
                root, fault
            )
        if fault.kind in (FaultKind.MISSING_PROXY_FENCE, FaultKind.UNDEFINED_MEMORY):
            return _same_array(root, fault)
    if fault.kind == FaultKind.UNDEFINED_MEMORY:
        # Reading too early finds nothing there yet.
        return _same_array(root, fault) and fault.site in race.sites
    if fault.kind == FaultKind.RACE:
        # One missing barrier exposes all the arrays that it should have guarded.
        return fault.order > root.order and _share_a_line(root, fault)
    return not _same_array(root, fault) and _race_steers(race, fault)


def _share_a_line(one: Fault, other: Fault) -> bool:
    return not set(_origins([one])).isdisjoint(_origins([other]))


def _race_steers(race: _Cause, fault: Fault) -> bool:
    """A value read too early may serve as an index or a bound, long before the write shows the race."""
    if (
        race.first.kind != FaultKind.RACE
        or race.first.loaded is not fault.loaded
        or fault.kind not in _STEERED
    ):
        return False
    sites = {site.number: site for each in race.faults for site in _sites(each)}
    loads = [site for _, site in sorted(sites.items()) if site.access == "load"]
    return any(load.steers(fault.at) for load in loads[:_LOADS_FOLLOWED])


def _sites(fault: Fault) -> list[Site]:
    return [site for site in (fault.at, fault.other) if site.number]


def _origins(faults: list[Fault]) -> list[Origin]:
    return list(dict.fromkeys(site.origin for fault in faults for site in _sites(fault)))


def _listed(fault: Fault, origins: list[Origin]) -> str:
    more = f" and {len(origins) - _LINES_NAMED} more" if len(origins) > _LINES_NAMED else ""
    return ", ".join(line_name(fault, origin) for origin in origins[:_LINES_NAMED]) + more


def _most_telling(cause: _Cause) -> Fault:
    """A race for want of a fence or a scope shows the cure best.

    Where threads update one element, as in `y[j] += x`, no barrier would help. Their writes show that.
    """
    lines = _origins([cause.first])
    races = [fault for fault in cause.faults if fault.kind == FaultKind.RACE]
    telling = [race for race in races if race.detail in _TELLING] or [
        race for race in races if race.site == race.other_site and _origins([race]) == lines
    ]
    return telling[0] if telling else cause.first


def _finding(cause: _Cause, instance: Callable[[Fault], Fault | None] = lambda fault: None) -> Finding:
    first = _most_telling(cause)
    own = instance(first)
    first = own or first
    wording = WORDINGS[first.kind](first)
    if first.kind == FaultKind.RACE:
        races = [fault for fault in cause.faults + cause.consequences if fault.kind == FaultKind.RACE]
        wording = wording._replace(cure=race_cure(first, races))
    if first.kind == FaultKind.STUCK:
        wording = deadlock(cause.faults)
    if first.stale_wait and first.kind in (FaultKind.EARLY_WAIT, FaultKind.TOO_MANY_ARRIVALS):
        wording = wording._replace(origin=first.stale_wait.at.origin)
    launch = first.loaded.launch
    block, thread = coordinates(first.block, launch.grid), coordinates(first.thread, launch.block)
    count = 1 if own or first.kind == FaultKind.STUCK else sum(fault.count for fault in cause.faults)
    blamed = [wording.origin] if wording.origin else []
    origin, *related = dict.fromkeys([*blamed, *_origins(cause.faults + cause.consequences)])
    if first.overflow and first.overflow.at.origin not in (origin, *related):
        related.insert(0, first.overflow.at.origin)
    parts = [wording.what]
    if not wording.names_threads:
        parts.append(f"{'first ' * (count > 1)}in block {triple(block)}, thread {triple(thread)}")
    if count > 1:
        parts.append(counted(count, "time"))
    if first.kind != FaultKind.STUCK and (others := _origins(cause.faults)[len(_origins([first])) :]):
        parts.append(f"also on {_listed(first, others)}")
    if cause.consequences:
        kinds = dict.fromkeys(WORDINGS[fault.kind](fault).kind for fault in cause.consequences)
        parts.append(
            f"it leads to more faults ({', '.join(kinds)}) on {_listed(first, _origins(cause.consequences))}"
        )
    cure = wording.cure
    if first.stale_wait and wording.kind in ("race", "sync", "hang"):
        cure = f"{stale_wait(first.stale_wait)} {cure}"
        related += {first.stale_wait.at.origin} - {origin, *related}
    for in_cuda, own_words in launch.module.dialect.spellings:
        cure = cure.replace(in_cuda, own_words)
    message = f"{'; '.join(parts)}. {cure}".rstrip()
    number = first.launch if launch.number is None else launch.number
    return Finding(
        wording.kind, message, origin.file, origin.line, block, thread, count, tuple(related), number
    )
