"""Follows terms that are left out, or that are too many, to the loop bound or the mask that chose them."""

from collections.abc import Iterator

import numpy as np

from kbench.analysis.evidence.case import Case
from kbench.analysis.evidence.differences import Use
from kbench.analysis.evidence.leads import Lead, offsets_of, shared_out
from kbench.core.findings import Origin
from kbench.replay.history.logs.addressing import passes_of, terms_of
from kbench.replay.history.logs.describing import describe
from kbench.replay.history.logs.questions import item_of, reasons_for
from kbench.replay.history.logs.reading import Form, Item, condition_of, is_bound, is_choice
from kbench.replay.history.nodes import Role
from kbench.replay.numbers import brief

_MOST_CONSTANTS = 6
_MOST_ON_THE_WAY = 10
_DEEPEST = 3


def omission_leads(case: Case, use: Use) -> list[Lead]:
    if not len(use.reads.nodes):
        store = case.origin(case.history.roots[0])
        return [Lead(store, f". Line {store.line} stores the result without it", 0.2)]
    node = _nearest_read(use)
    was_read = use.is_zeroed or bool(use.missing.any() and case.has_read(use.view, node, use.missing))
    masks = list(_from_masks(case, use, node, was_read))
    loops = list(_from_loops(case, use, node, was_read))
    if not was_read and not _is_short(use) and _repeats_instead(case, use, node):
        repeats = list(_from_repeats(case, node))
        return shared_out([*shared_out(repeats, 4), *shared_out(loops, 1), *shared_out(masks, 1)], 0.8)
    if loops:
        # A bound that is rounded down loses less than a pass, and a mask could lose as little.
        return shared_out([*shared_out(loops, 4 if _is_short(use) else 1), *shared_out(masks, 1)], 0.8)
    # If a whole sum is absent, no line that is there need have left it out.
    is_absent = was_read and use.used.sum() == 1 and use.missing.sum() > 8
    return shared_out(masks, min(0.2 if is_absent else 0.7, sum(each.weight for each in masks) / 10))


def _is_short(use: Use) -> bool:
    return bool(use.missing.sum() + use.surplus.sum() < use.used.sum() / 2)


def _repeats_instead(case: Case, use: Use, node: int) -> bool:
    """The load ran often enough to bring all that is missing too, but kept coming back to what it had."""
    sites = case.history.nodes["site"]
    elements = use.reads.elements[sites[use.reads.nodes] == sites[node]]
    return 0 < int(use.missing.sum()) <= len(elements) - len(np.unique(elements))


def _from_repeats(case: Case, node: int) -> Iterator[Lead]:
    sites = case.history.nodes["site"]
    # Only after its first pass does a loop's counter show as one.
    last, load = int(np.flatnonzero(sites == sites[node])[-1]), case.origin(node)
    reason = f". Line {load.line} reads others several times"
    yield Lead(load, reason, 2.0)
    log, entry = case.logs.entry_of(case.history, last)
    heads = {log.place(each.bound).origin for each in (passes_of(log, entry) if entry else ())}
    for term in (each for each in case.address_terms(last) if each.identity not in case.terms_of_output):
        subject = f"`{term.name}` on line {term.origin.line}" if term.name else f"line {term.origin.line}"
        what = "moves the address from pass to pass" if term.is_counter else "helps to make the address"
        # A loop's own step is seldom wrong, and one that is added by hand often is.
        weight = 0.5 if term.origin in heads else 5.0 if term.is_counter else 2.0
        yield Lead(term.origin, f"{reason}, and {subject} {what}", weight)


def _nearest_read(use: Use) -> int:
    """The load that came nearest to what is missing, or else one of a surplus element."""
    differing = np.flatnonzero(use.missing)[0] if use.missing.any() else np.flatnonzero(use.surplus)[-1]
    distances = np.abs(use.reads.elements - differing) + use.used.size * ~use.used.flat[use.reads.elements]
    return int(use.reads.nodes[distances.argmin()])


def _from_loops(case: Case, use: Use, node: int, was_read: bool) -> Iterator[Lead]:
    log, entry = case.logs.entry_of(case.history, node)
    offsets = offsets_of(use.view, use.reads.elements)
    own = offsets[use.reads.nodes == node][0]
    missing, surplus = (offsets_of(use.view, np.flatnonzero(each)) for each in (use.missing, use.surplus))
    # The last pass of an outer loop ends all those within it too, so the outermost that fits is taken.
    for level, loop in reversed(list(enumerate(passes_of(log, entry) if entry else ()))):
        if not loop.step:
            continue
        bound = condition_of(log, loop.bound)
        if len(surplus):
            if loop.is_last and not np.isin(surplus - loop.step, surplus).any():
                yield from _of_test(case, bound, 2.0, ". Its last pass reads them")
        elif was_read:
            if loop.is_last and own - loop.step in missing and own + loop.step not in missing:
                yield from _of_lost_passes(case, node, log.place(loop.bound).origin)
        else:
            first = missing.min() if loop.step > 0 else missing.max()
            before = use.reads.nodes[offsets == first - loop.step][-2:].tolist()
            if any(_is_in_last_pass(case, each, node, level) for each in before):
                yield from _of_test(case, bound, 2.0, ". One more pass would read the first of them")
                return


