"""Reruns that may well fail, since their source or their inputs are the search's own."""

from typing import Any

from kbench.core.job import Progress
from kbench.core.run import Run
from kbench.running.runs import rerun
from kbench.search.stopping import stoppable


def attempt(run: Run, progress: Progress, **options: Any) -> Run | None:
    """None if the rerun raises, as the user's op does when it asserts on a shape or on a result."""
    with stoppable(progress) as guarded:
        try:
            return rerun(run, progress=guarded, **options)
        except Exception:
            return None
