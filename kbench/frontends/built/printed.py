"""A kernel that kbench's compiler printed: its generated source, and the plan of its launches."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from kbench.core.arguments import Arguments
from kbench.core.device import OpenCLDevice, Target
from kbench.core.errors import UnsupportedError
from kbench.core.findings import Origin
from kbench.core.kernel import Compiled, GpuBuild, Kernel, Plan, PortableKernel
from kbench.core.module import CUDA, LOOPS, Module, OpenCLSource
from kbench.core.ptx import Ptx
from kbench.frontends.cuda.code import CudaCode
from kbench.frontends.cuda.sealing import sealed_program
from kbench.frontends.cuda.sources import generated_program
from kbench.frontends.opencl import opencl_module, refuse_emulation, require_trust
from kbench.frontends.source import read_source


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrintedKernel(Kernel):
    """It can be run and edited. Another schedule takes the function and the passes, as a BuiltKernel has."""

    plan: Plan
    edited: bool = False
    """The source is no longer what the passes printed."""
    sealed: bool = False
    """It comes from a saved file, so its source may make the compiler read no local file."""
    trusted: bool = True
    """False for a kernel from a saved file that the user has not vouched for."""
    saved_ptx: Mapping[bool, Ptx] = field(default_factory=dict)
    saved_twin: "PrintedKernel | None" = None

    def revised(
        self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None
    ) -> "PrintedKernel":
        kernel = self._rescheduled(attrs) if attrs else self
        return kernel if source is None else kernel._with_source(read_source(source, self.file)[0])

    def as_cuda(self) -> "PrintedKernel":
        if self.language == "cuda":
            return self
        if not self._has_twin:
            refuse_emulation(self)
        return self._rescheduled({"target": "cuda"})

    def for_architecture(self, architecture: int) -> "PrintedKernel":
        """This kernel with the instructions that a GPU of that compute capability, such as 80, has."""
        return self

    def cubin(self, architecture: int) -> bytes:
        return self._code.cubin(architecture)

    def compile(self, arguments: Arguments, target: Target) -> Compiled:
        kernel = self.as_cuda()
        if target.architecture is not None:
            kernel = kernel.for_architecture(target.architecture)
        dialect = LOOPS if any(stage.name == "lower_to_ir" for stage in kernel.stages) else CUDA
        module = kernel._code.module(kernel, dialect, tuple(arguments.symbols), target)
        return Compiled(kernel, kernel._with_origins(module))

    def compile_opencl(self, describe: Callable[[], OpenCLDevice]) -> Compiled:
        require_trust(self, self.trusted)
        if self.edited and self.language != "opencl":
            return super().compile_opencl(describe)
        device = describe()
        kernel = self if self.edited else self._printed_for(device)
        # OpenCL lets a quotient be 2.5 ULP off, and np.floor(a / a) could then be 0.
        options = ("-cl-fp32-correctly-rounded-divide-sqrt",) * device.rounds_division
        module = opencl_module(kernel, OpenCLSource(kernel.source, options, kernel._has_twin))
        return Compiled(kernel, kernel._with_origins(module))

    def build_for_gpu(self, module: Module) -> GpuBuild:
        return self._code.build_for_gpu(module)

    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        if self.language == "cuda":
            return self._code.portable(self, tuple(arguments.symbols), target)
        twin = self.as_cuda().portable(arguments, target) if self._has_twin else None
        # The attrs describe the device of whoever ran it, and the twin has the schedule.
        return replace(PortableKernel(**self.common_fields(), twin=twin), attrs={})

    @property
    def _code(self) -> CudaCode:
        text, file = self.source, self.file
        program = sealed_program({file: text}, {}, ()) if self.sealed else generated_program(text, file)
        return CudaCode(program, self.entries, self.saved_ptx)

    @property
    def _has_twin(self) -> bool:
        return self.saved_twin is not None

    def _rescheduled(self, attrs: Mapping[str, Any]) -> "PrintedKernel":
        if attrs == {"target": self.language}:
            return self
        if attrs == {"target": "cuda"} and self.saved_twin:
            return self.saved_twin
        raise UnsupportedError(
            f"{self.name} cannot be built again, since kbench runs no Python from a saved file. Edit its "
            "generated source, or copy the function from its first stage and pass that to kb.build."
        )

    def _printed_for(self, device: OpenCLDevice) -> "PrintedKernel":
        return self._rescheduled({"target": "opencl"})

    def _with_origins(self, module: Module) -> Module:
        return replace(module, origins=self.stages[-1].origins)

    def _with_source(self, source: str) -> Self:
        """The lines that the edit left alone keep their origins."""
        if source == self.source:
            return self
        last, lines = self.stages[-1], source.splitlines()
        origins: list[Origin | None] = [None] * len(lines)
        for old, new, size in difflib.SequenceMatcher(
            None, last.text.splitlines(), lines
        ).get_matching_blocks():
            for line, origin in enumerate(last.origins[old : old + size], new):
                origins[line] = origin
        stages = (*self.stages[:-1], replace(last, text=source, origins=tuple(origins)))
        return replace(self, source=source, stages=stages, edited=True, saved_ptx={}, saved_twin=None)
