"""The emulator's speed and memory, beside the last release, Oclgrind, Triton's interpreter, PoCL and nvcc.

    python benchmarks/emulator_speed [release] [peers] [cores] [scaling] [editing] [lengths]

The release comes from git's history, or from the folder that RELEASE_DIR names. The peers need Debian's
oclgrind and pocl-opencl-icd, with pyopencl, torch and triton. Editing needs nvcc. All parts but `cores` run
on two CPUs.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from compiling import editing, lengths
from threads import CPUS, cores
from workloads import NAMES

HERE = Path(__file__).parent
RELEASE = "aaa3b4b"
SCRATCH = tempfile.TemporaryDirectory()


@cache
def measure(tool: str, name: str, repeats: int, scale: int = 1) -> dict[str, float]:
    """The cache of native code starts empty, so that a first run finds none of its own formulas there."""
    checks = ["oclgrind", "--data-races", "--uninitialized"] if tool == "oclgrind" else []
    command = [*checks, sys.executable, str(HERE / "contestants.py"), tool, name, str(scale), str(repeats)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYOPENCL_NO_CACHE": "1"}
    environment["KBENCH_CACHE_DIR"] = f"{SCRATCH.name}/cache"
    if tool == "release":
        environment["PYTHONPATH"] = os.environ.get("RELEASE_DIR") or _unpacked_release()
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    figures: dict[str, float] = json.loads(result.stdout.splitlines()[-1])
    return figures


@cache
def _unpacked_release() -> str:
    archive = subprocess.check_output(["git", "archive", RELEASE, "kbench"], cwd=HERE.parent.parent)
    subprocess.run(["tar", "-x", "-C", SCRATCH.name], input=archive, check=True)
    return SCRATCH.name


def release() -> None:
    print("kernel | kbench ms, first and warm | the release's | the release / kbench | warm, with atol")
    for name in NAMES:
        ours, theirs = measure("kbench", name, 15), measure("release", name, 15)
        times = (f"{1e3 * each['first']:.1f}, {1e3 * each['seconds']:.1f}" for each in (ours, theirs))
        ratios = ", ".join(f"{theirs[figure] / ours[figure]:.1f}" for figure in ("first", "seconds"))
        unjudged = theirs["seconds"] / measure("atol", name, 15)["seconds"]
        print(name, *times, ratios, f"{unjudged:.1f}", sep=" | ", flush=True)


def peers() -> None:
    print("kernel | kbench ms | checked Oclgrind / kbench | Triton's interpreter / kbench | kbench / PoCL")
    for name in NAMES:
        ours, oclgrind, triton, pocl = (
            measure(tool, name, repeats)["seconds"]
            for tool, repeats in (("kbench", 15), ("oclgrind", 1), ("triton", 3), ("pocl", 15))
        )
        ratios = f"{oclgrind / ours:.0f} | {triton / ours:.1f} | {ours / pocl:.1f}"
        print(f"{name} | {1e3 * ours:.1f} | {ratios}", flush=True)


def scaling() -> None:
    print("kernel | time at 10x size | memory at 10x size | peak memory / arguments, at 1x and 10x")
    for name in NAMES:
        small, large = measure("kbench", name, 15), measure("kbench", name, 5, scale=10)
        growth = " | ".join(f"{large[figure] / small[figure]:.1f}" for figure in ("seconds", "memory"))
        shares = ", ".join(f"{size['memory'] / size['arguments']:.1f}" for size in (small, large))
        print(f"{name} | {growth} | {shares}", flush=True)


PARTS = {part.__name__: part for part in (release, peers, cores, scaling, editing, lengths)}
with SCRATCH:
    for part in sys.argv[1:] or PARTS:
        os.sched_setaffinity(0, CPUS[:2])
        PARTS[part]()
