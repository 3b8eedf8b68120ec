"""The faults of a ring of stages are blamed on the side that has them, whichever runs first."""

from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from tests.emulator.launching import clean, launch, only_finding

FOLDER = Path(__file__).parent
SOURCE = """#include <primitives.cuh>
enum { NONE, NO_FULL_WAIT, FULL_INVERTED, FULL_STUCK, NO_EMPTY_WAIT, EMPTY_STUCK, OTHER_EMPTY, OTHER_RELEASE,
       LOW_COUNT, NO_BYTES, NO_SHUFFLE };
INLINE void signal(uint64_t* bar) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(bar)) : "memory");
}

__global__ void ring(const float* x, float* y, int fault, int producer, bool copies) {
  __shared__ alignas(16) float stages[3][32];
  __shared__ uint64_t full[3], empty[3];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x < 3) { init(&full[lane], 1); init(&empty[lane], fault == LOW_COUNT ? 1 : 2); }
  __syncthreads();
  for (int step = 0; step < 8; step++) {
    const int s = step % 3, next = (s + 1) % 3, parity = step / 3 & 1;
    if (warp != producer) {
      if (fault != NO_FULL_WAIT) wait(&full[s], fault == FULL_STUCK ? 0 : parity ^ (fault == FULL_INVERTED));
      float value = stages[s][lane];
      if (fault != NO_SHUFFLE) value = __shfl_xor_sync(~0u, value, 31);
      if (lane == 0) signal(&empty[fault == OTHER_RELEASE ? next : s]);
      if (warp == 1) y[step * 32 + lane] = value;
    } else if (lane == 0) {
      if (fault != NO_EMPTY_WAIT)
        wait(&empty[fault == OTHER_EMPTY ? next : s], fault == EMPTY_STUCK || !parity);
      for (int i = 0; i < 32 && !copies; i++) stages[s][i] = x[step * 32 + i];
      expect(&full[s], copies && fault != NO_BYTES ? 128 : 0);
      if (copies) asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];"
          ::"r"(at(stages[s])), "l"(x + step * 32), "r"(at(&full[s])) : "memory");
    }
  }
}

// Each of warps 0 and 1 takes one phase, and the second does not know that the first phase has ended.
__global__ void turns(const float* x, float* y, bool waits_for_both) {
  __shared__ float stage;
  __shared__ uint64_t full, empty;
  const int warp = threadIdx.x / 32;
  if (threadIdx.x == 0) { init(&full, 1); init(&empty, 1); }
  __syncthreads();
  if (threadIdx.x % 32) return;
  if (warp == 2) { stage = x[0]; signal(&full); wait(&empty, 0); stage = x[1]; signal(&full); }
  if (warp == 0) { wait(&full, 0); y[0] = stage; signal(&empty); }
  if (warp == 1) { if (waits_for_both) wait(&empty, 0); wait(&full, 1); y[1] = stage; }
}

// One warp expects bytes and copies them, and the other makes the only arrival.
__global__ void helps(const float* x, float* y, int copier, bool meets) {
  __shared__ alignas(16) float stage[64];
  __shared__ uint64_t full;
  if (threadIdx.x == 0) init(&full, 1);
  __syncthreads();
  if (threadIdx.x == 32 * copier) asm volatile(
      "mbarrier.expect_tx.shared.b64 [%2], 256;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
      ::"r"(at(stage)), "l"(x), "r"(at(&full)) : "memory");
  if (meets) __syncthreads();
  if (threadIdx.x == 32 - 32 * copier) signal(&full);
  wait(&full, 0);
  y[threadIdx.x] = stage[threadIdx.x];
}"""
X = np.arange(256, dtype=np.float32)
NAMES = SOURCE.partition("{")[2].partition("}")[0].replace(",", " ").split()
FULL, READ = "wait(&full[s]", "= stages[s][lane]"
EMPTY, EXPECT, COPY = "wait(&empty[fault", "expect(&full", "if (copies) asm"


def kernel(name):
    return kb.from_cuda(SOURCE, name, options=["-isystem", str(FOLDER)])


def ring(fault, producer, copies):
    arguments = X, kb.inout(0 * X), NAMES.index(fault), producer, copies
    return kb.run(kernel("ring"), *arguments, grid=1, block=96, budget=200_000)


@pytest.mark.parametrize("copies", [True, False])
@pytest.mark.parametrize("producer", [0, 2])
def test_after_a_shuffle_one_lane_may_release_what_its_warp_has_read(producer, copies):
    run = ring("NONE", producer, copies)
    run.assert_ok()
    assert not any("mbarrier" in hint.message for hint in run.hints)
    np.testing.assert_array_equal(run.outputs[0], X.reshape(8, 32)[:, ::-1].ravel())


# Some text on each of the lines that may be blamed.
BLAMED = {
    "NO_FULL_WAIT": [READ],
    "FULL_INVERTED": [FULL, READ, "stages[s][i] ="],
    "FULL_STUCK": [FULL, READ],
    "NO_EMPTY_WAIT": [EXPECT, COPY],
    "EMPTY_STUCK": [EMPTY, EXPECT, COPY],
}


@pytest.mark.parametrize("copies", [True, False])
@pytest.mark.parametrize("producer", [0, 2])
@pytest.mark.parametrize("fault", BLAMED)
def test_the_side_that_is_out_of_step_is_blamed(fault, producer, copies):
    finding = ring(fault, producer, copies).findings[0]
    assert finding.kind in ("race", "hang"), finding
    assert any(text in SOURCE.split("\n")[finding.line - 1] for text in BLAMED[fault]), finding


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("LOW_COUNT", "count of 1 is not too low"),
        ("NO_BYTES", "`mbarrier.arrive.expect_tx`"),
        ("NO_SHUFFLE", "reads it in thread (33,0,0)"),
    ],
)
def test_the_message_names_the_cause(fault, words):
    assert words in ring(fault, 0, True).findings[0].message


@pytest.mark.parametrize("producer", [0, 2])
@pytest.mark.parametrize("fault", ["OTHER_EMPTY", "OTHER_RELEASE"])
def test_a_wait_that_may_miss_its_phase_is_a_hint(fault, producer):
    run = ring(fault, producer, True)
    (hint,) = run.hints
    assert run.ok
    assert EMPTY in SOURCE.split("\n")[hint.line - 1]
    assert "before it has looked" in hint.message


def test_roles_may_meet_at_a_numbered_barrier_unless_they_split_a_warp():
    body = """__shared__ float tile[64];
    if (t < z[0] + {}) {{ tile[t] = x[t]; asm volatile("bar.sync 15;" ::: "memory"); }} // here
    else {{ asm volatile("bar.sync 15;" ::: "memory"); y[t] = tile[t % 16]; }} // here"""
    np.testing.assert_array_equal(clean(launch(body.format(32)))[0][32:48], X[1:17])
    only_finding(launch(body.format(16)), "sync")


def test_a_wait_may_not_skip_a_phase_of_plain_arrivals():
    def turns(waits_for_both):
        return kb.run(kernel("turns"), X, kb.out(2, "float32"), waits_for_both, grid=1, block=96)

    turns(True).assert_ok()
    (finding,) = turns(False).findings
    assert "nothing has told it that phase 0 has ended" in finding.message


@pytest.mark.parametrize("copier", [0, 1])
def test_bytes_are_expected_before_the_last_arrival_whichever_runs_first(copier):
    def helps(meets):
        return kb.run(kernel("helps"), X, kb.out(64, "float32"), copier, meets, grid=1, block=64)

    helps(True).assert_ok()
    assert helps(False).findings[0].kind == "race"
