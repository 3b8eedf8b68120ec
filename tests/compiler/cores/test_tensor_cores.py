import re

import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from kbench.compiler.ir.traversal import rewrite_statements
from kbench.frontends.built.builder import for_layout
from tests.compiler.cores import random_products
from tests.compiler.cores.random_products import softmax
from tests.compiler.random_kernels import cure_of

ARCHITECTURES = {"sm_80": "mma.sync", "sm_90": "wgmma.mma_async"}
KINDS = [random_products.product, random_products.attention]


def halves(*shapes, dtype=np.float16):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def checked(function, *inputs, **attrs):
    run = kb.run(kb.build(function, *inputs, attrs=attrs), *inputs)
    run.assert_ok()
    assert not run.unchecked
    return run


def uses_tensor_cores(kernel):
    return any(name in kernel.source for name in ARCHITECTURES.values())


def matmul(a, b):
    return a @ b


def attention(q, k, v):
    return softmax(q @ k.mT * 0.25) @ v


def causal(q, k, v):
    return softmax(np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT / 4, -np.inf)) @ v


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("kind", KINDS)
def test_random_shapes_and_schedules_are_clean(kind, arch, seed):
    case = kind(seed, arch)
    run = checked(case.function, *case.inputs, **case.attrs)
    assert ARCHITECTURES[arch] in run.kernel.source
    assert not [hint for hint in run.hints if "formula" in hint.message]
    assert kb.build(case.function, *case.inputs, attrs=run.kernel.attrs).source == run.kernel.source


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_agrees_with_the_emulator(kind, arch, seed):
    case = kind(seed, arch)
    kernel = case.build()
    emulated, real = (kb.run(kernel, *case.inputs, backend=name) for name in ("emulator", "cuda"))
    real.assert_ok()
    ours, theirs = (run.outputs[0].astype(float) for run in (emulated, real))
    # A GPU's exponential is approximate, and now and then that rounds a weight the other way.
    slack = ml_dtypes.finfo(case.inputs[0].dtype).eps * (kind is random_products.attention)
    np.testing.assert_allclose(theirs, ours, rtol=float(slack), atol=float(slack))


