from dataclasses import replace

import numpy as np
import pytest

import kbench as kb
from kbench.compiler.ir.expressions import (
    THREAD_INDEX,
    ZERO,
    Load,
    all_of,
    conjuncts,
    subexpressions,
    substitute,
)
from kbench.compiler.ir.statements import Barrier, Declare, If
from kbench.compiler.ir.traversal import (
    accesses,
    index_definitions,
    rewrite_expressions,
    rewrite_statements,
)
from kbench.frontends.built.builder import BuiltKernel
from kbench.frontends.built.stages import runnable
from tests.compiler.functions import REPORTED, attention, broadcast_sum, cross_entropy, normal, softmax


def after(name, step):
    at = [each.__name__ for each in kb.PIPELINE].index(name) + 1
    return [*kb.PIPELINE[:at], step, *kb.PIPELINE[at:]]


def promote_again(program):
    """Faulty: the threads read each reduction's result from a second copy of its shared buffer."""

    def copy_of(buffer):
        return replace(buffer, name=f"{buffer.name}.copy")

    def redirect(expr):
        is_result = isinstance(expr, Load) and expr.buffer.space == "shared" and expr.index[0] == ZERO
        return replace(expr, buffer=copy_of(expr.buffer)) if is_result else expr

    def declare_twice(statement):
        if isinstance(statement, Declare) and statement.buffer.space == "shared":
            return [statement, replace(statement, buffer=copy_of(statement.buffer))]
        return [statement]

    return program.with_bodies(
        lambda nest: rewrite_statements(rewrite_expressions(nest.body, redirect), declare_twice)
    )


def predicate_from_first_access(program):
    """Faulty: a fast path tests only the thread indices that the nest's first access depends on."""

    def weaken(nest):
        definitions = index_definitions(nest.body)

        def threads_in(expr):
            return set(subexpressions(substitute(expr, definitions))) & set(THREAD_INDEX)

        first = next(load for load in accesses(nest.body) if load.buffer.space == "global")

        def rule(statement):
            if isinstance(statement, If) and statement.kind == "fast path":
                kept = [
                    term for term in conjuncts(statement.condition) if threads_in(term) & threads_in(first)
                ]
                return [replace(statement, condition=all_of(kept))]
            return [statement]

        return rewrite_statements(nest.body, rule)

    return program.with_bodies(weaken)


def test_a_right_kernel_has_no_culprit():
    x = normal(3, 50)
    assert kb.bisect(kb.run(kb.build(softmax, x), x)) is None


def test_names_the_pass_that_duplicates_a_shared_buffer():
    x = normal(1, 1001)
    run = kb.run(
        kb.build(softmax, x, attrs=REPORTED, passes=after("reduce_across_threads", promote_again)), x
    )
    assert run.findings[0].kind == "uninitialized"
    assert "x_max_shared_copy" in run.findings[0].message
    culprit = kb.bisect(run)
    assert culprit.name == "promote_again"
    assert run.kernel.stages[culprit.position].text == culprit.text
    assert "+        x_max = x_max.shared.copy[0]" in culprit.diff
    assert culprit.run.findings[0].kind == "uninitialized"
    assert str(culprit).startswith("The first wrong stage is promote_again.\n  uninitialized")


def test_names_the_pass_that_takes_its_predicate_from_the_first_access():
    a, b = normal(1280), normal(4, 1280)
    attrs = {"tile": "16 128", "bind_thread": "128 4", "unroll": 4}
    assert kb.run(kb.build(broadcast_sum, a, b, attrs=attrs), a, b).ok
    passes = after("unroll_loops", predicate_from_first_access)
    run = kb.run(kb.build(broadcast_sum, a, b, attrs=attrs, passes=passes), a, b)
    assert run.findings[0].kind == "out-of-bounds"
    assert "b[4, 0]" in run.findings[0].message
    assert kb.bisect(run).name == "predicate_from_first_access"


def test_names_a_pass_over_the_graph():
    def max_to_min(graph):
        return graph.rewritten(lambda node: replace(node, op="min") if node.op == "max" else node)

    x = normal(5, 9)
    culprit = kb.bisect(
        kb.run(kb.build(lambda x: x.max(1), x, passes=after("simplify_graph", max_to_min)), x)
    )
    assert (culprit.name, culprit.run) == ("max_to_min", None)
    assert "5 of 5 elements wrong" in culprit.reason
    assert "rounding" not in culprit.reason


def drop_barriers(program):
    return program.with_bodies(
        lambda nest: rewrite_statements(nest.body, lambda s: [] if isinstance(s, Barrier) else [s])
    )


def test_a_race_counts_as_wrong():
    x = normal(2, 1001)
    culprit = kb.bisect(kb.run(kb.build(softmax, x, passes=[*kb.PIPELINE, drop_barriers]), x))
    assert culprit.name == "drop_barriers"
    assert "-        barrier" in culprit.diff


def test_an_edit_is_blamed_with_its_own_diff():
    x = normal(3, 64)
    run = kb.run(kb.build(softmax, x), x)
    culprit = kb.bisect(kb.rerun(run, source=run.kernel.source.replace("expf(", "exp2f(")))
    assert culprit.name == "cuda"
    assert [line[0] for line in culprit.diff.splitlines()[2:] if line[0] in "+-"] == ["-", "+"]


def test_a_function_that_differs_from_the_reference_is_blamed_itself():
    x = normal(7)
    assert kb.bisect(kb.run(kb.build(np.exp, x), x, reference=np.exp2)).name == "python"


def test_rounding_is_not_passed_off_as_a_faulty_pass():
    ones = np.ones(4096, "float16")
    kernel = kb.build(np.sum, ones, attrs={"thread_reduction": False, "accumulate": "float16"})
    assert "rounding alone" in kb.bisect(kb.run(kernel, ones)).reason


def test_a_handwritten_kernel_has_no_passes():
    kernel = kb.from_cuda("__global__ void idle(float* out) {}")
    with pytest.raises(kb.UnsupportedError, match=r"kb\.explain"):
        kb.bisect(kb.run(kernel, kb.out(1, "float32"), grid=1, block=1))


@pytest.mark.parametrize(
    ("function", "inputs", "attrs"),
    [
        (softmax, [normal(3, 1001)], {"vector": 4, "cache": "shared", "unroll": 2}),
        (softmax, [normal(2, 301)], {"bind_block": "3 2", "bind_thread": "24", "cache": "none"}),
        (attention, [normal(17, 20, seed=seed) for seed in range(3)], {}),
        (cross_entropy, [normal(6, 11), np.arange(6)], {"enable_atomic_add": True, "bind_block": "2"}),
        (lambda a: a.T + 1, [normal(33, 40)], {}),
    ],
)
def test_every_stage_of_a_right_kernel_is_right(function, inputs, attrs):
    """Otherwise bisect could blame an innocent pass."""
    kernel = kb.build(function, *inputs, attrs=attrs)
    expected = function(*(each.astype(float) if each.dtype.kind == "f" else each for each in inputs))
    for position in {stage.text: position for position, stage in enumerate(kernel.stages[:-1])}.values():
        candidate = runnable(kernel, position)
        if isinstance(candidate, BuiltKernel):
            kb.run(candidate, *inputs).assert_ok()
        else:
            np.testing.assert_allclose(np.squeeze(candidate(*inputs)), expected, atol=1e-5)
