"""Names launches and threads as the views do."""

from kbench.analysis.steps import Step
from kbench.core.findings import Dim3
from kbench.core.grids import linear_id
from kbench.core.program import Program
from kbench.core.run import Run
from kbench.ui.protocol.answers import Elsewhere, ThreadId


def own_position(run: Run, number: int | None) -> int | None:
    """The position of a launch in the run's job, if that has it."""
    position = run.job.position_of(number)
    return position if run.job.number_of(position) == number else None


def elsewhere(run: Run, step: Step) -> Elsewhere:
    """For a step of a history that is of none of the run's own launches."""
    if step.launch is None:
        return Elsewhere("library op")
    program = run.captured.program if run.captured else Program()
    if (position := program.place_of(step.launch)) is None:
        return Elsewhere(f"launch {step.launch}", step.launch)
    theirs = program.runs[position].alone
    ids = thread_ids(theirs, 0, step.block, step.thread)
    return Elsewhere(
        f"launch {step.launch}, {theirs.kernel.name}", step.launch, position, ids.block, ids.thread
    )


def thread_ids(run: Run, launch: int, block: Dim3, thread: Dim3) -> ThreadId:
    """`launch` is a position in the run's job."""
    shape = run.job.launches[launch]
    return ThreadId(launch, linear_id(block, shape.grid, "block"), linear_id(thread, shape.block, "thread"))
