"""Run a job on a real device, with poison in its outputs and guard zones around its buffers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from kbench.backends.gaps import Gaps
from kbench.backends.workload import (
    Device,
    DeviceLaunch,
    Workload,
    download,
    download_buffer,
    stretch,
    upload,
)
from kbench.core.arithmetic import ceil_div
from kbench.core.comparison import is_floating
from kbench.core.findings import Finding
from kbench.core.job import Copy, View
from kbench.core.memory import Buffer, Bytes
from kbench.core.spots import in_view, nearest_view
from kbench.core.wording import counted

LEAST_GUARD = 1 << 16
MOST_GUARD = 1 << 22
TIMED_REPEATS = 3
LONGEST_REPEATED = 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    buffers: dict[int, Buffer]
    """Those that hold outputs, by number."""
    unwritten: tuple[NDArray[np.bool_] | None, ...]
    """For each output, the elements that nothing wrote, or None if there are none."""
    findings: tuple[Finding, ...]
    seconds: float


def run_guarded(device: Device, workload: Workload) -> Outcome:
    memory = GuardedMemory(device, workload)
    strays: dict[int, Finding] = {}

    def check(numbers: Iterable[int], launch: int | None) -> None:
        for number in sorted(set(numbers) - strays.keys()):
            if finding := memory.zones[number].stray_writes(launch):
                strays[number] = finding

    def launch_and_check(launch: DeviceLaunch) -> float:
        seconds = device.launch([launch])
        given = (view.buffer for value in launch.parameters for view in value.pointers.values())
        check(given, launch.number)
        return seconds

    seconds = memory.carry_out(lambda launches: sum(map(launch_and_check, launches)))
    # A launch may also reach a buffer that it was not given, and then only a lone one can be blamed.
    launch_count = sum(isinstance(command, DeviceLaunch) for command in workload.log)
    check(range(len(workload.buffers)), 0 if launch_count == 1 else None)
    buffers = memory.output_buffers()
    unwritten = memory.poisoned(buffers, 0)
    if any(mask is not None for mask in unwritten):
        # A kernel may write the very bits of one poison, but not those of two.
        memory.carry_out(device.launch, variant=1)
        pairs = zip(unwritten, memory.poisoned(memory.output_buffers(), 1), strict=True)
        unwritten = [None if first is None or second is None else first & second for first, second in pairs]
    elif not strays and seconds < LONGEST_REPEATED:
        seconds = min(
            seconds, *(memory.carry_out(device.launch, is_timed=True) for _ in range(TIMED_REPEATS))
        )
    return Outcome(buffers, tuple(unwritten), tuple(strays.values()), seconds)


class GuardedMemory:
    """A workload's buffers on a device."""

    def __init__(self, device: Device, workload: Workload) -> None:
        self._device = device
        self._workload = workload
        self.zones = [_Zone(device, workload, number) for number in range(len(workload.buffers))]

    def carry_out(
        self, run: Callable[[list[DeviceLaunch]], float], variant: int = 0, is_timed: bool = False
    ) -> float:
        """Goes through the log from its start. `run` gets each series of launches, and gives its seconds."""
        self._device.restart()
        for zone in self.zones:
            zone.fill(variant)
        seconds = 0.0
        for _, series in groupby(self._workload.log, type):
            launches = []
            for command in series:
                if isinstance(command, Copy):
                    upload(self._device, command)
                    if not is_timed:
                        self.zones[command.buffer].poison_gaps(variant)
                else:
                    launches.append(command)
            seconds += run(launches) if launches else 0.0
        return seconds

    def output_buffers(self) -> dict[int, Buffer]:
        numbers = {view.buffer for view in self._workload.outputs}
        return {n: download_buffer(self._device, n, self._workload.buffers[n]) for n in numbers}

    def poisoned(self, buffers: dict[int, Buffer], variant: int) -> list[NDArray[np.bool_] | None]:
        outputs = self._workload.outputs
        return [self.zones[view.buffer].poisoned(view, buffers[view.buffer], variant) for view in outputs]


class _Zone:
    """One buffer between its two guard zones, with the gaps between the elements of its views."""

    def __init__(self, device: Device, workload: Workload, number: int) -> None:
        self._device = device
        self._number = number
        self._buffer = workload.buffers[number]
        self._views = [view for view in workload.views if view.buffer == number]
        self._gaps = Gaps(device, number, self._buffer, self._views)
        self._dtype = self._views[0].dtype if self._views else np.dtype(np.uint8)
        self._guard = min(max(LEAST_GUARD, 1 << self._buffer.size.bit_length()), MOST_GUARD)
        device.allocate(number, self._guard)

    def _poison(self, variant: int) -> Bytes:
        """One element. It differs between buffers, so that a copy from one guard zone to another shows."""
        mark = 1 + (2 * self._number + variant) % 62
        if not is_floating(self._dtype) or self._dtype.itemsize == 1:
            return np.full(self._dtype.itemsize, 0x80 + mark, np.uint8)
        # A signalling NaN, so that even `y[i] += 0` changes it.
        real = np.zeros(1, self._dtype).real.dtype
        bits = np.array([np.inf], real).view(f"u{real.itemsize}") + mark
        return np.tile(bits.view(np.uint8), self._dtype.itemsize // real.itemsize)

    def _pattern(self, variant: int, offset: int, size: int = 0) -> Bytes:
        """Poison as it lies from `offset` on: at least `size` bytes, or else a guard zone's length."""
        word = np.resize(np.roll(self._poison(variant), -offset), 8).view(np.uint64)
        return np.full(ceil_div(size or self._guard, 8), word).view(np.uint8)

    def fill(self, variant: int) -> None:
        size, pattern = self._buffer.size, self._pattern(variant, 0)
        # Every poison repeats within 8 bytes, so one pattern serves all these pieces.
        for offset in range(-self._guard, size if self._buffer.contents is None else 0, self._guard):
            self._write(offset, pattern[: size - offset])
        self._write(size, self._pattern(variant, size))

    def poison_gaps(self, variant: int) -> None:
        self._gaps.poison(partial(self._pattern, variant))

    def _write(self, offset: int, data: Bytes) -> None:
        self._device.write(self._number, offset, data[None], data.size)

    def poisoned(self, view: View, now: Buffer, variant: int) -> NDArray[np.bool_] | None:
        if self._buffer.contents is not None:
            return None
        assert now.contents is not None
        size = view.dtype.itemsize
        raw = f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}"
        poison = np.resize(np.roll(self._poison(variant), -view.offset), size)
        found = np.asarray(view.of(now.contents).view(raw) == poison.view(raw)[0])
        return found if found.any() else None

    def stray_writes(self, launch: int | None) -> Finding | None:
        hits = []
        for start in (-self._guard, self._buffer.size):
            found = download(self._device, self._number, stretch(start, self._guard))
            hits.append(start + np.flatnonzero(found != self._pattern(0, start)))
        hits += self._gaps.changed(partial(self._pattern, 0))
        if not self._views or not (offsets := np.concatenate(hits)).size:
            return None
        first = int(offsets.min())
        # Of slices of one array, the likeliest to have overrun is the one that ends just before.
        view = nearest_view(self._views, first - 1)
        spot = in_view(view, first)
        count = np.unique((offsets - view.offset) // view.dtype.itemsize).size
        changed = f"{counted(count, 'element')} outside it changed"
        return Finding(
            "out-of-bounds",
            f"the kernel writes {spot.element}, but {spot.bounds}; {changed}",
            count=count,
            launch=launch,
        )
