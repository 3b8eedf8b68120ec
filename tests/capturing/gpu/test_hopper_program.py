import json
import subprocess
import sys
from pathlib import Path

import pytest

from kbench.frontends.cuda.nvcc import find_nvcc

PROGRAM = Path(__file__).parent / "programs" / "hopper.cu"
KBENCH = "from kbench.cli import main; raise SystemExit(main())"


@pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")
@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_program_gets_a_gpus_answers_about_clusters_and_tensor_maps(backend):
    command = [sys.executable, "-c", KBENCH, "run", "--json", "--backend", backend, PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True)
    assert PROGRAM.with_suffix(".txt").read_text() in done.stderr, done.stdout + done.stderr
    result = json.loads(done.stdout)
    runs = result["runs"]
    assert [run["cluster"][0] for run in runs] == [2, 2, 1, 16, 4, 1] and all(run["ok"] for run in runs)
    assert [(each["name"], each["elements"]) for each in runs[-1]["outputs"]] == [("maps.in_memory[0]", 32)]
    if backend == "emulator":
        (refusal,) = result["findings"]
        assert PROGRAM.read_text().split("\n")[refusal["line"] - 1].endswith("// refused")
        assert "cuTensorMapEncodeTiled" in refusal["message"] and "has 12 bytes" in refusal["message"]
