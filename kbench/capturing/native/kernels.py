"""Makes kernels and modules of the debug PTX that a compiled file carries."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kbench.backends.assembling import assembled, assembler_error
from kbench.capturing.native.building import Unit, optimized_ptx
from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.core.errors import UnsupportedError
from kbench.core.kernel import GpuBuild, Kernel, PortableKernel, Stage
from kbench.core.module import CUDA, Module
from kbench.core.ptx import Embedding, Ptx
from kbench.frontends.cuda.code import CudaCode
from kbench.frontends.cuda.compilation import warnings
from kbench.frontends.cuda.headers import with_library_kernels
from kbench.frontends.cuda.loading import CudaKernel
from kbench.frontends.cuda.options import assembler_options, named_architecture, with_defines
from kbench.frontends.cuda.sources import gather_program
from kbench.frontends.embedding.finding import after_edit
from kbench.frontends.embedding.showing import errors_placed, hint_placed, source_stages
from kbench.frontends.loaded import merged
from kbench.frontends.modules import ptx_module
from kbench.frontends.source import read_source
from kbench.ptx.file_table import file_table
from kbench.ptx.listing import ptx_stage
from kbench.ptx.naming import plain_name, tagged_name
from kbench.ptx.parser import parse
from kbench.ptx.syntax import Location
from kbench.ptx.wide_accesses import with_optimized_widths

# What could stand in a line of source: not a lambda's type, nor the pages of arguments of Thrust's kernels.
_SPELLABLE = re.compile(r"(?!.*__nv_)[\w:<>,*() -]{1,160}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProgramKernel(CudaKernel):
    """Its `source` is the file that defines it. That may be a header, so an edit compiles its includer."""

    def revised_with(
        self, headers: Mapping[str, str], attrs: Mapping[str, Any] | None, source: str | None
    ) -> Kernel:
        text = self.source if source is None else read_source(source, self.file)[0]
        defines = merged(self.attrs, attrs)
        if not headers and (text, defines) == (self.source, self.attrs):
            return self
        assert self.folder is not None
        main = self.code.sources.files[0].name
        texts = {file.name: file.text for file in self.code.sources.files} | {**headers, self.file: text}
        program = gather_program(texts[main], main, self.folder, with_defines(self.options, defines), texts)
        embedding = self.code.embedding
        if embedding and self.file == main:
            embedding = after_edit(embedding, self.source, text)
        code = CudaCode(program, (self.name,), embedding=embedding)
        with errors_placed(embedding):
            stages = *_source_stages(text, self.file, embedding), ptx_stage(code.ptx((), False), 0.0)
        return replace(self, source=text, attrs=defines, stages=stages, hints=(), code=code)

    def build_for_gpu(self, module: Module) -> GpuBuild:
        return replace(self.code, saved={}).build_for_gpu(module)

    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        """A saved kernel's source is the file that the compiler starts from."""
        main = self.code.sources.files[0]
        stages = *source_stages(main.text, main.name, self.code.embedding), self.stages[-1]
        return replace(super().portable(arguments, target), source=main.text, file=main.name, stages=stages)

    @property
    def headers(self) -> Mapping[str, str]:
        return {file.name: file.text for file in self.code.sources.files if file.name != self.file}


