"""The one pass in which the emulator runs a job, and the replays that start from what it noted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import Error
from kbench.core.job import Job, Progress, View
from kbench.emulator.checkers.ordering import stamp_site, stamp_thread
from kbench.emulator.device.crews import GaveUpError
from kbench.emulator.device.device_memory import Checkpoint
from kbench.emulator.device.emulation import Cutoff, Emulation, Observer, Schedule
from kbench.emulator.device.outputs import Output, read_output
from kbench.emulator.device.printing import PRINT_LIMIT
from kbench.emulator.device.sites import Sites
from kbench.emulator.state.structs import Status
from kbench.replay.choosing import schedule_of
from kbench.replay.confirming import read_faults
from kbench.replay.counting import BlockProfile, BlockProfiler
from kbench.replay.cures import Trials
from kbench.replay.dependencies import Dependencies
from kbench.replay.effects import Effects, read_effects
from kbench.replay.faults import Fault, Site
from kbench.replay.writers import Writers

SECONDS_PER_INSTRUCTION = 4e-8


class Provenance(Protocol):
    """Knows who wrote each element of a run, and so can have the emulator leave out the other blocks."""

    def writers(self, output: int, index: Any, progress: Progress) -> Writers:
        """Of `output[index]`, for any index that NumPy takes."""

    def around_element(self, output: int, index: tuple[int, ...], progress: Progress) -> "Survey":
        """A pass that took in every block that the element depends on."""

    def around_block(self, launch: int, block: int, progress: Progress) -> "Survey":
        """A pass that took in every block that this one depends on."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey:
    """All that a pass found. It is the `Provenance` of a run on the emulator."""

    job: Job
    schedule: Schedule
    outputs: tuple[Output, ...]
    faults: tuple[Fault, ...]
    harmless: tuple[Fault, ...]
    """Races in which both threads store the same value."""
    sightings: tuple[NDArray[np.uint8], NDArray[np.uint8]]
    """The blocks that had each fault, and the bytes that raced: see `state.sightings`."""
    printed: str
    print_limit: int | None
    """If the kernel printed more than was kept, how much that is."""
    completed: bool
    seconds: float
    """About what the pass cost, from its count of instructions."""
    has_too_many_faults: bool
    cutoff: Cutoff | None
    exchanges: Mapping[int, Site]
    """For each launch whose blocks use what others write with atomics, the first place where they do."""
    profiles: tuple[BlockProfile, ...]
    first_buffer: int
    writable: Mapping[int, int]
    """The size of each global region that the job may write, by its number."""
    written_inputs: tuple[View, ...]
    unforeseen: tuple[View, ...]
    """Arrays that were written although no store seemed to reach them, so earlier reads left no stamps."""
    sites: Sites
    dependencies: Dependencies
    checkpoints: Mapping[int, Checkpoint]
    copied: Mapping[int, NDArray[np.int64]]
    effects: Effects | None = None

    def replay(self, schedule: Schedule, observer: Observer, progress: Progress | None) -> Emulation:
        """Run some blocks again under an observer, from the checkpoint before the first of their launches."""
        self.job.require_unchanged()
        first = min(schedule)
        if first not in self.checkpoints:
            raise Error(f"launch {first} never began, as an earlier one did not end. Mend that first.")
        emulation = Emulation(self.job, schedule, progress, observer, self.checkpoints[first], self.cutoff)
        for number in self.writable:
            emulation.memory.globals[number].make_writable()
        emulation.run().drop_memory()
        return emulation

    def blocks_behind(self, elements: Iterable[tuple[int, tuple[int, ...]]]) -> Schedule:
        """All that some elements depend on, each given by output and index. Empty if nothing wrote them."""
        starts: list[tuple[int, bool]] = []
        for output, index in elements:
            stamps, is_atomic = self.outputs[output].stamps.of_granules(index)
            turns = self.dependencies.turns_at(stamps[stamps != 0]).tolist()
            starts += zip(turns, is_atomic[stamps != 0].tolist(), strict=True)
        return self.dependencies.behind(starts, 0)

    def blocks_before(self, launch: int, block: int) -> Schedule:
        return self.dependencies.blocks_before(launch, block)

    def are_sums(self, output: Output) -> NDArray[np.bool_]:
        """For each element that a sample wrote, whether the last to write it was a read-modify-write."""
        assert output.written is not None
        shape = output.values.shape
        stamps: Any = output.stamps[np.unravel_index(output.written, shape) if shape else np.newaxis]
        sites = stamp_site(stamps[: output.written.size])
        return np.isin(
            sites, [site for site in np.unique(sites).tolist() if Site(self.sites, site).access == "atomic"]
        )

    def writers(self, output: int, index: Any, progress: Progress) -> Writers:
        """What a library copied has the writer of its source, and a sum that of its latest term."""
        stamps: Any = self.outputs[output].stamps[index]
        for number in reversed(range(len(self.job.launches))):
            if (launch := self.job.launches[number]).operation:
                turns = self.dependencies.turns[self.dependencies.turns_at(stamps)]
                is_copied = (stamps != 0) & (turns["launch"] == number)
                places = turns["block"] * launch.thread_count + stamp_thread(stamps)
                earlier = self.copied[number][places * is_copied] if number in self.copied else 0
                stamps = np.where(is_copied, earlier, stamps)
        return self.writers_of(stamps)

    def writers_of(self, stamps: Any) -> Writers:
        written = stamp_site(stamps)
        counts = np.bincount(np.ravel(written), minlength=1)
        lines, files = np.full(len(counts), -1, np.int32), dict[int, set[str]]()
        for site in (np.flatnonzero(counts[1:]) + 1).tolist():
            origin = self.sites.origin(site)
            lines[site] = origin.line
            files.setdefault(origin.line, set()).add(origin.file)
        turns = self.dependencies.turns_at(stamps)

        def of_turn(field: str, dtype: Any) -> NDArray[Any]:
            """An element that nothing wrote has turn -1."""
            return np.asarray(np.append(self.dependencies.turns[field], -1).astype(dtype)[turns])

        return Writers(
            of_turn("block", np.int64),
            np.where(stamps != 0, stamp_thread(stamps), -1).astype(np.int32),
            np.asarray(lines[written]),
            {line: min(names) for line, names in files.items() if len(names) == 1},
            of_turn("launch", np.int32),
        )

    def around_element(self, output: int, index: tuple[int, ...], progress: Progress) -> "Survey":
        return self

    def around_block(self, launch: int, block: int, progress: Progress) -> "Survey":
        return self


