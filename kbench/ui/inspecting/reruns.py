"""What the views say of running something again, which depends on where the run came from."""

from msgspec.structs import replace

from kbench.core.joined import JoinedKernel
from kbench.core.run import Run
from kbench.ui.inspecting.kernels import ShownKernel
from kbench.ui.protocol.state import RunInfo


def can_rerun(run: Run) -> bool:
    """Whether the run as a whole can be made again with other settings."""
    return run.kernel.repeat is not None if isinstance(run.kernel, JoinedKernel) else not run.is_dropped


def edit_meaning(run: Run, edited: ShownKernel) -> str | None:
    """What running an edit of one of its kernels does, unless that is plain."""
    if isinstance(run.kernel, JoinedKernel) and run.kernel.repeat:
        return f"Run calls {run.kernel.name} again, with all its launches."
    return _repeats_only(edited.run.captured.number) if edited.run.captured else None


def _repeats_only(launch: int) -> str:
    return f"Run repeats only launch {launch}, on the inputs that were recorded for it."


def as_rerun_of(launch: int, described: RunInfo) -> RunInfo:
    """A rerun no longer knows the program that it came from, so the workbench has to say."""
    note = f"This is launch {launch} alone, run again on its recorded inputs. No other launch has run again."
    kernels = [replace(each, edit_meaning=_repeats_only(launch)) for each in described.kernels]
    return replace(described, notes=[*described.notes, note], kernels=kernels)


def as_comparison(number: int, against: int, described: RunInfo) -> RunInfo:
    note = (
        f"This holds the outputs of run {number} against those of run {against}, which the views call the "
        f"reference here. A change starts from run {number}, and is judged by its own reference."
    )
    tally = described.tally.replace("the reference", f"run {against}").replace("wrong", "differ")
    return replace(described, notes=[*described.notes, note], tally=tally, against=against)
