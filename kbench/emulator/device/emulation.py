"""Drives the machine through a job's log, a slice of work at a time."""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import UnsupportedError
from kbench.core.job import Copy, Job, Launch, Progress
from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper, aligned_zeros, dtype_of
from kbench.emulator.device.device_memory import Checkpoint, DeviceMemory
from kbench.emulator.device.endless import LoopWatcher
from kbench.emulator.device.launch import SLOT_BYTES, LoadedLaunch
from kbench.emulator.device.limits import default_budget, require_within_limits
from kbench.emulator.device.outputs import Stamps
from kbench.emulator.device.printing import PRINT_LIMIT, printed
from kbench.emulator.device.reach import Reach
from kbench.emulator.device.sites import Sites
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.machine.scheduler import run_slice
from kbench.emulator.native.functions import entry_point
from kbench.emulator.state.agents import Cluster, Reader, Token
from kbench.emulator.state.structs import (
    COVER_SLOTS,
    FAULT_SLOTS,
    HEADROOM,
    KNOWLEDGE,
    SIGHTINGS,
    SITES,
    Access,
    Block,
    Context,
    Dependency,
    FaultRecord,
    Knowledge,
    Machine,
    Status,
    Turn,
)

SLICE = 200_000
"""Instructions between two visits to Python: a few milliseconds, so that an interrupt is prompt."""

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


class _Table:
    """One of the machine's growing tables. It pauses when fewer than HEADROOM entries are free."""

    def __init__(self, machine: Machine, pointer: str, prefix: str, entry: type) -> None:
        self._machine, self._pointer, self._prefix = machine, pointer, prefix
        self.entries = np.zeros(0, dtype_of(entry))

    @property
    def used(self) -> Any:
        return self.entries[: getattr(self._machine, f"{self._prefix}_count")]

    def make_room(self) -> None:
        used = self.used
        if len(used) + HEADROOM >= len(self.entries):
            self.entries = np.zeros(2 * (len(used) + HEADROOM), used.dtype)
            self.entries[: len(used)] = used
            setattr(self._machine, self._pointer, self.entries.ctypes.data)
            setattr(self._machine, f"{self._prefix}_capacity", len(self.entries))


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
    ) -> None:
        """`checkpoint` is the memory before the schedule's first launch. Launch 0 needs none.

        `programs` gives some launches altered code, with the same variables as their own.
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
        self.faults = np.zeros(FAULT_SLOTS, dtype_of(FaultRecord))
        self.printed: list[str] = []
        self.completed = False
        self.instructions = 0
        """How many warp instructions have run."""
        self._progress = progress
        self._observer = observer
        self._reported_at = monotonic()
        self._printed_size = 0
        self._keeper = keeper = Keeper()
        self.machine = machine = Machine()
        self._contexts = _Table(machine, "contexts", "context", Context)
        self.turns = _Table(machine, "turns", "turn", Turn)
        self.dependencies = _Table(machine, "dependencies", "dependency", Dependency)
        knowledge = _Table(machine, "knowledge", "knowledge", Knowledge)
        self._tokens = _Table(machine, "tokens", "token", Token)
        readers = _Table(machine, "readers", "reader", Reader)
        self._tables = (self._contexts, self.turns, self.dependencies, knowledge, self._tokens, readers)
        machine.budget = job.budget or default_budget(job)
        machine.faults = keeper.pin(self.faults)
        self.sightings = reserved(SIGHTINGS, np.uint8), reserved(SIGHTINGS, np.uint8)
        machine.faulting_blocks, machine.raced_bytes = map(keeper.pin, self.sightings)
        machine.access = keeper.pin(Access())
        machine.covers = keeper.zeros(COVER_SLOTS)
        machine.callee_contexts = keeper.pin(reserved(SITES, np.uint32))
        machine.scratch_registers = keeper.pin(aligned_zeros(2 * SLOT_BYTES * len(machine.scratch_operands)))  # type: ignore[arg-type]
        # In each of these, number 0 stands for none.
        machine.token_count = machine.reader_count = 1
        machine.knowledge_count = machine.knowledge_kept = machine.site_count = 1

    @property
    def sites(self) -> Sites:
        return Sites(self._contexts.used, self.launches)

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
        if self._observer:
            self._observer.begin(self)
        finished = self._finish(loaded)
        loaded.unload(self.machine)
        for memory in self.memory.globals if loaded.program.has_agents else ():
            memory.settle(self._tokens.used["issued_at"])
        return finished

    def _begin(self, loaded: LoadedLaunch) -> None:
        machine = self.machine
        self.launches.append(loaded)
        loaded.install(machine)
        machine.first_cut_block, machine.idle_budget = loaded.launch.block_count, machine.budget // 8
        if (cutoff := self.cutoff) and cutoff.launch == loaded.number:
            machine.first_cut_block, machine.cut_budget = cutoff.block, cutoff.budget
            machine.idle_budget = cutoff.idle_budget
        machine.now += 1
        machine.launched_at = machine.now
        if machine.site_count + len(loaded.program.routines[0].steps) > SITES:
            raise self._unsupported(Status.TOO_MANY_SITES)
        self._contexts.make_room()
        root = self._contexts.entries[machine.context_count]
        root["first_site"] = root["site_offset"] = machine.site_count
        machine.root_context = machine.context_count
        machine.context_count += 1
        machine.site_count += len(loaded.program.routines[0].steps)

    def _finish(self, loaded: LoadedLaunch) -> bool:
        machine, watcher = self.machine, LoopWatcher(loaded)
        while True:
            for table in self._tables:
                table.make_room()
            machine.fuel = SLICE
            status = Status(entry_point(run_slice)(ctypes.addressof(machine)))
            self.instructions += SLICE - machine.fuel
            if self._observer and self._observer.has_enough(self, status):
                return False
            match status:
                case Status.HUNG:
                    self.cutoff = self.cutoff or self._cutoff(loaded)
                    return False
                case Status.FINISHED | Status.TOO_MANY_FAULTS:
                    return status == Status.FINISHED
                case Status.PRINT:
                    self._print(printed(loaded, machine, self.sites.step(machine.status_site).sources))
                case Status.NEEDS_BLOCK:
                    loaded.add_cluster(machine)
                case Status.NEEDS_WRITABLE:
                    region = loaded.areas[machine.status_region].number
                    self.memory.globals[region].make_writable()
                    self.unforeseen.add(region)
                    loaded.written.add(region)
                case Status.NEEDS_FINER:
                    loaded.memory_at(machine, machine.status_region).refine(machine.status_width)
                case Status.AT_BACK_EDGE:
                    watcher.at_back_edge(machine, self.sites)
                case Status.PAUSED:
                    if self.cutoff is None:  # A replay must stop exactly where its cutoff says.
                        watcher.look_if_due(machine)
                        self._limit_waiting(loaded)
                case _:
                    raise self._unsupported(status)
            self._report_progress()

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

    def _print(self, text: str) -> None:
        self.printed.append(text)
        # Even an empty line counts, so that a million of them cannot keep Python busy.
        self._printed_size += max(len(text), self.machine.status_lanes.bit_count())
        self.machine.muted = self._printed_size >= PRINT_LIMIT

    def _report_progress(self) -> None:
        if self._progress and monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = monotonic()
            share = max(self.machine.next_block - 1, 0) / self.machine.block_count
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
