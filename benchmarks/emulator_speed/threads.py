"""How much faster a run gets on all the CPUs than on one."""

import os
import statistics
import time
from dataclasses import replace
from unittest.mock import patch

from contestants import Launch, kbench
from workloads import NAMES, workload

CPUS = sorted(os.sched_getaffinity(0))


def cores() -> None:
    os.sched_setaffinity(0, CPUS)
    print(f"kernel | size | ms on 1 thread | on {len(CPUS)} | ratio | the same three with no reference")
    for name, scale in (*((name, 16) for name in NAMES), ("matmul", 64)):
        work, figures = workload(name, scale), []
        for launch in (kbench(work), kbench(replace(work, reference=None))):
            every = statistics.median([_milliseconds(launch, len(CPUS)) for _ in range(5)][2:])
            one = _milliseconds(launch, 1)
            figures += [f"{one:.0f}", f"{every:.0f}", f"{one / every:.1f}"]
        print(name, f"{scale}x", *figures, sep=" | ", flush=True)


def _milliseconds(launch: Launch, threads: int) -> float:
    with patch.dict(os.environ, KBENCH_THREADS=str(threads)):
        start = time.perf_counter()
        launch()
        return 1e3 * (time.perf_counter() - start)
