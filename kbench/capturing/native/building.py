"""Compiles and links CUDA C++ so that its kernels keep their debug PTX and its calls reach the stand-in."""

import json
import os
import re
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kbench.capturing.native.toolchain import run_nvcc, toolchain_version
from kbench.core.cache import cached
from kbench.core.errors import CompileError
from kbench.core.files import working_folder
from kbench.core.ptx import Embedding
from kbench.frontends.cuda.compilation import compile_error
from kbench.frontends.cuda.nvcc import including_copies, keeping_unset_variables, write_copies
from kbench.frontends.cuda.options import (
    DEFAULT_ARCHITECTURE,
    listed_options,
    named_architecture,
    only_for,
    respelled,
)
from kbench.frontends.cuda.pytorch import with_pytorch_headers
from kbench.frontends.cuda.sources import Sources, gather_program
from kbench.frontends.cuda.unset import HELPER
from kbench.frontends.embedding.showing import errors_placed
from kbench.frontends.source import as_bytes, read_source

# kbench chooses the target, the debug level and the steps, and stands in for CUDA's libraries.
_DROPPED = re.compile(
    r"-[Gcw]|-dc|-dlink|-dlto|-lineinfo|--device-(?:debug|c|link)|--generate-line-info|--compile"
    r"|--disable-warnings|--?run|-(?:arch|gencode|code|o|rdc|cudart|Xfatbin|Xptxas)=.*"
    r"|-l(?:cuda|cudart|cudadevrt|culibos|cublas|cublasLt|curand|cufft|cusparse|cusolver|cudnn|nvrtc)(?:_static)?"
    r"|-lnvToolsExt"
)
# Each call's line is found from its return address, so no call may become a jump.
_HOST_OPTIONS = "-Xcompiler=-fPIC,-g1,-fno-optimize-sibling-calls,-fno-gnu-unique"
COMMON_OPTIONS = ("--expt-relaxed-constexpr", "--extended-lambda", _HOST_OPTIONS)
_USES_CUTLASS = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](?:cutlass|cute)/', re.MULTILINE)
_PLACE = re.compile(r"^(\S.*?)(?=\(\d+\): |:\d+(?::\d+)?: )|(?<= of )(\S.*)$", re.MULTILINE)
_DEPENDENCY = re.compile(r"(?:\\ |[^\s\\])+")


@dataclass(frozen=True, eq=False)
class Unit:
    """One source file, compiled."""

    path: Path
    sources: Sources
    folder: Path
    """What relative paths start from."""
    code: bytes
    """The object file."""
    embedding: Embedding | None = None
    """If the file was written from a Python string, where that string stands."""
    log: str = ""
    rewritten: Sources | None = None
    """What the compiler got in place of `sources`, if variables that are never set had to be kept."""

    @property
    def is_optimized(self) -> bool:
        """A debug build of CUTLASS takes minutes to read, and may need more local memory than a GPU has."""
        return "-G" not in respelled(self.sources.options) and bool(_USES_CUTLASS.search(self.sources.text))


def compile_options(options: Sequence[str], optimized: bool = False) -> list[str]:
    """What to give nvcc in place of the user's `options`."""
    return [
        only_for(f"compute_{named_architecture(options) or DEFAULT_ARCHITECTURE}"),
        "-lineinfo" if optimized else "-G",
        *("--no-compress", *COMMON_OPTIONS),
        *(["-rdc=true"] if is_relocatable(options) else []),
        *(option for option in respelled(options) if not _DROPPED.fullmatch(option)),
    ]


def is_relocatable(options: Sequence[str]) -> bool:
    """Whether the device code of one file may use that of another."""
    return not {"-rdc=true", "-dc", "--device-c"}.isdisjoint(respelled(options))


