"""Loop kernels against plain Python."""

# ruff: noqa: E741, RUF005

import functools
import math
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pytest

import kbench as kb
from tests.backends.devices import BACKENDS
from tests.compiler.loops import examples
from tests.compiler.loops.examples import checked, line_with, normal

OFFSETS = ((0, 1), (1, 0), (-1, -1))
WEIGHTS = np.array([0.25, 0.5, 0.25], np.float32)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [examples.by_indices, examples.by_vector])
def test_both_spellings_print_their_four_indices_once(function, backend, capsys):
    run = checked(function, normal(2, 2), backend=backend)
    assert sorted(run.printed.splitlines()) == ["0 0", "0 1", "1 0", "1 1"]
    assert capsys.readouterr().out == ""


def test_both_spellings_give_the_same_ir_through_visible_stages():
    first, second = (kb.build(each, normal(2, 2)) for each in (examples.by_indices, examples.by_vector))
    names = [stage.name for stage in first.stages]
    at = names.index("expand_vectors")
    assert names[0] == "python" and "grouped" in second.stages[at - 1].text
    for ours, theirs in zip(first.stages[at:], second.stages[at:], strict=True):
        assert ours.text == theirs.text.replace("by_vector", "by_indices")
    for stage in second.stages:
        assert len(stage.origins) == len(stage.text.splitlines())
        if stage.language == "python":
            compile(stage.text, stage.name, "exec")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (examples.stencil, (normal(37, 45), 0.1)),
        (examples.histogram, (normal(5000),)),
        (examples.forces, (normal(70, 2), normal(70))),
        (examples.softmax_loops, (normal(5, 33, dtype="float16"),)),
        (examples.matmul_loops, (normal(5, 7), normal(7, 3))),
        (examples.normalized, (normal(300), np.float32(2))),
        (examples.sparse_product, examples.SPARSE),
    ],
)
def test_matches_plain_python(function, arguments, backend):
    run = checked(function, *arguments, backend=backend)
    plain = function(*arguments)
    np.testing.assert_allclose(run.outputs[0], plain[0] if isinstance(plain, tuple) else plain, 1e-2, 1e-3)


@pytest.mark.parametrize(
    "attrs",
    [{"tile": (3, 5)}, {"bind_thread": "4 2", "bind_block": "2 1", "unroll": 2}, {"vector": 4}],
    ids=str,
)
def test_takes_schedule_attributes(attrs):
    @kb.kernel
    def blend(x):
        y = np.zeros_like(x)
        for i, j in kb.ndrange(*x.shape):
            y[i, j] += x[i, j] * j
            if j + 1 < x.shape[1] and x[i, j + 1] > 0:
                y[i, j] += x[i - 1, j + 1]
        return y

    checked(blend, normal(9, 20), attrs=attrs)


def test_adds_atomically_only_where_iterations_can_meet():
    @kb.kernel
    def sums(x):
        own, flat, shared, shifted = np.zeros(4), np.zeros(24), np.zeros(6), np.zeros(5)
        for i in range(4):
            for j in range(6):
                own[i] += x[i, j]
                flat[i * 6 + j] -= x[i, j]
                shared[j] += x[i, j]
            shifted[i] += 1
            shifted[i + 1] += 2
        return own, flat, shared, shifted

    source = checked(sums, normal(4, 6)).kernel.source
    assert [name for name in ("own", "flat", "shared", "shifted") if f"atomicAdd(&{name}" in source] == [
        "shared",
        "shifted",
    ]


def steps_to_one(n, most=50):
    for step in range(most):
        if n == 1:
            return step, True
        n = n // 2 if n % 2 == 0 else 3 * n + 1
    return -1, False


def is_positive(x, i):
    return x[i] > 0


def put(array, index, value):
    if value < 0:
        return
    array[index] = value


@kb.kernel
def helpers(x):
    y = np.zeros((len(x), 2), np.int64)
    for i in range(len(x)):
        steps, finished = steps_to_one(i + 1, most=15)
        put(y, (i, 0), steps + finished)
        n = i
        while n < len(x) and is_positive(x, n):
            n += 1
        y[i][1] = n
    return y


