"""Drives the machine through a job's log, a slice of work at a time."""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import UnsupportedError
from kbench.core.job import Copy, Job, Launch, Progress
from kbench.core.memory import reserved
from kbench.emulator.checkers.ordering import FIRST_TOKEN
from kbench.emulator.device.arenas import Keeper, apart
from kbench.emulator.device.crews import Fork, GaveUpError, threads_for
from kbench.emulator.device.device_memory import Checkpoint, DeviceMemory
from kbench.emulator.device.drivers import Driver
from kbench.emulator.device.fusing import Thermometer, fuser_of
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.device.limits import default_budget, require_within_limits
from kbench.emulator.device.outputs import Stamps
from kbench.emulator.device.printing import Printer
from kbench.emulator.device.reach import Reach
from kbench.emulator.device.sites import Sites
from kbench.emulator.device.tables import Tables
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.state.agents import Cluster
from kbench.emulator.state.structs import HEADROOM, KNOWLEDGE, SIGHTINGS, SITES, Block, Machine, Status

SLICE = 200_000
"""Instructions between two visits to Python: a few milliseconds, so that an interrupt is prompt."""
FIRST_SLICE = 50_000
"""After so many, a launch may get more threads."""

_SHORT_BUDGET = 1 << 21
"""How long to go on with a block that is known to hang, or that may wait for one that will not run."""
_PROGRESS_SECONDS = 0.05
_EXHAUSTED = {
    Status.TOO_MANY_SITES: f"its calls, if all were inlined, would make more than {SITES:,} instructions",
    Status.OUT_OF_TIME: "it synchronises more than 500 million times",
    Status.TOO_MUCH_KNOWLEDGE: f"it has more than {KNOWLEDGE:,} fences and partial barriers to keep track of",
}


class Observer(Protocol):
    """The Python half of a replay's instrumentation: see `machine.observing`."""

    def begin(self, emulation: "Emulation") -> None:
        """`emulation.launches[-1]` is about to run."""

    def has_enough(self, emulation: "Emulation", status: Status) -> bool:
        """Called after each slice. Ends the replay if true."""


Schedule = Mapping[int, NDArray[np.int64] | None]
"""For the number of each launch that is to run, the sorted ids of its blocks that are, or None for all."""


@dataclass(frozen=True, slots=True)
class Cutoff:
    """Where a run hung, so that a replay of it can give up sooner."""

    launch: int
    block: int
    budget: int
    """For that block, and for those after it, which never began."""
    idle_budget: int


