"""`kbench check`."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kbench
from kbench.cli.explaining import explained
from kbench.cli.results import printing_to_stderr, result_of
from kbench.cli.scripts import Choice, before_sudden_exit, is_script, require_other, run_script

if TYPE_CHECKING:
    from kbench.core.run import Run


def check(file: Path, as_json: bool, report: Path | None, explain: bool) -> int:
    """Run a script's kernels, and fail if any has a finding."""
    results, choice = list[dict[str, Any]](), Choice()

    def see(run: "Run") -> None:
        is_first_failure = not run.ok and all(result["ok"] for result in results)
        more = explained(run) if explain and is_first_failure else None
        results.append(result_of(run) | (more.keys if more else {}))
        choice.offer(run)
        if not as_json:
            # A closed pipe must not look like an error in the script. Printing the totals raises it again.
            with contextlib.suppress(BrokenPipeError):
                print(run, *[more.text] if more else [], sep="\n", end="\n\n", flush=True)

    def at_sudden_exit(status: int) -> int:
        stack.close()
        problem = f"{file} called os._exit({status})." if status or not results else None
        return _conclude(results, choice, problem, as_json, report)

    try:
        require_other(report, file)
        with contextlib.ExitStack() as stack:
            if as_json:
                stack.enter_context(printing_to_stderr())
            stack.enter_context(before_sudden_exit(at_sudden_exit))
            problem = _run_all(file, see)
    except kbench.Error as error:
        return _conclude(results, choice, str(error), as_json, None)
    except KeyboardInterrupt:
        if as_json:
            _conclude(results, choice, f"{file} was interrupted.", as_json, None)
        raise
    return _conclude(results, choice, problem, as_json, report)


def _conclude(
    results: list[dict[str, Any]], choice: Choice, problem: str | None, as_json: bool, report: Path | None
) -> int:
    """Print and write the results, and give the exit status."""
    failed = sum(not result["ok"] for result in results)
    if as_json:
        print(json.dumps({"ok": not (failed or problem), "error": problem, "runs": results}, indent=2))
    elif results:
        samples = sum(result["ok"] and result["sampled"] for result in results)
        caveat = f" ({samples} in a sample of blocks only)" if samples else ""
        print(f"{len(results) - failed} passed{caveat}, {failed} failed")
    if problem:
        print(f"kbench: {problem}", file=sys.stderr)
    if report and choice.run:
        try:
            print(f"Wrote {kbench.report(choice.run, report).resolve()}", file=sys.stderr)
        except kbench.Error as error:
            print(f"kbench: {error}", file=sys.stderr)
            return 1 if failed else 2
    return 1 if failed else 2 if problem else 0


def _run_all(file: Path, see: Callable[["Run"], None]) -> str | None:
    try:
        if is_script(file):
            return run_script(file, see)
        if not isinstance(saved := kbench.load(file), kbench.Run):
            return (
                f"{file} holds a whole program, which cannot run again from a file. `kbench report` and "
                "`kbench serve` show it, and `kbench run` checks the program itself."
            )
        see(kbench.rerun(saved))
    except kbench.Error as error:
        return str(error)
    return None
