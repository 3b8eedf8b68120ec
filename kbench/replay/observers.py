"""What all observers share: finding where an access goes, and attaching to the machine."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.machine.gaps import pc_of as pc_of
from kbench.emulator.machine.gaps import room_at
from kbench.emulator.machine.memory import compute_addresses
from kbench.emulator.machine.pages import touch
from kbench.emulator.native.functions import entry_point, inlined, native
from kbench.emulator.native.pointers import Struct
from kbench.emulator.native.primitives import lowest_bit
from kbench.emulator.state.code import WINDOW_SHIFT, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.regions import region_index
from kbench.emulator.state.registers import undefined_lanes
from kbench.emulator.state.structs import Machine, Status


@inlined
def is_instruction(op: Op) -> bool:
    """Worth counting. A branch is announced only with the lanes that take it, and the rest is bookkeeping."""
    return op.kind not in (Kind.BRANCH, Kind.JOIN, Kind.UNDEFINE, Kind.FORGET, Kind.ABSORB)


@inlined
def addressing_lanes(m: Machine, op: Op, lanes: int) -> int:
    """Fill `m.addresses`, and leave out the lanes whose address is undefined."""
    compute_addresses(m, op)
    return lanes & ~undefined_lanes(m.warp, op.operands[op.results])


@native
def in_first_window(m: Machine, lanes: int) -> int:
    """The lanes that point into the same region as the first does."""
    addresses = m.addresses
    first = addresses[lowest_bit(lanes)]
    alike = 0
    for lane in range(32):
        alike |= ((addresses[lane] ^ first) >> WINDOW_SHIFT == 0) << lane
    return lanes & alike


@inlined
def region_holding(m: Machine, op: Op, address: int, size: int) -> int:
    """NO_REGION for an access that is out of bounds, and so is not performed. Else the bytes can be read."""
    index = region_index(m, address)
    if index == NO_REGION:
        return index
    offset = address - m.regions[index].start
    if offset < 0 or offset + size > m.regions[index].size:
        return NO_REGION
    if m.regions[index].views and room_at(m, op, m.regions[index], address, size) < size:
        return NO_REGION
    arena = m.regions[index].arena
    if arena and arena.pages:
        touch(arena, offset, size)
    return index


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., int]:
    return entry_point(function)


def native_address(function: Callable[..., Any]) -> Any:
    return ctypes.cast(compiled(function), ctypes.c_void_p).value  # type: ignore[arg-type]


def attach(
    machine: Machine, keeper: Keeper, observer: Callable[..., Any], state: Struct, blocks: Any = None
) -> None:
    """Have the machine call `observer` in the coming launch: in some `blocks` by id, or in all."""
    machine.observer = native_address(observer)
    machine.observer_state = keeper.pin(state)
    machine.observed_blocks = 0  # type: ignore[assignment]
    if blocks is not None:
        observed = reserved(math.prod(map(machine.grid.__getitem__, range(3))), np.uint8)
        observed[blocks] = 1
        machine.observed_blocks = keeper.pin(observed)


class OneBlock(ABC):
    """An observer of one block."""

    def __init__(self, block: int) -> None:
        self._block = block
        self.keeper = Keeper()

    @abstractmethod
    def prepare(self, loaded: LoadedLaunch) -> tuple[Callable[..., Any], Struct]:
        """The native observer, and a fresh state for it."""

    def begin(self, emulation: Emulation) -> None:
        attach(emulation.machine, self.keeper, *self.prepare(emulation.launches[-1]), self._block)

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return False