@kb.kernel
def integers(x):
    y = np.zeros((len(x), 6), np.int64)
    for i in range(len(x) - 1, -1, -2):
        y[i, 0] = (i - 5) // 3 + (i - 5) % 3 + int(x[i] * 3) + round(x[i])
        y[i, 1] = i * 1_000_003 * 1_000_003 % 97 ^ (i << 33)
        y[i, 2] = (x[i] > 0) + (i > 3) + (i and 7) + (0 or i)
        a, b = 0, 1
        for _ in range(i):
            a, b = b, a + b
        y[i, 3] = a
        k = -1
        for k in range(i, 9):
            if x[k] > 0.5:
                break
        y[-i, 4] = k
        y[i, -1] = min(i, 4, 9 - i) ** 2
    return y


@kb.kernel
def vectors(x):
    y = np.full_like(x, 2)
    for I in kb.grouped(kb.ndrange(*x.shape)):
        for offset in OFFSETS:
            J = (I + offset) % x.shape
            if J == (0, 0):
                continue
            y[I] += x[J]
        for K in kb.grouped(kb.ndrange((-1, 2), 2)):
            i, j = 2 * I - I + K
            y[I] += (
                WEIGHTS[K[0] + 1] * x[i, j] if 0 <= i < x.shape[0] and j < x.shape[1] else OFFSETS[2][K[1]]
            )
    return y


@kb.kernel
def beside_loops(x, shift):
    best = x[0]
    for _ in range(1):
        pass
    count = 0
    for i in range(len(x)):
        if x[i] > best:
            count += 1
    shift = shift * 2
    y = np.ones(3, x.dtype)
    while count > 2:
        count -= 2
        y[1] += shift
    y[0] = count / 2
    return y, count + 1


@kb.kernel
def maths(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        value: float = abs(x[i]) + math.pi / np.sqrt(2)
        y[i] = math.atan2(x[i], value) + np.clip(x[i], -0.5, 0.5) + math.erf(x[i]) + value**-1.5 + i / 3
    return y


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (helpers, (normal(20),)),
        (integers, (normal(12),)),
        (vectors, (normal(4, 5),)),
        (beside_loops, (normal(30), 0.5)),
        (maths, (normal(9),)),
        (maths, (normal(9, dtype="float64"),)),
        (maths, (normal(0),)),
        (functools.partial(examples.histogram, bins=5), (normal(99),)),
    ],
)
def test_means_what_python_means(function, arguments):
    checked(function, *arguments)


