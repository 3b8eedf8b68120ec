"""Edits that mend one slip in an expression: a wrong operator, name, number, function or order.

Each rule gives the new text for a node, and a cost. One more unit of cost is about half as likely.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

from kbench.frontends.edits.outline import Expr, Sort, Unit
from kbench.frontends.edits.spelling import Operand, Piece, Syntax
from kbench.frontends.edits.terms import Term, Terms, resemblance

Options: TypeAlias = Iterator[tuple[Operand, float]]


@dataclass(frozen=True, slots=True)
class Place:
    unit: Unit
    syntax: Syntax
    terms: Terms

    def near(self, sort: Sort) -> list[Term]:
        return self.terms.of(self.unit, sort)


Rule: TypeAlias = Callable[[Expr, Place], Options]

_OTHER_OPERATORS: dict[str, dict[str, float]] = {
    "<": {"<=": 0.5, ">": 2, ">=": 2.5, "==": 4, "!=": 4},
    "<=": {"<": 0.5, ">=": 2, ">": 2.5, "==": 4},
    ">": {">=": 0.5, "<": 2, "<=": 2.5, "==": 4, "!=": 4},
    ">=": {">": 0.5, "<=": 2, "<": 2.5, "==": 4},
    "==": {"!=": 2, "<": 3, "<=": 3, ">=": 3},
    "!=": {"==": 2, "<": 3, ">": 3},
    "+": {"-": 1, "*": 3},
    "-": {"+": 1},
    "*": {"/": 1.5, "+": 3},
    "/": {"*": 1.5, "%": 1.5},
    "//": {"%": 1.5, "*": 2, "/": 2},
    "%": {"//": 1.5},
    "<<": {">>": 2},
    ">>": {"<<": 2, "&": 3},
    "&": {"|": 2, "^": 3.5, "%": 3, ">>": 3.5},
    "|": {"&": 2, "^": 3.5},
    "^": {"|": 3, "&": 3, "+": 3},
    "&&": {"||": 1.5},
    "||": {"&&": 1.5},
    "and": {"or": 1.5},
    "or": {"and": 1.5},
}
_OTHER_ASSIGNMENTS = {"=": ("+=", "*=", "-="), "+=": ("=", "-="), "-=": ("+=", "="), "*=": ("/=", "=", "+="),
                      "/=": ("*=",), "|=": ("=", "&="), ">>=": ("<<=",), "<<=": (">>=",)}  # fmt: skip
_AXES = "xyzw"


def operators(node: Expr, place: Place) -> Options:
    if node.kind == "binary":
        left, right = node.children
        for op, cost in _OTHER_OPERATORS.get(node.op, {}).items():
            if (
                not (op in ("%", "//") and node.sort == Sort.FLOAT) and node.sort != Sort.POINTER
            ) or op in "+-":
                yield place.syntax.binary(left, op, right), cost
        if node.op in ("-", "/", "//", "%", "<<", ">>") and node.sort != Sort.POINTER:
            yield place.syntax.binary(right, node.op, left), 2
        yield from (
            (each, 2.5) for each in node.children if each.sort == node.sort or each.sort == Sort.OTHER
        )
    elif node.kind == "assign":
        left, right = node.children
        yield from (
            (f"{left.text} {op} {right.text}", 1 + n)
            for n, op in enumerate(_OTHER_ASSIGNMENTS.get(node.op, ()))
        )
    elif node.kind == "unary" and node.op in ("-", "!", "~", "not"):
        yield node.children[0], 1.5


def repeats(node: Expr, place: Place) -> Options:
    """Neighbours that share one thing, as query heads share a key head: `i / group_size` for `i % groups`."""
    if node.kind != "binary" or node.op not in ("/", "//", "%") or node.sort != Sort.INT:
        return
    binary, (left, right) = place.syntax.binary, node.children
    for term in place.near(Sort.INT):
        if term.role != "part":
            yield binary(left, "//" if node.op == "%" else "%", term.piece), 2.5 + term.cost
        if term.role in ("parameter", "constant") and term.piece.text != right.text:
            yield binary(left, "//", binary(term.piece, "//", right)), 3 + term.cost
            yield binary(left, "//", binary(right, "//", term.piece)), 5 + term.cost


def grouping(node: Expr, place: Place) -> Options:
    """Parentheses that are missing or misplaced."""
    if node.kind != "binary":
        return
    binary, (left, right) = place.syntax.binary, (each.bare for each in node.children)
    if left.kind == "binary" and not (left.op == node.op and node.op in "+*&&||"):
        yield binary(left.children[0], left.op, binary(left.children[1], node.op, right)), 2.5
    if right.kind == "binary" and not (right.op == node.op and node.op in "+*&&||"):
        yield binary(binary(left, node.op, right.children[0]), right.op, right.children[1]), 2.5


def choices(node: Expr, place: Place) -> Options:
    if node.kind == "choice":
        condition, one, other = node.children
        yield place.syntax.call("choose", condition, other, one), 1
        yield from ((one, 2.5), (other, 3))
    elif (node.sort == Sort.BOOL and node.kind in ("name", "index", "call")) or _is_condition(node, place):
        yield place.syntax.unary("!", node), 2.5


def _is_condition(node: Expr, place: Place) -> bool:
    return node.parent is None and place.unit.role == "condition"


def names(node: Expr, place: Place) -> Options:
    """Another variable, or a variable for a number."""
    is_leaf = node.kind in ("name", "number") or (node.kind in ("index", "member") and not node.is_target)
    if not is_leaf or node.keyword == "axis" or (node.sort == Sort.OTHER and node.kind != "name"):
        return
    extra = {"name": 2.0 + node.is_target, "number": 3.0}.get(node.kind, 3.5)
    is_squared = node.parent is not None and [each.text for each in node.parent.children] == [node.text] * 2
    extra += 2.0 * is_squared
    is_in_float = node.parent is not None and node.parent.sort == Sort.FLOAT
    for term in place.near(node.sort):
        if not (node.is_target and term.role in ("constant", "builtin")):
            # A stride often equals an extent, and would pass in its place, but is meant for addresses.
            is_misplaced = is_in_float and "stride" in term.piece.text
            yield term.piece, extra + term.cost - 1.5 * resemblance(node, term) + 2.0 * is_misplaced
    if node.sort == Sort.FLOAT and node.kind != "index" and not node.is_target:
        yield from (
            (term.piece, extra + term.cost + 2) for term in place.near(Sort.INT) if term.role != "part"
        )
    if node.kind == "name" and node.sort in (Sort.INT, Sort.FLOAT) and not node.is_target:
        yield from ((place.syntax.number(value, node.sort), 4.5) for value in (0, 1))


def numbers(node: Expr, place: Place) -> Options:
    syntax, value = place.syntax, number_in(node)
    is_limit = re.fullmatch(r"-?\s*(INFINITY|(FLT|DBL)_M(IN|AX)|float\(.-?inf.\)|CUDART_INF_F)", node.text)
    if (value is None and not is_limit) or (
        node.parent and node.parent.op == "-" and node.parent.kind == "unary"
    ):
        return
    if node.sort == Sort.FLOAT or is_limit or (node.keyword == "other"):
        yield from ((Piece(syntax.lowest, 50), 1.0), (syntax.highest, 2.5))
        others = [
            0.0,
            1.0,
            -1.0,
            0.5,
            2.0,
            *([-value, 2 * value, value / 2, 1 / value, value * value] if value else []),
        ]
        yield from (
            (syntax.number(each, Sort.FLOAT), 1.5 + 0.3 * n) for n, each in enumerate(others) if each != value
        )
    elif value is not None:
        near = [
            value + 1,
            value - 1,
            2 * value,
            value // 2,
            0,
            1,
            2 * value + 1,
            -value,
            4 * value,
            value // 4,
        ]
        is_hex = node.text.lower().startswith("0x")
        for position, each in enumerate(near):
            if each != value and not (is_hex and each < 0):
                yield hex(int(each)) if is_hex else syntax.number(each, Sort.INT), 1.2 + 0.35 * position
        if is_hex and len(digits := node.text[2:].rstrip("uUlL")) == 8 and digits == digits[:2] * 4:
            # The same constant for each of four packed bytes.
            yield from ((f"0x{f'{(int(digits[:2], 16) + step) % 256:02x}' * 4}u", 2) for step in (1, -1))


def number_in(node: Expr) -> float | None:
    if node.kind == "unary" and node.op == "-":
        inner = number_in(node.children[0])
        return None if inner is None else -inner
    if node.kind != "number":
        return None
    try:
        value = (
            float(node.text.rstrip("fFlL")) if node.sort == Sort.FLOAT else int(node.text.rstrip("uUlL"), 0)
        )
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def functions(node: Expr, place: Place) -> Options:
    if node.kind == "member" and node.op in _AXES and len(node.op) == 1:
        yield from ((node.text[:-1] + axis, 2 + 0.5 * n) for n, axis in enumerate(_AXES) if axis != node.op)
    called = node.op if node.kind == "call" else node.text if node.kind == "name" else None
    for group in place.syntax.alike:
        for old in group:
            if called and (called == old or called.endswith(f".{old}")):
                renamed = (
                    node.text.replace(called, called.removesuffix(old) + new, 1)
                    for new in group
                    if new != old
                )
                yield from ((text, 1.5) for text in renamed)
    if node.kind == "call":
        given = [each for each in node.children if not each.keyword]
        yield from ((each, 3) for each in given if each.sort == node.sort and node.sort != Sort.OTHER)


def order(node: Expr, place: Place) -> Options:
    """Two arguments or subscripts the wrong way round."""
    parts = node.children if node.kind == "call" else []
    if node.kind == "index" and node.children[0].kind == "index":
        parts = [*node.children[0].children[1:], *node.children[1:]]
    for one, other in combinations(parts, 2):
        if one.sort == other.sort and not (one.keyword or other.keyword):
            yield with_texts(node, {one: other.text, other: one.text}), 2
    for old, new in (("[:, None]", "[None, :]"), ("[None, :]", "[:, None]")):
        if node.kind == "index" and node.text.endswith(old):
            yield node.text.removesuffix(old) + new, 2


def renamings(node: Expr, place: Place) -> Options:
    """Two names exchanged throughout a line, as in a transposed index, or one wrong in all its places."""
    if node.parent is not None and not (node.parent.kind == "index" and node.kind == "binary"):
        return
    uses: dict[str, list[Expr]] = {}
    for each in node.walk():
        if each.kind == "name" and not each.is_target:
            uses.setdefault(each.text, []).append(each)
    binding = place.syntax.piece(node).binding
    for one, other in combinations(uses.values(), 2):
        if one[0].sort == other[0].sort:
            swapped = dict.fromkeys(one, other[0].text) | dict.fromkeys(other, one[0].text)
            yield Piece(with_texts(node, swapped), binding), 2.5
            for limit in place.near(Sort.INT) if one[0].sort == Sort.INT else ():
                # A transposed index also has another row length.
                for third in uses.values():
                    if (
                        third is not one
                        and third is not other
                        and third[0].parent
                        and third[0].parent.op == "*"
                        and limit.role != "part"
                    ):
                        texts = swapped | dict.fromkeys(third, limit.piece.text)
                        yield Piece(with_texts(node, texts), binding), 6 + limit.cost
    for every in (each for each in uses.values() if len(each) > 1):
        for term in place.near(every[0].sort):
            text = with_texts(node, {each: place.syntax.in_place_of(each, term.piece) for each in every})
            yield Piece(text, binding), 2.5 + term.cost - 1.5 * resemblance(every[0], term)


def with_texts(node: Expr | Unit, texts: dict[Expr, str]) -> str:
    """The text of `node`, with some of the nodes within it replaced."""
    text = node.text
    for old in sorted(texts, key=lambda each: -each.start):
        text = text[: old.start - node.start] + texts[old] + text[old.end - node.start :]
    return text


RULES: tuple[Rule, ...] = (operators, repeats, grouping, choices, names, numbers, functions, order, renamings)
