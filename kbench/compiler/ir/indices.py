"""Algebra on indices: linear forms, bounds and simplification."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.expressions import (
    FALSE,
    TRUE,
    Call,
    Const,
    Expr,
    Var,
    all_of,
    cast,
    conjuncts,
    rewrite,
    variables,
)

Bounds: TypeAlias = tuple[float, float]
"""The least and the greatest value. They are whole numbers, or infinite."""
Ranges: TypeAlias = Mapping[Expr, Bounds]

UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True, slots=True)
class Linear:
    """A sum of terms with whole coefficients, plus a constant."""

    terms: Mapping[Expr, int]
    constant: int = 0

    def plus(self, other: "Linear", factor: int = 1) -> "Linear":
        terms = dict(self.terms)
        for term, coefficient in other.terms.items():
            terms[term] = terms.get(term, 0) + factor * coefficient
        return Linear({term: c for term, c in terms.items() if c}, self.constant + factor * other.constant)

    def times(self, factor: int) -> "Linear":
        return Linear({}).plus(self, factor)

    def expr(self) -> Expr:
        """The sum as a person would write it: largest strides first, and subtractions last."""
        ordered = sorted(self.terms.items(), key=lambda item: (item[1] < 0, -abs(item[1])))
        parts = [(term if abs(c) == 1 else term * abs(c), c > 0) for term, c in ordered]
        if not parts or not parts[0][1]:
            parts.insert(0, (Const(self.constant), True))
        elif self.constant:
            parts.append((Const(abs(self.constant)), self.constant > 0))
        total = parts[0][0]
        for part, added in parts[1:]:
            total = total + part if added else total - part
        return total


def linear(index: Expr) -> Linear:
    match index:
        case Const(value):
            return Linear({}, int(value))
        case Call("add", (a, b)):
            return linear(a).plus(linear(b))
        case Call("subtract", (a, b)):
            return linear(a).plus(linear(b), -1)
        case Call("negative", (a,)):
            return linear(a).times(-1)
        case Call("multiply", (a, Const(factor))) | Call("multiply", (Const(factor), a)):
            return linear(a).times(int(factor))
    return Linear({index: 1})


def stride(index: Expr, var: Var) -> int | None:
    """How far `index` moves when `var` grows by one, or None if that varies."""
    terms = linear(index).terms
    if any(term != var and var in variables(term) for term in terms):
        return None
    return terms.get(var, 0)


def residue(index: Expr, modulus: int) -> Linear:
    """A simple expression congruent to `index` modulo `modulus`.

    It is zero if `index` is a known multiple.
    """
    form = linear(index)
    for term, coefficient in form.terms.items():
        match term:
            case Call("mod", (inner, Const(divisor))) if divisor % modulus == 0:
                form = form.plus(residue(inner, modulus).plus(Linear({term: 1}), -1), coefficient)
    terms = {term: c % modulus for term, c in form.terms.items() if c % modulus}
    return Linear(terms, form.constant % modulus)


def is_multiple(index: Expr, modulus: int) -> bool:
    return residue(index, modulus) == Linear({})


def bounds(index: Expr, ranges: Ranges) -> Bounds:
    form = linear(index)
    low: float = form.constant
    high: float = form.constant
    for term, coefficient in form.terms.items():
        least, most = sorted(coefficient * end for end in _term_bounds(term, ranges))
        low, high = low + least, high + most
    return low, high


def _term_bounds(term: Expr, ranges: Ranges) -> Bounds:
    match term:
        case Call("mod", (_, Const(divisor))):
            return 0, divisor - 1
        case Call("div", (a, Const(divisor))):
            low, high = (end if math.isinf(end) else end // divisor for end in bounds(a, ranges))
            return low, high
        case Call("same_in_warp", (a,)):
            return bounds(a, ranges)
        case Call("minimum" | "maximum" as op, (a, b)):
            low, high = map(min if op == "minimum" else max, bounds(a, ranges), bounds(b, ranges))
            return low, high
    return ranges.get(term, UNBOUNDED)


def simplified(expr: Expr, ranges: Ranges) -> Expr:
    """`expr` with its index arithmetic tidied, and the conditions that `ranges` decide folded away."""
    return rewrite(expr, lambda each: _simplify_root(each, ranges))


def _simplify_root(expr: Expr, ranges: Ranges) -> Expr:
    match expr:
        case Call("where", (Const(condition), chosen, otherwise)):
            return chosen if condition else otherwise
        case Call("logical_and"):
            return FALSE if FALSE in conjuncts(expr) else all_of(conjuncts(expr))
        case Call("cast", (value,)):
            return cast(value, expr.dtype)
        case Var() | Call("thread_index" | "block_index"):
            low, high = ranges.get(expr, UNBOUNDED)
            return Const(int(low)) if low == high else expr
        case Call(op, (a, b)) if a.dtype == INDEX:
            return _simplify_binary(expr, op, a, b, ranges)
    return expr


def _simplify_binary(expr: Expr, op: str, a: Expr, b: Expr, ranges: Ranges) -> Expr:
    if op in ("add", "subtract", "multiply"):
        return _rejoin(linear(expr), ranges).expr()
    if op in ("div", "mod") and isinstance(b, Const):
        return _divide(a, int(b.value), ranges)[op == "mod"]
    if op in ("floor_divide", "remainder") and isinstance(b, Const) and b.value > 0 <= bounds(a, ranges)[0]:
        return _divide(a, int(b.value), ranges)[op == "remainder"]
    low, high = bounds(a - b, ranges)
    outcomes = {
        "less": ((high < 0, TRUE), (low >= 0, FALSE)),
        "less_equal": ((high <= 0, TRUE), (low > 0, FALSE)),
        "greater": ((low > 0, TRUE), (high <= 0, FALSE)),
        "greater_equal": ((low >= 0, TRUE), (high < 0, FALSE)),
        "equal": ((low == high == 0, TRUE), (low > 0 or high < 0, FALSE)),
        "minimum": ((high <= 0, a), (low >= 0, b)),
        "maximum": ((low >= 0, a), (high <= 0, b)),
    }
    return next((result for holds, result in outcomes.get(op, ()) if holds), expr)


def _divide(index: Expr, divisor: int, ranges: Ranges) -> tuple[Expr, Expr]:
    """The quotient and the remainder."""
    form = linear(index)
    multiples = {term: c // divisor for term, c in form.terms.items() if c % divisor == 0}
    whole = Linear(multiples, form.constant // divisor)
    rest = form.plus(whole, -divisor).expr()
    low, high = bounds(rest, ranges)
    if low < 0:  # C rounds a negative quotient towards zero, and Python downwards.
        return index // divisor, index % divisor
    if high < divisor:
        return whole.expr(), rest
    match rest:
        case Call("div", (inner, Const(first))):
            quotient = inner // (int(first) * divisor)
        case _:
            quotient = rest // divisor
    return whole.plus(Linear({quotient: 1})).expr(), rest % divisor


def _rejoin(form: Linear, ranges: Ranges) -> Linear:
    """Rewrite `a / n * n + a % n` as `a`, which undoes a reshape."""
    for term, coefficient in form.terms.items():
        match term:
            case Call("mod", (whole, Const(int() as divisor))):
                quotient = _divide(whole, divisor, ranges)[0]
                if form.terms.get(quotient) == coefficient * divisor:
                    pieces = Linear({term: 1, quotient: divisor})
                    return _rejoin(form.plus(pieces, -coefficient).plus(linear(whole), coefficient), ranges)
    return form
