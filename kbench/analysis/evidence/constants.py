"""Finds a constant, or the lanes that only pad a tile, without which the element would be right."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.evidence.case import Case
from kbench.core.located import Clue
from kbench.core.wording import counted
from kbench.replay.history.nodes import Role, Trait
from kbench.replay.numbers import FIRST_FLOAT, brief

_NEUTRAL = (-math.inf, math.inf, 0.0, 1.0)
"""The values that change no maximum, minimum, sum or product."""


def constant_clues(case: Case, tick: Callable[[], None]) -> list[Clue]:
    if not case.can_suppose or not case.expected:  # Too many changes would give a zero.
        return []
    found = list(_wrong_constants(case, tick)) or list(_padding_terms(case, tick))[:1]
    lines = {clue.origin for clue in found}
    return [Clue(each.origin, each.sentence, each.weight / len(lines)) for each in found]


def _wrong_constants(case: Case, tick: Callable[[], None]) -> Iterator[Clue]:
    h = case.history
    groups: dict[object, list[int]] = {}
    is_constant = (h.roles == Role.CONSTANT) & h.is_ingredient & (case.formats >= FIRST_FLOAT)
    for node in np.flatnonzero(is_constant).tolist():
        groups.setdefault((case.origin(node), h.nodes["bits"].item(node)), []).append(node)
    for nodes in map(np.array, groups.values()):
        tick()
        for value in _NEUTRAL:
            if case.is_near(case.supposing(nodes, value), case.expected):
                now = brief(case.float_of(int(nodes[-1])))
                origin = case.origin(int(nodes[-1]))
                sentence = (
                    f"With {brief(value)} in place of the constant {now} on line {origin.line}, "
                    f"the same steps give {case.element.name} its expected value."
                )
                yield Clue(origin, sentence, 0.85 if math.isinf(value) else 0.6)
                break


def _padding_terms(case: Case, tick: Callable[[], None]) -> Iterator[Clue]:
    for nodes in _on_padding(case):
        tick()
        for value in (0.0, -math.inf, math.inf):
            if case.is_near(case.supposing(nodes, value), case.expected):
                origin, made = case.origin(int(nodes[-1])), brief(case.float_of(int(nodes[-1])))
                sentence = (
                    f"Line {origin.line} also works on {counted(len(nodes), 'lane')} with a constant in "
                    f"place of data, and makes {made} there. Were that {brief(value)}, "
                    f"{case.element.name} would be right."
                )
                yield Clue(origin, sentence, 0.75)
                break


def _on_padding(case: Case) -> Iterator[NDArray[np.intp]]:
    """For each instruction, the times that an operand was a constant, if at other times it was data."""
    h = case.history
    is_data = h.nodes["traits"][h.sources[h.givers]] & Trait.FROM_MEMORY != 0
    computed = np.flatnonzero((h.roles == Role.COMPUTED) & (h.formats >= FIRST_FLOAT) & h.is_ingredient)
    groups: dict[object, list[NDArray[np.intp]]] = {}
    for nodes in case.by_site(computed):
        # An unrolled line has an instruction for each of a thread's lanes, and some may see only padding.
        place = h.place(int(nodes[0]))
        groups.setdefault((place.frames, place.operation.name, len(h.span(int(nodes[0])))), []).append(nodes)
    for parts in groups.values():
        nodes = np.concatenate(parts)
        for position in range(min(len(h.span(int(nodes[0]))), 3)):
            has_data = is_data[h.nodes["first_operand"][nodes] + position]
            if has_data.any() and h.floats[nodes[~has_data]].any():
                yield nodes[~has_data]
