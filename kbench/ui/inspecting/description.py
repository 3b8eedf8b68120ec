"""What the views know of a run before they ask anything."""

import platform
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distributions
from itertools import islice

from msgspec import UNSET

from kbench.analysis.pipeline import has_pipeline
from kbench.core.comparison import Comparison, Status
from kbench.core.findings import COMPARISON_KINDS, Finding
from kbench.core.joined import JoinedKernel
from kbench.core.run import Run
from kbench.core.summary import is_sampled
from kbench.core.wording import counted, extents
from kbench.ui.inspecting.arrays import ShownArray, differs_from_expected
from kbench.ui.inspecting.kernels import ShownKernel
from kbench.ui.inspecting.launch_list import joined_launch_list
from kbench.ui.inspecting.launches import own_position, thread_ids
from kbench.ui.inspecting.patches import SMALL
from kbench.ui.inspecting.reruns import can_rerun, edit_meaning
from kbench.ui.protocol.state import (
    ArrayInfo,
    DocumentInfo,
    FactGroup,
    FindingInfo,
    KernelInfo,
    LaunchInfo,
    RunInfo,
    StageInfo,
)

MOST_PRINTED = 100_000


def describe(run: Run, arrays: Sequence[ShownArray], kernels: Sequence[ShownKernel]) -> RunInfo:
    is_cut_short = isinstance(run.kernel, JoinedKernel) and not run.comparisons
    return RunInfo(
        name=run.kernel.name,
        ok=run.ok,
        sampled=is_sampled(run),
        is_partly_checked=bool(run.unchecked) and (run.captured is not None or is_cut_short),
        differs=differs_from_expected(run),
        tally=_captured_tally(run) if _is_uncompared_launch(run) else tally(arrays),
        setting=_setting(run),
        findings=[_finding(run, finding) for finding in run.findings],
        hints=run.hints,
        unchecked=run.unchecked,
        printed=_shortened(run.printed),
        launches=list(_launches(run, kernels)),
        arrays=[_array(number, array) for number, array in enumerate(arrays)],
        worst_output=worst_output(run),
        kernels=[_kernel(run, index, each) for index, each in enumerate(kernels)],
        origins={file: places for each in kernels for file, places in each.origins.items()},
        bisectable=not run.ok and any(stage.ir is not None for stage in run.kernel.stages),
        can_rerun=can_rerun(run),
        facts=_facts(run, kernels),
        notes=list(_notes(run)),
        launch_list=joined_launch_list(run),
    )


def _kernel(run: Run, index: int, shown: ShownKernel) -> KernelInfo:
    kernel = shown.kernel
    before = ["", *(stage.text for stage in kernel.stages)]
    return KernelInfo(
        name=kernel.name,
        file=kernel.file,
        source=kernel.source,
        documents=[
            DocumentInfo(each.id, each.title, each.file, each.secondary) for each in shown.main_documents
        ],
        stages=[
            StageInfo(stage.name, stage.seconds, changed=stage.text != earlier)
            for stage, earlier in zip(kernel.stages, before, strict=False)
        ],
        draft=shown.draft,
        can_edit=not shown.run.is_dropped,
        edit_meaning=edit_meaning(run, shown),
        index=index or UNSET,
    )


def _launches(run: Run, kernels: Sequence[ShownKernel]) -> Iterator[LaunchInfo]:
    indices = {number: index for index, each in enumerate(kernels) for number in each.launches}
    index = 0
    for position, launch in enumerate(run.job.launches):
        number = None if launch.operation else run.job.number_of(position)
        index = index if number is None else indices[number]
        module, is_pipelined = launch.module, number is not None and has_pipeline(run, number)
        yield LaunchInfo(launch.grid, launch.block, number, module.name, module.file, index, is_pipelined)


def _notes(run: Run) -> Iterator[str]:
    if run.same_fault_as is not None:
        also = "also " * bool(run.findings)
        yield f"It {also}has a fault that repeats or follows from that of launch {run.same_fault_as}."
    if run.captured and run.captured.is_trial:
        yield "An autotuner only tried this launch, so the program never got its results."
    if run.captured and isinstance(run.kernel, JoinedKernel):
        yield "A test compared an array that comes from this launch. These views are of all that made it."
    if run.captured and run.captured.dropped:
        yield f"This launch no longer has its arrays. {run.captured.dropped}"
    elif run.captured and not run.comparisons:
        yield "This launch wrote to no array."


def worst_output(run: Run) -> int | None:
    """The output to open on: the first with a wrong element, or else the first with one that ran."""
    ranks = [(each.wrong_count > 0, each.ran is None or each.ran.size > 0) for each in run.comparisons]
    return ranks.index(max(ranks)) if ranks else None


def tally(arrays: Sequence[ShownArray]) -> str:
    outputs = [array.comparison for array in arrays if array.is_output]
    ran = sum(each.checked.output.size for each in outputs)
    not_run = sum(each.counts[Status.NOT_RUN] for each in outputs)
    rest = f"; {not_run:,} more not run" if not_run else ""
    if not_run and not ran:
        return f"{counted(not_run, 'element')} not run"
    if wrong := sum(each.wrong_count for each in outputs):
        return f"{wrong:,} of {counted(ran, 'element')} wrong{rest}"
    compared = [each.checked.output.size for each in outputs if each.expected is not None]
    if not compared:
        return f"{f'{ran:,} ' if rest else ''}not compared with a reference{rest}"
    return f"{sum(compared):,} of {ran:,} match the reference{rest}"


