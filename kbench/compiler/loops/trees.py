"""Small tools for reading and making syntax trees."""

import ast
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kbench.compiler.loops.source import Block, N, located, place_of


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def stores(nodes: Iterable[ast.AST]) -> Counter[str]:
    """How often each name is assigned."""
    return Counter(n.id for n in walk(nodes) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def loads(nodes: Iterable[ast.AST]) -> list[ast.Name]:
    return [n for n in walk(nodes) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]


def names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in walk(nodes) if isinstance(node, ast.Name)}


def summed(loop: ast.For) -> set[str]:
    """The variables that `loop` only adds to or subtracts from."""
    added = Counter(
        node.target.id
        for node in walk(loop.body)
        if isinstance(node, ast.AugAssign)
        and isinstance(node.target, ast.Name)
        and isinstance(node.op, ast.Add | ast.Sub)
    )
    stored, read = stores([loop]), names(loads(loop.body))
    return {name for name, count in added.items() if count == stored[name] and name not in read}


def load(name: str, like: ast.AST) -> ast.Name:
    return located(ast.Name(name, ast.Load()), like)


def assign(name: str, value: ast.expr | bool, like: ast.AST) -> ast.Assign:
    given = ast.Constant(value) if isinstance(value, bool) else value
    return located(ast.Assign([ast.Name(name, ast.Store())], given), like)


def branch(test: ast.expr, body: Block, orelse: Block, like: ast.AST) -> ast.If:
    if orelse and not body:
        test, body, orelse = ast.UnaryOp(ast.Not(), test), orelse, []
    return located(ast.If(test, body, orelse), like)


def changed(node: N, **fields: Any) -> N:
    result = copy.copy(node)
    result.__dict__.update(fields)
    return result


def with_children(node: N, change: Callable[[ast.expr], ast.expr]) -> N:
    """`node` with `change` applied to each expression directly in it, from left to right."""

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        if isinstance(value, ast.keyword):
            return changed(value, value=change(value.value))
        return change(value) if isinstance(value, ast.expr) else value

    return changed(node, **{name: visit(value) for name, value in ast.iter_fields(node)})


def with_blocks(statement: N, change: Callable[[Block], Block]) -> N:
    if not isinstance(statement, ast.For | ast.While | ast.If):
        return statement
    return changed(statement, body=change(statement.body), orelse=change(statement.orelse))


def substituted(body: Block, values: Mapping[str, ast.expr]) -> Block:
    def replace(node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Name) or node.id not in values:
            return with_children(node, replace)
        return changed(values[node.id], ctx=node.ctx, place=place_of(node))

    return [with_blocks(with_children(each, replace), lambda b: substituted(b, values)) for each in body]