class Emulation:
    """One pass over a job, or over some of its blocks. The same arguments always give the same result."""

    def __init__(
        self,
        job: Job,
        schedule: Schedule,
        progress: Progress | None = None,
        observer: Observer | None = None,
        checkpoint: Checkpoint | None = None,
        cutoff: Cutoff | None = None,
        programs: Mapping[int, LoweredKernel] | None = None,
        forking: int = 0,
    ) -> None:
        """`checkpoint` is the memory before the schedule's first launch. Launch 0 needs none.

        `programs` gives some launches altered code, with the same variables as their own. The launches with a
        number below `forking` may use many threads, and `run` may then raise `GaveUpError`.
        """
        self.job, self.schedule = job, schedule
        reach = Reach(job)
        for number, program in (programs or {}).items():
            reach.kernels[number] = program
        for number, blocks in schedule.items():
            launch = job.launches[number]
            count = launch.block_count if blocks is None else len(blocks)
            require_within_limits(job, launch, reach.kernels[number], count)
        self.memory = DeviceMemory(job, reach, all(blocks is None for blocks in schedule.values()))
        self.checkpoints: dict[int, Checkpoint] = {min(schedule, default=0): checkpoint or {}}
        """The memory before each launch that began."""
        self.cutoff = cutoff
        self.unforeseen: set[int] = set()
        """The global regions that were written through a pointer that `find_pointers` could not follow."""
        self.launches: list[LoadedLaunch] = []
        self.copied: dict[int, NDArray[np.int64]] = {}
        """For each launch that stands for a copy, the stamp of the last write to what each thread reads."""
        self.completed = False
        self.instructions = 0
        """How many warp instructions have run."""
        self.printer = Printer()
        self.machine = machine = apart(Machine())
        self.tables = Tables(machine, sum(len(kernel.ops) for kernel in reach.modules.values()))
        self.faults = self.tables.faults
        self.sightings = reserved(SIGHTINGS, np.uint8), reserved(SIGHTINGS, np.uint8)
        self._progress, self._observer, self._forking = progress, observer, forking
        self._has_forked = False
        self._reported_at = monotonic()
        self._keeper = keeper = Keeper()
        machine.budget = job.budget or default_budget(job)
        machine.faulting_blocks, machine.raced_bytes = map(keeper.pin, self.sightings)
        machine.callee_contexts = keeper.pin(reserved(SITES, np.uint32))
        # In each of these, number 0 stands for none.
        machine.knowledge_count = machine.knowledge_kept = machine.site_count = 1

    @property
    def sites(self) -> Sites:
        return self._sites_of(self.machine)

    def _sites_of(self, machine: Machine) -> Sites:
        return Sites(self.tables.contexts.entries[: machine.context_count], self.launches)

    def run(self) -> "Emulation":
        memory, first = self.memory, min(self.schedule, default=0)
        checkpoint, changed, number = self.checkpoints[first], set[int](), 0
        memory.restore(checkpoint)
        for command in self.job.log:
            if isinstance(command, Copy):
                region = memory.first_buffer + command.buffer
                if number > first or region not in checkpoint:
                    memory.copy(command)
                    changed |= {region} if number > first else set()
            elif isinstance(command, Launch):
                if number in self.schedule:
                    checkpoint = self.checkpoints[number] = memory.checkpoint(checkpoint, changed)
                    if not self._launch(number):
                        return self
                    changed = set(self.launches[-1].written)
                number += 1
        self.completed = True
        return self

    def drop_memory(self) -> None:
        """Free the memory of an emulation that has ended. Its sites live on, and need only the names."""
        self.memory.globals.clear()
        for loaded in self.launches:
            loaded.areas = [replace(area, memory=None) for area in loaded.areas]

    def _launch(self, number: int) -> bool:
        """Tell whether it ran to its end."""
        self.memory.prepare_launch()
        loaded = LoadedLaunch(number, self.schedule[number], self.memory)
        if loaded.launch.operation and self.schedule[number] is None:
            target, source = (value.pointers[0] for value in loaded.launch.parameters)
            if (memory := self.memory.buffer(source.buffer)).arena.writable:
                self.copied[number] = Stamps(memory, source)[...].reshape(math.prod(target.shape), -1).max(1)
        self._begin(loaded)
        driver = Driver(self.machine, loaded, self.printer, self._sites_of)
        if self._observer:
            self._observer.begin(self)
        finished = self._finish(driver)
        loaded.unload(self.machine)
        for memory in self.memory.globals if loaded.program.has_agents else ():
            if memory.arena.writable:
                memory.settle(self.tables.tokens.entries["issued_at"])
        return finished

    def _begin(self, loaded: LoadedLaunch) -> None:
        machine = self.machine
        self.launches.append(loaded)
        loaded.install(machine)
        machine.first_cut_block, machine.idle_budget = loaded.launch.block_count, machine.budget // 8
        if (cutoff := self.cutoff) and cutoff.launch == loaded.number:
            machine.first_cut_block, machine.cut_budget = cutoff.block, cutoff.budget
            machine.idle_budget = cutoff.idle_budget
        machine.stretches = self._keeper.pin(fuser_of(loaded.program).stretches)
        self._keeper.keep(fuser_of(loaded.program))
        machine.time_limit, machine.knowledge_limit, machine.search_step = (
            FIRST_TOKEN - HEADROOM,
            KNOWLEDGE,
            1,
        )
        # No token outlasts its launch, so their numbers start again. Number 0 stands for none.
        machine.token_count = machine.reader_count = 1
        for remembered in (machine.reader_lists, machine.cleared_writers):
            ctypes.memset(remembered, 0, ctypes.sizeof(remembered))  # type: ignore[arg-type]
        machine.now += 1
        machine.launched_at = machine.now
        if machine.site_count + len(loaded.program.routines[0].steps) > SITES:
            raise self._unsupported(Status.TOO_MANY_SITES)
        self.tables.contexts.make_room()
        root = self.tables.contexts.entries[machine.context_count]
        root["first_site"] = root["site_offset"] = machine.site_count
        machine.root_context = machine.context_count
        machine.context_count += 1
        machine.site_count += len(loaded.program.routines[0].steps)

    def _finish(self, driver: Driver) -> bool:
        machine, loaded = self.machine, driver.loaded
        thermometer, earlier = Thermometer(loaded.program), self.instructions

        def attend(drivers: list[Driver], begun: int, threads: int = 1) -> None:
            done = sum(each.instructions for each in drivers)
            self.instructions = earlier + done
            to_come = max(done * (loaded.block_count / max(begun, 1) - 1), 1) / threads
            thermometer.read([each.heat for each in drivers], done, to_come)
            self._report_progress(max(begun - 1, 0) / loaded.block_count)

        while True:
            self.tables.make_room()
            status = driver.run_slice(SLICE if driver.instructions else FIRST_SLICE)
            self.instructions = earlier + driver.instructions
            if self._observer and self._observer.has_enough(self, status):
                return False
            match status:
                case Status.HUNG:
                    self.cutoff = self.cutoff or self._cutoff(loaded)
                    return False
                case Status.FINISHED | Status.TOO_MANY_FAULTS:
                    thermometer.read([driver.heat], driver.instructions, 0)
                    return status == Status.FINISHED
                case _ if driver.serve(status):
                    pass
                case Status.NEEDS_BLOCK:
                    driver.residents.add_cluster()
                case Status.NEEDS_WRITABLE:
                    region = loaded.areas[machine.status_region].number
                    self.memory.globals[region].make_writable()
                    self.unforeseen.add(region)
                    loaded.written.add(region)
                case Status.NEEDS_FINER:
                    region = loaded.areas[machine.status_region].number
                    self.memory.globals[region].refine(machine.status_width)
                case Status.PAUSED if loaded.number < self._forking and (threads := threads_for(driver)) > 1:
                    self._has_forked = True
                    fork = Fork(driver, self.tables, threads, len(self.schedule) - len(self.launches) + 1)
                    drivers = fork.run(partial(attend, threads=threads))
                    self.instructions = earlier + sum(each.instructions for each in drivers)
                    thermometer.read([each.heat for each in drivers], self.instructions - earlier, 0)
                    return True
                case Status.PAUSED:
                    if self.cutoff is None:  # A replay must stop exactly where its cutoff says.
                        driver.watcher.look_if_due(machine)
                        self._limit_waiting(loaded)
                case Status.OUT_OF_TIME | Status.TOO_MUCH_KNOWLEDGE if self._has_forked:
                    raise GaveUpError(0)  # A crew leaves many numbers unused.
                case _:
                    raise self._unsupported(status)
            attend([driver], machine.next_block)

    def _limit_waiting(self, loaded: LoadedLaunch) -> None:
        """A block of a sample may be waiting for one that will never run."""
        machine = self.machine
        if self.job.blocks is not None and loaded.blocks is not None and machine.exchange_site:
            machine.idle_budget = min(machine.idle_budget, _SHORT_BUDGET + machine.longest_wait)

    def _cutoff(self, loaded: LoadedLaunch) -> Cutoff:
        """A loop that was proved endless cost little. One that used up its budget is not run again."""
        machine, block = self.machine, Block.at(self.machine.block)
        is_spent = block.work > block.budget and not block.is_endless
        budget = min(block.budget, _SHORT_BUDGET) if is_spent else block.budget
        return Cutoff(
            loaded.number, Cluster.at(block.cluster).first_block, budget, machine.longest_wait + SLICE
        )

    def _report_progress(self, share: float) -> None:
        """`share` is that of the running launch."""
        if self._progress and monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = monotonic()
            self._progress((len(self.launches) - 1 + share) / len(self.schedule))

    def _unsupported(self, status: Status) -> UnsupportedError:
        if status in _EXHAUSTED:
            kernel = self.launches[-1].launch.module
            problem = f"{kernel.file}: {kernel.name} is too much for the emulator: {_EXHAUSTED[status]}"
        else:
            site = self.machine.status_site
            step = self.sites.step(site)
            problem = f"{self.sites.origin(site)}: the emulator cannot run {step.name}"
        return UnsupportedError(f'{problem}. Run it on a GPU, with backend="cuda".')
