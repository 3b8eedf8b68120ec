"""Runs of some blocks: what they check, and what they say that they did not."""

import numpy as np
import pytest

import kbench as kb
from kbench.running import sampling
from tests.emulator.launching import X, launch

NOT_RUN = 5
TILED = """__global__ void add_one(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.y * 8 + threadIdx.y, c = blockIdx.x * 8 + threadIdx.x;
    if (r < rows && c < cols + OVER) y[r * cols + c] = x[r * cols + c] + 1 + (blockIdx.y == WRONG);
}"""
MATRIX = np.random.default_rng(0).standard_normal((75, 93), np.float32)


def tiled(blocks, wrong=-1, over=0):
    kernel = kb.from_cuda(TILED, defines={"WRONG": wrong, "OVER": over})
    arguments = MATRIX, kb.out(MATRIX.shape, "float32"), *MATRIX.shape
    return kb.run(
        kernel, *arguments, grid=(12, 10), block=(8, 8), blocks=blocks, reference=lambda x, *_: x + 1
    )


def blocks_of(run):
    return set(np.unique(kb.writers(run).block).tolist()) - {-1}


def test_elements_of_other_blocks_are_neither_right_nor_unwritten():
    run = tiled([0, -1, (3, 2)])
    expected = np.full(MATRIX.shape, NOT_RUN)
    expected[:8, :8] = expected[72:, 88:] = expected[16:24, 24:32] = 0
    assert run.ok and np.array_equal(run.comparisons[0].status, expected)
    assert np.array_equal(run.outputs[0][expected == 0], (MATRIX + 1)[expected == 0])
    assert np.isnan(run.comparisons[0].absolute[40, 40])
    assert "143 of 143 match; 6,832 more not run" in str(run)
    assert "117 of the 120 blocks" in run.unchecked[0]
    why = kb.explain(run, (40, 40))
    assert (why.verdict, why.value) == ("unknown", None) and "is not run" in str(why)


def test_the_sample_has_every_corner_and_a_seeded_few():
    chosen = blocks_of(tiled("sample"))
    assert chosen > {0, 11, 108, 119} and len(chosen) <= 8
    assert chosen == blocks_of(tiled("sample"))


def test_a_fault_in_a_sampled_block_is_found_and_explained():
    run = tiled("sample", wrong=9)
    (finding,) = run.findings
    assert (finding.kind, finding.line, finding.block[1], finding.launch) == ("mismatch", 3, 9, 0)
    assert "that ran" in finding.message and "constant offset, 1" in finding.message
    assert kb.explain(run, run.comparisons[0].worst).verdict == "logic"
    assert tiled("sample", over=1).findings[0].kind == "out-of-bounds"


def test_choosing_every_block_is_a_whole_run():
    run = tiled(range(120))
    assert run.comparisons[0].ran is None and not run.unchecked


def test_a_rerun_keeps_the_choice_until_told_otherwise():
    run = tiled([5])
    assert blocks_of(kb.rerun(run, attrs={"WRONG": 0})) == {5}
    assert len(blocks_of(kb.rerun(run, blocks=None))) == 120
    assert kb.compare(tiled(None), run).ok and kb.compare(run, tiled([5, 6])).ok


def test_a_block_outside_the_sample_can_still_be_traced():
    run = tiled([0])
    assert kb.trace(run, (1, 1), 0)[-1].locals["r"] == 8
    assert kb.accesses(run, 1, 0).written["y"].tolist() == [8]


@pytest.mark.parametrize("blocks", ["all", [], 3, [1.5], [120], [(12, 0)], [-121]])
def test_a_bad_choice_is_refused(blocks):
    with pytest.raises(kb.Error, match="block"):
        tiled(blocks)


def test_a_device_takes_no_choice():
    with pytest.raises(kb.Error, match="runs every block"):
        kb.rerun(tiled(None), backend="cuda", blocks=[0])


def zeros_and(y):
    return lambda *_: (np.pad(y, (0, 256 - len(y))), np.zeros(256, np.int32))


def test_a_sum_that_other_blocks_add_to_is_not_judged():
    body = "atomicAdd(y, x[i]); y[1 + i] = x[i];"
    run = launch(body, grid=4, block=32, blocks=[1], reference=zeros_and(np.r_[X[:128].sum(), X[:128]]))
    status = run.comparisons[0].status
    assert run.ok and status[0] == NOT_RUN and not status[33:65].any()
    assert any("1 element of y" in sentence and "atomics" in sentence for sentence in run.unchecked)


CHAINED = """if (t) return;
    while (atomicAdd(z + blockIdx.x, 0) == 0 && blockIdx.x) {}
    y[0] += x[blockIdx.x];
    __threadfence();
    atomicExch(z + blockIdx.x + 1, 1);"""


def chained(blocks):
    flags = np.pad(np.ones(8, np.int32), (1, 247))
    return launch(CHAINED, grid=8, blocks=blocks, reference=lambda *_: (np.pad([36.0], (0, 255)), flags))


def test_a_block_that_waits_for_another_is_no_hang():
    assert chained(None).ok
    run = chained([0, -1])
    assert run.ok and run.comparisons[0].status[0] == NOT_RUN
    assert any("block (7, 0, 0)" in sentence and "waits" in sentence for sentence in run.unchecked)


def test_an_unordered_read_of_another_blocks_result_stays_a_fault():
    body = "y[i] = blockIdx.x ? y[i - 64] : 1;"
    (finding,) = launch(body, grid=4, y=kb.out(256, "float32"), blocks=[2]).findings
    assert "no block that ran has written" in finding.message


def test_a_launch_that_feeds_a_later_one_runs_whole():
    x = np.random.default_rng(0).standard_normal((2, 1 << 17), np.float32)
    kernel = kb.build(lambda x: x - x.mean(1, keepdims=True), x, attrs={"arch": "sm_80"})
    run = kb.run(kernel, x, blocks=[-1])
    assert len(run.job.launches) > 1 and run.ok
    assert 0 < run.comparisons[0].counts[0] < x.size
    why = kb.explain(run, (-1, -1))
    assert why.verdict == "correct" and why.launch == len(run.job.launches) - 1
    assert kb.writers(run).launch[-1, -1] == why.launch


def test_a_run_that_will_take_minutes_says_so_once(monkeypatch, capsys):
    ticks = iter(range(0, 10**9, 1000))
    monkeypatch.setattr(sampling.time, "monotonic", lambda: next(ticks))
    body = "for (int j = 0; j < 3000; j++) y[i % 256] = 1;"
    launch(body, grid=100, block=256, blocks="sample")
    assert not capsys.readouterr().err
    launch(body, grid=100, block=256)
    assert capsys.readouterr().err.count('blocks="sample"') == 1
