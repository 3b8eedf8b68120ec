"""`kbench check`."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kbench
from kbench.cli.scripts import Choice, is_script, run_script

if TYPE_CHECKING:
    from kbench.core.run import Run

_FINDING = ("kind", "message", "file", "line", "block", "thread", "count")
_HINT = ("message", "file", "line")


def check(file: Path, as_json: bool, report: Path | None) -> int:
    """Run a script's kernels, and fail if any has a finding."""
    results, choice = [], Choice()

    def see(run: "Run") -> None:
        results.append(_result(run))
        choice.offer(run)
        if not as_json:
            print(f"{run}\n", flush=True)

    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        problem = _run_all(file, see)
    failed = sum(not result["ok"] for result in results)
    if as_json:
        print(json.dumps({"ok": not (failed or problem), "error": problem, "runs": results}, indent=2))
    elif results:
        print(f"{len(results) - failed} passed, {failed} failed")
    if problem:
        print(f"kbench: {problem}", file=sys.stderr)
    if report and choice.run:
        print(f"Wrote {kbench.report(choice.run, report).resolve()}", file=sys.stderr)
    return 1 if failed else 2 if problem else 0


def _run_all(file: Path, see: Callable[["Run"], None]) -> str | None:
    try:
        if is_script(file):
            return run_script(file, see)
        see(kbench.rerun(kbench.load(file)))
    except kbench.Error as error:
        return str(error)
    return None


def _result(run: "Run") -> dict[str, Any]:
    return {
        "kernel": run.kernel.name,
        "backend": run.settings.backend,
        "device": run.device,
        "ok": run.ok,
        "findings": [{name: getattr(finding, name) for name in _FINDING} for finding in run.findings],
        "hints": [{name: getattr(hint, name) for name in _HINT} for hint in run.hints],
        "unchecked": run.unchecked,
    }
