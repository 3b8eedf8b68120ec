"""Finds which bytes of each buffer a launch reads, writes and updates atomically, and on which lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.job import Job, Progress
from kbench.core.memory import PAGE, PAGE_SHIFT, reserved
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.machine.memory import access_size
from kbench.emulator.native.functions import native
from kbench.emulator.native.pointers import Array, Byte, Struct, Word, at
from kbench.emulator.native.primitives import set_bits
from kbench.emulator.state.code import Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.structs import Machine, Status
from kbench.ptx.syntax import Variable
from kbench.replay.observers import addressing_lanes, attach, region_holding
from kbench.replay.survey import replay_all


class Access(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC_READ = 2
    ATOMIC_WRITE = 3
    """A read-modify-write, or a store that is marked as atomic."""


@dataclass(frozen=True, slots=True, eq=False)
class Touch:
    """The bytes of one buffer that were accessed in one way, as sorted and disjoint stretches."""

    access: Access
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    lines: NDArray[np.object_] | None = None
    """For each stretch, the `Origin` of an instruction that touched it."""


class _Marks(Struct):
    sites: Array[Word]
    """For each byte, the last site that touched it, or 0."""
    pages: Array[Byte]


class _State(Struct):
    marks: Array[_Marks]
    """For each region, one for each `Access`."""


_ACCESSES = len(Access)


@native
def mark(m: Machine, op: Op, lanes: int, site: int) -> None:
    if op.flags & Flag.SHORT_ADDRESS or op.kind not in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        return
    state = at(_State, m.observer_state)
    access = (op.kind != Kind.LOAD) + 2 * (op.kind == Kind.ATOMIC or op.flags & Flag.STRONG != 0)
    size = access_size(op)
    for lane in set_bits(addressing_lanes(m, op, lanes)):
        index = region_holding(m, op, m.addresses[lane], size)
        if index != NO_REGION and state.marks[_ACCESSES * index + access].pages:
            marks = state.marks[_ACCESSES * index + access]
            offset = m.addresses[lane] - m.regions[index].start
            marks.pages[offset >> PAGE_SHIFT] = True
            marks.pages[(offset + size - 1) >> PAGE_SHIFT] = True
            for byte in range(offset, offset + size):
                marks.sites[byte] = site


class _Marker:
    def __init__(self, job: Job, variables: Sequence[Variable]) -> None:
        self._keeper = Keeper()
        self._variables = {each.name: number for number, each in enumerate(variables, len(job.buffers))}
        counts = [each.size // PAGE + 1 for each in job.buffers] + [
            each.size // PAGE + 1 for each in variables
        ]
        self._pages = [np.zeros((_ACCESSES, count), np.bool_) for count in counts]
        self._sites = [
            reserved(pages.size * PAGE, np.uint32).reshape(*pages.shape, PAGE) for pages in self._pages
        ]

    def begin(self, emulation: Emulation) -> None:
        loaded = emulation.launches[-1]
        marks = np.zeros((len(loaded.areas), _ACCESSES), np.dtype(_Marks))
        for index, area in enumerate(loaded.areas):
            if area.space not in (Space.GLOBAL, Space.CONST):
                continue
            if area.extent is None:
                buffer: int | None = loaded.buffer_of(area)
            else:
                buffer = self._variables.get(area.extent.variable.name) if area.extent.variable else None
            if buffer is not None:
                rows = zip(self._sites[buffer], self._pages[buffer], strict=True)
                marks[index] = [(sites.ctypes.data, pages.ctypes.data) for sites, pages in rows]
        attach(emulation.machine, self._keeper, mark, _State(self._keeper.pin(marks)))

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return False

    def touches(self, buffer: int, emulation: Emulation) -> Iterator[Touch]:
        for access in Access:
            pages = np.flatnonzero(self._pages[buffer][access])
            if not pages.size:
                continue
            sites = self._sites[buffer][access, pages]
            is_edge = np.diff(sites, prepend=np.uint32(0), append=np.uint32(0)) != 0
            rows, firsts = np.nonzero(is_edge[:, :-1] & (sites != 0))
            lasts = np.nonzero(is_edge[:, 1:] & (sites != 0))[1]
            distinct, which = np.unique(sites[rows, firsts], return_inverse=True)
            lines = np.array([emulation.sites.origin(site) for site in distinct.tolist()], object)
            yield Touch(access, pages[rows] * PAGE + firsts, pages[rows] * PAGE + lasts + 1, lines[which])


def find_touches(
    job: Job, progress: Progress = lambda share: None, variables: Sequence[Variable] = ()
) -> list[list[Touch]]:
    """For each buffer of the job, and then for each of `variables`. It costs one more emulation."""
    marker = _Marker(job, variables)
    emulation = replay_all(job, None, marker, progress)
    emulation.drop_memory()
    return [list(marker.touches(buffer, emulation)) for buffer in range(len(job.buffers) + len(variables))]
