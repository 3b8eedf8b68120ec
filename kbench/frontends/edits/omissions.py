"""Edits that supply what an expression leaves out: a term, a factor, a rounding up, a bound or a mask."""

import math
from itertools import permutations, product

from kbench.frontends.edits.outline import Expr, Sort
from kbench.frontends.edits.slips import Options, Place, Rule, number_in
from kbench.frontends.edits.spelling import Piece

_MOST_PAIRED = 8


def _context(node: Expr) -> str:
    """The operator that takes `node` as an operand."""
    return node.parent.op if node.parent and node.parent.kind == "binary" else ""


def _is_value(node: Expr, *sorts: Sort) -> bool:
    is_within_number = node.parent is not None and number_in(node.parent) is not None
    is_taken_apart = (
        node.parent is not None
        and node.parent.kind in ("index", "member")
        and node.parent.children[0] is node
    )
    is_whole = not (node.is_target or is_within_number or is_taken_apart or node.keyword == "axis")
    return (
        node.sort in sorts
        and is_whole
        and node.kind != "assign"
        and not (node.parent and node.parent.kind == "group")
    )


def _depth(node: Expr) -> float:
    """What is left out is more often missing from a whole result than from a part of it."""
    parent = node.parent
    is_result = parent is None or parent.kind in ("assign", "index") or parent.sort == Sort.BOOL
    return 0.0 if is_result else 0.5 if parent is not None and parent.kind == "call" else 1.0


def rounding_up(node: Expr, place: Place) -> Options:
    if node.kind != "binary" or node.sort != Sort.INT:
        return
    syntax, (left, right) = place.syntax, node.children
    binary, known = syntax.binary, number_in(right)
    if node.op in ("/", "//"):
        yield binary(binary(binary(left, "+", right), "-", "1"), "//", right), 0.5
        yield binary(binary(left, "+", binary(right, "//", "2")), "//", right), 3.5
        yield binary(syntax.call("float", left), "/", right), 2
    if node.op == ">>" and known is not None and 0 < known < 31:
        yield binary(binary(left, "+", str(2 ** int(known) - 1)), ">>", right), 0.5
    if node.op == "%":
        yield binary(binary(left, "+", right), "%", right), 3


def offsets(node: Expr, place: Place) -> Options:
    if not _is_value(node, Sort.INT, Sort.POINTER) or _context(node) in ("+", "-"):
        return
    syntax, terms, depth = place.syntax, place.near(Sort.INT), _depth(node) + (node.sort == Sort.POINTER)
    binary = syntax.binary
    if node.kind != "number":
        yield from ((binary(node, op, "1"), 1.5 + depth) for op in "+-")
    for term in terms:
        yield binary(node, "+", term.piece), 3.5 + depth + term.cost
        yield binary(node, "-", term.piece), 4.5 + depth + term.cost
    few = [term for term in terms if term.role != "part"][: 2 * _MOST_PAIRED]
    for one, other in product(few, terms):
        # The last part of something longer begins at the difference of the two lengths.
        if one.role == "parameter" and other is not one and other.role not in ("local", "builtin"):
            cost = (depth + one.cost + other.cost) / 2 + 1.5 * (other.role != "parameter")
            yield binary(node, "+", binary(one.piece, "-", other.piece)), 4 + cost
    for one, other in permutations(few, 2):
        cost = depth + one.cost + other.cost
        if one.role in ("local", "builtin") and not depth % 1:
            yield (
                binary(node, "+", binary(one.piece, "*", other.piece)),
                6 + cost - 1.5 * (other.role in ("parameter", "constant")),
            )


def strides(node: Expr, place: Place) -> Options:
    if not _is_value(node, Sort.INT) or _context(node) == "*":
        return
    syntax, depth = place.syntax, _depth(node) / 2
    if node.kind != "number":
        yield from ((syntax.binary(node, op, "2"), 4 + depth) for op in ("*", "//"))
        yield syntax.call("max", node, "0"), 4.5 + depth
    for term in place.near(Sort.INT):
        cost = depth + term.cost + (term.role in ("local", "part"))
        yield syntax.binary(node, "*", term.piece), 3.5 + cost
        yield from ((syntax.binary(node, op, term.piece), 5.5 + cost) for op in ("//", "%"))
        if _context(node) not in ("+", "-"):
            yield syntax.call("min", node, term.piece), 5 + cost
            yield syntax.call("min", node, syntax.binary(term.piece, "-", "1")), 6 + cost


