"""A run is one pass, and a replay takes only the blocks that it needs."""

from dataclasses import replace

import numpy as np
import pytest

import kbench as kb
from kbench.backends.emulator import emulate
from kbench.core.job import Copy
from kbench.core.memory import Buffer
from kbench.emulator.device.emulation import Emulation
from tests.emulator.launching import X, launch, only_finding


@pytest.fixture
def passes(monkeypatch):
    """The blocks that each emulation was given, for each of its launches."""
    seen, run = [], Emulation.run

    def noting(self):
        seen.append({number: ids if ids is None else ids.tolist() for number, ids in self.schedule.items()})
        return run(self)

    monkeypatch.setattr(Emulation, "run", noting)
    return seen


def test_a_wrong_run_that_writes_its_inputs_is_one_pass(passes):
    kernel = kb.from_cuda("""__global__ void k(float* a, float* b, int* c, float* y) {
        __shared__ float s[32];
        int t = threadIdx.x;
        s[t] = a[t] *= 2, b[t] += 1, ((char*)c)[t] = 1, ((short*)s)[2 * t] = 0;
        y[t] = s[t] + b[t]; }""")
    arguments = X[:32].copy(), X[:32].copy(), np.zeros(32, np.int32), kb.out(32, "float32")
    run = kb.run(kernel, *arguments, grid=1, block=32, reference=lambda a, b, c: a + 0.5, rtol=0, atol=0)
    assert np.array_equal(run.outputs[0], 3 * X[:32] + 1) and run.findings[0].line == 5
    assert kb.writers(run).thread.tolist() == list(range(32))
    assert len(passes) == 1 and len(run.hints) == 3


@pytest.mark.parametrize(
    "pointer", ["(float*)x", "Box{(float*)x}.p", "(float*)__shfl_sync(~0u, (size_t)x, 0)"]
)
def test_a_read_of_an_input_races_with_a_later_write(pointer):
    body = f"float* p = {pointer};\nif (blockIdx.x == 0) y[t] = x[t];\nelse p[t] = 0; // here"
    run = launch(body, "struct Box { float* p; };", grid=2)
    assert [finding.kind for finding in run.findings] == ["race"] or "could not follow" in run.unchecked[0]
    assert pointer.count("shfl") or only_finding(run, "race")


def test_a_narrow_store_keeps_what_was_known_of_the_word():
    run = launch("if (t == 0) z[0] = 5;\nif (t == 32) ((char*)z)[1] = 1; // here")
    only_finding(run, "race")


def replayed(passes, action):
    passes.clear()
    action()
    assert passes and all(each == passes[0] for each in passes)
    return passes[0]


def test_only_the_blocks_behind_an_element_are_replayed(passes):
    run = launch("y[i] = x[i]; atomicAdd(z + blockIdx.x % 2, 1);", grid=8, block=32)
    assert replayed(passes, lambda: kb.explain(run, 200)) == {0: [6]}
    assert replayed(passes, lambda: kb.explain(run, 1, 1)) == {0: [1, 3, 5, 7]}
    assert replayed(passes, lambda: kb.trace(run, 5, 0)) == {0: [5]}
    assert replayed(passes, lambda: kb.accesses(run, 5)) == {0: [5]}


def test_a_fault_elsewhere_does_not_widen_a_replay(passes):
    run = launch("y[i] = x[i + 1];", grid=8, block=32)
    assert replayed(passes, lambda: kb.explain(run, 255)) == {0: [7]}
    assert (kb.explain(run, 255).verdict, kb.explain(run, 254).verdict) == ("fault", "unknown")


def test_a_later_launch_starts_from_a_checkpoint(passes):
    x = np.random.default_rng(0).standard_normal((2, 1 << 17), np.float32)
    run = kb.run(kb.build(lambda x: x - x.mean(1, keepdims=True), x, attrs={"arch": "sm_80"}), x)
    last = len(run.job.launches) - 1
    assert replayed(passes, lambda: kb.trace(run, 0, 0, launch=last)) == {last: [0]}
    first = next(iter(kb.trace(run, 0, 0, launch=last)[::-1]))
    assert "undefined" not in first.locals.values()
    behind = replayed(passes, lambda: kb.explain(run, (0, 0)))
    assert list(behind) == list(range(last + 1)) and behind[last] == [0]


def test_memory_persists_through_launches_of_different_modules_and_copies():
    counting = "__device__ int calls = START;\n__global__ void k(float* y) { y[threadIdx.x] += calls; }"
    y = kb.inout(np.zeros(4, np.float32))
    one, other = (
        kb.run(kb.from_cuda(counting, defines={"START": n}), y, grid=1, block=4).job for n in (1, 10)
    )
    patch = Copy(0, Buffer(4, np.float32([100]).view(np.uint8)), offset=8)
    job = replace(one, log=(*one.log, patch, *other.launches, *one.launches))
    execution = emulate(job)
    assert execution.outputs[0].tolist() == [12, 12, 111, 12] and not execution.survey.faults
    assert execution.survey.writers(0, ..., None).launch.tolist() == [2] * 4