def unit_of(path: Path, options: Sequence[str], code: bytes, embedding: Embedding | None = None) -> Unit:
    """Describes an object file that another builder made with `compile_options(options)`."""
    folder = working_folder()
    sources = gather_program(*read_source(path, ""), folder, listed_options(options))
    if embedding:
        sources = replace(sources, files=(replace(sources.files[0], name=embedding.name), *sources.files[1:]))
    return Unit(path, sources, folder, code, embedding)


def compile_unit(path: Path, options: Sequence[str], embedding: Embedding | None = None) -> Unit:
    """Compiles a .cu, .cpp or .c file, through the cache."""
    unit = unit_of(path, options, b"", embedding)
    code, log = _compiled(unit, "-c")
    unit = replace(unit, code=code, log=log)
    if (rewritten := keeping_unset_variables(unit.sources, log)) and not unit.is_optimized:
        kept = replace(unit, rewritten=rewritten)
        with suppress(CompileError):
            return replace(kept, code=_compiled(kept, "-c")[0])
    return unit


def optimized_ptx(unit: Unit) -> str:
    return _compiled(unit, "-ptx")[0].decode(errors="replace")


def _compiled(unit: Unit, step: str) -> tuple[bytes, str]:
    """The output of `-c` or `-ptx`, and the log."""
    options = compile_options(unit.sources.options, optimized=step == "-ptx" or unit.is_optimized)

    def make() -> bytes:
        with tempfile.TemporaryDirectory(prefix="kbench") as name:
            output = Path(name, "output")
            if unit.rewritten is None:
                log = _run(unit, [*options, step, str(unit.path), "-o", str(output)])
            else:
                Path(name, "kbench_unset.h").write_text(HELPER)
                main = write_copies(unit.rewritten, Path(name))
                linked = [_naming_copy(unit.rewritten, option) for option in options]
                first = [f"-I{name}", "-include=kbench_unset.h"]
                log = _run(unit, [*first, *linked, step, str(main), "-o", str(output)])
            return zlib.compress(json.dumps(log).encode() + b"\n" + output.read_bytes(), level=1)

    key = (
        "unit",
        toolchain_version(),
        unit.folder,
        unit.rewritten or unit.sources,
        step,
        options,
        _stamps(unit),
    )
    log, _, code = zlib.decompress(cached(repr(key), make)).partition(b"\n")
    return code, json.loads(log)


def _naming_copy(sources: Sources, option: str) -> str:
    """A header that an option includes must be the same file as where the source includes it."""
    name, _, path = option.partition("=")
    return f"""{name}={including_copies(sources, f'"{path}"')[1:-1]}""" if name == "-include" else option


def _stamps(unit: Unit) -> list[tuple[object, ...]]:
    """The state of every file that the compiler reads, the system's headers too."""
    command = [*compile_options(unit.sources.options), "-M", str(unit.path)]
    key = ("dependencies", toolchain_version(), unit.folder, unit.sources, command)
    rule = os.fsdecode(cached(repr(key), lambda: as_bytes(_run(unit, command))))
    stamps: list[tuple[object, ...]] = []
    for path in _DEPENDENCY.findall(rule):
        with suppress(OSError):
            status = (unit.folder / path.replace("\\ ", " ")).stat()
            stamps.append((path, status.st_size, status.st_mtime_ns))
    return stamps


def _run(unit: Unit, options: Sequence[str]) -> str:
    """The log, in which the user's files have the paths that `unit.sources` knows them by."""
    return with_pytorch_headers(unit.sources, lambda headers: _run_once(unit, [*options, *headers]))


def _run_once(unit: Unit, options: Sequence[str]) -> str:
    done = run_nvcc(options, unit.folder)
    own = {file.path for file in unit.sources.files}

    def resolved(place: re.Match[str]) -> str:
        path = os.path.realpath(unit.folder / place[0])
        return path if path in own else place[0]

    log = _PLACE.sub(resolved, done.log)
    if not done.ok:
        with errors_placed(unit.embedding):
            raise compile_error(unit.sources, log, ())
    return log
