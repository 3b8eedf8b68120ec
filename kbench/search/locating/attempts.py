"""Reruns that may well fail, since their source or their inputs are the search's own."""

from typing import Any

from kbench.core.job import Progress
from kbench.core.run import Run
from kbench.running.runs import rerun


def attempt(run: Run, progress: Progress, **options: Any) -> Run | None:
    """None if the rerun raises, as the user's op does when it asserts on a shape or on a result."""
    stops = list[Exception]()

    def report(share: float) -> None:
        try:
            progress(share)
        except Exception as stop:  # That is how a caller ends the search.
            stops.append(stop)
            raise

    try:
        return rerun(run, progress=report, **options)
    except Exception:
        if stops:
            raise stops[0] from None
        return None
