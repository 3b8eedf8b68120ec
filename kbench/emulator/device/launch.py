"""Lays out one launch for the machine: its table of regions, and the state of each resident block."""

import ctypes
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.device import MULTIPROCESSORS
from kbench.core.errors import UnsupportedError
from kbench.core.faults import Space
from kbench.core.grids import clusters_of
from kbench.core.memory import Bytes, reserved
from kbench.core.ptx import KERNELS_CACHED
from kbench.emulator.device.arenas import BlockMemory, Keeper, Memory, aligned_zeros, dtype_of
from kbench.emulator.device.device_memory import DeviceMemory
from kbench.emulator.device.heap import entries_of
from kbench.emulator.device.limits import MAX_BLOCK_BYTES
from kbench.emulator.device.routes import find_routes
from kbench.emulator.device.views import Views
from kbench.emulator.lowering.layout import DYNAMIC_SHARED, GRID_WORKSPACE, Extent, padded
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.steps import Reg
from kbench.emulator.lowering.uniforms import BLOCK_REGISTERS, WORKSPACE_ADDRESS, special_values
from kbench.emulator.state.agents import USER_SLOTS, BlockAgents, Cluster, MemoryBarrier, WarpAgents
from kbench.emulator.state.code import ALL_LANES, SHARED_REGIONS, WINDOW_SHIFT, Flag, region_address
from kbench.emulator.state.structs import PENDING_COPIES, Block, Machine, PendingCopy, Region, Warp
from kbench.ptx.heap import HEAP

