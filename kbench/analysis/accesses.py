"""Which elements of each array a block, warp or thread read and wrote."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.replays import launch_number, provenance_of
from kbench.core.errors import Error
from kbench.core.grids import linear_id, position
from kbench.core.job import Progress
from kbench.core.portions import region_in_words
from kbench.core.progress import reporting
from kbench.core.run import Run, require_run
from kbench.core.terminal import printable
from kbench.replay.footprints import Footprints, Stray
from kbench.replay.shared_use import SharedUse


@dataclass(frozen=True, eq=False, repr=False)
class Accesses:
    read: Mapping[str, NDArray[np.intp]]
    written: Mapping[str, NDArray[np.intp]]
    """For each array by name, sorted flat indices in C order. An atomic both reads and writes."""
    instructions: NDArray[np.int64]
    """For each thread of the block, how many it ran. 0 for those that were not asked about."""
    _shapes: Mapping[str, tuple[int, ...]]
    strays: tuple[Stray, ...] = ()
    """The accesses that were out of bounds, and so were not performed."""
    shared: tuple[SharedUse, ...] = ()

    def __repr__(self) -> str:
        lines = []
        for verb, arrays in (("read", self.read), ("wrote", self.written)):
            parts = [
                region_in_words(name, self._shapes[name], flat) for name, flat in arrays.items() if len(flat)
            ]
            lines.append(f"{verb} {', '.join(parts) or 'nothing'}")
        return printable("\n".join([*lines, *(f"out of bounds: {each}" for each in self.strays)]))


def accesses(
    run: Run,
    block: int | Sequence[int],
    thread: int | Sequence[int] | None = None,
    *,
    warp: int | None = None,
    launch: int = 0,
    progress: Progress | None = None,
) -> Accesses:
    """What a block touched, or one warp or thread of it. `block` and `thread` are (x, y, z) or linear ids."""
    require_run(run, "accesses")
    launch, sizes = launch_number(run, launch)
    threads = range(math.prod(sizes.block))
    if thread is not None and warp is not None:
        raise Error("kb.accesses got both a thread and a warp. Give one of them, or neither for the block.")
    if thread is not None:
        threads = threads[linear_id(thread, sizes.block, "thread") :][:1]
    if warp is not None:
        threads = threads[32 * position(warp, len(threads[::32]), "a block", "warp") :][:32]
    block = linear_id(block, sizes.grid, "block")
    with reporting(f"replaying {run.kernel.name}", progress) as report:
        footprints, sites = replayed_footprints(run, launch, block, threads, report)
    views = sizes.views or run.job.views
    read, written = ({view.name: footprints.elements(view, kind) for view in views} for kind in (False, True))
    shapes = {view.name: view.shape for view in views}
    strays, shared = tuple(footprints.strays(sites)), tuple(footprints.shared(sites))
    return Accesses(read, written, footprints.instructions, shapes, strays, shared)


def replayed_footprints(
    run: Run, launch: int, block: int, threads: range | None, progress: Progress
) -> tuple[Footprints, Any]:
    """With the replay's sites. `launch` is a position in the job, and None stands for all threads."""
    footprints = Footprints(block, threads or range(run.job.launches[launch].thread_count))
    survey = provenance_of(run, progress).around_block(launch, block, progress)
    return footprints, survey.replay(survey.blocks_before(launch, block), footprints, progress).sites
