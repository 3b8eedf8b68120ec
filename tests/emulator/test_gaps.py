"""Views whose elements do not fill the memory that they span."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kbench as kb
from kbench.core.view import View
from tests.emulator.launching import clean, only_finding


def fused():
    return np.arange(8 * 72, dtype=np.float32).reshape(8, 72)


def run_rows(body, *arrays, parameters="const float* q, float* y", block=32, **options):
    kernel = kb.from_cuda(
        f"__global__ void f({parameters}) {{ int t = threadIdx.x, r = blockIdx.x;\n{body}}}"
    )
    return kb.run(kernel, *arrays, grid=8, block=block, **options)


@pytest.mark.parametrize("optimized", [False, True])
def test_writing_past_the_columns_of_a_slice(optimized):
    def doubled(block):
        body, q = "q[r * 72 + t] = t; // here\n", kb.inout(fused()[:, :24])
        return run_rows(body, q, parameters="float* q", block=block, optimized=optimized)

    finding = only_finding(doubled(32), "out-of-bounds")
    assert "writes q[0, 24], but q has shape (8, 24) and strides (72, 1)" in finding.message
    assert finding.count == 8 * 8
    np.testing.assert_array_equal(*clean(doubled(24)), np.tile(np.arange(24), (8, 1)))


def test_reads_of_gaps_show_in_explain_and_accesses():
    body = "float s = 0; for (int c = 0; c < 32; c++) s += q[r * 72 + c]; // here\ny[r] = s;"
    run = run_rows(body, fused()[:, :24], kb.out(8, "f4"), block=1)
    only_finding(run, "out-of-bounds")
    explanation = kb.explain(run, 3)
    assert explanation.verdict == "fault"
    assert "q[3, 24] (out of bounds)" in str(explanation)
    touched = kb.accesses(run, 3)
    assert list(map(str, touched.strays)) == ["8 reads from q[3, 24] to q[3, 31]"]
    assert str(touched) == "read q[3, 0:24]\nwrote y[3]\nout of bounds: 8 reads from q[3, 24] to q[3, 31]"


def test_a_slice_does_not_reach_its_neighbour_in_the_same_array():
    def rotated(width):
        q, k, v = np.split(fused(), 3, axis=1)
        body = f"if (t < {width}) q[r * 72 + t] = 1; // here\nif (t < 24) k[r * 72 + t] = v[r * 72 + t];"
        return run_rows(body, kb.inout(q), kb.inout(k), v, parameters="float* q, float* k, const float* v")

    message = only_finding(rotated(32), "out-of-bounds").message
    assert "writes q[0, 24]" in message
    assert "That is k[0, 0], but the pointer came from q." in message
    np.testing.assert_array_equal(clean(rotated(24))[1], fused()[:, 48:])


@pytest.mark.parametrize("update", ["scale(P + r * 72, t)", "atomicAdd(P + r * 72 + t, 1)"])
def test_a_function_reaches_only_the_slice_that_it_is_called_with(update):
    def run_with(width):
        kernel = kb.from_cuda(f"""__device__ void set(float* p) {{ *p *= 2; }}
        __device__ void scale(float* row, int t) {{ set(row + t); }}
        __global__ void f(float* q, float* k) {{
            int t = threadIdx.x, r = blockIdx.x;
            if (t < {width}) {update.replace("P", "q")};
            if (t < 24) {update.replace("P", "k")};
        }}""")
        q, k, _ = np.split(fused(), 3, axis=1)
        return kb.run(kernel, kb.inout(q), kb.inout(k), grid=8, block=32)

    clean(run_with(24))
    assert "q[0, 24]" in run_with(32).findings[0].message
    assert run_with(32).findings[0].kind == "out-of-bounds"


@pytest.mark.parametrize("fetch", ["other", "held.p"])
def test_a_function_may_reach_a_slice_whose_pointer_it_finds_in_memory(fetch):
    kernel = kb.from_cuda(f"""__shared__ float* other;
    struct Held {{ float* p; int unused[8]; }};
    __device__ void copy(float* to, const Held& held, int i) {{ to[i] = {fetch}[i]; }}
    __global__ void f(float* q, Held held) {{
        if (!threadIdx.x) {fetch} = held.p;
        __syncthreads();
        copy(q, held, blockIdx.x * 72 + threadIdx.x);
    }}""")
    q, k, _ = np.split(fused(), 3, axis=1)
    run = kb.run(kernel, kb.inout(q), (k, (0,) * 8), grid=8, block=24)
    np.testing.assert_array_equal(*clean(run), k)


def test_a_pointer_that_is_chosen_among_slices_may_reach_each():
    q, k, _ = np.split(fused(), 3, axis=1)
    body = "float* p = t < 24 ? q : k; p[r * 72 + t % 24] *= 2;"
    outputs = clean(run_rows(body, kb.inout(q), kb.inout(k), parameters="float* q, float* k", block=48))
    np.testing.assert_array_equal(np.hstack(outputs), 2 * fused()[:, :48])


def test_a_dense_slice_ends_where_it_does_although_the_whole_array_is_passed():
    x = np.ones(64, np.float32)
    run = run_rows("if (r == 0) y[t] = q[32 + t]; // here\n", x, kb.inout(x[:30]))
    assert "That is q[30], but the pointer came from y." in only_finding(run, "out-of-bounds").message


@pytest.mark.parametrize(
    ("view", "read", "words"),
    [
        (np.s_[0, ::2], "q[1]", "reads the gap next to q[0], but q has shape (36,) and strides (2,)"),
        (np.s_[:, :3], "((const float4*)q)->w", "q has shape (8, 3)"),
        (np.s_[::-1, :24], "q[-72 + 24]", "reads q[1, 24]"),
        (np.s_[:, :], "q[-5]", "reads q[-5], but that is 5 elements before the start of q"),
        (np.s_[:1, :], "q[-8]", "reads q[-8], but that is 8 elements before the start of q"),
    ],
)
def test_how_a_stray_place_is_named(view, read, words):
    run = run_rows(f"y[r] = {read}; // here\n", fused()[view], kb.out(8, "f4"), block=1)
    assert words in only_finding(run, "out-of-bounds").message


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), max_size=3), st.sampled_from("124"))
def test_a_view_holds_the_bytes_that_numpy_writes_through_it(axes, size):
    dtype = np.dtype(f"u{size}")
    view = View("x", 0, 512, dtype, tuple(n for n, _ in axes), tuple(s * dtype.itemsize for _, s in axes))
    memory = np.zeros(1024, np.uint8)
    view.of(memory)[...] = np.iinfo(dtype).max
    held = view.holds(np.arange(1024))
    assert held[memory != 0].all()
    ordered = sorted((abs(stride), extent) for extent, stride in axes if stride and extent > 1)
    if all(s > sum(a * (n - 1) for a, n in ordered[:i]) for i, (s, _) in enumerate(ordered)):
        np.testing.assert_array_equal(held, memory != 0)
