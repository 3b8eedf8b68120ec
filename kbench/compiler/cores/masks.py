"""Takes attention's score apart: which keys a query sees, a constant factor, and the rest."""

import math
from dataclasses import dataclass

import numpy as np

from kbench.compiler.dtypes import BOOL, FLOATS, INDEX, INT64
from kbench.compiler.ir.expressions import (
    Call,
    Const,
    Expr,
    Var,
    rewrite,
    subexpressions,
)
from kbench.compiler.ir.indices import Linear, linear

_FOLDED = (
    "add",
    "subtract",
    "multiply",
    "divide",
    "negative",
    "equal",
    "not_equal",
    "greater",
    "less",
    "logical_not",
)


@dataclass(frozen=True, slots=True)
class Score:
    """It is `scale * value` where every one of `limits` is at least 0, and -inf elsewhere."""

    value: Expr
    scale: float
    limits: tuple[Linear, ...]


def read_score(score: Expr, query: Var, key: Var) -> Score:
    """A comparison of positions is a limit if one of its outcomes makes the score -inf."""
    score, limits = rewrite(score, _folded), []
    for test in dict.fromkeys(subexpressions(score)):
        margin = _margin(test)
        if margin is None or not margin.terms.keys() <= {query, key}:
            continue
        for outcome, limit in ((False, margin), (True, Linear({}, -1).plus(margin, -1))):
            if _given(score, test, outcome) == Const(-math.inf, score.dtype):
                score = _given(score, test, not outcome)
                limits.append(limit)
                break
    scale = 1.0
    while True:
        match score:
            case Call("multiply", (rest, Const(factor))) | Call("multiply", (Const(factor), rest)) if (
                0 < factor < math.inf
            ):
                score, scale = rest, scale * factor
            case Call("divide", (rest, Const(divisor))) if 0 < divisor < math.inf:
                score, scale = rest, scale / divisor
            case _:
                return Score(score, scale, tuple(limits))


def _given(score: Expr, test: Expr, outcome: bool) -> Expr:
    decided = rewrite(score, lambda each: Const(outcome, BOOL) if each == test else each)
    return rewrite(decided, _folded)


def _margin(test: Expr) -> Linear | None:
    """A linear form that is at least 0 exactly where `test` holds."""
    match test:
        case Call("less" | "less_equal" | "greater" | "greater_equal" as op, (a, b)) if a.dtype in (
            INT64,
            INDEX,
        ):
            low, high = (linear(rewrite(side, _as_index)) for side in ((a, b) if "less" in op else (b, a)))
            return high.plus(low, -1).plus(Linear({}, -("equal" not in op)))
    return None


def _as_index(expr: Expr) -> Expr:
    match expr:
        case Call("cast", (value,)) if value.dtype == INDEX and expr.dtype == INT64:
            return value
    return expr


def _folded(expr: Expr) -> Expr:
    """A sum with -inf counts as -inf, so a key that is masked cannot spoil its row with a NaN."""
    match expr:
        case Call("where", (Const(holds), chosen, otherwise)):
            return chosen if holds else otherwise
        case Call("logical_and" | "logical_or" as op, (Const() as known, other) | (other, Const() as known)):
            return other if bool(known.value) == (op == "logical_and") else known
        case Call("cast", (Const(value),)) if expr.dtype == BOOL or (
            expr.dtype in FLOATS and value in (0, 1, -math.inf)
        ):
            return Const(value, expr.dtype)
        case Call(op, args) if op in _FOLDED and all(isinstance(arg, Const) for arg in args):
            with np.errstate(all="ignore"):
                return Const(
                    getattr(np, op)(*(arg.value for arg in args if isinstance(arg, Const))), expr.dtype
                )
        case Call("add", (Const(value) as known, other) | (other, Const(value) as known)) if value in (
            0,
            -math.inf,
        ):
            return known if value else other
    return expr