def _is_uncompared_launch(run: Run) -> bool:
    if isinstance(run.kernel, JoinedKernel) and not run.is_dropped:
        return False
    is_captured = run.captured is not None or any(buffer.made_by for buffer in run.job.buffers)
    return is_captured and all(each.expected is None for each in run.comparisons)


def _captured_tally(run: Run) -> str:
    """What one launch leaves unwritten is not wrong, since another may write it."""
    counts = {
        word: sum(each.counts[status] for each in run.comparisons)
        for status, word in ((Status.NAN, "NaN"), (Status.UNWRITTEN, "still unwritten"))
    }
    size = counted(sum(each.output.size for each in run.comparisons), "element")
    special = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return f"{special} of {size}" if special else "not compared with a reference" if run.comparisons else ""


def _setting(run: Run) -> str:
    launches = [launch for launch in run.job.launches if not launch.operation]
    shapes = [f"grid {extents(launch.grid)} · block {extents(launch.block)}" for launch in launches]
    if run.captured and len(shapes) == 1:
        return f"launch {run.captured.number} · {run.device} · {shapes[0]}"
    time = [] if run.seconds is None else [f"{run.seconds * 1e6:,.1f} µs"]
    return " · ".join([run.device, shapes[0] if len(shapes) == 1 else f"{len(shapes)} launches", *time])


def _finding(run: Run, finding: Finding) -> FindingInfo:
    # A finding in a version 1 file, or from a device, may not know its launch.
    launch, thread = own_position(run, finding.launch), None
    if len(run.job.launches) == 1 and not isinstance(run.kernel, JoinedKernel):
        launch = 0
    if launch is not None and finding.block and finding.thread:
        thread = thread_ids(run, launch, finding.block, finding.thread)
    return FindingInfo(
        kind=finding.kind,
        message=finding.message,
        file=finding.file,
        line=finding.line,
        block=finding.block,
        thread=thread,
        count=finding.count,
        related=finding.related,
        launch=launch,
        element=_named_element(run, finding),
    )


def _named_element(run: Run, finding: Finding) -> tuple[int, tuple[int, ...]] | None:
    if finding.kind not in COMPARISON_KINDS:
        return None
    outputs = {each.name: number for number, each in enumerate(run.comparisons)}
    for name, subscript in re.findall(r"([\w.]+)\[(\d+(?:, \d+)*)\]", finding.message):
        index = tuple(map(int, subscript.split(", ")))
        if name in outputs and len(index) == run.outputs[outputs[name]].ndim:
            return outputs[name], index
    return None


def _shortened(printed: str) -> str:
    if len(printed) <= MOST_PRINTED:
        return printed
    return f"{printed[:MOST_PRINTED]}\n... and {len(printed) - MOST_PRINTED:,} more characters in run.printed"


def _array(number: int, array: ShownArray) -> ArrayInfo:
    worst = array.comparison.worst if array.is_output else None
    return ArrayInfo(
        id=number,
        name=array.comparison.name,
        output=array.is_output,
        scalar=array.is_scalar,
        shape=array.shape,
        size=array.size,
        small=array.size <= SMALL,
        sampled=array.is_sampled,
        fields=array.fields,
        worst=worst,
        worst_is_miswritten=worst is not None
        and Status.OK < int(array.comparison[worst].status) < Status.UNWRITTEN,
    )


def _facts(run: Run, kernels: Sequence[ShownKernel]) -> list[FactGroup]:
    launches = [
        (
            launch.entry,
            f"grid {extents(launch.grid)}, block {extents(launch.block)}, {launch.shared:,} bytes shared",
        )
        for launch in run.job.launches
        if not launch.operation
    ]
    files = dict.fromkeys(each.kernel.file for each in kernels)
    attributes = {
        f"Attributes of {each.kernel.name}" if kernels[1:] else "Attributes": [
            (name, str(value)) for name, value in each.kernel.attrs.items()
        ]
        for each in kernels
    }
    tolerances = [(each.name, _tolerance(each)) for each in run.comparisons if each.expected is not None]
    groups = {
        "Run": [
            ("backend", run.settings.backend),
            ("device", run.device),
            *(("file", file) for file in files),
            *launches,
        ],
        **attributes,
        "Arrays": [(view.name, f"{view.dtype}{list(view.shape)}") for view in run.job.views],
        "Tolerances": tolerances,
        "Versions": _versions(),
    }
    return [(title, rows) for title, rows in groups.items() if rows]


def _tolerance(comparison: Comparison) -> str:
    tolerance = comparison.tolerance
    rounding = "" if tolerance.rounding is None else ", plus what rounding can do to each element"
    return f"rtol {tolerance.rtol:.3g}, atol {tolerance.atol:.3g}{rounding}"


@cache
def _versions() -> list[tuple[str, str]]:
    names = ("kernel-workbench", "numpy", "llvmlite", "cuda-toolkit")  # Only Linux has the last.
    packages = [(name, each.version) for name in names for each in islice(distributions(name=name), 1)]
    return [*packages, ("Python", platform.python_version()), ("system", platform.platform(terse=True))]