SLOT_BYTES = 32 * 4
_THREADS_PER_MULTIPROCESSOR = 2048
_BLOCKS_PER_MULTIPROCESSOR = 32
_SHARED_PER_MULTIPROCESSOR = 228 << 10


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
        self.warps = -(-self.threads // 32)
        self.shared_size = program.layout.static_shared + padded(launch.shared)
        self.exchange_site = 0
        """Once it has ended, `Machine.exchange_site`."""
        self.has_overlapped = False
        """Whether blocks ran side by side, since one of them waited for another."""
        self.heaps: dict[int, NDArray[Any]] = {}
        """Once it has ended, the entries of each heap by its region's number."""
        self.views = Views(memory.job, launch, program)
        self._shared: list[Memory] = []
        self._parameters = [memory.encoded(value) for value in launch.parameters]
        self.areas = [area for space in Space for area in self._areas(space)]
        self._keeper = Keeper()

    @property
    def has_grid_workspace(self) -> bool:
        """`grid.sync()` traps without it. It could never return unless all blocks were running at once."""
        launch = self.launch
        return launch.allows_grid_sync and launch.block_count == self.block_count <= self._resident_limit

    @property
    def _resident_limit(self) -> int:
        each = min(_BLOCKS_PER_MULTIPROCESSOR, _THREADS_PER_MULTIPROCESSOR // (32 * self.warps))
        each = min(each, _SHARED_PER_MULTIPROCESSOR // (self.shared_size + 1) or 1)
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
             area.is_heap)
            for area in self.areas
        ]  # fmt: skip
        machine.regions = keeper.pin(np.array(rows, dtype_of(Region)))
        for number, memory in enumerate(self.memory.globals):
            memory.watch_routes(self.routes.get(number))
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
        machine.next_block = machine.resident_count = machine.idle_work = 0
        machine.exchange_site = machine.longest_wait = machine.watched_warp = machine.observer = 0
        machine.resident_limit = self._resident_limit
        self._resident = np.zeros(machine.resident_limit, np.int64)
        machine.resident = keeper.pin(self._resident)
        self.add_cluster(machine)
        machine.block = self._resident[0]

    def unload(self, machine: Machine) -> None:
        """Free the blocks. What findings need stays."""
        self.heaps = {
            area.number: entries_of(area.memory) for area in self.areas if area.is_heap and area.memory
        }
        self.exchange_site, self.has_overlapped = (
            machine.exchange_site,
            machine.resident_count > machine.cluster_size,
        )
        self._keeper, self._shared = Keeper(), []

    def memory_at(self, machine: Machine, region: int) -> Memory:
        """That of a global region, or else the shared memory of the running block or its peer."""
        area = self.areas[region]
        distance = 0 if area.rank is None else area.rank - Block.at(machine.block).rank
        return area.memory or self._shared[machine.resident_turn + distance]

    def add_cluster(self, machine: Machine) -> None:
        cluster = self._keeper.pin(Cluster())
        for rank in range(self.launch.cluster_size):
            self._add_block(machine, Block(rank=rank, cluster=cluster))

    def _add_block(self, machine: Machine, block: Block) -> None:
        keeper, has_agents = self._keeper, self.program.has_agents
        if has_agents:
            barriers = keeper.pin(reserved(self.shared_size // 8 + 1, dtype_of(MemoryBarrier)))
            users = keeper.zeros(USER_SLOTS + self.launch.cluster_size * self.threads)
            block.agents = keeper.pin(BlockAgents(barriers=barriers, users=users))
        shared = BlockMemory(self.shared_size, is_shared=True, with_atomics=self.memory.has_atomics)
        block.shared = shared.address
        self._shared.append(shared)
        files = self._register_files()
        copies = PENDING_COPIES if np.any(self.program.ops["flags"] & Flag.ASYNC) else 0
        slots = self.program.register_slots
        warps = np.zeros(self.warps * ctypes.sizeof(Warp), np.uint8)
        for index in range(self.warps):
            warp = Warp.from_buffer(warps.data, index * ctypes.sizeof(Warp))
            warp.index = index
            warp.threads = ALL_LANES >> max(32 * (index + 1) - self.threads, 0)
            warp.registers = keeper.pin(files[index])
            warp.undefined_lanes = keeper.zeros(slots, np.uint32)
            # Read only where `undefined_lanes` says that they have been written.
            warp.undefined_bits = keeper.pin(np.empty(32 * slots, np.int64))
            warp.origins = keeper.pin(np.empty(32 * slots, np.int64))
            warp.pending = keeper.pin(np.empty(copies, dtype_of(PendingCopy)))
            warp.local = self._pin(BlockMemory(self.program.layout.local_size, is_shared=False))
            if has_agents:
                warp.agents = keeper.pin(
                    WarpAgents(
                        products_in_registers=keeper.zeros(slots, np.uint32),
                        products_in_memory=keeper.zeros(self.program.layout.local_size // 4 + 8, np.uint32),
                    )
                )
        block.warps = keeper.pin(warps)
        self._resident[machine.resident_count] = keeper.pin(block)
        machine.resident_count += 1

    def _pin(self, memory: Memory) -> Any:
        self._keeper.keep(memory)
        return memory.address

    def _register_files(self) -> Bytes:
        files = aligned_zeros(self.warps * self.program.register_slots * SLOT_BYTES).reshape(self.warps, -1)

        files[:] = _with_constants(self.program)
        fill, uniforms, launch = partial(_fill, files), self.program.uniforms, self.launch
        specials = special_values(
            launch.grid, launch.block, launch.cluster, launch.shared, self.program.layout.static_shared
        )
        if self.has_grid_workspace and uniforms.specials.keys() & WORKSPACE_ADDRESS:
            halves = divmod(self.program.layout.address(GRID_WORKSPACE), 1 << 32)
            specials |= dict(zip(WORKSPACE_ADDRESS, halves, strict=True))
        for name, register in uniforms.specials.items():
            fill(register, specials[name])
        for part, register in uniforms.parameters.items():
            data = self._parameters[part.index][part.offset : part.offset + part.width].tobytes()
            fill(register, int.from_bytes(data, "little", signed=part.signed) % 2**64)
        return files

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
            memories = [Memory(self._parameters[order.index(variable.name)]) for variable in variables]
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


def _fill(files: Bytes, register: Reg, values: Any) -> None:
    """`files` has a row for the registers of each warp."""
    if register.number:
        word = np.uint64 if register.wide else np.uint32
        start = register.number // 2 * SLOT_BYTES
        files[:, start : start + SLOT_BYTES * (1 + register.wide)].view(word)[:] = values


@lru_cache(maxsize=KERNELS_CACHED)
def _with_constants(program: LoweredKernel) -> Bytes:
    """One warp's registers before the launch has put anything in them."""
    file = np.zeros((1, program.register_slots * SLOT_BYTES), np.uint8)
    for (value, _), register in program.uniforms.constants.items():
        _fill(file, register, value)
    return file
