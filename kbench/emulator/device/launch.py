"""Lays out one launch for the machine: its shape, its code and its table of regions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arithmetic import ceil_div
from kbench.core.device import (
    BLOCKS_PER_MULTIPROCESSOR,
    MULTIPROCESSORS,
    SHARED_PER_MULTIPROCESSOR,
    THREADS_PER_MULTIPROCESSOR,
)
from kbench.core.errors import UnsupportedError
from kbench.core.faults import Space
from kbench.core.grids import clusters_of
from kbench.emulator.device.arenas import Keeper, Memory, dtype_of
from kbench.emulator.device.device_memory import DeviceMemory
from kbench.emulator.device.heap import entries_of
from kbench.emulator.device.limits import MAX_BLOCK_BYTES
from kbench.emulator.device.routes import find_routes
from kbench.emulator.device.views import Views
from kbench.emulator.lowering.layout import DYNAMIC_SHARED, GRID_WORKSPACE, Extent, padded
from kbench.emulator.lowering.uniforms import BLOCK_REGISTERS
from kbench.emulator.state.code import SHARED_REGIONS, WINDOW_SHIFT, region_address
from kbench.emulator.state.memory import Region
from kbench.emulator.state.structs import Machine
from kbench.ptx.heap import HEAP

SLOT_BYTES = 32 * 4


@dataclass(frozen=True, slots=True)
class Area:
    """A region as Python sees it. A buffer has no extent: the job's views describe it."""

    space: Space
    number: int
    start: int
    size: int
    extent: Extent | None
    memory: Memory | None
    rank: int | None = None
    """Of the block whose shared memory `mapa` has mapped. One past the last stands for all beyond."""

    @property
    def is_heap(self) -> bool:
        return self.extent is not None and self.extent.variable is HEAP


