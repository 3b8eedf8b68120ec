"""Reads a jit function into an outline."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from kbench.frontends.edits.outline import (
    Block,
    Expr,
    Kind,
    Outline,
    Sort,
    Statement,
    Unit,
    Variable,
    joined_sort,
)

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.USub: "-", ast.Invert: "~", ast.Not: "not",
}  # fmt: skip
_GIVE_INTS = ("arange", "program_id", "num_programs", "cdiv", "argmax", "argmin")
_GIVE_NOTHING = ("store", "range", "static_range", "debug_barrier", "static_assert", "device_assert")


class FunctionReader:
    def __init__(self, source: str) -> None:
        self._source = source
        # One byte for each character, so that the parser's columns are those of the text.
        self.tree = ast.parse(re.sub(r"[^\0-\x7f]", "_", source))
        self._starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]

    def span(self, node: Any) -> tuple[int, int]:
        return self._starts[node.lineno - 1] + node.col_offset, self._starts[
            node.end_lineno - 1
        ] + node.end_col_offset

    def outline(self, function: ast.FunctionDef, known: Mapping[str, Variable]) -> Outline:
        """`known` are the global constants, and those parameters whose values show what they are."""
        parameters = tuple(known.get(each.arg) or _guessed(each) for each in function.args.args)
        names = {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}
        scope = {name: each for name, each in known.items() if each.role == "constant" and name in names}
        return Outline(
            function.name,
            parameters,
            self._block(function.body, scope | {each.name: each for each in parameters}),
        )

    def _block(self, body: Sequence[ast.stmt], outer: Mapping[str, Variable]) -> Block:
        scope, statements, gaps = dict(outer), list[Statement](), list[Unit]()
        start = self.span(body[0])[0]
        indentation = self._source[start - body[0].col_offset : start]
        for node in body:
            gaps.append(
                Unit(
                    "gap", self.span(node)[0], "", node.lineno, tuple(scope.values()), indentation=indentation
                )
            )
            statements.append(self._statement(node, scope))
        last = body[-1].end_lineno or 0
        gaps.append(
            Unit("gap", self._starts[last] - 1, "", last, tuple(scope.values()), indentation=indentation)
        )
        for unit in statements[0].units if len(body) == 1 else ():
            unit.is_needed = True
        return Block(statements, [] if indentation.strip() else gaps)

    def _statement(self, node: ast.stmt, scope: dict[str, Variable]) -> Statement:
        start, end = self.span(node)
        text, visible = self._source[start:end], tuple(scope.values())

        def unit(role: Any, expr: Expr, target: str = "") -> Unit:
            first, whole = (start, text) if role == "statement" else (expr.start, expr.text)
            return Unit(role, first, whole, node.lineno, visible, expr, target)

        def made(kind: Any, units: Sequence[Unit] = (), blocks: Sequence[Block] = ()) -> Statement:
            return Statement(kind, start, text, node.lineno, [*units], [*blocks])

        match node:
            case ast.Assign(targets=[target], value=value) | ast.AugAssign(target=target, value=value):
                op = _OPERATORS.get(type(node.op), "?") + "=" if isinstance(node, ast.AugAssign) else "="
                right, is_new = (
                    self._read(value, scope),
                    isinstance(target, ast.Name) and target.id not in scope,
                )
                for new in list(_assigned(target, right, scope)):
                    if new.name not in scope or (scope[new.name].sort, new.sort) == (Sort.INT, Sort.FLOAT):
                        scope[new.name] = new
                left = self._read(target, scope)
                expr = Expr("assign", start, text, Sort.OTHER, op, [left, right])
                return made("simple", [unit("statement", expr, left.text * is_new)])
            case ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value):
                scope[name] = Variable(name, (right := self._read(value, scope)).sort, "constant")
                return made("declaration", [unit("value", right, name)])
            case ast.Expr(value=ast.Call() as value):
                return made("simple", [unit("statement", self._read(value, scope))])
            case ast.Return(value=ast.expr() as value):
                return made("jump", [unit("value", self._read(value, scope))])
            case ast.For(target=ast.Name(name)):
                inner = {**scope, name: Variable(name, Sort.INT)}
                return made(
                    "loop",
                    [unit("value", self._read(node.iter, scope), name)],
                    [self._block(node.body, inner)],
                )
            case ast.While():
                return made(
                    "loop", [unit("condition", self._read(node.test, scope))], [self._block(node.body, scope)]
                )
            case ast.If():
                units = [unit("condition", self._read(node.test, scope))]
                blocks = [self._block(each, scope) for each in (node.body, node.orelse) if each]
                for block in blocks:
                    is_elif = block.statements[0].text.startswith("elif")
                    scope |= {
                        each.name: each
                        for gap in block.gaps[-1:]
                        for each in gap.scope
                        if each.name not in scope
                    }
                    block.gaps *= not is_elif
                return made("branch", units, blocks)
        return made("other")

    def _read(self, node: ast.expr, scope: Mapping[str, Variable]) -> Expr:
        start, end = self.span(node)
        text = self._source[start:end]

        def made(kind: Kind, sort: Sort, op: str = "", *parts: Expr) -> Expr:
            return Expr(kind, start, text, sort, op, list(parts))

        def operand(inner: ast.expr) -> Expr:
            """With the parentheses around it, which Python's tree leaves out."""
            expr = self._read(inner, scope)
            before, after = self._source[start : expr.start].rstrip(), self._source[expr.end : end].lstrip()
            if not (before.endswith("(") and after.startswith(")")):
                return expr
            first, last = start + len(before) - 1, end - len(after) + 1
            return Expr("group", first, self._source[first:last], expr.sort, "", [expr])

        match node:
            case ast.Name(name):
                return made("name", scope[name].sort if name in scope else Sort.OTHER)
            case ast.Constant(value) if type(value) in (int, float):
                return made("number", Sort.INT if type(value) is int else Sort.FLOAT)
            case (
                ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) | ast.BoolOp(op, [left, right])
            ):
                one, other = operand(left), operand(right)
                sort = joined_sort(one, other) if isinstance(node, ast.BinOp) else Sort.BOOL
                if type(op) in _OPERATORS:
                    return made(
                        "binary",
                        Sort.FLOAT if isinstance(op, ast.Div) else sort,
                        _OPERATORS[type(op)],
                        one,
                        other,
                    )
            case ast.UnaryOp(op, inner):
                return made("unary", (one := operand(inner)).sort, _OPERATORS.get(type(op), "+"), one)
            case ast.Subscript(base):
                return made("index", (one := operand(base)).sort, "", one)
            case ast.Tuple(members):
                return made("call", Sort.OTHER, ",", *(self._read(each, scope) for each in members))
            case ast.Call(ast.Attribute(base, "to"), [dtype, *_]):
                one = operand(base)
                return made("member", _sort_of_dtype(ast.unparse(dtype)) or one.sort, "to", one)
            case ast.Call(function, arguments, keywords) if ast.unparse(function) != "float":
                name = self._source[slice(*self.span(function))]
                given = [self._read(each, scope) for each in (*arguments, *(each.value for each in keywords))]
                for each, keyword in zip(given[len(arguments) :], keywords, strict=True):
                    each.keyword = keyword.arg or ""
                if name.endswith(".where") and len(arguments) == len(given) == 3:
                    return made("choice", joined_sort(*given[1:]), name, *given)
                return made("call", _result(name.rpartition(".")[2], given, scope), name, *given)
        return made("other", Sort.FLOAT if text.startswith("float(") else Sort.OTHER)


