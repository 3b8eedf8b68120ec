"""CUDA C++ to PTX through NVRTC, which needs no GPU, driver or toolkit."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from kbench.core.errors import UnsupportedError
from kbench.core.platforms import cuda_module
from kbench.frontends.cuda.headers import implicit_headers, standard_headers, toolkit_folders
from kbench.frontends.cuda.options import split_preamble
from kbench.frontends.cuda.sources import Sources
from kbench.frontends.cuda.unset import HELPER, with_unset_variables_kept
from kbench.frontends.cuda.witnesses import with_witnesses
from kbench.frontends.source import as_bytes
from kbench.ptx.symbols import WITNESS_PREFIX

_MACROS = "kbench/macros.h"


class Output(NamedTuple):
    ptx: str
    """Empty if the compiler refused the program."""
    log: str
    lowered: dict[str, str]
    """The name in `ptx` of each template instance that was asked for."""
    cubin: bytes = b""
    """Machine code, where the options name a real architecture."""


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        _, major, minor = cuda_module("cuda.bindings.nvrtc").nvrtcVersion()
    except (OSError, RuntimeError) as error:
        raise UnsupportedError(
            "NVRTC, the CUDA compiler, cannot be loaded: pip install 'cuda-toolkit[nvrtc,cccl,cudart,crt]'."
        ) from error
    return major, minor


def run_nvrtc(program: Sources, options: Sequence[str], instances: Sequence[str]) -> Output:
    macros, options = split_preamble(options)
    # With -default-device, a host helper that is plain C++ does no harm.
    options += [*(f"-I{folder}" for folder in toolkit_folders()), "-default-device"]
    if nvrtc_version() >= (13, 0):
        options.append("-frandom-seed=0")  # Else names in anonymous namespaces change with the time of day.
    implicit = implicit_headers(macros + program.text)

    def attempt(texts: Sequence[str], first: Sequence[str]) -> Output:
        files = {file.path: text for file, text in zip(program.files, texts, strict=True)} | {
            _MACROS: HELPER + macros
        }
        return _compile(
            files, [*options, *(f"--pre-include={name}" for name in (*first, _MACROS))], instances
        )

    def with_evidence(output: Output, texts: Sequence[str], first: Sequence[str]) -> Output:
        pairs = zip(program.files, texts, strict=True)
        kept = [with_unset_variables_kept(file.path, text, output.log) for file, text in pairs]
        if kept == texts or "-G" not in options:
            return output
        again = attempt(kept, first)
        return again._replace(log=output.log) if again.ptx else output

    texts = [with_witnesses(file.linked) for file in program.files]
    output = attempt(texts, implicit)
    if not output.ptx and WITNESS_PREFIX in output.log:
        texts = [file.linked for file in program.files]
        output = attempt(texts, implicit)
    if output.ptx:
        return with_evidence(output, texts, implicit)
    # Code written for NVRTC declares the likes of uint64_t and INFINITY itself, which clashes with ours.
    bare = attempt(texts, ())
    return with_evidence(bare, texts, ()) if bare.ptx else output


def _compile(files: dict[str, str], options: Sequence[str], instances: Sequence[str]) -> Output:
    """`files` has the main file first."""
    nvrtc = cuda_module("cuda.bindings.nvrtc")
    (main_path, main_text), *own = files.items()
    headers = standard_headers() | dict(own)
    _, handle = nvrtc.nvrtcCreateProgram(
        as_bytes(main_text),
        as_bytes(main_path),
        len(headers),
        [as_bytes(text) for text in headers.values()],
        [as_bytes(name) for name in headers],
    )
    try:
        for instance in instances:
            nvrtc.nvrtcAddNameExpression(handle, as_bytes(instance))
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [as_bytes(option) for option in options])
        log = _text(_fetch(handle, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Output("", log or status.name, {})
        lowered = {name: nvrtc.nvrtcGetLoweredName(handle, as_bytes(name))[1].decode() for name in instances}
        ptx = _text(_fetch(handle, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
        return Output(ptx, log, lowered, _fetch(handle, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN))
    finally:
        nvrtc.nvrtcDestroyProgram(handle)


def _text(c_string: bytes) -> str:
    return c_string.decode(errors="replace").rstrip("\0")


def _fetch(handle: Any, get_size: Callable[..., Any], get_bytes: Callable[..., Any]) -> bytes:
    result = bytearray(get_size(handle)[1])
    if result:
        get_bytes(handle, result)
    return bytes(result)
