"""Runs a whole program of texture fetches, and holds it to what the same program gave on a GPU."""

import lzma
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from kbench.frontends.cuda.nvcc import find_nvcc
from tests.emulator.textures.recording import COMMITTED, LINEAR, PROGRAM, case, cases, plan, results

pytestmark = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")

NAMED = list(cases())


def run(named, folder):
    (folder / "plan").write_bytes(plan(named))
    command = [sys.executable, "-c", "from kbench.cli import main; raise SystemExit(main())", "run", PROGRAM]
    return subprocess.run([*command, folder / "plan", folder / "made"], capture_output=True, text=True)


def test_fetches_and_refusals_are_those_of_the_gpu(tmp_path):
    done = run(NAMED, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    made = results(NAMED, (tmp_path / "made").read_bytes())
    for name, (status, words) in results(NAMED, lzma.decompress(COMMITTED.read_bytes())).items():
        assert made[name][0] == status, name
        if name == "filter i1":  # How a GPU widens signed bytes to its filter's 16 bits is not known.
            np.testing.assert_allclose(made[name][1].view("f4"), words.view("f4"), rtol=0, atol=1.01 / 32767)
        else:
            np.testing.assert_array_equal(made[name][1], words, name)


def test_a_fetch_of_the_wrong_kind_is_a_finding(tmp_path):
    done = run([("", replace(case(LINEAR, 0), rank=1))], tmp_path)
    assert done.returncode == 1
    assert "fetching.cu:20: crash: line 20 calls tex1D on linear memory" in done.stdout + done.stderr
