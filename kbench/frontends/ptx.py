"""Loads PTX, whether a compiler or a person wrote it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kbench.core.arguments import Arguments
from kbench.core.device import Target
from kbench.core.errors import Error
from kbench.core.kernel import Compiled, GpuBuild, Kernel, Language, PortableKernel, Stage
from kbench.core.module import CUDA, Module
from kbench.core.ptx import Ptx
from kbench.frontends.loaded import checked_name, merged
from kbench.frontends.modules import finished_module
from kbench.frontends.source import read_source
from kbench.ptx.file_table import file_table
from kbench.ptx.inline_asm import with_statement_lines
from kbench.ptx.listing import for_assembler, ptx_stage, source_origins
from kbench.ptx.naming import find_entry, plain_name
from kbench.ptx.parser import parse
from kbench.ptx.signatures import read_signature

# The PTX may come from another machine, so a library's file is told by the look of its path.
_LIBRARY_PATH = re.compile(
    r"(?:cuda[^/]*|nvidia/[^/]+|targets/[^/]+|CUDA/v[\d.]+|/usr)(?:/bin/\.\.)?/+include/|/triton/language/"
    r"|__nv_nvrtc_builtin_header\.h$"
)
_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".py")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PtxKernel(Kernel):
    ptx: Ptx
    requested: str | None
    """The name as it was given, so that a lone kernel can be renamed in its source."""
    saved_sources: Mapping[str, str] | None = None
    """For a kernel from a saved file, the only sources that an edit may show. It reads no local file."""

    def revised(self, *, attrs: Mapping[str, Any] | None = None, source: str | None = None) -> Kernel:
        if names := merged({}, attrs):
            raise Error(
                f"PTX has no defines, so {', '.join(names)} cannot be set. Change the source instead."
            )
        if source is None:
            return self
        return _load(*read_source(source, self.file), self.requested, self.saved_sources)

    def compile(self, arguments: Arguments, target: Target) -> Compiled:
        ptx = self.ptx if target.architecture is None else for_assembler(self.ptx)
        return Compiled(self, finished_module(self, CUDA, ptx, tuple(arguments.symbols), target))

    def build_for_gpu(self, module: Module) -> GpuBuild:
        return GpuBuild(for_assembler(self.ptx))

    def portable(self, arguments: Arguments, target: Target) -> PortableKernel:
        return PortableKernel(**self.common_fields(), debug_ptx=self.ptx)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        signature = read_signature(self.ptx, self.ptx.entries.get(self.name, self.name))
        return tuple(parameter.name for parameter in signature.parameters)


def from_ptx(source: str | os.PathLike[str], name: str | None = None) -> Kernel:
    """A kernel from PTX text, or from the file at a `Path`.

    `name` picks the entry, by its name in the PTX or in C++, and may be left out where there is only one.
    Findings point at the source that `.loc` directives name, and at the PTX itself where there are none.
    """
    return _load(*read_source(source, "kernel.ptx"), checked_name(name), None)


def is_library_file(path: str) -> bool:
    return bool(_LIBRARY_PATH.search(re.sub(r"\\+", "/", path)))


def _load(text: str, file: str, requested: str | None, saved: Mapping[str, str] | None) -> PtxKernel:
    entry = find_entry(text, requested, file)
    name = requested or plain_name(entry)
    own = [path for path in file_table(text).values() if not is_library_file(path)]
    if saved is None:
        sources = {path: read_source(Path(path), path)[0] for path in own if _is_at_hand(path)}
    else:
        sources = {path: saved[path] for path in own if path in saved}
    code = with_statement_lines(text)
    ptx = Ptx(code, file, {path: path for path in own}, sources | {file: text}, {name: entry})
    parse(ptx)  # Damaged text is refused now, and the first run finds the result cached.
    listing = ptx_stage(ptx, 0.0)
    origins = listing.origins if any(listing.origins) else source_origins(listing.text, file)
    stages = [
        Stage("source", sources[path], 0.0, _language(path), source_origins(sources[path], path))
        for path in sources
    ]
    return PtxKernel(
        name=name,
        source=text,
        language="ptx",
        file=file,
        attrs={},
        stages=(*stages[:1], replace(listing, origins=origins)),
        ptx=ptx,
        requested=requested,
        saved_sources=saved,
    )


def _is_at_hand(path: str) -> bool:
    """Only source code is read, since the PTX can name any file and reports show what is read."""
    return path.endswith(_SOURCE_SUFFIXES) and os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113


def _language(path: str) -> Language:
    return "python" if path.endswith(".py") else "cuda"
