"""What explaining one element costs: time beside a cold run, and memory as the launch grows.

    python benchmarks/explain.py

A cold run goes from source that no cache has seen to its result. Memory is measured on Linux only.
"""

import ctypes
import gc
import re
import statistics
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from emulator_speed.workloads import workload

import kbench as kb

SOURCE = (Path(__file__).parent / "emulator_speed" / "kernels.cu").read_text()
NAMES = ("softmax", "matmul")
ELEMENT = (-1, -1)
REPEATS = 9


def cold_run(name: str, scale: int = 1) -> kb.Run:
    work = workload(name, scale)
    kernel = kb.from_cuda(f"{SOURCE}\n__device__ long long unseen = {time.time_ns()};", name)
    arguments = *work.inputs, kb.out(work.shape, np.float32), *work.scalars
    return kb.run(kernel, *arguments, grid=work.grid, block=work.block, reference=work.reference)


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return action(*arguments), time.process_time() - start


def speed() -> None:
    print("kernel | cold run ms | first explain / cold run | next explain / cold run")
    for name in NAMES:
        rows = []
        for _ in range(1 + REPEATS):
            run, cold = timed(cold_run, name)
            # With no tolerance the element is wrong, so explaining it includes the recomputation.
            strict = kb.rerun(run, rtol=0, atol=0)
            (found, first), (_, again) = (timed(kb.explain, strict, ELEMENT) for _ in range(2))
            assert run.ok and found.verdict == "rounding"
            rows.append((cold, first / cold, again / cold))
        cold, first, again = map(statistics.median, zip(*rows[1:], strict=True))
        print(f"{name} | {1e3 * cold:.0f} | {first:.2f} | {again:.2f}", flush=True)


def peak_megabytes(action: Callable[..., Any], *arguments: Any) -> float:
    def resident(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    action(*arguments)
    return resident("VmHWM") - before


def memory() -> None:
    print("kernel | blocks | peak MB of a bare run | of a first explain | of the next | MB that one holds")
    for name in NAMES:
        for scale in (1, 16):
            run = kb.rerun(cold_run(name, scale), reference=None)
            peaks = [
                peak_megabytes(kb.rerun, run),
                *(peak_megabytes(kb.explain, run, ELEMENT) for _ in range(2)),
            ]
            tracemalloc.start()
            found = kb.explain(run, ELEMENT)
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert found.steps
            blocks = np.prod(run.job.launches[0].grid)
            print(name, blocks, *(f"{size:.1f}" for size in (*peaks, held / 1e6)), sep=" | ", flush=True)


if __name__ == "__main__":
    speed()
    memory()
