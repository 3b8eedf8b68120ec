"""What findings, histories and hints say of a kernel that works through tensor copies."""

import numpy as np
import pytest

import kbench as kb

SOURCE = r"""#include <cuda.h>
#define SHARED(p) "r"((unsigned)__cvta_generic_to_shared(p))
__global__ void flip(const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap y) {
    __shared__ alignas(1024) float in[16][32];
    __shared__ alignas(128) float out[16][32];
    __shared__ unsigned long long bar;
    int t = threadIdx.x, row = blockIdx.x * 16, done = 0;
    if (t == 5) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: SHARED(&bar));
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 2048;" :: SHARED(&bar));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {0, %2}], [%3];" :: SHARED(in), "l"(&x), "r"(row), SHARED(&bar));
    }
    __syncthreads();
    while (!done) asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                               " selp.b32 %0, 1, 0, p; }" : "=r"(done) : SHARED(&bar) : "memory");
    for (int r = 0; r < 16; r++) out[r][t] = in[r][(31 - t) ^ r % 8 * 4] + 1;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (t == 7) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];"
                     :: "l"(&y), "r"(row), SHARED(out));
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
    }
}"""
LOAD, STORE = 11, 21
X = np.arange(1, 20 * 28 + 1, dtype=np.float32).reshape(20, 28)


def flip(source=SOURCE, y=None, box=(16, 32), **options):
    x = kb.tensor_map(X, box, swizzle=128, **options)
    y = kb.tensor_map(y or kb.out((20, 32), np.float32), (16, 32))
    return kb.run(kb.from_cuda(source), x, y, grid=2, block=32)


@pytest.fixture(scope="module")
def run():
    return flip()


def test_the_issuing_thread_is_the_writer_and_wastes_nothing(run):
    run.assert_ok()
    np.testing.assert_array_equal(run.outputs[0], np.pad(X, ((0, 0), (0, 4)))[:, ::-1] + 1)
    writers = kb.writers(run)
    assert (writers.thread == 7).all() and (writers.line == STORE).all()
    np.testing.assert_array_equal(writers.block[:, 0], np.arange(20) // 16)
    assert not run.hints


def test_a_history_goes_through_the_swizzle_and_nothing_else(run):
    steps = kb.explain(run, (19, 6)).steps
    assert [step.name for step in steps] == ["y[19, 6]", "out[3][6]", "in[3][21]", "x[19, 25]"]
    reasons = [
        child.name for reason in steps[-1].why if reason.kind == "address" for child in reason.children
    ]
    assert "row" in reasons and not any("byte" in name for name in reasons)


def test_a_history_says_what_was_filled_in():
    run = flip(fill="nan")
    assert f"what the copy on line {LOAD} fills in" in run.findings[0].message
    assert kb.explain(run, (3, 1)).steps[-1].result == "nan (filled in, outside the tensor)"


def test_a_box_that_is_larger_than_its_buffer():
    finding = flip(box=(17, 32)).findings[0]
    assert (finding.kind, finding.line) == ("out-of-bounds", LOAD)
    assert "box does not fit" in finding.message


def test_a_store_spills_over_a_row_that_ends_within_16_bytes():
    (finding,) = flip(y=kb.inout(np.zeros((20, 32), np.float32)[:, :30])).findings
    assert (finding.kind, finding.line) == ("out-of-bounds", STORE)
    assert "next multiple of 16 bytes" in finding.message


def test_a_map_that_is_no_grid_constant():
    finding = flip(SOURCE.replace("const __grid_constant__ CUtensorMap x", "CUtensorMap x")).findings[0]
    assert (finding.kind, finding.line) == ("crash", LOAD)
    assert "__grid_constant__" in finding.message


def test_triton_builds_a_map_that_overruns_its_array():
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.jit
    def copy(x, y, rows):
        source = tl.make_tensor_descriptor(x, [rows, 28], [28, 1], [32, 32])
        tl.make_tensor_descriptor(y, [20, 28], [28, 1], [32, 32]).store([0, 0], source.load([0, 0]))

    run = kb.run(kb.from_triton(copy), X, kb.out(X.shape, X.dtype), 20, grid=1, reference=lambda x, _: x)
    run.assert_ok()
    (finding,) = kb.run(kb.from_triton(copy), X, kb.out(X.shape, X.dtype), 21, grid=1).findings
    assert "x[20, 0]" in finding.message and "whose shape and strides reach beyond x" in finding.message
