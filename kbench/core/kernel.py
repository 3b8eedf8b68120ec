"""A kernel, whoever wrote it, and the stages that it went through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np

from kbench.core.arguments import Argument, Arguments
from kbench.core.device import OpenCLDevice, Target
from kbench.core.errors import UnsupportedError
from kbench.core.findings import Dim3, Hint, Origin
from kbench.core.memory import Buffer
from kbench.core.module import Module
from kbench.core.ptx import Ptx
from kbench.core.tensor_maps import TensorMap
from kbench.core.terminal import printable

if TYPE_CHECKING:
    from kbench.core.job import Launch

SCRATCH = "scratch_0"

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
class PlannedMap:
    slot: str
    map: TensorMap


@dataclass(frozen=True, slots=True)
class PlannedLaunch:
    entry: str
    grid: Dim3
    block: Dim3
    shared: int
    slots: tuple[str, ...]
    """The name of the slot behind each parameter."""
    maps: tuple[PlannedMap, ...] = ()
    """The tensor maps that follow those parameters."""


@dataclass(frozen=True, slots=True)
class Plan:
    """What a built kernel brings along, so that running it takes only its inputs."""

    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    scratch: tuple[Slot, ...]
    launches: tuple[PlannedLaunch, ...]
    reference: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Specialization:
    """What a compiler that sees the arguments, as Triton's does, has decided about the launch."""

    parameters: Mapping[str, Argument]
    """The entry point's arguments, in order: without the constants, and with the compiler's own pointers."""
    block: Dim3
    shared: int
    prepared: Mapping[int, Buffer] = field(default_factory=dict)
    """By number, the arguments' buffers that a hook changed before the launch, as it left them."""
    cluster: Dim3 = (1, 1, 1)
    """The blocks that stand for each point of the user's grid."""
    scratch: int = 0
    """The bytes of global memory that each block needs, behind the parameter named `SCRATCH`."""


@dataclass(frozen=True, slots=True)
class LaunchValues:
    """What a Triton kernel's grid may be a function of, besides the kernel's attrs."""

    constants: Mapping[str, Any]
    """The `tl.constexpr` parameters, which a function may ask for by name."""
    parameters: Mapping[str, Any]
    """All parameters, for `lambda meta: ...`."""


@dataclass(frozen=True, slots=True)
class Compiled:
    """A front end's answer for one target and one set of arguments."""

    kernel: "Kernel"
    """What was compiled. It may have more stages than the kernel that was asked, or another language."""
    module: Module
    specialization: Specialization | None = None
    launch_values: LaunchValues | None = None


@dataclass(frozen=True, slots=True)
class GpuBuild:
    """What NVIDIA's assembler gets when a kernel is built for a GPU."""

    ptx: Ptx
    assembler_options: tuple[str, ...] = ()
    is_target_ours: bool = False
    """The user named no architecture, so the `.target` of the PTX is only kbench's default."""


