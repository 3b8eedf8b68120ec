"""What the rest of kbench makes of a built kernel's run on an OpenCL device."""

import numpy as np
import pytest

import kbench as kb
from tests.compiler.opencl.running import checked, normal, softmax

pytestmark = pytest.mark.opencl


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.fixture
def run():
    return checked(softmax, normal((32, 32), "float16"))


def test_writers_name_the_line_of_the_opencl_text(run):
    (line,) = np.unique(kb.writers(run).line)
    assert "vstorea_half8" in run.kernel.source.splitlines()[line - 1]


def test_an_explanation_says_that_it_is_of_the_twin(run):
    explanation = kb.explain(run, (3, 9))
    assert explanation.verdict == "correct" and "CUDA twin" in str(explanation)
    assert explanation.line == kb.writers(run).line[3, 9]


def test_the_twin_reduces_through_the_same_memory_and_agrees(run):
    twin = kb.rerun(run, backend="emulator")
    assert twin.ok and "shfl" not in twin.kernel.source and "CUDA twin ran in its place" in str(twin)
    assert twin.kernel.source.count("__syncthreads") == run.kernel.source.count("barrier(") > 0
    assert kb.compare(run, twin).ok


def test_an_edit_shows_its_pattern_and_loses_the_twin(run, tmp_path):
    edited = kb.rerun(run, source=run.kernel.source.replace("1.0f / ", "2.0f / "))
    assert "constant factor" in edited.findings[0].message
    assert "constant factor" in kb.report(edited, tmp_path / "edited.html").read_text()
    with pytest.raises(kb.UnsupportedError, match="edited by hand"):
        kb.explain(edited, (0, 0))


def test_a_sweep_checks_and_times_each_schedule(run):
    sweep = kb.sweep(run, {"bind_thread": ["32", "8 4", "2048"]})
    assert [trial.status for trial in sweep.trials] == ["ok", "ok", "refused"]
    assert sweep.best.seconds > 0


def test_an_overflow_is_traced_to_its_line_of_the_opencl_text():
    run = checked(naive_softmax, normal((2, 5)))
    (finding,) = kb.rerun(run, arguments=[np.full((2, 5), 100, "f4")]).findings
    assert (finding.kind, finding.file) == ("nonfinite", "naive_softmax.cl")
    assert "exp(" in run.kernel.source.splitlines()[finding.line - 1]
