import ast

from kbench.compiler.loops.hoisting import Hoister
from kbench.compiler.loops.scope import Scope
from kbench.compiler.loops.source import Block


def guard_loads(body: Block, scope: Scope) -> Block:
    """Write `i < n and x[i] > 0` with an `if`, as the IR may evaluate every operand of an expression."""
    return Hoister(lambda node: isinstance(node, ast.Subscript), lambda node, _: node, scope.taken).block(
        body
    )