class Rebuildable(Protocol):
    """A kernel that still has the function and the passes that it was built from."""

    @property
    def asked(self) -> Mapping[str, Any]:
        """The attributes that the user gave. `attrs` adds those that the compiler chose."""

    @property
    def edited(self) -> bool:
        """The source is no longer what the passes printed."""

    def for_examples(self, *examples: Any) -> "Kernel":
        """The same function, attributes and passes, built for other shapes or types."""

    def as_printed(self) -> Stage:
        """The last stage as it was before any edit."""

    def runnable_stage(self, position: int) -> "Kernel | Callable[..., Any] | None":
        """A stage as a CUDA kernel or as a NumPy function, or None if it is not a whole program."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelData:
    """What every kernel has."""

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

    def common_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(KernelData)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PortableKernel(KernelData):
    """A kernel that needs no Python and no local file. See `frontends.portable` for the way back."""

    debug_ptx: Ptx | None = None
    optimized_ptx: Ptx | None = None
    options: tuple[str, ...] = ()
    includes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each source file, from a header as an `#include` spells it to that header's name in findings."""
    specialization: Specialization | None = None
    twin: "PortableKernel | None" = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Kernel(KernelData, ABC):
    """An immutable kernel. Each front end has a subclass, through whose methods it answers for itself."""

    @abstractmethod
    def revised(self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None) -> "Kernel":
        """This kernel with `attrs` merged in (None removes one), or with `source` in place of its own."""

    def revised_with(
        self, headers: Mapping[str, str], attrs: Mapping[str, Any] | None, source: str | None
    ) -> "Kernel":
        """Like `revised`, with other texts for some of its `headers` too."""
        if headers:
            raise UnsupportedError(
                f"The headers of {self.name} cannot be changed. Change its source instead."
            )
        return self.revised(attrs=attrs, source=source)

    @abstractmethod
    def compile(self, arguments: Arguments, target: Target) -> Compiled:
        """The module for the emulator or for an NVIDIA GPU. It is that of `as_cuda()`."""

    def compile_opencl(self, describe: Callable[[], OpenCLDevice]) -> Compiled:
        """The module for an OpenCL device. A kernel that cannot run there refuses before it seeks one."""
        raise UnsupportedError(
            f'{self.name} is written in {self.language.upper()}, and backend="opencl" takes OpenCL C. '
            'Use backend="emulator" or "cuda".'
        )

    def build_for_gpu(self, module: Module) -> GpuBuild:
        """The optimised build of a module that `compile` gave. Raises UnsupportedError if there is none."""
        assert module.ptx is not None
        return GpuBuild(module.ptx)

    def editor(self, launch: "Launch", arguments: Arguments) -> Any:
        """A `frontends.edits.editor.Editor` for the code that a launch runs, if that can be edited."""
        return None

    def as_cuda(self) -> "Kernel":
        """What the emulator runs: this kernel, or for built OpenCL the same schedule printed as CUDA."""
        return self

    @abstractmethod
    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        """All that it takes to run this kernel elsewhere as it was compiled for `arguments` and `target`."""

    @property
    def reference(self) -> Callable[..., Any] | None:
        """The function that a built kernel is held to, unless the user gives another."""
        return self.plan.reference if self.plan else None

    @property
    def brings_launch(self) -> bool:
        """It knows its own grids and blocks, and makes its own outputs."""
        return self.plan is not None

    @property
    def entries(self) -> tuple[str, ...]:
        """The entry points that a run launches, as the source spells them."""
        return tuple(launch.entry for launch in self.plan.launches) if self.plan else (self.name,)

    @property
    def input_names(self) -> tuple[str, ...]:
        """What a built kernel's function calls its arguments. Others learn their names when compiled."""
        return tuple(slot.name for slot in self.plan.inputs) if self.plan else ()

    @property
    def parameter_names(self) -> tuple[str, ...] | None:
        """Those that `kb.run` takes arguments for, in order. None if only a device's compiler can tell."""
        return self.input_names if self.plan else None

    @property
    def constant_names(self) -> tuple[str, ...]:
        """What its own launcher takes by name like arguments, although they are attrs here."""
        return ()

    def defaults(self, names: Sequence[str]) -> Mapping[str, Argument]:
        """The default value of each of these parameters that has one."""
        return {}

    @property
    def attrs_are_macros(self) -> bool:
        """Its attrs reach a C preprocessor, which takes any name and any text without complaint."""
        return False

    @property
    def is_launched_by_cupy(self) -> bool:
        """In the user's program it gets each scalar's own bytes, whatever the type of the parameter."""
        return False

    @property
    def headers(self) -> Mapping[str, str]:
        """The text of each of the user's own headers, by its name in findings."""
        return {}

    @property
    def rebuildable(self) -> Rebuildable | None:
        """This kernel, if its schedule and shapes can still be changed."""
        return None

    def __deepcopy__(self, memo: object) -> "Kernel":
        return self

    def __repr__(self) -> str:
        return printable(f"<Kernel {self.name}: {self.language}, {len(self.stages)} stages>")
