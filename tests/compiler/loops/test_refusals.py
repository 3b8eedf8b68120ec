"""What a kernel cannot hold is named, with a caret and a cure."""

import runpy
import textwrap

import numpy as np
import pytest

import kbench as kb

HEAD = """import numpy as np
import kbench as kb
def forever(n):
    return forever(n)
def sometimes(v):
    if v > 0:
        return v
@kb.kernel
def function(x, n):
    y = np.zeros_like(x)
    total = 0.0
    for i in range(len(x)):
"""


def build(folder, body, encoding="utf-8", newline="\n"):
    path = folder / "case.py"
    path.write_text(f"{HEAD}{textwrap.indent(body, ' ' * 8)}\n    return y\n", encoding, newline=newline)
    return kb.build(runpy.run_path(str(path))["function"], np.ones((4, 4), np.float32), 3)


@pytest.mark.parametrize(
    ("body", "marked", "words"),
    [
        ("assert n > 0", "assert n > 0", "cannot hold `assert`"),
        ("y[i, 0] = sum(x[i, k] for k in range(4))", "(x[i, k] for k in range(4))", "Write a `for` loop"),
        ("y[i, 0] = x[i]", "x[i]", "one index for each axis"),
        ("y[i, :2] = 0", "y[i, :2]", "cannot take a slice"),
        ("y[i, 0] = x", "x", "whole array"),
        ("y[i, 0] = x[i, 0].real", "x[i, 0].real", "cannot compute this"),
        ("y[i, 0] = np.random.rand()", "np.random.rand", "cannot call np.random.rand"),
        ("é = 1; y[i, 0] = é + missing", "missing", "'missing' is not defined"),
        ("y[i, i / 2] = 1", "i / 2", "Wrap it in int()"),
        ("y[i, 0] = x[i, 0] & 1", "x[i, 0] & 1", "not defined for (float32, int64)"),
        ("x[i, 0] = 1", "x[i, 0]", "x.copy()"),
        ("y += 1", "y", "element by element"),
        ("break", "break", "for _ in range(1)"),
        ("total = max(total, x[i, 0])", "total", "from one iteration of a parallel loop to the next"),
        ("if i == 0:\n    t = 1\ny[i, 0] = t", "t", "may have no value"),
        ("row = np.zeros(3)", "np.zeros(3)", "inside a loop"),
        ("for v in x:\n    pass", "x", "can loop only over range"),
        ("for a, b in kb.ndrange(2, 2, 2):\n    pass", "a, b", "gives 3 indices"),
        ("for I in kb.grouped(kb.ndrange(2, 2)):\n    y[I + (1, 0, 0)] = 1", "I + (1, 0, 0)", "2 members"),
        ("for k in range(0, 4, n):\n    pass", "n", "step must be a constant"),
        ("y[i, 0] = forever(1)", "forever(n)", "calls itself"),
        ("y[i, 0] = sometimes(x[i, 0])", "sometimes(x[i, 0])", "may end without a value"),
        ("y[i, 0] = x.shape[2]", "x.shape[2]", "IndexError"),
        ("print(f'{x[i, 0]:.2f}')", None, "takes no format"),
        ("y[i, 0] = " + "1 + " * 100 + "1", None, "nested more than"),
    ],
)
def test_names_the_place_the_cause_and_the_cure(tmp_path, body, marked, words):
    with pytest.raises(kb.UnsupportedError) as caught:
        build(tmp_path, body)
    head, quoted, carets = str(caught.value).splitlines()
    number = int(quoted.split("|")[0])
    assert head.startswith(f"{tmp_path / 'case.py'}:{number}: ") and words in head
    assert quoted.split("| ")[1] == (tmp_path / "case.py").read_text("utf-8").splitlines()[number - 1].strip()
    assert marked in (None, quoted[carets.index("^") : len(carets)])


def test_the_cure_for_a_serial_loop_works():
    @kb.kernel
    def largest(x):
        y = np.zeros(1, x.dtype)
        for _ in range(1):
            top = x[0]
            for i in range(len(x)):
                top = max(top, x[i])
            y[0] = top
        return y

    x = np.float32([1, 5, 2])
    assert kb.run(kb.build(largest, x), x).outputs[0] == [5]


def test_a_size_must_be_known_at_the_build():
    @kb.kernel
    def ramp(n):
        y = np.zeros(n)
        for i in range(n):
            y[i] = i
        return y

    with pytest.raises(kb.UnsupportedError, match=r"shape must be known.*functools\.partial"):
        kb.build(ramp, 4)


def test_a_file_with_a_bom_and_crlf_gives_the_same_kernel(tmp_path_factory):
    body = "y[i, 0] = x[i, 1]  # é"
    clean = build(tmp_path_factory.mktemp("clean"), body)
    assert build(tmp_path_factory.mktemp("saved"), body, "utf-8-sig", "\r\n").source == clean.source


def test_a_function_without_source_still_runs_as_python():
    names = {}
    exec("def one():\n    return 1", names)
    function = kb.kernel(names["one"])
    assert function() == 1
    with pytest.raises(kb.UnsupportedError, match="kept no source"):
        kb.build(function)
