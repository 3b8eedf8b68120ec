"""`kbench run`."""

import contextlib
import json
import runpy
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kbench
from kbench.cli.capture_flags import options_from
from kbench.cli.explaining import explained
from kbench.cli.results import printing_to_stderr, remarks, result_of
from kbench.cli.scripts import as_main, before_sudden_exit, problem_in, require_other
from kbench.core.errors import Error
from kbench.core.files import working_folder

if TYPE_CHECKING:
    from kbench.core.findings import Finding
    from kbench.core.program import Program
    from kbench.core.run import Run

_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_INTERRUPTED = 130


def run(
    words: list[str],
    module: list[str] | None,
    as_json: bool,
    report: Path | None,
    save: Path | None,
    nvcc: str | None,
    explain: bool,
    **flags: Any,
) -> int:
    """Run a program as it is, with or without a GPU, and check each kernel that it launches."""
    from kbench.capturing.capture import capturing
    from kbench.core.program import Program

    words = words[words[:1] == ["--"] :] if module is None else [*module, *words]
    program = Program(name="".join(words[:1]))
    # Paths on the command line must outlast the program's own chdir.
    report, save = (path and working_folder() / path for path in (report, save))
    conclude = partial(_conclude, program, as_json, report, save, explain)

    def at_sudden_exit(status: int) -> int:
        stack.close()
        return conclude(f"{program.name} exited with {status}." if status else None)

    try:
        files = _files(words, module is not None, nvcc)
        for output in filter(None, (report, save)):
            _require_writable(output, files)
        with contextlib.ExitStack() as stack:
            if as_json:
                stack.enter_context(printing_to_stderr())
            stack.enter_context(
                capturing(program, replace(options_from(flags), announce=_announce), owns_process=True)
            )
            stack.enter_context(before_sudden_exit(at_sudden_exit))
            problem = _run_python(words, files) if _is_python(files) else _run_compiled(words, files, nvcc)
    except KeyboardInterrupt:
        return conclude(f"{program.name} was interrupted.", _INTERRUPTED)
    except Error as error:
        if not as_json:
            raise
        return _conclude(program, as_json, None, None, False, str(error), 2)
    return conclude(problem)


def _conclude(
    program: "Program",
    as_json: bool,
    report: Path | None,
    save: Path | None,
    explain: bool,
    problem: str | None,
    status: int = 0,
) -> int:
    """Print and write the results, and give the exit status."""
    program.error = program.error or problem or _why_empty(program)
    faulty = next((each for each in program.runs if each.findings), None)
    more = explained(faulty) if explain and faulty and not status else None
    if as_json:
        print(json.dumps(_as_json(program, faulty, more.keys if more else {}), indent=2), flush=True)
    else:
        print(f"kbench: {program}", *[more.text] if more else [], sep="\n", flush=True)
    if as_json and program.error:
        print(f"kbench: {program.error}", file=sys.stderr)
    are_written = all([_write(kbench.report, program, report), _write(kbench.save, program, save)])
    return status or (1 if program.findings else 0 if program.ok and are_written else 2)


def _files(words: Sequence[str], is_module: bool, nvcc: str | None) -> list[Path]:
    """The program's own files, which come before its arguments."""
    if not words:
        raise Error(
            "Name the program to run: a Python script, -m MODULE, or the files of a CUDA C++ program."
        )
    count = next((place for place, word in enumerate(words) if not word.endswith(_COMPILED)), len(words))
    files = [] if is_module else [Path(word) for word in words[: count or 1]]
    for file in files:
        if not file.is_file():
            raise Error(f"There is no file {file}. Name a Python script, a .cu file, or -m MODULE.")
    if files and not count and files[0].suffix != ".py":
        raise Error(
            f"{files[0]} is neither a Python script (.py) nor source code ({', '.join(_COMPILED)}). "
            "kbench must build a compiled program itself: name its source files."
        )
    if nvcc is not None and _is_python(files):
        raise Error("--nvcc is for a CUDA C++ program. Leave it out.")
    return files


def _is_python(files: Sequence[Path]) -> bool:
    return not files or files[0].suffix == ".py"


def _require_writable(output: Path, files: Sequence[Path]) -> None:
    """It is checked now, since the program may take long."""
    for file in files:
        require_other(output, file)
    if output.is_dir() or not output.parent.is_dir():
        raise Error(f"Cannot write {output}. Name a file in a folder that exists.")


def _run_python(words: list[str], files: Sequence[Path]) -> str | None:
    if files:
        with as_main(words, files[0].resolve().parent):
            return problem_in(words[0], lambda: runpy.run_path(words[0], run_name="__main__"))
    with as_main(words, working_folder()):
        if not (package := words[0].partition(".")[0]) or find_spec(package) is None:
            raise Error(f"There is no module {words[0]}. Install it where kbench is installed.")
        return problem_in(words[0], lambda: runpy.run_module(words[0], run_name="__main__", alter_sys=True))


def _run_compiled(words: list[str], files: Sequence[Path], nvcc: str | None) -> str | None:
    from kbench.capturing.device import device

    if device().backend == "cuda":
        from kbench.capturing.gpu.native.programs import run_program
    else:
        from kbench.capturing.native.programs import run_program

    arguments = words[len(files) :]
    try:
        options = shlex.split(nvcc or "")
    except ValueError as error:
        raise Error(f"Cannot read --nvcc: {error}. Quote its options as a shell would.") from None
    try:
        status = run_program(files, arguments[arguments[:1] == ["--"] :], options)
    except Error as error:
        return str(error)
    return f"{words[0]} exited with {status}." if status else None


def _announce(finding: "Finding") -> None:
    """The summary comes only at the end, which may be minutes away."""
    place = f" at {finding.file}:{finding.line}" if finding.line else ""
    print(f"kbench: found {finding.kind}{place}", file=sys.stderr, flush=True)


def _why_empty(program: "Program") -> str | None:
    if program.runs or program.findings:
        return None
    if program.unchecked:
        return f"No launch of {program.name} was checked."
    cure = " If it passes over GPUs before Hopper, pass --arch sm_90." * ("triton" in sys.modules)
    return f"{program.name} launched no kernel in this process, so nothing was checked.{cure}"


def _as_json(program: "Program", faulty: "Run | None", more: dict[str, Any]) -> dict[str, Any]:
    return {
        "ok": program.ok,
        "error": program.error,
        "runs": [_launch_result(each) | (more if each is faulty else {}) for each in program.runs],
        **remarks(program.findings, program.hints, program.unchecked),
    }


def _launch_result(run: "Run") -> dict[str, Any]:
    assert run.captured is not None
    launch = run.job.launches[run.job.position_of(run.captured.number)]
    origin = launch.origin
    return result_of(run) | {
        "kernel": launch.module.name,
        "launch": launch.number,
        "grid": launch.grid,
        "block": launch.block,
        "cluster": launch.cluster,
        "host_file": origin and origin.file,
        "host_line": origin and origin.line,
        "same_fault_as": run.same_fault_as,
    }


def _write(write: Any, program: "Program", path: Path | None) -> bool:
    try:
        if path:
            write(program, path)
            print(f"Wrote {path}", file=sys.stderr)
    except Error as error:
        print(f"kbench: {error}", file=sys.stderr)
        return False
    return True
