"""What `kbench check` and `kbench run` print with --json."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from kbench.core.platforms import IS_WINDOWS
from kbench.core.summary import is_sampled

if TYPE_CHECKING:
    from kbench.core.findings import Finding, Hint
    from kbench.core.run import Run

_FINDING = ("kind", "message", "file", "line", "launch", "block", "thread", "count")
_HINT = ("message", "file", "line")


@contextlib.contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Also redirects file descriptor 1, which a script's child processes and C libraries write to."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL("ucrtbase" if IS_WINDOWS else None).fflush(None)
        os.dup2(original, 1)
        os.close(original)


def remarks(
    findings: Iterable["Finding"], hints: Iterable["Hint"], unchecked: Iterable[str]
) -> dict[str, Any]:
    return {
        "findings": [{name: getattr(finding, name) for name in _FINDING} for finding in findings],
        "hints": [{name: getattr(hint, name) for name in _HINT} for hint in hints],
        "unchecked": list(unchecked),
    }


def result_of(run: "Run") -> dict[str, Any]:
    launches = [launch for launch in run.job.launches if not launch.operation]
    return {
        "kernel": run.kernel.name,
        "backend": run.settings.backend,
        "device": run.device,
        "arch": max(filter(None, (each.module.architecture for each in launches)), default=None),
        "ok": run.ok,
        "sampled": is_sampled(run),
        "outputs": [
            {
                "name": each.name,
                "elements": each.output.size,
                # A launch of a program may leave a part of an array to another.
                "wrong": 0 if run.ok else each.wrong_count,
                "not_run": each.output.size - each.checked.output.size,
            }
            for each in run.comparisons
        ],
        **remarks(run.findings, run.hints, run.unchecked),
    }