class DeviceCode:
    """The kernels and variables of one file. Nothing is parsed until one of them is used."""

    def __init__(self, unit: Unit, text: str) -> None:
        self._unit, self._text, self.is_optimized = unit, text, unit.is_optimized
        self._kernels: dict[str, tuple[Kernel, Module]] = {}

    def kernel(self, entry: str) -> tuple[Kernel, Module]:
        """`entry` is its name in the PTX."""
        if entry not in self._kernels:
            kernel = self._make_kernel(entry)
            self._kernels[entry] = kernel, kernel.code.module(kernel, CUDA, (), Target())
        return self._kernels[entry]

    def is_users(self, entry: str) -> bool:
        """Whether the user wrote a kernel, and not a library such as Thrust."""
        return self._defining_file(entry) is not None

    def registers(self, entry: str) -> int | None:
        """How many each thread needs on a GPU. Raises CompileError if the assembler refuses the file."""
        return self._registers.get(self.kernel(entry)[0].name)

    @cached_property
    def _registers(self) -> dict[str, int]:
        """By the names in the source, since each build may mangle an anonymous namespace differently."""
        ptx, options = self._optimized, self._unit.sources.options
        try:
            assembly = assembled(GpuBuild(ptx, assembler_options(options), not named_architecture(options)))
        except UnsupportedError:
            return {}
        if assembly.complaints:
            raise assembler_error(self._unit.sources.files[0].name, ptx, assembly)
        return dict(zip(_source_names(list(assembly.registers)), assembly.registers.values(), strict=True))

    @cached_property
    def _optimized(self) -> Ptx:
        return self.ptx if self.is_optimized else self._described(optimized_ptx(self._unit))

    @cached_property
    def module(self) -> Module:
        """That of the file's variables, which all its kernels share."""
        main = self._unit.sources.files[0].name
        return ptx_module(main, main, CUDA, self.ptx, (), ())

    @cached_property
    def ptx(self) -> Ptx:
        debug = self._described(self._text)
        entries = [name for name, function in parse(debug).functions.items() if function.is_entry]
        debug = replace(debug, entries=dict(zip(_source_names(entries), entries, strict=True)))
        return debug if self.is_optimized else with_optimized_widths(debug, lambda: self._optimized)

    @cached_property
    def _listing(self) -> Stage:
        return ptx_stage(self.ptx, 0.0)

    def _described(self, text: str) -> Ptx:
        files = self._unit.sources.files
        names = {file.path: file.name for file in files}
        real = {path: os.path.realpath(self._unit.folder / path) for path in file_table(text).values()}
        user_files = {path: names[real[path]] for path in real if real[path] in names}
        texts = {file.name: file.text for file in files}
        return with_library_kernels(
            Ptx(text, f"{files[0].name}.ptx", user_files, texts, embedding=self._unit.embedding)
        )

    def _defining_file(self, entry: str) -> str | None:
        """A debug build of a kernel ends on its own closing brace."""
        places = self._places(entry)
        name = self.ptx.user_files.get(places[-1].file) if places else None
        return name if any(file.name == name for file in self._unit.sources.files) else None

    def _places(self, entry: str) -> list[Location]:
        return [each.location for each in parse(self.ptx).functions[entry].body or () if each.location]

    def _make_kernel(self, entry: str) -> ProgramKernel:
        ptx, sources, embedding = self.ptx, self._unit.sources, self._unit.embedding
        name = next(name for name, lowered in ptx.entries.items() if lowered == entry)
        file = self._defining_file(entry) or sources.files[0].name
        lines = [place.line for place in self._places(entry) if ptx.user_files.get(place.file) == file] or [0]
        hints = [
            hint
            for hint in warnings(sources, self._unit.log)
            if hint.file == file and min(lines) <= (hint.line or 0) <= max(lines)
        ]
        return ProgramKernel(
            name=name,
            source=ptx.sources[file],
            language="cuda",
            file=file,
            attrs={},
            stages=(*_source_stages(ptx.sources[file], file, embedding), self._listing),
            hints=tuple(hint_placed(hint, embedding) for hint in hints),
            code=CudaCode(sources, (name,), {False: ptx}, embedding),
            requested=name,
            options=sources.options,
            folder=self._unit.folder,
        )


def _source_stages(text: str, file: str, embedding: Embedding | None) -> tuple[Stage, ...]:
    """The embedding concerns the main file, and not its headers."""
    return tuple(source_stages(text, file, embedding if embedding and embedding.name == file else None))


def _source_names(entries: list[str]) -> list[str]:
    """Such as `transpose<16>`. Kernels that their names do not tell apart get a tag."""
    done = subprocess.run(
        ["c++filt", "--no-params"], input="\n".join(entries), capture_output=True, text=True
    )
    spelled = done.stdout.replace("(anonymous namespace)::", "").split("\n")
    names = [
        name if _SPELLABLE.fullmatch(name) else plain_name(entry)
        for entry, name in zip(entries, spelled, strict=False)
    ]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else tagged_name(entry) for entry, name in zip(entries, names, strict=True)
    ]
