"""Each attribute really decides the loops and the launch."""

import re
from itertools import pairwise

import numpy as np
import pytest

import kbench as kb
from kbench.compiler.ir.expressions import ZERO, Const, Var, call
from kbench.compiler.ir.guards import unguarded
from kbench.compiler.ir.statements import Barrier, For, If
from kbench.core.findings import Origin
from tests.backends.devices import require
from tests.compiler import random_kernels
from tests.compiler.functions import (
    REPORTED,
    attention,
    broadcast_sum,
    checked,
    dense,
    layernorm,
    log_softmax,
    normal,
    softmax,
)


def changed_by(kernel):
    """The passes whose effect shows in the stages."""
    stages = kernel.stages
    return {stage.name for before, stage in pairwise(stages) if stage.text != before.text}


def test_a_thread_for_each_of_1001_elements():
    run = checked(softmax, np.random.default_rng(0).uniform(-10, 10, (1, 1001)).astype("float32"), **REPORTED)
    (launch,) = run.kernel.plan.launches
    assert (launch.grid, launch.block) == ((1, 1, 1), (1001, 1, 1))
    np.testing.assert_array_equal(kb.writers(run).thread[0], np.arange(1001))


def test_tiles_go_to_blocks_and_points_to_threads_in_turn():
    writers = kb.writers(
        checked(np.negative, normal(23, 50), tile=(5, 12), bind_thread="8 2", bind_block="3 2")
    )
    i, j = np.indices((23, 50))
    np.testing.assert_array_equal(writers.block, i // 5 % 2 * 3 + j // 12 % 3)
    np.testing.assert_array_equal(writers.thread, i % 5 % 2 * 8 + j % 12 % 8)


def test_surplus_threads_and_blocks_idle():
    writers = kb.writers(checked(np.negative, normal(10), bind_thread="32 2 2", bind_block="2 3"))
    assert (writers.thread.tolist(), writers.block.tolist()) == (list(range(10)), [0] * 10)


def test_dim_is_another_spelling_of_tile():
    x = normal(20, 70)
    assert (
        kb.build(softmax, x, attrs={"dim": "0 0 3 1 0 1 32 1"}).source
        == kb.build(softmax, x, attrs={"tile": "3 32"}).source
    )


def test_each_launch_has_its_own_attributes():
    inputs = [normal(24, 16, seed=seed) for seed in range(3)]
    kernel = checked(
        attention, *inputs, **{"bind_thread": "8 4", "bind_thread@1": "32 2", "dim": "2 0 12 1"}
    ).kernel
    assert [launch.block for launch in kernel.plan.launches] == [(8, 4, 1), (32, 2, 1), (8, 4, 1)]
    assert kernel.attrs["tile@2"][0] == 12


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (softmax, [(65536, 1001)]),
        (softmax, [(512, 131073)]),
        (softmax, [(8, 2**22)]),
        (lambda x, y: softmax(y * x.sum()), [(2**22,), (64, 500)]),
        (lambda x, y: softmax(y * x.sum()), [(2**22,), (64, 50_000)]),
        (softmax, [(4_000_000, 10)]),
        (lambda x: softmax(x, 0), [(4096, 8192)]),
        (lambda x: x.mean((0, 2)), [(128, 256, 3136)]),
        (softmax, [(2, 3, 4, 50)]),
        (broadcast_sum, [(4096,), (16384, 4096)]),
        (lambda a, b: a.T + b, [(900, 800), (800, 900)]),
        (attention, [(4, 128, 64)] * 3),
        (np.add, [(1000, 3)] * 2),
    ],
)
def test_the_chosen_attributes_give_the_same_kernel(function, shapes):
    examples = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    kernel = kb.build(function, *examples)
    assert kb.build(function, *examples, attrs=kernel.attrs).source == kernel.source


@pytest.mark.parametrize(("cache", "loads"), [("registers", 1), ("shared", 1), ("none", 2)])
def test_cache_decides_where_a_row_lives(cache, loads):
    kernel = checked(softmax, normal(3, 512), cache=cache, bind_thread="32", unroll=1).kernel
    assert kernel.source.count("x[") == loads
    assert ("__shared__" in kernel.source) == (cache == "shared")
    assert ("promote_rows" in changed_by(kernel)) == (cache != "none")


