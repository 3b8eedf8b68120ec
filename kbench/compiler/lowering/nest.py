"""Lays out the loops that compute and store a group of nodes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from kbench.compiler.dtypes import widened
from kbench.compiler.graph.nodes import PRODUCTS, Node
from kbench.compiler.ir.expressions import (
    ZERO,
    Call,
    Const,
    Expr,
    Var,
    call,
    cast,
    flatten,
    subexpressions,
    substitute,
    variables,
)
from kbench.compiler.ir.indices import simplified
from kbench.compiler.ir.program import Nest, axis_vars
from kbench.compiler.ir.reducers import REDUCERS
from kbench.compiler.ir.statements import Assign, AtomicAdd, Contract, Each, For, Let, Reduce, Statement
from kbench.compiler.ir.traversal import expressions, mentioned, with_expressions
from kbench.compiler.lowering.elements import Elements, Index, Memory, spread_over, without_units
from kbench.compiler.lowering.frame import domain, find_frame, reduced_extents, row_axes
from kbench.compiler.names import Names
from kbench.core.findings import Origin

MAX_PRODUCTS = 2
"""The results of more would not fit in the registers, unless their tiles were too small to be fast."""
MAX_INLINED = 24
"""An expression larger than this gets its own variable instead of being inlined."""


class NestBuilder(Elements):
    """Builds one loop nest. The first node decides its axes.

    Further nodes can be stored too if they have its shape, one element per row, or one per point of the nest.
    """

    def __init__(self, root: Node, memory: Memory, names: Names) -> None:
        self._root, self._names = root, names
        self._frame = find_frame(root, memory, names)
        super().__init__(memory, {axis.var: (0, axis.extent - 1) for axis in self._frame.axes})
        self._outer = [axis for axis in self._frame.axes if not axis.inner and axis.extent > 1]
        self._inner = [axis for axis in self._frame.axes if axis.inner]
        self._effects: list[Statement] = []
        self.reductions: set[Node] = set()
        self._is_in_attention = False
        self.store(root)

    def index_for(self, node: Node) -> Index | None:
        if "scatter_add" in (node.op, self._root.op):
            return self._frame.index if node is self._root else None
        if node.shape == self._root.shape:
            return self._frame.index
        for axes in (self._outer, [axis for axis in self._frame.axes if axis.extent > 1]):
            if without_units(node.shape) == [axis.extent for axis in axes]:
                return spread_over(node.shape, axis_vars(axes))
        return None

    def store(self, node: Node) -> None:
        index, buffer, origin = self.index_for(node), self.memory.buffer(node), node.origin
        assert index is not None
        if node.op == "scatter_add":
            target = buffer[self.gathered(node.args[1:], node.shape, index, origin)]
            self._effects.append(AtomicAdd(target, self.element(node.args[0], index, origin), origin=origin))
            return
        value = self.compute(node, index, origin) if node is self._root else self.element(node, index, origin)
        assert value is not None
        if isinstance(value, Var) and self.definitions[value].name == buffer.name:
            self.definitions[value] = replace(
                self.definitions[value], name=f"{buffer.name}_value", named=False
            )
        self._effects.append(Assign(buffer[index], value, origin=origin))

    def reduction(self, node: Node, index: Index) -> Expr | None:
        if node.op == "scores" and self._is_in_attention:
            return self._scores(node, index)
        rows = row_axes(node, index, self._outer)
        if not self._suits_tensor_cores(node, rows == self._outer) or (
            rows is None
            or len(rows) < len(self._outer)
            or reduced_extents(node) != [a.extent for a in self._inner]
        ):
            return None
        self.reductions.add(node)
        shape, reduced = domain(node)
        sweep = iter(spread_over([shape[position] for position in reduced], axis_vars(self._inner)))
        point = [next(sweep) if position in reduced else index[position] for position in range(len(shape))]
        name = _accumulator_name(node)
        if node.op in PRODUCTS:
            return self._contraction(node, point, name)
        kind, value = node.op, self.element(node.args[0], point, node.origin)
        if kind.startswith("arg"):
            position = simplified(
                flatten(axis_vars(self._inner), [a.extent for a in self._inner]), self.ranges
            )
            values, labels = [value, cast(position, node.dtype)], ["best", name]
        else:
            values, labels = [cast(value, widened(node.dtype))], [name]
        targets = self._accumulators(node, kind, values, labels)
        self._effects.append(Reduce(kind, targets, tuple(values), origin=node.origin))
        return targets[-1]

    def _accumulators(self, node: Node, kind: str, values: list[Expr], labels: list[str]) -> tuple[Var, ...]:
        state = [*values[:-1], Var(labels[-1], node.dtype)]
        starts = zip(REDUCERS[kind].identity(state), labels, strict=True)
        return tuple(self.define(start, node.origin, label, named=True) for start, label in starts)

    def _suits_tensor_cores(self, node: Node, is_in_order: bool) -> bool:
        """A nest for the tensor cores holds one attention, or a few products whose results lie alike."""
        together = [node, *self.reductions - {node}]
        if not any(each.on_tensor_cores for each in together):
            return True
        alike = all(each.op == "matmul" and each.detail == node.detail for each in together)
        return is_in_order and (len(together) == 1 or (alike and len(together) <= MAX_PRODUCTS))

    def _factors(self, node: Node, point: Sequence[Expr]) -> list[Expr]:
        *batch, row, column, k = point
        indices = (*batch, row, k), (*batch, k, column)
        return [self.element(arg, index, node.origin) for arg, index in zip(node.args, indices, strict=True)]

    def _contraction(self, node: Node, point: Sequence[Expr], name: str) -> Expr:
        self._is_in_attention = node.op == "attention"
        left, right = self._factors(node, point)
        if node.op == "attention":
            weight = cast(call("not_equal", left, -math.inf), left.dtype)
            kind, values, labels = "softmax_mean", [left, weight, right], ["peak", "total", name]
        else:
            kind, values, labels = "sum", [cast(left * right, widened(node.dtype))], [name]
        targets = self._accumulators(node, kind, values, labels)
        operands = np.dtype(node.detail) if node.on_tensor_cores else None
        self._effects.append(Contract(kind, targets, tuple(values), operands, origin=node.origin))
        return targets[-1]

    def _scores(self, node: Node, index: Index) -> Expr:
        """A call stands for the loop over the head until the statements are in their places."""
        head, extent = Var(self._names.fresh("h")), node.args[0].shape[-1]
        self.ranges = {**self.ranges, head: (0, extent - 1)}
        left, right = map(self.spelled_out, self._factors(node, (*index, head)))
        total = Call("sum_over", (head, Const(extent), left * right), node.dtype)
        return self.define(total, node.origin, node.name or "scores", named=True)

    def nest(self) -> Nest:
        lets, effects = self._named(*self._inlined())
        sweeps: dict[int, list[Statement]] = defaultdict(list)
        swept = self._swept(lets)
        for effect, level in zip(effects, _levels(lets, effects), strict=True):
            sweeps[level if isinstance(effect, Reduce) or mentioned([effect]) & swept else -1].append(effect)
        last = sweeps.pop(-1, [])
        row: list[Statement] = []
        for _, members in sorted(sweeps.items()):
            needed = _needed(members, lets)
            row += [let for let in needed if let.var not in swept and let not in row]
            body = (*(each for let in needed if let.var in swept for each in _with_loop(let)), *members)
            row.append(Each((), body, origin=members[0].origin))
        row += [let for let in _needed(last, lets) if let not in row] + last
        return Nest(self._frame.axes, (), self._root.origin).with_row(row)

    def _swept(self, lets: Iterable[Let]) -> set[Var]:
        """The variables that change along a row."""
        swept = set(axis_vars(self._inner))
        for let in lets:
            if variables(let.value) & swept:
                swept.add(let.var)
        return swept

    def _inlined(self) -> tuple[list[Let], list[Statement]]:
        """Inline each unnamed value that has a single use on the same source line and in the same loop."""
        lets = [Let(var, each.value, origin=each.origin) for var, each in self.definitions.items()]
        swept = self._swept(lets)
        users: dict[Expr, list[tuple[Origin, bool]]] = defaultdict(list)
        for statement in (*lets, *self._effects):
            in_sweep = isinstance(statement, Reduce) or bool(mentioned([statement]) & swept)
            for each in (each for expr in expressions(statement) for each in subexpressions(expr)):
                if isinstance(each, Var):
                    users[each].append((statement.origin, in_sweep))
        inlined: dict[Var, Expr] = {}
        kept = []
        for let in lets:
            value = substitute(let.value, inlined)
            alone = users[let.var] == [(let.origin, let.var in swept)]
            if (
                alone
                and not self.definitions[let.var].named
                and len(list(subexpressions(value))) <= MAX_INLINED
            ):
                inlined[let.var] = value
            else:
                kept.append(replace(let, value=value))
        return kept, [_substituted(effect, inlined) for effect in self._effects]

    def _named(self, lets: list[Let], effects: list[Statement]) -> tuple[list[Let], list[Statement]]:
        real = {
            let.var: Var(self._names.fresh(self.definitions[let.var].name), let.var.dtype) for let in lets
        }
        values: dict[Var, Expr] = dict(real)
        renamed = [Let(real[let.var], substitute(let.value, values), origin=let.origin) for let in lets]
        return renamed, [_substituted(effect, values) for effect in effects]


def _with_loop(let: Let) -> list[Statement]:
    match let.value:
        case Call("sum_over", (Var() as axis, extent, term)):
            add = Assign(let.var, let.var + term, origin=let.origin)
            return [
                replace(let, value=Const(0, let.var.dtype)),
                For(axis, ZERO, extent, 1, (add,), origin=let.origin),
            ]
    return [let]


def _accumulator_name(reduction: Node) -> str:
    if reduction.name or reduction.op in PRODUCTS:
        return reduction.name or "product"
    source = reduction.args[0].viewed()
    while source.op == "cast" and not source.name:
        source = source.args[0].viewed()
    return f"{source.name or 'running'}_{reduction.op}"


def _substituted(statement: Statement, values: dict[Var, Expr]) -> Statement:
    return with_expressions(statement, lambda expr: substitute(expr, values))


def _levels(lets: Sequence[Let], effects: Sequence[Statement]) -> list[int]:
    """For each effect, how many sweeps must come before it."""
    makers = {t: effect for effect in effects if isinstance(effect, Reduce) for t in effect.targets}
    ready: dict[Var, int] = {}

    def level(exprs: Iterable[Expr]) -> int:
        return max((ready.get(var, 0) for expr in exprs for var in variables(expr)), default=0)

    for let in lets:
        ready[let.var] = level(makers[let.var].values) + 1 if let.var in makers else level([let.value])
    return [level(effect.values if isinstance(effect, Reduce) else expressions(effect)) for effect in effects]


def _needed(statements: Sequence[Statement], lets: Sequence[Let]) -> list[Let]:
    wanted = mentioned(statements)
    for let in reversed(lets):
        if let.var in wanted:
            wanted |= variables(let.value)
    return [let for let in lets if let.var in wanted]
