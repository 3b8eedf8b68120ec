"""Blocks on many threads give all that they give on one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from kbench.emulator.device import emulation
from tests.emulator.launching import launch
from tests.emulator.sameness import fork_at_once, results_of
from tests.emulator.test_corpus import run_case

DELAY = "float v = x[t]; for (int j = 0; j < 40 * (blockIdx.x % 3); j++) v = v * 0.5f + 1;"
"""Makes later blocks overtake earlier ones."""

LAST_BLOCK = """
    if (t == 0) {
        y[blockIdx.x + 1] = v;
        FENCE;
        if (atomicAdd(z, 1) == gridDim.x - 1) for (int b = 0; b < gridDim.x; b++) y[0] += y[b + 1];
    }"""

# For each: the body, the kinds of its findings, and whether a crew must finish it, or must not, or may.
KERNELS = {
    "neighbours in one word of claims": ("if (t == 0) y[blockIdx.x] += v;", [], True),
    "sums that depend on their order": ("atomicAdd(y + t, v * 0.37f * blockIdx.x);", [], True),
    "tickets": ("if (t < 4) z[1 + atomicAdd(z, 1)] = i + v;", [], True),
    "the last block sums": (LAST_BLOCK.replace("FENCE", "__threadfence()"), [], True),
    "the same without its fence": (LAST_BLOCK.replace("FENCE", ""), ["race"], True),
    "printing": ('if (t % 32 == 0) printf("%d %g\\n", i, v);', [], True),
    "calls that late blocks make first": (
        "int b = blockIdx.x; if (t == 0) y[b] = b > 20 ? y[256] + sinf(v) : b > 9 ? x[-1] * expf(v) : v;",
        ["out-of-bounds"] * 2,
        True,
    ),
    "a race within late blocks": (
        "__shared__ float s[64]; s[t] = v; if (blockIdx.x < 9) __syncthreads();"
        "v = s[63 - t]; if (t == 63) y[blockIdx.x] = v;",
        ["race"],
        True,
    ),
    "all blocks write the same place": ("y[t] = v;", ["race"], True),
    "each block reads the one before": ("if (t == 0) y[blockIdx.x + 1] = y[blockIdx.x] + v;", ["race"], None),
    "a late block writes what others have read": (
        "if (t == 0 && blockIdx.x > 4) y[blockIdx.x] = v + y[blockIdx.x + 1];",
        ["race"],
        None,
    ),
    "bytes of a word": ("if (t == 0 && blockIdx.x > 4) ((char*)z)[blockIdx.x] = v;", [], False),
    "waiting for a later block": (
        "if (i == 64 * 5) while (!atomicAdd(z, 0)); if (i == 64 * 9) atomicExch(z, 1);",
        [],
        False,
    ),
    "a hang": ("if (t == 0) y[blockIdx.x] = v; while (blockIdx.x == 7) v++;", ["hang"], False),
}


def on_threads(monkeypatch, make, counts=(1, 2, 5)):
    """The run on one thread, once the others have proved the same."""
    runs = []
    for threads in counts:
        monkeypatch.setenv("KBENCH_THREADS", str(threads))
        runs.append(make())
        assert results_of(runs[-1].provenance.value) == results_of(runs[0].provenance.value)
        assert (runs[-1].findings, runs[-1].hints) == (runs[0].findings, runs[0].hints)
    return runs[0]


@pytest.mark.parametrize("name", KERNELS)
def test_any_number_of_threads_gives_the_same(monkeypatch, name):
    body, kinds, finishes = KERNELS[name]
    outcomes = fork_at_once(monkeypatch)
    run = on_threads(monkeypatch, lambda: launch(f"{DELAY}\n{body}", grid=40, budget=50_000))
    assert [finding.kind for finding in run.findings] == kinds, str(run)
    assert len(outcomes) == 2 and (finishes is None or outcomes == [finishes] * 2)


@pytest.mark.parametrize("name", ["dot_product", "matmul_split_k", "softmax_rows", "transpose_tiled"])
@pytest.mark.parametrize("variant", ["buggy", "fixed"])
def test_so_does_the_corpus(monkeypatch, name, variant):
    outcomes, folder = fork_at_once(monkeypatch), Path(__file__).parent / "corpus" / name
    on_threads(monkeypatch, lambda: run_case(folder, variant)[1], (1, 3))
    assert outcomes


def test_where_the_machine_pauses_changes_nothing(monkeypatch):
    body = "if (t % 4) y[t] = x[t];\nz[t] = clock();"
    unbroken = launch(body, optimized=True)
    for name in ("FIRST_SLICE", "SLICE"):
        monkeypatch.setattr(emulation, name, 1)
    assert results_of(launch(body, optimized=True).provenance.value) == results_of(unbroken.provenance.value)


def test_later_launches_know_who_wrote_their_inputs(monkeypatch):
    outcomes = fork_at_once(monkeypatch)
    x = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    kernel = kb.build(lambda x: x - x.mean(), x)
    run = on_threads(monkeypatch, lambda: kb.run(kernel, x, atol=1e-5), (1, 3))
    assert run.ok and len(run.job.launches) > 1 and len(outcomes) > 1 and all(outcomes)


def test_an_interrupt_ends_all_threads(monkeypatch):
    outcomes, shares = fork_at_once(monkeypatch), []
    monkeypatch.setenv("KBENCH_THREADS", "3")
    monkeypatch.setattr(emulation, "_PROGRESS_SECONDS", 0)

    def interrupt(share):
        shares.append(share)
        if share:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        launch("for (int j = 0; j < 1000; j++) atomicAdd(z, 1);", grid=10**6, progress=interrupt)
    assert outcomes == [False] and shares[-1] < 0.5
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("kbench_")]


def test_the_trials_of_an_executor_keep_to_one_thread(monkeypatch):
    run = launch("y[i] = x[i] * N;", "#ifndef N\n#define N 1\n#endif", grid=4)
    outcomes = fork_at_once(monkeypatch)
    monkeypatch.setenv("KBENCH_THREADS", "3")
    with ThreadPoolExecutor(1) as executor:
        kb.sweep(run, {"N": [2]}, executor=executor)
    assert not outcomes
    kb.sweep(run, {"N": [2]})
    assert outcomes


def test_a_bad_number_of_threads_is_refused(monkeypatch):
    monkeypatch.setenv("KBENCH_THREADS", "all")
    with pytest.raises(kb.Error, match="KBENCH_THREADS is 'all'"):
        launch("y[i] = x[i];")


SCATTERED = """
__global__ void scattered(float* y, float* sums, unsigned seed, int spread, int writes, int atomics) {
    unsigned h = (seed + blockIdx.x * blockDim.x + threadIdx.x) * 2654435761u;
    float v = threadIdx.x;
    for (int j = 0; j < 6; j++) {
        h = (h ^ h >> 15) * 2246822519u + j;
        int at = h % spread, what = (h >> 20) % 64;
        if (what < writes) y[at] = v;
        else if (what < writes + atomics) v += atomicAdd(y + at, v);
        else if (what < 32) v += y[at];
    }
    sums[blockIdx.x * blockDim.x + threadIdx.x] = v;
}"""


@pytest.mark.parametrize("seed", range(12))
def test_blocks_that_meet_by_chance_give_the_same(monkeypatch, seed):
    fork_at_once(monkeypatch)
    kernel, spread = kb.from_cuda(SCATTERED), (1 << 16, 1 << 20, 1 << 12)[seed % 3]
    writes, atomics = ((16, 0), (0, 32), (4, 4), (32, 0))[seed % 4]
    arguments = (
        kb.inout(np.ones(spread, np.float32)),
        kb.out(64 * 4, np.float32),
        seed,
        spread,
        writes,
        atomics,
    )
    on_threads(monkeypatch, lambda: kb.run(kernel, *arguments, grid=64, block=4), (1, 4))
