import json

import numpy as np
import pytest

import kbench as kb
from kbench.replay import following
from tests.analysis.kernels import SWAP_IN_VECTORS, line_of, normal, run_body
from tests.analysis.record_counts import BLOCK, GRID, METRICS, NAMES, SIZE, SOURCE

STEPPED = """float pair[2], sum = 0;  // declare
    const float* row = x + 2 * i;  // point
    for (int j = 0; j < 2; j++) {  // loop
        pair[j] = twice(row[j]);  // call
        sum += pair[j];  // add
    }
    if (i % 2)
        sum = -sum;  // negate
    y[i] = sum;  // store"""
TWICE = "__device__ float twice(float v) {\n    return 2 * v;  // twice\n}"


@pytest.fixture(scope="module")
def stepped():
    return run_body(STEPPED, np.arange(256, dtype=np.float32), 128, before=TWICE, grid=2, block=64)


def comments(moments):
    return [moment.text.partition("// ")[2] for moment in moments if "// " in moment.text]


def test_a_trace_has_the_threads_own_lines_in_order(stepped):
    loop = ["loop", "call", "twice", "call", "add"]
    assert comments(kb.trace(stepped, 1, 35)) == ["declare", "point", *loop, *loop, "loop", "negate", "store"]
    assert "negate" not in comments(kb.trace(stepped, (1, 0, 0), (34, 0, 0)))


def test_a_trace_has_the_locals_after_each_line(stepped):
    trace = kb.trace(stepped, 1, 35)
    first, second = (moment for moment in trace if moment.line == line_of(stepped, "add"))
    known = {"i": 99, "n": 256, "row": "&x[198]", "x": "&x[0]", "y": "&y[0]"}
    assert first.locals == {**known, "j": 0, "pair[0]": 396, "sum": 396}
    assert second.locals == {**known, "j": 1, "pair[0]": 396, "pair[1]": 398, "sum": 794}
    assert second.changed == ("sum",)
    inner = [moment for moment in trace if moment.line == line_of(stepped, "twice")]
    assert [(m.function, m.depth, m.locals) for m in inner] == [("twice", 1, {"v": v}) for v in (198, 199)]
    assert (trace[-2].changed, trace[-2].locals["y[99]"]) == (("y[99]",), -794)
    assert trace[::-1] == tuple(reversed(trace)) and "y[99] = -794" in str(trace)


def test_a_trace_shows_halves_and_what_is_undefined():
    body = """__shared__ float s[2];
        __half2 h = __floats2half2_rn(x[0], 2);
        float u = s[1];
        y[0] = u + float(h.x);"""
    last = kb.trace(run_body(body, np.float32([1.5]), 1), 0, 0)[-1]
    assert [last.locals[name] for name in ("h.x", "h.y", "u")] == [1.5, 2, "undefined"]


def test_a_trace_past_the_limit_is_cut_and_says_so(monkeypatch):
    monkeypatch.setattr(following, "MAX_EVENTS", 1000)
    run = run_body("float s = 0;\nfor (int j = 0; j < n; j++) s += x[j];\ny[0] = s;", normal(5000), 1)
    trace = kb.trace(run, 0, 0)
    assert trace.truncated and 300 < len(trace) < 1000 and "goes on" in str(trace)


@pytest.mark.parametrize(
    ("chosen", "threads"),
    [({}, range(64, 128)), ({"warp": 1}, range(96, 128)), ({"thread": 3}, range(67, 68))],
)
def test_accesses_of_a_block_a_warp_and_a_thread(stepped, chosen, threads):
    found = kb.accesses(stepped, 1, **chosen)
    assert found.read["x"].tolist() == list(range(2 * threads.start, 2 * threads.stop))
    assert found.written["y"].tolist() == list(threads)
    assert not len(found.read["y"]) and not len(found.written["x"])
    assert (np.flatnonzero(found.instructions) + 64).tolist() == list(threads)


def test_accesses_count_an_atomic_as_both_and_tell_of_a_stray():
    run = run_body("atomicAdd(y + 2, x[1] + x[n]);", normal(2, 2), kb.inout(np.zeros(3, np.float32)))
    assert str(kb.accesses(run, 0)) == "read x[0, 1], y[2]\nwrote y[2]\nout of bounds: 1 read at x[2, 0]"


@pytest.mark.parametrize("function", [kb.trace, kb.accesses])
@pytest.mark.parametrize("arguments", [(2, 0), (0, 64), ((0, 1), 0), (0, (0, 0, 0, 0)), (0.5, 0), ("a", 0)])
def test_a_thread_that_does_not_exist_is_refused(stepped, function, arguments):
    with pytest.raises(kb.Error, match=r"no (block|thread)"):
        function(stepped, *arguments)


def test_efficiency_by_line(stepped):
    lines = {line.line: line for line in kb.efficiency(stepped).lines}
    call, negate, store = (lines[line_of(stepped, name)] for name in ("call", "negate", "store"))
    assert (call.active_lanes, call.global_requests, call.sectors_per_request) == (1, 8, 8)
    assert (negate.active_lanes, store.sectors_per_request) == (0.5, 4)
    assert kb.efficiency(stepped).totals["sectors_per_request"] == (8 * 8 + 4 * 4) / 12


@pytest.mark.parametrize("name", NAMES)
def test_counts_are_those_of_nsight_compute(name):
    recorded = json.loads(SOURCE.with_suffix(".json").read_text())[name]
    x, y = np.zeros((2, SIZE), np.float32)
    run = kb.run(kb.from_cuda(SOURCE, name), x, kb.inout(y), grid=GRID, block=BLOCK, optimized=True)
    lines = kb.efficiency(run).lines
    counts = {key: sum(getattr(line, key) for line in lines) for key in METRICS}
    if name == "atomics":
        # Two lanes update each word, and the GPU counts its sector once for each.
        recorded["sectors"][2] //= 2
    assert counts == {key: sum(values) for key, values in recorded.items()}


TILE = """__shared__ float tile[32][PITCH];
    int a = threadIdx.x % 32, b = threadIdx.x / 32;
    tile[b][a] = x[i];
    __syncthreads();
    y[i] = tile[a][b];  // here"""


@pytest.mark.parametrize(
    ("body", "block", "words"),
    [
        ("if (i == 0) for (int j = 0; j < n; j++) y[j] = x[j];  // here", 1001,
         "1 of 1,001 threads does all the stores"),
        ("y[i % 32 * 32 + i / 32] = x[i];  // here", 1024, "touches 32 sectors of memory, where 4 would"),
        (TILE.replace("PITCH", "32"), 1024, "31 bank conflicts"),
        ("if (i == 0) { float s = 0;\nfor (int j = 0; j < n; j++) s += x[j];  // here\ny[0] = s; }", 64,
         "of a warp's 32 lanes"),
        (TILE.replace("PITCH", "33"), 1024, None),
        (SWAP_IN_VECTORS, 256, None),
        ("for (int r = 0; r < 64; r++) { float v = x[r * 16 + i % 16];\n"
         "for (int o = 16; o; o /= 2) v += __shfl_xor_sync(~0u, v, o);\nif (i == 0) y[r] = v; }", 32, None),
    ],
    ids=["one storer", "scattered", "conflicts", "idle lanes", "padded", "vectors", "reduction"],
)  # fmt: skip
def test_large_waste_is_a_hint(body, block, words):
    run = run_body(body, normal(1024), kb.inout(np.zeros(1024, np.float32)), block=block)
    assert run.ok
    assert [(hint.line, words in hint.message) for hint in run.hints] == (
        [(line_of(run, "here"), True)] if words else []
    )
