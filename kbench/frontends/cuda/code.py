"""The builds of some CUDA source: debug PTX, optimised PTX and machine code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from kbench.core.device import Target
from kbench.core.errors import UnsupportedError
from kbench.core.kernel import GpuBuild, Kernel, PortableKernel
from kbench.core.module import Dialect, MachineCode, Module
from kbench.core.ptx import Embedding, Ptx
from kbench.frontends.cuda.compilation import compile_program
from kbench.frontends.cuda.headers import with_library_kernels
from kbench.frontends.cuda.nvrtc import Output
from kbench.frontends.cuda.options import assembler_options, compiler_options, named_architecture
from kbench.frontends.cuda.sealing import links_of
from kbench.frontends.cuda.sources import Sources
from kbench.frontends.modules import ptx_module, with_symbols
from kbench.ptx.file_table import file_table
from kbench.ptx.naming import find_entry, find_variable
from kbench.ptx.wide_accesses import with_optimized_widths


@dataclass(frozen=True, slots=True)
class CudaCode:
    sources: Sources
    entries: tuple[str, ...]
    saved: Mapping[bool, Ptx] = field(default_factory=dict)
    """The PTX that came with a saved file, by whether it is optimised. It spares a call of the compiler."""
    embedding: Embedding | None = None
    """If the main file came as a string, where it was written."""

    def ptx(self, symbols: Sequence[str], optimized: bool) -> Ptx:
        if saved := self.saved.get(optimized):
            return with_symbols(saved, symbols)
        if optimized:
            return embedded(program_ptx(self.sources, self.entries, tuple(symbols), True), self.embedding)
        return embedded(_debug_ptx(self.sources, self.entries, tuple(symbols)), self.embedding)

    def module(self, kernel: Kernel, dialect: Dialect, symbols: Sequence[str], target: Target) -> Module:
        # Only the debug build knows the types of the parameters.
        debug = self.ptx(symbols, False)
        module = ptx_module(kernel.name, kernel.file, dialect, debug, self.entries, symbols)
        if self.embedding:
            module = replace(module, file=next(iter(self.embedding.texts), kernel.file))
        if target.optimized:
            module = replace(module, ptx=self.ptx(symbols, True))
        if target.architecture is None:
            return module
        code = _machine_code(self.sources, self.entries, tuple(symbols), target.architecture)
        return replace(module, machine_code=replace(code, ptx=embedded(code.ptx, self.embedding)))

    def cubin(self, architecture: int) -> bytes:
        return _machine_code(self.sources, self.entries, (), architecture).image

    def build_for_gpu(self, module: Module) -> GpuBuild:
        if self.saved and True not in self.saved:
            # Nobody asked to compile a stranger's source.
            raise UnsupportedError("the saved file has no optimised build of it")
        symbols = [variable.name for variable in module.variables.values()]
        options = self.sources.options
        return GpuBuild(self.ptx(symbols, True), assembler_options(options), not named_architecture(options))

    def portable(self, kernel: Kernel, symbols: Sequence[str], target: Target) -> PortableKernel:
        has_optimized = target.optimized or True in self.saved
        return PortableKernel(
            **kernel.common_fields(),
            debug_ptx=self.ptx(symbols, False),
            optimized_ptx=self.ptx(symbols, True) if has_optimized else None,
            includes=links_of(self.sources),
        )


@lru_cache(maxsize=32)
def embedded(ptx: Ptx, embedding: Embedding | None) -> Ptx:
    """The same object each time, since what is worked out from PTX is cached by its identity."""
    return replace(ptx, embedding=embedding) if embedding else ptx


@lru_cache(maxsize=32)
def _debug_ptx(program: Sources, kernels: tuple[str, ...], symbols: tuple[str, ...]) -> Ptx:
    build = partial(program_ptx, program, kernels, symbols)
    return with_optimized_widths(build(False), partial(build, True))


def instances(*names: str) -> tuple[str, ...]:
    """Those of `names` that the compiler must instantiate."""
    return tuple(name for name in names if "<" in name)


@lru_cache(maxsize=32)
def program_ptx(
    program: Sources,
    kernels: tuple[str, ...],
    symbols: tuple[str, ...],
    optimized: bool,
) -> Ptx:
    output = compile_program(
        program, compiler_options(program.options, optimized), instances(*kernels, *symbols)
    )
    return _ptx_of(output, program, kernels, symbols)


@lru_cache(maxsize=32)
def _machine_code(
    program: Sources, kernels: tuple[str, ...], symbols: tuple[str, ...], architecture: int
) -> MachineCode:
    """A GPU gets a cubin, because a driver that is older than NVRTC refuses its PTX."""
    options = compiler_options(program.options, True, architecture)
    output = compile_program(program, options, instances(*kernels, *symbols))
    return MachineCode(output.cubin, _ptx_of(output, program, kernels, symbols))


def _ptx_of(output: Output, program: Sources, kernels: tuple[str, ...], symbols: tuple[str, ...]) -> Ptx:
    main = program.files[0].name
    entries = {name: find_entry(output.ptx, output.lowered.get(name, name), main) for name in kernels}
    entries |= {name: find_variable(output.ptx, output.lowered.get(name, name), main) for name in symbols}
    names = {Path(file.path): file.name for file in program.files}
    user_files = {path: names[Path(path)] for path in file_table(output.ptx).values() if Path(path) in names}
    sources = {file.name: file.text for file in program.files}
    return with_library_kernels(Ptx(output.ptx, f"{main}.ptx", user_files, sources, entries))
