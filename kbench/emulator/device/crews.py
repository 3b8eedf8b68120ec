"""Runs the rest of a launch on several threads, each with a machine of its own.

The machines share global memory with its shadows, the faults and the sites. `state.seniority` and
`checkers.claims` see to it that those end up as one machine would have left them, but for gaps in the clock.
Where they cannot, the crew gives up, and the job starts again with that launch on one machine.
"""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from kbench.core.arithmetic import ceil_div
from kbench.core.memory import reserved
from kbench.core.threads import thread_count
from kbench.emulator.checkers.ordering import FIRST_TOKEN
from kbench.emulator.device.arenas import Keeper, apart, dtype_of
from kbench.emulator.device.claiming import first_claims, may_exchange
from kbench.emulator.device.drivers import Driver
from kbench.emulator.device.tables import Table, Tables
from kbench.emulator.lowering.uniforms import WORKSPACE_ADDRESS
from kbench.emulator.machine.chunks import NO_CHUNK
from kbench.emulator.state.code import Flag, Kind
from kbench.emulator.state.crew import Chunk, Crew
from kbench.emulator.state.records import Dependency, Turn
from kbench.emulator.state.structs import HEADROOM, KNOWLEDGE, MOST_DEPENDENCIES, SITES, Machine, Status

SLICE = 2_000_000
"""Longer than one machine's, since the threads queue for Python's lock between slices."""
WORK_PER_THREAD = 200_000
"""With fewer instructions for it, another thread would not repay its start."""

_CHUNKS_PER_THREAD = 32
_MOST_CHUNKS = 1 << 18
_OPERATIONS_PER_THREAD = 1 << 22
"""Room for tokens, and as much for their readers."""
_MOST_WAITING = 0.4
_PATIENCE = 3
"""The last thread retires once it has spent that share of so many slices in a row waiting for others."""


class GaveUpError(Exception):
    def __init__(self, launch: int) -> None:
        self.launch = launch
        """The first one that must run on one machine."""


