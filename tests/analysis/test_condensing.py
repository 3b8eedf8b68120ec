"""A condensed history must give the verdict and the story of the whole one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kbench as kb
from kbench.analysis.replays import provenance_of
from kbench.replay.history.replays import journal, recording
from kbench.replay.history.rounding.recomputing import Recomputation
from kbench.replay.survey import Survey
from tests.analysis.kernels import line_of, normal, run_body, run_softmax, story, tree
from tests.analysis.test_verdicts import CASES, EXACT, STEPS, total
from tests.emulator.test_corpus import run_case

SUM = "float s = 0;\nfor (int j = 0; j < n; j++) s += x[j];  // add\ny[0] = s;"


def condensed(run, index, limit=1 << 12):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "WHOLE_HISTORY_BYTES", limit)
        return kb.explain(run, index)


def is_condensed(found):
    return any("condensed" in step.note for step in found.steps)


def test_a_serial_sum_that_stalls():
    n = 1 << 20
    run = run_body(SUM, np.float32([1 << 24] + [1] * (n - 1)), 1, total, rtol=1e-3)
    found = kb.explain(run, 0)
    assert (found.verdict, found.recomputed) == ("rounding", (1 << 24) + n - 1)
    assert found.culprit.line == line_of(run, "add") and f"over {n - 1:,} operations" in story(found)
    (loop,) = found.steps[0].children
    assert loop.count == n == sum(child.count for child in loop.children)
    (group,) = (child for child in loop.children if "condensed" in child.note)
    assert (group.kind, group.note) == ("group", f"passes 1 to {group.count:,}, condensed")


def test_the_passes_that_are_kept_have_their_own_numbers():
    x = normal(3000)
    (loop,) = condensed(run_body(SUM, x, 1), 0).steps[0].children
    passes = {int(s.note[5:].replace(",", "")): s.value for s in tree(loop) if s.note.startswith("pass ")}
    assert 3000 in passes and 1 not in passes
    assert passes == {number: np.cumsum(x)[number - 1] for number in passes}


def test_a_missing_term_is_still_logic():
    found = condensed(run_body(SUM.replace("j = 0", "j = 1"), normal(5000), 1, total), 0)
    assert is_condensed(found) and found.verdict == "logic" and "made from x[1:5000]." in story(found)


def test_a_reduction_over_thousands_of_blocks():
    body = """float v = x[i];
        for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
        if (threadIdx.x == 0) atomicAdd(y, v);  // add"""
    x = np.abs(normal(32 * 4000))
    run = run_body(body, x, kb.inout(np.zeros(1, np.float32)), total, grid=4000, block=32, **EXACT)
    found = condensed(run, 0, 1 << 18)
    assert (found.verdict, found.culprit.line) == ("rounding", line_of(run, "add"))
    assert found.recomputed == pytest.approx(x.sum(dtype=np.float64), rel=1e-13)
    assert is_condensed(found) and found.steps[0].count == 4000


def test_an_early_loss_is_blamed_on_its_own_line():
    body = """float s = (x[0] + 1e6f) - 1e6f;  // cancel
        for (int j = 1; j < n; j++) s += x[j];
        y[0] = s;"""
    run = run_body(body, normal(5000), 1, total, rtol=1e-5, atol=0)
    found = condensed(run, 0)
    assert is_condensed(found) and (found.verdict, found.culprit.line) == ("rounding", line_of(run, "cancel"))


@pytest.mark.parametrize(
    ("term", "values"), [("1 / x[j] * x[j]", [0]), ("x[j]", [np.nan]), ("x[j]", [3e38] * 2)]
)
def test_an_early_nan_or_inf_keeps_its_birth(term, values):
    x = normal(5000)
    x[700 : 700 + len(values)] = values
    body = f"float s = 0;\nfor (int j = 0; j < n; j++) {{\nfloat t = {term};\ns += t;\n}}\ny[0] = s;"
    run = run_body(body, x, 1, lambda x: np.ones(1))
    whole, short = kb.explain(run, 0), condensed(run, 0)
    assert is_condensed(short) and not is_condensed(whole)
    assert (short.verdict, short.culprit, short.story[0]) == (whole.verdict, whole.culprit, whole.story[0])


