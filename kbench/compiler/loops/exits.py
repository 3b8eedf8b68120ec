"""Turns a `return` or a `continue` into branches around what follows it."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from kbench.compiler.loops.source import Block, located
from kbench.compiler.loops.syntax import exits
from kbench.compiler.loops.trees import assign, branch, changed, load
from kbench.compiler.names import Names


def always_leaves(body: Block, kind: type[ast.stmt]) -> bool:
    return any(
        isinstance(each, kind)
        or (isinstance(each, ast.If) and always_leaves(each.body, kind) and always_leaves(each.orelse, kind))
        or (
            isinstance(each, ast.While)
            and kind is ast.Return
            and isinstance(each.test, ast.Constant)
            and not exits(each.body, ast.Break)
        )
        for each in body
    )


@dataclass(frozen=True, slots=True)
class ExitRemover:
    kind: type[ast.stmt]
    replacement: Callable[[ast.stmt], Block]
    taken: Names

    def remove(self, body: Block) -> Block:
        at = next((at for at, each in enumerate(body) if exits([each], self.kind)), None)
        if at is None:
            return body
        before, statement, rest = body[:at], body[at], body[at + 1 :]
        if isinstance(statement, self.kind):
            return before + self.replacement(statement)
        if isinstance(statement, ast.If):
            leaves = [always_leaves(arm, self.kind) for arm in (statement.body, statement.orelse)]
            if any(leaves) or not rest:
                arms = self.remove(statement.body + rest), self.remove(statement.orelse + rest)
                return [*before, branch(statement.test, *arms, statement)]
        flag = self.taken.fresh("done")
        after = [branch(load(flag, statement), [], self.remove(rest), statement)] if rest else []
        return [*before, assign(flag, False, statement), *self._flagged([statement], flag, False), *after]

    def _flagged(self, body: Block, flag: str, in_loop: bool) -> Block:
        at = next((at for at, each in enumerate(body) if exits([each], self.kind)), None)
        if at is None:
            return body
        before, statement, rest = body[:at], body[at], body[at + 1 :]
        leave: Block = [located(ast.Break(), statement)] * in_loop
        if not isinstance(statement, ast.If | ast.For | ast.While):
            return [*before, *self.replacement(statement), assign(flag, True, statement), *leave]
        is_loop = not isinstance(statement, ast.If)
        arms = {
            arm: self._flagged(getattr(statement, arm), flag, in_loop or is_loop)
            for arm in ("body", "orelse")
        }
        rest = self._flagged(rest, flag, in_loop)
        if rest or (leave and is_loop):
            rest = [branch(load(flag, statement), leave, rest, statement)]
        return [*before, changed(statement, **arms), *rest]
