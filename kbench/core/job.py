"""The interface of every backend: a `Job` goes in, an `Execution` comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Dim3, Finding, Hint
from kbench.core.kernel import Kernel

Bytes: TypeAlias = NDArray[np.uint8]

Progress: TypeAlias = Callable[[float], None]
"""Called several times a second with the share of the work that is done. It may raise, to stop the run."""

ALLOCATION_ALIGNMENT = 256


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """One allocation. Arguments that overlap in the caller's memory share one."""

    size: int
    contents: Bytes | None
    """Read-only initial bytes, or None for memory that starts uninitialised."""
    skew: int = 0
    """How far the first byte lies past a multiple of ALLOCATION_ALIGNMENT, as it does for `x[1:]`."""


@dataclass(frozen=True, slots=True)
class View:
    """An array as the user knows it, within a buffer. Offset and strides are in bytes."""

    name: str
    buffer: int
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, memory: Bytes) -> NDArray[Any]:
        """This array within `memory`, which holds the bytes of its buffer."""
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@dataclass(frozen=True, slots=True)
class Value:
    """The bytes of a parameter or a variable, with holes for the addresses that only a backend knows."""

    data: bytes
    pointers: Mapping[int, View] = field(default_factory=dict)
    """For an offset into `data`, the array whose 8-byte address belongs there."""
    rounded: frozenset[float] = frozenset()
    """The numbers that were given in float64, and that `data` holds in float32."""


@dataclass(frozen=True, slots=True)
class Launch:
    entry: str
    """The entry point's name in the compiled code."""
    grid: Dim3
    block: Dim3
    shared: int
    parameters: tuple[Value, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """A kernel bound to checked arguments: all that a backend needs to run it, or to run it again."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    views: tuple[View, ...]
    """Every array: inputs, outputs and scratch."""
    outputs: tuple[View, ...]
    launches: tuple[Launch, ...]
    symbols: Mapping[str, Value] = field(default_factory=dict)
    """Contents for `__constant__` and `__device__` variables, by their names in the compiled code."""
    budget: int | None = None
    """The warp instructions that one block may take on the emulator before it counts as hung."""
    timeout: float = 10.0
    """The seconds that a real device may take before it counts as hung."""


@dataclass(frozen=True, slots=True, eq=False)
class Execution:
    """What a backend saw. It knows nothing of the reference."""

    outputs: tuple[NDArray[Any], ...]
    unwritten: tuple[NDArray[np.bool_], ...]
    """Per output, the elements that nothing wrote."""
    damaged: tuple[NDArray[np.bool_], ...]
    """Per output, the elements that one of `findings` may have spoiled, or kept from being written."""
    findings: tuple[Finding, ...] = ()
    """Root cause first. The kinds `unwritten`, `nonfinite` and `mismatch` come later, from the comparison."""
    hints: tuple[Hint, ...] = ()
    printed: str = ""
    device: str = "emulator"
    seconds: float | None = None
    """The kernel's time on a real device."""
