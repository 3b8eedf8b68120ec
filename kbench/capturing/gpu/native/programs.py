"""Builds a CUDA C++ program for the GPU, and runs its `main` there."""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from kbench.capturing.gpu import driver
from kbench.capturing.gpu.native.linking import wrappers_object, wrapping_options
from kbench.capturing.gpu.native.serving import Server
from kbench.capturing.native import building, stand_in
from kbench.capturing.native.host_lines import loaded_at
from kbench.capturing.native.linking import EXITS, compile_program, program_link_options
from kbench.capturing.native.programs import report_crash
from kbench.capturing.native.threads import Threads
from kbench.capturing.native.toolchain import run_nvcc
from kbench.core.errors import CompileError, UnsupportedError
from kbench.core.files import working_folder
from kbench.frontends.cuda.nvcc import require_nvcc
from kbench.frontends.cuda.options import machine_target, named_architecture, only_for, respelled

_LIBRARIES = ("cublas", "cublasLt", "curand", "cufft", "cusparse", "cusolver", "cudnn", "nvrtc")
# kbench chooses the steps, and finds NVIDIA's libraries itself, since pip's have no names that -l would find.
_DROPPED = re.compile(
    r"-c|-dc|-dlink|--compile|--device-(?:c|link)|--?run|-(?:o|cudart)=.*"
    rf"|-l(?:cuda|cudart|cudadevrt|culibos|nvToolsExt|{'|'.join(_LIBRARIES)})(?:_static)?"
)


def run_program(sources: Sequence[Path], arguments: Sequence[str], nvcc_options: Sequence[str]) -> int:
    """As `native.programs.run_program`, but on the GPU."""
    require_nvcc()
    with ThreadPoolExecutor(1) as pool:
        building_for_gpu = pool.submit(_build, sources, nvcc_options)
        units = compile_program(sources, nvcc_options)
    server = Server(program := building_for_gpu.result(), units)
    with chdir(working_folder()):  # The program may go elsewhere.
        ended = Threads().run_main(program, [str(sources[0].with_suffix("")), *arguments], lambda request: 0)
    if ended.signal:
        report_crash(ended, server.lines.innermost(ended.frames))
    return ended.status


def _build(sources: Sequence[Path], options: Sequence[str]) -> Path:
    place = Path(tempfile.mkdtemp(dir=stand_in.scratch_folder()))
    (place / "wrappers.o").write_bytes(wrappers_object())
    (place / "exits.cpp").write_text("".join(map(_forwarder, EXITS)))
    files = (file for path in sources for file in building.unit_of(path, options, b"").sources.files)
    libraries = list(_libraries_called("\n".join(file.text for file in files)))
    command = [
        *([] if named_architecture(options) else [only_for(machine_target(driver.architecture()))]),
        *building.COMMON_OPTIONS,
        *("-shared", *map(str, sources), str(place / "wrappers.o"), str(place / "exits.cpp")),
        *(option for option in respelled(options) if not _DROPPED.fullmatch(option)),
        *(option for path in libraries for option in (f"-L{path.parent}", f"-l:{path.name}")),
        *(*program_link_options(), f"-Xlinker={','.join(wrapping_options())}"),
    ]
    done = run_nvcc([*command, "-o", str(place / "program.so")], working_folder())
    if not done.ok:
        raise CompileError(
            f"{sources[0]} does not build for the GPU:\n{done.log.strip()[:2000]}", done.log, str(sources[0])
        )
    return place / "program.so"


def _forwarder(name: str) -> str:
    """Linking with the stand-in itself would let it answer for the CUDA functions of a missing library."""
    address = ctypes.cast(stand_in.library()[f"__wrap_{name}"], ctypes.c_void_p).value
    return (
        f'extern "C" int __wrap_{name}(long a, long b) {{ return ((int (*)(long, long)){address})(a, b); }}\n'
    )


def _libraries_called(text: str) -> Iterator[Path]:
    """Each is loaded now, so the program finds it wherever it lies."""
    if re.search(r"\bcu[A-Z]\w+\s*\(", text):
        address = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuInit, ctypes.c_void_p).value
        yield Path(os.fsdecode(loaded_at(address or 0).file))
    for name in _LIBRARIES:
        if re.search(rf"\b{name}[A-Z]\w*\s*\(", text):
            try:
                yield Path(load_nvidia_dynamic_lib(name).abs_path)
            except DynamicLibNotFoundError:
                raise UnsupportedError(
                    f"The program calls lib{name}, which is missing. Install it, or pass --backend emulator."
                ) from None
