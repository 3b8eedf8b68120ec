import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kbench.frontends.cuda.nvcc import find_nvcc

HERE = Path(__file__).parent
CASES = (
    "",
    "kernels",
    "calls",
    "unwritten",
    "refused",
    "device assert",
    "exit",
    "assert",
    "segfault",
    "overflow",
    "interrupt",
)

pytestmark = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = shutil.copytree(HERE / "program", tmp_path_factory.mktemp("native") / "my prógram")
    done = subprocess.run(
        [sys.executable, HERE / "driver.py", *CASES],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(HERE.parents[2])},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout
    results = json.loads((folder / "results.json").read_text())
    for name in CASES:
        results[name]["printed"] = done.stdout.split(f"\n<{name}>\n")[1].split("\n<")[0]
    return results


def place(comment):
    """The file and line that end with a comment."""
    (found,) = (
        (path.name, number)
        for path in (HERE / "program").iterdir()
        for number, line in enumerate(path.read_text().split("\n"), 1)
        if line.endswith(f"// {comment}")
    )
    return found


def spelled(comment):
    return "{}:{}".format(*place(comment))


def by_place(remarks):
    return {(each["file"], each["line"]): each for each in remarks}


def test_a_correct_program_passes_its_own_checks_and_prints_in_order(seen):
    result = seen[""]
    assert result["printed"].splitlines() == [
        *("host 1", "device 2", "host 3", "cudaErrorInvalidValue: invalid argument"),
        *("cuBLAS is right", "destructor 8"),
    ]
    assert (result["status"], result["error"], result["findings"]) == (0, None, [])
    assert re.fullmatch(r"add@\w{4} say weigh weigh", " ".join(result["kernels"][:4]))


def test_a_failed_launch_that_the_program_handles_is_only_a_hint(seen):
    assert "cudaFuncSetAttribute" in by_place(seen[""]["hints"])[place("handled")]["message"]


def test_findings_name_the_kernels_line_and_the_hosts(seen):
    findings = by_place(seen["kernels"]["findings"])
    kinds = {"overrun": "out-of-bounds", "unset": "uninitialized", "wide": "misaligned", "grid sync": "crash"}
    assert {at: each["kind"] for at, each in findings.items()} == {
        place(c): kind for c, kind in kinds.items()
    }
    assert f"scale<float, 3> at {spelled('launch')}" in findings[place("overrun")]["message"]
    assert "the compiler warns" in by_place(seen["kernels"]["hints"])[place("unset")]["message"]
    assert "cudaLaunchCooperativeKernel" in findings[place("grid sync")]["message"]


def test_a_kernel_in_a_header_can_be_edited_and_saved(seen):
    result = seen["kernels"]
    assert result["file"] == "kernels.cuh"
    assert result["mended"] == [True, [3 * i for i in range(8)]]
    assert list(place("overrun")) in result["reopened"]


def test_a_failed_call_that_the_program_ignores_is_a_finding(seen):
    findings = by_place(seen["calls"]["findings"])
    words = {
        "block": "cudaErrorInvalidConfiguration",
        "long copy": f"cudaMalloc at {spelled('ramp')}",
        "direction": "needs a destination on the device",
        "null": "the host has no 32 bytes",
        "registers": "cudaErrorLaunchOutOfResources",
        "gemm": "324 bytes",
        "free": "freed before",
        "host touch": "only the device can reach",
    }
    assert findings.keys() == set(map(place, words))
    for comment, expected in words.items():
        assert expected in findings[place(comment)]["message"]


def test_memory_that_nothing_wrote_fails_the_programs_own_check(seen):
    assert seen["unwritten"]["status"] == 9
    assert "Launch 1 wrote only" in by_place(seen["unwritten"]["findings"])[place("junk")]["message"]


def test_an_unknown_call_is_refused_by_name_and_line(seen):
    expected = f"UnsupportedError: {spelled('refused')}: kbench cannot run cudaMallocMipmappedArray."
    assert seen["refused"]["error"].startswith(expected)


def test_a_failed_assert_in_a_kernel_stops_the_program(seen):
    result = seen["device assert"]
    assert by_place(result["findings"])[place("device assert")]["kind"] == "assert"
    assert result["error"] and "destructor" not in result["printed"]


def test_kbench_outlives_every_way_in_which_a_program_ends(seen):
    assert (seen["exit"]["status"], seen["exit"]["printed"]) == (3, "destructor 8\n")
    assert seen["assert"]["status"] == 128 + signal.SIGABRT
    assert f"{spelled('host assert')}: the host code ended with SIGABRT" in seen["assert"]["printed"]
    assert seen["segfault"]["status"] == seen["overflow"]["status"] == 128 + signal.SIGSEGV
    assert f"{spelled('segfault')}: the host code ended with SIGSEGV" in seen["segfault"]["printed"]
    assert seen["interrupt"]["error"].startswith("KeyboardInterrupt")
    assert len(seen["interrupt"]["kernels"]) == 1


def test_a_program_that_does_not_build_names_the_line(seen):
    assert seen["compile error"]["place"] == ["bad.c", 2]
    assert seen["link error"]["place"] == ["bad.c", 3]
    assert seen["no main"]["error"].startswith("CompileError: dot.c has no main()")


def test_an_edit_is_seen_in_a_header_that_only_the_compiler_finds(seen):
    assert (seen["header 4"]["status"], seen["header 55"]["status"]) == (4, 55)


def test_relocatable_files_share_functions_and_variables(seen):
    assert (seen["relocatable"]["status"], seen["relocatable"]["findings"]) == (42, [])
