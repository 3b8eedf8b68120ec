"""The memory that persists from one launch to the next: buffers, and each module's own variables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.job import Copy, Job, Value, View
from kbench.core.memory import Bytes, reserved
from kbench.core.ptx import Ptx
from kbench.emulator.device import heap
from kbench.emulator.device.arenas import GlobalMemory, Memory
from kbench.emulator.device.reach import Reach
from kbench.emulator.lowering.layout import Extent, Layout
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.state.code import Flag, Kind, region_address
from kbench.ptx.heap import HEAP
from kbench.ptx.parser import parse
from kbench.ptx.syntax import Module, Symbol, Variable

_WIDEST_GRANULE = 8
_LARGEST_DENSE = 1 << 31


@dataclass(frozen=True, slots=True, eq=False)
class SavedRegion:
    """The contents of a global region: `source`, or uninitialised if None, but for some changed pages."""

    source: Bytes | None
    pages: NDArray[np.intp] | None = None
    data: Any = None
    undefined: Any = None
    """These two have a row for each of `pages`."""


Checkpoint = Mapping[int, SavedRegion]
"""Global memory before a launch, by region number. What it leaves out is as the log's copies made it."""


class DeviceMemory:
    """Global regions are numbered once for the whole job: each module's variables, and then the buffers."""

    def __init__(self, job: Job, reach: Reach, is_whole: bool) -> None:
        """`is_whole` says that every block will run."""
        self.job = job
        self.reach = reach
        self.first_buffer = reach.first_buffer
        self.has_atomics = any(map(_has_atomics, reach.kernels))
        self.globals: list[GlobalMemory] = []
        self.variables: list[Extent] = []
        self.constants: dict[Ptx, list[Memory]] = {}
        for ptx, kernel in reach.modules.items():
            extents = kernel.layout.extents
            self.constants[ptx] = [Memory(self._initial(kernel, extent)) for extent in extents[Space.CONST]]
            self.variables += extents[Space.GLOBAL]
            for extent in extents[Space.GLOBAL]:
                self.globals.append(GlobalMemory(extent.size, 4, self.has_atomics, False))
                if extent.variable is HEAP:
                    heap.unpack(self.globals[-1], self._given(kernel, HEAP))
                else:
                    self.globals[-1].start_from(self._initial(kernel, extent))
        for number, buffer in enumerate(job.buffers):
            is_dense = is_whole and buffer.sparse is None and buffer.size <= _LARGEST_DENSE
            self.globals.append(GlobalMemory(buffer.size, self._granule(number), self.has_atomics, is_dense))
        outputs = {self.first_buffer + view.buffer for view in job.outputs}
        for number in outputs.union(*map(reach.written_by, range(len(job.launches)))):
            self.globals[number].make_writable()

    def buffer(self, index: int) -> GlobalMemory:
        return self.globals[self.first_buffer + index]

    def start(self, number: int) -> int:
        """The address of a global region."""
        skew = self.job.buffers[number - self.first_buffer].skew if number >= self.first_buffer else 0
        return region_address(Space.GLOBAL, number) + skew

    def address(self, view: View) -> int:
        return self.start(self.first_buffer + view.buffer) + view.offset

    def encoded(self, value: Value) -> Bytes:
        return _patched(value.data, {offset: self.address(view) for offset, view in value.pointers.items()})

    def copy(self, copy: Copy) -> None:
        memory, source = self.buffer(copy.buffer), copy.source
        assert source.contents is not None
        is_whole = source.sparse is None or memory.source is None
        if source.pointers:
            source = replace(source, contents=self.encoded(Value(source.contents.tobytes(), source.pointers)))
        if source.size == memory.arena.size and not memory.pages.any() and is_whole:
            assert source.contents is not None
            memory.start_from(source.contents)
        else:
            for rows, data in zip(source.parts, source.packed(), strict=True):
                memory.write(replace(rows, offset=copy.offset + rows.offset), data)
        if source.undefined is not None:
            memory.undefine(copy.offset, source.undefined)

    def prepare_launch(self) -> None:
        """Memory that nothing has filled needs its shadows even to be read."""
        for memory in self.globals:
            if memory.source is None:
                memory.make_writable()

    def checkpoint(self, earlier: Checkpoint, changed: Iterable[int]) -> Checkpoint:
        """The memory as it is now. It shares with an `earlier` one all regions but the `changed` ones."""
        return {**earlier, **{number: _saved(self.globals[number]) for number in changed}}

    def restore(self, checkpoint: Checkpoint) -> None:
        for number, saved in checkpoint.items():
            memory = self.globals[number]
            if saved.source is not None:
                memory.start_from(saved.source)
            if saved.pages is not None:
                memory.make_writable()
                memory.pages[saved.pages] = True
                memory.paged(memory.data)[saved.pages] = saved.data
                memory.paged(memory.undefined)[saved.pages] = saved.undefined
                memory.has_undefined_source |= bool(saved.undefined.any())

    def _granule(self, buffer: int) -> int:
        """The largest size of which each element's place is a multiple. A narrower store refines it."""
        sizes = _WIDEST_GRANULE
        copies = (launch for launch in self.job.launches if launch.operation)
        for view in (*self.job.views, *(each.pointers[0] for copy in copies for each in copy.parameters)):
            if view.buffer == buffer:
                sizes |= view.dtype.itemsize | view.offset | int(np.bitwise_or.reduce([0, *view.strides]))
        return sizes & -sizes

    def _initial(self, kernel: LoweredKernel, extent: Extent) -> Bytes:
        variable = extent.variable
        assert variable is not None
        contents = initial_contents(parse(kernel.ptx), kernel.layout, variable)
        if (given := self._given(kernel, variable)) is not None:
            contents[: given.size] = given
        return contents

    def _given(self, kernel: LoweredKernel, variable: Variable) -> Bytes | None:
        launch = next(each for each in self.job.launches if each.module.ptx is kernel.ptx)
        given = (launch.symbols or self.job.symbols).get(variable.name)
        return self.encoded(given) if given else None


def initial_contents(module: Module, layout: Layout, variable: Variable) -> Bytes:
    contents = reserved(variable.size, np.uint8)
    if variable.initial:
        pointers = {offset: _symbol_address(module, layout, symbol) for offset, symbol in variable.pointers}
        contents[:] = _patched(variable.initial, pointers)
    return contents


def _saved(memory: GlobalMemory) -> SavedRegion:
    if not memory.arena.writable:
        return SavedRegion(memory.source)
    pages = np.flatnonzero(memory.pages)
    return SavedRegion(
        memory.source, pages, *(memory.paged(of)[pages] for of in (memory.data, memory.undefined))
    )


def _symbol_address(module: Module, layout: Layout, symbol: Symbol) -> int:
    if symbol.name in module.functions:
        return layout.function_address(symbol.name)
    return layout.address(module.variables[symbol.name]) + symbol.offset


def _patched(data: bytes, addresses: dict[int, int]) -> Bytes:
    patched = bytearray(data)
    for offset, address in addresses.items():
        patched[offset : offset + 8] = (address % 2**64).to_bytes(8, "little")
    return np.frombuffer(patched, np.uint8)


def _has_atomics(kernel: LoweredKernel) -> bool:
    ops = kernel.ops
    return kernel.has_agents or bool(
        np.any((ops["kind"] == Kind.ATOMIC) | (ops["flags"] & (Flag.STRONG | Flag.VOLATILE) != 0))
    )
