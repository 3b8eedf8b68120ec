"""The options of a capture."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from numbers import Integral, Real
from typing import Literal

from kbench.core.errors import Error
from kbench.core.findings import Finding
from kbench.core.job import Blocks, Progress
from kbench.core.kernel import Kernel

MEMORY = 1 << 30
SECONDS = 600.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    kernels: tuple[str, ...] | None = None
    """Names or patterns of the kernels to record, or None for all."""
    launches: Container[int] | None = None
    memory: int = MEMORY
    """The bytes of arrays that the runs may hold together."""
    seconds: float = SECONDS
    """The time that the emulator may take in all."""
    autotune_all: bool = False
    architecture: int | None = None
    """What Triton compiles for, and what PyTorch says that the emulated GPU is."""
    backend: Literal["emulator", "cuda"] | None = None
    """None takes a GPU if there is one."""
    budget: int | None = None
    """The warp instructions after which a block counts as hung."""
    blocks: Blocks | None = None
    whole: Container[int] = ()
    """The launches that run all their blocks even so."""
    progress: Progress | None = None
    """Called while each launch is emulated, in place of a progress bar."""
    replacements: Mapping[tuple[str, str], Kernel] = field(default_factory=dict)
    """By file and name, the edited kernels to launch in place of the program's own. The latest comes last."""
    announce: Callable[[Finding], None] = lambda finding: None
    """Called with each finding as soon as it is made."""

    def __post_init__(self) -> None:
        if not (isinstance(self.memory, Integral) and self.memory >= 0):
            raise Error(f"memory is {self.memory!r}. Pass a number of bytes, such as 2**30.")
        if not (isinstance(self.seconds, Real) and 0 < float(self.seconds) <= math.inf):
            raise Error(f"seconds is {self.seconds!r}. Pass a positive number, or math.inf for no limit.")
        if self.backend not in (None, "emulator", "cuda"):
            raise Error(f'A capture has no backend {self.backend!r}. Choose "emulator" or "cuda".')
        if self.budget is not None and not (isinstance(self.budget, Integral) and self.budget > 0):
            raise Error(f"budget is {self.budget!r}. Pass a positive integer, such as 10**9.")

    def chooses(self, kernel: str, number: int) -> bool:
        """A template is also chosen by its name alone."""
        names = kernel, kernel.partition("<")[0]
        is_named = self.kernels is None or any(fnmatchcase(n, each) for n in names for each in self.kernels)
        return is_named and (self.launches is None or number in self.launches)


def kernel_patterns(given: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    patterns = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in patterns):
        raise Error(
            f"kernels is {given!r}. Pass a name or a pattern, such as '*_backward', or a list of them."
        )
    return patterns


def launch_numbers(given: int | Iterable[int] | None) -> Container[int] | None:
    if given is None or isinstance(given, range):
        return given
    numbers = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Integral) and int(each) >= 0 for each in numbers):
        raise Error(f"launches is {given!r}. Pass a launch's number, counted from 0, or a list or range.")
    return frozenset(numbers)
