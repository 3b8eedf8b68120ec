import json
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kbench as kb
from kbench.cli import main

X = np.random.default_rng(0).standard_normal((32, 40), np.float32)
RIGHT = """#define TILE 16
__device__ float weigh(float v, float scale) { return v * scale; }  // Échelle.
__global__ void row_sums(const float* x, float* y, int cols, float scale) {
    int tiles = (cols + TILE - 1) / TILE;
    int start = threadIdx.x * cols;
    float sum = 0;
    for (int t = 0; t < tiles; t++) {
        for (int c = t * TILE; c < min(cols, (t + 1) * TILE); c++) {
            sum += weigh(x[start + c], scale);
        }
    }
    y[threadIdx.x] = sum;
}
"""
ROUNDED_DOWN = RIGHT.replace("(cols + TILE - 1)", "cols")


def sums(source, x=X, **options):
    if "expected" not in options:
        options["reference"] = lambda x, cols, scale: x.sum(1) * scale
    arguments = x, kb.out(32, "float32"), x.shape[1], 0.3
    return kb.run(kb.from_cuda(source), *arguments, grid=1, block=32, **options)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("(cols + TILE - 1)", "cols", 4),
        ("v * scale", "v", 2),
        ("t++) {\n", "t++) {\n        sum = 0;\n", 8),
    ],
)
def test_the_first_repair_is_on_the_faulty_line_and_holds_on_other_inputs(old, new, line):
    found = kb.locate(sums(RIGHT.replace(old, new).replace("\n", "\r\n")))
    repair = found.repairs[0]
    assert (found.suspects[0].line, found.suspects[0].is_guess, repair.line) == (line, False, line)
    assert sums(repair.source, np.random.default_rng(1).standard_normal((32, 71), np.float32)).ok
    assert "3 fresh inputs" in repair.tried and "This edit makes it pass" in str(found)


def test_a_slip_in_two_copies_of_a_line_is_repaired_in_both():
    kernel = kb.from_cuda("""__global__ void centre(const float* x, float* y, int cols, int STRIDE) {
        float sum = 0;
        for (int c = 0; c < cols; c++) sum += x[threadIdx.x + c];
        for (int c = 0; c < cols; c++) y[threadIdx.x * cols + c] = x[threadIdx.x + c] - sum / cols;
    }""")
    arguments = X.T.copy(), kb.out(X.shape, X.dtype), 40, 32
    run = kb.run(kernel, *arguments, grid=1, block=32, reference=lambda x, *sizes: (x - x.mean(0)).T)
    found = kb.locate(run)
    assert [(each.line, each.is_guess) for each in found.suspects[:2]] == [(3, False), (4, False)]
    assert found.repairs[0].source.count("x[threadIdx.x + c * STRIDE]") == 2


def test_an_edit_that_suits_only_this_shape_is_rejected():
    from kbench.search.locating.checking import Checker

    verdict = Checker(sums(ROUNDED_DOWN), lambda share: None).verdict(
        ROUNDED_DOWN.replace("cols /", "cols %")
    )
    assert verdict.passes_as_given and verdict.failure == "an extent of 32 in place of 40"


def test_fixed_values_say_what_could_not_be_tried_and_an_executor_finds_the_same():
    run = sums(ROUNDED_DOWN, expected=X.astype(float).sum(1) * 0.3)
    with ThreadPoolExecutor(1) as executor:
        found = kb.locate(run, executor=executor)
    assert found.repairs[0].tried == "on the given inputs alone" and "are fixed" in found.unchecked[0]
    assert found.suspects[0].line == 4


def test_an_interrupt_keeps_what_has_been_streamed():
    seen = []

    def update(found):
        seen.append(found)
        raise KeyboardInterrupt

    found = kb.locate(sums(ROUNDED_DOWN), update=update)
    assert len(seen) == 1 and found.suspects[0] == seen[0].suspects[0]


def test_a_good_run_shows_where_the_two_part_and_what_to_take_back():
    source = RIGHT.replace("threadIdx.x * cols", "((threadIdx.x * 7 + 3) & 31) * cols")
    found = kb.locate(sums(source), good=sums(RIGHT), seconds=20)
    assert found.repairs[0].source == RIGHT and found.suspects[0].line == 5
    assert "parts from the good one: `start` is" in found.suspects[0].evidence
    with pytest.raises(kb.Error, match="failing run's inputs"):
        kb.locate(sums(source), good=sums(RIGHT, X + 1))


