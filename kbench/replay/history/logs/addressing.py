"""Takes an address or a condition apart: which statements made it, and how far each one moves it."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kbench.core.findings import Origin
from kbench.emulator.state.code import Kind
from kbench.replay.history.logs.log import Log, Operand
from kbench.replay.history.logs.reading import Form, Item, is_bound, is_choice, is_copy
from kbench.replay.history.relevance import is_comparison

_MOST_ENTRIES = 400


class Term(NamedTuple):
    """A value on the way, which a variable holds or another line takes."""

    origin: Origin
    name: str
    site: int
    value: int
    slope: int | None = None
    """How far the address moves, in bytes, when the value grows by 1. None if that is no fixed number."""
    depth: int = 0
    """How many lines lie between."""
    is_counter: bool = False
    """A loop carries it from pass to pass."""
    is_truth: bool = False
    factors: tuple[int, ...] = ()
    """The numbers that its line multiplies."""

    @property
    def identity(self) -> object:
        return self.origin, self.name or self.site


class Pass(NamedTuple):
    """Where an access stands within one loop around it."""

    bound: int
    """The entry of the test that ended the loop."""
    step: int | None
    """The bytes that the address moves in a pass. None if there is no second pass to tell by."""
    is_last: bool


def terms_of(taken: Operand) -> list[Term]:
    """The latest value of each variable and line behind an integer that an op took, the latest first."""
    log, pending = taken.log, list[tuple[int, int]]()
    slopes, depths = dict[Operand, int | None](), dict[Operand, int]()
    handed_on, factors = set[Operand](), dict[Origin, tuple[int, ...]]()

    def add(read: Operand, slope: int | None, depth: int) -> None:
        if giver := read.giver:
            if giver not in slopes:
                heapq.heappush(pending, (-giver.entry, giver.position))
            known = slopes.get(giver, 0)
            slopes[giver] = None if known is None or slope is None else known + slope
            if log.place(giver.entry).origin != log.place(read.entry).origin:
                handed_on.add(giver)
                depth += 1
            depths[giver] = min(depths.get(giver, depth), depth)

    add(taken, 1, 0)
    done: list[Operand] = []
    while pending and len(done) < _MOST_ENTRIES:
        negated, position = heapq.heappop(pending)
        done.append(result := Operand(log, -negated, position))
        for read, rate in _rates(log, result.entry):
            slope = slopes[result]
            add(read, None if slope is None or rate is None else slope * rate, depths[result])
        if log.step(result.entry).name.startswith(("mul", "mad")):
            origin = log.place(result.entry).origin
            factors[origin] = (*factors.get(origin, ()), *map(_signed, log.reads(result.entry)[:2]))
    terms: dict[object, Term] = {}
    for result in done:
        origin, variable = log.place(result.entry).origin, log.variable(result)
        if (variable or result in handed_on) and not _is_parameter(result):
            term = Term(origin, variable.name if variable else "", log.site(result.entry), _signed(result))
            term = term._replace(slope=slopes[result], depth=depths[result], factors=factors.get(origin, ()))
            term = term._replace(
                is_truth=is_comparison(step := log.step(result.entry)) or ".pred" in step.name
            )
            latest = terms.setdefault(term.identity, term)
            terms[term.identity] = latest._replace(is_counter=latest.is_counter or latest.value != term.value)
    return list(terms.values())


def _is_parameter(result: Operand) -> bool:
    """It is only handed in, on the line of the kernel's signature."""
    log, step = result.log, result.log.step(result.entry)
    if not (is_copy(step) or step.name.startswith("cvt")):
        return False
    if (giver := log.reads(result.entry)[0].giver) is None:
        return step.sources[0] in log.loaded.program.uniforms.parameters.values()
    return not log.variable(result) and _is_parameter(giver)


def variables_before(log: Log, entry: int) -> dict[str, Item]:
    """The latest result that each of the thread's variables got."""
    _, from_end = np.unique(log.entries["site"][entry - 1 : 0 : -1], return_index=True)
    found = {}
    for latest in filter(log.has_run, np.sort(entry - 1 - from_end).tolist()):
        for position in range(len(log.step(latest).results)):
            if variable := log.variable(result := Operand(log, latest, position)):
                found[variable.name] = Item(Form.RESULT, result)
    return found


def _rates(log: Log, entry: int) -> Iterator[tuple[Operand, int | None]]:
    """How much an op's result grows with each value that it takes."""
    step, reads = log.step(entry), log.reads(entry)
    if step.kind != Kind.COMPUTE or not log.has_run(entry):
        return
    name, numbers = step.name.partition(".")[0], list(map(_signed, reads))
    rates: list[int | None] = [None] * len(step.sources)
    if is_choice(step):
        rates = [1, 0, None] if numbers[2] else [0, 1, None]
    elif is_copy(step) or name in ("cvt", "cvta"):
        rates = [1]
    elif name == "add" or (name == "or" and not numbers[0] & numbers[1]):
        rates = [1, 1]
    elif name == "sub":
        rates = [1, -1]
    elif name in ("mul", "mad") and ".hi" not in step.name:
        rates = [numbers[1], numbers[0], 1]
    elif name == "shl":
        rates = [1 << (numbers[1] & 63), None]
    yield from zip(reads[: len(step.sources)], rates, strict=False)


def _signed(operand: Operand) -> int:
    step = operand.log.step(operand.entry)
    half = 1 << (63 if (*step.results, *step.reads)[operand.position].wide else 31)
    return int((operand.field("bits") + half) % (2 * half) - half)


def passes_of(log: Log, access: int) -> Iterator[Pass]:
    """Innermost first."""
    runs, addresses = log.runs_of(log.site(access)), log.entries["address"]
    for bound in (each for each in log.branches_around(access) if is_bound(log, each)):
        tests = log.runs_of(log.site(bound))
        # The loop may have run before, and the test that ended it then went the same way.
        ended = tests[(tests < access) & (log.entries["has_run"][tests] == log.has_run(bound))].max(initial=0)
        own = runs[(runs > ended) & (runs < bound)]
        firsts = own[np.unique(tests.searchsorted(own), return_index=True)[1]]
        step = int(addresses[firsts[1]] - addresses[firsts[0]]) if len(firsts) > 1 else None
        yield Pass(bound, step, bool(access >= firsts[-1]))
