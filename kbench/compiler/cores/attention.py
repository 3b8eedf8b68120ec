"""Attention on tiles: one sweep over the keys, with a softmax that is corrected as its maximum rises."""

import math

from kbench.compiler.cores.layout import Layout
from kbench.compiler.cores.masks import read_score
from kbench.compiler.dtypes import FLOAT32
from kbench.compiler.ir.expressions import (
    TRUE,
    Buffer,
    Const,
    Expr,
    Load,
    Var,
    all_of,
    call,
    substitute,
    where,
)
from kbench.compiler.ir.indices import Linear, simplified
from kbench.compiler.ir.program import Axis
from kbench.compiler.ir.statements import Assign, Body, Combine, Declare, Each, If, Let, Reduce, Statement
from kbench.compiler.ir.tiles import Fetch, Multiply, Staged, start_of

_LOWEST, _ZERO = Const(-math.inf, FLOAT32), Const(0, FLOAT32)


def fragment(name: str, *axes: Axis) -> Buffer:
    shape, axis_vars = tuple(axis.tile for axis in axes), tuple(axis.var for axis in axes)
    return Buffer(name, FLOAT32, shape, "register", axes=axis_vars)


def element(buffer: Buffer) -> Load:
    return buffer[buffer.axes]


class Attention:
    def __init__(self, layout: Layout) -> None:
        product = layout.product
        assert product.softmax is not None
        self._rows, self._keys = product.rows, product.summed
        self._softmax, (self._term,) = product.softmax, product.terms
        self._score = read_score(self._softmax.score, self._rows.var, self._keys.var)
        peak, total, mean = self._softmax.state
        self._peak, self._total = fragment(peak.name, self._rows), fragment(total.name, self._rows)
        self._mean = fragment(mean.name, self._rows, product.columns)
        self._scores = fragment(self._term.target.name, self._rows, self._keys)
        self._origin = self._softmax.origin

    @property
    def results(self) -> dict[Var, Expr]:
        values = (
            element(self._peak) * Const(self._score.scale, FLOAT32),
            element(self._total),
            element(self._mean),
        )
        return dict(zip(self._softmax.state, values, strict=True))

    def visible_steps(self, first: Expr, stop: Expr) -> tuple[Expr, Expr]:
        """Without the tiles of keys that the mask hides from all of the block's queries."""
        for limit in self._score.limits:
            slope = limit.terms.get(self._keys.var, 0)
            slack = self._at_corner(limit.plus(Linear({self._keys.var: slope}), -1), highest=True)
            size = abs(slope) * self._keys.tile
            if slope < 0:
                stop = call("minimum", stop, call("maximum", slack + size, 0) // size)
            elif slope > 0:
                first = call("maximum", first, call("maximum", call("negative", slack), 0) // size)
        return first, stop

    def start(self) -> Body:
        starts = (self._peak, _LOWEST), (self._total, _ZERO), (self._mean, _ZERO)
        return (
            *(Declare(buffer, origin=self._origin) for buffer, _ in starts),
            *(self._set(buffer, value) for buffer, value in starts),
        )

    def step(self, queries: Fetch, keys: Fetch, values: Fetch) -> Body:
        first = Multiply(self._scores, queries.tile, keys.tile, adds=False, origin=self._term.origin)
        second = Multiply(self._mean, self._scores, values.tile, origin=self._origin)
        return (
            Declare(self._scores, origin=first.origin),
            Staged((keys, first), origin=first.origin),
            *self._scored(),
            *self._weighted(),
            Staged((values, second), origin=second.origin),
        )

    def finish(self) -> Body:
        origin, inverse = self._origin, fragment("total.inverse", self._rows)
        return (
            Each(self._total.axes, (Combine("sum", (element(self._total),), origin=origin),), origin=origin),
            Declare(inverse, origin=origin),
            self._set(inverse, call("divide", Const(1, FLOAT32), element(self._total))),
            self._set(self._mean, element(self._mean) * element(inverse)),
        )

    def _set(self, buffer: Buffer, value: Expr) -> Each:
        return Each(buffer.axes, (Assign(element(buffer), value, origin=self._origin),), origin=self._origin)

    def _at_corner(self, limit: Linear, *, highest: bool) -> Expr:
        """The greatest or the least value of `limit` in the block's tile."""
        corner: dict[Var, Expr] = {
            axis.var: start_of(axis.var) + (axis.tile - 1) * ((limit.terms.get(axis.var, 0) > 0) == highest)
            for axis in (self._rows, self._keys)
        }
        return simplified(substitute(limit.expr(), corner), {})

    def _scored(self) -> list[Statement]:
        """Turns the products into scores. Only a tile on the mask's edge, or the last one, needs the mask."""
        origin, mine, keys = self._softmax.score_origin, element(self._scores), self._keys
        inside: dict[Var, Expr] = {
            axis.var: call("minimum", axis.var, axis.extent - 1)
            for axis in (self._rows, keys)
            if axis.extent % axis.tile
        }
        value = substitute(substitute(self._score.value, inside), {self._term.target: mine})
        limits = [*self._score.limits, *[Linear({keys.var: -1}, keys.extent - 1)] * (keys.var in inside)]
        is_visible = all_of(call("greater_equal", limit.expr(), 0) for limit in limits)
        is_whole = all_of(call("greater_equal", self._at_corner(limit, highest=False), 0) for limit in limits)

        def each(score: Expr) -> Each:
            return Each(self._scores.axes, (Assign(mine, score, origin=origin),), origin=origin)

        masking = If(call("logical_not", is_whole), (each(where(is_visible, mine, _LOWEST)),), origin=origin)
        return [*[each(value)] * (value != mine), *[masking] * (is_whole != TRUE)]

    def _weighted(self) -> Body:
        """Turns the scores into weights, and shrinks what was summed under the old maximum."""
        origin, rows, mine = self._origin, self._peak.axes, element(self._scores)
        peak, total = element(self._peak), element(self._total)
        top, shrink = (element(fragment(name, self._rows)) for name in ("new.peak", "shrink.factor"))
        base = Var("peak.base", FLOAT32)

        def weight(score: Expr, relative_to: Expr) -> Expr:
            return call(
                "quick_exp2", (score - relative_to) * Const(self._score.scale * math.log2(math.e), FLOAT32)
            )

        per_row = (
            Combine("max", (top,), origin=origin),
            # A row that has seen no key yet must not compute -inf - -inf.
            Let(base, where(call("equal", top, _LOWEST), _ZERO, top), origin=origin),
            Assign(shrink, weight(peak, base), origin=origin),
            Assign(total, total * shrink, origin=origin),
            Assign(peak, top, origin=origin),
            Assign(top, base, origin=origin),
        )
        per_score = (
            Assign(mine, weight(mine, top), origin=origin),
            Reduce("sum", (total,), (mine,), origin=origin),
        )
        return (
            *(Declare(each.buffer, origin=origin) for each in (top, shrink)),
            self._set(top.buffer, peak),
            Each(self._scores.axes, (Reduce("max", (top,), (mine,), origin=origin),), origin=origin),
            Each(rows, per_row, origin=origin),
            Each(self._scores.axes, per_score, origin=origin),
            self._set(self._mean, element(self._mean) * shrink),
        )
