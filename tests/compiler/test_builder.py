import functools
import inspect
import linecache
import re
import shutil
import subprocess

import cloudpickle
import numpy as np
import pytest

import kbench as kb
from tests.compiler import functions
from tests.compiler.functions import REPORTED, checked, normal, softmax

X = normal(4, 100)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_stages_run_from_python_to_cuda():
    kernel = kb.build(softmax, X)
    assert [stage.name for stage in kernel.stages] == [
        "python",
        "trace",
        *(p.__name__ for p in kb.PIPELINE),
        "cuda",
    ]
    assert kernel.stages[0].text == inspect.getsource(softmax)
    assert kernel.stages[-1].text == kernel.source
    assert all(stage.seconds >= 0 for stage in kernel.stages)


def test_every_line_knows_its_python_line():
    kernel = kb.build(softmax, X)
    for stage in kernel.stages:
        pairs = list(zip(stage.text.splitlines(), stage.origins, strict=True))
        assert all(origin.file == functions.__file__ for line, origin in pairs if line)
    assert {origin.line for line, origin in pairs if "expf(" in line} == {line_of(softmax, "np.exp")}
    assert {origin.line for line, origin in pairs if "/ e_sum" in line} == {line_of(softmax, "return")}


def test_the_source_has_the_users_names_and_no_dead_guard():
    source = kb.build(
        functions.layernorm, normal(8, 256), normal(256), normal(256), attrs={"vector": 1}
    ).source
    assert re.search(r"\bmean\b.* = ", source)
    assert re.search(r"\bscale\b.* = ", source)
    assert not re.search(r"if \([ij] <", source)


def test_names_that_c_cannot_take():
    def main(float, threadIdx, σ, NULL):
        int = float + threadIdx
        expf = np.exp(int) * σ
        tx = i = expf.sum(1, keepdims=True) + NULL
        return int / (1 + tx * i)

    checked(main, X, X, X, 2.0)


def test_a_function_from_a_notebook_cell_survives_pickling(monkeypatch):
    text, cell = "def double(x):\n    y = x * 2\n    return y + 1\n", "<ipython-input-3-abc>"
    monkeypatch.setitem(linecache.cache, cell, (len(text), None, text.splitlines(keepends=True), cell))
    namespace = {"__name__": "__main__"}
    exec(compile(text, cell, "exec"), namespace)
    kernel = cloudpickle.loads(cloudpickle.dumps(kb.build(namespace["double"], X)))
    assert kernel.stages[0].text == text
    kb.run(kernel.revised(attrs={"bind_thread": "32"}), X).assert_ok()


def test_partial_functions_and_ufuncs_build():
    assert checked(functools.partial(softmax, axis=0), X).kernel.name == "softmax"
    assert checked(np.add, X, X).kernel.name == "add"


def test_revising_derives_the_other_defaults_anew():
    kernel = kb.build(softmax, normal(64, 2048))
    revised = kernel.revised(attrs={"bind_thread": "64 8"})
    assert revised.asked == {"bind_thread": "64 8"}
    assert revised.attrs["bind_block"] == (1, 8)
    assert revised.revised(attrs={"bind_thread": None}).source == kernel.source
    assert (
        kb.build(softmax, normal(1, 1001), attrs=REPORTED).revised(attrs={"tile": "1 64"}).attrs["tile"]
        == "1 64"
    )


def test_an_edited_source_keeps_the_plan_and_the_other_lines_origins():
    kernel = kb.build(softmax, X)
    edited = kernel.revised(source="// mine\n" + kernel.source)
    assert edited.plan is kernel.plan
    assert edited.stages[-1].origins == (None, *kernel.stages[-1].origins)
    kb.run(edited, X).assert_ok()


def test_a_numpy_constant_that_makes_float64_gets_a_hint():
    (hint,) = kb.build(lambda x: x / np.sqrt(2), X).hints
    assert "float()" in hint.message
    assert not kb.build(lambda x: x / float(np.sqrt(2)), X).hints


def branches(x):
    if x.max() > 0:
        return x
    return -x


def sorts(x):
    return np.sort(x)


def masks(x):
    return x[x > 0]


def converts(x):
    return x * float(x[0, 0])


def fills(x):
    out = np.zeros(x.shape)
    out[0] = x[0]
    return out


def mismatches(x):
    return x + x.T


def writes_through_reshape(x):
    x.reshape(-1)[0] = 1
    return x


@pytest.mark.parametrize(
    ("function", "line", "error", "words"),
    [
        (branches, "if x", kb.UnsupportedError, "np.where"),
        (sorts, "np.sort", kb.UnsupportedError, "np.sort"),
        (masks, "return", kb.UnsupportedError, "boolean mask"),
        (converts, "return", kb.UnsupportedError, "Python number"),
        (fills, "out[0]", kb.UnsupportedError, "np.zeros_like"),
        (mismatches, "return", kb.Error, "broadcast"),
        (writes_through_reshape, "[0] = 1", kb.UnsupportedError, "copy"),
    ],
)
def test_a_refusal_names_the_users_line(function, line, error, words):
    with pytest.raises(error, match=re.escape(f"{__file__}:{line_of(function, line)}: ") + f".*{words}"):
        kb.build(function, X)


def endless(x):
    while True:
        x = x + 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kb.build("x + 1", X), "needs a function"),
        (lambda: kb.build(functions.broadcast_sum, X), "one example for each argument"),
        (lambda: kb.build(softmax, [1.0, 2.0]), "'x' is a list"),
        (lambda: kb.build(softmax, X.astype(complex)), "holds complex128"),
        (lambda: kb.build(lambda x: None, X), "returned None"),
        (lambda: kb.build(lambda x: x.sum(initial=1), X), "np.sum.*initial"),
        (lambda: kb.build(lambda x: x.cumsum(), X), "cumsum"),
        (lambda: kb.build(endless, X), "more than 5000 operations"),
        (lambda: kb.build(softmax, X, passes=[]), "lacks choose_precision"),
        (lambda: kb.build(softmax, X, passes=kb.PIPELINE[::-1]), "reorders"),
        (lambda: kb.build(softmax, X, passes=[*kb.PIPELINE, lambda program: None]), "must return a Program"),
        (
            lambda: kb.build(
                softmax, X, passes=[*kb.PIPELINE, lambda p: p.with_bodies(lambda n: n.body[3:])]
            ),
            "is not de.*<lambda> made this invalid IR",
        ),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(kb.Error, match=words):
        call()


def several_launches(x, w):
    return softmax(np.where(x > 0, x, -np.inf) @ w).astype("float16"), x.argmax(0) // 3


def test_the_source_needs_nothing_but_nvrtc():
    """CuPy compiles it with none of the headers that kbench adds for hand-written kernels."""
    from cuda.bindings import nvrtc

    source = kb.build(lambda x: np.where(x > 0, softmax(x), np.nan), X).source
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"softmax.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 0, []) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_the_source_compiles_with_plain_nvcc(tmp_path):
    (tmp_path / "kernel.cu").write_text(kb.build(several_launches, X, normal(100, 36)).source)
    result = subprocess.run(["nvcc", "-ptx", "kernel.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_misplaced_pass_keeps_its_own_error_and_learns_what_it_was_given():
    with pytest.raises(AttributeError, match=r"(?s)rewritten.*was given a Program"):
        kb.build(softmax, X, passes=[*kb.PIPELINE, lambda graph: graph.rewritten(lambda node: node)])
