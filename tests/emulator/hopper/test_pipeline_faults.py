"""Each fault of a pipeline is found whatever its timing, on the line that has it."""

import numpy as np
import pytest

import kbench as kb
from kbench.analysis.pipeline import pipeline
from kbench.replay.handshakes import Deed
from tests.emulator.hopper.gemm import A, B, line_of, run_gemm

WAIT_FULL, WAIT_EMPTY = "wait(&full[s], step / STAGES & 1);", "wait(&empty[s], (step / STAGES & 1) ^ 1);"
BYTES, RELEASE = (
    "sizeof a_tiles[s] + sizeof b_tiles[s]",
    "if (step > 0 && t % 128 < 2) arrive(&empty[(step - 1) % STAGES]",
)
LOAD, MULTICAST, MULTIPLY, STORE = "load(a_tiles", "load_for_both(", "multiply(", " store(&c"

# The text to replace, its replacement, the finding's kind, some text on its line, and some of its message.
FAULTS = {
    "no wait for the copy": (WAIT_FULL, "", "race", MULTIPLY, "mbarrier at full[0] for phase 0"),
    "a parity that never flips": (WAIT_FULL, "wait(&full[s], 0);", "race", WAIT_FULL, "twice for phase 0"),
    "the other parity": (
        WAIT_FULL, "wait(&full[s], ~step / STAGES & 1 | 1);", "race", MULTIPLY, "before any phase had ended"
    ),
    "no wait for the readers": (WAIT_EMPTY, "", "race", LOAD, "filled again"),
    "too few readers": ("init(&empty[s], 4)", "init(&empty[s], 2)", "race", MULTICAST, "filled again"),
    "too many readers": ("init(&empty[s], 4)", "init(&empty[s], 8)", "hang", WAIT_EMPTY, "lacks 4 of its 8"),
    "released while multiplying": (RELEASE, "if (t % 128 < 2) arrive(&empty[s]", "race", LOAD, "wait_group"),
    "one copy too few": (BYTES, "sizeof a_tiles[s]", "sync", BYTES, "brings 256 more"),
    "part of a copy": (BYTES, "1024", "hang", BYTES, "gets 3,584 bytes more than the 1,024"),
    "too many bytes": (BYTES, "sizeof a_tiles", "hang", BYTES, "lacks 3,584 of the 8,192 bytes"),
    "sums used early": ("wait_for_products<0>(sums);", "", "race", "= sums[i]", "before the wait for it"),
    "no proxy fence": ("    fence_proxy();", "", "race", STORE, "no proxy fence"),
    "no barrier after the fence": ('"bar.sync 1, 256;"', '""', "race", STORE, "then a barrier"),
    "exit during a store": ("wait_for_stores();", "", "race", STORE, "exits while the copy"),
    "exit before the peer": ("sync_cluster();  // Before", "//", "race", RELEASE, "may have exited"),
    "initialised for one block": (
        "sync_cluster();  // After", "__syncthreads();  //", "race", MULTICAST, "may not have initialised"
    ),
    "no such rank": ("t % 2);", "t % 2 + 1);", "out-of-bounds", RELEASE, "Ranks go from 0 to 1"),
    "a producer that polls in vain": (
        WAIT_EMPTY, "while (*(volatile int*)&empty[s]) {}", "hang", WAIT_EMPTY, "no running thread changes"
    ),
    "three warps of four": ("t < 256", "t < 224", "hang", "wait_for_products<1>", "All four warps"),
}  # fmt: skip


@pytest.mark.parametrize("settings", [{}, {"optimized": True}, {"blocks": [3]}])
def test_the_pipeline_is_clean_and_right(settings):
    run = run_gemm(**settings)
    run.assert_ok()
    assert not run.hints
    np.testing.assert_array_equal(run.outputs[0][256:], A[256:].astype(float) @ B.astype(float).T)


@pytest.mark.gpu
def test_the_gpu_agrees():
    np.testing.assert_array_equal(run_gemm(backend="cuda").outputs[0], run_gemm().outputs[0])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_one_finding_on_its_line(fault):
    old, new, kind, place, words = FAULTS[fault]
    (finding,) = run_gemm(old, new).findings
    assert (finding.kind, finding.line) == (kind, line_of(place)), finding
    assert words in finding.message


def test_a_fault_of_timing_does_not_hide_one_of_logic():
    run = run_gemm("sums[i];\n    fence_proxy();", "-sums[i];")
    assert [finding.kind for finding in run.findings] == ["race", "mismatch"]


def test_a_history_runs_through_a_peers_copy():
    told = str(kb.explain(run_gemm(), (130, 3)))
    assert "a[130, 0:96]" in told
    assert "b[3, 0:96]" in told  # Block 0 loaded that row, and block 1 multiplied it.


def test_a_trace_shows_only_the_first_elements_of_a_copy():
    load = next(moment for moment in kb.trace(run_gemm(), 0, 256) if len(moment.changed) > 1000)
    assert str(load).endswith(f", and {len(load.changed) - 16:,} more")


def test_the_pipeline_lists_each_warps_deeds_by_barrier_and_phase():
    shown = pipeline(run_gemm(), 1)
    assert shown.barriers[:4] == ("full[0]", "full[1]", "empty[0]", "empty[1]")
    producer = [event.text for event in shown.events if (event.block, event.warp) == (1, 8)]
    assert "copies 4,096 bytes towards phase 2 of full[1]" in producer
    waits = [(e.barrier, e.phase) for e in shown.events if (e.deed, e.warp) == (Deed.WAIT, 5)]
    assert waits == [(step % 2, step // 2) for step in range(6)]
    assert not any(event.is_stuck for event in shown.events)


def test_the_pipeline_of_a_hang_shows_who_waits():
    events = pipeline(run_gemm(BYTES, "sizeof a_tiles"), 0).events
    stuck = {event.warp: event.text for event in events if event.is_stuck}
    assert stuck[0] == "waits for phase 0 of full[0]"
    assert len(stuck) == 9 and len(events) < 100
    assert any(each.is_stuck and each.text == "waits for phase 0 of empty[0]" for each in events)
