"""Walk and rewrite statements without naming every kind."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.expressions import Expr, Load, Var, rewrite, subexpressions, substitute, variables
from kbench.compiler.ir.statements import (
    Assign,
    AtomicAdd,
    Body,
    Combine,
    Copy,
    Exchange,
    Let,
    Place,
    Reduce,
    Statement,
)

S = TypeVar("S", bound=Statement)

_BODIES = ("body", "orelse")
_NO_OPERANDS = frozenset([*_BODIES, "var", "axes", "origin"])


def bodies(statement: Statement) -> list[Body]:
    return [getattr(statement, name) for name in _BODIES if hasattr(statement, name)]


def with_bodies(statement: S, change: Callable[[Body], Body]) -> S:
    changes: dict[str, Any] = {
        name: change(getattr(statement, name)) for name in _BODIES if hasattr(statement, name)
    }
    return replace(statement, **changes) if changes else statement


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, in the order of the text."""
    for statement in body:
        yield statement
        for inner in bodies(statement):
            yield from walk(inner)


def find(body: Iterable[Statement], kind: type[S]) -> list[S]:
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def rewrite_statements(body: Body, rule: Callable[[Statement], Iterable[Statement]]) -> Body:
    """Replace each statement, innermost first, with those that `rule` returns for it."""
    rewritten = (with_bodies(statement, lambda inner: rewrite_statements(inner, rule)) for statement in body)
    return tuple(result for statement in rewritten for result in rule(statement))


def expressions(statement: Statement) -> list[Expr]:
    """The statement's own expressions, including its targets but not those of nested statements."""
    values = (getattr(statement, name) for name in _operand_fields(statement))
    items = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
    return [item for item in items if isinstance(item, Expr)]


def with_expressions(statement: S, change: Callable[[Expr], Expr]) -> S:
    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Expr) else value

    names = _operand_fields(statement)
    return replace(statement, **{name: changed(getattr(statement, name)) for name in names})


def rewrite_expressions(body: Body, rule: Callable[[Expr], Expr]) -> Body:
    """Apply `rule` to every subexpression in `body`, operands first."""
    return rewrite_statements(body, lambda each: [with_expressions(each, lambda expr: rewrite(expr, rule))])


def substituted(body: Body, values: Mapping[Var, Expr]) -> Body:
    return rewrite_statements(
        body, lambda each: [with_expressions(each, lambda expr: substitute(expr, values))]
    )


def targets(statement: Statement) -> tuple[Place, ...]:
    if isinstance(statement, Assign | AtomicAdd | Copy | Exchange):
        return (statement.target,)
    return statement.targets if isinstance(statement, Reduce | Combine) else ()


def accesses(body: Iterable[Statement]) -> list[Load]:
    """Every element that `body` reads or writes."""
    found = (
        each for statement in walk(body) for expr in expressions(statement) for each in subexpressions(expr)
    )
    return [each for each in found if isinstance(each, Load)]


def writes(body: Iterable[Statement]) -> list[Load]:
    return [target for statement in walk(body) for target in targets(statement) if isinstance(target, Load)]


def reads(body: Iterable[Statement]) -> list[Load]:
    found = []
    for statement in walk(body):
        overwritten = statement.target if isinstance(statement, Assign | Copy) else None
        for expr in expressions(statement):
            found += [
                each for each in subexpressions(expr) if isinstance(each, Load) and each is not overwritten
            ]
    return found


def mentioned(body: Iterable[Statement]) -> set[Var]:
    return {var for statement in walk(body) for expr in expressions(statement) for var in variables(expr)}


def assigned(body: Iterable[Statement]) -> set[Var]:
    """The variables that change after their `Let`."""
    return {target for statement in walk(body) for target in targets(statement) if isinstance(target, Var)}


def index_definitions(body: Body) -> dict[Var, Expr]:
    """The fully substituted value of each index variable that has one definition and never changes."""
    lets = [let for let in find(body, Let) if let.var.dtype == INDEX]
    last = {let.var: let.value for let in lets}
    unsettled = assigned(body) | {let.var for let in lets if last[let.var] != let.value}
    definitions: dict[Var, Expr] = {}
    for let in lets:
        if not ({let.var} | variables(let.value)) & unsettled and not accesses([let]):
            definitions[let.var] = substitute(let.value, definitions)
    return definitions


def _operand_fields(statement: Statement) -> list[str]:
    return [name for name in statement.__dataclass_fields__ if name not in _NO_OPERANDS]
