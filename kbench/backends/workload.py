"""A job as a worker gets it, and what a driver must offer to carry it out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Dim3
from kbench.core.job import Allocate, Copy, Job, Launch, Value, View
from kbench.core.memory import Buffer, Bytes, Rows, reserved
from kbench.core.module import Module

# CUDA refuses a two-dimensional copy whose rows are 2 GiB apart.
WIDEST_PITCH = 1 << 30


@dataclass(frozen=True, slots=True)
class DeviceLaunch:
    number: int
    program: int
    """Which of the workload's programs has `entry`."""
    entry: str
    grid: Dim3
    block: Dim3
    shared: int
    parameters: tuple[Value, ...]
    cluster: Dim3


@dataclass(frozen=True, slots=True, eq=False)
class Workload:
    """A job without its kernel and modules, which may hold functions that no other process can import."""

    buffers: tuple[Buffer, ...]
    """A log frees nothing, so all its allocations are made at the start."""
    log: tuple[Copy | DeviceLaunch, ...]
    programs: tuple[Any, ...]
    """Each module, in the form that the driver loads."""
    views: tuple[View, ...]
    outputs: tuple[View, ...]
    symbols: Mapping[str, Value]

    @classmethod
    def of(cls, job: Job, program_of: Callable[[Module], Any]) -> "Workload":
        modules = list(dict.fromkeys(launch.module for launch in job.launches))
        log: list[Copy | DeviceLaunch] = []
        number = 0
        for command in job.log:
            if isinstance(command, Launch):
                shape = command.grid, command.block, command.shared
                program = modules.index(command.module)
                log.append(
                    DeviceLaunch(number, program, command.entry, *shape, command.parameters, command.cluster)
                )
                number += 1
            elif not isinstance(command, Allocate):
                log.append(command)
        programs = tuple(map(program_of, modules))
        return cls(job.buffers, tuple(log), programs, job.views, job.outputs, job.symbols)


class Device(Protocol):
    """Buffers are known by their numbers. Offsets count from a buffer's first byte, and may be negative."""

    def allocate(self, number: int, margin: int) -> None:
        """With `margin` bytes to spare on either side. The gaps of a sparse buffer hold zeros."""

    def write(self, number: int, offset: int, rows: Bytes, pitch: int) -> None:
        """Copies a contiguous two-dimensional array, whose rows go `pitch` bytes apart on the device."""

    def read(self, number: int, offset: int, rows: Bytes, pitch: int) -> None: ...

    def with_addresses(self, value: Value) -> Bytes:
        """Its bytes, with the device's address of each array that it points to."""

    def restart(self) -> None:
        """Gives the programs' variables their first values again."""

    def launch(self, launches: Sequence[DeviceLaunch]) -> float:
        """Runs them back to back, waits for them, and gives the seconds that they took."""


def upload(device: Device, copy: Copy) -> None:
    source = copy.source
    if source.pointers and source.contents is not None:
        table = Value(source.contents.tobytes(), source.pointers)
        source = replace(source, contents=device.with_addresses(table))
    for part, data in zip(source.parts, source.packed(), strict=True):
        upload_rows(device, copy.buffer, replace(part, offset=copy.offset + part.offset), data)


def upload_rows(device: Device, number: int, part: Rows, data: Bytes) -> None:
    for offset, rows, pitch in _planes(part, data):
        device.write(number, offset, np.ascontiguousarray(rows), pitch)


def download(device: Device, number: int, part: Rows) -> Bytes:
    data = np.empty(part.shape, np.uint8)
    for offset, rows, pitch in _planes(part, data):
        device.read(number, offset, rows, pitch)
    return data


def download_buffer(device: Device, number: int, layout: Buffer) -> Buffer:
    """What a buffer holds now. Its gaps, if it has any, stay on the device."""
    packed = [download(device, number, part) for part in layout.parts]
    return Buffer(layout.size, packed[0], layout.skew) if layout.sparse is None else layout.filled(packed)


def download_view(device: Device, view: View) -> NDArray[Any]:
    low = view.span.start
    part = Rows.covering(low, view.shape, view.strides, view.dtype.itemsize)
    data = download(device, view.buffer, part)
    if data.ndim > 1:
        spread = reserved(len(view.span), np.uint8)
        replace(part, offset=0).of(spread)[...] = data
        data = spread
    return np.asarray(replace(view, offset=view.offset - low).of(data), order="C")


def stretch(offset: int, size: int) -> Rows:
    return Rows(offset, (size,), (1,))


def _planes(part: Rows, data: Bytes) -> Iterator[tuple[int, Bytes, int]]:
    """Splits `data`, which has the shape of `part`, into what a driver copies in one call."""
    if not part.size:
        return
    has_pitch = data.ndim > 1 and part.strides[-2] <= WIDEST_PITCH
    for index in np.ndindex(part.shape[: -2 if has_pitch else -1]):
        offset = part.offset + sum(step * stride for step, stride in zip(index, part.strides, strict=False))
        yield offset, np.atleast_2d(data[index]), part.strides[-2] if has_pitch else part.shape[-1]
