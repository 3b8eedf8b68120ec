"""CUDA C++ to PTX through nvcc, for files whose host code NVRTC refuses."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kbench.core.errors import Error, UnsupportedError
from kbench.frontends.cuda.headers import OWN_FOLDER, toolkit_folders
from kbench.frontends.cuda.nvrtc import Output
from kbench.frontends.cuda.options import split_preamble
from kbench.frontends.cuda.sources import Sources
from kbench.frontends.cuda.unset import HELPER, with_unset_variables_kept
from kbench.frontends.source import as_bytes

HOW_TO_GET_NVCC = "Install kbench's nvcc extra (pip install '.[nvcc]'), or put a CUDA toolkit on the PATH."

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?', re.DOTALL)
_HOST_CODE = re.compile(r"<<<|\bint\s+main\s*\(|\b(?:cu(?:da|blas|rand)[A-Z]\w*|s?rand|fprintf|exit)\s*\(")
_HOST_COMPLAINT = re.compile(r'JIT mode|namespace "std" has no member|#include <.*>\n +\^\n\n1 catastrophic')
_TOOL_KILLED = re.compile(
    r"^nvcc error .* died due to signal|^\S+ fatal error: .* signal terminated program", re.M
)
_INSTANCE = re.compile(r"^.*\.u64 kbench_instance_(\d+) = (?:generic\()?([\w$]+)", re.MULTILINE)


def find_nvcc() -> str | None:
    """The nvcc that belongs to the headers in use, as that of the `nvcc` extra does, or else the PATH's."""
    beside_headers = [str(Path(folder).parent / "bin") for folder in toolkit_folders()[:1]]
    return shutil.which("nvcc", path=os.pathsep.join([*beside_headers, *os.get_exec_path()]))


def require_nvcc() -> str:
    """The path of an nvcc that has all that it needs to run."""
    if (nvcc := find_nvcc()) is None:
        raise UnsupportedError(f"There is no nvcc. {HOW_TO_GET_NVCC}")
    require_host_compiler()
    return nvcc


def require_host_compiler() -> str:
    """nvcc needs it even to make PTX. It takes the one that NVCC_CCBIN names, if that is set."""
    if compiler := os.environ.get("NVCC_CCBIN") or shutil.which("g++"):
        return compiler
    raise UnsupportedError(
        "There is no g++ on the PATH, and nvcc cannot work without it. Install it, as with "
        "`apt install g++` or `conda install -c conda-forge gxx`."
    )


def has_host_code(program: Sources) -> bool:
    return bool(_HOST_CODE.search(_COMMENT_OR_STRING.sub(" ", program.text)))


def complains_of_host_code(log: str) -> bool:
    return bool(_HOST_COMPLAINT.search(log))


def run_nvcc(nvcc: str, program: Sources, options: Sequence[str], instances: Sequence[str]) -> Output:
    output = _compile(nvcc, program, options, instances)
    if not output.ptx:
        return output
    if "-G" in options and (kept := keeping_unset_variables(program, output.log)):
        again = _compile(nvcc, kept, options, instances)
        output = again if again.ptx else output
    return output._replace(log="")  # Its warnings may be about host code, which is not run.


def keeping_unset_variables(program: Sources, log: str) -> Sources | None:
    """What to compile again, after `HELPER`, if the log warns of variables that are never set."""
    files = tuple(
        replace(file, linked=with_unset_variables_kept(file.path, file.linked, log)) for file in program.files
    )
    return None if files == program.files else replace(program, files=files)


def _compile(nvcc: str, program: Sources, options: Sequence[str], instances: Sequence[str]) -> Output:
    with tempfile.TemporaryDirectory(prefix="kbench") as name:
        folder = Path(name)
        write_copies(program, folder, _address_each(instances))
        preamble, others = split_preamble(options)
        (folder / "kbench_macros.h").write_bytes(as_bytes(HELPER + including_copies(program, preamble)))
        command = [nvcc, "--expt-relaxed-constexpr", "--extended-lambda", "-frandom-seed=0", "-I.", *others]
        steps = [["-ptx", str(OWN_FOLDER / "through_nvcc.cu"), "-o", "out.ptx"]]
        if any(option.startswith("-arch=sm_") for option in options):
            steps.append(["-cubin", "out.ptx"])
        warnings = ""
        for step in steps:
            has_succeeded, log = call_nvcc(command + step, folder)
            if not has_succeeded:
                return Output("", log, {})
            warnings += log
        ptx = (folder / "out.ptx").read_text("utf-8", "replace")
        cubin = (folder / "out.cubin").read_bytes() if len(steps) > 1 else b""
    lowered = {instances[int(number)]: name for number, name in _INSTANCE.findall(ptx)}
    return Output(ptx, warnings, lowered, cubin)


def write_copies(program: Sources, folder: Path, ending: str = "") -> Path:
    """The text may have been edited since it was read, so nvcc gets copies. Returns the main file's."""
    for number, file in enumerate(program.files):
        # #line restores the real name.
        text = f'#line 1 "{file.path}"\n{including_copies(program, file.linked)}{"" if number else ending}\n'
        (folder / f"kbench_{number}.cu").write_bytes(as_bytes(text))
    return folder / "kbench_0.cu"


def including_copies(program: Sources, text: str) -> str:
    """`text`, with the name of its copy in place of the path of each of the program's files."""
    for number, file in enumerate(program.files):
        text = text.replace(f'"{file.path}"', f'"kbench_{number}.cu"')
    return text


def call_nvcc(command: Sequence[str], folder: Path) -> tuple[bool, str]:
    """Whether nvcc took the program, and its log. Its own failure is not the program's fault, and raises."""
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True)
    except OSError as error:
        raise Error(f"Cannot start {command[0]}: {error.strerror}. Install it again.") from error
    log = (done.stdout + done.stderr).decode(errors="replace")
    # A shell, through which nvcc starts its own tools, adds 128 to the number of a signal.
    if done.returncode < 0 or 128 < done.returncode < 128 + signal.NSIG or _TOOL_KILLED.search(log):
        raise Error(
            f"nvcc was killed before it could judge the kernel, perhaps for want of memory (status "
            f"{done.returncode}). Try again.\n{log[-500:]}".strip()
        )
    return not done.returncode, log


def _address_each(instances: Sequence[str]) -> str:
    """Taking its address instantiates a template, and puts its lowered name in an initialiser."""
    lines = [f"__device__ void* kbench_instance_{n} = (void*)&{name};" for n, name in enumerate(instances)]
    return "\n".join(["", '#line 1 "__nv_name_map"', *lines])
