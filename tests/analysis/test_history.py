import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from kbench.replay.history.replays.recording import record_history
from tests.analysis.kernels import SWAP_IN_VECTORS, line_of, normal, run_body, run_softmax, story, tree

SWAP_BYTES = 'if (i < 8) asm("prmt.b32 %0, %1, 0, 0x2301;" : "=r"(((int*)y)[i]) : "r"(((const int*)x)[i]));'


@pytest.fixture(scope="module")
def softmax_run():
    return run_softmax(normal(3, 700))


def test_names_the_writer_and_the_users_variables(softmax_run):
    x = normal(3, 700)[2].astype(np.float64)
    found = kb.explain(softmax_run, (2, 300))
    assert (found.verdict, found.block, found.thread) == ("correct", (2, 0, 0), (300 % 128, 0, 0))
    assert found.line == found.steps[0].line == line_of(softmax_run, "divide")
    assert found.steps[0].text.endswith("// divide")
    values = {step.name: step.value for step in found.steps[0].children}
    assert values == pytest.approx({"x[2, 300]": x[300], "top": x.max(), "sum": np.exp(x - x.max()).sum()})
    lines = {line_of(softmax_run, name) for name in ("start", "combine", "publish", "exponentiate")}
    assert lines <= {step.line for step in found.steps}
    assert "made from x[2, 0:700]" in story(found)
    assert len(str(found).splitlines()) < 30


def test_agrees_with_writers(softmax_run):
    who = kb.writers(softmax_run)
    for index in [(0, 0), (1, 699), (-1, -2)]:
        found = kb.explain(softmax_run, index)
        assert (found.block[0], found.thread[0], found.line) == (
            who.block[index],
            who.thread[index],
            who.line[index],
        )


def test_a_long_loop_folds_and_opens():
    x = normal(100_000)
    run = run_body("float s = 0;\nfor (int j = 0; j < n; j++) s += x[j];  // add\ny[0] = s;", x, 1)
    found = kb.explain(run, 0)
    assert len(found.steps) < 6
    (step,) = found.steps[0].children
    assert (step.kind, step.count, step.line) == ("loop", 100_000, line_of(run, "add"))
    wanted = 54_321
    while step.count > 1:
        assert sum(child.count for child in step.children) == step.count and len(step.children) <= 40
        position, wanted = divmod(wanted, step.children[0].count)
        step = step.children[position]
    sums = np.cumsum(x)
    assert step.value == sums[54_321]
    assert {child.name: child.value for child in step.children} == {"s": sums[54_320], "x[54321]": x[54_321]}


def test_a_loop_that_carries_its_value_through_several_statements_folds():
    body = """float s = 0, c = 0;
        for (int j = 0; j < n; j++) {
            float v = x[j] - c;
            float t = s + v;
            c = (t - s) - v;
            s = t;
        }
        y[0] = s;"""
    found = kb.explain(run_body(body, normal(500), 1), 0)
    assert (found.steps[1].name, found.steps[1].count) == ("s", 500)
    assert len(found.steps) < 12


def test_follows_atomics_across_blocks_and_within_a_warp():
    x = np.arange(1, 193, dtype=np.float32)
    run = run_body("atomicAdd(y + i % 2, x[i]);", x, kb.inout(np.zeros(2, np.float32)), grid=3, block=64)
    found = kb.explain(run, 1)
    passes = [step for step in tree(found.steps[0]) if step.note.startswith("pass ")]
    assert [step.value for step in passes] == list(np.cumsum(x[1::2]))
    assert {step.block[0] for step in passes} == {0, 1, 2}
    assert "96 elements of x[1:192]" in story(found)


def test_follows_a_compare_and_swap_loop():
    body = """int old = atomicAdd((int*)y, 0), seen;
        do old = atomicCAS((int*)y, seen = old, __float_as_int(__int_as_float(old) + x[i]));
        while (old != seen);"""
    x = normal(8)
    run = run_body(
        body, x, kb.inout(np.zeros(1, np.float32)), lambda x: x.sum(keepdims=True), grid=8, rtol=0, atol=0
    )
    found = kb.explain(run, 0)
    assert found.recomputed == pytest.approx(x.sum(dtype=np.float64), rel=1e-14)


def test_follows_blocks_that_wait_for_later_ones():
    body = """volatile float* slot = y;
        if (i < 2) while (atomicAdd(&ready[i + 1], 0) == 0) {}
        __threadfence();
        slot[i] = x[i] + (i < 2 ? slot[i + 1] : 0);
        __threadfence();
        atomicExch(&ready[i], 1);"""
    run = run_body(
        body, normal(3), 3, lambda x: np.cumsum(x[::-1])[::-1], before="__device__ int ready[3];", grid=3
    )
    found = kb.explain(run, 0)
    assert found.verdict == "correct"
    assert "made from x[0:3]" in story(found)


