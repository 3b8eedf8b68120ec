"""Compares the elements of each input that the reference needs with those that the kernel used."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.evidence.asking import Questioner, Unanswered, inputs_of
from kbench.analysis.evidence.case import Case, Reads
from kbench.analysis.evidence.needs import Mask, Needs
from kbench.core.comparison import is_floating
from kbench.core.job import View
from kbench.core.located import InputUse
from kbench.core.portions import region_in_words
from kbench.core.wording import element

_NOTICEABLE = 1e-4
"""A change of the kernel's value, relative to its error, that is more than terms which cancel could make."""


@dataclass(frozen=True, slots=True, eq=False)
class Use:
    view: View
    reads: Reads
    used: Mask
    """The elements that went into the wrong element or steered it, but for those with a factor of zero."""
    needed: Mask | None = None

    @property
    def missing(self) -> Mask:
        return np.asarray(~self.used & (self.used if self.needed is None else self.needed))

    @property
    def surplus(self) -> Mask:
        return np.asarray(self.used & ~(self.used if self.needed is None else self.needed))

    @property
    def differs(self) -> bool:
        return bool(self.missing.any() or self.surplus.any())

    @property
    def is_misplaced(self) -> bool:
        """The kernel used some elements in place of others."""
        return bool(self.missing.any() and self.surplus.any())

    @property
    def is_zeroed(self) -> bool:
        """The kernel did bring all that is missing, but multiplied it by zero."""
        missing = np.flatnonzero(self.missing)
        return bool(len(missing) and np.isin(missing, self.reads.elements).all())

    def nodes_of(self, elements: Mask) -> NDArray[np.intp]:
        return np.unique(self.reads.nodes[elements.flat[self.reads.elements]])

    def for_drawing(self, case: Case) -> InputUse:
        return InputUse(self.view.name, case.element.name, self.needed, self.used)


def use_of(case: Case, view: View) -> Use:
    reads, used = case.reads(view), np.zeros(view.shape, bool)
    counts = np.array([case.influence.effect(node) != "zeroed" for node in reads.nodes.tolist()], bool)
    used.flat[reads.elements[counts]] = True
    return Use(view, reads, used)


def with_needs(case: Case, use: Use, questioner: Questioner, unread: Callable[[View], Mask | None]) -> Use:
    """A difference counts only if it could be the fault. `unread` gives the elements that no thread read."""
    needs = Needs(questioner, use.view)
    surplus = np.asarray(use.used & ~needs.among(use.used))
    # Behind a clamp, elements may matter together although none does alone.
    if surplus.any() and (needs.matters(surplus) or not _kernel_feels(case, use, surplus, needs)):
        surplus = np.zeros_like(surplus)
    steers = any(each.array == use.view.name for each in case.history.steering)
    missing = needs.among(np.asarray(~use.used)) if surplus.any() or not steers else np.zeros_like(surplus)
    needed = use.used & ~surplus | missing
    if steers and not (missing.sum() == surplus.sum() > 0 and _is_box(needed) and _is_box(use.used)):
        # A search, a sort or a histogram rightly passes over elements that would count with other values,
        # and looks at some that turn out not to. Only a whole box in the wrong place is then a difference,
        # or an element that no thread reads.
        never, surplus = unread(use.view), np.zeros_like(surplus)
        missing = surplus if never is None else needs.among(np.asarray(never & ~use.used))
    values = questioner.values_of(use.view)
    if surplus.any():
        is_clamped = not case.expected and not missing.any()  # Such a zero needs nothing, for now.
        is_harmless = is_clamped or np.array_equal(values[surplus], values[missing])  # It may be symmetric.
    else:
        # A kernel may know that some elements are zero, or leave out terms that are too small to matter.
        is_known = not np.any(np.isfinite(values[missing]) & (values[missing] != 0))
        is_harmless = is_known or not needs.matters(missing, float(case.element.seen.allowed))
    if not (is_harmless or missing.any() or (use.used & ~surplus).any()):
        raise Unanswered("it ignores that argument here, and may have a copy of its own")
    return replace(use, needed=use.used if is_harmless else np.asarray(use.used & ~surplus | missing))


