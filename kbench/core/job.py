"""The interface of every backend: a `Job` goes in, an `Execution` comes out.

A job is a log of allocations, copies and launches. Device memory persists from each to the next.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kbench.core.errors import Error
from kbench.core.findings import Dim3, Finding, Hint, Origin
from kbench.core.grids import clusters_of
from kbench.core.kernel import Kernel
from kbench.core.memory import Buffer
from kbench.core.module import Module
from kbench.core.sources import Source
from kbench.core.view import View as View

Progress: TypeAlias = Callable[[float], None]
"""Called several times a second with the share of the work that is done. It may raise, to stop the run."""

Blocks: TypeAlias = Literal["sample"] | tuple[int | tuple[int, ...], ...]
"""A choice among the blocks of a grid: a sample, or their linear ids and coordinates."""

ALLOCATION_ALIGNMENT = 256


@dataclass(frozen=True, slots=True)
class Value:
    """The bytes of a parameter or a variable, with holes for the addresses that only a backend knows."""

    data: bytes
    pointers: Mapping[int, View] = field(default_factory=dict)
    """For an offset into `data`, the array whose 8-byte address belongs there."""
    rounded: frozenset[float] = frozenset()
    """The numbers that were given in float64, and that `data` holds in float32."""


@dataclass(frozen=True, slots=True)
class Allocate:
    """Makes a buffer of uninitialised memory. Buffers are numbered from 0, in the order of the log."""

    size: int
    skew: int = 0


@dataclass(frozen=True, slots=True)
class Copy:
    """Copies bytes from the host into a buffer."""

    buffer: int
    source: Buffer
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Launch:
    module: Module
    entry: str
    """The entry point's name in the compiled code."""
    grid: Dim3
    block: Dim3
    shared: int
    parameters: tuple[Value, ...]
    number: int | None = None
    """In a captured program, how many launches came before it."""
    origin: Origin | None = None
    """There, the host's line that launched it."""
    allows_grid_sync: bool = True
    """False if a program launched it, and not as a cooperative launch."""
    operation: str | None = None
    """If the launch only stands for a library's copy or sum, that op's name. Its `number` is then -1."""
    views: tuple[View, ...] | None = None
    symbols: Mapping[str, Value] = field(default_factory=dict)
    blocks: Blocks | None = None
    """In a job that joins a program's launches, each has these three in place of the job's."""
    cluster: Dim3 = (1, 1, 1)
    """How many blocks along each axis run together, and can reach each other's shared memory."""

    @property
    def asked_grid(self) -> Dim3:
        """The grid as the user gives it. Triton's counts programs, each of which is a whole cluster."""
        (x, y, z), (a, b, c) = self.grid, self.cluster
        return (x // a, y // b, z // c) if self.module.dialect.manages_threads else self.grid

    @property
    def block_count(self) -> int:
        return math.prod(self.grid)

    @property
    def thread_count(self) -> int:
        """Of one block."""
        return math.prod(self.block)

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    def with_peers(self, blocks: NDArray[np.int64]) -> NDArray[np.int64]:
        """The sorted ids of some blocks and of the others in their clusters, which run only together."""
        return (
            np.sort(clusters_of(blocks, self.grid, self.cluster), None) if self.cluster_size > 1 else blocks
        )


Command: TypeAlias = Allocate | Copy | Launch


def uploads(buffers: Sequence[Buffer]) -> Iterator[Command]:
    """The commands that put a run's arguments on the device."""
    for number, buffer in enumerate(buffers):
        yield Allocate(buffer.size, buffer.skew)
        if buffer.contents is not None:
            yield Copy(number, buffer)


@dataclass(frozen=True, eq=False)
class Job:
    """A kernel bound to checked arguments: all that a backend needs to run it, or to run it again."""

    kernel: Kernel
    log: tuple[Command, ...]
    views: tuple[View, ...]
    """Every array: inputs, outputs and scratch."""
    outputs: tuple[View, ...]
    symbols: Mapping[str, Value] = field(default_factory=dict)
    """Contents for `__constant__` and `__device__` variables, by their names in the compiled code."""
    budget: int | None = None
    """The warp instructions that one block may take on the emulator before it counts as hung."""
    timeout: float = 10.0
    """The seconds that a real device may take before it counts as hung."""
    made: tuple[View, ...] = ()
    """The arrays that the user did not pass: a built kernel's outputs and scratch, and Triton's scratch."""
    blocks: Blocks | None = None
    """The blocks that the emulator is to run, if not all."""
    sources: tuple[Source, ...] = ()
    """In a job of a program's launches, who wrote the values that its copies from the host bring."""

    def require_unchanged(self) -> None:
        """An array that was too large to copy must still hold what the run began with."""
        for view in {view.buffer: view for view in self.views}.values():
            if self.buffers[view.buffer].has_changed:
                raise Error(
                    f"{view.name} has changed since the run, and was too large for kbench to keep a copy of. "
                    "Run the kernel again, and leave the array as it is while you look into that run."
                )

    def number_of(self, position: int) -> int:
        """What users call one of `launches`. A job may hold only some of a program's."""
        number = self.launches[position].number
        return position if number is None else number

    def position_of(self, number: int | None) -> int:
        """The place in `launches` of the one that users know by this number, or else of the first."""
        return next((place for place in range(len(self.launches)) if self.number_of(place) == number), 0)

    @cached_property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(command for command in self.log if isinstance(command, Launch))

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        """Each buffer, with the contents that the host first filled all of it with, if it did."""
        buffers: list[Buffer] = []
        for command in self.log:
            if isinstance(command, Allocate):
                buffers.append(Buffer(command.size, None, command.skew))
            elif isinstance(command, Copy):
                target = buffers[command.buffer]
                if target.contents is None and command.source.size == target.size:
                    buffers[command.buffer] = command.source
        return tuple(buffers)


@dataclass(frozen=True, slots=True, eq=False)
class Execution:
    """What a backend saw. It knows nothing of the reference."""

    outputs: tuple[NDArray[Any], ...]
    unwritten: tuple[NDArray[np.bool_], ...]
    """Per output, the elements that nothing wrote."""
    damaged: tuple[NDArray[np.bool_], ...]
    """Per output, the elements that one of `findings` may have spoiled, or kept from being written.

    The emulator leaves it empty: `replay.damage` follows each fault, once an element is known to be wrong.
    """
    findings: tuple[Finding, ...] = ()
    """Root cause first. The kinds `unwritten`, `nonfinite` and `mismatch` come later, from the comparison."""
    hints: tuple[Hint, ...] = ()
    printed: str = ""
    device: str = "emulator"
    seconds: float | None = None
    """The kernel's time on a real device."""
    unchecked: tuple[str, ...] = ()
    ran: tuple[NDArray[np.intp] | None, ...] = ()
    """Of a sampled run, `Comparison.ran` for each output."""
    is_provisional: bool = False
    """The sampled blocks exchange values with other blocks, so an element that differs may be unfinished."""
    survey: Any = None
    """The emulator's `replay.survey.Survey`. It has the faults, which the analysis turns into `findings`."""