@pytest.mark.parametrize("attrs", [{}, {"bind_block": "1 2"}, {"tile": "80 10"}])
def test_short_rows_are_written_side_by_side(attrs):
    inputs = normal(301, 10), normal(10), normal(10, seed=1)
    run = checked(layernorm, *inputs, cache="shared", bind_thread="1 32", **attrs)
    np.testing.assert_array_equal(kb.writers(run).thread[:32].ravel(), np.arange(320) % 32)


def test_many_short_rows_go_through_shared_memory_by_default():
    kernel = checked(lambda x, w: (x @ w, x.argmax(1)), normal(17_000, 3), normal(3)).kernel
    assert "promote_short_rows" in changed_by(kernel)


@pytest.mark.parametrize("cache", ["shared", "registers", "none"])
def test_cache_decides_whether_a_product_shares_its_tiles(cache):
    kernel = checked(dense, normal(37, 45), normal(45, 70), normal(70), cache=cache, tile="16 32 8").kernel
    assert kernel.source.count("__syncthreads") == (2 if cache == "shared" else 0)


def test_only_needed_barriers_stay():
    once = kb.build(softmax, normal(4, 512), attrs={"bind_thread": "128"})
    in_a_loop = checked(lambda x: x.sum(1), normal(4, 512), bind_thread="128", bind_block="1 2").kernel
    assert "place_barriers" in changed_by(once)
    assert (once.source.count("__syncthreads"), in_a_loop.source.count("__syncthreads")) == (2, 2)


@pytest.mark.parametrize("name", ["enable_akg_reduce_lib", "thread_reduction"])
def test_a_reduction_can_be_kept_in_one_thread(name):
    assert "__shfl" in kb.build(softmax, normal(40, 100)).source
    assert not re.search(
        "__shfl|__shared__", checked(softmax, normal(40, 100), **{name: False}).kernel.source
    )


def test_threads_bound_to_a_row_that_may_not_share_it_each_reduce_it_all():
    run = checked(
        lambda x: (softmax(x), x * 2), normal(2, 101), bind_thread="101", enable_akg_reduce_lib=False
    )
    assert not re.search("__shfl|__shared__", run.kernel.source)
    np.testing.assert_array_equal(kb.writers(run).thread[0], np.arange(101))


@pytest.mark.parametrize(("atomic", "launches"), [(False, 2), (True, 1)])
def test_a_long_sum_is_split_across_blocks(atomic, launches):
    kernel = checked(np.sum, normal(200_000), enable_atomic_add=atomic).kernel
    assert len(kernel.plan.launches) == launches
    assert kernel.plan.launches[0].grid[0] > 1
    assert ("atomicAdd" in kernel.source) == atomic


