"""Tests that patch CuPy for good. test_python_libraries.py runs them in a process of their own."""

from pathlib import Path

import cupy as cp
import numpy as np
import pytest
from cupyx import jit

import kbench as kb

X = np.arange(1, 41, dtype=np.float32)
TWO = np.float32(2)
SOURCE = """
__constant__ float weights[2];
__device__ int calls;
template <class T> __global__ void scale(const T* x, T* y, T a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i];  // scaling
}
extern "C" __global__ void weigh(float* y) { y[threadIdx.x] = weights[threadIdx.x]; atomicAdd(&calls, 1); }
extern "C" __global__ void report(int* y) { *y = calls; }
"""
module = cp.RawModule(code=SOURCE, name_expressions=["scale<float>"])
shift = cp.ElementwiseKernel(
    "raw T x",
    "T y",
    "y = x[i + 1]",  # shifting
    "cupy_shift",
)


def line_of(comment):
    lines = Path(__file__).read_text().split("\n")
    return next(number for number, line in enumerate(lines, 1) if line.endswith(comment))


def scale(x, y, n, a=TWO):
    module.get_function("scale<float>")((1,), (64,), (x, y, a, np.int32(n)))


def only_finding(program):
    (finding,) = program.findings
    assert finding.file == __file__
    return finding


def test_a_capture_that_does_not_use_cupy_leaves_it_as_it_was():
    """It must come first, since the stand-in stays once it has been used."""
    with kb.capture():
        assert cp.cuda.is_available()
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError):
        cp.empty(1)


def test_a_correct_program_gives_numpys_values_and_lists_only_its_own_kernels(tmp_path):
    squares = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")
    with kb.capture() as program:
        x, y = cp.asarray(X), cp.empty(40, cp.float32)
        scale(x, y, 40)
        total = squares(y + x)
    program.assert_ok()
    assert float(total) == ((3 * X) ** 2).sum()
    assert [run.kernel.name for run in program.runs] == ["scale<float>", "squares"]
    assert "cupy.add" in str(kb.explain(program.runs[1], ()))
    kb.save(program.runs[1], tmp_path / "squares.kbench")
    assert kb.rerun(kb.load(tmp_path / "squares.kbench")).outputs[0] == float(total)
    edited = kb.rerun(program.runs[0], source=program.runs[0].kernel.source.replace("a * x", "a + x"))
    np.testing.assert_array_equal(edited.outputs[0], X + 2)


def test_the_kernels_of_a_module_share_its_variables():
    with kb.capture() as program:
        cp.ndarray(2, cp.float32, module.get_global("weights")).set(X[:2])
        y, calls = cp.empty(2, cp.float32), cp.empty(1, cp.int32)
        module.get_function("weigh")((1,), (2,), (y,))
        module.get_function("report")((1,), (1,), (calls,))
    program.assert_ok()
    assert (y.get().tolist(), calls.item()) == ([1, 2], 2)


def test_no_pool_hides_an_overrun_and_one_fault_is_one_finding():
    with kb.capture() as program, cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
        x, y = cp.asarray(X), cp.empty(41, cp.float32)
        scale(x, y, 41)
        scale(y + y, cp.empty_like(y), 41)
    finding = only_finding(program)
    assert (finding.kind, finding.line) == ("out-of-bounds", line_of("// scaling"))
    assert "x[40], but x has shape (40,)" in finding.message


def test_an_elementwise_kernel_is_blamed_on_its_operation_even_if_named_like_cupys():
    with kb.capture() as program:
        shift(cp.asarray(X), size=40)
    finding = only_finding(program)
    assert (finding.kind, finding.line) == ("out-of-bounds", line_of("# shifting"))
    assert "x[40]" in finding.message


def test_a_reduction_is_blamed_on_the_expression_at_fault():
    weighed = cp.ReductionKernel(
        "T x, raw T w",
        "T y",
        "x * w[_j + 1]",  # weighing
        "a + b",
        "y = a",
        "0",
    )
    with kb.capture() as program:
        weighed(cp.asarray(X), cp.asarray(X))
    assert only_finding(program).line == line_of("# weighing")


def test_a_jit_kernel_is_blamed_on_its_python():
    @jit.rawkernel()
    def ones(y):
        i = jit.threadIdx.x
        y[i] = 1  # storing

    with kb.capture() as program:
        ones[1, 5](cp.empty(4, cp.float32))
    assert only_finding(program).line == line_of("# storing")


def test_a_stale_pointer_is_found():
    with kb.capture() as program:
        address = cp.asarray(X).data.ptr
        scale(np.uint64(address), cp.empty(40, cp.float32), 40)
    assert "freed" in only_finding(program).message


def test_uninitialised_padding_may_pass_through_cupys_kernels_until_it_is_used():
    with kb.capture() as program:
        x, y = cp.asarray(X), cp.empty(48, cp.float32)
        scale(x, y, 40)
        doubled = y + y
        scale(doubled, x, 40)
        assert program.ok
        scale(doubled, y, 48)
    assert only_finding(program).kind == "uninitialized"
    with kb.capture() as program:
        y = cp.empty(48, cp.float32)
        scale(x, y, 40)
        y.sum()  # summing
    finding = only_finding(program)
    assert (finding.kind, finding.line) == ("uninitialized", line_of("# summing"))