def test_follows_earlier_launches_and_names_the_python_line():
    def centred(x):
        return x - x.sum(0).sum()

    x = normal(300, 200)
    run = kb.run(kb.build(centred, x), x)
    assert len(run.job.launches) > 1
    found = kb.explain(run, (5, 7))
    assert {step.launch for step in found.steps} == set(range(len(run.job.launches)))
    assert "x[0:300, 0:200]" in story(found)
    origins = {(step.origin.file, step.origin.line) for step in found.steps if step.origin}
    assert (__file__, centred.__code__.co_firstlineno + 1) in origins


def test_an_output_that_a_later_launch_leaves_alone():
    x = normal(40, 64)
    run = kb.run(kb.build(lambda x: (x.sum(0), x.max(1)), x), x)
    assert "x[0:40, 63]" in story(kb.explain(run, -1, 0))
    assert "x[39, 0:64]" in story(kb.explain(run, -1, 1))


def test_a_fault_elsewhere_does_not_change_a_history():
    body = "if (i < 64) y[i] = x[i] + 1;\nif (i == 0) y[n] = 0;"
    run = run_body(body, normal(64), 64, lambda x: x + 1, grid=5000, block=32)
    found = kb.explain(run, 40)
    assert (run.ok, found.verdict, found.block, found.thread) == (False, "correct", (1, 0, 0), (8, 0, 0))


def test_tritons_own_functions_fold_into_the_users_line():
    triton = pytest.importorskip("triton")
    from tests.analysis.triton_sum import row_sum

    x = normal(2, 256)
    run = kb.run(
        kb.from_triton(triton.jit(row_sum)), x, kb.out(2, x.dtype), grid=2, reference=lambda x: x.sum(1)
    )
    found = kb.explain(run, 1)
    assert found.verdict == "correct" and "x[1, 0:256]" in story(found)
    assert {step.file for step in found.steps} == {row_sum.__code__.co_filename}
    assert "global_smem" not in f"{found} {kb.trace(run, 0, 0)}"
    halves = np.full((2, 256), 300, np.float16)
    overflowed = kb.rerun(run, arguments=[halves, kb.out(2, x.dtype)])
    assert kb.explain(overflowed, 0).verdict == "rounding"


def test_a_library_folds_into_the_line_that_calls_it():
    body = """typedef cub::BlockReduce<float, 128> Reduce;
        __shared__ Reduce::TempStorage room;
        float v = 2 * x[i];  // double
        float total = Reduce(room).Sum(v);  // reduce
        if (i == 0) y[0] = total;"""
    x = normal(128)
    run = run_body(body, x, 1, before="#include <cub/block/block_reduce.cuh>", block=128)
    (total,) = kb.explain(run, 0).steps[0].children
    assert (total.name, total.line) == ("total", line_of(run, "reduce"))
    parts = {
        step.thread[0]: step.value for step in tree(total) if step.name == "v" and step.kind == "statement"
    }
    assert parts == dict(enumerate(2 * x))


def test_shows_the_index_of_a_gather_and_the_condition_of_a_branch():
    body = """int j = (int)x[0];  // index
        float v = x[j];
        if (v > 0)  // test
            y[0] = 1;
        else
            y[0] = 2;"""
    run = run_body(body, np.float32([2, 5, -7]), 1)
    steps = {step.name or step.kind: (step.line, step.value) for step in kb.explain(run, 0).steps}
    assert steps["condition"] == (line_of(run, "test"), False)
    assert steps["j"] == (line_of(run, "index"), 2)
    assert steps["x[2]"][1] == -7


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(
    ("dtype", "name", "body"),
    [
        (np.float64, "double", "y[i] = __shfl_xor_sync(~0u, x[i], 1);"),
        (np.float16, "__half", "if (i < 16) ((__half2*)y)[i] = __lowhigh2highlow(((const __half2*)x)[i]);"),
        (ml_dtypes.bfloat16, "__nv_bfloat16", "y[i] = __float2bfloat16(__bfloat162float(x[i ^ 1]));"),
        (np.float32, "float", SWAP_IN_VECTORS),
        (np.int8, "signed char", SWAP_BYTES),
    ],
)  # fmt: skip
def test_packed_and_split_numbers_keep_their_own_history(dtype, name, body, optimized):
    x = np.arange(32).astype(dtype)
    run = run_body(body, x, kb.out(32, dtype), types=(name, name), block=32, optimized=optimized)
    found = kb.explain(run, 6)
    inputs = {step.name for step in tree(found.steps[0]) if step.name.startswith("x[")}
    assert inputs == {"x[7]"}
    assert found.steps[0].value == 7


def test_an_unwritten_element_has_neighbours():
    run = run_body("if (i != 37) y[i] = x[i];  // store", normal(64), (8, 8), grid=2, block=32)
    found = kb.explain(run, (4, 5))
    assert (found.verdict, found.value, found.line, found.thread, found.steps) == (
        "fault",
        None,
        None,
        None,
        (),
    )
    assert [(n.index, n.block[0], n.thread[0]) for n in found.neighbours] == [
        ((4, 4), 1, 4), ((4, 6), 1, 6), ((3, 5), 0, 29), ((5, 5), 1, 13)
    ]  # fmt: skip
    assert {neighbour.line for neighbour in found.neighbours} == {line_of(run, "store")}
    assert "unwritten" in str(found)


