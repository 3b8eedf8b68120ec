"""What a way in hands over when the program launches a kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kbench.core.findings import Dim3, Origin
from kbench.core.kernel import Kernel
from kbench.core.module import Module


@dataclass(frozen=True, slots=True)
class Tensor:
    """An array in the program's memory. Strides are in bytes."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of_bytes(cls, address: int, size: int) -> "Tensor":
        return cls(address, np.dtype(np.uint8), (size,), (1,))

    @property
    def span(self) -> tuple[int, int]:
        """The address of its lowest byte, and the distance to the end of its highest."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        size = sum(map(abs, reaches)) + self.dtype.itemsize
        return self.address + sum(min(reach, 0) for reach in reaches), size


@dataclass(frozen=True, slots=True)
class Described:
    """A struct that begins with an array's address, as CuPy's does. The `rest` holds no pointer."""

    tensor: Tensor
    rest: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    kernel: Kernel
    """For showing, editing and saving."""
    module: Module
    """Its compiled code. `signatures[module.name]` is the entry point, and names the parameters."""
    parameters: tuple[Tensor | Described | bytes, ...]
    """One for each parameter of the entry point. Pointers within raw bytes are found later."""
    grid: Dim3
    block: Dim3
    shared: int = 0
    cluster: Dim3 | None = None
    """The shape that the launch gives to its clusters, if it gives one."""
    stream: int = 0
    arguments: tuple[Any, ...] | None = None
    """What `kernel.compile` takes after an edit, if not `parameters`, with a `Tensor` for each array."""
    scratch: Tensor | None = None
    """The parameter, if any, that is the compiler's own memory and no output."""
    origin: Origin | None = None
    """The host's line. If None, it is the innermost frame of the user's Python."""
    allows_grid_sync: bool = True
    """False where the launch is known not to be a cooperative one."""
    is_trial: bool = False
    """It is checked, but its results are not written back, as when an autotuner tries a configuration."""
    unchecked: tuple[str, ...] = ()
    """On a GPU, how the code that runs there differs from `module`."""
