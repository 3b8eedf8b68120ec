"""What each kind of reduction starts from, and how it merges two partial results.

A merge is associative and commutative, so one definition serves a thread, a warp, a block and the grid.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from kbench.compiler.dtypes import BOOL, FLOATS, DType, Scalar, extremes, widened
from kbench.compiler.ir.expressions import Const, Expr, Var, call, cast, where

Values: TypeAlias = Sequence[Expr]
Merge: TypeAlias = tuple[dict[Var, Expr], Values]
"""Temporaries, and the merged state in terms of them.

The state's values can be assigned one after another.
"""


@dataclass(frozen=True, slots=True)
class Reducer:
    start: tuple[Callable[[DType], Scalar], ...]
    merge: Callable[[Values, Values], Merge]

    def identity(self, state: Values) -> list[Const]:
        return [Const(start(each.dtype), each.dtype) for start, each in zip(self.start, state, strict=True)]


def _plain(op: str, mine: Values, theirs: Values) -> Merge:
    (a,), (b,) = mine, theirs
    wide = widened(a.dtype)
    return {}, [cast(call(op, cast(a, wide), cast(b, wide)), a.dtype)]


def _position_of_best(beats: str, mine: Values, theirs: Values) -> Merge:
    """Merge for argmax and argmin.

    As in NumPy, a NaN beats every number, and in a tie the first position wins.
    """
    (best, position), (rival, rival_position) = mine, theirs
    wins, ties = call(beats, rival, best), call("equal", rival, best)
    earlier = call("less", rival_position, position)
    decision = call("logical_or", wins, call("logical_and", ties, earlier))
    if best.dtype in FLOATS:
        among_nans = call("logical_or", call("logical_not", call("isnan", best)), earlier)
        decision = where(call("isnan", rival), among_nans, decision)
    better = Var("is.better", BOOL)
    return {better: decision}, [where(better, rival, best), where(better, rival_position, position)]


def _max_and_sum_of_exponentials(mine: Values, theirs: Values) -> Merge:
    """Each sum is relative to its own maximum, so the one with the smaller maximum is scaled down."""
    (peak, total), (their_peak, their_total) = mine, theirs
    scale, rises = Var("sum.scale", total.dtype), Var("max.rises", BOOL)
    gap = Var("max.gap", peak.dtype)
    temporaries = {
        # inf - inf would be NaN, so equal maxima get a gap of 0.
        gap: where(call("equal", peak, their_peak), Const(0, peak.dtype), their_peak - peak),
        rises: call("greater", gap, 0),
        scale: cast(call("exp", call("negative", call("absolute", gap))), total.dtype),
    }
    merged = where(rises, total, their_total) * scale + where(rises, their_total, total)
    return temporaries, [call("maximum", peak, their_peak), merged]


def _softmax_mean(mine: Values, theirs: Values) -> Merge:
    """Also keeps a mean that is weighted by the exponentials. A part without weight adds nothing to it."""
    (peak, total, mean), (their_peak, their_total, their_mean) = mine, theirs
    top, zero = Var("max.merged", peak.dtype), Const(0, total.dtype)
    own, other = Var("own.weight", total.dtype), Var("other.weight", total.dtype)

    def weight(its_peak: Expr, its_total: Expr) -> Expr:
        return where(call("equal", its_total, 0), zero, its_total * call("exp", its_peak - top))

    def share(its_weight: Expr, its_mean: Expr) -> Expr:
        return where(call("equal", its_weight, 0), zero, its_weight * its_mean)

    temporaries = {
        top: call("maximum", peak, their_peak),
        own: weight(peak, total),
        other: weight(their_peak, their_total),
    }
    return temporaries, [
        top,
        own + other,
        call("divide", share(own, mean) + share(other, their_mean), own + other),
    ]


def _lowest(dtype: DType) -> Scalar:
    return extremes(dtype)[0]


def _highest(dtype: DType) -> Scalar:
    return extremes(dtype)[1]


REDUCERS = {
    "sum": Reducer((lambda _: 0,), partial(_plain, "add")),
    "prod": Reducer((lambda _: 1,), partial(_plain, "multiply")),
    "max": Reducer((_lowest,), partial(_plain, "maximum")),
    "min": Reducer((_highest,), partial(_plain, "minimum")),
    "argmax": Reducer((_lowest, _highest), partial(_position_of_best, "greater")),
    "argmin": Reducer((_highest, _highest), partial(_position_of_best, "less")),
    "max_and_sum_exp": Reducer((_lowest, lambda _: 0), _max_and_sum_of_exponentials),
    "softmax_mean": Reducer((_lowest, lambda _: 0, lambda _: 0), _softmax_mean),
}
