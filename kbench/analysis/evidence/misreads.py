"""Follows a read of the wrong elements to the statement that made its address."""

from collections.abc import Iterator, Sequence

import numpy as np

from kbench.analysis.evidence.case import Case
from kbench.analysis.evidence.differences import Use
from kbench.analysis.evidence.leads import Lead, offsets_of, shared_out
from kbench.analysis.evidence.parameters import Unread
from kbench.core.job import View
from kbench.replay.history.logs.addressing import Term
from kbench.replay.history.nodes import Role

_EXCHANGES = (Role.LOADED, Role.STORED, Role.SHUFFLED)


def misread_leads(case: Case, use: Use, uses: Sequence[Use], unread: Sequence[Unread]) -> list[Lead]:
    """A variable that also finds the output, or an input that is right, is taken to be right."""
    h, node = case.history, _last_pass(case, use)
    anchors = [int(each.nodes_of(each.used)[0]) for each in uses if _is_anchor(each)]
    right = {*case.terms_of_output, *(term.identity for each in anchors for term in case.address_terms(each))}
    terms = case.address_terms(node)
    own = [term for term in terms if term.identity not in right]
    is_routed = any(_exchanges(case, node)) and case.has_read(use.view, node, use.missing)
    if not is_routed and (index := _wrong_index(use, own)):
        term, wanted = index
        reason = f", because `{term.name}` is {term.value} on line {term.origin.line}, and not {wanted}"
        return [Lead(term.origin, reason, 0.85 if anchors else 0.6, bool(anchors))]
    load = case.origin(node)
    leads = [Lead(load, f". It does so on line {load.line}", 2.0)]
    leads += (_lead_of(term, use.view, _shift(use), unread, 2.0) for term in own)
    leads += (_lead_of(term, use.view, _shift(use), (), 0.3) for term in terms if term not in own)
    if is_routed:
        for each in _exchanges(case, node):
            reason = f". Its block read both, and passes them on through line {case.origin(each).line}"
            leads.append(Lead(case.origin(each), reason, 3.0))
    if not anchors:  # The inputs may be those of another element, whose place this result took.
        store, shared = case.origin(h.roots[0]), {term.identity for term in terms}
        for origin in (
            store,
            *(term.origin for term in case.terms_of_output.values() if term.identity not in shared),
        ):
            leads.append(Lead(origin, f". Line {origin.line} may put the result in the wrong place", 1.0))
    return shared_out(leads, 0.8)


def _last_pass(case: Case, use: Use) -> int:
    """Of a load that reads a wrong element. Only after its first pass does a loop's counter show as one."""
    sites, nodes = case.history.nodes["site"], use.nodes_of(use.used)
    return int(nodes[sites[nodes] == sites[use.nodes_of(use.surplus)[0]]][-1])


def _is_anchor(use: Use) -> bool:
    """It was read rightly, and that is no matter of course."""
    return use.needed is not None and not use.differs and bool(use.used.any() and not use.used.all())


def _exchanges(case: Case, node: int) -> Iterator[int]:
    """The user's own shuffles and accesses of memory, on the way from a load to the element."""
    h = case.history
    for each in case.way_from(node)[:-1]:
        if h.roles.item(each) in _EXCHANGES and not h.place(each).manages_threads:
            yield each


def _shift(use: Use) -> int | None:
    """The bytes from each used element to a needed one, if those are the same for all."""
    if use.needed is None:
        return None
    needed, used = (offsets_of(use.view, np.flatnonzero(each)) for each in (use.needed, use.used))
    return int(needed[0] - used[0]) if len(needed) == len(used) and not np.ptp(needed - used) else None


def _wrong_index(use: Use, terms: Sequence[Term]) -> tuple[Term, int] | None:
    """The one variable that is the index on the one axis where the two differ, and what is needed there."""
    if _shift(use) is None or use.needed is None:
        return None
    needed, used = np.argwhere(use.needed), np.argwhere(use.used)
    axes = np.flatnonzero(needed[0] != used[0])
    if len(axes) != 1 or np.ptp(used[:, axes[0]]):
        return None
    wanted = use.view.strides[axes[0]], used[0, axes[0]]
    found = [
        term for term in terms if (term.slope, term.value) == wanted and term.name and not term.is_counter
    ]
    return (found[0], int(needed[0, axes[0]])) if len(found) == 1 else None


def _lead_of(term: Term, view: View, shift: int | None, unread: Sequence[Unread], weight: float) -> Lead:
    line = term.origin.line
    strides = {stride // view.dtype.itemsize for stride in view.strides} - {0, 1}
    for parameter in unread:
        if parameter.value in strides and term.factors and parameter.value not in term.factors:
            reason = (
                f". Line {line} helps to make that address, and nothing reads `{parameter.name}`, "
                f"which is {parameter.value}, as a stride of {view.name} is"
            )
            return Lead(term.origin, reason, 8 * weight)
    is_number = term.name and not term.is_counter and abs(term.value) < 1 << 32
    if is_number and shift and term.slope and not shift % term.slope:
        wanted = term.value + shift // term.slope
        reason = f". `{term.name}` is {term.value:,} on line {line}, and {wanted:,} would read the right ones"
        return Lead(term.origin, reason, 2 * weight)
    subject = f"`{term.name}` on line {line}" if term.name else f"Line {line}"
    return Lead(term.origin, f". {subject} helps to make that address", weight * (1.3 if term.factors else 1))


def address_leads(case: Case, view: View, node: int, unread: Sequence[Unread]) -> list[Lead]:
    """All that makes the address of a load, for when nothing tells which elements are needed."""
    load, terms = case.origin(node), case.address_terms(node)
    leads = [
        _lead_of(term, view, None, unread, 2.0) for term in terms if term.identity not in case.terms_of_output
    ]
    return shared_out([Lead(load, f". Line {load.line} reads {view.name}", 2.0), *leads], 0.7)