def test_is_held_to_what_its_own_formula_gives_in_float32():
    @kb.kernel
    def cancelling(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = x[i] - math.tanh(x[i])
        return y

    run = checked(cancelling, normal(40) / 100)
    assert not kb.rerun(run, source=run.kernel.source.replace("tanhf(", "1.00001f * tanhf(")).ok


def test_float32_stays_float32():
    assert "double" not in kb.build(examples.forces, normal(4, 2), normal(4)).source


def test_prints_vectors_text_and_floats():
    @kb.kernel
    def talk(x):
        y = np.zeros(1)
        for I in kb.grouped(kb.ndrange(1, (2, 3))):
            print(I + 1, f"é {x[0]}%", sep="; ", end="!\n")
        return y

    assert checked(talk, np.float32([1.5])).printed == "(1, 3); é 1.5%!\n"


def test_a_faster_reference_replaces_plain_python():
    def double(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = 2 * x[i]
        return y

    x = normal(8)
    checked(kb.kernel(reference=lambda x: 2 * x)(double), x)
    assert not kb.run(kb.build(kb.kernel(reference=lambda x: 3 * x)(double), x), x).ok


@kb.kernel
def overrun(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = x[i + 1]
    return y


@kb.kernel
def racing(x):
    y = np.zeros(1, x.dtype)
    for i in range(len(x)):
        y[0] = y[0] + x[i]
    return y


@kb.kernel
def endless(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        while x[i] < 100: y[i] += 1  # noqa: E701  # fmt: skip
    return y


@pytest.mark.parametrize(
    ("function", "kind", "text"),
    [(overrun, "out-of-bounds", "x[i + 1]"), (racing, "race", "y[0] + x[i]"), (endless, "hang", "while")],
)
def test_a_finding_points_at_both_lines(function, kind, text):
    x = normal(64)
    run = kb.run(kb.build(function, x), x, budget=10**5)
    finding = run.findings[0]
    assert (finding.kind, finding.file) == (kind, run.kernel.file)
    assert f"{__file__}:{line_with(function, text)}" in finding.message and text in str(run)


def test_an_explanation_points_into_helpers():
    run = checked(examples.forces, normal(3, 2), normal(3))
    assert f"{examples.__file__}:{line_with(examples.forces, 'fx += pull')}" in str(kb.explain(run, (0, 0)))
    line = line_with(examples.inverse_cube, "return")
    assert line in {origin.line for origin in run.kernel.stages[-1].origins if origin}


CELL = """
import numpy as np, kbench as kb
def twice(value):
    return 2 * value
@kb.kernel
def double(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[i] = twice(x[i])
    return y
x = np.ones(4, "float32")
kernel = kb.build(kb.grad(double), x, x)
"""


def rebuilt_source(pickled):
    return cloudpickle.loads(pickled).revised(attrs={"bind_thread": 2}).source


def test_a_kernel_from_a_notebook_cell_can_be_rebuilt_in_another_process():
    from IPython.core.interactiveshell import InteractiveShell

    with ProcessPoolExecutor(1) as pool:
        pool.submit(int).result()  # It starts before the cell exists.
        shell = InteractiveShell(user_ns={})
        shell.run_cell(CELL).raise_error()
        kernel = shell.user_ns["kernel"]
        assert "def twice" in kernel.stages[0].text
        assert "block (2, 1, 1)" in pool.submit(rebuilt_source, cloudpickle.dumps(kernel)).result()


def test_ranges_in_plain_python():
    assert list(kb.ndrange(2, (1, 3))) == [(0, 1), (0, 2), (1, 1), (1, 2)]
    (I,) = kb.grouped(kb.ndrange((2, 3), (5, 6)))
    assert (I + (1, 0), (1, 0) - I, np.int64(2) * I, -I // 2) == ((3, 5), (-1, -5), (4, 10), (-1, -3))
    with pytest.raises(kb.Error, match="count or a pair"):
        kb.ndrange((1, 2, 3))


def test_numpy_integers_from_outside_keep_their_type():
    weights, golden = np.array([100, 3]), np.uint32(2654435761)

    @kb.kernel
    def mixed(pixels):
        y = np.full((len(pixels), weights[1]), weights[0])
        for i in range(len(pixels)):
            y[i, 0] = pixels[i] * weights[0] + np.minimum(i, 2) * pixels[i]
            y[i, 1] = golden * 3 * i >> 16
        return y

    checked(mixed, np.arange(200, 208, dtype=np.uint8))


def test_python_idioms():
    @kb.kernel
    def idioms(x):
        assert np.ndim(x) == 1, "one axis"
        y = np.zeros((len(x), 6), x.dtype)
        for i in range(len(x)):
            y[i, 0], y[i, 1] = divmod(i - 3, 2)
            y[i, 2] = 2**-i + 10 ** (i - 3) + (i in (1, 4)) + math.log(i + 1, 2)
            y[i, 3] = max((x[i], 0)) + sum((x[i], 1)) + np.finfo(x.dtype).eps * 1e6
            y[i, 4] = math.isfinite(x[i]) + math.isfinite(x[i])
            for k in reversed(range(i - 2, 5, 3)):
                y[i, 5] = y[i, 5] * 7 + k
        return y

    checked(idioms, normal(9))
    with pytest.raises(kb.UnsupportedError, match="assertion fails"):
        kb.build(idioms, normal(2, 2))


def test_a_loop_over_a_tuple_may_carry_variables():
    @kb.kernel
    def horner(x):
        total = 0.0
        for coefficient in (2, -1, 3):
            total = total * x[0] + coefficient
        return total

    checked(horner, normal(1))


def test_an_endless_loop_does_not_hang_the_reference(monkeypatch):
    monkeypatch.setattr("kbench.compiler.loops.endless.MAX_SECONDS", 0.05)
    goal = 100

    @kb.kernel
    def halving(x):
        value = x[0]
        while value != goal:
            value /= 2
        return value

    reference = kb.build(halving, normal(1)).plan.reference
    assert reference(np.array([400.0])) == goal
    line = halving.loops.__code__.co_firstlineno + 3
    with pytest.raises(kb.Error, match=rf"test_kernels.py:{line}: .*`while` on line {line} has not ended"):
        reference(np.ones(1))


def test_a_race_gets_a_cure_in_python():
    x = normal(64)
    message = kb.run(kb.build(racing, x), x).findings[0].message
    assert "for _ in range(1):" in message and "__sync" not in message
