import struct
from dataclasses import replace

import numpy as np
import pytest

import kbench as kb
from kbench.capturing.device import BadAccess, device
from kbench.capturing.memory import host_bytes
from kbench.core.findings import Hint
from tests.capturing.host import download, empty, launcher, pointer, upload

X = np.arange(1, 33, dtype=np.float32)
SCALE = """__global__ void scale(const float* x, float* y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i];
}"""


@pytest.fixture(scope="module")
def scale():
    return launcher(SCALE)


@pytest.mark.parametrize("given", [lambda tensor: tensor, pointer], ids=["tensors", "raw"])
def test_results_pass_from_launch_to_launch(scale, given):
    with kb.capture() as program:
        x, y, z = upload(X), empty(32), empty(32)
        scale(given(x), given(y), 2.0, 32)
        scale(given(y), given(z), 3.0, 32)
    program.assert_ok()
    assert np.array_equal(download(z), 6 * X)
    assert [(part.name, part.output[1]) for run in program.runs for part in run.comparisons] == [
        ("y", 4),
        ("y", 12),
    ]
    assert kb.explain(program.runs[1], 1).line == 3
    edited = kb.rerun(program.runs[1], source=SCALE.replace("a * x", "a + x"))
    assert edited.ok and np.array_equal(edited.outputs[0], 2 * X + 3)


def test_what_one_launch_leaves_unwritten_is_one_finding_at_the_launch_that_reads_it(scale):
    with kb.capture() as program:
        x, y, z = upload(X), empty(32), empty(32)
        scale(x, y, 2.0, 31)
        scale(y, z, 1.0, 31)
        assert program.ok
        scale(y, z, 1.0, 32)
        scale(y, x, 1.0, 32)
        scale(z, x, 1.0, 32)
    [finding] = program.findings
    assert (finding.kind, finding.line, finding.launch) == ("uninitialized", 3, 2)
    assert "x[31]" in finding.message and "cudaMalloc at" in finding.message and "host.py:" in finding.message
    assert [len(run.findings) for run in program.runs] == [0, 0, 1, 0, 0]


def test_copies_carry_what_is_unset_and_the_host_may_set_it_unseen(scale):
    with kb.capture() as program:
        x, y, z = empty(32), empty(32), empty(32)
        host_bytes(x.address, 31 * 4)[:] = X[:31].view(np.uint8)
        device().copy(y.address, x.address, 32 * 4, "cudaMemcpy")
        scale(y, z, 1.0, 31)
        assert program.ok
        scale(y, z, 1.0, 32)
    assert [finding.kind for finding in program.findings] == ["uninitialized"]


def test_a_library_op_that_sums_unwritten_elements_is_a_finding_of_their_launch(scale):
    with kb.capture() as program:
        y, total = empty(32), empty(1)
        scale(upload(X), y, 2.0, 30)
        host_bytes(total.address, 4).view(np.float32)[0] = download(y).sum()
        device().note("aten.sum", [total], [y])
    [finding] = program.runs[0].findings
    assert (finding.kind, finding.file) == ("uninitialized", __file__) and "[30]" in finding.message


def test_padding_that_spoils_only_some_sums_is_a_finding_once_those_are_used(scale):
    with kb.capture() as program:
        y, sums = empty(32), empty(4)
        scale(upload(X), y, 2.0, 16)
        host_bytes(sums.address, 16).view(np.float32)[:] = download(y).reshape(4, 8).sum(1)
        device().note("aten.sum", [sums], [y])
        scale(sums, empty(4), 2.0, 2)
        assert program.ok and "some results of aten.sum" in program.hints[0].message
        scale(sums, empty(4), 2.0, 3)
    [finding] = program.findings
    assert "x[2]" in finding.message and "by way of aten.sum" in finding.message


@pytest.mark.parametrize(("name", "changed"), [("aten.add_", 32), ("aten.index_put_", 31)])
def test_an_integer_op_in_place_does_not_set_what_nothing_wrote(scale, name, changed):
    with kb.capture() as program:
        y = empty(32, np.int32)
        device().fill(y.address, 0, 31 * 4, "cudaMemset")
        host_bytes(y.address, changed * 4).view(np.int32)[:] += 1
        device().note(name, [y], [y])
        scale(pointer(y), empty(32), 2.0, 31)
        assert program.ok
        scale(pointer(y), empty(32), 2.0, 32)
    assert [finding.kind for finding in program.findings] == ["uninitialized"]


