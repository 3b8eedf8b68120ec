"""Passes of its own, a loop kernel and a gradient."""

from dataclasses import replace

import numpy as np

import kbench as kb
from kbench.compiler.ir.expressions import Call
from kbench.compiler.ir.statements import Assign
from kbench.compiler.ir.traversal import find, rewrite_expressions


def after(name, step):
    at = [each.__name__ for each in kb.PIPELINE].index(name) + 1
    return [*kb.PIPELINE[:at], step, *kb.PIPELINE[at:]]


def drop_double_negation(graph):
    def rule(node):
        twice = node.op == "negative" and node.args[0].op == "negative"
        return node.args[0].args[0] if twice else node

    return graph.rewritten(rule)


def swap_sine(program):
    def rule(expr):
        return replace(expr, op="cos") if isinstance(expr, Call) and expr.op == "sin" else expr

    return program.with_bodies(lambda nest: rewrite_expressions(nest.body, rule))


x = np.linspace(-1, 1, 8, dtype="float32")
passes = after("simplify_graph", drop_double_negation)
stages = kb.build(lambda x: np.exp(np.negative(-x)), x, passes=passes).stages
stages = {stage.name: stage for stage in stages}
assert [node.op for node in stages["drop_double_negation"].ir.nodes].count("negative") == 0
assert list(find(stages["bind_loops"].ir.nests[0].body, Assign))

culprit = kb.bisect(kb.run(kb.build(np.sin, x, passes=after("tile_loops", swap_sine)), x))
assert culprit.name == "swap_sine" and "cos" in culprit.diff and not culprit.run.ok

a = np.ones((32, 32), "float16")
assert "cosf(" in kb.build(lambda a: np.sin(a @ a), a, passes=after("bind_loops", swap_sine)).source


@kb.kernel
def squares(x):
    y = np.zeros_like(x)
    for at in kb.grouped(kb.ndrange(*x.shape)):
        y[at] = x[at] * x[at]
    return y


assert [stage.name for stage in kb.build(squares, x).stages[:9]] == [
    *("python", "simplify_statements", "remove_continue", "inline_helpers", "fold_constants"),
    *("expand_vectors", "guard_loads", "lower_to_ir", "drop_needless_atomics"),
]
run = kb.run(kb.build(kb.grad(squares), x, x), x, x)
run.assert_ok()
assert "differentiate" in [stage.name for stage in run.kernel.stages]
assert np.allclose(run.outputs[0], np.asarray(kb.finite_differences(np.square)(x, x)).ravel(), atol=1e-4)