def _assigned(target: ast.expr, value: Expr, scope: Mapping[str, Variable]) -> Iterator[Variable]:
    if isinstance(target, ast.Name):
        yield Variable(target.id, value.sort, "local", _element(value, scope))
    elif isinstance(target, ast.Tuple) and value.op == ",":
        for member, its_value in zip(target.elts, value.children, strict=False):
            yield from _assigned(member, its_value, scope)
    else:  # The several results of a call, which are most often numbers.
        names = (each.id for each in ast.walk(target) if isinstance(each, ast.Name))
        yield from (Variable(name, Sort.FLOAT, "local") for name in names)


def _guessed(parameter: ast.arg) -> Variable:
    """A helper's parameters have no declared types."""
    if parameter.annotation and "constexpr" in ast.unparse(parameter.annotation):
        return Variable(parameter.arg, Sort.INT, "constant")
    for pattern, sort in (
        (r"ptr", Sort.POINTER),
        (r"mask", Sort.BOOL),
        (r"stride|off|idx|id$|^n_|num|len|start|size", Sort.INT),
    ):
        if re.search(pattern, parameter.arg):
            return Variable(parameter.arg, sort, "parameter", Sort.FLOAT)
    return Variable(parameter.arg, Sort.FLOAT, "parameter")


def _sort_of_dtype(text: str) -> Sort | None:
    return (
        Sort.BOOL
        if text.endswith("int1")
        else Sort.FLOAT
        if "float" in text
        else Sort.INT
        if "int" in text.replace("pointer", "")
        else None
    )


def _element(pointer: Expr, scope: Mapping[str, Variable]) -> Sort:
    names = (scope[each.text] for each in pointer.walk() if each.kind == "name" and each.text in scope)
    return next((each.element for each in names if each.sort == Sort.POINTER), Sort.OTHER)


def _result(function: str, given: Sequence[Expr], scope: Mapping[str, Variable]) -> Sort:
    if function in _GIVE_INTS or function in _GIVE_NOTHING:
        return Sort.INT if function in _GIVE_INTS else Sort.OTHER
    if function == "load" and given:
        return Sort.INT if _element(given[0], scope) == Sort.INT else Sort.FLOAT
    if function in ("zeros", "full") and given:
        return _sort_of_dtype(given[-1].text) or Sort.FLOAT
    sort = joined_sort(*given[: 2 if function in ("minimum", "maximum", "min", "max") else 1])
    return Sort.INT if sort == Sort.BOOL and function == "sum" else sort
