"""A module: compiled code as plain data. Every front end gives one, and the layers above need no more."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from kbench.core.findings import Dim3, Origin
from kbench.core.ptx import Ptx
from kbench.core.types import Type


@dataclass(frozen=True, slots=True)
class Dialect:
    """What the source language means for checking its code, and for the advice that a finding gives."""

    name: str
    manages_threads: bool = False
    """The compiler, not the user, maps elements to threads and decides what goes through shared memory."""
    has_parallel_loops: bool = False
    """The user wrote loops, and the iterations of the outermost became threads."""
    has_varying_target: bool = False
    """The code differs so much from one architecture to the next that a run says which it was."""
    spellings: tuple[tuple[str, str], ...] = ()
    """Advice is worded for CUDA C++. These are its words, each with this language's own."""


CUDA = Dialect("cuda")
OPENCL = Dialect("opencl")
TRITON = Dialect("triton", manages_threads=True, has_varying_target=True)
LOOPS = Dialect("loops", has_parallel_loops=True)
NUMBA = Dialect(
    "numba",
    spellings=(
        ("__syncthreads", "cuda.syncthreads"),
        ("__syncwarp", "cuda.syncwarp"),
        ("__threadfence", "cuda.threadfence"),
        ("atomicCAS", "cuda.atomic.cas"),
    ),
)
DIALECTS = {dialect.name: dialect for dialect in (CUDA, OPENCL, TRITON, LOOPS, NUMBA)}


@dataclass(frozen=True, slots=True)
class Parameter:
    """A kernel's parameter, or a variable that the host fills."""

    name: str
    type: Type | None
    """None without debug information. Then `size` and `declared`, such as "u64", are all that is known."""
    size: int | None
    declared: str = ""
    is_local: bool = False
    """An OpenCL `__local` pointer. Its `Value` holds the number of bytes to set aside."""


@dataclass(frozen=True, slots=True)
class Signature:
    """What an entry point takes, and what it demands of a launch."""

    entry: str
    """The name in the compiled code."""
    parameters: tuple[Parameter, ...]
    static_shared: int = 0
    most_threads: int | None = None
    required_block: Dim3 | None = None
    required_cluster: Dim3 | None = None
    """The blocks that form a cluster, as `__cluster_dims__` gives them."""
    needs_cluster: bool = False
    most_in_cluster: int | None = None


@dataclass(frozen=True, slots=True)
class MachineCode:
    """Optimised code for one GPU architecture: a cubin, or PTX where there is no source to compile."""

    image: bytes
    ptx: Ptx
    """The optimised PTX that `image` was assembled from, with its line information."""

    @property
    def is_cooperative(self) -> bool:
        """In optimised code, only a grid-wide barrier reads the registers that a cooperative launch fills."""
        return "%envreg" in self.ptx.text


@dataclass(frozen=True, slots=True)
class OpenCLSource:
    text: str
    options: tuple[str, ...]
    has_twin: bool = False
    """The same schedule can be printed as CUDA, which the emulator runs in its place."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Module:
    name: str
    """What the user calls the kernel."""
    file: str
    """What findings call its main source."""
    dialect: Dialect
    ptx: Ptx | None
    """The code and its line map. None for OpenCL C, which only a device compiles."""
    origins: tuple[Origin | None, ...] = ()
    """For each line of a generated `file`, the line of the user's Python that it came from."""
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    """By each entry point's name as the user spells it. For OpenCL C, the device's build supplies them."""
    variables: Mapping[str, Parameter] = field(default_factory=dict)
    """The `__constant__` and `__device__` variables that the host fills, by their names in the PTX."""
    machine_code: MachineCode | None = None
    """Present if the module was compiled for a real GPU."""
    opencl: OpenCLSource | None = None

    @property
    def is_replayable(self) -> bool:
        """Whether the emulator can run this code, or its CUDA twin."""
        return self.opencl is None or self.opencl.has_twin

    @property
    def architecture(self) -> str | None:
        """What its PTX was compiled for, such as "sm_90"."""
        found = self.ptx and re.search(r"^\s*\.target\s+(sm_\d+)", self.ptx.text, re.MULTILINE)
        return found[1] if found else None

    def python_origin(self, origin: Origin) -> Origin | None:
        """The user's line behind a line of generated source."""
        is_generated = origin.file == self.file and 0 < origin.line <= len(self.origins)
        return self.origins[origin.line - 1] if is_generated else None
