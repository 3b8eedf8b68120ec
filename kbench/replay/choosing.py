"""Turns the `blocks=` of a run into the blocks that the emulator runs of each launch."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from kbench.core.grids import linear_id
from kbench.core.job import Blocks, Job, Launch
from kbench.emulator.device.emulation import Schedule
from kbench.emulator.device.reach import Reach

_SEEDED_BLOCKS = 4


def schedule_of(job: Job) -> Schedule:
    """A launch whose results a later one may use runs whole, since a chosen block may need any of them."""
    schedule: dict[int, NDArray[np.int64] | None] = dict.fromkeys(range(len(job.launches)))
    if job.blocks is None or job.launches[0].views is not None:
        # The launches of a program keep the blocks that they ran with.
        chosen_then = enumerate(job.launches)
        return {number: each.blocks and _chosen(each.blocks, each) for number, each in chosen_then}  # type: ignore[misc]
    reach, used_later = Reach(job), set[int]()
    for number, launch in reversed(list(enumerate(job.launches))):
        if used_later.isdisjoint(reach.written_by(number)):
            chosen = _chosen(job.blocks, launch)
            schedule[number] = chosen if len(chosen) < launch.block_count else None
        used_later |= reach.read_by(number) | reach.written_by(number)
    return schedule


def _chosen(blocks: Blocks, launch: Launch) -> NDArray[np.int64]:
    return launch.with_peers(_named(blocks, launch))


def _named(blocks: Blocks, launch: Launch) -> NDArray[np.int64]:
    if not isinstance(blocks, str):
        return np.unique([linear_id(block, launch.grid, "block") for block in blocks])
    # The corners of the grid are the first block, the last, and those with a partial tile on each axis.
    corners = product(*((0, extent - 1) for extent in launch.grid))
    count = min(_SEEDED_BLOCKS, launch.block_count)
    seeded = np.random.default_rng(0).choice(launch.block_count, count, replace=False)
    return np.unique([*(linear_id(corner, launch.grid, "block") for corner in corners), *seeded])
