"""How long a new kernel takes to give its first result: beside nvcc, and as it grows."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from cuda.bindings import nvrtc
from workloads import softmax

import kbench as kb

HERE = Path(__file__).parent

LINES: dict[str, Callable[[int], str]] = {
    "sums": lambda i: f"a = a * 0.5f + x[(t + {i}) % 256];",
    "branches": lambda i: f"if (x[(t + {i}) % 256] > {i % 5}.5f) a += {i}.f; else a -= 1.f;",
    "loops": lambda i: f"for (int j = 0; j < 2; j++) a = fmaxf(a, x[(t + j + {i}) % 256]);",
}


def _unseen_number() -> int:
    """It makes the source and the PTX new to every cache."""
    return time.time_ns() // 1000 % 10**6 + 1


def editing() -> None:
    text = (HERE / "softmax_40_lines.cu").read_text()
    x = np.random.default_rng(0).uniform(-10, 10, (1, 1001)).astype(np.float32)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(10):
            edited = Path(folder, "softmax.cu")
            edited.write_text(text.replace("1e-30f", f"{_unseen_number()}e-36f"))
            start = time.perf_counter()
            arguments = x, kb.out(x.shape, x.dtype), 1001
            kb.run(kb.from_cuda(edited), *arguments, grid=1, block=256, reference=softmax).assert_ok()
            middle = time.perf_counter()
            subprocess.run(["nvcc", "-cubin", "-arch=sm_90", edited.name], cwd=folder, check=True)
            ours.append(middle - start)
            theirs.append(time.perf_counter() - middle)
    edit, nvcc = statistics.median(ours[1:]), statistics.median(theirs[1:])
    print(f"edited source to result: {1e3 * edit:.0f} ms, which is {edit / nvcc:.2f} times nvcc -cubin")


def lengths() -> None:
    print("lines of | s at 500 | s at 5,000 | growth | NVRTC's growth | kbench's own growth")
    for name, line in LINES.items():
        _first_result(line, 10)
        short, long = np.median([_first_result(line, 500) for _ in range(3)], 0), _first_result(line, 5000)
        growth = " | ".join(f"{ratio:.1f}" for ratio in (long.sum() / short.sum(), *(long / short)))
        print(f"{name} | {short.sum():.2f} | {long.sum():.2f} | {growth}", flush=True)


def _first_result(line: Callable[[int], str], count: int) -> Any:
    """The CPU seconds within NVRTC, and those outside it."""
    body = "\n".join(map(line, range(count)))
    source = f"""__global__ void lengthy(const float* x, float* y) {{
        int t = threadIdx.x;
        float a = {_unseen_number()}.f;
        {body}
        y[t] = a;
    }}"""
    within, compile_program = 0.0, nvrtc.nvrtcCompileProgram

    def timed(*arguments: Any) -> Any:
        nonlocal within
        within -= time.process_time()
        result = compile_program(*arguments)
        within += time.process_time()
        return result

    start = time.process_time()
    with patch.object(nvrtc, "nvrtcCompileProgram", timed):
        arguments = np.ones(256, np.float32), kb.out(32, np.float32)
        kb.run(kb.from_cuda(source), *arguments, grid=1, block=32).assert_ok()
    return np.array([within, time.process_time() - start - within])
