"""The blocks that one machine holds at a time: their registers, and their shared and local memory."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kbench.core.arithmetic import ceil_div
from kbench.core.memory import Bytes, reserved
from kbench.core.ptx import KERNELS_CACHED
from kbench.emulator.device.arenas import Keeper, SharedMemory, aligned_zeros, apart, dtype_of
from kbench.emulator.device.launch import SLOT_BYTES, LoadedLaunch
from kbench.emulator.lowering.layout import GRID_WORKSPACE
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.steps import Reg
from kbench.emulator.lowering.uniforms import WORKSPACE_ADDRESS, special_values
from kbench.emulator.machine.cells import POISON
from kbench.emulator.state.agents import USER_SLOTS, BlockAgents, Cluster, MemoryBarrier, WarpAgents
from kbench.emulator.state.code import ALL_LANES, Flag
from kbench.emulator.state.memory import Arena
from kbench.emulator.state.read_log import LOGGED_READS, ZONE_ALIGNMENT, LoggedRead, ReadLog
from kbench.emulator.state.structs import PENDING_COPIES, Block, Machine, PendingCopy, Warp

_LOCAL_GRANULE_SHIFT = 2


class Residents:
    def __init__(self, loaded: LoadedLaunch, machine: Machine, like: "Residents | None" = None) -> None:
        """It starts with one cluster. `like` is that of another machine, to take after."""
        self._loaded, self._machine, self._keeper = loaded, machine, Keeper()
        self._registers: Bytes = like._registers if like else _first_registers(loaded)
        self.shared: list[SharedMemory] = []
        self._blocks = np.zeros(machine.resident_limit, np.int64)
        machine.resident, machine.resident_count = self._keeper.pin(self._blocks), 0
        machine.resident_turn = 0
        self.add_cluster([memory.granule for memory in like.shared] if like else None)
        machine.block = self._blocks[0]

    def shared_of(self, rank: int | None) -> SharedMemory:
        """That of the running block, or of a peer."""
        machine = self._machine
        return self.shared[
            machine.resident_turn + (0 if rank is None else rank - Block.at(machine.block).rank)
        ]

    def add_cluster(self, granules: list[int] | None = None) -> None:
        loaded, pin = self._loaded, self._keeper.pin
        cluster = pin(apart(Cluster()))
        for rank, granule in enumerate(granules or [4] * loaded.launch.cluster_size):
            self.shared.append(SharedMemory(loaded.shared_size, granule, loaded.memory.has_atomics))
            block = Block(rank=rank, cluster=cluster, shared=self.shared[-1].address, warps=self._warps())
            zone = max(ceil_div(loaded.shared_size, 32), ZONE_ALIGNMENT)
            entries = pin(np.empty(LOGGED_READS, dtype_of(LoggedRead)))
            block.reads = pin(apart(ReadLog(entries, (zone - 1).bit_length())))
            if loaded.program.has_agents:
                barriers = pin(reserved(loaded.shared_size // 8 + 1, dtype_of(MemoryBarrier)))
                users = self._keeper.zeros(USER_SLOTS + loaded.launch.cluster_size * loaded.threads)
                block.agents = pin(BlockAgents(barriers=barriers, users=users))
            self._blocks[self._machine.resident_count] = pin(apart(block))
            self._machine.resident_count += 1

    def _warps(self) -> Any:
        program, count = self._loaded.program, self._loaded.warps
        slots, local_size = program.register_slots, program.layout.local_size

        def for_each(length: int, dtype: DTypeLike, make: Any = np.zeros) -> NDArray[Any]:
            return self._rows(make((count, length + 1), dtype))

        files = aligned_zeros(self._registers.size).reshape(count, -1)
        files[:] = self._registers
        local = np.zeros((count, 1), dtype_of(Arena))
        local["size"], local["writable"], local["granule_shift"] = local_size, True, _LOCAL_GRANULE_SHIFT
        local["data"][:, 0] = self._rows(np.full((count, local_size), POISON, np.uint8))
        local["undefined"][:, 0] = self._rows(np.full((count, local_size), 0xFF, np.uint8))
        local["origins"][:, 0] = for_each(local_size >> _LOCAL_GRANULE_SHIFT, np.int64)
        warps = np.zeros(count, dtype_of(Warp))
        warps["index"] = np.arange(count)
        warps["threads"] = ALL_LANES >> np.maximum(32 * (warps["index"] + 1) - self._loaded.threads, 0)
        warps["registers"], warps["local"] = self._rows(files), self._rows(local)
        warps["undefined_lanes"] = for_each(slots, np.uint32)
        # These are read only where they have been written.
        warps["undefined_bits"] = for_each(32 * slots, np.int64, np.empty)
        warps["origins"] = for_each(32 * slots, np.int64, np.empty)
        if np.any(program.ops["flags"] & Flag.ASYNC):
            warps["pending"] = for_each(PENDING_COPIES, dtype_of(PendingCopy), np.empty)
        if program.has_agents:
            agents = np.zeros((count, 1), dtype_of(WarpAgents))
            agents["products_in_registers"][:, 0] = for_each(slots, np.uint32)
            agents["products_in_memory"][:, 0] = for_each(local_size // 4 + 8, np.uint32)
            warps["agents"] = self._rows(agents)
        return self._keeper.pin(warps)

    def _rows(self, table: NDArray[Any]) -> NDArray[Any]:
        """The address of each."""
        return np.asarray(self._keeper.pin(table) + np.arange(len(table)) * table.strides[0])


def _first_registers(loaded: LoadedLaunch) -> Bytes:
    """A row for each warp, with the constants, the special registers and the parameters."""
    program, launch = loaded.program, loaded.launch
    files = np.repeat(_with_constants(program), loaded.warps, 0)
    specials = special_values(
        launch.grid, launch.block, launch.cluster, launch.shared, program.layout.static_shared
    )
    if loaded.has_grid_workspace and program.uniforms.specials.keys() & WORKSPACE_ADDRESS:
        halves = divmod(program.layout.address(GRID_WORKSPACE), 1 << 32)
        specials |= dict(zip(WORKSPACE_ADDRESS, halves, strict=True))
    for name, register in program.uniforms.specials.items():
        _fill(files, register, specials[name])
    for part, register in program.uniforms.parameters.items():
        data = loaded.parameters[part.index][part.offset : part.offset + part.width].tobytes()
        _fill(files, register, int.from_bytes(data, "little", signed=part.signed) % 2**64)
    return files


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
