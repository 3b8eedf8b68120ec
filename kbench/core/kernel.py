"""A kernel, whoever wrote it, and the stages that it went through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from kbench.core.findings import Dim3, Hint, Origin

Language: TypeAlias = Literal["python", "ir", "cuda", "opencl", "ptx"]


@dataclass(frozen=True, slots=True)
class Stage:
    """The kernel as text after one step of its compilation."""

    name: str
    text: str
    seconds: float
    language: Language
    origins: tuple[Origin | None, ...] = ()
    """For each line of `text`, the line of the user's own source that it came from."""
    ir: Any = None
    """What a pass returned, for stages that a pass made."""


@dataclass(frozen=True, slots=True)
class Slot:
    """An array or scalar that a built kernel takes, returns or needs between its launches."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_value: bool = False
    """Passed as a scalar. Every other slot is a pointer to a C-contiguous array."""
    zeroed: bool = False
    """Must hold zeros before the first launch."""


@dataclass(frozen=True, slots=True)
class PlannedLaunch:
    entry: str
    grid: Dim3
    block: Dim3
    shared: int
    slots: tuple[str, ...]
    """The name of the slot behind each parameter."""


@dataclass(frozen=True, slots=True)
class Plan:
    """What a built kernel brings along, so that running it takes only its inputs."""

    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    scratch: tuple[Slot, ...]
    launches: tuple[PlannedLaunch, ...]
    reference: Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Kernel(ABC):
    """An immutable kernel. Each way of making one has its own subclass."""

    name: str
    source: str
    """The text that a backend compiles. It holds the entry points of all launches."""
    language: Language
    file: str
    """What findings call `source`: its path, or a made-up file name."""
    attrs: Mapping[str, Any]
    """A built kernel's schedule, or a hand-written kernel's defines."""
    stages: tuple[Stage, ...]
    plan: Plan | None = None
    hints: tuple[Hint, ...] = ()
    trusted: bool = True
    """False for OpenCL C from a saved file that the user has not vouched for."""

    @abstractmethod
    def revised(self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None) -> "Kernel":
        """This kernel with `attrs` merged in (None removes one), or with `source` in place of its own."""

    def __deepcopy__(self, memo: object) -> "Kernel":
        return self

    def __repr__(self) -> str:
        return f"<Kernel {self.name}: {self.language}, {len(self.stages)} stages>"