def factors(node: Expr, place: Place) -> Options:
    if not _is_value(node, Sort.FLOAT) or node.kind == "number":
        return
    syntax, depth, floats = place.syntax, _depth(node), place.near(Sort.FLOAT)
    binary = syntax.binary
    if _context(node) != "*":
        yield syntax.unary("-", node), 3 + depth
        for value, cost in ((2, 4), (0.5, 4), (math.log2(math.e), 4.5), (math.log(2), 4.5)):
            yield binary(node, "*", syntax.number(value, Sort.FLOAT)), cost + depth
        for term in floats:
            yield binary(node, "*", term.piece), 3 + depth + term.cost
            yield binary(node, "/", term.piece), 4 + depth + term.cost
        for term in (each for each in place.near(Sort.INT) if each.role in ("parameter", "constant")):
            yield binary(node, "/", term.piece), 4 + depth + term.cost
            yield binary(node, "*", term.piece), 5.5 + depth + term.cost
            yield (
                binary(node, "/", syntax.call("sqrt", syntax.call("float", term.piece))),
                6 + depth + term.cost,
            )
        for one, other in permutations([term for term in floats if term.role == "local"][:_MOST_PAIRED], 2):
            # A running sum is rescaled when its running maximum changes.
            rescale = syntax.call("exp", binary(one.piece, "-", other.piece))
            yield binary(node, "*", rescale), 6 + 2 * depth + one.cost + other.cost
    if _context(node) not in ("+", "-"):
        for term in floats:
            yield from ((binary(node, op, term.piece), 4 + depth + term.cost) for op in "+-")
            yield syntax.call("max", node, term.piece), 6 + depth + term.cost
        unity = syntax.number(1, Sort.FLOAT)
        yield from (
            (binary(*parts), 5 + depth)
            for parts in ((node, "+", unity), (node, "-", unity), (unity, "-", node))
        )
    yield binary(node, "*", node), 5 + depth
    yield binary(syntax.number(1, Sort.FLOAT), "/", node), 5 + depth
    yield from ((syntax.call(name, node), 5 + depth) for name in ("sqrt", "abs", "exp"))
    yield syntax.call("max", node, syntax.number(0, Sort.FLOAT)), 5.5 + depth


def masks(node: Expr, place: Place) -> Options:
    """Padding that takes part in a sum or a maximum, and conditions that lack a clause."""
    syntax = place.syntax
    bounds = place.terms.bounds(place.unit)
    is_condition = node.sort == Sort.BOOL or (node.parent is None and place.unit.role == "condition")
    if _is_value(node, Sort.FLOAT) and node.kind != "number" and _depth(node) < 1:
        is_reduced = any(each.op.endswith((".sum", ".max", ".min")) for each in node.walk())
        extra = _depth(node) + (2.0 if syntax.works_on_tiles else 4.5) + 3 * is_reduced
        for bound, cost in bounds:
            yield syntax.call("choose", bound, node, syntax.number(0, Sort.FLOAT)), extra + cost
            yield syntax.call("choose", bound, node, Piece(syntax.lowest, 50)), extra + cost + 0.5
    elif is_condition and not node.is_target and _context(node) not in ("&&", "&") and node.kind != "group":
        for bound, cost in bounds:
            yield syntax.binary(node, "&&", bound), 3 + cost
            yield syntax.binary(node, "||", bound), 6 + cost


def load_options(node: Expr, place: Place) -> Options:
    """Triton's loads and stores take a mask, and a load takes a value for the lanes that it leaves out."""
    name, given = node.op.rpartition(".")[2], {each.keyword for each in node.children}
    if not place.syntax.works_on_tiles or node.kind != "call" or name not in ("load", "store", "atomic_add"):
        return
    head, count = node.text[:-1].rstrip(", \n"), sum(not each.keyword for each in node.children)
    if "mask" not in given and count < (2 if name == "load" else 3):
        for bound, cost in place.terms.bounds(place.unit):
            yield f"{head}, mask={bound.text}{', other=0.0' * (name == 'load')})", 1 + cost
    elif name == "load" and "other" not in given and count < 3:
        yield from ((f"{head}, other={value})", 1) for value in ("0.0", place.syntax.lowest))
    if name == "store":
        yield node.text.replace("store", "atomic_add", 1), 3


def helpers(node: Expr, place: Place) -> Options:
    """A value that should have gone through one of the user's own functions, or through another of them."""
    for helper, cost in place.terms.helpers:
        fits = helper.sort in (node.sort, Sort.OTHER) or node.parent is None or node.parent.kind == "assign"
        if (
            helper.parameter_count == 1
            and fits
            and _is_value(node, Sort.INT, Sort.FLOAT)
            and node.kind != "number"
        ):
            yield f"{helper.name}({node.text})", 2.5 + cost + _depth(node)
        if node.kind == "call" and node.op and helper.parameter_count == len(node.children):
            yield helper.name + node.text.removeprefix(node.op), 2.5 + cost / 2


def transposes(node: Expr, place: Place) -> Options:
    if place.syntax.works_on_tiles and node.parent and node.parent.op.endswith(".dot") and not node.keyword:
        yield f"{node.parent.op.removesuffix('dot')}trans({node.text})", 3


RULES: tuple[Rule, ...] = (rounding_up, offsets, strides, factors, masks, load_options, helpers, transposes)
