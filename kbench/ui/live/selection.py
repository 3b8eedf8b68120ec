"""What the user has chosen in the views."""

from dataclasses import dataclass

from kbench.core.findings import Dim3, Finding
from kbench.core.grids import coordinates
from kbench.core.run import Run
from kbench.ui.inspecting.description import worst_output
from kbench.ui.inspecting.documents import origin_at
from kbench.ui.inspecting.lookup import numbered
from kbench.ui.protocol.requests import Select


@dataclass(frozen=True, slots=True)
class Selection:
    output: int = 0
    index: tuple[int, ...] | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    file: str | None = None
    line: int | None = None
    finding: Finding | None = None
    launch: int | None = None
    """The number of the launch that `block` and `thread` belong to."""


def opening_selection(run: Run) -> Selection:
    """The worst element and the root cause. The views add the thread once they have replayed the run."""
    output = worst_output(run)
    index = None if output is None else run.comparisons[output].worst
    if not run.findings:
        return Selection(output or 0, index)
    cause = run.findings[0]
    return Selection(output or 0, index, file=cause.file, line=cause.line, finding=cause)


def reported_selection(run: Run, chosen: Select) -> Selection:
    """The selection that web/selection.js has reported."""
    origin = origin_at(chosen.place) if chosen.place else None
    index = block = thread = number = None
    if chosen.index is not None:
        index = chosen.index[: numbered(run.outputs, chosen.output, "output").ndim]
    if chosen.launch is not None and chosen.block is not None and chosen.thread is not None:
        launch = numbered(run.job.launches, chosen.launch, "launch")
        if not launch.operation:
            number = run.job.number_of(chosen.launch)
            block, thread = coordinates(chosen.block, launch.grid), coordinates(chosen.thread, launch.block)
    return Selection(
        output=chosen.output,
        index=index,
        block=block,
        thread=thread,
        file=origin.file if origin else None,
        line=origin.line if origin else None,
        finding=None if chosen.finding is None else numbered(run.findings, chosen.finding, "finding"),
        launch=number,
    )
