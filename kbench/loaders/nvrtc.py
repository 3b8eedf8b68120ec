"""CUDA C++ to PTX through NVRTC, which needs no GPU, driver or toolkit."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from kbench.core.errors import UnsupportedError
from kbench.loaders.headers import implicit_headers, standard_headers, toolkit_folders
from kbench.loaders.program import Program


class Output(NamedTuple):
    ptx: str
    """Empty if the compiler refused the program."""
    log: str
    lowered: dict[str, str]
    """The name in `ptx` of each template instance that was asked for."""


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (OSError, RuntimeError) as error:
        raise UnsupportedError(
            "NVRTC, the CUDA compiler, cannot be loaded. It exists for Linux and Windows: "
            "pip install 'cuda-toolkit[nvrtc,cccl,cudart,crt]'."
        ) from error
    return major, minor


def run_nvrtc(program: Program, options: Sequence[str], instances: Sequence[str]) -> Output:
    # With -default-device, a host helper that is plain C++ does no harm.
    options = [*options, *(f"-I{folder}" for folder in toolkit_folders()), "-default-device"]
    implicit = [f"--pre-include={name}" for name in implicit_headers(program.text)]
    output = _compile(program, options + implicit, instances)
    if output.ptx:
        return output
    # Code written for NVRTC declares the likes of uint64_t and INFINITY itself, which clashes with ours.
    bare = _compile(program, options, instances)
    return bare if bare.ptx else output


def _compile(program: Program, options: Sequence[str], instances: Sequence[str]) -> Output:
    main, *own = program.files
    headers = standard_headers() | {file.path: file.linked for file in own}
    _, handle = nvrtc.nvrtcCreateProgram(
        _encode(main.linked),
        _encode(main.path),
        len(headers),
        [_encode(text) for text in headers.values()],
        [_encode(name) for name in headers],
    )
    try:
        for instance in instances:
            nvrtc.nvrtcAddNameExpression(handle, _encode(instance))
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [_encode(option) for option in options])
        log = _fetch(handle, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Output("", log or status.name, {})
        lowered = {name: nvrtc.nvrtcGetLoweredName(handle, _encode(name))[1].decode() for name in instances}
        return Output(_fetch(handle, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), log, lowered)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _fetch(handle: Any, get_size: Callable[..., Any], get_text: Callable[..., Any]) -> str:
    text = bytearray(get_size(handle)[1])
    get_text(handle, text)
    return text.decode(errors="replace").rstrip("\0")
