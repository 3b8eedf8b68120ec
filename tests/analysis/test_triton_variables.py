from collections import defaultdict

import numpy as np
import pytest

import kbench as kb

triton = pytest.importorskip("triton")
tl = triton.language

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 200)).astype(np.float16), RNG.normal(size=200).astype(np.float32)


@triton.jit
def scaled(v, gain):
    u = tl.exp(v * gain) + 1
    return u / gain


@triton.jit
def statistics(x_ptr, w_ptr, y_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    acc = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        inside = col < n
        a = tl.load(x_ptr + row * n + col, mask=inside, other=0.0).to(tl.float32)
        b = tl.load(w_ptr + col, mask=inside, other=0.0)
        acc += a * b
    mean = tl.sum(acc) / n
    total = tl.sum(acc * acc)
    tl.store(y_ptr + row, scaled(mean, total / n) + total)


@triton.jit
def disguises(x_ptr, y_ptr, slope, p, q, r):
    """The optimiser leaves a part of each of these statements on its line, and takes the rest elsewhere."""
    i = tl.arange(0, 32)
    a = tl.load(x_ptr + i)
    b = tl.load(x_ptr + 32 + i)
    fused = a * b * b
    y = fused + a
    negated = -a * y
    y = negated + b
    leaky = tl.where(a > 0, a, slope * a)
    y = leaky + y
    logarithm = tl.log(tl.abs(y))
    y = logarithm * 3 + tl.cos(b)
    y = y * a
    regrouped = r + q
    shifted = i + 1
    offset = shifted * 4
    tl.store(y_ptr + (offset + (regrouped + p)) % 128, y + b)


def disguised_values(a, b):
    fused, i = a * b * b, np.arange(32)
    negated, leaky = -a * (fused + a), np.where(a > 0, a, 0.1 * a)
    logarithm = np.log(abs(leaky + negated + b))
    last = logarithm * 3 + np.cos(b)
    y = [fused + a, negated + b, leaky + negated + b, last, last * a]
    regrouped, shifted, offset = np.full(32, 12), i + 1, 4 * i + 4
    return locals()


@pytest.fixture(scope="module")
def run():
    kernel = kb.from_triton(statistics, defines={"BLOCK": 64, "num_warps": 2})
    return kb.run(kernel, X, W, kb.out(2, np.float32), 200, grid=2)


def products():
    return np.pad(X[1].astype(float) * W, (0, 56)).reshape(4, 64)


def test_a_trace_has_the_variables_of_each_line(run):
    changes = defaultdict(list)
    for moment in (moments := kb.trace(run, 1, 9)):
        for name in moment.changed:
            changes[name].append(moment.locals[name])
    assert changes["row"] == [1]
    assert changes["inside"] == [True, True, True, False]
    assert changes["a"] == [*X[1, 9::64], 0]
    assert changes["acc"] == pytest.approx(products()[:, 9].cumsum(), rel=1e-5)
    assert changes["total"] == pytest.approx([(products().sum(0) ** 2).sum()], rel=1e-5)
    (helper,) = (moment for moment in moments if "u" in moment.changed)
    assert set(helper.locals) == {"u"}


def test_a_history_has_them_too_in_a_saved_file(run, tmp_path):
    kb.save(run, tmp_path / "run.kbench")
    steps = {step.name: step for step in kb.explain(kb.load(tmp_path / "run.kbench"), 1).steps}
    mean, total = products().mean() * 256 / 200, (products().sum(0) ** 2).sum()
    assert steps["mean"].value == pytest.approx(mean, rel=1e-4)
    assert steps["u"].value == pytest.approx(np.exp(mean * total / 200) + 1, rel=1e-5)
    assert steps["acc"].count == 4
    assert np.isclose(products().sum(0), steps["acc"].value, rtol=1e-5).any()


def test_a_part_of_a_statement_never_has_its_name():
    run = kb.run(
        kb.from_triton(disguises, defines={"num_warps": 1}), W, kb.inout(W[:128]), 0.1, 3, 5, 7, grid=1
    )
    truth, seen = disguised_values(W[:32].astype(float), W[32:64].astype(float)), set()
    for thread in range(8):
        for moment in kb.trace(run, 0, thread):
            for name in moment.locals.keys() & truth.keys():
                possible = np.array(truth[name]).reshape(-1, 32)[:, thread]
                assert np.isclose(possible, moment.locals[name], rtol=1e-4).any(), str(moment)
                seen.add(name)
            if moment.text.startswith("tl.store") and "y" in moment.locals:
                assert moment.locals["y"] == pytest.approx(truth["y"][-1][thread], rel=1e-4)
    assert {"a", "b", "y"} <= seen


@triton.jit
def squared_twice(x_ptr, y_ptr):
    places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    x = tl.load(x_ptr + places)
    square = tl.dot(x, x)
    fourth = tl.dot(square.to(tl.float16), square.to(tl.float16))
    tl.store(y_ptr + places, fourth)


def test_the_result_of_a_wgmma_has_its_name():
    x = RNG.integers(-1, 2, (64, 64)).astype(np.float16)
    run = kb.run(kb.from_triton(squared_twice, arch="sm_90"), x, kb.out(x.shape, np.float32), grid=1)
    steps = {step.name: step for step in kb.explain(run, (37, 5)).steps}
    assert "wgmma" in run.kernel.stages[-1].text
    assert steps["fourth"].value == np.linalg.matrix_power(x.astype(float), 4)[37, 5]
    assert "square" in steps
