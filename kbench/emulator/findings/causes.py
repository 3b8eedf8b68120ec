"""Sorts strikes into causes, puts the root cause first, and folds its consequences into it."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

from kbench.core.findings import Finding, Origin
from kbench.core.summary import counted
from kbench.emulator.findings.flow import Pair
from kbench.emulator.findings.messages import WORDINGS, line_name, triple
from kbench.emulator.findings.naming import coordinates
from kbench.emulator.findings.strikes import Strike
from kbench.emulator.machine.code import Kind, Space
from kbench.emulator.machine.races import Cause
from kbench.emulator.machine.state import FaultKind

_BARRIER_FAULTS = {
    FaultKind.DIVERGENT_BARRIER,
    FaultKind.EXITED_BEFORE_BARRIER,
    FaultKind.LAPPED_BARRIER,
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
_LINES_NAMED = 4
_LOADS_FOLLOWED = 4


@dataclass(eq=False)
class _Cause:
    strikes: list[Strike] = field(default_factory=list)
    consequences: list[Strike] = field(default_factory=list)

    @property
    def first(self) -> Strike:
        return self.strikes[0]

    @cached_property
    def sites(self) -> set[int]:
        return {site for strike in self.strikes for site in (strike.site, strike.other_site) if site}


def findings_from(strikes: list[Strike]) -> list[Finding]:
    grouped: dict[Hashable, _Cause] = {}
    for strike in strikes:
        grouped.setdefault(_cause_key(strike), _Cause()).strikes.append(strike)
    everything = list(grouped.values())
    owners = {cause: cause for cause in everything}
    for cause in everything:
        roots = (
            owners[other] for other in everything if owners[other] is not cause and _explains(other, cause)
        )
        if root := next(roots, None):
            root.consequences += cause.strikes + cause.consequences
            owners = {folded: root if owner is cause else owner for folded, owner in owners.items()}
    causes = [cause for cause in everything if owners[cause] is cause]
    causes.sort(key=lambda cause: min(strike.order for strike in cause.strikes + cause.consequences))
    return [_finding(cause) for cause in causes]


def _cause_key(strike: Strike) -> Hashable:
    """Faults of one kind on one array have one cause. Otherwise each line is its own."""
    if strike.area:
        return strike.kind, strike.area.start, strike.area.space == Space.GLOBAL or strike.loaded
    if strike.kind in _BARRIER_FAULTS or strike.kind == FaultKind.ABSENT_LANE:
        return strike.kind in _BARRIER_FAULTS, strike.loaded
    if strike.kind == FaultKind.UNDEFINED_REGISTER:
        return strike.kind, strike.loaded, strike.offset
    return strike.kind, strike.sites.origin(strike.site)


def _explains(cause: _Cause, effect: _Cause) -> bool:
    root, strike = cause.first, effect.first
    later = strike.order > root.order
    if root.kind == FaultKind.ABORT:
        # A GPU would have stopped here.
        return later and strike.kind != FaultKind.ABORT and not _race_steers(effect, root)
    if root.kind in _BARRIER_FAULTS:
        # A thread that skips a barrier may do its damage before anyone waits at that barrier.
        if strike.kind == FaultKind.RACE:
            return strike.block == strike.other_block and not _race_steers(effect, root)
        if strike.kind == FaultKind.UNDEFINED_MEMORY:
            return strike.area is not None and strike.area.space == Space.SHARED
        return later and strike.kind in (FaultKind.HANG, *_WARP_FAULTS)
    if root.kind in _WARP_FAULTS - {FaultKind.ABSENT_LANE}:
        return later and strike.kind in (FaultKind.RACE, FaultKind.HANG, *_WARP_FAULTS, *_BARRIER_FAULTS)
    if root.kind == FaultKind.RACE:
        return _race_explains(cause, effect)
    if root.kind == FaultKind.MISALIGNED:
        # A vector that does not divide the row is misaligned in some rows, and overruns the last.
        return later and strike.kind == FaultKind.OUT_OF_BOUNDS and _same_array(root, strike)
    if root.kind == FaultKind.OUT_OF_BOUNDS and strike.kind == FaultKind.RACE:
        # An index that runs off the last row has first run into the other rows, which other threads own.
        return _same_array(root, strike) and not cause.sites.isdisjoint(effect.sites)
    if root.kind == FaultKind.OUT_OF_BOUNDS or (root.kind in _UNDEFINED and not root.reached):
        return later and _follows_a_bad_value(root, strike)
    return False


def _same_array(one: Strike, other: Strike) -> bool:
    return one.area is not None and other.area is not None and one.area.start == other.area.start


def _follows_a_bad_value(root: Strike, strike: Strike) -> bool:
    """What the emulator made up for a missing value may have sent the thread anywhere."""
    if strike.kind == FaultKind.OUT_OF_BOUNDS:
        # Or the thread should not be at work at all, and overruns each of its arrays.
        has_cause = bool(root.detail) or strike.count == root.count
        return has_cause and (strike.block, strike.thread) == (root.block, root.thread)
    return strike.kind == FaultKind.HANG or (
        strike.kind == FaultKind.UNDEFINED_MEMORY and _same_array(root, strike)
    )


def _race_explains(race: _Cause, effect: _Cause) -> bool:
    root, strike = race.first, effect.first
    if strike.kind == FaultKind.UNDEFINED_MEMORY:
        # Reading too early finds nothing there yet.
        return _same_array(root, strike) and strike.site in race.sites
    if strike.kind == FaultKind.RACE:
        # One missing barrier exposes all the arrays that it should have guarded.
        return strike.order > root.order and not set(_origins([strike])).isdisjoint(_origins([root]))
    return not _same_array(root, strike) and _race_steers(race, strike)


def _race_steers(race: _Cause, strike: Strike) -> bool:
    """A value read too early may serve as an index or a bound, long before the write shows the race."""
    sites = strike.sites
    if (
        race.first.kind != FaultKind.RACE
        or race.first.loaded is not strike.loaded
        or strike.kind not in _STEERED
    ):
        return False
    loads = [site for site in sorted(race.sites) if sites.step(site).kind == Kind.LOAD]
    return any(Pair.of(sites, load, strike.site).first_steers_second() for load in loads[:_LOADS_FOLLOWED])


def _origins(strikes: list[Strike]) -> list[Origin]:
    sites = [(strike.sites, site) for strike in strikes for site in (strike.site, strike.other_site) if site]
    return list(dict.fromkeys(known.origin(site) for known, site in sites))


def _listed(strike: Strike, origins: list[Origin]) -> str:
    more = f" and {len(origins) - _LINES_NAMED} more" if len(origins) > _LINES_NAMED else ""
    return ", ".join(line_name(strike, origin) for origin in origins[:_LINES_NAMED]) + more


def _most_telling(cause: _Cause) -> Strike:
    """Where threads update one element, as in `y[j] += x`, no barrier would help. Their writes show that."""
    lines = _origins([cause.first])
    rivals = (s for s in cause.strikes if s.kind == FaultKind.RACE and s.site == s.other_site)
    return next((strike for strike in rivals if _origins([strike]) == lines), cause.first)


def _with_widest_lack(strike: Strike, cause: _Cause) -> Strike:
    """The cure must hold for all the races of a finding, not only for the pair of threads that it names."""
    if strike.kind != FaultKind.RACE:
        return strike
    races = (other for other in cause.strikes + cause.consequences if other.kind == FaultKind.RACE)
    lacks = [other.detail for other in races if other.detail != Cause.COPY_PENDING]
    return replace(strike, detail=max([strike.detail, *lacks]))


def _finding(cause: _Cause) -> Finding:
    first = _with_widest_lack(_most_telling(cause), cause)
    wording = WORDINGS[first.kind](first)
    launch = first.loaded.launch
    block, thread = coordinates(first.block, launch.grid), coordinates(first.thread, launch.block)
    count = sum(strike.count for strike in cause.strikes)
    origin, *related = _origins(cause.strikes + cause.consequences)
    parts = [wording.what]
    if not wording.names_threads:
        parts.append(f"{'first ' * (count > 1)}in block {triple(block)}, thread {triple(thread)}")
    if count > 1:
        parts.append(counted(count, "time"))
    if others := _origins(cause.strikes)[len(_origins([first])) :]:
        parts.append(f"also on {_listed(first, others)}")
    if cause.consequences:
        kinds = dict.fromkeys(WORDINGS[strike.kind](strike).kind for strike in cause.consequences)
        parts.append(
            f"it leads to more faults ({', '.join(kinds)}) on {_listed(first, _origins(cause.consequences))}"
        )
    message = f"{'; '.join(parts)}. {wording.cure}".rstrip()
    return Finding(wording.kind, message, origin.file, origin.line, block, thread, count, tuple(related))
