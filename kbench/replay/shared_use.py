"""Describes what some threads did with one array in shared memory."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Origin
from kbench.emulator.device.launch import Area, LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.machine.memory import access_size
from kbench.emulator.native.functions import native
from kbench.emulator.native.pointers import Array, Struct
from kbench.emulator.state.code import Kind, Op
from kbench.emulator.state.structs import Machine
from kbench.replay.counting import BANK_BYTES, BANKS, CountingState, bank_conflicts
from kbench.replay.naming import spot


class WorstRequest(Struct):
    """The first of a warp's requests to one array that had the most bank conflicts."""

    lanes: int
    conflicts: int
    site: int
    size: int
    is_read: int
    addresses: Annotated[Array[int], 32]


@native
def note_request(
    m: Machine, op: Op, lanes: int, site: int, worst: WorstRequest, scratch: CountingState
) -> None:
    size = access_size(op)
    conflicts = bank_conflicts(m, op, lanes, max(size, BANK_BYTES), scratch)
    if worst.lanes and conflicts <= worst.conflicts:
        return
    worst.lanes = lanes
    worst.conflicts = conflicts
    worst.site = site
    worst.size = size
    worst.is_read = op.kind == Kind.LOAD
    for lane in range(32):
        worst.addresses[lane] = m.addresses[lane]


@dataclass(frozen=True, slots=True)
class BankRequest:
    origin: Origin
    is_read: bool
    conflicts: int
    words: tuple[int, ...]
    """How many different ones it wants of each bank."""


@dataclass(frozen=True, slots=True, eq=False)
class SharedUse:
    name: str
    type: str
    shape: tuple[int, ...]
    read: NDArray[np.intp]
    written: NDArray[np.intp]
    worst_request: BankRequest | None
    """Of the warps that the threads are in. Asynchronous copies and products make no requests."""


def array_name(loaded: LoadedLaunch, area: Area) -> str:
    name = spot(loaded, area, 0).array
    return name if area.rank is None else f"{name} of the cluster's block {area.rank}"


def shared_use(
    loaded: LoadedLaunch, sites: Sites, area: Area, marks: NDArray[np.uint8], worst: Any
) -> SharedUse:
    """`marks` has a row of the bytes that were read, and one of those written."""
    kind = area.extent.type if area.extent else None
    item = kind.element if kind and kind.kind == "array" else kind
    name, size = (item.name, item.size) if item and 0 < item.size <= area.size else ("byte", 1)
    count = area.size // size
    shape = kind.shape if kind and math.prod(kind.shape) == count else (count,)
    read, written = (np.flatnonzero(row[: count * size].reshape(count, size).any(1)) for row in marks)
    return SharedUse(array_name(loaded, area), name, shape, read, written, _request(sites, worst))


def _request(sites: Sites, worst: Any) -> BankRequest | None:
    addresses = [int(each) for lane, each in enumerate(worst["addresses"]) if worst["lanes"] >> lane & 1]
    if not addresses:
        return None
    words = {(start + byte) // BANK_BYTES for start in addresses for byte in range(worst["size"])}
    counts = np.bincount([word % BANKS for word in words], minlength=BANKS)
    origin = sites.origin(int(worst["site"]))
    return BankRequest(origin, bool(worst["is_read"]), int(worst["conflicts"]), tuple(counts.tolist()))
