"""Compiles a program with whichever compiler takes it, through the caches."""

import json
import re
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from kbench.core.cache import cached
from kbench.core.errors import CompileError, UnsupportedError
from kbench.core.findings import Hint
from kbench.frontends.comments import continued_comments
from kbench.frontends.cuda.headers import standard_headers, toolkit_folders
from kbench.frontends.cuda.nvcc import (
    complains_of_host_code,
    find_nvcc,
    has_host_code,
    require_nvcc,
    run_nvcc,
)
from kbench.frontends.cuda.nvrtc import Output, nvrtc_version, run_nvrtc
from kbench.frontends.cuda.pytorch import compile_with_pytorch, includes_pytorch, pytorch_stamp
from kbench.frontends.cuda.sources import Sources

_FORMAT = 6
"""Raise it with any change to how a program is compiled or stored, so that old entries are left alone."""

_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:\w+ )?error(?: #[\w-]+)?: (.*)", re.MULTILINE)
_WARNING = re.compile(r"^(.+?)\((\d+)\): warning #(\d+)-D: (.*)", re.MULTILINE)
_HARMLESS_WARNINGS = ("177", "550")
_INSTANTIATED_AT = re.compile(r" at line (\d+) of (.+)")
_NEEDS_NVCC = (
    "This looks like host code or a host header, which needs nvcc. {lack} Or else put main, the <<<>>> "
    "launches and the like between #ifndef __CUDACC_RTC__ and #endif."
)
_CURES = {
    r"\b(?:cublas|curand|cuda_profiler|nvtx3/)\w*\.h": "kbench's nvcc extra brings that header.",
    r"\bcu(?:sparse|solver|fft)\w*\.h": "Install its library, as in pip install 'cuda-toolkit[cusparse]'.",
    r"\bPython\.h": "Install Python's headers, as in apt install python3-dev.",
    r'"cub" has no member "(?:Sum|Max|Min)"': "CUDA 13 removed it. Use cuda::std::plus<>{}, "
    "cuda::maximum<>{} or cuda::minimum<>{}.",
}


@lru_cache(maxsize=32)
def compile_program(program: Sources, options: tuple[str, ...], instances: tuple[str, ...]) -> Output:
    """`instances` are templates to instantiate, such as `softmax<float, 4>`."""

    def make() -> bytes:
        *texts, cubin = _compile(program, options, instances)
        return zlib.compress(json.dumps(texts).encode() + b"\n" + cubin, level=1)

    tools: tuple[object, ...] = (nvrtc_version(), toolkit_folders(), standard_headers(), find_nvcc())
    tools += (pytorch_stamp(),) if includes_pytorch(program) else ()
    stored = cached(repr(("cuda", _FORMAT, tools, program, options, instances)), make)
    texts, _, cubin = zlib.decompress(stored).partition(b"\n")
    ptx, log, lowered = json.loads(texts)
    return Output(ptx, log, lowered, cubin)


def _compile(program: Sources, options: tuple[str, ...], instances: tuple[str, ...]) -> Output:
    compilers: list[Callable[..., Output]] = [run_nvrtc]
    lack = None
    try:
        nvcc = partial(run_nvcc, require_nvcc())
        compilers.append(partial(compile_with_pytorch, nvcc) if includes_pytorch(program) else nvcc)
    except UnsupportedError as error:
        lack = error
    is_for_host = has_host_code(program) or includes_pytorch(program)
    logs = []
    # Each gets its turn: host code is only a guess, and NVRTC's standard library is far from whole.
    for compiler in reversed(compilers) if is_for_host else compilers:
        output = compiler(program, options, instances)
        if output.ptx:
            return output
        logs.append(output.log)
    if lack and (is_for_host or complains_of_host_code(logs[0])):
        raise compile_error(program, logs[0], instances, _NEEDS_NVCC.format(lack=lack))
    raise compile_error(
        program, logs[-1] if complains_of_host_code(logs[0]) and not is_for_host else logs[0], instances
    )


def warnings(program: Sources, log: str) -> tuple[Hint, ...]:
    """The compiler's warnings on the user's own lines, but for those about unused names, and ours."""
    own = {Path(file.path): file.name for file in program.files}
    return _continued_comments(program) + tuple(
        Hint(f"the compiler warns: {text}.", own[Path(path)], int(line))
        for path, line, number, text in dict.fromkeys(_WARNING.findall(log))
        if Path(path) in own and number not in _HARMLESS_WARNINGS
    )


def _continued_comments(program: Sources) -> tuple[Hint, ...]:
    return tuple(hint for file in program.files for hint in continued_comments(file.text, file.name))


def compile_error(program: Sources, log: str, instances: tuple[str, ...], advice: str = "") -> CompileError:
    """Points at the first error, or at the user's line that led to it within a library."""
    main = program.files[0]
    for hint in _continued_comments(program)[:1]:
        advice = f"{hint.file}:{hint.line}: {hint.message}\n{advice}"
    own = {Path(file.path): file for file in program.files}
    first = _ERROR.search(log)
    if first is None:
        return CompileError(
            f"{main.name} does not compile: {log.strip()[:2000]}\n{advice}".strip(), log, main.name
        )
    complaint = first[4]
    advice = advice or next((cure for words, cure in _CURES.items() if re.search(words, complaint)), "")
    if Path(first[1]).name == "__nv_name_map":
        message = f"{main.name}: cannot instantiate {', '.join(instances)}: {complaint}"
        return CompileError(f"{message}. Check the name and the template arguments.", log, main.name)
    context = log[first.end() :].split("\n\n")[0]
    places = [(first[1], first[2] or first[3]), *((path, n) for n, path in _INSTANTIATED_AT.findall(context))]
    for path, number in places:
        if file := own.get(Path(path.strip())):
            line = int(number)
            shown = "".join(file.text.split("\n")[line - 1 : line]).strip()[:200]
            message = f"{file.name}:{line}: {complaint}\n    {shown}\n{advice}"
            return CompileError(message.strip(), log, file.name, line)
    return CompileError(f"{main.name}: in {first[0]}\n{advice}".strip(), log, main.name)
