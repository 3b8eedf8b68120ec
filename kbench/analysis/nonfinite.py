"""Gives a `nonfinite` finding the line where its NaN or Inf was first made."""

from dataclasses import replace

import numpy as np

from kbench.analysis.elements import element_at
from kbench.analysis.replays import provenance_of
from kbench.analysis.verdicts import nonfinite_birth
from kbench.core.errors import UnsupportedError
from kbench.core.findings import Finding, Hint, Origin
from kbench.core.job import Progress
from kbench.core.progress import with_deadline
from kbench.core.run import Run
from kbench.replay.history.history import History
from kbench.replay.history.nodes import Role
from kbench.replay.history.replays.recording import record_history

DEVICE_REPLAY_SECONDS = 5.0
"""What is quick on a device may take hours to replay."""


def with_origin(
    finding: Finding, run: Run, output: int, index: tuple[int, ...], progress: Progress, may_be_meant: bool
) -> Finding | Hint | None:
    """If it `may_be_meant`, a NaN that the kernel was given, or that its source spells out, is a hint."""
    is_emulated = run.settings.backend == "emulator"
    report = progress if is_emulated else with_deadline(progress, DEVICE_REPLAY_SECONDS)

    def without(reason: str) -> Finding:
        return replace(finding, message=f"{finding.message} {reason}")

    try:
        found = provenance_of(run, report).around_element(output, index, report)
        element = element_at(run, found, output, index)
        history = record_history(found, output, element.view, index, report)
    except UnsupportedError:
        return without("Its origin is unknown, as the emulator cannot replay this run.")
    except TimeoutError:
        return without(
            f"kb.explain(run, {index}{f', {output}' * bool(output)}) finds its origin, by a longer replay."
        )
    if may_be_meant and history is None:  # The launch left this element as it found it.
        return None
    birth = nonfinite_birth(history, element.replayed) if history else None
    if history is None or birth is None:
        return without("A replay on the emulator did not show where it was made; kb.explain tells more.")
    origin, (block, thread) = history.place(birth.node).origin, history.coordinates(birth.node)
    if run.job.launches[0].module.ptx is None:
        # A CUDA twin has the same line numbers within its kernels, but not in its helper functions.
        origin = Origin(run.kernel.file, history.place(birth.node).frames[-1].line)
        birth = replace(birth, related=())
    if may_be_meant and _is_given(history, birth.node):
        return Hint(without(" ".join(birth.sentences)).message, origin.file, origin.line)
    related = dict.fromkeys(history.place(node).origin for node in birth.related)
    return replace(
        without(" ".join(birth.sentences)),
        file=origin.file,
        line=origin.line,
        block=block,
        thread=thread,
        launch=history.place(birth.node).number,
        related=tuple(other for other in related if other != origin),
    )


def _is_given(history: History, node: int) -> bool:
    if history.roles.item(node) in (Role.INPUT, Role.PARAMETER):
        return True
    # A function such as `pow` also returns a constant NaN, for arguments outside its domain.
    is_constant = history.is_constant(node) or any(
        np.isnan(history.operand_floats[each]) and not history.givers[each] for each in history.span(node)
    )
    return is_constant and "nan" in history.place(node).text.lower()
