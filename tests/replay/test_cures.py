"""A barrier is offered only where it works. These tests follow the advice in the source, and run that."""

import re

import pytest

from tests.emulator.launching import clean, launch

# Each kernel comes with the advice for it. The marks `@a@` are the places that the advice names.
CURED = {
    "a read of another warp's write": (
        "__shared__ float s[64]; s[t] = x[t];\n@a@ y[i] = s[63 - t];",
        "Put __syncthreads() between the two.",
    ),
    "both accesses in branches": (
        "__shared__ float s;\nif (t == 0) s = x[0];\n@a@ if (t > 31) {\n y[i] = s; }",
        "Put __syncthreads() before line 6.",
    ),
    "an early return between the two": (
        "__shared__ float s[64]; s[t] = x[t];\n@a@ if (t > 40) return;\ny[i] = s[63 - t];",
        "Put __syncthreads() before line 5.",
    ),
    "a tile that is overwritten too soon": (
        """__shared__ float s[64];
        for (int j = 0; j < 3; j++) {
            s[t] = x[t + j];
            __syncthreads();
            y[i] += s[63 - t]; @a@
        }""",
        "Put __syncthreads() at the end of each pass of the loop on line 5.",
    ),
    "a tile with no barrier at all": (
        """__shared__ float s[64]; int j = 0;
        while (j < 3) {
            s[t] = x[t + j++];
            @a@ y[i] += s[63 - t]; @a@
        }""",
        "Put __syncthreads() before line 7, and at the end of each pass of the loop on line 5.",
    ),
    "a reduction in a branch in a loop": (
        """__shared__ float s[64]; s[t] = x[t]; __syncthreads();
        for (int d = 32; d; d /= 2) {
            if (t < d) s[t] += s[t + d]; @a@
        }
        if (t == 0) y[i] = s[0];""",
        "put __syncwarp() at the end of each pass of the loop on line 5.",
    ),
    "one statement that reads and writes": (
        "__shared__ float s[64]; s[t] = x[t]; __syncthreads();\n"
        "s[t] = [&](float v) { @a@ return v; }(s[63 - t]);",
        "Put __syncthreads() between the read and the write on line 5",
    ),
    "a clearing that another thread overwrites": (
        "y[i] = 0;\n@a@ if (t == 0) y[i + 63] = 1;",
        "Put __syncthreads() between the two. If neither write",
    ),
}


@pytest.mark.parametrize("case", CURED)
def test_the_barrier_that_is_offered_works(case):
    body, advice = CURED[case]
    (finding,) = launch(body.replace("@a@", ""), grid=2).findings
    assert advice in finding.message
    clean(launch(body.replace("@a@", re.search(r"__sync\w+\(\)", advice)[0] + ";"), grid=2))


def test_a_barrier_between_two_calls_of_a_helper():
    helper = "__device__ float flip(float v, int t) { __shared__ float s[64]; s[t] = v; __syncthreads(); return s[63 - t]; }"  # noqa: E501
    body = "float v = flip(x[t], t);\n@a@ y[t] = flip(v, t);"
    (finding,) = launch(body.replace("@a@", ""), helper).findings
    assert "Put __syncthreads() between the two." in finding.message
    clean(launch(body.replace("@a@", "__syncthreads();"), helper))


NOT_CURED = {
    "two warps write the same row": (
        "__shared__ float s[2][32];\ns[t / 64][t % 32] = x[t];\ny[i] = s[0][t % 32];",
        "each thread an element of its own",
    ),
    "two warps write the same row in two steps": (
        "y[t % 32] = x[t];\ny[t % 32] *= 2;",
        "each thread an element of its own",
    ),
    "two branches write the same row": (
        "if (t < 32) y[t] = 1;\nelse y[t - 32] = 2;",
        "each thread an element of its own",
    ),
    "a producer and a consumer in two branches": (
        "__shared__ float s[32];\nif (t < 32) s[t] = x[t];\nelse y[t] = s[t - 32];",
        "no place",
    ),
    "a loop that some threads leave sooner": (
        """__shared__ float s[128]; s[t] = s[t + 64] = x[t]; __syncthreads();
        for (int j = t; j < 100; j += 64) {
            float v = s[(j + 33) % 100];
            s[j] = v;
        }
        y[t] = 1;""",
        "no place",
    ),
    "a wait for a phase that is already over": (
        """__shared__ float s[64]; __shared__ unsigned long long bar; unsigned done = 0;
        unsigned at = __cvta_generic_to_shared(&bar), to = __cvta_generic_to_shared(s + t);
        if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" :: "r"(at));
        __syncthreads();
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(x + t));
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(at));
        while (!done) asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 1;"
            "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(at));
        y[t] = s[63 - t];""",
        "the right phase",
    ),
}


@pytest.mark.parametrize("case", NOT_CURED)
def test_no_barrier_is_offered_where_none_works(case):
    body, advice = NOT_CURED[case]
    finding = launch(body, budget=100_000).findings[0]
    assert finding.kind == "race" and advice in finding.message and "__sync" not in finding.message


def test_the_right_phase_mends_the_wait():
    clean(launch(NOT_CURED["a wait for a phase that is already over"][0].replace("[%1], 1;", "[%1], 0;")))


def test_a_barrier_must_suit_the_last_block_too():
    body = """__shared__ float s[64];
        if (i < LIMIT) {
            s[t] = x[i];
            y[i] = s[t < 40 ? 39 - t : t];
        }
        z[i] = 1;"""
    for limit, is_offered in ((128, True), (110, False)):
        (finding,) = launch(body.replace("LIMIT", str(limit)), grid=2).findings
        assert ("__syncthreads" in finding.message) == is_offered