def _kernel_feels(case: Case, use: Use, surplus: Mask, needs: Needs) -> bool:
    """Elements may be in a history and yet have no effect, as in a maximum that is taken out again."""
    h, nodes = case.history, use.nodes_of(surplus)
    is_one_float = h.sizes[nodes] == use.view.dtype.itemsize
    if not (is_floating(use.view.dtype) and case.can_suppose and is_one_float.all()):
        return needs.matters(np.asarray(~use.used))
    chosen = surplus.flat[use.reads.elements]
    nodes, elements = use.reads.nodes[chosen], use.reads.elements[chosen]
    unchanged, error = case.supposing(nodes[:0], 0.0), abs(case.value - case.expected)
    moves = (abs(case.supposing(nodes, each.flat[elements]) - unchanged) for each in needs.alternatives)
    return any(_NOTICEABLE * error < move < np.inf for move in moves) or needs.matters(np.asarray(~use.used))


def confirmation(case: Case, uses: Sequence[Use], questioner: Questioner) -> str:
    """A sentence, if the reference gives the kernel's value once it is made to see what the kernel saw."""
    changed = {}
    for use in uses:
        assert use.needed is not None
        given = questioner.values_of(use.view)
        changed[use.view] = values = given.copy()
        if use.is_misplaced and use.needed.sum() == use.used.sum():
            values[use.needed] = given[use.used]
        elif not use.surplus.any():
            values[use.missing] = 0
        else:
            return ""
    with suppress(Unanswered):
        if changed and case.is_near(questioner.answer(changed), case.value):
            instead = "the kernel's elements" if uses[0].is_misplaced else "zeros"
            return f"With {instead} in their place, the reference gives the wrong value too."
    return ""


def in_words(use: Use) -> str:
    """A clause, which begins in lower case."""
    assert use.needed is not None
    needed, used = (_region(use.view, each) for each in (use.needed, use.used))
    if use.is_misplaced:
        if not all(_is_box(each) for each in (use.needed, use.used)):
            needed, used = (_region(use.view, each, True) for each in (use.missing, use.surplus))
            return f"the reference uses {needed}; the kernel read {used} in their place"
        return f"the reference uses {needed}; the kernel read {used}"
    if use.surplus.any():
        return f"the kernel uses {_region(use.view, use.surplus, True)}, which the reference does not"
    fate = "multiplies by zero" if use.is_zeroed else "leaves out"
    if not use.used.any():
        return f"the reference uses {needed}; the kernel {fate} all of that"
    return f"the reference uses {needed}; the kernel {fate} {_region(use.view, use.missing, True)}"


def _is_box(mask: Mask) -> bool:
    return not mask.ndim or mask.sum() == np.prod([np.ptp(axis) + 1 for axis in np.nonzero(mask)])


def _region(view: View, mask: Mask, gives_example: bool = False) -> str:
    if not mask.any():
        return f"none of {view.name}"
    words = region_in_words(view.name, view.shape, np.flatnonzero(mask))
    if gives_example and not _is_box(mask):
        words += f" (such as {element(view.name, tuple(np.argwhere(mask)[0].tolist()))})"
    return words


def comparable(case: Case, views: Sequence[View]) -> Iterator[View]:
    """The inputs of plain numbers in which each element has memory to itself."""
    inputs = inputs_of(case.run)
    arrays = {view: case.run.arguments.contents(inputs[view]) for view in views}
    for view, array in arrays.items():
        axes, row_size = view.rows
        is_plain = view.dtype.kind in "biu" or (is_floating(view.dtype) and view.dtype.kind != "c")
        is_apart = row_size * np.prod([extent for _, extent in axes]) == array.nbytes
        others = (each for other, each in arrays.items() if other != view)
        if is_plain and is_apart and not any(np.shares_memory(array, each) for each in others):
            yield view
