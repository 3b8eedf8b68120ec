import itertools

import numpy as np
import pytest

import kbench as kb
from kbench.capturing import stream_work
from kbench.capturing.calls import Tensor
from kbench.capturing.device import device
from tests.capturing.host import empty, launcher, pointer, upload

SOURCE = """__global__ void fill(float* y, int first, int step, float value) {
    y[first + step * threadIdx.x] = value;
}
__global__ void twice(const float* x, float* y) {
    y[threadIdx.x] = 2 * x[threadIdx.x + 3];
}
__global__ void count(float* y) {
    atomicAdd(y + 5, 1.0f);
}"""
handles = itertools.count(1 << 50)
streams = device().streams


@pytest.fixture(scope="module")
def kernels():
    return [launcher(SOURCE, name) for name in ("fill", "twice", "count")]


def new_stream(is_blocking=False):
    streams.create(handle := next(handles), is_blocking)
    return handle


def zeros():
    tensor = upload(np.zeros(128, np.float32))
    streams.synchronize()
    return tensor


def produce_and_consume(kernels, first, second, between=lambda: None):
    fill, twice, _ = kernels
    with kb.capture() as program:
        x, y = zeros(), empty(32)
        fill(pointer(x), 0, 1, 1.0, stream=first)
        between()
        twice(pointer(x), pointer(y), stream=second)
    return program


def test_a_race_names_both_launches_their_lines_and_the_element(kernels):
    program = produce_and_consume(kernels, new_stream(), new_stream())
    (finding,) = program.findings
    assert (finding.kind, finding.file, finding.line, finding.launch) == ("race", "kernel.cu", 5, 1)
    assert program.runs[1].findings == (finding,)
    for part in (
        "launch 1 of twice at ",
        "reads x[3] at kernel.cu:5",
        "launch 0 of fill",
        "it at kernel.cu:2",
    ):
        assert part in finding.message
    assert {run.job.launches[0].origin for run in program.runs} <= set(finding.related)


def test_what_orders_two_streams_and_what_does_not(kernels):
    one, two, third, blocking, also_blocking = (
        new_stream(kind) for kind in (False, False, False, True, True)
    )
    event, other_event, early = next(handles), next(handles), next(handles)
    streams.record(early, one)

    def races(first, second, *steps):
        return not produce_and_consume(kernels, first, second, lambda: [f(*args) for f, *args in steps]).ok

    record, wait = (streams.record, event, one), (streams.wait, two, event)
    assert not races(one, one)
    assert not races(one, two, record, wait)
    assert not races(one, two, record, (streams.synchronize_event, event))
    assert not races(one, two, (streams.synchronize, one))
    assert not races(one, two, (streams.synchronize,))
    by_third = (streams.wait, third, event), (streams.record, other_event, third)
    assert not races(one, two, record, *by_third, (streams.wait, two, other_event))
    assert not races(0, blocking)
    assert not races(blocking, 0)
    assert not races(blocking, also_blocking, (streams.record, event, 0))
    assert races(blocking, also_blocking)
    assert races(0, two)
    assert races(one, 0)
    assert races(one, two, (streams.synchronize, two), (streams.synchronize, 0))
    assert races(one, two, (streams.wait, two, early))
    assert races(one, two, wait, record)


def test_sharing_a_buffer_is_no_race_by_itself(kernels):
    fill, twice, count = kernels
    one, two = new_stream(), new_stream()
    with kb.capture() as program:
        halves, interleaved, read, counter, host = (
            zeros(),
            zeros(),
            zeros(),
            zeros(),
            np.zeros(32, np.float32),
        )
        for place, stream in enumerate((one, two)):
            fill(halves, 32 * place, 1, 1.0, stream=stream)
            device().copy(host.ctypes.data, halves.address + 128 * place, 128, "copy", stream=stream)
            fill(interleaved, place, 2, 1.0, stream=stream)
            every_other = Tensor(interleaved.address + 4 * place, interleaved.dtype, (64,), (8,))
            device().note("aten.neg_", [every_other], [every_other], stream=stream)
            twice(read, empty(32), stream=stream)
            count(counter, stream=stream)
    program.assert_ok()
    assert not program.unchecked


