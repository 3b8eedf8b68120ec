"""NVIDIA's assembler and linker, through nvJitLink, which needs no GPU, driver or toolkit."""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from kbench.backends.worker import Worker, WorkerLost
from kbench.core.cache import cached
from kbench.core.errors import UnsupportedError
from kbench.core.platforms import cuda_module

MOST_SECONDS = 60.0

# Some damaged PTX crashes the assembler, so it has a process of its own.
_WORKER = Worker("kbench.backends.drivers.assembler")

_FORMAT = 1
"""Raise it with any change to how PTX is assembled or stored, so that old entries are left alone."""

_OLDEST_ARCHITECTURE = 75
_TARGET = re.compile(r"^[ \t]*\.target\s+(?:sm|compute)_(\d+)([af]?)", re.MULTILINE)
_COMPLAINT = re.compile(r"^(?:ptxas )?(?:.*?, line (\d+); )?(?:error|fatal) *: (.*)", re.MULTILINE)
_REGISTERS = re.compile(
    r"(?:Compiling entry function|properties for) '([^']+)'(?:.*\n){1,3}?.*\b[Uu]sed (\d+) registers"
)
_OUT_OF_MEMORY = "Memory allocation failure"
_TOO_OLD = re.compile(r"Unsupported \.(?:version|target)")

# ptxas looks for the entry that it is to compile only after it has checked every statement. Asking for one
# that does not exist therefore gets those checks without the slow generation of code.
_NO_ENTRY = "kbench_no_entry"
# Another file may define what is undefined here, and the emulator refuses it if a thread gets there.
_NO_COMPLAINT = re.compile(rf"Unknown function {_NO_ENTRY}|Undefined reference|Ptx assembly aborted")


class Complaint(NamedTuple):
    ptx_line: int | None
    text: str


class Assembly(NamedTuple):
    complaints: list[Complaint]
    """Empty if the assembler took the PTX."""
    registers: dict[str, int]
    """How many each thread of an entry point needs."""
    log: str


def with_target_suffix(ptx: str, suffix: str) -> str:
    return _TARGET.sub(rf".target sm_\g<1>{suffix}", ptx, count=1)


def check_statements(ptx: str) -> Assembly:
    """Quick, but it counts no registers and checks no sizes."""
    return assemble(ptx, [f"-Xptxas=--entry={_NO_ENTRY}"])


def assemble(ptx: str, options: Sequence[str] = ()) -> Assembly:
    """Raises UnsupportedError if the assembler is missing, or too old to judge this PTX."""
    target = _TARGET.search(ptx)
    architecture = f"{max(int(target[1]), _OLDEST_ARCHITECTURE)}{target[2]}" if target else "90"
    options = [f"-arch=sm_{architecture}", "-verbose", "-no-cache", *options]
    key = repr(("assembly", _FORMAT, assembler_version(), options)) + ptx
    errors, remarks = json.loads(cached(key, lambda: json.dumps(_link(ptx, options)).encode()))
    if too_old := next(filter(_TOO_OLD.search, errors.split("\n")), None):
        raise UnsupportedError(f"nvJitLink is older than this PTX ({too_old.partition(': ')[2]})")
    complaints = [
        Complaint(int(line) if line else None, text)
        for line, text in _COMPLAINT.findall(errors)
        if not _NO_COMPLAINT.match(text)
    ]
    # The linker's count comes after the assembler's, and includes the functions that an entry calls.
    registers = {entry: int(count) for entry, count in _REGISTERS.findall(remarks)}
    return Assembly(complaints, registers, errors)


@cache
def assembler_version() -> tuple[int, int]:
    nvjitlink = cuda_module("cuda.bindings.nvjitlink")
    try:
        major, minor = nvjitlink.version()
    except Exception as error:  # A missing library and a missing function share no narrower class.
        raise UnsupportedError("nvJitLink cannot be loaded: pip install 'cuda-toolkit[nvjitlink]'") from error
    return major, minor


def _link(ptx: str, options: list[str]) -> tuple[str, str]:
    """The log of errors, and that of remarks."""
    try:
        (errors, remarks), _ = _WORKER.call("link", ptx, options, timeout=MOST_SECONDS)
    except WorkerLost as lost:
        raise UnsupportedError(f"the assembler {lost.cause}") from None
    except OSError as error:
        raise UnsupportedError(f"the assembler's process cannot start ({error.strerror})") from None
    if _OUT_OF_MEMORY in errors or ("ERROR" in errors and not _COMPLAINT.search(errors)):
        raise UnsupportedError(f"the assembler failed ({errors.strip().splitlines()[0]})")
    return errors, remarks
