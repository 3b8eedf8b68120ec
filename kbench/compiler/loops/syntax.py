"""Rejects Python that a kernel cannot contain, before any pass has rewritten it."""

import ast
from dataclasses import dataclass, field

from kbench.compiler.loops.source import Block, is_parallel, mark_parallel, refusal
from kbench.compiler.loops.trees import loads, stores, summed, walk

SERIAL_CURE = "To run a loop serially, put it inside `for _ in range(1):`"
_LOOP = "Write a `for` loop over scalars"
_REFUSED: dict[tuple[type[ast.AST], ...], tuple[str, str]] = {
    (ast.Try, ast.TryStar): ("`try`", "Test the condition with `if`"),
    (ast.Raise,): ("`raise`", "Write an error code into an output, or `print`"),
    (ast.With,): ("`with`", "Move it around the call of the kernel"),
    (ast.Match,): ("`match`", "Use `if` and `elif`"),
    (ast.Import, ast.ImportFrom): ("`import`", "Import it above the function"),
    (ast.Global, ast.Nonlocal): ("`global` or `nonlocal`", "Return the value in an array"),
    (ast.Delete,): ("`del`", "Leave it out"),
    (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda): ("a nested function", "Move it to a `def` outside"),
    (ast.ClassDef,): ("a class", "Define it outside"),
    (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp): ("a comprehension", _LOOP),
    (ast.Dict, ast.Set): ("a dict or a set", "Use scalars, tuples or an array argument"),
    (ast.Yield, ast.YieldFrom, ast.Await): ("`yield` or `await`", "Fill an array and return it"),
    (ast.NamedExpr,): ("`:=`", "Assign it in a statement of its own"),
}


def check_syntax(function: ast.FunctionDef, *, is_kernel: bool) -> None:
    """Also marks the outermost loops of a kernel as parallel."""
    if extra := function.args.vararg or function.args.kwarg:
        raise refusal(extra, "a kernel or helper cannot take * or ** parameters", "Name each parameter")
    for node in walk(function.body):
        for kinds, (what, cure) in _REFUSED.items():
            if isinstance(node, kinds):
                raise refusal(node, f"a kernel cannot hold {what}", cure)
        if isinstance(node, ast.For | ast.While) and node.orelse:
            raise refusal(node, "a loop in a kernel cannot have an `else`", "Set a flag before the `break`")
    if is_kernel:
        _mark_parallel(function.body)
    given = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    _Flow(set(stores(function.body))).block(function.body, given)


def _mark_parallel(body: Block) -> None:
    for statement in body:
        if isinstance(statement, ast.If):
            _mark_parallel(statement.body + statement.orelse)
        elif isinstance(statement, ast.For) and not isinstance(statement.iter, ast.Tuple | ast.List):
            mark_parallel(statement)
            for leaving in exits(statement.body, ast.Break) + exits(statement.body, ast.Return):
                cause = "a parallel loop cannot be left early, as its iterations run at the same time"
                raise refusal(leaving, cause, f"Skip one iteration with `continue`. {SERIAL_CURE}")


def exits(body: Block, kind: type[ast.stmt]) -> Block:
    """The statements of this kind that leave `body`. A `break` or `continue` in an inner loop does not."""
    found = []
    for statement in body:
        if isinstance(statement, kind):
            found.append(statement)
        elif isinstance(statement, ast.If):
            found += exits(statement.body + statement.orelse, kind)
        elif isinstance(statement, ast.For | ast.While) and kind is ast.Return:
            found += exits(statement.body, kind)
    return found


@dataclass(slots=True)
class _Flow:
    """Tracks which variables are definitely assigned.

    In Python, the rest could keep an earlier iteration's value.
    """

    variables: set[str]
    reasons: dict[str, tuple[str, str]] = field(default_factory=dict)
    at_breaks: list[set[str]] = field(default_factory=list)

    def block(self, body: Block, known: set[str]) -> set[str]:
        for statement in body:
            known = self._statement(statement, known)
        return known

    def _statement(self, statement: ast.stmt, known: set[str]) -> set[str]:
        match statement:
            case ast.If(test, body, orelse):
                self._require(loads([test]), known)
                return self.block(body, known) & self.block(orelse, known)
            case ast.For(_, indices) if is_parallel(statement):
                self._require(loads([indices]), known)
                return self._parallel(statement, known)
            case ast.For(_, head, body) | ast.While(head, body):
                self._require(loads([head]), known)
                inside = _Flow(self.variables, self.reasons)
                inside.block(body, known | set(stores([getattr(statement, "target", head)])))
                is_endless = isinstance(head, ast.Constant) and head.value
                return (known | self.variables).intersection(*inside.at_breaks) if is_endless else known
            case ast.AugAssign(ast.Name() as target):
                self._require([target], known)
            case ast.AnnAssign(value=None):
                return known
            case ast.Break():
                self.at_breaks.append(known)
        self._require(loads([statement]), known)
        if isinstance(statement, ast.Break | ast.Continue | ast.Return):
            return known | self.variables
        for name in stores([statement]):
            self.reasons.pop(name, None)
        return known | set(stores([statement]))

    def _parallel(self, loop: ast.For, known: set[str]) -> set[str]:
        private = set(stores([loop])) - (summed(loop) & known)
        for name in private & known:
            self.reasons[name] = (
                f"{name!r} would pass from one iteration of a parallel loop to the next",
                f"Only add to it with += and read it after the loop. {SERIAL_CURE}",
            )
        self.block(loop.body, known - private | set(stores([loop.target])))
        for name in private:
            self.reasons[name] = (
                f"{name!r} has no value here, since each iteration of a parallel loop had its own",
                "Assign it again, or pass the value through an array",
            )
        return known - private

    def _require(self, used: list[ast.Name], known: set[str]) -> None:
        for name in used:
            if name.id in self.variables and name.id not in known:
                unset = f"{name.id!r} may have no value here", "Assign it before the `if` or the inner loop"
                raise refusal(name, *self.reasons.get(name.id, unset))