def test_streams_race_unless_an_event_orders_them():
    def program(waits):
        with kb.capture() as captured:
            one, two, y = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(), cp.empty(40, cp.float32)
            with one:
                scale(cp.asarray(X), y, 40)
                event = one.record()
            with two:
                cp.asarray(X)
                if waits:
                    two.wait_event(event)
                y + y
        return captured

    program(True).assert_ok()
    assert "cupy.add" in only_finding(program(False)).message


def test_arguments_that_cupy_does_not_convert_get_a_hint_and_missing_ones_an_error():
    with kb.capture() as program:
        scale(cp.asarray(X.astype(np.float64)), cp.empty(40, cp.float32), 40, 2.0)
        with pytest.raises(kb.Error, match="takes 1 argument"):
            module.get_function("report")((1,), (1,), ())
    (hint,) = program.hints
    assert "make that float32" in hint.message and "the kernel gets 0: pass np.float32(2.0)" in hint.message


def test_products_sorts_and_random_numbers_are_done_on_the_host():
    with kb.capture() as program:
        a = cp.random.default_rng(0).standard_normal((2, 3, 4), cp.float32)
        b = cp.random.RandomState(0).standard_normal((2, 4, 6), cp.float32)
        for left, right in ((a, b), (b[0].T, a[0].T), (a, b[:1])):
            np.testing.assert_allclose((left @ right).get(), left.get() @ right.get().astype(float), 1e-4)
        for dtype in (np.float16, np.float64, np.complex64, np.complex128):
            matrix = X[:6].reshape(2, 3).astype(dtype)
            np.testing.assert_array_equal((cp.asarray(matrix) @ cp.asarray(matrix[0])).get(), [14, 32])
        np.testing.assert_array_equal(cp.sort(b).get(), np.sort(b.get()))
        assert 0.5 < b.get().std() < 1.5
    program.assert_ok()


@pytest.mark.skipif("descending" not in cp.sort.__doc__, reason="needs CuPy 14.3")
def test_a_descending_sort_keeps_ties_in_order_and_nan_last():
    with kb.capture():
        floats, integers = cp.asarray([1, np.nan, 3, 1]), cp.asarray(np.uint8([0, 2, 0, 1]))
        np.testing.assert_array_equal(cp.sort(floats, descending=True).get(), [3, 1, 1, np.nan])
        assert cp.argsort(integers, descending=True).get().tolist() == [1, 3, 0, 2]


def test_other_libraries_are_refused_by_name():
    with kb.capture() as program, pytest.raises(kb.UnsupportedError):
        cp.fft.fft(cp.asarray(X.astype(np.complex64)))  # transforming
    assert f":{line_of('# transforming')}: kbench cannot run cuFFT" in program.error


def test_a_texture_object_filters_its_array():
    from cupy.cuda import runtime, texture

    source = """extern "C" __global__ void blur(cudaTextureObject_t image, float* y) {
        y[threadIdx.x] = tex2D<float>(image, threadIdx.x + 1.0f, 1.0f);
    }"""
    with kb.capture() as program:
        channels = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
        array = texture.CUDAarray(channels, 8, 5)
        array.copy_from(X.reshape(5, 8))
        resource = texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array)
        options = texture.TextureDescriptor((runtime.cudaAddressModeClamp,) * 2, runtime.cudaFilterModeLinear)
        y = cp.empty(7, np.float32)
        cp.RawKernel(source, "blur")((1,), (7,), (texture.TextureObject(resource, options), y))
        np.testing.assert_array_equal(y.get(), (X[:7] + X[1:8] + X[8:15] + X[9:16]) / 4)
    program.assert_ok()
    assert "4 elements of image.texels[3:13]" in str(kb.explain(program.runs[0], 3))


def test_the_heap_lasts_from_launch_to_launch(tmp_path):
    heap = cp.RawModule(
        code="""struct Node { const float* source; float value, unset; };
        extern "C" __global__ void make(size_t* nodes, const float* x) {
            Node* node = (Node*)(nodes[threadIdx.x] = (size_t)malloc(1 << 20));
            node->source = x + threadIdx.x;
            node->value = threadIdx.x;
        }
        extern "C" __global__ void use(size_t* nodes, float* y, int all) {
            Node* node = (Node*)nodes[threadIdx.x];
            y[threadIdx.x] = *node->source + node->value + (all ? node->unset : 0);  // summing
        }"""
    )
    with kb.capture() as program:
        cp.cuda.runtime.deviceSetLimit(cp.cuda.runtime.cudaLimitMallocHeapSize, 10 << 20)
        nodes, x, y = cp.empty(10, np.uint64), cp.asarray(X), cp.empty(10, np.float32)
        heap.get_function("make")((1,), (10,), (nodes, x))
        heap.get_function("use")((1,), (10,), (nodes, y, np.int32(0)))
        np.testing.assert_array_equal(y.get(), X[:10] + np.arange(10))
        heap.get_function("use")((1,), (10,), (nodes, y, np.int32(1)))
    assert [(f.kind, f.line, f.launch) for f in program.findings] == [
        ("uninitialized", line_of("// summing"), 2)
    ]
    kb.save(program, tmp_path / "heap.kbench")
    assert kb.rerun(kb.load(tmp_path / "heap.kbench").runs[1]).ok
