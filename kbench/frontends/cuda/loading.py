"""Loads CUDA C++."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kbench.core.arguments import Argument, Arguments
from kbench.core.device import Target
from kbench.core.files import working_folder
from kbench.core.job import Launch
from kbench.core.kernel import Compiled, GpuBuild, Kernel, PortableKernel
from kbench.core.module import CUDA, Module, Signature
from kbench.core.ptx import Embedding
from kbench.frontends.cuda.code import CudaCode, embedded, instances, program_ptx
from kbench.frontends.cuda.compilation import compile_program, warnings
from kbench.frontends.cuda.defaults import default_arguments
from kbench.frontends.cuda.options import (
    compiler_options,
    listed_options,
    with_defines,
    without_paths,
)
from kbench.frontends.cuda.sealing import links_of, sealed_program
from kbench.frontends.cuda.sources import Sources, gather_program
from kbench.frontends.embedding.finding import after_edit
from kbench.frontends.embedding.showing import errors_placed, hint_placed, source_stages
from kbench.frontends.loaded import checked_name, merged
from kbench.frontends.source import read_source
from kbench.ptx.listing import ptx_stage
from kbench.ptx.naming import find_entry, plain_name
from kbench.ptx.signatures import read_signature


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CudaKernel(Kernel):
    code: CudaCode
    requested: str | None
    """The name as it was given, so that a lone kernel can be renamed in its source."""
    options: tuple[str, ...]
    folder: Path | None
    """What relative paths start from. None for a kernel from a saved file, which may read no local file."""
    is_from_cupy: bool = False
    edited_headers: Mapping[str, str] = field(default_factory=dict)
    """These are not read from the disk again."""

    def revised(self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None) -> Kernel:
        return self.revised_with({}, attrs, source)

    def revised_with(
        self, headers: Mapping[str, str], attrs: Mapping[str, Any] | None, source: str | None
    ) -> Kernel:
        edited = {**self.edited_headers, **headers}
        text, file = (self.source, self.file) if source is None else read_source(source, self.file)
        defines = merged(self.attrs, attrs)
        options = with_defines(self.options, defines)
        if self.folder is not None:
            program = gather_program(text, file, self.folder, options, edited)
        elif not headers and (text, defines) == (self.source, self.attrs):
            return self
        else:
            texts = {self.file: text, **self.headers, **headers}
            program = sealed_program(texts, links_of(self.code.sources), options)
        embedding = self.code.embedding and after_edit(self.code.embedding, self.source, text)
        loaded = load_program(program, self.requested, defines, self.options, self.folder, embedding)
        return replace(loaded, is_from_cupy=self.is_from_cupy, edited_headers=edited)

    def compile(self, arguments: Arguments, target: Target) -> Compiled:
        return Compiled(self, self.code.module(self, CUDA, tuple(arguments.symbols), target))

    def editor(self, launch: Launch, arguments: Arguments) -> Any:
        from kbench.frontends.cuda.editing.editor import CudaEditor  # Loads tree-sitter.

        return CudaEditor(self, launch, self.code.sources)

    def build_for_gpu(self, module: Module) -> GpuBuild:
        return self.code.build_for_gpu(module)

    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        portable = self.code.portable(self, tuple(arguments.symbols), target)
        return replace(portable, options=without_paths(self.options))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self._signature.parameters)

    def defaults(self, names: Sequence[str]) -> Mapping[str, Argument]:
        return default_arguments(self.code.sources, self.name, self._signature, names) if names else {}

    @property
    def _signature(self) -> Signature:
        ptx = self.code.ptx((), False)
        return read_signature(ptx, ptx.entries.get(self.name, self.name))

    @property
    def attrs_are_macros(self) -> bool:
        return True

    @property
    def is_launched_by_cupy(self) -> bool:
        return self.is_from_cupy

    @property
    def headers(self) -> Mapping[str, str]:
        return {file.name: file.text for file in self.code.sources.files[1:]}


def from_cuda(
    source: str | os.PathLike[str],
    name: str | None = None,
    *,
    defines: Mapping[str, Any] | None = None,
    options: Sequence[str] = (),
) -> Kernel:
    """A kernel from CUDA C++ text, or from the file at a `Path`.

    `name` picks the kernel, as in "softmax<float, 4>", and may be left out where there is only one.
    `defines` become macros, and the kernel's attrs. `options` are those of NVRTC or nvcc.
    """
    text, file = read_source(source, "kernel.cu")
    requested, attrs, listed = checked_name(name), merged({}, defines), tuple(listed_options(options))
    folder = working_folder()
    program = gather_program(text, file, folder, with_defines(listed, attrs))
    return load_program(program, requested, attrs, listed, folder, None)


def load_program(
    program: Sources,
    requested: str | None,
    defines: dict[str, Any],
    options: tuple[str, ...],
    folder: Path | None,
    embedding: Embedding | None,
) -> CudaKernel:
    """With an `embedding`, findings and errors name the lines where the source stands in the user's files."""
    started = time.perf_counter()
    text, file = program.files[0].text, program.files[0].name
    with errors_placed(embedding):
        name = requested or _only_kernel(program)
        ptx = embedded(program_ptx(program, (name,), (), False), embedding)
    log = compile_program(program, compiler_options(program.options, False), instances(name)).log
    return CudaKernel(
        name=name,
        source=text,
        language="cuda",
        file=file,
        attrs=defines,
        stages=(*source_stages(text, file, embedding), ptx_stage(ptx, time.perf_counter() - started)),
        hints=tuple(hint_placed(hint, embedding) for hint in warnings(program, log)),
        code=CudaCode(program, (name,), embedding=embedding),
        requested=requested,
        options=options,
        folder=folder,
    )


def _only_kernel(program: Sources) -> str:
    output = compile_program(program, compiler_options(program.options, False), ())
    return plain_name(find_entry(output.ptx, None, program.files[0].name))