class LoadedLaunch:
    def __init__(self, number: int, blocks: NDArray[np.int64] | None, memory: DeviceMemory) -> None:
        self.number = number
        self.launch = launch = memory.job.launches[number]
        self.blocks = blocks = None if blocks is None else launch.with_peers(blocks)
        """The sorted ids of those that are to run, or None for all."""
        self.order = blocks
        """The same in the order in which they start. It is None only if that is the order of their ids."""
        if launch.cluster_size > 1:
            every = np.arange(launch.block_count) if blocks is None else blocks
            self.order = clusters_of(every, launch.grid, launch.cluster).ravel()
        self.program = program = memory.reach.kernels[number]
        self.memory = memory
        self.written = memory.reach.written_by(number)
        """The global regions that it may write."""
        self.routes = find_routes(memory.reach, launch, number)
        """For the global regions that it might reach by two routes, each op's `aliasing.Route`."""
        self.block_count = launch.block_count if blocks is None else len(blocks)
        self.threads = launch.thread_count
        self.warps = ceil_div(self.threads, 32)
        self.shared_size = program.layout.static_shared + padded(launch.shared)
        self.exchange_site = 0
        """Once it has ended, `Machine.exchange_site`."""
        self.has_overlapped = False
        """Whether blocks ran side by side, since one of them waited for another."""
        self.heaps: dict[int, NDArray[Any]] = {}
        """Once it has ended, the entries of each heap by its region's number."""
        self.views = Views(memory.job, launch, program)
        self.parameters = [memory.encoded(value) for value in launch.parameters]
        self.areas = [area for space in Space for area in self._areas(space)]
        self._keeper = Keeper()

    @property
    def has_grid_workspace(self) -> bool:
        """`grid.sync()` traps without it. It could never return unless all blocks were running at once."""
        launch = self.launch
        return launch.allows_grid_sync and launch.block_count == self.block_count <= self._resident_limit

    @property
    def _resident_limit(self) -> int:
        each = min(BLOCKS_PER_MULTIPROCESSOR, THREADS_PER_MULTIPROCESSOR // (32 * self.warps))
        each = min(each, SHARED_PER_MULTIPROCESSOR // (self.shared_size + 1) or 1)
        block_bytes = self.warps * (self.program.layout.local_size + self.program.register_slots * SLOT_BYTES)
        size = self.launch.cluster_size
        return (min(MULTIPROCESSORS * each, MAX_BLOCK_BYTES // block_bytes) // size or 1) * size

    def ordinals(self, blocks: NDArray[Any]) -> NDArray[Any]:
        """The position of each of some blocks among those that start."""
        if self.order is None:
            return blocks
        by_id = np.argsort(self.order)
        return by_id[self.order.searchsorted(blocks, sorter=by_id)]

    def is_compilers_own(self, area: Area) -> bool:
        """What passes through shared memory is Triton's choice, not its user's."""
        return self.launch.module.dialect.manages_threads and area.space == Space.SHARED

    def buffer_of(self, area: Area) -> int:
        """The number in the job of an area that has no extent."""
        return area.number - self.memory.first_buffer

    def peer_number(self, area: Area) -> int:
        """See `Region.peer`."""
        return 0 if area.rank in (None, self.launch.cluster_size) else (area.rank or 0) + 1

    def install(self, machine: Machine) -> None:
        keeper, program = self._keeper, self.program
        rows = [
            (area.start, area.size, *((area.extent.base, area.extent.lane_stride) if area.extent else (0, 0)),
             area.memory.address if area.memory else 0, self.peer_number(area),
             area.is_heap if area.extent else self.views.table(self.buffer_of(area), area.start, keeper),
             area.is_heap, area.extent is not None and area.extent.variable is GRID_WORKSPACE)
            for area in self.areas
        ]  # fmt: skip
        machine.regions = keeper.pin(np.array(rows, dtype_of(Region)))
        for number, memory in enumerate(self.memory.globals):
            memory.watch_routes(self.routes.get(number))
            memory.arena.lowest_page, memory.arena.highest_page = memory.pages.size, 0
        for space in range(len(Space) + 1):
            machine.first_region[space] = sum(area.space < space for area in self.areas)
        for position, name in enumerate(BLOCK_REGISTERS):
            register = program.uniforms.specials.get(name)
            machine.block_registers[position] = register.number if register else 0
        for axis in range(3):
            machine.grid[axis] = self.launch.grid[axis]
            machine.cluster_shape[axis] = self.launch.cluster[axis]
        machine.cluster_size = self.launch.cluster_size
        machine.shared_regions = len(program.layout.extents[Space.SHARED])
        machine.shares_memory = program.layout.maps_peers and machine.cluster_size > 1
        machine.ops = keeper.pin(program.ops)
        machine.register_slots = program.register_slots
        machine.shared_size = self.shared_size
        zeroed = program.layout.zeroed_shared()
        machine.zeroed_shared_start, machine.zeroed_shared_size = zeroed.start, len(zeroed)
        machine.launch, machine.block_count = self.number, self.block_count
        machine.chosen_blocks = 0 if self.order is None else keeper.pin(self.order)  # type: ignore[assignment]
        machine.thread_count = self.threads
        machine.warp_count = self.warps
        machine.next_block = machine.exchange_site = machine.longest_wait = 0
        machine.observer = machine.only_counts = 0
        machine.resident_limit = self._resident_limit

    def unload(self, machine: Machine) -> None:
        """What findings need stays."""
        self.heaps = {
            area.number: entries_of(area.memory) for area in self.areas if area.is_heap and area.memory
        }
        self.exchange_site, self.has_overlapped = (
            machine.exchange_site,
            machine.resident_count > machine.cluster_size,
        )
        self._keeper = Keeper()

    def _is_freed(self, region: int) -> bool:
        return self.memory.job.buffers[region - self.memory.first_buffer].freed_at is not None

    def _areas(self, space: Space) -> list[Area]:
        extents: list[Extent | None] = list(self.program.layout.extents[space])
        memories: list[Memory | None] = [None] * len(extents)
        if space == Space.GLOBAL:
            extents = [*self.memory.variables, *[None] * len(self.memory.job.buffers)]
            memories = list(self.memory.globals)
        elif space == Space.CONST:
            memories = list(self.memory.constants[self.program.ptx])
        elif space == Space.PARAM:
            order = [parameter.name for parameter in self.program.routines[0].function.parameters]
            variables = [extent.variable for extent in self.program.layout.extents[space] if extent.variable]
            memories = [Memory(self.parameters[order.index(variable.name)]) for variable in variables]
        elif space == Space.SHARED:
            dynamic = self.program.layout.extents[space][DYNAMIC_SHARED]
            extents[DYNAMIC_SHARED] = replace(
                dynamic, size=self.launch.shared, base=self.program.layout.static_shared
            )
        areas = []
        for number, (extent, memory) in enumerate(zip(extents, memories, strict=True)):
            start = self.memory.start(number) if space == Space.GLOBAL else region_address(space, number)
            start += extent.skew if extent else 0
            size = memory.arena.size if memory else extent.size if extent else 0
            if space == Space.GLOBAL and not extent and self._is_freed(number):
                size = 0
            areas.append(Area(space, number, start, size, extent, memory))
        return (
            areas + self._in_peers(areas)
            if space == Space.SHARED and self.program.layout.maps_peers
            else areas
        )

    def _in_peers(self, own: list[Area]) -> list[Area]:
        size, module = self.launch.cluster_size, self.launch.module
        if len(own) * (size + 2) > SHARED_REGIONS:
            raise UnsupportedError(
                f"{module.file}: in a cluster of {size} blocks the emulator can tell "
                f"{SHARED_REGIONS // (size + 2) - 2} shared variables apart, and {module.name} has "
                f'{len(own) - 2}. Merge some into a struct, or run with backend="cuda".'
            )
        return [
            replace(
                area,
                number=area.number + (rank + 1) * len(own),
                start=area.start + ((rank + 1) * len(own) << WINDOW_SHIFT),
                size=area.size if rank < size else 0,
                rank=rank,
            )
            for rank in range(size + 1)
            for area in own
        ]