def _is_in_last_pass(case: Case, node: int, like: int, level: int) -> bool:
    if case.history.place(node).frames != case.history.place(like).frames:
        return False
    log, entry = case.logs.entry_of(case.history, node)
    return any(each.is_last for each in list(passes_of(log, entry) if entry else ())[level : level + 1])


def _of_lost_passes(case: Case, node: int, loop: Origin) -> Iterator[Lead]:
    """Only the last pass counts, so something in the loop starts afresh."""

    def is_inside(other: int) -> bool:
        log, entry = case.logs.entry_of(case.history, other)
        return bool(entry) and any(log.place(each).origin == loop for each in log.branches_around(entry))

    reason = f". Of the loop on line {loop.line}, only the last pass counts"
    for constant in filter(is_inside, _constants(case)):
        origin, value = case.origin(constant), brief(case.float_of(constant))
        yield Lead(origin, f"{reason}, and line {origin.line} brings a fresh {value} into it", 4.0)
    for last in list(filter(is_inside, case.way_from(node)[: 2 * _MOST_ON_THE_WAY]))[-1:]:
        yield Lead(case.origin(last), f"{reason}, by way of line {case.origin(last).line}", 2.0)


def _from_masks(case: Case, use: Use, node: int, was_read: bool) -> Iterator[Lead]:
    """The tests that the elements which do count went through, and those that gave the element a constant."""
    h, load = case.history, case.origin(node)
    loads = {case.origin(int(each[0])) for each in case.by_site(np.flatnonzero(h.roles == Role.INPUT))}
    at_load = 0.2 if was_read else 1.0 if use.surplus.any() else 2.0
    for constant in _constants(case) if use.missing.any() else ():
        # The optimiser puts the first value of a sum on the line of its loop, behind a test of its own.
        is_first_value = h.place(constant).text.startswith(("for", "while"))
        if not is_first_value and (item := item_of(case.logs, h, constant)):
            origin = case.origin(constant)
            weight = 2 * at_load if origin == load else 0.2 if origin in loads else 4.0
            for test in (
                each
                for each in _conditions(item)
                if _origin(each) == origin and describe(each).kind == "mask"
            ):
                yield from _of_test(case, test, weight, ". There it gives a constant")
    # The tests that let the element be written at all hold for all of its terms alike.
    log, store = case.logs.entry_of(h, h.roots[0])
    of_store = {log.place(each).origin for each in log.branches_around(store) if not is_bound(log, each)}
    way = {case.origin(each): each for each in reversed(case.way_from(node))}
    for origin, each in list(way.items())[::-1][:_MOST_ON_THE_WAY]:
        yield Lead(origin, f". Those that count go through line {origin.line}", 0.3)
        if item := item_of(case.logs, h, each):
            for test in (each for each in _conditions(item) if _origin(each) not in of_store):
                weight = at_load if origin == load else 1.0 if was_read else 0.5
                is_selection = is_choice(test.operand.log.step(test.operand.entry))
                yield from _of_test(case, test, 3.0 if is_selection else weight)
    if not was_read:
        for term in case.address_terms(node):
            if term.name and term.identity not in case.terms_of_output and not term.is_counter:
                yield Lead(term.origin, f". `{term.name}` on line {term.origin.line} chooses them", 0.8)


def _conditions(item: Item) -> list[Item]:
    return [each for each in reasons_for(item, is_in_history=True) if each.form == Form.CONDITION]


def _origin(item: Item) -> Origin:
    return item.operand.log.place(item.operand.entry).origin


def _of_test(case: Case, test: Item, weight: float, remark: str = "") -> Iterator[Lead]:
    """Its own line, and those that made what it compares. A thread's own row or column is seldom wrong."""
    origin, found = _origin(test), describe(test)
    compared = f" at {found.note}" * bool(found.note and len(found.note) < 60)
    reason = f". The {'loop' if found.kind == 'bound' else 'mask'} on line {origin.line}"
    reason += f" {'ends' if found.kind == 'bound' else 'decides'}{compared}"
    yield Lead(origin, reason + remark, weight)
    for term in terms_of(test.operand):
        if 0 < term.depth <= _DEEPEST and term.identity not in case.terms_of_output and not term.is_counter:
            line = term.origin.line
            cause = f"`{term.name}` comes from line {line}" if term.name else f"that depends on line {line}"
            if term.name and found.kind == "bound":
                cause = f"`{term.name}` is {term.value:,} on line {line}"
            # A count of passes or a whole mask that has a line to itself is likelier than the test of it.
            share = 1.3 if term.is_truth or found.kind == "bound" else 0.6
            yield Lead(term.origin, f"{reason}, and {cause}{remark}", share * weight / term.depth**2)


def _constants(case: Case) -> list[int]:
    """One for each of the latest lines that give the element a constant."""
    h = case.history
    nodes = np.flatnonzero((h.roles == Role.CONSTANT) & h.is_ingredient)
    lines = {case.origin(int(each[-1])): int(each[-1]) for each in case.by_site(nodes)}
    return sorted(lines.values())[-_MOST_CONSTANTS:]
