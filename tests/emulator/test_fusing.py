"""A stretch that is compiled as one gives all that its single ops give."""

import math

import numpy as np
import pytest

import kbench as kb
from kbench.emulator.device import fusing
from kbench.emulator.device.reach import Reach
from tests.emulator.launching import launch
from tests.emulator.sameness import results_of, set_fusing_costs

KERNELS = {
    "calls, in lanes that have diverged": """
        float v = x[t];
        for (int j = 0; j < t % 5; j++) v = fmaxf(expf(-v), j * 0.25f);
        y[t] = v;""",
    "an undefined value in some lanes": """
        float v;
        if (t < 40) v = x[t];
        y[t] = fmaxf(v * 2 + 1, 3.f);""",
    "the payloads of NaNs": """
        double a = __longlong_as_double(0x7FF8000000000001 + t), b = __longlong_as_double(0xFFF8000000000100);
        *(double*)&y[2 * t] = t < 32 ? -(b * 1.0) + a : x[t] * 2.0;""",
    "an endless loop": "for (int j = t; j != -1; j = j * 2 & 7) y[t] += j;",
}


@pytest.mark.parametrize("name", KERNELS)
def test_fusing_changes_nothing(monkeypatch, name):
    set_fusing_costs(monkeypatch, math.inf)
    single = launch(KERNELS[name])
    set_fusing_costs(monkeypatch, 1)
    launch(KERNELS[name])
    assert fusing.fuser_of(Reach(single.job).kernels[0]).stretches.any()
    fused = launch(KERNELS[name])
    assert results_of(fused.provenance.value) == results_of(single.provenance.value)
    assert (fused.findings, fused.hints) == (single.findings, single.hints)


def test_only_a_hot_stretch_is_compiled():
    kernel = kb.from_cuda("""__global__ void k(float* y, int n) {
        float v = threadIdx.x * 3 + 1;
        for (int j = 0; j < n; j++) v = v * 0.5f + j % 4;
        y[threadIdx.x] = v;
    }""")

    def fused_after(n):
        run = kb.run(kernel, kb.out(32, np.float32), n, grid=1, block=32)
        program = Reach(run.job).kernels[0]
        pcs = np.flatnonzero(fusing.fuser_of(program).stretches)
        return run, {program.steps[pc].instruction.location.line for pc in pcs}

    assert not fused_after(100)[1]
    run, lines = fused_after(1_000_000)
    assert lines == {3}
    assert run.outputs[0] == pytest.approx(np.full(32, (3 + 2 / 2 + 1 / 4) * 16 / 15))