def test_a_race_gets_its_barrier_even_with_no_reference():
    source = """__global__ void reverse(const float* x, float* y) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    y[threadIdx.x] = tile[63 - threadIdx.x];
}"""
    run = kb.run(kb.from_cuda(source), X.ravel()[:64], kb.out(64, "float32"), grid=1, block=64)
    assert kb.locate(run).repairs[0].source == source.replace("    y[", "    __syncthreads();\n    y[")


def test_a_stray_access_gets_its_guard():
    source = """__global__ void twice(const float* x, float* y, int n) {
  int i = threadIdx.x;
  y[i] = 2 * x[i];
}"""
    run = kb.run(
        kb.from_cuda(source), X[0], kb.out(40, "float32"), 40, grid=1, block=64, reference=lambda x, n: 2 * x
    )
    assert "+  if (i >= n) return;" in kb.locate(run).repairs[0].diff


def test_what_cannot_be_located_says_why():
    with pytest.raises(kb.Error, match="nothing to locate"):
        kb.locate(sums(RIGHT))
    with pytest.raises(kb.Error, match="seconds is 0"):
        kb.locate(sums(ROUNDED_DOWN), seconds=0)
    built = kb.run(kb.build(lambda x: 2 * x, X), X, reference=lambda x: np.cos(x))
    found = kb.locate(built)
    assert not found.repairs and "CUDA C++ or Triton source" in found.unchecked[0]


TRITON = """import triton
import triton.language as tl

@triton.jit
def scaled(x, scale):
    return x * scale

@triton.jit
def centre(x_ptr, y_ptr, cols, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * cols + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < cols
    x = tl.load(x_ptr + at, mask=inside, other=0.0)
    mean = tl.sum(x) / BLOCK
    tl.store(y_ptr + at, scaled(x - mean, scale), mask=inside)
"""


def test_triton_is_repaired_within_an_op_and_its_file_is_left_alone(tmp_path):
    pytest.importorskip("triton")
    torch = pytest.importorskip("torch")
    (path := tmp_path / "centring.py").write_text(TRITON)
    centre = runpy.run_path(str(path))["centre"]

    def op(x):
        assert len(x) == 5  # The search tries other shapes, and must bear that they are refused.
        centre[(len(x),)](x, y := torch.empty_like(x), x.shape[1], 0.5, BLOCK=64)
        centre[(len(x),)](y, z := torch.empty_like(x), x.shape[1], 0.5, BLOCK=64)
        return z

    run = kb.check(op, torch.from_numpy(X[:5] + 1), reference=lambda x: (x - x.mean(1, keepdim=True)) / 4)
    repair = kb.locate(run).repairs[0]
    assert repair.source == TRITON.replace("/ BLOCK", "/ cols") and (repair.file, repair.line) == (
        str(path),
        13,
    )
    assert "other shapes" in repair.tried and path.read_text() == TRITON


GROUPED = """import triton
import triton.language as tl

@triton.jit
def rescale(x_ptr, scales_ptr, y_ptr, groups, GROUP: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, 32)
    scale = tl.load(scales_ptr + row * groups + col % groups)
    tl.store(y_ptr + row * 32 + col, tl.load(x_ptr + row * 32 + col) * scale)
"""


def test_groups_that_alternate_are_made_to_repeat_though_the_index_was_set_in_a_tuple(tmp_path):
    pytest.importorskip("triton")
    (path := tmp_path / "grouped.py").write_text(GROUPED)
    kernel = kb.from_triton(runpy.run_path(str(path))["rescale"], defines={"GROUP": 8})
    arguments = X[:3, :32].copy(), X[3:6, :4].copy(), kb.out((3, 32), "float32"), 4
    run = kb.run(kernel, *arguments, grid=3, reference=lambda x, scales, groups: x * scales.repeat(8, 1))
    assert kb.locate(run).repairs[0].source == GROUPED.replace("col % groups", "col // GROUP")


def test_explain_adds_the_story_and_the_repair_to_the_json(tmp_path, capfd):
    script = f"from tests.search.test_locate import sums\nsums({RIGHT!r})\nsums({ROUNDED_DOWN!r})\n"
    (tmp_path / "checks.py").write_text(script)
    assert main(["check", "--json", "--explain", str(tmp_path / "checks.py")]) == 1
    passed, failed = json.loads(capfd.readouterr().out)["runs"]
    assert "repairs" not in passed and failed["explanation"]["verdict"] == "logic"
    assert failed["suspects"][0]["line"] == failed["repairs"][0]["line"] == 4


def test_a_coordinate_in_a_list_is_edited():
    start = "int at[2] = {t / 2, 0};\n    int start = at[0] * cols + at[1];"
    source = RIGHT.replace("int start = threadIdx.x * cols;", f"int t = threadIdx.x;\n    {start}")
    assert kb.locate(sums(source)).repairs[0].line == 6
