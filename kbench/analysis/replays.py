"""What the functions that replay a run share: finding out which blocks to replay."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.backends.device_provenance import gpu_provenance
from kbench.backends.replaying import emulated
from kbench.backends.saved_provenance import SavedProvenance
from kbench.core.errors import Error
from kbench.core.grids import position
from kbench.core.job import Job, Launch, Progress
from kbench.core.run import Run
from kbench.core.sources import listed
from kbench.replay.choosing import schedule_of
from kbench.replay.survey import Provenance, Survey, take_survey


def replayable(run: Run) -> Job:
    """The run's job as the emulator takes it."""
    return replace(emulated(run), blocks=run.settings.blocks)


def provenance_of(run: Run, progress: Progress) -> Provenance:
    """A run on the emulator comes with it. Any other gets it on first need, and then keeps it."""
    if provenance_without_emulating(run) is None:
        run.provenance.value = take_survey(replayable(run), progress)
    provenance: Provenance = run.provenance.value
    return provenance


def provenance_without_emulating(run: Run) -> Provenance | None:
    """None if only a pass of the emulator over the whole job could tell."""
    if run.provenance.value is None:
        run.provenance.value = (
            SavedProvenance(replayable(run), run.stamps) if run.stamps else gpu_provenance(run)
        )
    provenance: Provenance | None = run.provenance.value
    return provenance


def stretch(progress: Progress, start: float, end: float) -> Progress:
    return lambda share: progress(start + share * (end - start))


def launch_number(run: Run, given: Any) -> tuple[int, Launch]:
    """A launch and its position in the job, from its number. 0 is also the first, and -1 the last."""
    job = run.job
    places = {job.number_of(place): place for place, each in enumerate(job.launches) if not each.operation}
    numbers = list(places)
    if numbers == list(range(len(numbers))) or (given in (0, -1) and given not in places):
        given = numbers[position(given, len(numbers), run.kernel.name, "launch")]
    if not isinstance(given, Integral) or given not in places:
        raise Error(f"{run.kernel.name} has no launch {given!r}. It has {listed(numbers)}.")
    return places[int(given)], job.launches[places[int(given)]]


def blocks_that_ran(run: Run, launch: int) -> NDArray[np.int64] | None:
    """The linear ids of the launch's blocks that a sampled run emulated. None if all of them ran."""
    if run.settings.blocks is None:
        return None
    known = run.provenance.value
    return (known.schedule if isinstance(known, Survey) else schedule_of(replayable(run)))[launch]
