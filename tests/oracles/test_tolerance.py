"""The default tolerance, on real kernels against NumPy in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from benchmarks.rounding import FAMILIES, outcome, softmax, trials
from tests.backends.devices import DEVICES, kernel_for

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16
HEAD = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def run_rows(body, x, shape, reference=None, *, types=("float", "float"), out=f32, before="", **options):
    """Thread `i` of one block writes `y[i]`, and `n` is the length of a row of `x`."""
    source = f"""{before}__global__ void k(const {types[0]}* x, {types[1]}* y, int n) {{
        int i = threadIdx.x;\n{body}\n}}"""
    if reference:
        options["reference"] = lambda x, n: reference(x)
    arguments = x, kb.out(shape, out), x.shape[-1]
    return kb.run(kb.from_cuda(source, "k"), *arguments, grid=1, block=int(np.prod(shape)), **options)


@pytest.mark.parametrize(
    ("name", "storage"), [(name, storage) for name, family in FAMILIES.items() for storage in family.types]
)
def test_right_kernels_pass_and_wrong_ones_do_not(name, storage):
    for variant, is_right, run in trials(name, storage, seed=0):
        hides_below_rounding = variant == "n - 1 for n" and storage != "float"
        assert outcome(run) == ("passes" if is_right else "hint" if hides_below_rounding else "fails"), (
            variant
        )


def test_an_unlaunched_kernel_changes_nothing():
    other = HEAD + "__global__ void other(nv_bfloat16* v) { v[0] = __hfma(v[0], v[1], v[2]); }\n"
    for options in ({}, {"atol": 1e-9}):
        run = run_rows(
            "y[i] = x[i] * 1.005f;", normal(64).astype(f32), 64, lambda x: x, before=other, **options
        )
        assert run.comparisons[0].wrong_count == 64


def test_the_reference_is_called_once(tmp_path):
    calls, x = [], normal(32, 2000).astype(f32)
    body = "float s = 0; for (int k = 0; k < n; k++) s += x[i * n + k]; y[i] = s;"
    run = run_rows(body, x, 32, lambda x: calls.append(1) or x.sum(-1))
    kb.save(run, tmp_path / "sum.kbench")
    assert run.ok and kb.rerun(run).ok and len(calls) == 1
    loaded = kb.load(tmp_path / "sum.kbench")
    assert kb.rerun(loaded).ok and not kb.rerun(loaded, source=run.kernel.source.replace("k = 0", "k = 1")).ok


def test_a_small_factor_fails_in_float32_and_a_float_step_in_float64():
    x = normal(256)
    assert not run_rows("y[i] = x[i] * 2.00004f;", x.astype(f32), 256, lambda x: 2 * x).ok
    double = {"types": ("double", "double"), "out": np.float64}
    assert run_rows("y[i] = exp(x[i]) - 1;", x, 256, np.expm1, **double).ok
    assert not run_rows("y[i] = expf(x[i]);", x, 256, np.exp, **double).ok
    assert not run_rows("y[i] = x[i] * 0.1f;", x, 256, lambda x: x / 10, **double).ok


def test_one_wrong_element_among_rounded_ones_fails():
    x = normal(256, 600).astype(f32)
    body = "float s = 0; for (int k = 0; k < n; k++) s += x[i * n + k]; y[i] = s + (i == 77) * 1e-3f;"
    run = run_rows(body, x, 256, lambda x: x.sum(-1))
    assert np.flatnonzero(run.comparisons[0].status).tolist() == [77]


def test_a_narrow_accumulator_is_named():
    x = np.random.default_rng(0).uniform(0.5, 1.5, (16, 600)).astype(f16)
    body = "half s = 0;\nfor (int k = 0; k < n; k++) s += x[i * n + k];\ny[i] = s;"
    run = run_rows(body, x, 16, lambda x: x.sum(-1), types=("half", "half"), out=f16, before=HEAD)
    assert run.findings[0].line == 6 and "narrower type" in run.findings[0].message
    explanation = kb.explain(run, run.comparisons[0].worst)
    assert (explanation.verdict, explanation.culprit.line) == ("rounding", 6)
    assert "more than the types" in " ".join(explanation.story)


@pytest.mark.parametrize("mean", [0, 100])
def test_a_result_that_is_0_by_its_formula_passes_with_a_hint(mean):
    body = """float m = 0, s = 0;
    for (int k = 0; k < n; k++) m += x[i * n + k];
    for (int k = 0; k < n; k++) s += x[i * n + k] - m / n;
    y[i] = s;"""
    run = run_rows(body, (normal(8, 300) + mean).astype(f32), 8, lambda x: (x.T - x.mean(-1)).sum(0))
    assert run.ok and any("nothing but rounding" in hint.message for hint in run.hints)
    assert not kb.rerun(run, source=run.kernel.source.replace("m / n", "m / (n - 1)")).ok
    assert not kb.rerun(run, expected=np.full(8, 1e-2)).ok


def test_probabilities_in_half_are_blamed_under_a_tight_tolerance():
    _, _, run = next(trials("attention", "float", seed=0))
    tight = kb.rerun(run, rtol=1e-6, atol=1e-6)
    explanation = kb.explain(tight, tight.comparisons[0].worst)
    assert run.ok and explanation.verdict == "rounding"
    assert "p[k] = expf" in run.kernel.source.splitlines()[explanation.culprit.line - 1]
    assert "types warrant an error of this size" in " ".join(explanation.story)


def test_the_wrong_side_of_a_threshold_fails():
    x = np.arange(1, 65).astype(f32)
    run = run_rows("y[i] = floorf(x[i] / 4 - 0.01f);", x, 64, lambda x: np.floor(x / 4))
    assert run.comparisons[0].wrong_count == 16


def test_a_tolerance_as_large_as_the_output_gets_a_hint():
    x = np.random.default_rng(0).uniform(-10, 10, 1001).astype(f32)
    body = "float s = 0; for (int k = 0; k < n; k++) s += expf(x[k]); y[i] = expf(x[i]) / s;"
    run = run_rows(body, x, 1001, softmax, atol=1e-3)
    assert f"{np.sum(softmax(x) <= 2e-3)} of the 1,001 elements" in run.hints[0].message
    assert not kb.rerun(run, atol=1e-9).hints and not kb.rerun(run, atol=None).hints


class TestExpected:
    x = normal(64).astype(f32)

    def run(self, expected, **options):
        return run_rows("y[i] = x[i] / 3;", self.x, 64, expected=expected, **options)

    def test_values_are_copied_and_kept_by_a_rerun(self):
        values = self.x.astype(np.float64) / 3
        run = self.run(values)
        values[:] = 0
        assert run.ok and kb.rerun(run).comparisons[0].expected[5] == float(self.x[5]) / 3
        assert not kb.rerun(run, expected=(values,)).ok
        assert not kb.rerun(run, reference=lambda x, n: x).ok

    def test_narrow_values_bring_their_own_rounding(self):
        assert self.run((self.x / 3).astype(bf16)).ok
        assert not self.run((self.x / 3.2).astype(bf16)).ok

    def test_other_inputs_are_not_compared_with_them(self):
        run = kb.rerun(self.run(self.x / 3), arguments=(2 * self.x, kb.out(64, f32), 64))
        assert run.comparisons[0].expected is None and "no reference" in run.unchecked[-1]

    def test_bad_values_name_the_cause(self):
        with pytest.raises(kb.Error, match=r"expected= .*\(63,\) for 'y', which has the shape \(64,\)"):
            self.run(self.x[1:])
        with pytest.raises(kb.Error, match="Pass one of them"):
            self.run(self.x, reference=lambda x: x)


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (".5f * v * (1 + erff(v * .70710678f))", lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
        ("1 - tanhf(v) * tanhf(v)", lambda x: np.cosh(x) ** -2.0),
        ("1 + tanhf(v) + expf(3 * v)", lambda x: 2 / (1 + np.exp(-2 * x)) + np.exp(3 * x)),
        ("expf(v)", np.exp),
        ("exp((double)v) + sinhf(v) * 2", lambda x: np.exp(x) + 2 * np.sinh(x)),
        ("logf(1 + expf(v))", lambda x: np.logaddexp(0, x)),
        ("sinf(v * 1000.f)", lambda x: np.sin(x * 1000)),
        ("(1 - .999f) * v", lambda x: x / 1000),
    ],
)
def test_functions_and_folded_constants_pass_however_they_are_compiled(formula, reference, optimized):
    x = (4 * normal(1024)).astype(f32)
    run = run_rows(f"float v = x[i]; y[i] = {formula};", x, 1024, reference, optimized=optimized)
    assert run.ok and not run.hints
    assert not kb.rerun(run, reference=lambda x, n: 1.002 * reference(x)).ok


@pytest.mark.parametrize("backend", DEVICES)
def test_a_large_output_of_a_device_that_is_far_off_in_places_is_not_replayed(backend):
    body = "float v = x[i] * 0.1f; y[i] = i % 64 ? v * v - v : 9;"
    x, kernel = normal(1 << 20).astype(f32), kernel_for(backend, "const float* x, float* y", body)
    options = {"grid": 4096, "block": 256, "backend": backend, "expected": x / 10.0 * (x / 10.0 - 1)}
    run = kb.run(kernel, x, kb.out(x.shape, f32), **options)
    assert run.comparisons[0].wrong_count == x.size // 64
    assert "others are far off" in run.unchecked[-1] and run.provenance.value is None