@pytest.mark.gpu
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[1:], lambda x: x[:, 1::2]])
def test_views_are_multiplied_where_they_lie(view):
    cupy = pytest.importorskip("cupy")
    a = view(cupy.asarray(halves((300, 208))[0]))
    b = cupy.asarray(halves((a.shape[1], 320))[0])
    expected = a.get().astype(float) @ b.get().astype(float)
    np.testing.assert_allclose(kb.build(matmul, a, b)(a, b).get(), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("function", [matmul, attention])
def test_a_block_that_stays_takes_several_tiles(function):
    inputs = halves(*[(270, 16, 16)] * function.__code__.co_argcount)
    (launch,) = checked(function, *inputs).kernel.plan.launches
    assert launch.grid[0] < 270


def test_attention_is_one_launch_that_stores_no_scores():
    def divides_last(q, k, v):
        s = q @ k.mT
        e = np.exp(s - s.max(-1, keepdims=True))
        return e @ v / e.sum(-1, keepdims=True)

    for function, dtype in (
        (attention, ml_dtypes.bfloat16),
        (causal, np.float16),
        (divides_last, np.float16),
    ):
        plan = kb.build(function, *[np.empty((2, 8, 1024, 64), dtype)] * 3).plan
        assert (len(plan.launches), plan.scratch) == (1, ())


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_single_query_is_attention_too(arch):
    kernel = checked(attention, *halves((3, 1, 16), (3, 130, 16), (3, 130, 16)), arch=arch).kernel
    assert len(kernel.plan.launches) == 1 and uses_tensor_cores(kernel)


def test_a_causal_mask_skips_the_keys_that_it_hides():
    q, k, v = halves(*[(128, 16)] * 3)
    kernel = kb.build(causal, q, k, v, attrs={"block_tile": "64 16 64"})
    expected = causal(*(each[:64].astype(float) for each in (q, k, v)))
    v[64:] = np.nan
    np.testing.assert_allclose(kb.run(kernel, q, k, v).outputs[0][:64], expected, atol=2e-3)


def test_a_query_that_sees_no_key_gives_nan_as_in_numpy():
    def strict(q, k, v):
        return softmax(np.where(np.tri(32, k=-1, dtype=bool), q @ k.T, -np.inf)) @ v

    inputs = halves(*[(32, 16)] * 3)
    result = kb.run(kb.build(strict, *inputs, attrs={"block_tile": "64 16 16", "split": 2}), *inputs).outputs[
        0
    ]
    assert np.isnan(result).all(1).tolist() == [True] + [False] * 31


def test_einsum_slices_and_two_products_share_a_launch():
    def gated(x, w):
        gate = np.einsum("bik,jk->bij", x[1:, :, 8:], w[0])
        return gate / (1 + np.exp(-gate)) * (x[1:, :, 8:] @ w[1].T)

    kernel = checked(gated, *halves((3, 24, 40), (2, 32, 32)), epilogue="shared").kernel
    assert len(kernel.plan.launches) == 1 and len(kernel.plan.launches[0].maps) >= 3


def test_the_writers_of_a_result_are_its_fragments():
    writers = kb.writers(checked(matmul, *halves((64, 16), (16, 16))))
    row, column = np.indices((64, 16))
    assert (writers.thread == row // 16 * 32 + row % 8 * 4 + column % 8 // 2).all()


def test_the_lines_of_the_source_lead_to_the_numpy():
    def layer(x, w):
        y = x @ w
        return np.tanh(y)

    printed, first = kb.build(layer, *halves((64, 16), (16, 16))).stages[-1], layer.__code__.co_firstlineno
    lines = dict(zip(printed.text.splitlines(), printed.origins, strict=True))
    assert {lines[text].line - first for text in lines if re.match(r" +(wgmma|load_box)_", text)} == {1}
    assert {lines[text].line - first for text in lines if "tanhf(" in text} == {2}


@pytest.mark.parametrize(
    ("dtype", "attrs", "expected"),
    [
        (np.float16, {}, True),
        (np.float16, {"pragma_enable_tensor_core": False, "stages": 3}, False),
        (np.float16, {"tile": "16 16 16", "bind_thread": "16 16"}, False),
        (np.float16, {"accumulate": "float64"}, False),
        (np.float16, {"target": "opencl", "stages": 3}, False),
        (np.float32, {}, False),
        (np.float32, {"tf32": True}, True),
    ],
)
def test_when_the_tensor_cores_are_used(dtype, attrs, expected):
    kernel = kb.build(matmul, *halves((32, 32), (32, 32), dtype=dtype), attrs=attrs)
    assert uses_tensor_cores(kernel) == expected


def test_another_gpu_gets_the_instructions_that_it_has():
    kernel = kb.build(matmul, *halves((32, 32), (32, 32)))
    for architecture in (75, 86, 120):
        other = kernel.for_architecture(architecture)
        assert ("mma.sync" in other.source) == (architecture > 80) and "wgmma" not in other.source


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"block_tile": "100 64 64"}, "no multiple of the 64 x 8 x 16"),
        ({"block_tile": "512 64 64"}, "a side of more than 256"),
        ({"block_tile": "128 64 64", "warp_tile": "64 48"}, "must divide"),
        ({"block_tile": "256 256 64"}, "too few registers"),
        ({"block_tile": "128 128 64", "warp_tile": "16 16", "arch": "sm_80"}, "64 warps"),
        ({"block_tile": "128 256 64", "stages": 5}, "bytes of shared memory"),
        ({"stages": 1}, "one stage"),
        ({"stages": 2, "unroll": 4}, "no meaning on the tensor cores"),
        ({"stages": 2, "tile@0": "8 8"}, "tile@0 has no meaning"),
    ],
)
def test_an_impossible_schedule_names_its_cause_and_a_cure_that_works(attrs, cause):
    inputs = halves((256, 256), (256, 256))
    with pytest.raises(kb.ScheduleError, match=rf"test_tensor_cores\.py:\d+: .*{cause}") as refusal:
        kb.build(matmul, *inputs, attrs=attrs)
    assert uses_tensor_cores(kb.build(matmul, *inputs, attrs=attrs | cure_of(refusal.value)))


def test_other_strides_are_fetched_by_threads():
    storage, b = halves((40, 64), (16, 24))
    view = storage[:, ::4]
    kernel = for_layout(kb.build(matmul, view, b), (("a", (64, 4)),), True)
    flat = storage.ravel()[: kernel.plan.inputs[0].shape[0]]
    kb.run(kernel, flat, b, reference=lambda _, b: view.astype(float) @ b).assert_ok()
    assert uses_tensor_cores(kernel)


def test_gradients_use_them_too():
    assert uses_tensor_cores(checked(kb.grad(matmul), *halves((16, 16), (16, 16), (16, 16))).kernel)


def test_a_saved_kernel_keeps_its_tensor_maps(tmp_path):
    run = checked(matmul, *halves((64, 16), (16, 16)))
    kb.save(run, tmp_path / "product.kbench")
    assert np.array_equal(kb.rerun(kb.load(tmp_path / "product.kbench")).outputs[0], run.outputs[0])


def test_bisect_finds_a_pass_among_those_for_the_tensor_cores():
    def forget_to_wait(program):
        def rule(statement):
            return [] if getattr(statement, "name", "") == "wait_for_phase" else [statement]

        return program.with_bodies(lambda nest: rewrite_statements(nest.body, rule))

    at = [each.__name__ for each in kb.PIPELINE].index("pipeline_stages") + 1
    inputs = halves(*[(16, 16)] * 3)
    kernel = kb.build(attention, *inputs, passes=[*kb.PIPELINE[:at], forget_to_wait, *kb.PIPELINE[at:]])
    assert kb.bisect(kb.run(kernel, *inputs)).name == "forget_to_wait"


def test_the_workbench_has_controls_for_them():
    bench = kb.Workbench(checked(matmul, *halves((64, 16), (16, 16))))
    assert {"block_tile", "warp_tile", "stages", "swizzle"} <= bench.controls.keys()
    bench.controls["block_tile"].value = "64 8 16"
    run = bench.wait()
    assert run.ok and run.job.launches[0].grid == (2, 1, 1)
