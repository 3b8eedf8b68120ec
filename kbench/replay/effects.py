"""What a launch may do to memory, and what it did: all that a captured program needs in order to go on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kbench.core.faults import Space
from kbench.core.job import Job, View
from kbench.core.memory import Buffer, Bytes, Rows
from kbench.core.ptx import Ptx
from kbench.emulator.device import heap
from kbench.emulator.device.arenas import GlobalMemory
from kbench.emulator.device.device_memory import DeviceMemory, initial_contents
from kbench.emulator.device.reach import Reach
from kbench.emulator.lowering.layout import GRID_WORKSPACE, Layout
from kbench.emulator.lowering.lowered import lower
from kbench.emulator.lowering.pointers import Stored, find_pointers
from kbench.emulator.lowering.pointers import Variable as Named
from kbench.emulator.state.code import WINDOW_MIDDLE, WINDOW_SHIFT, Kind
from kbench.ptx.heap import HEAP
from kbench.ptx.parser import parse
from kbench.ptx.symbols import Names
from kbench.ptx.syntax import Variable


@dataclass(frozen=True, slots=True)
class Effects:
    """The new contents of all that was written."""

    buffers: Mapping[int, Buffer]
    variables: Mapping[str, Buffer]
    """By their names in the PTX."""


def may_write(job: Job) -> set[int]:
    """The buffers that a store of some launch can reach."""
    reach = Reach(job)
    regions = set[int]().union(*map(reach.written_by, range(len(job.launches))))
    return {region - reach.first_buffer for region in regions if region >= reach.first_buffer}


def may_access(job: Job) -> set[int]:
    """The buffers that a load or a store of the first launch can reach."""
    reach = Reach(job)
    return {region - reach.first_buffer for region in reach.read_by(0) | reach.written_by(0)}


def reached_variables(job: Job) -> list[Variable]:
    """The `__device__` and `__constant__` variables that the one launch of a job can read or write."""
    (kernel,) = Reach(job).kernels
    targets = find_pointers(kernel).reached_by(Kind.LOAD, Kind.STORE, Kind.ATOMIC)
    return [
        extent.variable
        for space in (Space.GLOBAL, Space.CONST)
        for number, extent in enumerate(kernel.layout.extents[space])
        if extent.variable and extent.variable is not GRID_WORKSPACE
        if Stored() in targets or Named(space, number) in targets
    ]


def follows_stored_pointers(ptx: Ptx, entry: str) -> bool:
    """Whether a kernel may use an address that it has loaded from global or constant memory."""
    pointers = find_pointers(lower(ptx, entry, 0))
    return Stored() in pointers.reached_by(Kind.LOAD, Kind.STORE, Kind.ATOMIC)


def first_contents(ptx: Ptx, variable: str) -> Bytes:
    """What a variable holds when its module is loaded."""
    module = parse(ptx)
    return initial_contents(module, Layout(module, Names(), 0), module.variables[variable])


def read_effects(memory: DeviceMemory) -> Effects:
    buffers = {
        number: _contents(memory, memory.buffer(number), before)
        for number, before in enumerate(memory.job.buffers)
        if memory.buffer(number).was_written()
    }
    variables = {
        extent.variable.name: _heap(memory, region)
        if extent.variable is HEAP
        else _contents(memory, region, Buffer(extent.size, None))
        for extent, region in zip(memory.variables, memory.globals, strict=False)
        if extent.variable and extent.variable is not GRID_WORKSPACE and region.was_written()
    }
    return Effects(buffers, variables)


def _heap(memory: DeviceMemory, region: GlobalMemory) -> Buffer:
    contents = heap.packed(region)
    return Buffer(contents.size, contents, pointers=_stored_pointers(memory, contents))


def _contents(memory: DeviceMemory, region: GlobalMemory, before: Buffer) -> Buffer:
    region.touch(Rows(0, (before.size,), (1,)))
    contents = region.data.copy()
    contents.flags.writeable = False
    undefined = None
    if region.undefined.any():
        # An undefined value that a thread stored was reported then, and must not be reported downstream too.
        is_unset = region.undefined == 0xFF
        if region.arena.has_origins:
            granule = 1 << region.arena.granule_shift
            is_unset &= np.repeat(region.tables["origins"] == 0, granule)[: before.size]
        undefined = is_unset * np.uint8(0xFF) if is_unset.any() else None
    pointers = _stored_pointers(memory, contents)
    return replace(before, contents=contents, undefined=undefined, pointers=pointers, checksum=None)


def _stored_pointers(memory: DeviceMemory, contents: Bytes) -> dict[int, View]:
    """The words that hold the emulator's address of a buffer, which means nothing after this job."""
    buffers, words = memory.job.buffers, contents[: contents.size // 8 * 8].view(np.uint64)
    lowest = memory.start(memory.first_buffer) // WINDOW_MIDDLE * WINDOW_MIDDLE if buffers else 0
    found = {}
    for place in np.flatnonzero(words - np.uint64(lowest) < np.uint64(len(buffers) << WINDOW_SHIFT)).tolist():
        number = (int(words[place]) - lowest) >> WINDOW_SHIFT
        offset = int(words[place]) - memory.start(memory.first_buffer + number)
        if 0 <= offset <= buffers[number].size:
            size = buffers[number].size - offset
            found[8 * place] = View("", number, offset, np.dtype(np.uint8), (size,), (1,))
    return found
