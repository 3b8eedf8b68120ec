import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from kbench.backends.binding.snapshot import snapshot
from kbench.running.presets import PRESETS, with_preset
from tests.backends.devices import DEVICES, kernel_for

X = np.random.default_rng(0).standard_normal((8, 300)).astype(np.float32)
SOFTMAX = """x += i * 300, y += i * 300;
    float top = START, sum = 0;
    for (int j = 0; j < 300; j++) top = fmax(top, x[j]);
    for (int j = 0; j < 300; j++) sum += exp(x[j] - top);
    for (int j = 0; j < 300; j++) y[j] = exp(x[j] - top) / sum;"""


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def per_row(body, reference, out=X.shape, dtype="float", backend="emulator", defines=None, **options):
    kernel = kernel_for(backend, f"const float* x, {dtype}* y", body, defines=defines)
    output = kb.out(out, {"float": np.float32, "int": np.int32}[dtype])
    run = kb.run(kernel, X, output, grid=1, block=8, reference=reference, backend=backend, **options)
    run.assert_ok()
    return run


def presets_of(failures):
    return [failure.hints[0].message.split("'")[1] for failure in failures]


@pytest.mark.parametrize("backend", ["emulator", *DEVICES])
def test_a_maximum_that_starts_positive_is_found_from_ordinary_inputs(backend):
    run = per_row(SOFTMAX, softmax, backend=backend, defines={"START": "1.17549435e-38f"})
    failures = kb.probe(run)
    assert presets_of(failures)[0] == "negative" and failures[0].findings[0].kind == "nonfinite"
    assert failures[0].arguments.given()[0].max() < -100
    assert not kb.rerun(run, preset="negative").ok
    assert kb.probe(kb.rerun(run, attrs={"START": "-3.4e38f"})) == []


@pytest.mark.parametrize("tolerances", [{}, {"rtol": 1e-5, "atol": 1e-9}])
def test_a_reference_that_itself_overflows_accuses_nobody(tolerances):
    def naive(x):
        total = np.exp(x).sum(-1, keepdims=True)
        return np.exp(x) / np.where(total > 0, total, 1)

    assert kb.probe(per_row(SOFTMAX, naive, defines={"START": "x[0]"}, **tolerances)) == []
    assert presets_of(kb.probe(per_row(SOFTMAX, softmax, defines={"START": "-1e4f"}, **tolerances))) == [
        "very negative"
    ]


def test_a_one_pass_variance_fails_on_a_large_mean_and_a_two_pass_one_does_not():
    body = """float m = 0, v = 0; x += i * 300;
    for (int j = 0; j < 300; j++) m += x[j];
    m /= 300;
    for (int j = 0; j < 300; j++) v += TERM;
    y[i] = v / 300;"""
    run = per_row(body, lambda x: x.var(-1), 8, defines={"TERM": "x[j] * x[j] - m * m"})
    assert "large mean" in presets_of(kb.probe(run))
    assert kb.probe(kb.rerun(run, attrs={"TERM": "(x[j] - m) * (x[j] - m)"})) == []


def test_results_that_no_float32_kernel_can_give_do_not_count():
    body = "float p = 1; for (int j = 0; j < 20; j++) p *= x[i * 300 + j]; y[i] = p;"
    assert kb.probe(per_row(body, lambda x: x[:, :20].prod(-1), 8)) == []
    body = "float s = 0; for (int j = 0; j < 300; j++) s += x[i * 300 + j]; y[i] = (int)(s * 2);"
    assert kb.probe(per_row(body, lambda x: (x.sum(-1) * 2).astype(np.int64), 8, "int")) == []
    assert (
        kb.probe(
            per_row("y[i] = x[i] + 1 > x[i + 300] + 1;", lambda x: x[0, :8] + 1 > x[1, :8] + 1, 8, "int")
        )
        == []
    )


