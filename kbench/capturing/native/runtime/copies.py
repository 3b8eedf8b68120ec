"""Copies and fills memory."""

import numpy as np

from kbench.capturing.device import device
from kbench.capturing.memory import host_bytes
from kbench.capturing.native.runtime.allocations import Allocations, MemoryType
from kbench.capturing.native.runtime.arguments import Extent, Int, PitchedPointer, at, is_mapped
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.errors import Failure, Status, place_of
from kbench.capturing.native.runtime.streams import StreamCalls
from kbench.capturing.volumes import Copy3D
from kbench.core.findings import Finding, Origin

TO_DEVICE, TO_HOST, WITHIN_DEVICE, INFERRED = 1, 2, 3, 4
_DIRECTIONS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_JUNK = 0x7B
"""Repeated, it is a huge number in every type. A NaN would slip through a check like `error > tolerance`."""


class Copies:
    def __init__(self, context: Context, streams: StreamCalls, allocations: Allocations) -> None:
        self._context, self._streams, self._allocations = context, streams, allocations

    def cudaMemcpy(self, target: int, source: int, size: int, kind: Int) -> None:
        self.cudaMemcpy2D(target, size, source, size, size, 1, kind)

    def cudaMemcpyAsync(self, target: int, source: int, size: int, kind: Int, stream: int) -> None:
        self.cudaMemcpy2DAsync(target, size, source, size, size, 1, kind, stream)

    def cudaMemcpy2D(
        self,
        target: int,
        target_pitch: int,
        source: int,
        source_pitch: int,
        width: int,
        height: int,
        kind: Int,
    ) -> None:
        self.cudaMemcpy2DAsync(target, target_pitch, source, source_pitch, width, height, kind, 0)
        if {self._allocations.type_of(target), self._allocations.type_of(source)} != {MemoryType.DEVICE}:
            self._streams.cudaStreamSynchronize(0)

    def cudaMemcpy2DAsync(
        self,
        target: int,
        target_pitch: int,
        source: int,
        source_pitch: int,
        width: int,
        height: int,
        kind: Int,
        stream: int,
    ) -> None:
        if not 0 <= kind < len(_DIRECTIONS):
            raise Failure(Status.cudaErrorInvalidMemcpyDirection, f"{kind} is no cudaMemcpyKind")
        width, height = _rows(width, height, target_pitch, source_pitch)
        if not width:
            return
        for role, address, pitch, on_device in (
            ("destination", target, target_pitch, (TO_DEVICE, WITHIN_DEVICE)),
            ("source", source, source_pitch, (TO_HOST, WITHIN_DEVICE)),
        ):
            if self._allocations.type_of(address) != MemoryType.PAGEABLE:
                continue
            if kind in on_device:
                reason = (
                    f"cudaMemcpy{_DIRECTIONS[kind]} needs a {role} on the device, and {address:#x} is not"
                )
                raise Failure(Status.cudaErrorInvalidValue, reason)
            if not is_mapped(address, size := pitch * (height - 1) + width):
                reason = f"the host has no {size:,} bytes at its {role}, {address:#x}"
                raise Failure(Status.cudaErrorInvalidValue, reason)
        name, origin = self._context.name, self._context.origin
        is_for_host = self._allocations.type_of(target) in (MemoryType.PAGEABLE, MemoryType.PINNED)

        def copy(stream: int) -> None:
            for row in range(height):
                ends = target + row * target_pitch, source + row * source_pitch
                device().copy(*ends, width, name, stream=stream, origin=origin)
                if is_for_host:
                    self._expose_unset(*ends, width, name, origin)

        self._streams.submit(stream, copy)
        # Even an asynchronous copy into pageable memory returns only when it is done.
        if self._allocations.type_of(target) == MemoryType.PAGEABLE and not self._streams.is_capturing(
            stream
        ):
            self._streams.cudaStreamSynchronize(stream)

    def cudaMemcpy3D(self, address: int) -> None:
        for plane in at(Copy3D, address).planes():
            self.cudaMemcpy2D(*plane)

    def cudaMemcpy3DAsync(self, address: int, stream: int) -> None:
        copy: Copy3D = at(Copy3D, address)
        for plane in copy.planes():
            self.cudaMemcpy2DAsync(*plane, stream)

    def cudaMemcpyToSymbol(self, symbol: int, source: int, size: int, offset: int, kind: Int) -> None:
        self.cudaMemcpy(self._within(symbol, offset), source, size, kind)

    def cudaMemcpyToSymbolAsync(
        self, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int
    ) -> None:
        self.cudaMemcpyAsync(self._within(symbol, offset), source, size, kind, stream)

    def cudaMemcpyFromSymbol(self, target: int, symbol: int, size: int, offset: int, kind: Int) -> None:
        self.cudaMemcpy(target, self._within(symbol, offset), size, kind)

    def cudaMemcpyFromSymbolAsync(
        self, target: int, symbol: int, size: int, offset: int, kind: Int, stream: int
    ) -> None:
        self.cudaMemcpyAsync(target, self._within(symbol, offset), size, kind, stream)

    def cudaMemset(self, target: int, value: Int, size: int) -> None:
        self.cudaMemset2D(target, size, value, size, 1)

    def cudaMemsetAsync(self, target: int, value: Int, size: int, stream: int) -> None:
        self.cudaMemset2DAsync(target, size, value, size, 1, stream)

    def cudaMemset2D(self, target: int, pitch: int, value: Int, width: int, height: int) -> None:
        self.cudaMemset2DAsync(target, pitch, value, width, height, 0)
        if self._allocations.type_of(target) != MemoryType.DEVICE:
            self._streams.cudaStreamSynchronize(0)

    def cudaMemset2DAsync(
        self, target: int, pitch: int, value: Int, width: int, height: int, stream: int
    ) -> None:
        width, height = _rows(width, height, pitch)
        if not width:
            return
        if self._allocations.type_of(target) == MemoryType.PAGEABLE:
            raise Failure(Status.cudaErrorInvalidValue, f"{target:#x} is not in the device's memory")
        name, origin = self._context.name, self._context.origin

        def fill(stream: int) -> None:
            for row in range(height):
                device().fill(target + row * pitch, value & 0xFF, width, name, stream=stream, origin=origin)

        self._streams.submit(stream, fill)

    def cudaMemset3D(self, target: PitchedPointer, value: Int, extent: Extent) -> None:
        self.cudaMemset3DAsync(target, value, extent, 0)

    def cudaMemset3DAsync(self, target: PitchedPointer, value: Int, extent: Extent, stream: int) -> None:
        (address, pitch, _, rows), (width, height, depth) = target, extent
        for plane in range(depth):
            self.cudaMemset2DAsync(address + plane * rows * pitch, pitch, value, width, height, stream)

    def _expose_unset(self, target: int, source: int, size: int, name: str, origin: Origin | None) -> None:
        """The host may never look at the bytes that nothing wrote. If it does, its own check must fail."""
        found = device().memory.find(source)
        if found is None or found.unset is None:
            return
        unset = found.unset[source - found.address :][:size]
        if unset.any():
            np.copyto(host_bytes(target, size), np.uint8(_JUNK), where=unset)
            writer = device().recording.last_writers.get(found)
            message = (
                f"{name} gives the host bytes that nothing has written, of the memory from "
                f"{found.unset_from}. "
                + ("Fill it first." if writer is None else f"Launch {writer} wrote only other parts of it.")
            )
            self._context.failures.doubt(Finding("uninitialized", message, *place_of(origin), launch=writer))

    def _within(self, symbol: int, offset: int) -> int:
        variable = self._allocations.variable(symbol)
        if offset > variable.size:
            reason = f"its offset of {offset:,} is past the {variable.size:,} bytes of {variable.name}"
            raise Failure(Status.cudaErrorInvalidValue, reason)
        return variable.address + offset


def _rows(width: int, height: int, *pitches: int) -> tuple[int, int]:
    """The width and height, with rows that have no gaps between them joined into one."""
    if width > min(pitches):
        reason = f"its rows of {width:,} bytes are wider than the pitch of {min(pitches):,}"
        raise Failure(Status.cudaErrorInvalidPitchValue, reason)
    return (width * height, 1) if not height or width == max(pitches) else (width, height)
