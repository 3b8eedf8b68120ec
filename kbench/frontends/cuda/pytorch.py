"""Lets nvcc read PyTorch's headers, with any build of PyTorch, and in a fraction of their usual time."""

import re
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from kbench.core.errors import CompileError
from kbench.frontends.cuda.headers import OWN_FOLDER, nvidia_headers, pytorch_folder
from kbench.frontends.cuda.nvrtc import Output
from kbench.frontends.cuda.sources import Sources

T = TypeVar("T")

_HALF_MACROS = tuple(
    f"-D__CUDA_NO_{what}__"
    for what in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
)
"""PyTorch builds extensions with these. Projects that want the operators back undo them."""

_INCLUDED = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](?:torch|ATen|c10|THC|pybind11)/', re.MULTILINE)
_OPTIONAL = re.compile(r"^#include <(?:ATen/ops/(\w+?)(?:_native)?|torch/(\w+))\.h>\n", re.MULTILINE)
_ALWAYS_NAMED = {"enum", "equal", "std", "std_mean", "types", "utils", "var", "var_mean", "version"}
"""What everybody uses without naming it, or what PyTorch's headers use themselves."""
_OVERLOAD_SUFFIX = re.compile(r"(?:_symint)?(?:_outf?|_)?$")
_LISTS_OF_HEADERS = ("ATen/Functions.h", "ATen/NativeFunctions.h", "torch/all.h")
_ABOUT_HALVES = re.compile(r"half|bfloat16")
_ERROR = re.compile(r"\berror(?: #[\w-]+)?: (.*)")
_NAME_IS_MISSING = re.compile(
    r'(?<!"cub" )has no member|is undefined|incomplete type|class or namespace|namespace[- ]name'
    r"|not a (?:member|template)|not (?:been )?declared|does not name a|type name"
)


def includes_pytorch(program: Sources) -> bool:
    return bool(_INCLUDED.search(program.text))


def pytorch_stamp() -> str:
    """Stands for PyTorch's headers in the caches."""
    folder = pytorch_folder()
    return f"{folder} {(folder / 'version.py').read_text('utf-8')}" if folder else ""


def _header_folders() -> list[Path]:
    folder = pytorch_folder()
    assert folder is not None
    return [
        folder / "include",
        folder / "include/torch/csrc/api/include",
        Path(sysconfig.get_path("include", "posix_prefix")),
        # A toolkit may lack cuBLAS, which the CUDA build of PyTorch brings as a wheel.
        *map(Path, filter(None, [nvidia_headers("cublas")])),
        OWN_FOLDER / "pytorch",  # Last, as it only has what the CPU build or the nvcc extra lacks.
    ]


def _header_options() -> list[str]:
    return [f"-isystem={folder}" for folder in _header_folders()]


def with_pytorch_headers(program: Sources, build: Callable[[Sequence[str]], T]) -> T:
    """`build` gets the options that lead to them, if `program` includes any. It may raise CompileError.

    Most of the bulk of PyTorch's headers declares thousands of operators and the neural-network library.
    The first attempt has only the parts that `program` names.
    """
    if not (includes_pytorch(program) and pytorch_folder()):
        return build([])
    with tempfile.TemporaryDirectory(prefix="kbench") as folder:
        for name, text in _light_headers(set(re.findall(r"\w+", program.text))):
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text, "utf-8")
        try:
            return build(["-DAT_PER_OPERATOR_HEADERS", f"-I{folder}", *_header_options()])
        except CompileError as error:
            if not _NAME_IS_MISSING.search(_first_error(error.log)):
                raise
    return build(_header_options())


def compile_with_pytorch(
    compiler: Callable[..., Output], program: Sources, options: Sequence[str], instances: Sequence[str]
) -> Output:
    """Compiles as PyTorch compiles an extension, or else as the projects do that undo its macros."""
    if pytorch_folder() is None:
        return Output(
            "", "it includes PyTorch's headers, and PyTorch is not installed: pip install torch", {}
        )
    standard = [] if any(option.startswith("-std=") for option in options) else ["-std=c++20"]
    common = ["-DTORCH_EXTENSION_NAME=extension", *standard]

    def build(headers: Sequence[str]) -> Output:
        output = compiler(program, [*common, *_HALF_MACROS, *headers, *options], instances)
        if not output.ptx and _ABOUT_HALVES.search(_first_error(output.log)):
            output = compiler(program, [*common, *headers, *options], instances)
        if not output.ptx:
            raise CompileError("", output.log, "")
        return output

    try:
        return with_pytorch_headers(program, build)
    except CompileError as error:
        return Output("", error.log, {})


def _first_error(log: str) -> str:
    """Later ones may only follow from it."""
    return "".join(_ERROR.findall(log)[:1])


def _light_headers(words: set[str]) -> Iterator[tuple[str, str]]:
    named = _ALWAYS_NAMED | words | {_OVERLOAD_SUFFIX.sub("", word, count=1) for word in words}
    for name in _LISTS_OF_HEADERS:
        for path in [folder / name for folder in _header_folders() if (folder / name).exists()][:1]:
            text = path.read_text("utf-8")
            yield name, _OPTIONAL.sub(lambda line: line[0] if (line[1] or line[2]) in named else "", text)
