"""What an element's story says about the run's faults."""

import numpy as np
import pytest

import kbench as kb
from kbench.replay.history.replays import recording
from tests.emulator.launching import X, launch


def story(run, index):
    return " ".join(kb.explain(run, index).story)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[i] = x[i + 200];", ["reads x[300]", "in block (1,0,0), thread (36,0,0)"]),
        ("__shared__ float s[64]; y[i] = s[t];", ["reads s[36]", "ends up in y[100]", "thread (36,0,0)"]),
        ("float v; y[i] = v + 1;", ["ends up in y[100]", "in block (1,0,0), thread (36,0,0)"]),
        (
            "__shared__ float s[64]; s[t] = x[i];\ny[i] = s[63 - t];",
            ["s[27] in block (1,0,0)", "thread (36,0,0)", "thread (27,0,0)"],
        ),
        (
            "y[i % 64 + 64] = i;",
            ["y[100]", "block (1,0,0), thread (36,0,0)", "block (0,0,0), thread (36,0,0)"],
        ),
    ],
)
def test_a_story_quotes_its_own_instance_of_a_finding(body, words):
    told = story(launch(body, grid=2), 100)
    assert all(word in told for word in words), told
    assert "first in" not in told


def test_a_place_before_an_array_has_no_index_that_numpy_would_take():
    kernel = kb.from_cuda(
        "__global__ void k(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x - 24LL]; }"
    )
    run = kb.run(kernel, np.ones((4, 3, 8), np.float32), kb.out(96, "f4"), grid=1, block=96)
    assert "reads x[-11], but that is 11 elements before the start of x" in story(run, 13)
    assert kb.explain(run, 13).steps[1].result == "x[-11] (out of bounds, before the start)"


def test_a_race_elsewhere_in_the_same_instruction_is_not_on_the_history():
    body = "__shared__ float s[64]; s[t] = x[t]; y[t] = s[t == 5 ? 40 : t];"
    run = launch(body, reference=lambda x, y, z: (x + 1, z))
    assert [kb.explain(run, index).verdict for index in (5, 6)] == ["fault", "logic"]


def test_a_fault_is_found_in_the_condensed_part_of_a_history(monkeypatch):
    monkeypatch.setattr(recording, "WHOLE_HISTORY_BYTES", 1 << 16)
    body = "float s = 0; for (int j = 0; j < 20000; j++) s += x[j == 3 && t == 0 ? 300 : j % 256]; y[t] = s;"
    run = launch(body, block=2, reference=lambda x, y, z: (y, z))
    assert "A fault lies on its history (out-of-bounds): line 4 reads x[300]" in story(run, 0)
    assert "not on its history" not in story(run, 1)
    assert "of which part is condensed" in story(run, 1)


def test_a_sum_may_lack_the_term_that_an_atomic_dropped():
    run = launch("atomicAdd(y + (t == 5 ? 999 : 0), 1);", reference=lambda x, y, z: (np.eye(256)[0] * 64, z))
    assert [finding.kind for finding in run.findings] == ["out-of-bounds"]
    assert "may lack a term" in story(run, 0)


def test_a_store_that_missed_another_array_does_not_explain_an_unwritten_element():
    run = launch("y[t] = x[t]; z[-1] = 0;", y=kb.out(65, X.dtype))
    assert [finding.kind for finding in run.findings] == ["out-of-bounds", "unwritten"]
    assert "This may be why" not in story(run, 64)


@pytest.mark.parametrize("index", ["i < 30 ? i : 0", "i >= 30 ? 0 : i", "i < 30 ? i : t", "min(i, 29)"])
def test_a_conditional_does_not_assign_to_its_operand(index):
    lines = kb.trace(launch(f"t = 1;\nfloat v = x[{index}];\ny[i] = v + t;"), 0, 30)
    assert {(line.locals["i"], line.locals["t"]) for line in lines if line.line > 4} == {(30, 1)}


@pytest.mark.parametrize("statement", ["if (i >= 30) i = 0;", "i = i < 30 ? i : 0;"])
def test_a_conditional_assignment_shows_in_the_trace(statement):
    run = launch(f"{statement}\ny[t] = x[i];")
    assert [kb.trace(run, 0, thread)[-1].locals["i"] for thread in (7, 30)] == [7, 0]


@pytest.mark.parametrize(
    "update", ["atomicAdd(&s[(int)x[t] % 4], x[t])", "atomicExch(s + (int)x[t] / 32, x[t])"]
)
def test_the_address_of_a_shared_atomic_is_no_step(update):
    zeroed = "__shared__ float s[4]; if (t < 4) s[t] = 0; __syncthreads();"
    run = launch(f"{zeroed}\n{update};\n__syncthreads(); y[t] = s[1];")
    assert {step.value for step in kb.explain(run, 0).steps if step.kind == "constant"} <= {0, 4, 32}
