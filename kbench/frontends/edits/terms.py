"""What an edit may bring into an expression: variables in scope, and parts of the function's other lines."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cache
from math import log2
from typing import NamedTuple

from kbench.frontends.edits.outline import Expr, Outline, Sort, Unit, Variable
from kbench.frontends.edits.spelling import Piece, Syntax

_LONGEST_BORROWED = 40
_MOST_BORROWED = 8
_MOST_NAMES = 24
_MOST_HELPERS = 12
_MOST_BOUNDS = 24


class Term(NamedTuple):
    piece: Piece
    cost: float
    role: str


class Terms:
    def __init__(self, outline: Outline, syntax: Syntax) -> None:
        self._syntax = syntax
        self._nodes = [(unit, node) for unit in outline.units() if unit.expr for node in unit.expr.walk()]
        self._reads = Counter(
            node.text for _, node in self._nodes if node.kind == "name" and not node.is_target
        )
        self._lines: dict[str, list[int]] = {}
        for unit in outline.units():
            for name in (unit.expr.names() if unit.expr else set()) | {unit.target}:
                self._lines.setdefault(name, []).append(unit.line)
        called = {node.op for _, node in self._nodes if node.kind == "call"}
        usable = [each for each in outline.helpers if each.name != outline.name][:_MOST_HELPERS]
        self.helpers = [(each, 2.0 * (each.name in called)) for each in usable]
        """Each with its cost. One that the function does not call yet may have been forgotten."""
        self.of = cache(self._of)
        self.bounds = cache(self._likeliest_bounds)
        """Conditions that a guard or a mask may test, each with its cost."""

    def is_unread(self, name: str) -> bool:
        return not self._reads[name]

    def _of(self, unit: Unit, sort: Sort) -> list[Term]:
        """The likeliest first."""
        names = [
            Term(Piece(each.name), self._cost(each, unit), each.role)
            for each in unit.scope
            if each.sort == sort
        ]
        names = sorted(names, key=lambda term: term.cost)[:_MOST_NAMES]
        return sorted([*names, *self._borrowed(unit, sort), *self._turned(names)], key=lambda term: term.cost)

    def _cost(self, variable: Variable, unit: Unit) -> float:
        """What nothing reads was probably meant for something. Otherwise, what is used nearby is likelier."""
        if self.is_unread(variable.name):
            return {"builtin": 2.5, "constant": 1.0}.get(variable.role, -1.5)
        distance = min(abs(line - unit.line) for line in self._lines[variable.name])
        return min(0.4 * log2(1 + distance), 1.5) + 0.5 * (variable.role == "builtin")

    def _borrowed(self, unit: Unit, sort: Sort) -> Iterator[Term]:
        known, seen = {each.name for each in unit.scope}, set[str]()
        for other, node in sorted(self._nodes, key=lambda pair: abs(pair[0].line - unit.line)):
            is_whole = node.kind in ("index", "member", "binary") or (
                node.kind == "call" and sort == Sort.FLOAT
            )
            fits = node.sort == sort and len(node.text) <= _LONGEST_BORROWED and "\n" not in node.text
            if is_whole and fits and node.text not in seen and node.names() and node.names() <= known:
                seen.add(node.text)
                yield Term(
                    self._syntax.piece(node), 1.5 + 0.3 * log2(1 + abs(other.line - unit.line)), "part"
                )
                if len(seen) == _MOST_BORROWED:
                    return

    def _turned(self, names: list[Term]) -> Iterator[Term]:
        """In a tile of two axes, a vector stands as a column or as a row."""
        if self._syntax.works_on_tiles and any(node.text.endswith("None]") for _, node in self._nodes):
            for term in names:
                if term.role == "local":
                    yield Term(Piece(f"{term.piece.text}[:, None]"), term.cost + 0.5, "part")
                    yield Term(Piece(f"{term.piece.text}[None, :]"), term.cost + 1.0, "part")

    def _likeliest_bounds(self, unit: Unit) -> list[tuple[Piece, float]]:
        return sorted(self._all_bounds(unit), key=lambda pair: pair[1])[:_MOST_BOUNDS]

    def _all_bounds(self, unit: Unit) -> Iterator[tuple[Piece, float]]:
        yield from ((term.piece, term.cost) for term in self.of(unit, Sort.BOOL))
        numbers = self.of(unit, Sort.INT)
        for index in (term for term in numbers if term.role != "parameter" and term.role != "constant"):
            yield self._syntax.binary(index.piece, ">=", "0"), index.cost + 3.5
            yield self._syntax.binary(index.piece, "==", "0"), index.cost + 3.5
            for limit in numbers:
                if limit is not index and limit.role != "part":
                    cost = index.cost + limit.cost + (1.5 if limit.role == "parameter" else 3.5)
                    yield self._syntax.binary(index.piece, "<", limit.piece), cost


def resemblance(old: Expr, new: Term) -> float:
    """From 0 to 1. One takes `stride_k` for `stride_n` sooner than for `lane`."""
    return SequenceMatcher(None, old.text, new.piece.text).ratio()
