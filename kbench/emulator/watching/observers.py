"""What all observers share: finding where an access goes, and attaching to the machine."""

import ctypes
import mmap
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kbench.emulator.host.arenas import Keeper
from kbench.emulator.machine.code import WINDOW_SHIFT, Op
from kbench.emulator.machine.faults import NO_REGION
from kbench.emulator.machine.memory import compute_addresses, region_index
from kbench.emulator.machine.registers import undefined_lanes
from kbench.emulator.machine.state import Machine
from kbench.emulator.native.functions import entry_point, inlined, native
from kbench.emulator.native.pointers import Struct, address_of
from kbench.emulator.native.primitives import lowest_bit

_OP_BYTES = ctypes.sizeof(Op)


@inlined
def pc_of(m: Machine, op: Op) -> int:
    pc: int = (address_of(op) - address_of(m.ops)) // _OP_BYTES
    return pc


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
def region_holding(m: Machine, address: int, size: int) -> int:
    """NO_REGION for an access that is out of bounds, and so is not performed."""
    index = region_index(m, address)
    if index == NO_REGION:
        return index
    offset = address - m.regions[index].start
    return index if offset >= 0 and offset + size <= m.regions[index].size else NO_REGION


def reserved(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that take memory a page at a time, as they are written."""
    size = max(count, 1) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype)[:count]


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., int]:
    package = function.__module__.split(".")[-2]
    return entry_point(
        function, "machine/*.py", "isa/handlers.py", "watching/observers.py", f"{package}/*.py"
    )


def attach(
    machine: Machine, keeper: Keeper, observer: Callable[..., Any], state: Struct, blocks: Any
) -> None:
    """Have the machine call `observer` in `blocks`, an index into the blocks of the launch about to run."""
    observed = np.zeros(machine.block_count, np.uint8)
    observed[blocks] = 1
    machine.observer = ctypes.cast(compiled(observer), ctypes.c_void_p).value  # type: ignore[arg-type, assignment]
    machine.observer_state = keeper.pin(state)
    machine.observed_blocks = keeper.pin(observed)


def has_passed(machine: Machine, block: int) -> bool:
    """Whether a block of the running launch is known to have ended, along with all before it."""
    return machine.resident_count == 1 and machine.next_block > block + 1