def threads_for(driver: Driver) -> int:
    """How many the rest of a launch is worth, going by its blocks so far."""
    machine, loaded = driver.machine, driver.loaded
    left = machine.block_count - machine.next_block
    worth = driver.instructions * left // max(machine.next_block, 1) // WORK_PER_THREAD
    threads = min(thread_count(), 1 + left // machine.cluster_size, 1 + worth)
    if threads == 1 or machine.resident_count > machine.cluster_size:
        return 1
    syncs_grid = loaded.program.uniforms.specials.keys() & WORKSPACE_ADDRESS
    # Every access to a heap reads its table of allocations, which no claim covers.
    has_heap = any(area.is_heap for area in loaded.areas)
    # A sample's wait for another block is cut short at a pause, and a crew pauses elsewhere.
    may_wait_in_vain = loaded.blocks is not None and may_exchange(loaded)
    return 1 if syncs_grid or has_heap or may_wait_in_vain else threads


@dataclass
class _Member:
    driver: Driver
    turns: Table
    dependencies: Table
    tallies: np.ndarray


class Fork:
    """One launch, from the moment at which its machine gets helpers."""

    def __init__(self, first: Driver, tables: Tables, threads: int, launches_left: int) -> None:
        """`launches_left` counts this one. Each gets a share of the numbers that the job has left."""
        self._first, self._tables, self._keeper = first, tables, Keeper()
        machine, loaded = first.machine, first.loaded
        self._before = Machine.from_buffer_copy(machine)
        self._granules = [memory.granule for memory in first.residents.shared]
        self._crew = crew = Crew(first_block=machine.next_block, block_count=machine.block_count)
        crew.may_exchange = may_exchange(loaded)
        # A chunk that waits to be senior at its first block could not run the others meanwhile.
        is_ordered = crew.may_exchange or np.any(loaded.program.ops["kind"] == Kind.PRINT)
        clusters = (machine.block_count - machine.next_block) // machine.cluster_size
        each = ceil_div(clusters, _MOST_CHUNKS if is_ordered else _CHUNKS_PER_THREAD * threads)
        crew.chunk_size, crew.chunk_count = each * machine.cluster_size, 1 + ceil_div(clusters, each)
        crew.chunks, crew.next_chunk[0] = self._keeper.zeros(crew.chunk_count, dtype_of(Chunk)), 1
        crew.first_time, crew.first_agent = machine.now, machine.agent_count
        crew.stride = (FIRST_TOKEN - machine.now) // (2 * launches_left * crew.chunk_count)
        crew.first_node, self._nodes = machine.knowledge_count, KNOWLEDGE - machine.knowledge_count
        if crew.may_exchange and np.any(loaded.program.ops["flags"] & Flag.RELEASES):
            crew.node_stride = self._nodes // (2 * launches_left * crew.chunk_count)
        self._claims = first_claims(loaded, machine.launched_at)
        crew.claims = self._keeper.pin(self._claims)
        tables.contexts.reserve(SITES // 2)
        tables.knowledge.reserve(KNOWLEDGE + 2 * HEADROOM)
        for table in (tables.tokens, tables.readers) if loaded.program.has_agents else ():
            table.reserve(len(table.used) + threads * _OPERATIONS_PER_THREAD)
        self._threads = self._staying = threads
        self._members: list[_Member] = []

    def run(self, attend: Callable[[list[Driver], int], None]) -> list[Driver]:
        """`attend` is called now and then on this thread, with how many blocks have begun."""
        crew, first, tables = self._crew, self._first, self._tables
        copies = [apart(first.machine) for _ in range(1, self._threads)]
        earlier_turns, own_claims = tables.turns.used.copy(), reserved(self._claims.size, np.int64, True)
        claimed = np.flatnonzero(self._claims)
        own_claims[claimed] = self._claims[claimed]

        def lead() -> None:
            first.machine.block_count = first.machine.next_block
            first.machine.time_limit = crew.first_time + crew.stride
            self._work(0, first, tables.turns, tables.dependencies, own_claims)

        def assist(number: int, machine: Machine) -> None:
            driver = Driver(machine, first.loaded, first.printer, first.sites, first)
            turns = Table(machine, "turns", "turn", Turn)
            dependencies = Table(machine, "dependencies", "dependency", Dependency)
            turns.fill(earlier_turns)
            dependencies.fill(dependencies.entries)
            machine.chunk, machine.block_count = NO_CHUNK, machine.next_block
            self._work(number, driver, turns, dependencies, reserved(self._claims.size, np.int64, True))

        with ThreadPoolExecutor(self._threads, "kbench") as pool:
            try:
                tasks = [pool.submit(lead), *(pool.submit(assist, *each) for each in enumerate(copies, 1))]
                pause = 0.001
                while (state := wait(tasks, pause, FIRST_EXCEPTION)).not_done and not crew.has_failed:
                    for task in state.done:
                        task.result()
                    begun = min(
                        crew.first_block + (crew.next_chunk[0] - 1) * crew.chunk_size, crew.block_count
                    )
                    attend([member.driver for member in self._members], begun)
                    pause = min(2 * pause, 0.05)
                for task in state.done:
                    task.result()
            except BaseException:
                crew.has_failed = True
                raise
        self._join(len(earlier_turns))
        return [member.driver for member in self._members]

    def _work(
        self, number: int, driver: Driver, turns: Table, dependencies: Table, own_claims: np.ndarray
    ) -> None:
        crew, machine, tables = self._crew, driver.machine, self._tables
        member = _Member(driver, turns, dependencies, np.zeros(machine.fault_slots, np.int64))
        self._members.append(member)
        self._enlist(number, machine)
        machine.own_claims, machine.tallies = map(self._keeper.pin, (own_claims, member.tallies))
        idle_slices = 0
        while not crew.has_failed:
            if turns.is_full(machine):
                self._keeper.keep(turns.entries)  # The chunks that are done point into it.
            turns.make_room()
            dependencies.make_room()
            started, machine.waited = time.monotonic_ns(), 0
            status = driver.run_slice(SLICE)
            if status == Status.FINISHED:
                return
            if status == Status.PAUSED:
                driver.watcher.look_if_due(machine)
                is_idle = machine.waited > _MOST_WAITING * (time.monotonic_ns() - started)
                idle_slices = idle_slices + 1 if is_idle else 0
                if idle_slices >= _PATIENCE and 0 < number == self._staying - 1:
                    machine.is_retiring, self._staying = True, number
            elif not driver.serve(status):
                crew.has_failed = True
            if any(table.is_full(machine) for table in (tables.contexts, tables.tokens, tables.readers)):
                crew.has_failed = True

    def _enlist(self, number: int, machine: Machine) -> None:
        """Give a machine its part of the tables that all share."""
        crew, before = self._crew, self._before
        machine.crew = ctypes.addressof(crew)  # type: ignore[assignment]
        machine.search, machine.search_step = before.search + self._threads + number, self._threads
        machine.search_root = 0
        nodes = crew.node_stride or self._nodes // self._threads
        machine.knowledge_limit = crew.first_node + (number + 1) * nodes
        if number:
            machine.knowledge_count = machine.knowledge_kept = machine.knowledge_limit - nodes
        if self._first.loaded.program.has_agents:
            machine.token_count += number * _OPERATIONS_PER_THREAD
            machine.reader_count += number * _OPERATIONS_PER_THREAD
            machine.token_capacity = machine.token_count + _OPERATIONS_PER_THREAD
            machine.reader_capacity = machine.reader_count + _OPERATIONS_PER_THREAD

    def _join(self, earlier_turns: int) -> None:
        """Leave the first machine as if it had run all the blocks."""
        crew, machine, tables, members = self._crew, self._first.machine, self._tables, self._members
        # One machine would have kept the finer granules for all later blocks, and counted faults by them.
        granules = ([memory.granule for memory in member.driver.residents.shared] for member in members)
        if crew.has_failed or (crew.fault_count and any(each != self._granules for each in granules)):
            raise GaveUpError(self._first.loaded.number)
        later = np.concatenate([member.turns.used[earlier_turns:] for member in members])
        tables.turns.fill(np.concatenate([tables.turns.used[:earlier_turns], later[later["time"].argsort()]]))
        links = np.concatenate([member.dependencies.used for member in members])
        keys = (
            (links["reader"].astype(np.int64) << 32)
            + (links["writer"].astype(np.int64) << 2)
            + links["flags"]
        )
        tables.dependencies.fill(links[np.unique(keys, return_index=True)[1][:MOST_DEPENDENCIES]])
        for table in (tables.tokens, tables.readers):
            table.reserve(0)  # All its room is this machine's again.
        tables.faults["count"] += sum(member.tallies for member in members)
        machine.fault_count, machine.exchange_site = crew.fault_count, crew.exchange_site
        machine.context_count, machine.site_count = crew.context_count, crew.site_count
        machine.now = crew.first_time + crew.chunk_count * crew.stride
        machine.agent_count = crew.first_agent + crew.chunk_count * crew.stride
        if crew.node_stride:
            machine.knowledge_count = crew.first_node + crew.chunk_count * crew.node_stride
            machine.knowledge_kept = machine.knowledge_count
        machine.search = max(member.driver.machine.search for member in members)
        machine.muted = self._first.printer.is_full
        machine.next_block = machine.block_count = crew.block_count
        for name in ("crew", "chunk", "chunk_time", "chunks_done", "is_junior"):
            setattr(machine, name, 0)
        for memory in self._first.loaded.memory.globals:
            memory.arena.is_frozen = False
