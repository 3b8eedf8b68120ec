"""A fault spoils only what depends on it."""

import re

import numpy as np
import pytest

import kbench as kb
from tests.emulator.launching import X, source

STAGED = "__shared__ float s[64]; s[t] = 0; __syncthreads();"

# Each body means to copy x to y in 2 blocks of 64 threads. Then come its fault and how much of y that spoils.
FAULTY = {
    "a dropped store": ("y[i == 5 ? 500 : i] = x[i] SLIP;", "out-of-bounds", 1),
    "a store too many": ("y[i] = x[i] SLIP; if (i == 5) y[500] = 0;", "out-of-bounds", 0),
    "a dropped atomic": ("y[i] = 0; atomicAdd(y + (i == 5 ? 500 : i), x[i] SLIP);", "out-of-bounds", None),
    "a stray condition": ("if (x[i == 5 ? 500 : i] > 0) y[i] = x[i] SLIP;", "out-of-bounds", 1),
    "a stray condition on a variable": (
        "float v = 0; if (x[i == 5 ? 500 : i] > 0) v = x[i]; y[i] = v SLIP;",
        "out-of-bounds",
        1,
    ),
    "an unset address": ("int j; if (i != 5) j = i; y[j] = x[i] SLIP;", "uninitialized", 1),
    "a race in one block": (
        f"{STAGED} s[t ^ 63] = x[i ^ 63]; if (blockIdx.x) __syncthreads(); y[i] = s[t] SLIP;",
        "race",
        32,
    ),
    "a race at one place": (
        f"{STAGED} int d = t == 5 ? 35 : t == 40 ? -35 : 0; s[t + d] = x[i + d]; y[i] = s[t] SLIP;",
        "race",
        2,
    ),
    "a race that steers": (
        f"{STAGED} if (i == 5) s[5] = 1; float v = 0; if (i != 40 || s[5] > 0) v = x[i]; y[i] = v SLIP;",
        "race",
        1,
    ),
    "a race behind a shuffle": (
        f"{STAGED} if (i == 5) s[5] = x[41]; y[i] = __shfl_xor_sync(~0u, i == 40 ? s[5] : x[i ^ 1], 1) SLIP;",
        "race",
        1,
    ),
    "writes that race": ("y[i] = x[i] SLIP; if (i == 70) y[5] = 0;", "race", 1),
    "a skipped barrier": (
        f"{STAGED} s[t ^ 63] = x[i ^ 63]; if (i / 32 != 1) __syncthreads(); y[i] = s[t] SLIP;",
        "sync",
        32,
    ),
    "a failed assertion": ("assert(i != 5); y[i] = x[i] SLIP;", "assert", 1),
}


def copy(body, slip, **settings):
    kernel = kb.from_cuda(source(body.replace("SLIP", slip)))
    arguments = X[:128], kb.out(128, "f4"), np.zeros(1, np.int32)
    options = {"grid": 2, "block": 64, "reference": lambda x, z: x, "rtol": 0, "atol": 0}
    return kb.run(kernel, *arguments, **options | settings)


def spoiled_by(finding):
    found = re.search(r"This spoils (?:all )?(\d+)", finding.message)
    return int(found[1]) if found else 0


@pytest.mark.parametrize("case", FAULTY)
def test_a_fault_accounts_for_what_depends_on_it_and_for_no_more(case):
    body, kind, count = FAULTY[case]
    alone = copy(body, "")
    if count is not None:
        assert [(finding.kind, spoiled_by(finding)) for finding in alone.findings] == [(kind, count)], str(
            alone
        )
    fault, mismatch = (run := copy(body, "+ (i >= 120)")).findings
    assert (fault.kind, mismatch.kind) == (kind, "mismatch"), str(run)
    assert mismatch.count == 8 or count is None


def test_a_stray_store_does_not_hide_a_wrong_factor():
    kernel = kb.from_cuda(
        "__global__ void k(const float* x, float* y) { int i = threadIdx.x;"
        "float v = x[i % 30] * 3; y[i] = v; }"
    )
    stray, mismatch = kb.run(
        kernel, X[:30], kb.out(30, "f4"), grid=1, block=32, reference=lambda x: 2 * x
    ).findings
    assert (stray.kind, spoiled_by(stray)) == ("out-of-bounds", 0)
    assert (mismatch.kind, mismatch.count) == ("mismatch", 30)
    assert "constant factor, 1.5" in mismatch.message


def test_a_hang_leaves_the_finished_blocks_to_be_judged():
    body = "while (i == 70 && !*(volatile int*)z); y[i] = x[i] SLIP;"
    assert [finding.kind for finding in copy(body, "", budget=10**5).findings] == ["hang"]
    hang, mismatch = copy(body, "+ (i < 8)", budget=10**5).findings
    assert (hang.kind, mismatch.kind, mismatch.count) == ("hang", "mismatch", 8)


def test_each_finding_says_what_it_spoils_itself():
    run = copy("float v; if (i > 2) v = x[i]; y[i] = v; if (i == 0) y[-1] = 0;", "")
    assert {finding.kind: spoiled_by(finding) for finding in run.findings} == {
        "out-of-bounds": 0,
        "uninitialized": 3,
    }


def test_what_follows_a_steered_branch_is_judged():
    run = copy("float v, w = 0; if (v > 0) w = 1; y[i] = i < 8 ? w : x[i] + (i >= 120);", "")
    assert [(finding.kind, spoiled_by(finding) or finding.count) for finding in run.findings] == [
        ("uninitialized", 8),
        ("mismatch", 8),
    ]
