"""Which thread wrote each element."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.stamps import Stamps
from kbench.core.wording import counted
from kbench.replay.writers import Writers

FEW_BLOCKS = 16
"""A grid of up to this many blocks costs about as much to emulate as a sample of a large one."""


def writers(run: Run, output: int = 0, *, progress: Progress | None = None) -> Writers:
    """The last writer of each element."""
    require_run(run, "writers")
    count = len(run.comparisons)
    if not isinstance(output, int | np.integer) or not -count <= output < count:
        raise Error(
            f"{run.kernel.name} has {counted(count, 'output')}, counted from 0, so there is no {output!r}."
        )
    found = writers_at(run, int(output) % count, ..., progress)
    numbers = np.array([*map(run.job.number_of, range(len(run.job.launches))), -1], np.int32)
    return replace(found, launch=np.asarray(numbers[found.launch]))


def stamps_to_save(run: Run) -> Mapping[int, Stamps]:
    """The writers of a GPU run, by output, so that a machine with no GPU need not emulate every block."""
    is_small = sum(launch.block_count for launch in run.job.launches) <= FEW_BLOCKS
    if run.stamps or is_small or run.settings.backend != "cuda":
        return run.stamps
    from kbench.analysis.replays import provenance_without_emulating  # Loads LLVM.
    from kbench.backends.device_provenance import DeviceProvenance

    found = {}
    with suppress(Error), reporting(f"mapping {run.kernel.name}", None) as report:
        if isinstance(provenance := provenance_without_emulating(run), DeviceProvenance):
            for output in range(len(run.comparisons)):
                if stamps := provenance.stamps_of(output, report):
                    found[output] = stamps
    return found


def writers_at(run: Run, output: int, index: Any, progress: Progress | None = None) -> Writers:
    """Those of `output[index]` alone, which is cheap however large the output is. Launches are positions."""
    from kbench.analysis.replays import provenance_of  # Loads LLVM.

    with reporting(f"mapping {run.kernel.name}", progress) as report:
        return provenance_of(run, report).writers(output, index, report)