def test_a_nan_that_is_stored_on_purpose_is_a_hint_and_an_output_full_of_nan_excuses_none():
    mark = launcher("""__global__ void mark(float* y, float value, int how) {
        if (how == 0) y[threadIdx.x] = threadIdx.x % 2 ? NAN : 1;
        if (how == 1) y[threadIdx.x] = value;
        if (how == 2) y[threadIdx.x] += 1;
        if (how == 3) y[threadIdx.x] = powf(value, 0.5f);
    }""")
    with kb.capture() as program:
        mark(y := empty(32), 1.0, 0)
        mark(y, float("nan"), 1)
        mark(y, 1.0, 2)
        mark(upload(np.full(32, np.nan, np.float32)), 1.0, 1, block=8)
        assert program.ok and program.hints[0].line == 2
        mark(y, -1.0, 3)
    assert [(finding.kind, finding.line) for finding in program.findings] == [("nonfinite", 5)]


def test_a_fault_that_recurs_is_one_finding_and_no_later_launch_passes(scale):
    with kb.capture() as program:
        for factor in (1.0, 2.0, 3.0):
            scale(upload(X), empty(31), factor, 32)
    assert [(finding.kind, finding.launch) for finding in program.findings] == [("out-of-bounds", 0)]
    assert not any(run.ok for run in program.runs) and "as launch 0" in str(program.runs[2])


def test_a_nan_is_found_where_it_is_made_and_not_downstream(scale):
    root = launcher("__global__ void root(float* x) {\nx[threadIdx.x] = sqrtf(x[threadIdx.x] - 2);\n}")
    with kb.capture() as program:
        x, y = upload(X), empty(32)
        root(x)
        scale(x, y, 1.0, 32)
    assert [(each.kind, each.line, each.launch) for each in program.findings] == [("nonfinite", 2, 0)]


def test_freed_memory_is_out_of_bounds(scale):
    with kb.capture() as program:
        x, y = upload(X), empty(32)
        device().free(x.address)
        scale(pointer(x), y, 1.0, 32)
        with pytest.raises(BadAccess, match="freed before"):
            device().free(x.address)
        with pytest.raises(BadAccess, match="4 lie past the end of the 128"):
            device().fill(y.address, 0, 132, "cudaMemset")
    assert [finding.kind for finding in program.findings] == ["out-of-bounds"] * 3
    assert "x[0] after it was freed" in program.findings[0].message


def test_an_inner_pointer_may_reach_its_whole_allocation_and_leaving_a_slice_is_a_hint(scale):
    shift = launcher(
        "__global__ void shift(const float* x, float* y) { y[threadIdx.x] = (x - 4)[threadIdx.x]; }"
    )
    with kb.capture() as program:
        x, y = upload(X), empty(32)
        shift(pointer(x, 4), y)
        assert np.array_equal(download(y), X) and not program.hints
        scale(x, replace(y, shape=(24,)), 2.0, 32)
    assert program.ok and np.array_equal(download(y), 2 * X)
    assert "leaves its tensor" in program.hints[0].message


def test_pointers_in_structs_in_tables_and_written_by_kernels_are_followed():
    source = """struct Rows { int n; float* first; };
    __global__ void fill(float** table, Rows rows) { table[threadIdx.x] = rows.first + threadIdx.x * rows.n; }
    __global__ void bump(float** table) { table[blockIdx.x][threadIdx.x] += blockIdx.x; }"""
    with kb.capture() as program:
        x, table = upload(X), empty(2, np.uint64)
        launcher(source, "fill")(pointer(table), struct.pack("iQ", 16, x.address), block=2)
        assert download(table).tolist() == [x.address, x.address + 64]
        launcher(source, "bump")(pointer(table), grid=2, block=16)
        assert program.ok and np.array_equal(download(x), X + (X > 16))
        launcher(source, "bump")(pointer(table), grid=2, block=32)
    assert "table[0][32]" in program.findings[0].message