def test_an_element_that_was_left_as_it_came():
    y = kb.inout(np.zeros(3, np.float32))
    run = run_body("y[0] = x[0];", np.float32([1, 0, 3]), y, lambda x: x)
    assert [kb.explain(run, index).verdict for index in range(3)] == ["correct", "correct", "logic"]


def test_an_array_that_is_updated_in_place_shows_its_values_from_before():
    x = normal(1)
    run = run_body("y[0] += x[0];", x, kb.inout(np.float32([7])))
    assert {child.name: child.value for child in kb.explain(run, 0).steps[0].children} == {
        "y[0]": 7,
        "x[0]": x[0],
    }


@pytest.mark.parametrize(
    ("body", "ingredient", "steering"),
    [
        ("y[0] = x[(int)x[0]];", "x[5]", ["x[0]"]),
        ("if (i < 3) y[0] = x[i];", "x[2]", []),
        ("if (i < 3) atomicCAS((int*)y, 0, __float_as_int(x[i]));", "x[0]", []),
        ("float v = __shfl_down_sync(~0u, x[i % 8], 3);\nif (i == 1) y[0] = v;", "x[4]", []),
    ],
    ids=["gather", "last store", "failed swaps", "shuffle"],
)
def test_the_slice_holds_just_the_inputs_that_count(body, ingredient, steering):
    run = run_body(body, np.float32([5, 1, 2, 3, 4, 5, 6, 7]), kb.inout(np.zeros(1, np.float32)), block=32)
    history = record_history(run.provenance.value, 0, run.job.outputs[0], (0,), None)
    assert (list(map(str, history.ingredients)), list(map(str, history.steering))) == ([ingredient], steering)


def test_a_record_is_explained_by_its_wrong_member():
    pair = np.dtype([("a", np.int32), ("b", np.float32)])
    body = "y[0].a = 1;\ny[0].b = x[0] + 1;  // wrong"
    run = run_body(
        body, np.float32([2]), kb.out(1, pair), lambda x: np.array([(1, x[0])], pair),
        before="struct Pair { int a; float b; };", types=("float", "Pair"),
    )  # fmt: skip
    found = kb.explain(run, 0)
    assert (found.element, found.value, found.line, found.verdict) == (
        "y[0].b",
        3,
        line_of(run, "wrong"),
        "logic",
    )


@pytest.mark.parametrize("index", [(3, 0), (0, -701), 5, (0, 0, 0), (0.5, 1), "ab", None, (0, slice(2))])
def test_a_bad_index_is_refused(softmax_run, index):
    with pytest.raises(kb.Error, match=r"y has shape \(3, 700\)"):
        kb.explain(softmax_run, index)


def test_a_bad_output_or_run_is_refused(softmax_run):
    with pytest.raises(kb.Error, match="no output 1"):
        kb.explain(softmax_run, (0, 0), 1)
    with pytest.raises(kb.Error, match="takes a Run"):
        kb.explain(softmax_run.kernel, (0, 0))


def test_several_threads_may_explain_at_once(softmax_run):
    def text(column):
        return str(kb.explain(softmax_run, (1, column)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(8))) == list(map(text, range(8)))


def test_an_explanation_does_not_keep_its_run():
    run = run_body("y[0] = x[0];", normal(1), 1)
    found, reference = kb.explain(run, 0), weakref.ref(run)
    del run
    gc.collect()
    assert reference() is None and found.steps[0].children[0].name == "x[0]"


def test_a_float_that_is_made_of_packed_bits_has_its_own_value():
    body = """unsigned pair = x[0];
        float low = __uint_as_float(pair << 16);
        float high = __uint_as_float(pair & 0xffff0000);
        y[0] = low + high;"""
    run = run_body(body, np.array([1.5, -4], ml_dtypes.bfloat16), 1, types=("unsigned", "float"))
    results = {step.result for step in tree(kb.explain(run, 0).steps[0])}
    assert {"low = 1.5", "high = -4", "part of pair = 1.5", "part of pair = -4"} <= results


def test_the_members_of_an_input_have_their_names_and_types():
    x = np.array([(0.5, (3, -7))], [("scale", np.float32), ("codes", np.int16, 2)])
    before = "struct Block { float scale; short codes[2]; };"
    run = run_body("y[0] = x->scale * x->codes[1];", x, 1, before=before, types=("Block", "float"))
    assert {step.result for step in kb.explain(run, 0).steps[0].children} == {
        "x[0].scale = 0.5",
        "x[0].codes[1] = -7",
    }


def test_doubles_that_are_copied_as_vectors_stay_whole():
    kernel = kb.from_cuda("""__global__ void k(const double* x, double* y) {
        alignas(16) double v[2];
        *(double2*)v = ((const double2*)x)[threadIdx.x];
        for (int j = 0; j < 2; j++) v[j] = v[j] * 3 + 1;
        ((double2*)y)[threadIdx.x] = *(const double2*)v;
    }""")
    x = np.arange(64) + 0.25
    told = str(kb.explain(kb.run(kernel, x, kb.out(64, "float64"), grid=1, block=32), 3))
    assert "y[3] = 10.75" in told
    assert "x[3] = 3.25" in told
