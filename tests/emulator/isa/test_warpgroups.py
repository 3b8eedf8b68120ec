"""What the checks, histories and the rounding judge make of `wgmma`. The recording holds its results."""

import ml_dtypes
import numpy as np
import pytest

import kbench as kb

RANDOM = np.random.default_rng(0)

# Each step multiplies 32 bytes of every row of A and of B, under the 32-byte swizzle.
SOURCE = """
__device__ unsigned long long describe(const void* tile) {
    return (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 16ull << 32 | 3ull << 62;
}
__global__ void multiply(const uint4* a, const uint4* b, float* c, int steps, int fault) {
    __shared__ __align__(256) uint4 left[128], right[16];
    float sum[4];
    int t = threadIdx.x, from = t / 2 * 2 * steps + t % 2, to = t ^ t / 8 % 2;
    for (int step = 0; step < steps; step++) {
        left[to] = a[from + 2 * step];
        if (t < (fault == 1 ? 14 : 16)) right[to] = b[from + 2 * step];
        asm volatile("fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;" ::: "memory");
        asm volatile("{.reg .pred keeps; setp.ne.b32 keeps, %6, 0; wgmma.mma_async.sync.aligned." FORM "}"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                     : "l"(describe(left + 16 * (fault == 2))), "l"(describe(right)),
                       "r"(step + (fault == 3)));
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        __syncthreads();
    }
    for (int i = 0; i < 4; i++) c[(t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = sum[i];
}
"""
PRODUCT_LINE = 13
HALF, BYTE = np.float16, ml_dtypes.float8_e4m3fn


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


def multiply(a, b, fault=0, sign=1, **settings):
    types, layouts = ("k16.f32.f16.f16", ", 0, 0") if a.dtype == HALF else ("k32.f32.e4m3.e4m3", "")
    form = f'"m64n8{types} {{%0, %1, %2, %3}}, %4, %5, keeps, {sign}, 1{layouts};"'
    kernel, steps = kb.from_cuda(SOURCE.replace("FORM", form)), a[0].nbytes // 32
    settings = {"expected": sign * product(a, b), **settings}
    return kb.run(kernel, a, b, kb.out((64, 8), np.float32), steps, fault, grid=1, block=128, **settings)


def factors(depth, dtype=HALF, draw=RANDOM.standard_normal):
    return [draw((rows, depth)).astype(dtype) for rows in (64, 8)]


@pytest.mark.parametrize(("dtype", "sign"), [(HALF, 1), (BYTE, -1)])
def test_a_history_reaches_one_row_of_each_factor(dtype, sign):
    a, b = factors(64, dtype)
    multiply(a, b, sign=sign).assert_ok()
    told = " ".join(str(kb.explain(multiply(a, b, sign=sign, expected=None), (37, 5))).split())
    assert "made from a[37, 0:64], b[5, 0:64]" in told
    assert f"the same steps give {sign * product(a, b)[37, 5]:.7g}" in told
    assert f"{PRODUCT_LINE} | asm volatile(" in told


def test_an_unset_column_of_b_spoils_that_column_alone():
    a, b = factors(16)
    run = multiply(a, b, fault=1)
    assert (run.findings[0].kind, run.findings[0].line) == ("uninitialized", PRODUCT_LINE)
    np.testing.assert_array_equal(run.outputs[0][:, :7], multiply(a, b).outputs[0][:, :7])


def test_a_descriptor_that_runs_into_the_next_array_is_out_of_bounds():
    finding = multiply(*factors(16), fault=2).findings[0]
    assert (finding.kind, finding.line) == ("out-of-bounds", PRODUCT_LINE)
    assert "left[" in finding.message


def test_unset_accumulators_are_a_fault_only_if_they_are_kept():
    finding = multiply(*factors(16), fault=3).findings[0]
    assert finding.kind == "uninitialized" and "sum[" in finding.message


@pytest.mark.parametrize("dtype", [HALF, BYTE])
@pytest.mark.parametrize("draw", [RANDOM.standard_normal, RANDOM.random])
def test_what_a_tensor_core_cuts_off_is_rounding_but_a_dropped_term_is_not(dtype, draw):
    a, b = factors(4096, dtype, draw)
    run = multiply(a, b)
    assert run.ok and not run.hints
    dropped = multiply(a, b, expected=product(a[:, 1:], b[:, 1:]))
    if dtype is BYTE and (a >= 0).all():  # The short sum itself loses more than that term.
        assert "formula may be wrong" in dropped.hints[0].message
    else:
        assert not dropped.ok


def test_subnormal_factors_lose_more_and_still_pass():
    a, b = factors(64)
    multiply((a * 2e-7).astype(HALF), b).assert_ok()


def test_an_explanation_names_the_short_sum():
    run = multiply(*factors(1024, BYTE, RANDOM.random), atol=0, rtol=1e-5)
    assert "the 14 bits that `wgmma` keeps" in " ".join(str(kb.explain(run, (3, 4))).split())


@pytest.mark.parametrize(
    "instruction", ["tcgen05.fence::before_thread_sync", "tcgen05.wait::ld.sync.aligned"]
)
def test_later_instructions_are_refused_by_name(instruction):
    source = f'__global__ void k() {{ asm volatile("{instruction};"); }}'
    with pytest.raises(kb.UnsupportedError, match=f"`{instruction.split()[0]}`.* compute capability 10.0"):
        kb.run(kb.from_cuda(source, options=["-arch=sm_100a"]), grid=1, block=32)
