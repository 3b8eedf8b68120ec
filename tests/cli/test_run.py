"""`kbench run` and `pytest --kbench`, on programs that use no library."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kbench as kb
from kbench.cli import main

ROOT = Path(__file__).parents[2]
PRELUDE = '''
import numpy as np
from tests.capturing.host import download, empty, launcher, upload

twice = launcher("""__global__ void twice(const float* x, float* y) {
    y[threadIdx.x] = 2 * x[threadIdx.x];
}""")
x = np.arange(32, dtype="float32")
'''
PROGRAM = f"""{PRELUDE}
import sys
print("sizes", sys.argv[1:])
for size in sys.argv[1:]:
    twice(upload(x), empty(int(size)))
"""


def python(*words, cwd):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
    return subprocess.run([sys.executable, *words], cwd=cwd, env=environment, capture_output=True, text=True)


START = "import sys, kbench.cli; sys.exit(kbench.cli.main())"


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """It runs in this process, so no library may be hooked for good."""
    monkeypatch.setattr("kbench.capturing.capture.enter_all", lambda *given: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my program.py").write_bytes(b"\xef\xbb\xbf" + PROGRAM.replace("\n", "\r\n").encode())
    (tmp_path / "packaged.py").write_text(PROGRAM)
    return lambda *words: (main(["run", "--backend=emulator", *words]), *capfd.readouterr())


def test_json_has_a_run_for_each_launch_and_the_programs_output_stays_out_of_it(command):
    status, out, err = command("--json", "my program.py", "32", "31", "30")
    result = json.loads(out)
    assert (status, result["ok"], result["error"]) == (1, False, None)
    assert [(run["launch"], run["ok"], run["same_fault_as"]) for run in result["runs"]] == [
        (0, True, None),
        (1, False, None),
        (2, False, 1),
    ]
    assert result["findings"] == result["runs"][1]["findings"] and result["findings"][0]["launch"] == 1
    assert "sizes ['32', '31', '30']" in err and "found out-of-bounds" in err


def test_options_after_the_program_are_its_own(command):
    status, out, err = command("-m", "packaged", "32", "--json")
    assert status == 2 and "sizes ['32', '--json']" in out and "stopped with ValueError" in out
    assert "packaged.py" in err and "runpy" not in err


def test_the_exit_status_tells_a_pass_from_a_program_that_checked_nothing(command):
    assert command("packaged.py", "32")[0] == 0
    assert command("--launches", "0,2-3", "packaged.py", "32", "31", "32")[0] == 0
    for words, why in (
        (["packaged.py"], "launched no kernel"),
        (["--kernels", "thrice", "packaged.py", "31"], "filters left out, of twice"),
    ):
        status, out, _ = command(*words)
        assert status == 2 and why in out


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ([], "Name the program"),
        (["absent.py"], "There is no file absent.py"),
        (["-m", "absent"], "There is no module absent"),
        (["/bin/sh"], "name its source files"),
        (["--save", "packaged.py", "packaged.py"], "would overwrite"),
        (["--report", "absent/why.html", "packaged.py"], "a folder that exists"),
        (["--seconds", "0", "packaged.py"], "Pass a positive number"),
    ],
)
def test_a_mistake_is_refused_before_the_program_runs(command, words, why):
    status, out, err = command(*words)
    assert (status, out) == (2, "") and why in err
    status, out, _ = command("--json", *words)
    result = json.loads(out)
    assert (status, result["ok"], result["runs"], result["findings"]) == (2, False, [], []) and why in result[
        "error"
    ]


def test_json_is_printed_for_a_bad_flag_and_for_a_check_that_cannot_start(capfd):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--launches=x", "--json", "a.py"])
    assert "no list of launches" in json.loads(capfd.readouterr().out)["error"]
    assert main(["check", "--json", "--report", "a.py", "a.py"]) == 2
    assert "would overwrite" in json.loads(capfd.readouterr().out)["error"]


def test_the_report_and_the_saved_file_hold_the_launches(command, tmp_path):
    assert command("--report", "why.html", "--save", "why.kbench", "packaged.py", "32", "31")[0] == 1
    saved = kb.load(tmp_path / "why.kbench")
    assert [run.ok for run in saved.runs] == [True, False]
    assert "<html" in (tmp_path / "why.html").read_text()


@pytest.mark.parametrize("ending", ["os._exit(0)", "atexit.register(print, 'bye')"])
def test_the_results_are_whole_however_the_program_ends(tmp_path, ending):
    (tmp_path / "ending.py").write_text(f"{PROGRAM}\nimport atexit, os\n{ending}")
    done = python("-c", START, "run", "--backend=emulator", "--json", "ending.py", "31", cwd=tmp_path)
    assert done.returncode == 1 and json.loads(done.stdout)["findings"][0]["kind"] == "out-of-bounds"


def test_a_suite_that_makes_warnings_errors_runs_as_a_module(tmp_path):
    (tmp_path / "test_twice.py").write_text(PRELUDE + "\ndef test_size():\n    twice(upload(x), empty(32))\n")
    done = python("-c", START, "run", "--backend=emulator", "-m", "pytest", "-W", "error", cwd=tmp_path)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr


def test_pytest_fails_each_test_that_has_a_finding_and_writes_its_report(tmp_path):
    tests = """
import pytest

@pytest.mark.parametrize("size", [32, 31, 30])
def test_size(size):
    twice(upload(x), empty(size))

@pytest.mark.xfail(strict=True)
def test_known():
    twice(upload(x), empty(1))

def test_other():
    assert x[1] == 1
"""
    (tmp_path / "test_twice.py").write_text(PRELUDE + tests)
    flags = "-p", "kbench.cli.pytest_plugin", "-p", "no:kbench", "--kbench", "--kbench-backend=emulator"
    done = python("-m", "pytest", "-q", "-n", "1", *flags, cwd=tmp_path)
    assert "2 failed, 2 passed, 1 xfailed" in done.stdout, done.stdout + done.stderr
    assert "Checked 4 launches in 4 tests." in done.stdout and "writes y[31]" in done.stdout
    reports = sorted(path.name for path in (tmp_path / "kbench-reports").iterdir())
    assert len(reports) == 3 and reports[1].startswith("test_twice.py-test_size-30-")