def test_variables_persist_between_launches():
    count = launcher("__device__ int calls = 5; __global__ void count(int* y) { *y = ++calls; }")
    with kb.capture() as program:
        y = empty(1, np.int32)
        for _ in range(3):
            count(y, block=1)
    assert program.ok and download(y) == 8 and kb.rerun(program.runs[2]).outputs[0] == 8


def test_a_launch_with_the_same_bytes_is_not_run_again(scale, monkeypatch):
    with kb.capture() as program:
        x = upload(X)
        scale(x, empty(32), 7.0, 32)
        monkeypatch.delattr("kbench.capturing.emulating.emulate")
        scale(x, y := empty(32), 7.0, 32)
    assert np.array_equal(download(y), 7 * X) and program.runs[1].job.launches[0].number == 1


def test_old_runs_lose_their_arrays_and_the_faulty_one_keeps_them(scale):
    with kb.capture(memory=2000) as program:
        scale(upload(X), empty(31), 1.0, 32)
        for factor in range(20):
            scale(upload(X), empty(32), float(factor), 32)
    assert len(program.runs) == 21 and kb.explain(program.runs[0], 0).value == 1
    assert kb.explain(program.runs[-1], 0).value == 19
    with pytest.raises(kb.Error, match="launches=1"):
        kb.explain(program.runs[1], 0)


def test_filters_choose_launches_and_the_rest_are_named(scale):
    with kb.capture(kernels="sc*", launches=[1]) as program:
        x, y = upload(X), empty(32)
        for factor in (2.0, 3.0):
            scale(x, y, factor, 32)
    assert [run.outputs[0][0] for run in program.runs] == [3] and "1 launch that" in program.unchecked[0]


def test_a_hang_or_the_end_of_the_budget_stops_the_program():
    spin = launcher("__global__ void spin(int* y, int n) { for (int i = 0; i < n; i++) *y += 1; }")
    with kb.capture(budget=1000) as hung, pytest.raises(kb.Error, match="did not finish"):
        spin(upload(np.zeros(1, np.int32)), 10**9, block=1)
    with kb.capture(seconds=0.1, budget=10**12) as slow, pytest.raises(kb.Error, match="--seconds"):
        spin(upload(np.zeros(1, np.int32)), 10**9, block=1)
    assert hung.findings[0].kind == "hang" and not slow.ok and "launch 0 of spin" in slow.error


def test_hints_past_the_first_hundred_are_counted():
    with kb.capture() as program:
        for line in [*range(1, 104), 103]:
            device().hint(Hint("look here.", "kernel.cu", line))
    assert len(program.hints) == 101 and "leaves out 3 more hints" in program.hints[-1].message


@pytest.mark.parametrize(("name", "is_named"), [("aten.mul", True), ("aten.add", False)])
def test_an_integer_op_that_loses_unset_elements_is_named(name, is_named):
    with kb.capture() as program:
        device().note(name, [empty(4, np.int32)], [empty(4, np.int32)])
    assert [f"the results of {name}" in each for each in program.unchecked] == [True] * is_named


def test_a_rerun_has_the_outputs_that_only_a_table_or_a_variable_points_to():
    source = """__device__ float* kept;
    __global__ void k(float** table) { table[1][threadIdx.x] = 1; kept[threadIdx.x] = 2; }"""
    launch = launcher(source)
    with kb.capture() as program:
        x, y, z = empty(32), empty(32), empty(32)
        device().variable(launch.module, "kept").data.view(np.uint64)[0] = z.address
        launch(pointer(upload(np.array([x.address, y.address], np.uint64))))
    (run,) = program.runs
    again = kb.rerun(kb.rerun(run, source=source.replace("= 1", "= 3")))
    assert [each[0] for each in run.outputs] == [2, 1] and [each[0] for each in again.outputs] == [2, 3]
    assert again.ok and not again.hints and kb.compare(run, kb.rerun(run)).ok
    assert not kb.rerun(again, expected=run.outputs).ok
