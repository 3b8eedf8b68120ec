"""Reads a nest's contractions as the operands, scores and epilogue that its tiles are made from."""

from dataclasses import dataclass

from kbench.compiler.cores.operands import inner_axis, window_of
from kbench.compiler.ir.cleanup import axis_ranges, without_dead_code
from kbench.compiler.ir.expressions import (
    Call,
    Const,
    Expr,
    Load,
    Var,
    cast,
    subexpressions,
    substitute,
    variables,
)
from kbench.compiler.ir.indices import simplified
from kbench.compiler.ir.program import Axis, Nest
from kbench.compiler.ir.statements import Assign, Body, Contract, For, Let, Reduce
from kbench.compiler.ir.tiles import Window
from kbench.compiler.ir.traversal import assigned, find, writes
from kbench.core.findings import Origin


@dataclass(frozen=True, slots=True)
class Operand:
    value: Expr
    """One element, in the type that the tensor cores take."""
    outer: Var
    inner: Var
    window: Window | None
    """None if threads must compute it."""

    @property
    def name(self) -> str:
        loads = [each for each in subexpressions(self.value) if isinstance(each, Load)]
        return max(loads, key=lambda load: load.buffer.size).buffer.name if loads else "operand"


@dataclass(frozen=True, slots=True)
class Term:
    """A matrix product, and the variable that holds an element of it."""

    target: Var
    left: Operand
    right: Operand
    origin: Origin


@dataclass(frozen=True, slots=True)
class Softmax:
    """What attention does with the product of queries and keys."""

    head: Axis
    score: Expr
    score_origin: Origin
    values: Operand
    state: tuple[Var, ...]
    """The greatest score, the sum of the weights, and the weighted mean of the values."""
    origin: Origin


@dataclass(frozen=True, slots=True)
class Product:
    batch: tuple[Axis, ...]
    rows: Axis
    columns: Axis
    summed: Axis
    terms: tuple[Term, ...]
    softmax: Softmax | None
    epilogue: Body
    """What happens to each element of the result."""

    @property
    def operands(self) -> list[Operand]:
        sides = [side for term in self.terms for side in (term.left, term.right)]
        return list(dict.fromkeys(sides)) + ([self.softmax.values] if self.softmax else [])


def read_product(nest: Nest) -> Product | None:
    """None unless the nest is one sweep of contractions for the tensor cores."""
    if nest.tiled or len(nest.sweeps) != 1 or len(nest.inner) != 1 or len(nest.outer) < 2:
        return None
    reductions = find(nest.sweeps, Reduce)
    contractions = [each for each in reductions if isinstance(each, Contract) and each.operands is not None]
    if not contractions or contractions != reductions or writes(nest.sweeps):
        return None
    return _Reader(nest, contractions).product()


class _Reader:
    def __init__(self, nest: Nest, contractions: list[Contract]) -> None:
        self._nest, self._contractions = nest, contractions
        self._ranges = axis_ranges(nest)
        changing = assigned(nest.body)
        self._lets = {let.var: let for let in find(nest.body, Let) if let.var not in changing}

    def product(self) -> Product | None:
        nest, first = self._nest, self._contractions[0]
        (*batch, rows, columns), (summed,) = nest.outer, nest.inner
        softmax = None
        if first.kind == "sum":
            terms = [
                self._term(each.targets[0], each.values[0], rows, columns, summed, each.origin)
                for each in self._contractions
            ]
        else:
            match find(nest.sweeps, For):
                case [For(var, _, Const(extent), 1, (Assign(target, Call("add", (_, term))),)) as loop]:
                    head = Axis(var, int(extent), "contracted")
                case _:
                    return None
            self._ranges[var] = 0, head.extent - 1
            terms = [self._term(target, term, rows, summed, head, loop.origin)]
            score, _, value = first.values
            values = self._operand(value, summed.var, columns.var)
            if rows.var in variables(values.value) or columns.var in variables(self._spelled_out(score)):
                return None
            origin = (
                self._lets[score].origin if isinstance(score, Var) and score in self._lets else first.origin
            )
            state = tuple(each for each in first.targets if isinstance(each, Var))
            softmax = Softmax(head, self._spelled_out(score), origin, values, state, first.origin)
        if None in terms:
            return None
        results = {target for each in self._contractions for target in each.targets}
        rest = (s for s in nest.row if s not in nest.sweeps and not (isinstance(s, Let) and s.var in results))
        epilogue = without_dead_code(tuple(rest))
        return Product(tuple(batch), rows, columns, summed, tuple(filter(None, terms)), softmax, epilogue)

    def _term(
        self, target: Expr, term: Expr, rows: Axis, columns: Axis, summed: Axis, origin: Origin
    ) -> Term | None:
        match target, self._spelled_out(term):
            case Var() as var, Call("multiply", (left, right)):
                if columns.var in variables(left) or rows.var in variables(right):
                    left, right = right, left
                if columns.var not in variables(left) and rows.var not in variables(right):
                    sides = (
                        self._operand(left, summed.var, rows.var),
                        self._operand(right, summed.var, columns.var),
                    )
                    return Term(var, *sides, origin)
        return None

    def _operand(self, element: Expr, summed: Var, other: Var) -> Operand:
        dtype = self._contractions[0].operands
        assert dtype is not None
        value = simplified(cast(self._spelled_out(element), dtype), self._ranges)
        inner = inner_axis(value, summed, other)
        outer = other if inner == summed else summed
        return Operand(value, outer, inner, window_of(value, outer, inner, self._ranges))

    def _spelled_out(self, expr: Expr) -> Expr:
        known = variables(expr) & self._lets.keys()
        return substitute(expr, {var: self._spelled_out(self._lets[var].value) for var in known})
