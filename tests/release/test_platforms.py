"""What works without Linux. A process is made to lack all that macOS or Windows lacks."""

import re
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/storage/samples"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

# Other libraries have their own ways for each system, so they are imported while this is still Linux.
PRETENDING = """
import ctypes, mmap, os, re, signal, sys, time, warnings
from pathlib import Path
import anywidget, llvmlite.binding, matplotlib, numpy as np, pytest

system, samples = sys.argv[1], Path(sys.argv[2])
sys.platform = system
import kbench.core.platforms
sys.platform = "linux"

sys.modules.update(dict.fromkeys(["cuda", "fcntl", "resource", "pwd"]))
for module, pattern in [
    (os, "fork|chown|getuid|memfd_create|sched_.*|register_at_fork"),
    (mmap, "(MAP|MADV|PROT)_.*"),
    (signal, "SIGKILL|SIGALRM|SIGHUP"),
    (time, "CLOCK_.*"),
]:
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
ctypes.CDLL = ctypes.PyDLL = None
warnings.filterwarnings("error", category=EncodingWarning, module="kbench")

import kbench as kb
from kbench.cli import main
"""

OPENING = """
for name in kb.__all__:
    getattr(kb, name)
for path in samples.glob("version_?_*.kbench"):
    saved = kb.load(path)
    assert str(kb.load(kb.save(saved, "again.kbench"))) == str(saved)
run = kb.load(saved := samples / "version_2_cuda.kbench")
print(run)
kb.Workbench(run).close()
kb.report(run, "report.html")
assert main(["report", str(saved), "-o", "report.html"]) == 0
"""

REFUSING = """
saved = samples / "version_2_cuda.kbench"
run, x = kb.load(saved), np.ones(4, "float32")
opencl = "__kernel void k(__global float* y) { y[0] = 1; }"
for attempt in [
    lambda: kb.from_cuda("__global__ void k(float* y) { y[0] = 1; }"),
    lambda: kb.run(kb.build(lambda x: x + 1, x), x),
    lambda: kb.run(kb.from_opencl(opencl), kb.inout(x), grid=1, block=1, backend="opencl"),
    lambda: kb.rerun(run),
    lambda: kb.explain(run, 0),
    lambda: kb.locate(run),
    lambda: kb.check(lambda x: x, x, reference=lambda x: x),
]:
    with pytest.raises(kb.UnsupportedError, match="needs Linux.*container"):
        attempt()
Path("test_plain.py").write_bytes(b"def test_sum(): assert 1 + 1 == 2")
for words in [["demo"], ["run", "test_plain.py"], ["check", str(saved)]]:
    assert main(words) == 2
assert main(["doctor"]) == 1
options = ["--disable-plugin-autoload", "-p", "kbench.cli.pytest_plugin", "-p", "no:terminal"]
assert pytest.main(options) == pytest.ExitCode.OK
assert pytest.main([*options, "--kbench"]) == pytest.ExitCode.USAGE_ERROR
"""


def output_on(system, code, folder):
    command = [sys.executable, "-X", "warn_default_encoding", "-c", PRETENDING + code, system, SAMPLES]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return " ".join(done.stdout.split())


def test_saved_runs_and_reports_open_on_windows(tmp_path):
    assert "scale.cu:6: mismatch" in output_on("win32", OPENING, tmp_path)
    assert "scale.cu:6: mismatch" in (tmp_path / "report.html").read_text("utf-8")


def test_all_else_says_how_to_get_linux_on_macos(tmp_path):
    said = output_on("darwin", REFUSING, tmp_path)
    assert said.count("On macOS, kbench only opens saved runs") == 5  # Four commands and pytest.
    assert "WSL" not in said


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_nothing_is_required_that_only_linux_can_use(system):
    lines = [*PROJECT["dependencies"], *chain(*PROJECT["optional-dependencies"].values())]
    required = [
        each.name
        for each in map(Requirement, lines)
        if not each.marker or each.marker.evaluate({"sys_platform": system})
    ]
    assert "numpy" in required
    assert [name for name in required if re.search("^cu|nvidia|numba|triton", name)] == []
