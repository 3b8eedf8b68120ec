"""Keeps the views from emulating a whole grid that the user chose to run on a device."""

from collections.abc import Iterator
from contextlib import contextmanager

from kbench.analysis.replays import provenance_without_emulating
from kbench.analysis.writers import FEW_BLOCKS
from kbench.backends.device_provenance import WHOLE_PASS_REFUSAL
from kbench.core.errors import Error
from kbench.core.run import Run
from kbench.ui.protocol import requests


@contextmanager
def if_affordable(run: Run, question: requests.Question) -> Iterator[None]:
    """The views ask their questions unprompted, so one that may take hours is refused."""
    token = WHOLE_PASS_REFUSAL.set(_refusal(run, question))
    try:
        yield
    finally:
        WHOLE_PASS_REFUSAL.reset(token)


def _refusal(run: Run, question: requests.Question) -> str | None:
    """Raises if the question certainly needs the whole grid. Otherwise returns what to say if it does."""
    blocks = sum(launch.block_count for launch in run.job.launches)
    if (
        run.settings.backend == "emulator"
        or blocks <= FEW_BLOCKS
        or isinstance(question, requests.QuickQuestion)
    ):
        return None
    cause = f"This needs all {blocks:,} blocks emulated, and the run was on {run.device}."
    cure = 'Set backend to "emulator", with blocks set to "sample" for a quick look'
    if isinstance(question, requests.Efficiency | requests.Bisect):
        raise Error(f"{cause} {cure}.")
    refusal = f"{cause} {cure}, or call kb.writers(run) first."
    if provenance_without_emulating(run) is None:
        raise Error(refusal)
    return refusal
