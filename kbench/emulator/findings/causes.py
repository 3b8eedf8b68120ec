"""Sorts strikes into causes, puts the root cause first, and folds its consequences into it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from kbench.core.findings import Finding, Origin
from kbench.core.summary import counted
from kbench.emulator.findings.messages import WORDINGS, line_name, triple
from kbench.emulator.findings.naming import coordinates
from kbench.emulator.findings.strikes import Strike
from kbench.emulator.machine.code import Space
from kbench.emulator.machine.state import FaultKind

_BARRIER_FAULTS = {
    FaultKind.DIVERGENT_BARRIER,
    FaultKind.EXITED_BEFORE_BARRIER,
    FaultKind.BARRIER_NOT_MET,
    FaultKind.ARRIVED_TWICE,
    FaultKind.BAD_BARRIER,
}
_WARP_FAULTS = {FaultKind.NOT_IN_MASK, FaultKind.MASK_NOT_MET, FaultKind.PARTIAL_WARP, FaultKind.ABSENT_LANE}
_UNDEFINED = {FaultKind.UNDEFINED_MEMORY, FaultKind.UNDEFINED_REGISTER, FaultKind.ABSENT_LANE}
_LINES_NAMED = 4


@dataclass(eq=False)
class _Cause:
    strikes: list[Strike] = field(default_factory=list)
    consequences: list[Strike] = field(default_factory=list)

    @property
    def first(self) -> Strike:
        return self.strikes[0]


def findings_from(strikes: list[Strike]) -> list[Finding]:
    grouped: dict[Hashable, _Cause] = {}
    for strike in strikes:
        grouped.setdefault(_cause_key(strike), _Cause()).strikes.append(strike)
    causes = list(grouped.values())
    for cause in list(causes):
        root = next((other for other in causes if other is not cause and _explains(other, cause.first)), None)
        if root:
            root.consequences += cause.strikes + cause.consequences
            causes.remove(cause)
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


def _explains(cause: _Cause, strike: Strike) -> bool:
    root = cause.first
    later = strike.order > root.order
    same_array = root.area is not None and strike.area is not None and root.area.start == strike.area.start
    if root.kind == FaultKind.ABORT:
        # A GPU would have stopped here.
        return later and strike.kind != FaultKind.ABORT
    if root.kind in _BARRIER_FAULTS:
        # A thread that skips a barrier may do its damage before anyone waits at that barrier.
        in_one_block = strike.kind == FaultKind.RACE and strike.block == strike.other_block
        unwritten_yet = (
            strike.kind == FaultKind.UNDEFINED_MEMORY and strike.area and strike.area.space == Space.SHARED
        )
        return bool(
            in_one_block or unwritten_yet or (later and strike.kind in (FaultKind.HANG, *_WARP_FAULTS))
        )
    if root.kind in _WARP_FAULTS - {FaultKind.ABSENT_LANE}:
        return later and strike.kind in (FaultKind.RACE, FaultKind.HANG, *_WARP_FAULTS, *_BARRIER_FAULTS)
    if root.kind == FaultKind.RACE:
        # Reading too early finds nothing there yet.
        racing = {site for other in cause.strikes for site in (other.site, other.other_site)}
        return same_array and strike.kind == FaultKind.UNDEFINED_MEMORY and strike.site in racing
    if root.kind == FaultKind.OUT_OF_BOUNDS or (root.kind in _UNDEFINED and not root.reached):
        # What the emulator made up for the missing value may have sent the thread anywhere.
        return later and (
            strike.kind == FaultKind.HANG or (same_array and strike.kind == FaultKind.UNDEFINED_MEMORY)
        )
    return False


def _origins(strikes: list[Strike]) -> list[Origin]:
    sites = [(strike.sites, site) for strike in strikes for site in (strike.site, strike.other_site) if site]
    return list(dict.fromkeys(known.origin(site) for known, site in sites))


def _listed(strike: Strike, origins: list[Origin]) -> str:
    more = f" and {len(origins) - _LINES_NAMED} more" if len(origins) > _LINES_NAMED else ""
    return ", ".join(line_name(strike, origin) for origin in origins[:_LINES_NAMED]) + more


def _finding(cause: _Cause) -> Finding:
    first = cause.first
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
