"""Removes what a rewrite leaves behind: decided conditions, loops of one trip and unused values."""

from dataclasses import dataclass, replace

from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.expressions import BLOCK_INDEX, THREAD_INDEX, Const, Expr, Var, substitute, variables
from kbench.compiler.ir.indices import Bounds, Ranges, bounds, simplified
from kbench.compiler.ir.program import Nest
from kbench.compiler.ir.statements import Body, Each, For, If, Jump, Let, Statement, Tiles
from kbench.compiler.ir.traversal import (
    accesses,
    assigned,
    bodies,
    expressions,
    find,
    mentioned,
    rewrite_statements,
    with_bodies,
    with_expressions,
)


def axis_ranges(nest: Nest) -> dict[Expr, Bounds]:
    return {axis.var: (0, axis.extent - 1) for axis in nest.axes}


def coordinate_ranges(nest: Nest) -> dict[Expr, Bounds]:
    sizes = zip(THREAD_INDEX + BLOCK_INDEX, nest.block + nest.grid, strict=True)
    return {index: (0, size - 1) for index, size in sizes}


def tidy(nest: Nest, body: Body) -> Body:
    """`body`, simplified by what is known in `nest`."""
    ranges = axis_ranges(nest) | coordinate_ranges(nest)
    return without_dead_code(_Scope(assigned(body), ranges, {}, {}).fold(body))


def with_plain_indices(body: Body, ranges: Ranges) -> Body:
    """Unlike `tidy`, it keeps every statement."""
    return rewrite_statements(body, lambda each: [with_expressions(each, lambda e: simplified(e, ranges))])


def without_dead_code(body: Body) -> Body:
    kept: list[Statement] = []
    needed: set[Var] = set()
    for original in reversed(body):
        statement = with_bodies(original, without_dead_code)
        if isinstance(statement, Let):
            if statement.var not in needed:
                continue
            needed.remove(statement.var)
        elif isinstance(statement, For | If | Each | Tiles) and not any(bodies(statement)):
            continue
        needed |= _free_variables((statement,))
        kept.append(statement)
    return _join_guards(kept[::-1])


def _free_variables(body: Body) -> set[Var]:
    free: set[Var] = set()
    for statement in reversed(body):
        if isinstance(statement, Let):
            free.discard(statement.var)
        own = {statement.var} if isinstance(statement, For) else set()
        inside = (_free_variables(each) - own for each in bodies(statement))
        free.update(*map(variables, expressions(statement)), *inside)
    return free


def _join_guards(statements: list[Statement]) -> Body:
    joined: list[Statement] = []
    for statement in statements:
        match joined[-1:], statement:
            case [If(first, _, (), "guard") as earlier], If(second, body, (), "guard") if first == second:
                joined[-1] = replace(earlier, body=earlier.body + body)
            case _:
                joined.append(statement)
    return tuple(joined)


@dataclass(slots=True)
class _Scope:
    """What is known at one point of a body."""

    mutable: set[Var]
    ranges: dict[Expr, Bounds]
    definitions: dict[Var, Expr]
    aliases: dict[Var, Expr]

    def nested(self) -> "_Scope":
        return _Scope(self.mutable, dict(self.ranges), dict(self.definitions), dict(self.aliases))

    def fold(self, body: Body) -> Body:
        return tuple(result for statement in body for result in self._fold(statement))

    def _fold(self, statement: Statement) -> Body:
        statement = with_expressions(
            statement, lambda e: simplified(substitute(e, self.aliases), self.ranges)
        )
        match statement:
            case Let(var) if var.dtype == INDEX and var not in self.mutable:
                return self._define(statement)
            case If(Const(holds), body, orelse):
                return self.fold(body if holds else orelse)
            case For(var, start, stop, step, body) if step > 0:
                (first_low, first_high), (stop_low, stop_high) = (
                    bounds(e, self.ranges) for e in (start, stop)
                )
                if first_high < stop_low and first_low + step >= stop_high and not find(body, Jump):
                    return self.fold((Let(var, start, origin=statement.origin), *body))
                last = stop_high - 1
                if isinstance(start, Const) and isinstance(stop, Const):
                    last -= (last - first_low) % step
                inside = self.nested()
                inside._forget(var)
                inside.ranges[var] = first_low, max(last, first_low)
                return (replace(statement, body=inside.fold(body)),)
            case For(var):
                self._forget(var)
        return (with_bodies(statement, lambda body: self.nested().fold(body)),)

    def _define(self, let: Let) -> Body:
        settled = not mentioned([let]) & self.mutable and not accesses([let])
        if settled and self.definitions.get(let.var) == let.value:
            return ()
        known = bounds(let.value, self.ranges)
        self._forget(let.var)
        self.ranges[let.var] = known
        if settled:
            self.definitions[let.var] = let.value
            plain = isinstance(let.value, Var) or let.value in THREAD_INDEX + BLOCK_INDEX
            if plain and "." in let.var.name:
                self.aliases[let.var] = let.value
        return (let,)

    def _forget(self, var: Var) -> None:
        self.ranges.pop(var, None)
        for table in (self.definitions, self.aliases):
            for stale in [key for key, value in table.items() if key == var or var in variables(value)]:
                del table[stale]
