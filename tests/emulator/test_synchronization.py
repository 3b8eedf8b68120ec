import numpy as np
import pytest

from tests.emulator.launching import X, clean, launch, only_finding

FAULTS = {
    "two barriers": (
        "if (t < 32) __syncthreads(); // here\nelse __syncthreads(); // here",
        "waits at the one on",
    ),
    "a barrier that some skip": (
        "__shared__ float s[64]; s[t] = 1;\nif (t < 40) __syncthreads(); // here\ny[t] = s[t ^ 32];",
        "skips it",
    ),
    "a loop of uneven length": (
        "float v = 0;\nfor (int j = t; j < 100; j += 64) { v += x[j]; __syncthreads(); } // here\ny[t] = v;",
        "skips it",
    ),
    "a barrier that a warp skips in one pass": (
        "for (int j = 0; j < 4; j++) { if (j == t / 32) continue;\n__syncthreads(); } // here",
        "next pass",
    ),
    "a full mask in a loop of uneven length": (
        "int n = 0;\nfor (int j = t; j < 100; j += 64) n += __any_sync(~0u, x[j] > 0); // here\nz[t] = n;",
        "lane 4, which skips it",
    ),
    "a lane outside its mask": ("y[t] = __shfl_sync(0xffff, x[t], 0); // here", "lane 16"),
    "a mask with lanes at a barrier": (
        "if (t < 16) y[t] = __shfl_sync(~0u, x[t], 0); // here\n__syncthreads();",
        "lanes 16-31",
    ),
    "a lane that has exited": (
        "if (t >= 40) return;\ny[t] = __shfl_down_sync(~0u, x[t], 1); // here",
        "lane 8, which has exited",
    ),
    "a lane that the mask leaves out": (
        "if (t < 8) y[t] = __shfl_down_sync(0xff, x[t], 4); // here\n__syncthreads();",
        "not in the mask",
    ),
    "arriving twice": (
        """for (int j = 0; j < 2; j++)
            if (t < 32) asm volatile("bar.arrive 1, 64;"); // here
            else asm volatile("bar.sync 1, 64;");""",
        "again",
    ),
    "too few for a named barrier": (
        'if (t < 32) asm volatile("bar.sync 1, 64;"); // here\n__syncthreads();',
        "waits for 64 threads",
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_of_synchronization_is_located(case):
    body, words = FAULTS[case]
    assert words in only_finding(launch(body), "sync").message


def test_a_barrier_in_a_helper_is_told_apart_by_its_caller():
    helper = "__device__ void wait() { __syncthreads(); } // here"
    finding = only_finding(launch("if (t < 32) wait();\nelse wait();", helper), "sync")
    assert "called from line 4" in finding.message
    assert "called from line 5" in finding.message


@pytest.mark.parametrize("optimized", [False, True])
def test_threads_that_return_early_block_no_barrier(optimized):
    y, _ = clean(
        launch(
            """__shared__ float s[64]; s[t] = x[t];
            if (t >= 40) { y[t] = -1; return; }
            for (int round = 0; ; round++) {
                __syncthreads();
                y[t] += s[63 - t];
                if (round == t % 3) return;
            }""",
            optimized=optimized,
        )
    )
    np.testing.assert_array_equal(y[:40], X[63:23:-1] * (1 + np.arange(40) % 3))


def test_loops_of_uneven_length_may_lie_between_barriers():
    helper = "__device__ float fetch(const float* p, bool wait) { if (wait) __syncthreads(); return *p; }"
    body = """for (int round = 0; round < 3; round++) {
        for (int j = t; j < 100; j += 64) y[t] += fetch(x + j, z[0]);
        __syncthreads();
        if (t % 2) continue;
        y[t] += 1;
    }"""
    assert clean(launch(body, helper))[0][0] == 3 * (X[0] + X[64] + 1)


def test_a_groups_barrier_may_be_met_in_two_places_but_not_skipped():
    wait = '#define WAIT asm volatile("barrier.sync 0;")'
    clean(launch("for (int j = 0; j < 3; j++) { if (t < 32) WAIT; else WAIT; }\ny[t] = 1;", wait))
    only_finding(launch("if (t < 32) WAIT; // here\nWAIT;\ny[t] = 1;", wait), "sync")
    only_finding(launch("for (int j = 0; j < 3; j++) if (j != t / 32) WAIT; // here", wait), "sync")


def test_an_unused_value_from_an_absent_lane_is_no_fault():
    y, _ = clean(
        launch(
            """float v = x[t];
            for (int d = 16; d; d /= 2) {
                float other = __shfl_down_sync(~0u, v, d);
                if (t + d < 20) v += other;
            }
            if (t == 0) y[0] = v;""",
            block=20,
        )
    )
    assert y[0] == X[:20].sum()


def test_lanes_may_meet_from_different_branches():
    y, _ = clean(
        launch("if (t % 2) y[t] = __shfl_xor_sync(~0u, x[t], 1); else y[t] = __shfl_xor_sync(~0u, -x[t], 1);")
    )
    np.testing.assert_array_equal(y[:4], [2, -1, 4, -3])


def test_lanes_converge_again_after_a_branch():
    _, z = clean(launch("if (t % 2) z[t] = __activemask(); else z[t] = 0; z[64 + t] = __activemask();"))
    assert (z[1:64:2].view(np.uint32) == 0xAAAAAAAA).all()
    assert (z[64:128] == -1).all()


def test_a_matrix_instruction_needs_the_whole_warp():
    body = """using namespace nvcuda::wmma;
        fragment<accumulator, 16, 16, 16, float> c; fill_fragment(c, 1.0f);
        if (t < 16) store_matrix_sync(y, c, 16, mem_row_major); // here"""
    assert "lanes 16-31" in only_finding(launch(body, "#include <mma.h>", block=32), "sync").message
