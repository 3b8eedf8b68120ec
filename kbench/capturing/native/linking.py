"""Builds a whole program, as a shared library that holds its `main`."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kbench.capturing.native import stand_in
from kbench.capturing.native.building import Unit, compile_options, compile_unit, is_relocatable
from kbench.capturing.native.fatbins import ptx_in
from kbench.capturing.native.toolchain import WITHOUT_CUDA_LIBRARIES, run_nvcc
from kbench.core.errors import CompileError
from kbench.core.wording import enumerated
from kbench.frontends.cuda.nvcc import require_nvcc

EXITS = ("exit", "_exit", "_Exit", "quick_exit", "__cxa_atexit")
"""The stand-in takes these over, so that Python outlives the program."""
_ERROR = re.compile(r"^(?:\S*ld: )?(.+?):(\d+)(?::\(.*?\))?: ((?:undefined|multiple) .*)", re.MULTILINE)
_SYMBOL = re.compile(
    r"^\.(extern|visible) \.(?:func|global|const)\b(?:\s*\(.*?\)|\s+\.\S+|\s+\d+)*\s+([\w$]+)", re.M
)
_REGISTRATION = re.compile(rb"\0(__cudaRegisterLinkedBinary\w+)")


def build_program(sources: Sequence[Path], options: Sequence[str]) -> tuple[list[Unit], Path]:
    """Its compiled files, and a library for `Threads.run_main`. That is new, so its globals start afresh."""
    units = compile_program(sources, options)
    return units, _link(units, options)


def compile_program(sources: Sequence[Path], options: Sequence[str]) -> list[Unit]:
    require_nvcc()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        units = list(pool.map(lambda path: compile_unit(path, options), sources))
    return _with_device_code_joined(units, options) if is_relocatable(options) else units


def program_link_options() -> list[str]:
    """What makes a library of a program, for `Threads.run_main`."""
    # A copy, since nvcc would split the path of kbench's own folder at a space or a comma.
    script = shutil.copy(stand_in.CPP_FOLDER / "program.ld", stand_in.scratch_folder())
    for_linker = [
        "-Bsymbolic",  # The program's own functions and globals win over those of Python and its libraries.
        *("--no-undefined", "--require-defined=main", f"--script={script}"),
        *(f"--wrap={name}" for name in EXITS),
    ]
    return ["-lpthread", "-ldl", "-lrt", f"-Xlinker={','.join(for_linker)}"]


def _with_device_code_joined(units: list[Unit], options: Sequence[str]) -> list[Unit]:
    """NVIDIA's device linker makes no PTX. So files that use each other's device code are compiled as one."""
    symbols = {unit: _SYMBOL.findall(ptx_in(unit.code) or "") for unit in units}
    kinds = [
        {name for each in symbols.values() for kind, name in each if kind == wanted}
        for wanted in ("extern", "visible")
    ]
    shared = kinds[0] & kinds[1]
    joined = [unit for unit in units if any(name in shared for _, name in symbols[unit])]
    if not joined:
        return units
    *others, last = (unit.path for unit in joined)
    try:
        whole = compile_unit(last, [*options, *(f"-include={path}" for path in others)])
    except CompileError as error:
        advice = (
            f"{enumerated([*others, last])} share device code, so kbench compiles them as one "
            "file. Give their own names no second definition, and guard their headers with #pragma once."
        )
        raise CompileError(f"{error}\n{advice}", error.log, error.file, error.line) from None
    return [whole, *(unit for unit in units if unit not in joined)]


def _link(units: Sequence[Unit], options: Sequence[str]) -> Path:
    place = Path(tempfile.mkdtemp(dir=stand_in.scratch_folder()))
    files = [place / f"{number}.o" for number in range(len(units))]
    for path, unit in zip(files, units, strict=True):
        path.write_bytes(unit.code)
    if is_relocatable(options):
        names = {name.decode() for unit in units for name in _REGISTRATION.findall(unit.code)}
        files.append(place / "registrations.c")
        heading = (stand_in.CPP_FOLDER / "registration.h").read_text("utf-8")
        files[-1].write_text(heading + "".join(f"REGISTRATION({name})\n" for name in names))
    command = [
        *("-shared", *WITHOUT_CUDA_LIBRARIES, *map(str, files), *compile_options(options)),
        *(*stand_in.link_options(), "-Xlinker=--wrap=dlopen", *program_link_options()),
    ]
    done = run_nvcc([*command, "-o", str(place / "program.so")], units[0].folder)
    if not done.ok:
        raise _link_error(units, done.log)
    return place / "program.so"


def _link_error(units: Sequence[Unit], log: str) -> CompileError:
    main = units[0].sources.files[0].name
    if "symbol `main' not defined" in log:
        message = f"{main} has no main(). Name the file that has it too, or load a kernel with kb.from_cuda."
        return CompileError(message, log, main)
    names = {file.path: file.name for unit in units for file in unit.sources.files}
    advice = "Name each of the program's source files once, and the libraries that it needs with -l."
    for path, line, complaint in _ERROR.findall(log):
        if name := names.get(os.path.realpath(path)):
            return CompileError(f"{name}:{line}: {complaint}. {advice}", log, name, int(line))
    return CompileError(f"{main} does not link: {log.strip()[:2000]}\n{advice}", log, main)