def test_copies_and_atomics_take_part(kernels):
    _, _, count = kernels
    one, two = new_stream(), new_stream()
    with kb.capture() as program:
        x, y, host = zeros(), zeros(), np.zeros(128, np.float32)
        count(x, stream=one)
        device().copy(host.ctypes.data, x.address, 512, "cudaMemcpyAsync", stream=two)
        device().fill(y.address, 0, 16, "cudaMemsetAsync", stream=one)
        device().copy(y.address + 8, host.ctypes.data, 16, "cudaMemcpyAsync", stream=two)
    with_kernel, without = program.findings
    assert with_kernel.file == __file__ and with_kernel.launch == 0
    assert (
        "reads y[5]" in with_kernel.message and "atomically updates it at kernel.cu:8" in with_kernel.message
    )
    assert "writes byte 8 of the memory from cudaMalloc" in without.message


def test_one_missing_wait_is_one_finding(kernels):
    fill, twice, count = kernels
    one, two = new_stream(), new_stream()
    with kb.capture() as program:
        x = zeros()
        for step in range(3):
            fill(x, 0, 1, float(step), stream=one)
            twice(x, empty(32), stream=two)
        count(x, stream=two)
    assert len(program.findings) == 1


def test_footprints_are_found_only_when_needed_and_once_for_repeats(kernels, monkeypatch):
    fill, twice, _ = kernels
    replays, find = [], stream_work.find_touches
    monkeypatch.setattr(
        stream_work, "find_touches", lambda job, **more: replays.append(job) or find(job, **more)
    )
    one, two = new_stream(), new_stream()
    with kb.capture():
        x = zeros()
        fill(x, 0, 1, 77.0, stream=one)
        twice(x, empty(32), stream=one)
        assert not replays
        for _ in range(20):
            fill(x, 64, 1, 0.0, stream=two)
    assert len(replays) == 3


def test_work_that_was_forgotten_is_named_as_not_checked():
    one, two = new_stream(), new_stream()
    with kb.capture() as program:
        x = zeros()
        for place in [0] + [1] * 300:
            device().fill(x.address + place, 0, 1, "memset", stream=one)
        device().fill(x.address, 0, 1, "memset", stream=two)
    assert "whether two streams race" in program.unchecked[0]


VARIABLES = """namespace app { __device__ int g; }
__device__ int slots[8], total, *made;
__constant__ int factors[4];
__global__ void use(int* y, int how, int v) {
    if (how == 0) app::g = v;
    if (how == 1) *y = app::g;
    if (how == 2) slots[v] = v;
    if (how == 3) atomicAdd(&total, v);
    if (how == 4) *y = factors[v];
    if (how == 5) delete new int(v);
    if (how == 6) made = new int;
    if (how == 7) *made = v;
}"""


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ((0, 1), (0, 2), "writes app::g at kernel.cu:5"),
        ((1, 0), (0, 2), "reads it at kernel.cu:6"),
        ((2, 3), (2, 3), "writes byte 12 of slots"),
        ((7, 1), (7, 2), "writes memory from a kernel's `malloc`"),
        *[((how, 1), (how, 2), None) for how in (1, 2, 3, 4, 5)],
    ],
)
def test_launches_race_on_the_variables_of_their_module(first, second, words):
    use, one, two = launcher(VARIABLES), new_stream(), new_stream()
    for is_ordered in (False, True):
        with kb.capture() as program:
            use(empty(1), 6, 0, block=1)
            streams.synchronize()
            use(empty(1), *first, block=1, stream=one)
            use(empty(1), *second, block=1, stream=one if is_ordered else two)
        assert [words in each.message for each in program.findings] == [True] * (
            bool(words) and not is_ordered
        )
        assert not program.unchecked


@pytest.mark.parametrize("index", [0, 1])
def test_a_copy_races_with_a_launch_that_read_that_part_of_a_constant(index):
    use = launcher(VARIABLES + f"// A module of its own: {index}")
    with kb.capture() as program:
        use(empty(1), 4, index, block=1, stream=new_stream())
        factors = device().variable(use.module, "factors")
        device().fill(factors.address, 1, 4, "cudaMemcpyToSymbolAsync", stream=new_stream())
    assert ["byte 0 of factors" in each.message for each in program.findings] == [True] * (index == 0)