def test_a_count_of_underflows_is_not_made_up():
    found = condensed(run_softmax(normal(1, 3000) - 200, "min"), (0, 5), 1 << 15)
    assert "underflowed" in story(found) and "of them" not in story(found)


def test_an_early_fault_stays_on_the_history():
    run = run_body(SUM.replace("j = 0", "j = -1"), normal(5000), 1, total)
    found = condensed(run, 0)
    assert is_condensed(found) and (found.verdict, found.culprit.line) == ("fault", line_of(run, "add"))
    assert ("x[-1]", "undefined") in [(step.name, step.kind) for step in found.steps if step.suspicious]


def test_an_early_comparison_that_rounding_turned_settles_nothing():
    body = "float s = 0;\nif (x[0] + 1e-10f > x[0])  // test\ns = 9;\n" + SUM.partition("\n")[2]
    run = run_body(body, normal(5000), 1, lambda x: total(x) + 9)
    found = condensed(run, 0)
    assert is_condensed(found) and (found.verdict, found.culprit.line) == ("unknown", line_of(run, "test"))


@pytest.mark.parametrize("case", CASES, ids=lambda folder: folder.name)
def test_the_corpus(case):
    for run in (kb.rerun(run_case(case, "fixed")[1], **EXACT), run_case(case, "buggy")[1]):
        index = run.comparisons[0].worst
        whole, short = kb.explain(run, index), condensed(run, index, 256)
        assert short.verdict == whole.verdict
        assert (short.recomputed or 0) == pytest.approx(whole.recomputed or 0, rel=1e-7, nan_ok=True)
        assert short.culprit == whole.culprit or whole.verdict == "rounding"


@settings(max_examples=6)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=6, max_size=10), st.integers(0, 63))
def test_random_kernels_recompute_to_numpys_result(steps, index):
    x = normal(64)
    expected = x.astype(np.float64)
    for step in steps:
        expected = STEPS[step](expected, x.astype(np.float64))
    body = "\n".join(["__shared__ float s[64]; float a[3], v = x[i];", *steps, "y[i] = v;"])
    found = condensed(run_body(body, x, 64, block=64), index, 64)
    assert found.recomputed == pytest.approx(expected[index], rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("limit", [1 << 12, None])
def test_several_elements_share_one_recording(limit):
    x = normal(4, 900)
    run = run_body(
        "float s = 0;\nfor (int j = 0; j < 900; j++) s += x[900 * i + j];\ny[i] = s;", x, 5, block=4
    )
    elements = [(0, run.job.outputs[0], (row,)) for row in (3, 0, 4)]
    history, (*roots, unwritten), _ = recording.record_together(
        provenance_of(run, None), elements, None, limit
    )
    sums = list(map(Recomputation(history, lambda share: None).value, roots))
    assert not unwritten and sums == pytest.approx(x.sum(1, dtype=np.float64)[[3, 0]], rel=1e-13)


def test_a_traced_survey_saves_the_first_replay(monkeypatch):
    x = normal(64)
    job = run_body("y[i] = x[i] / 3;", x, 64, grid=2, block=32).job
    survey = recording.take_traced_survey(job, None, {0: np.array([0, 1])})
    replays, replay = [], Survey.replay
    monkeypatch.setattr(Survey, "replay", lambda *arguments: replays.append(1) or replay(*arguments))
    for index, count in [(40, 1), (3, 3)]:
        history = recording.record_history(survey, 0, job.outputs[0], (index,), None)
        assert Recomputation(history, lambda share: None).value(history.roots[0]) == float(x[index]) / 3
        assert len(replays) == count


def test_a_trace_too_large_for_memory_goes_through_a_file(monkeypatch):
    monkeypatch.setattr(journal, "RESIDENT_CHANGES", 1 << 14)
    order = np.random.default_rng(0).permutation(150_000).astype(np.float32)
    body = "float s = 0;\nfor (int j = 0; j < n / 2; j++) s += x[(int)x[j]];\ny[0] = s;"
    found = kb.explain(run_body(body, order, 1), 0)
    assert found.recomputed == order[order[:75_000].astype(int)].sum(dtype=np.float64)
