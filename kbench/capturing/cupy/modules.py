"""Compiles what CuPy would compile, for the emulator, and tells the user's kernels from CuPy's own."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cupy
from cuda.pathfinder import find_nvidia_header_directory

from kbench.capturing.cupy.lines import embedding_of, is_named_by_user
from kbench.core.errors import Error
from kbench.core.files import working_folder
from kbench.core.kernel import Kernel
from kbench.core.module import CUDA, Module
from kbench.core.ptx import Ptx
from kbench.frontends.cuda.code import CudaCode
from kbench.frontends.cuda.loading import load_program
from kbench.frontends.cuda.options import INCLUDE_FOLDER, SYSTEM_FOLDER
from kbench.frontends.cuda.sources import Sources, gather_program
from kbench.frontends.embedding.showing import errors_placed
from kbench.frontends.modules import ptx_module
from kbench.frontends.ptx import PtxKernel, from_ptx
from kbench.frontends.source import read_source
from kbench.ptx.naming import find_entry, find_variable

_KERNEL_NAME = re.compile(r"__global__\s+(?:void|__launch_bounds__\s*\([^)]*\)|\s)+(\w+)")
_CUPY_NAMES = re.compile(r"cupyx?_|_tensordot_core_|(?:arg)?partition_kernel$")
_CUPY_HEADERS = f"{SYSTEM_FOLDER}{Path(cupy.__file__).parent}"


class Code(ABC):
    """One of CuPy's modules. All its kernels share one text of PTX, and with that its variables."""

    is_library = False
    ptx: Ptx
    file: str

    @abstractmethod
    def kernel(self, name: str) -> Kernel:
        """For showing, editing and saving."""

    def module(self, lowered: str) -> Module:
        """That of a kernel, given its name in the PTX."""
        name = next((name for name, entry in self.ptx.entries.items() if entry == lowered), lowered)
        if find_entry(self.ptx.text, lowered, self.file) != lowered:
            raise Error(
                f'{self.file}: CuPy cannot find {name}. Declare it extern "C", or use name_expressions.'
            )
        return ptx_module(name, self.file, CUDA, self.ptx, [name], ())

    def variable(self, name: str) -> tuple[Module, str]:
        """A module that has it, and its name in the PTX."""
        module = ptx_module(self.file, self.file, CUDA, self.ptx, (), ())
        return module, find_variable(self.ptx.text, name, self.file)


class SourceCode(Code):
    """Make it while the code that hands the source over is on the stack. It compiles when first used."""

    def __init__(self, source: str, options: Sequence[str], expressions: Sequence[str]) -> None:
        name = next(iter(_KERNEL_NAME.findall(source)), "a kernel")
        self._text = read_source(source, name)[0]
        self._options, self._expressions = _for_kbench(options), tuple(expressions)
        self._folder = working_folder()
        is_like_cupys = _CUPY_NAMES.match(name) or _is_called_by_cupy()
        self.is_library = bool(is_like_cupys) and not is_named_by_user(name, self._text)
        self._embedding = None if self.is_library else embedding_of(self._text, name)
        self._name = self._embedding.name if self._embedding else f"{name}.cu"
        self.file = next(iter(self._embedding.texts), self._name) if self._embedding else self._name

    @cached_property
    def ptx(self) -> Ptx:  # type: ignore[override]
        """CuPy's own kernels are not debugged, so they get the optimised build, which runs far faster."""
        code = CudaCode(self._program, self._expressions, embedding=self._embedding)
        with errors_placed(self._embedding):
            return code.ptx((), self.is_library)

    @cached_property
    def _program(self) -> Sources:
        """CuPy's version stands for its thousand headers in the caches, since looking at each is slow."""
        cupys = [option for option in self._options if option.startswith(_CUPY_HEADERS)]
        others = [option for option in self._options if option not in cupys]
        program = gather_program(self._text, self._name, self._folder, others)
        return replace(program, options=(*cupys, *program.options), stamp=program.stamp + cupy.__version__)

    @cached_property
    def picks_elements(self) -> bool:
        """Whether it may use only a part of an array. CuPy indexes those named `_raw_...` all through."""
        arrays = re.findall(r"CArray<.*?> (\w+)[,)]", self._text.partition("__global__")[2].partition("{")[0])
        return not arrays or any(not name.startswith("_raw_") or name == "_raw__where" for name in arrays)

    def kernel(self, name: str) -> Kernel:
        if self.is_library:
            common = {"source": self.ptx.text, "file": self.file, "attrs": {}, "stages": ()}
            return PtxKernel(name=name, language="ptx", ptx=self.ptx, requested=name, **common)  # type: ignore[arg-type]
        loaded = load_program(self._program, name, {}, self._options, self._folder, self._embedding)
        return replace(loaded, is_from_cupy=True)


class PtxCode(Code):
    def __init__(self, source: str | Path) -> None:
        self._source = source
        text, self.file = read_source(source, "kernel.ptx")
        first = re.search(r"\.entry\s+([\w$%]+)", text)
        loaded = from_ptx(source, first and first[1])
        assert isinstance(loaded, PtxKernel)
        self.ptx = loaded.ptx

    def kernel(self, name: str) -> Kernel:
        return from_ptx(self._source, name)


def source_code_of(source: str, options: Sequence[str], keywords: Mapping[str, Any]) -> SourceCode:
    """The code behind one call of CuPy's compiler."""
    if keywords.get("use_bundled_headers"):  # Before 14.3, CuPy's callers put these in the options.
        options = cupy._core.core.add_cupy_include_dirs(tuple(options))
    return SourceCode(source, options, keywords.get("name_expressions") or ())


def _for_kbench(options: Sequence[str]) -> tuple[str, ...]:
    """CuPy's headers are not the user's own, and kbench brings the toolkit's itself."""
    toolkit = f"{INCLUDE_FOLDER}{find_nvidia_header_directory('cudart')}"
    cupys = _CUPY_HEADERS.replace(SYSTEM_FOLDER, INCLUDE_FOLDER, 1)
    kept = (each.replace(cupys, _CUPY_HEADERS) for each in options if each != toolkit and "-ftz" not in each)
    return *kept, "-ftz=true"  # CuPy always adds it, so tiny values must vanish here too.


def _is_called_by_cupy() -> bool:
    """Compiled code has no frames, so this sees only those of CuPy's functions that are in Python."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("kbench."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(("cupy.", "cupyx."))
