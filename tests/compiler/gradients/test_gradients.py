"""kb.grad against finite differences."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from kbench.compiler.gradients.derivatives import RULES
from tests.backends.devices import BACKENDS
from tests.compiler.gradients.random_functions import check, loops_text, traced_text
from tests.compiler.loops import examples
from tests.compiler.loops.examples import checked, line_with, normal


def checked_gradient(function, *inputs, **options):
    outputs = function(*inputs)
    outputs = map(np.asarray, outputs if isinstance(outputs, tuple) else [outputs])
    seeds = [normal(*y.shape, dtype=y.dtype, seed=1) for y in outputs if y.dtype.kind == "f"]
    return checked(kb.grad(function), *inputs, *seeds, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_both_spellings_have_the_same_gradient(backend):
    x, dy = normal(2, 2), normal(2, 2, seed=1)
    runs = [checked(kb.grad(f), x, dy, backend=backend) for f in (examples.by_indices, examples.by_vector)]
    assert runs[0].kernel.source == runs[1].kernel.source.replace("by_vector", "by_indices")
    for run in runs:
        np.testing.assert_allclose(run.outputs[0], 2 * x * dy, rtol=1e-6)
        assert sorted(run.printed.splitlines()) == ["0 0", "0 1", "1 0", "1 1"]
        assert "differentiate" in [stage.name for stage in run.kernel.stages]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (examples.stencil, (normal(9, 14), 0.1)),
        (examples.forces, (normal(12, 2), normal(12))),
        (examples.softmax, (normal(4, 101),)),
        (examples.softmax_loops, (normal(3, 17),)),
        (examples.layernorm, (normal(6, 40), normal(40), normal(40, seed=2))),
        (np.matmul, (normal(17, 20), normal(20, 9))),
        (examples.matmul_loops, (normal(4, 5), normal(5, 3))),
        (examples.normalized, (normal(40), np.float32(2))),
        (examples.sparse_product, examples.SPARSE),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_matches_finite_differences_in_every_element(function, inputs, backend):
    run = checked_gradient(function, *inputs, backend=backend)
    assert not any(each.unchecked for each in run.comparisons)


def test_every_elementwise_rule():
    ufuncs = [getattr(np, name) for name in RULES if isinstance(getattr(np, name, None), np.ufunc)]

    def apply_all(a, b):
        return np.stack([f(*(a + (f is np.arccosh), b)[: f.nin]) for f in ufuncs])

    a, b = np.random.default_rng(0).uniform(0.1, 0.9, (2, 6))
    checked_gradient(apply_all, a, b)


def accumulated_at(x, index):
    y = np.zeros_like(x, shape=(3, 2))
    np.add.at(y, index, x)
    y[1] = y[0] * y[2]
    return y


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda a, b: a * b + b.sum(), (normal(3, 1, 4), normal(5, 1))),
        (lambda a, b: a @ b, (normal(2, 3, 4), normal(4))),
        (lambda table, ids: table[ids] ** 2, (normal(5, 3), np.array([[0, 4], [-1, 0]]))),
        (accumulated_at, (normal(4, 2), np.array([0, 2, 0, 1]))),
        (lambda x: x.prod(1), (np.float32([[1, 2, 3], [0, 2, 3], [0, 0, 3]]),)),
        (lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), x), (normal(20),)),
        (lambda x, unused: (x, x.argmax(), np.floor(x)), (normal(4), normal(2))),
        (lambda x: x.astype(np.float32).astype("float16") ** 3, (normal(9),)),
        (examples.softmax, (normal(3, 50, dtype="float16"),)),
        (examples.stencil, (normal(4, 5, dtype="float16"), 0.25)),
        (functools.partial(np.sum, axis=0), (normal(300, 2),)),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_kinds_of_function(function, inputs):
    checked_gradient(function, *inputs)


@kb.kernel
def scan(x, decay):
    y = np.empty_like(x)
    for i in range(x.shape[0]):
        y[i, 0] = x[i, 0]
        for j in range(1, x.shape[1]):
            y[i, j] = math.tanh(y[i, j - 1] * decay + x[i, j])
    return y


@kb.kernel
def newton(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        root = square = 1 + x[i] ** 2
        while abs(root * root - square) > 0.01:
            root = (root + square / root) / 2
        y[i] = root + math.erf(x[i]) * math.erfc(x[i])
    return y


@kb.kernel
def unsoftened(x):
    y = np.zeros_like(x)
    for i, j in kb.ndrange(len(x), len(x)):
        inverse = 1 / np.sqrt((x[i] - x[j]) ** 2)
        if i != j:
            y[i] += inverse
    return y


@kb.kernel
def rotated(x):
    y = np.ones_like(x)
    for i in range(len(x)):
        y[(i - 2) % len(x)] = x[i] ** 3
    y[0] = 0
    return y


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (scan, (normal(3, 6), 0.5)),
        (newton, (normal(7),)),
        (unsoftened, (normal(5),)),
        (rotated, (normal(5),)),
    ],
)
def test_kinds_of_loop(function, inputs):
    run = checked_gradient(function, *inputs)
    assert any("quadratic" in hint.message for hint in run.hints) == (function is newton)


def test_is_scheduled_and_explained_like_any_kernel():
    run = checked_gradient(examples.stencil, normal(6, 7), 0.1, attrs={"bind_thread": "4 2"})
    assert kb.rerun(run, attrs={"unroll": 2}).ok
    explanation = kb.explain(run, (2, 2))
    assert explanation.verdict == "correct" and examples.__file__ in str(explanation)


@kb.kernel
def overwritten(x):
    y = x.copy()
    z = np.empty_like(x)
    for i in range(len(x)):
        z[i] = y[i] ** 2  # first
    for i in range(len(x)):
        y[i] = z[i] + 1  # second
    return y


@kb.kernel
def rewritten_in_a_serial_loop(x):
    y = np.ones_like(x)
    for i in range(len(x)):
        for j in range(3):
            y[i] += x[j]  # second
            y[i] += y[i] * x[i] * 0  # first
    return y


@kb.kernel
def read_across_iterations(x):
    y, z = np.zeros_like(x), np.zeros_like(x)
    for i in range(len(x)):
        y[i] = x[i]  # second
        z[i] = y[i - 1]  # first
    return z


@kb.kernel
def scattered(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i // 2] = x[i]  # first, second
    return y


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (overwritten, "overwritten after it was read"),
        (rewritten_in_a_serial_loop, "overwritten after it was read"),
        (read_across_iterations, "that another writes"),
        (scattered, "either may win"),
    ],
)
def test_a_refusal_names_both_statements(function, cause):
    with pytest.raises(kb.UnsupportedError, match=cause) as caught:
        kb.build(kb.grad(function), normal(4), normal(4))
    for marker in ("first", "second"):
        assert f"at {__file__}:{line_with(function, marker)}: " in str(caught.value)


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (examples.softmax, (normal(3),), "one gradient for each"),
        (examples.softmax, (normal(3),) * 3, "one gradient for each"),
        (examples.softmax, (normal(3), normal(4)), r"has the shape \(4,\)"),
        (examples.histogram, (normal(3), normal(16)), "no floating-point output"),
        (lambda n: n / 2, (np.arange(3), normal(3)), "no floating-point input"),
        (kb.grad(examples.softmax), (normal(3),) * 3, "cannot differentiate a gradient"),
    ],
)
def test_bad_requests(function, arguments, words):
    with pytest.raises(kb.Error, match=words):
        kb.build(kb.grad(function), *arguments)


@pytest.mark.parametrize("write", [traced_text, loops_text])
@pytest.mark.parametrize("seed", range(10))
def test_random_functions(seed, write, tmp_path):
    check(seed, write, tmp_path)


def test_a_length_has_the_slope_zero_at_zero():
    def distances(points):
        return np.linalg.norm(points[:, None] - points, axis=-1)

    assert np.isfinite(checked_gradient(distances, normal(5, 3)).outputs[0]).all()


def test_the_reference_follows_the_types_that_the_function_names():
    def mixed(x):
        scaled = x.astype("f4") / np.sqrt(x * x + np.finfo(x.dtype).eps) * np.finfo("float16").eps
        return scaled.astype("f2"), x.astype(ml_dtypes.bfloat16).astype(x.dtype)

    checked_gradient(mixed, normal(20, dtype="float16") / 20)
