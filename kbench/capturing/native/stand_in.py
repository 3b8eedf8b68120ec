"""Builds and loads the library that stands in for CUDA's own, and hands its calls to Python."""

import atexit
import ctypes
import platform
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from kbench.capturing.native.toolchain import WITHOUT_CUDA_LIBRARIES, run_nvcc, toolchain_version
from kbench.core.cache import cached
from kbench.core.errors import Error, UnsupportedError

CPP_FOLDER = Path(__file__).parent / "cpp"

_FILE_NAME = "libkbench_cudart.so"
_FUNCTION = re.compile(
    r"\b(?:(?:__)?cu(?:da|blas|rand|fft|sparse|solver|dnn)?|nvrtc)[A-Z]\w+(?=\s*\((?!\s*\*))"
)
_PROPERTIES = re.compile(r"struct\s+cudaDeviceProp\s*\{(.*?)\}", re.DOTALL)
_FIELD = re.compile(r"(\w+)\s*(?:\[\w+\])?\s*;")
PER_THREAD_SUFFIXES = ("_ptsz", "_ptds")
"""With `--default-stream per-thread`, the headers add one of these to each call that uses a stream."""


class RawRequest(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("words", ctypes.c_uint64 * 24),
        ("frames", ctypes.c_uint64 * 64),
        ("depth", ctypes.c_long),
        ("thread", ctypes.c_ulong),
        ("result", ctypes.c_long),
        ("error", ctypes.c_char_p),
    )


class _Field(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("offset", ctypes.c_size_t), ("size", ctypes.c_size_t))


@dataclass(frozen=True, slots=True)
class Request:
    """One call of a CUDA function."""

    name: str
    words: list[int]
    """Its arguments as the registers and the stack held them, followed by whatever else was there."""
    frames: tuple[int, ...]
    """The return addresses, innermost first."""
    thread: int

    @staticmethod
    def read(raw: RawRequest) -> "Request":
        return Request(raw.name.decode(), raw.words[:], tuple(raw.frames[: raw.depth]), raw.thread)


Serve: TypeAlias = Callable[[Request], int]
"""Does what a call asks for, and gives its result."""

Hook = ctypes.CFUNCTYPE(None, ctypes.POINTER(RawRequest))


@cache
def scratch_folder() -> Path:
    """Holds the libraries that this process has loaded, whose debug information is read on demand."""
    folder = Path(tempfile.mkdtemp(prefix="kbench-native-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def library() -> ctypes.CDLL:
    if (machine := platform.machine()) not in ("x86_64", "aarch64"):
        raise UnsupportedError(f"kbench runs CUDA host code only on x86-64 and arm64, not on {machine}.")
    texts = [(CPP_FOLDER / name).read_text("utf-8") for name in ("stand_in.cpp", "headers.cpp")]
    with tempfile.TemporaryDirectory(prefix="kbench") as folder:
        declarations = _nvcc(Path(folder), "-E", str(CPP_FOLDER / "headers.cpp"))
        generated = _generated_files(declarations)
        key = repr(("stand-in", toolchain_version(), texts, generated))
        code = cached(key, lambda: _build(Path(folder), generated))
    (path := scratch_folder() / _FILE_NAME).write_bytes(code)
    loaded = ctypes.CDLL(str(path))
    atexit.register(setattr, ctypes.c_void_p.in_dll(loaded, "kbench_hook"), "value", None)
    return loaded


def link_options() -> list[str]:
    """What to give g++ or nvcc in place of -lcudart, -lcuda and -lcublas."""
    library()
    return [f"-L{scratch_folder()}", "-lkbench_cudart"]


def set_hook(hook: Any) -> Any:
    """Sends all calls to a `Hook`, which the caller must keep alive. Returns the address of the last one."""
    slot = ctypes.c_void_p.in_dll(library(), "kbench_hook")
    earlier, slot.value = slot.value, ctypes.cast(hook, ctypes.c_void_p).value
    return earlier


@cache
def property_fields() -> tuple[dict[str, tuple[int, int]], int]:
    """The offset and size of each field of cudaDeviceProp, and the size of the whole."""
    rows = ctypes.pointer(_Field.in_dll(library(), "kbench_fields"))
    fields: dict[str, tuple[int, int]] = {}
    while (row := rows[len(fields)]).name:
        fields[row.name.decode()] = row.offset, row.size
    return fields, row.size


def runtime_version() -> int:
    return ctypes.c_int.in_dll(library(), "kbench_version").value


def _generated_files(declarations: str) -> dict[str, str]:
    names = sorted(set(_FUNCTION.findall(declarations)) - {"cudaCreateChannelDesc"})  # See stand_in.cpp.
    properties = _PROPERTIES.findall(declarations)[0]
    return {
        "stubs.inc": "".join(
            f'STUB("{name}{end}")\n' for name in names for end in ("", *PER_THREAD_SUFFIXES)
        ),
        "fields.inc": "".join(f"FIELD({name})\n" for name in _FIELD.findall(properties)),
        # With a version of our own, no call is bound to a real libcudart that the process has loaded.
        "versions.ld": "KBENCH { global: *; };",
    }


def _build(folder: Path, generated: dict[str, str]) -> bytes:
    for name, text in generated.items():
        (folder / name).write_text(text)
    _nvcc(
        folder,
        *("-shared", "-Xcompiler=-fPIC,-pthread", "-I.", *WITHOUT_CUDA_LIBRARIES),
        f"-Xlinker=-soname={_FILE_NAME},--version-script=versions.ld",
        *(str(CPP_FOLDER / "stand_in.cpp"), "-o", _FILE_NAME),
    )
    return (folder / _FILE_NAME).read_bytes()


def _nvcc(folder: Path, *options: str) -> str:
    done = run_nvcc(options, folder)
    if not done.ok:
        raise Error(f"nvcc cannot build kbench's stand-in for the CUDA runtime:\n{done.log[-2000:]}")
    return done.log
