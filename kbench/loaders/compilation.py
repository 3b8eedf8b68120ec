"""Compiles a program with whichever compiler takes it, through the caches."""

import json
import re
import zlib
from functools import lru_cache
from pathlib import Path

from kbench.core.cache import cached
from kbench.core.errors import CompileError
from kbench.loaders.headers import standard_headers, toolkit_folders
from kbench.loaders.nvcc import complains_of_host_code, find_nvcc, has_host_code, run_nvcc
from kbench.loaders.nvrtc import Output, nvrtc_version, run_nvrtc
from kbench.loaders.program import Program

_FORMAT = 2
"""Raise it with any change to how a program is compiled or stored, so that old entries are left alone."""

_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:\w+ )?error(?: #[\w-]+)?: (.*)", re.MULTILINE)
_INSTANTIATED_AT = re.compile(r" at line (\d+) of (.+)")
_NEEDS_NVCC = (
    "This looks like host code, which only nvcc compiles, and no nvcc is on the PATH. Install the CUDA "
    "toolkit, or put main, the <<<>>> launches and other host code between #ifndef __CUDACC_RTC__ and #endif."
)


@lru_cache(maxsize=32)
def compile_program(program: Program, options: tuple[str, ...], instances: tuple[str, ...]) -> Output:
    """`instances` are templates to instantiate, such as `softmax<float, 4>`."""

    def make() -> bytes:
        *texts, cubin = _compile(program, options, instances)
        return zlib.compress(json.dumps(texts).encode() + b"\n" + cubin, level=1)

    tools = (nvrtc_version(), toolkit_folders(), standard_headers(), find_nvcc())
    stored = cached(repr(("cuda", _FORMAT, tools, program, options, instances)), make)
    texts, _, cubin = zlib.decompress(stored).partition(b"\n")
    ptx, log, lowered = json.loads(texts)
    return Output(ptx, log, lowered, cubin)


def _compile(program: Program, options: tuple[str, ...], instances: tuple[str, ...]) -> Output:
    nvcc = find_nvcc()
    if nvcc and has_host_code(program):
        by_nvcc = run_nvcc(nvcc, program, options, instances)
        if by_nvcc.ptx:
            return by_nvcc
        # nvcc may merely lack a host compiler, and the host code may be fenced off from NVRTC.
        output = run_nvrtc(program, options, instances)
        if not output.ptx:
            raise _refusal(program, by_nvcc.log, instances)
        return output
    output = run_nvrtc(program, options, instances)
    if not output.ptx and (has_host_code(program) or complains_of_host_code(output.log)):
        if not nvcc:
            raise _refusal(program, output.log, instances, _NEEDS_NVCC)
        output = run_nvcc(nvcc, program, options, instances)
    if not output.ptx:
        raise _refusal(program, output.log, instances)
    return output


def _refusal(program: Program, log: str, instances: tuple[str, ...], advice: str = "") -> CompileError:
    """Points at the first error, or at the user's line that led to it within a library."""
    main = program.files[0]
    own = {Path(file.path): file for file in program.files}
    first = _ERROR.search(log)
    if first is None:
        return CompileError(
            f"{main.name} does not compile: {log.strip()[:2000]}\n{advice}".strip(), log, main.name
        )
    complaint = first[4]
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