@pytest.mark.parametrize("function", [softmax, log_softmax])
@pytest.mark.parametrize("attrs", [{"arch": "sm_80"}, {"bind_block": "1 6"}])
def test_a_long_row_is_read_twice_even_with_infinities(function, attrs):
    x = normal(6, 70_001)
    x[0] -= 1e4
    x[1, :50_000] = x[2] = -np.inf
    x[3, 77], x[4, -1] = np.inf, np.nan
    kernel = checked(function, x, **attrs).kernel
    assert next(stage for stage in kernel.stages if stage.name == "rescale_online").text.count("x[i, j]") == 2
    assert "float4" in kernel.source


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("vector", [2, 8])
def test_vectors_have_heads_and_tails(dtype, vector):
    x = (normal(9, 37) * 20).astype(dtype)
    kernel = checked(lambda x: np.maximum(x, x.min(1, keepdims=True) // 2), x, vector=vector).kernel
    assert re.search(r"= \*\(const [\w ]+\*\)&x\[", kernel.source)
    assert re.search(r"\*\)&out\[.*\] = ", kernel.source)


@pytest.mark.parametrize(
    ("shape", "limits"), [((4, 1300), {1300}), ((19, 1300), {19, 1300}), ((3, 5, 60), {5, 60})]
)
def test_the_fast_path_covers_every_access(shape, limits):
    kernel = checked(broadcast_sum, normal(*shape[1:]), normal(*shape), bind_thread="128 4", unroll=4).kernel
    conditions = re.findall(r"// Fast path.*\n *if (.*)", kernel.source)
    assert {int(limit) for limit in re.findall(r"< (\d+)", " ".join(conditions))} == limits


def test_only_the_first_and_last_steps_of_a_kept_row_have_guards():
    kernel = checked(softmax, normal(4, 1001), bind_thread="32", vector=4).kernel
    middles = re.findall(r"range\(1, 7\).*\n((?: {10,}.*\n)+)", kernel.stages[-2].text)
    assert len(middles) == 4
    assert "guard" not in "".join(middles)


def test_a_remainder_is_not_largest_in_the_last_iteration():
    origin, step, start = Origin("test", 1), Var("step"), Var("start")
    guard = If(call("less", (start + step) % 5, 4), (Barrier(origin=origin),), (), "guard", origin=origin)
    safe, _ = unguarded(For(step, ZERO, Const(3), 1, (guard,), origin=origin))
    assert safe == Const(False, np.dtype(bool))


def test_accumulate_decides_the_sums_type():
    ones = np.ones(4096, "float16")
    assert checked(np.sum, ones, enable_akg_reduce_lib=False).outputs[0] == 4096
    stalled = kb.build(np.sum, ones, attrs={"enable_akg_reduce_lib": False, "accumulate": "float16"})
    assert kb.run(stalled, ones).outputs[0] == 2048
    cancelling = np.array([2**24, 1, -(2**24)], "float32")
    assert checked(np.sum, cancelling, enable_akg_reduce_lib=False, accumulate="float64").outputs[0] == 1


def test_fast_math_is_off_unless_asked_for():
    assert "__expf" not in kb.build(softmax, normal(4, 50)).source
    assert "__expf" in checked(softmax, normal(4, 50), fast_math=True).kernel.source


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"bind_thread": "1001 2"}, "at most 1024"),
        ({"bind_thread": "1 1 65"}, "64 along z"),
        ({"bind_block": "1 70000"}, "65535"),
        ({"tile": "1 2 3"}, "i < 3, j < 20000"),
        ({"tile": "1 6", "vector": 4}, "whole vectors"),
        ({"dim": "0 2 8 1"}, "axis 2"),
        ({"dim": "1 0 8 1"}, "last launch is number 0"),
        ({"dim": "0 0 2 1", "tile": "1 64"}, "differ"),
        ({"unroll@3": 2}, "names launch 3"),
        ({"cache": "shared"}, "bytes of shared memory"),
        ({"cache": "registers", "bind_thread": "32"}, "625 elements in registers"),
    ],
)
def test_an_impossible_schedule_names_its_cause_and_a_cure_that_works(attrs, cause):
    x = normal(3, 20_000)
    with pytest.raises(kb.ScheduleError, match=rf"functions\.py:\d+: .*{cause}") as refusal:
        kb.build(softmax, x, attrs=attrs)
    checked(softmax, x, **attrs | random_kernels.cure_of(refusal.value))


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({"bind_threads": "32"}, "Did you mean 'bind_thread'"),
        ({"tile": "4 x"}, "positive whole numbers"),
        ({"tile": (1.5, 2)}, "positive whole numbers"),
        ({"bind_block": "0"}, "positive whole numbers"),
        ({"bind_thread": "1 1 1 1"}, "at most three"),
        ({"dim": "0 0 1"}, "groups of"),
        ({"vector": 3}, "one of 1, 2, 4"),
        ({"unroll": 10**9}, "from 1 to 64"),
        ({"fast_math": "maybe"}, "True or False"),
        ({"fast_math@1": True}, "whole kernel"),
        ({"enable_atomic_add": True, "atomic_reduction": False}, "given twice"),
    ],
)
def test_a_malformed_attribute(attrs, words):
    with pytest.raises(kb.ScheduleError, match=words):
        kb.build(softmax, normal(2, 8), attrs=attrs)


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", [*range(60), 78, 203, 226, 286, 7038])
def test_right_under_every_schedule(seed, backend):
    require(backend)
    random_kernels.check(seed, backend)
