"""Matrix loads, asynchronous copies and mbarriers as CUDA's headers use them, and their faults."""

import numpy as np
import pytest

import kbench as kb

RANDOM = np.random.default_rng(0)

WMMA = """
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void multiply(const half* a, const half* b, float* c, int shift) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    for (int k = 0; k < 32; k += 16) {
        load_matrix_sync(left, a + k + shift, 32);
        load_matrix_sync(right, b + 16 * k, 16);
        mma_sync(sum, left, right, sum);
    }
    __shared__ __align__(32) float tile[256];
    store_matrix_sync(tile, sum, 16, mem_col_major);
    for (int i = threadIdx.x; i < 256; i += 32) c[i] = tile[i % 16 * 16 + i / 16];
}
"""

COPY = """
__global__ void reverse(const char* in, char* out, int claimed, int waits) {
    __shared__ __align__(16) char tile[512];
    int start = 16 * threadIdx.x, wanted = max(0, min(16, claimed - start));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((unsigned)__cvta_generic_to_shared(tile + start)), "l"(in + start), "r"(wanted));
    asm volatile("cp.async.commit_group;");
    if (waits) asm volatile("cp.async.wait_group 0;");
    __syncthreads();
    for (int i = threadIdx.x; i < 512; i += 32) out[i] = tile[511 - i];
}
"""

PIPELINE = """
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;

__global__ void staged(const float* in, float* out, int tiles) {
    __shared__ __align__(16) float stages[2][64];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    for (int used = 0, fetched = 0; used < tiles; ++used) {
        for (; fetched < tiles && fetched < used + 2; ++fetched) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[fetched % 2], in + 64 * fetched, sizeof(stages[0]), pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        out[64 * used + threadIdx.x] = stages[used % 2][63 - threadIdx.x];
        pipeline.consumer_release();
    }
}

__global__ void handed_over(const float* in, float* out, int tiles, int waits) {
    __shared__ float tile[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    for (int t = 0; t < tiles; ++t) {
        tile[threadIdx.x] = in[64 * t + threadIdx.x];
        auto token = barrier.arrive();
        if (waits) barrier.wait(cuda::std::move(token));
        out[64 * t + threadIdx.x] = tile[63 - threadIdx.x];
        if (!waits) barrier.wait(cuda::std::move(token));
        barrier.arrive_and_wait();
    }
}
"""


def kinds(run):
    return [finding.kind for finding in run.findings]


def multiply(a, shift=0, block=32):
    b = RANDOM.integers(-4, 5, (32, 16)).astype(np.float16)
    return kb.run(kb.from_cuda(WMMA), a, b, kb.out((16, 16), np.float32), shift, grid=1, block=block), b


def test_wmma_multiplies():
    a = RANDOM.integers(-4, 5, (16, 32)).astype(np.float16)
    run, b = multiply(a)
    assert kinds(run) == []
    np.testing.assert_array_equal(run.outputs[0], a.astype(np.float64) @ b)


@pytest.mark.parametrize(
    ("rows", "shift", "block", "kind"),
    [(15, 0, 32, "out-of-bounds"), (17, 2, 32, "misaligned"), (16, 0, 16, "sync")],
)
def test_a_faulty_wmma_load_is_found_on_its_line(rows, shift, block, kind):
    run, _ = multiply(np.ones((rows, 32), np.float16), shift, block)
    assert (run.findings[0].kind, run.findings[0].line) == (kind, 10)


def reverse(size, claimed, waits=1):
    data = RANDOM.integers(1, 100, size).astype(np.int8)
    return kb.run(kb.from_cuda(COPY), data, kb.out(512, np.int8), claimed, waits, grid=1, block=32), data


@pytest.mark.parametrize("size", [1, 16, 303, 496 + 6, 512])
def test_a_copy_reads_nothing_past_its_source_size(size):
    run, data = reverse(size, size)
    assert kinds(run) == []
    np.testing.assert_array_equal(run.outputs[0][::-1], np.pad(data, (0, 512 - size)))


def test_a_source_size_one_too_large_is_out_of_bounds():
    assert kinds(reverse(302, 303)[0]) == ["out-of-bounds"]


def test_reading_a_copy_without_waiting_is_a_race():
    assert kinds(reverse(512, 512, waits=0)[0]) == ["race"]


def reverse_tiles(name, *arguments):
    tiles = RANDOM.random((5, 64), np.float32)
    kernel = kb.from_cuda(PIPELINE, name)
    return kb.run(kernel, tiles, kb.out(tiles.shape, np.float32), 5, *arguments, grid=1, block=64), tiles


@pytest.mark.parametrize("call", [("staged",), ("handed_over", 1)])
def test_mbarriers_order_accesses(call):
    run, tiles = reverse_tiles(*call)
    assert kinds(run) == []
    np.testing.assert_array_equal(run.outputs[0], tiles[:, ::-1])


def test_arriving_without_waiting_orders_nothing():
    assert kinds(reverse_tiles("handed_over", 0)[0])[0] == "race"


def test_a_wide_word_is_packed_from_four_parts_and_unpacked_into_them():
    kernel = kb.from_cuda("""__global__ void k(const int* x, int* y) {
        asm volatile("{ .reg .b128 q; mov.b128 q, {%4, %5, %6, %7}; st.b128 [%8], q;"
                     "mov.b128 {%3, %2, %1, %0}, q; }"
                     : "=r"(y[4]), "=r"(y[5]), "=r"(y[6]), "=r"(y[7])
                     : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(y));
    }""")
    x = np.int32([1, -2, 3, -4])
    kb.run(kernel, x, kb.out(8, x.dtype), grid=1, block=1, reference=lambda x: np.r_[x, x[::-1]]).assert_ok()