def test_probing_is_seeded_and_needs_a_reference():
    run = per_row("y[i] = log(1 + exp(x[i]));", lambda x: np.logaddexp(0, x[0, :8]), 8)
    first, second = (kb.probe(run, seed=3) for _ in range(2))
    assert first and [str(each) for each in first] == [str(each) for each in second]
    with pytest.raises(kb.Error, match="needs a reference"):
        kb.probe(kb.rerun(run, reference=None))


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize("preset", PRESETS)
def test_presets_keep_what_makes_an_input_valid(preset, dtype):
    edges, masked = np.sort(X[0]).astype(dtype), np.where(X > 1, -np.inf, X)
    kept = [np.arange(5), (X > 0).astype(dtype), kb.inout(np.zeros(3, dtype))]
    changed = with_preset(snapshot([edges, masked, np.array(2, dtype), *kept]), preset).given()
    assert np.isfinite(changed[0]).all() and (np.diff(changed[0].astype(float)) >= 0).all()
    assert not np.array_equal(changed[0], edges) and np.array_equal(np.isinf(changed[1]), X > 1)
    assert (
        np.array_equal(changed[3], kept[0])
        and np.array_equal(changed[4], kept[1])
        and not changed[5].array.any()
    )


def test_built_kernels_are_clean_on_every_value_and_shape():
    assert kb.probe(kb.run(kb.build(softmax, X[:2, :40]), X[:2, :40])) == []
    rows = np.array([7, 0, 3, 3, 5])
    assert kb.probe(kb.run(kb.build(lambda x, rows: x[rows] * 2, X[:, :4], rows), X[:, :4], rows)) == []


def test_an_awkward_shape_is_found_and_shrunk():
    def sum_of_whole_pairs(x):
        return x[:, : x.shape[1] // 2 * 2].sum(1)

    run = kb.run(kb.build(sum_of_whole_pairs, X), X, reference=lambda x: x.sum(1))
    assert run.ok
    (failure,) = kb.probe(run)
    assert failure.arguments.given()[0].shape == (1, 1) and "other shapes: (1, 1)" in failure.hints[0].message


def test_floats_that_hold_indices_are_left_alone_but_not_other_whole_numbers():
    whole = np.arange(8, dtype=np.float32)

    def failures(body, reference):
        kernel = kernel_for("emulator", "const float* x, float* y", body)
        run = kb.run(kernel, whole, kb.out(8, np.float32), grid=1, block=8, reference=reference)
        run.assert_ok()
        return kb.probe(run)

    assert not failures(
        "int t[8] = {5, 3, 1}; y[i] = t[(int)x[i]];", lambda x: np.r_[5, 3, 1, [0] * 5][x.astype(int)]
    )
    assert failures("y[i] = x[7] > fmaxf(x[0], 0);", lambda x: np.full(8, x[7] > x[0]))


@pytest.mark.parametrize(
    ("result", "reference"),
    [
        ("x[j] - mean", lambda x: np.asarray(x) - np.asarray(x).mean(-1, keepdims=True)),
        ("x[j] > mean", lambda x: (x > x.mean(-1, keepdims=True)) * 1.0),
    ],
)
def test_the_rounded_mean_of_a_constant_row_is_no_fault(result, reference):
    body = f"""x += i * 300, y += i * 300;
    float mean = 0;
    for (int j = 0; j < 300; j++) mean += x[j];
    mean /= 300;
    for (int j = 0; j < 300; j++) y[j] = {result};"""
    assert kb.probe(per_row(body, reference)) == []


def test_inputs_that_give_the_reference_another_shape_do_not_count():
    kernel = kernel_for("emulator", "const float* x, int* y", "atomicAdd(y + (int)(x[i] * 2), 1);")
    x, y = np.linspace(0, 0.9, 8, dtype=np.float32), kb.inout(np.zeros(2, np.int32))

    def histogram(x, y):
        return np.bincount((abs(x) * 2).astype(int), minlength=2)

    assert kb.probe(kb.run(kernel, x, y, grid=1, block=8, reference=histogram)) == []
