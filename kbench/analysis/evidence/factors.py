"""Finds a line whose result is off by a factor that one of the kernel's variables or parameters holds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.evidence.case import Case
from kbench.analysis.evidence.parameters import scalars_of
from kbench.core.findings import Origin
from kbench.core.located import Clue
from kbench.replay.history.logs.addressing import variables_before
from kbench.replay.history.logs.describing import describe
from kbench.replay.history.logs.reading import Item
from kbench.replay.history.nodes import Role
from kbench.replay.numbers import FIRST_FLOAT
from kbench.replay.variables import mentions

_MOST_LINES = 40
_MOST_TRIED_BLINDLY = 3


class _Factor(NamedTuple):
    above: str
    below: str
    """Names among a case's numbers. Either may be empty."""

    def value(self, numbers: Mapping[str, float]) -> float:
        return numbers.get(self.above, math.nan) / numbers.get(self.below, math.nan)

    def __str__(self) -> str:
        return " and ".join(
            filter(
                None,
                [self.above and f"multiplied by {self.above}", self.below and f"divided by {self.below}"],
            )
        )


def factor_clues(cases: Sequence[Case], tick: Callable[[], None]) -> list[Clue]:
    """Among so many lines and variables one may suit one element by chance, so it must suit all."""
    cases = [case for case in cases if case.can_suppose and case.expected]
    if len(cases) < 2:
        return []
    results = list(map(_results_by_line, cases))
    numbers = list(map(_numbers, cases))
    found: dict[Origin, _Factor] = {}
    for origin, nodes in list(results[0].items())[:_MOST_LINES]:
        for factor in _candidates(cases[0], nodes, numbers[0]):
            tick()
            if all(
                origin in lines and _mends(case, lines[origin], factor.value(known))
                for case, lines, known in zip(cases, results, numbers, strict=True)
            ):
                found[origin] = factor
                break
    clues, variables = [], _variables(cases[0])
    for origin, factor in found.items():
        sentence = (
            f"Were the result of line {origin.line} {factor}, "
            f"the {len(cases)} wrong elements that were tried would be right."
        )
        clues.append(Clue(origin, sentence, 0.6 / len(found)))
        # A variable that would have to be taken out again may have been given the wrong value.
        for name in (each.strip("`") for each in factor):
            if name in variables and mentions(cases[0].history.place(int(results[0][origin][-1])).text, name):
                log, entry, _ = variables[name].operand
                if (source := log.place(entry).origin) != origin:
                    clues.append(
                        Clue(source, f"{sentence} Line {source.line} sets `{name}`.", 0.4 / len(found))
                    )
    return clues


def _mends(case: Case, nodes: NDArray[np.intp], factor: float) -> bool:
    return case.is_near(case.supposing(nodes, case.history.floats[nodes] * factor), case.expected)


def _results_by_line(case: Case) -> dict[Origin, NDArray[np.intp]]:
    """The floats that a line computes for other lines or for the output, the latest line first."""
    h = case.history
    sites, which = np.unique(h.nodes["site"][1:], return_inverse=True)
    origins = [h.place_of(site).origin for site in sites.tolist()]
    lines = np.append(-1, np.array([origins.index(each) for each in origins])[which])
    makers = h.sources[h.givers]
    is_result = np.zeros(len(h.nodes), bool)
    is_result[makers[(lines[makers] != lines[h.takers]) & h.is_maker[h.takers]]] = True
    is_result[h.sources[h.roots[0]]] = True
    nodes = np.flatnonzero(
        is_result & h.is_ingredient & (h.roles == Role.COMPUTED) & (h.formats >= FIRST_FLOAT)
    )
    return {origins[line]: nodes[lines[nodes] == line] for line in dict.fromkeys(lines[nodes][::-1].tolist())}


def _variables(case: Case) -> dict[str, Item]:
    """Those of the thread that wrote the element, as they were then."""
    log, entry = case.logs.entry_of(case.history, case.history.roots[0])
    return variables_before(log, entry) if entry else {}


def _numbers(case: Case) -> dict[str, float]:
    """The latest variables come first, since a parameter may hold the same number by chance."""
    named = {name: describe(each).value for name, each in reversed(_variables(case).items())}
    named = {**named, **scalars_of(case.run), **named}
    numbers = {f"`{name}`": float(each) for name, each in named.items() if isinstance(each, int | float)}
    numbers |= {"-1": -1.0, "2": 2.0, "log2(e)": math.log2(math.e)}
    return {name: each for name, each in numbers.items() if math.isfinite(each) and each} | {"": 1.0}


def _candidates(case: Case, nodes: NDArray[np.intp], numbers: Mapping[str, float]) -> Iterator[_Factor]:
    """Most often the element is a constant plus a power of the factor, which three values then tell."""
    values = case.history.floats[nodes]
    once, twice, fourfold = (np.float64(case.supposing(nodes, values * each)) for each in (1, 2, 4))
    with np.errstate(all="ignore"):
        growth = (fourfold - twice) / (twice - once)
        wanted = (1 + (case.expected - once) * (growth - 1) / (twice - once)) ** (
            1 / np.round(np.log2(growth), 2)
        )
    simple = [each for name in numbers if name for each in (_Factor(name, ""), _Factor("", name))]
    # One of the line's own variables may stand where another should.
    own = [name for name in numbers if mentions(case.history.place(int(nodes[-1])).text, name.strip("`"))]
    swaps = [_Factor(*pair) for old in own for new in numbers for pair in ((old, new), (new, old))]
    for factor in (*simple, *swaps):
        if factor.value(numbers) != 1 and abs(factor.value(numbers) / wanted - 1) < 0.01:
            yield factor
    # A scale within a softmax follows no such law.
    scales = [f"`{name}`" for name, each in scalars_of(case.run).items() if isinstance(each, float)]
    yield from (each for each in simple if "".join(each) in [*scales[:_MOST_TRIED_BLINDLY], "log2(e)"])
