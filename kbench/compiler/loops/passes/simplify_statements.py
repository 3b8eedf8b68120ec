import ast
from itertools import pairwise

from kbench.compiler.loops.scope import Scope
from kbench.compiler.loops.source import Block, located
from kbench.compiler.loops.trees import assign, load, with_blocks, with_children


def simplify_statements(body: Block, scope: Scope) -> Block:
    """Drop docstrings, `pass` and annotations, and take `a = b = c` and `a < b < c` apart."""
    result: Block = []
    for original in body:
        statement = with_blocks(with_children(original, _unchained), lambda b: simplify_statements(b, scope))
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.AnnAssign(target, _, ast.expr() as value):
                result.append(located(ast.Assign([target], value), statement))
            case ast.Assign([_, _, *_] as targets, value):
                name = scope.taken.fresh("value")
                result.append(assign(name, value, statement))
                result += [located(ast.Assign([each], load(name, value)), statement) for each in targets]
            case _:
                result.append(statement)
    return result


def _unchained(original: ast.expr) -> ast.expr:
    node = with_children(original, _unchained)
    if not isinstance(node, ast.Compare) or len(node.ops) == 1:
        return node
    pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
    return located(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for op, (a, b) in pairs]), node)
