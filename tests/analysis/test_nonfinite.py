import numpy as np
import pytest

import kbench as kb
from tests.analysis.kernels import line_of, normal, run_body, run_softmax, softmax, story
from tests.backends.devices import require


def only_finding(run):
    (finding,) = run.findings
    assert finding.kind == "nonfinite"
    return finding


@pytest.mark.parametrize("larger", ["fmaxf(a, b)", "(a > b ? a : b)"])
def test_a_maximum_that_starts_at_the_smallest_positive_float(larger):
    run = run_softmax(normal(2, 1000) - 200, "min", larger)
    finding = only_finding(run)
    divide, exponentiate, start = (line_of(run, name) for name in ("divide", "exponentiate", "start"))
    assert (finding.line, finding.block, finding.thread) == (divide, (0, 0, 0), (0, 0, 0))
    assert {origin.line for origin in finding.related} == {exponentiate, start}
    found = kb.explain(run, (1, 5))
    for text in (finding.message, story(found)):
        assert f"The NaN was first made on line {divide}, as 0/0." in text
        assert f"`sum` is 0 because every `expf` on line {exponentiate} underflowed (1,000 of them" in text
        assert f"`top` is 1.2e-38, which is the constant on line {start} and none of the inputs." in text
    (constant,) = (step for step in found.steps if step.line == start)
    assert (constant.kind, constant.value) == ("constant", np.finfo(np.float32).tiny)
    assert constant.suspicious
    assert (found.verdict, found.culprit.line) == ("logic", start)
    assert run_softmax(normal(2, 1000) - 200, "lowest", larger).ok


@pytest.mark.parametrize("optimized", [False, True])
def test_an_overflow_comes_before_the_nan_that_it_causes(optimized):
    body = """float e = expf(x[i]);  // overflow
        float sum = e + __shfl_xor_sync(3, e, 1);
        y[i] = e / sum;  // divide"""
    run = run_body(body, np.float32([1, 100]), 2, softmax, block=2, optimized=optimized)
    finding = only_finding(run)
    assert (finding.line, finding.thread) == (line_of(run, "overflow"), (1, 0, 0))
    assert f"turns into NaN on line {line_of(run, 'divide')}, as inf/inf" in finding.message
    assert optimized or "expf(100) overflows float32" in finding.message


@pytest.mark.parametrize("mask", ["-INFINITY", "x[1]"])
def test_an_intended_mask_is_not_the_origin(mask):
    body = f"""float s = x[0] > 0 ? x[0] : {mask};
        float top = fmaxf(s, {mask});
        y[0] = expf(s - top);  // subtract"""
    run = run_body(body, np.float32([-1, -np.inf]), 1, lambda x: np.zeros(1))
    assert only_finding(run).line == line_of(run, "subtract")


@pytest.mark.opencl
def test_a_built_opencl_kernel_is_replayed_as_its_cuda_twin():
    require("opencl")
    x = np.float32([[1, 100]])
    run = kb.run(kb.build(lambda x: np.exp(x) / np.exp(x).sum(), x), x, backend="opencl")
    finding = next(finding for finding in run.findings if finding.kind == "nonfinite")
    assert finding.file == run.kernel.file and "exp" in run.kernel.source.split("\n")[finding.line - 1]
    assert "CUDA twin" in story(kb.explain(run, (0, 1)))


def test_a_nan_that_went_nowhere_is_not_the_origin():
    body = """float harmless = fmaxf(sqrtf(x[0]), 0);
        float bad = logf(harmless + x[0]);  // log
        y[0] = bad + 1;"""
    run = run_body(body, np.float32([-4]), 1, lambda x: np.zeros(1))
    finding = only_finding(run)
    assert finding.line == line_of(run, "log") and "logf(-4)" in finding.message


def test_a_nan_that_is_made_of_an_integer():
    run = run_body("((int*)y)[0] = -n;  // bits", normal(1), 1, lambda x: x)
    assert (
        f"The NaN was first made on line {line_of(run, 'bits')}, from the bits" in only_finding(run).message
    )


def test_a_division_by_a_difference_that_cancels():
    body = "float gap = x[0] - x[1];  // subtract\ny[0] = 1 / gap;  // divide"
    run = run_body(body, np.float32([3, 3]), 1, lambda x: np.zeros(1))
    finding = only_finding(run)
    assert finding.line == line_of(run, "divide")
    assert (
        f"`gap` is 0 because the `sub` on line {line_of(run, 'subtract')} gave 0 (3 - 3)" in finding.message
    )


@pytest.mark.parametrize(("first", "words"), [("x[0]", "the input x[0]"), ("-INFINITY", "the constant")])
def test_one_that_was_given_and_only_passed_on(first, words):
    run = run_body(
        f"float v = {first};  // given\ny[0] = v * x[1];", np.float32([np.nan, 2]), 1, lambda x: x[1:]
    )
    finding = only_finding(run)
    assert finding.line == line_of(run, "given") and words in finding.message


STORIES = {
    "a count of zero": ("y[0] = x[0] / (n - 1 + int(x[0]));", "gave 0 (0 + 0)"),
    "an argument just past the edge": ("y[0] = asinf(x[0] + 1.0000001f);", "as asinf(1.0000001"),
    "a maximum on the bits": (
        "y[0] = __int_as_float(max(max(__float_as_int(-1 / x[0]), INT_MIN), INT_MIN + n));",
        "as -1/0",
    ),
    "a mask that is too large for its type": (
        "__half mask = __float2half(x[0] ? 0 : -1e9f); y[0] = x[0] * __half2float(mask);",
        "the constant -1e+09 on line 8, which overflows float16",
    ),
}


@pytest.mark.parametrize(("body", "words"), STORIES.values(), ids=STORIES)
def test_a_story_gives_the_true_cause(body, words):
    run = run_body(body, np.float32([0]), 1, lambda x: x, before="#include <climits>\n")
    assert words in only_finding(run).message
