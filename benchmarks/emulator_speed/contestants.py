"""Times one tool on one kernel, and prints JSON. Each runs in a process of its own.

contestants.py TOOL KERNEL SCALE REPEATS
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Workload, workload

HERE = Path(__file__).parent
Launch = Callable[[], Any]

WARMING_SECONDS = 1.5
"""kbench compiles a stretch of a kernel only once interpreting it has cost as much, which takes some runs."""


def kbench(work: Workload, **settings: Any) -> Launch:
    """All of `kb.run`: copying the arguments, every check, the float64 reference and the comparison."""
    import kbench as kb

    kernel = kb.from_cuda(HERE / "kernels.cu", work.name)

    def launch() -> Any:
        arguments = (*work.inputs, kb.out(work.shape, np.float32), *work.scalars)
        run = kb.run(
            kernel, *arguments, grid=work.grid, block=work.block, reference=work.reference, **settings
        )
        run.assert_ok()
        return run.outputs[0]

    return launch


def opencl(platform_name: str, work: Workload) -> Launch:
    import pyopencl as cl

    platform = next(platform for platform in cl.get_platforms() if platform.name == platform_name)
    context = cl.Context(platform.get_devices()[:1])
    queue = cl.CommandQueue(context)
    out = work.blank()
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in (*work.inputs, out)]
    kernel = cl.Kernel(cl.Program(context, (HERE / "kernels.cl").read_text()).build(), work.name)
    kernel.set_args(*buffers, *(np.float32(s) if isinstance(s, float) else np.int32(s) for s in work.scalars))
    threads = tuple(np.multiply(work.grid, work.block).tolist())

    def launch() -> Any:
        cl.enqueue_nd_range_kernel(queue, kernel, threads, work.block)
        cl.enqueue_copy(queue, out, buffers[-1])
        return out

    return launch


def triton_interpreter(work: Workload) -> Launch:
    os.environ["TRITON_INTERPRET"] = "1"
    import torch
    import triton_kernels

    tensors = [torch.from_numpy(array) for array in (*work.inputs, work.blank())]

    def launch() -> Any:
        getattr(triton_kernels, work.name)[work.grid](*tensors, *work.scalars)
        return tensors[-1].numpy()

    return launch


TOOLS: dict[str, Callable[[Workload], Launch]] = {
    "kbench": kbench,
    "release": kbench,
    "atol": lambda work: kbench(work, atol=1e-4),
    "oclgrind": lambda work: opencl("Oclgrind", work),
    "pocl": lambda work: opencl("Portable Computing Language", work),
    "triton": triton_interpreter,
}


def peak_bytes() -> int:
    """Not `ru_maxrss`, which starts at the parent's peak and cannot be reset."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _warm_up_judge() -> None:
    """A sum that cancels has the native code for replays compiled, as it is once on each machine."""
    import kbench as kb

    kernel = kb.from_cuda("__global__ void k(const float* x, float* y) { *y = x[0] + x[1] + x[2]; }")
    terms = np.array([1e8, 1, -1e8], np.float32)
    kb.run(kernel, terms, kb.out(1, np.float32), grid=1, block=1, reference=lambda x: x.sum())


def warm_up_kbench(name: str) -> int:
    """Load the compilers and the machine on a single block, and return the memory that this took."""
    import kbench as kb

    work = workload(name)
    kb.run(
        kb.from_cuda(HERE / "kernels.cu", name),
        *(np.zeros(1, np.float32) for _ in work.inputs),
        kb.out(1, np.float32),
        *work.scalars,
        grid=1,
        block=work.block,
    )
    del work
    _warm_up_judge()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is in use now.
    return peak_bytes()


def main(tool: str, name: str, scale: int, repeats: int) -> None:
    baseline = warm_up_kbench(name) if tool in ("kbench", "release", "atol") else peak_bytes()
    work = workload(name, scale)
    launch = TOOLS[tool](work)
    start = time.perf_counter()
    warms_up = tool not in ("oclgrind", "triton")
    if warms_up:
        launch()
    first, memory = time.perf_counter() - start, peak_bytes() - baseline
    while warms_up and time.perf_counter() < start + WARMING_SECONDS:
        launch()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        output = launch()
        times.append(time.perf_counter() - start)
    assert work.matches(output), f"{tool} computed {name} wrongly"
    arguments = sum(array.nbytes for array in (*work.inputs, output))
    figures = {"first": first, "seconds": statistics.median(times)}
    print(json.dumps(figures | {"memory": memory, "arguments": arguments}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