def replay_all(job: Job, known: Provenance | None, observer: Observer, progress: Progress) -> Emulation:
    """Run all the blocks that a job chooses under an observer. A `known` hang is cut short."""
    job.require_unchanged()
    cutoff = known.cutoff if isinstance(known, Survey) else None
    return Emulation(job, schedule_of(job), progress, observer, cutoff=cutoff).run()


def take_survey(
    job: Job,
    progress: Progress | None,
    schedule: Schedule | None = None,
    checkpoint: Checkpoint | None = None,
    observer: Observer | None = None,
    keeps_effects: bool = False,
) -> Survey:
    """Run a job with every check on: the blocks of `schedule`, or else those that the job chooses.

    An `observer` takes the place of the profiler, so the survey then has no `profiles`.
    """
    schedule = schedule_of(job) if schedule is None else schedule
    forking = 0 if observer else len(job.launches)
    while True:
        profiler = BlockProfiler()
        try:
            emulation = Emulation(
                job, schedule, progress, observer or profiler, checkpoint, forking=forking
            ).run()
            break
        except GaveUpError as error:
            forking = error.launch
    memory, sites, dependencies = emulation.memory, emulation.sites, Dependencies(emulation)
    skipped = [number for number in range(len(job.launches)) if schedule.get(number, ()) is not None]
    partial = set[int]().union(*map(memory.reach.written_by, skipped))
    outputs = tuple(
        read_output(memory.buffer(view.buffer), view, memory.first_buffer + view.buffer in partial)
        for view in job.outputs
    )
    faults, harmless = read_faults(emulation, outputs, dependencies)
    trials = Trials(job, faults, emulation.checkpoints, dependencies, emulation.instructions)
    faults = tuple(replace(fault, find_cure=trials.cure) for fault in faults)
    shown = {view.buffer for view in (*job.outputs, *job.made)}
    given = [
        view
        for view in job.views
        if view.buffer not in shown and job.buffers[view.buffer].contents is not None
    ]
    survey = Survey(
        job=job,
        schedule=schedule,
        outputs=outputs,
        faults=faults,
        harmless=harmless,
        sightings=emulation.sightings,
        printed="".join(emulation.printer.texts),
        print_limit=PRINT_LIMIT if emulation.machine.muted else None,
        completed=emulation.completed,
        seconds=emulation.instructions * SECONDS_PER_INSTRUCTION,
        has_too_many_faults=emulation.machine.status == Status.TOO_MANY_FAULTS,
        cutoff=emulation.cutoff,
        exchanges={
            each.number: Site(sites, each.exchange_site) for each in emulation.launches if each.exchange_site
        },
        profiles=() if observer else profiler.profiles(emulation),
        first_buffer=memory.first_buffer,
        writable={
            number: each.arena.size for number, each in enumerate(memory.globals) if each.arena.writable
        },
        written_inputs=tuple(view for view in given if memory.buffer(view.buffer).was_written()),
        unforeseen=tuple(
            view for view in job.views if memory.first_buffer + view.buffer in emulation.unforeseen
        ),
        sites=sites,
        dependencies=dependencies,
        checkpoints=emulation.checkpoints,
        copied=emulation.copied,
        effects=read_effects(memory) if keeps_effects else None,
    )
    emulation.drop_memory()
    return survey
