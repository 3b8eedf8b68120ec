"""Runs launches only for their results, as fast as can be. Faults are noticed, but not explained."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import HINTS
from kbench.core.job import Job, Launch, Value, uploads
from kbench.core.memory import Bytes, Rows
from kbench.emulator.device.emulation import Emulation
from kbench.replay.confirming import faults_so_far


def rehearse(
    job: Job,
    launch: Launch,
    blocks: NDArray[np.int64] | None,
    memory: list[Bytes],
    budget: int | None,
    symbols: Mapping[str, Value],
) -> tuple[bool, int]:
    """Run a launch on `memory`, in which the arrays of the buffers that it writes are then replaced.

    Gives whether it ended with no fault, and how many instructions it took. `symbols` add to the job's own.
    """
    buffers = [
        replace(each, contents=data, undefined=None, sparse=None)
        for each, data in zip(job.buffers, memory, strict=True)
    ]
    launch = replace(launch, symbols={**(launch.symbols or job.symbols), **symbols})
    alone = replace(job, log=(*uploads(buffers), launch), outputs=(), budget=budget, blocks=None)
    emulation = Emulation(alone, {0: blocks}).run()
    for number in range(len(memory)):
        if (region := emulation.memory.buffer(number)).arena.writable:
            region.touch(Rows(0, (memory[number].size,), (1,)))
            memory[number] = region.data
    has_faults = emulation.faults["count"].any() and _has_faults(emulation)
    return emulation.completed and not has_faults, emulation.instructions


def _has_faults(emulation: Emulation) -> bool:
    return any(fault.kind not in HINTS for fault in faults_so_far(emulation))
