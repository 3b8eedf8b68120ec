"""Makes a run whose output is the array that a test compared, and whose expected values are the test's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.joining.building import Held
from kbench.analysis.judging import judge
from kbench.backends.binding.snapshot import packed_strides
from kbench.capturing.assertions.origins import Made
from kbench.capturing.checking.judged import judged_run
from kbench.capturing.recording import Recording
from kbench.core.arguments import map_arrays
from kbench.core.comparison import Comparison, Tolerance
from kbench.core.findings import Finding
from kbench.core.job import Launch
from kbench.core.progress import reporting
from kbench.core.run import Cached, Run
from kbench.core.view import View
from kbench.oracles.reference import as_expected


def of_one_launch(
    run: Run, output: int, expected: NDArray[Any], tolerance: Tolerance, is_judged: bool
) -> tuple[Run, tuple[Finding, ...]]:
    """The launch's own run gets the expected values, so that an edit of its kernel is held to them too."""
    view, part = run.job.outputs[output], run.comparisons[output]
    if view.strides == (view.dtype.itemsize,):  # A raw pointer has no shape, but the test's array has.
        shaped = replace(view, shape=expected.shape, strides=packed_strides(expected.shape, view.dtype))
        run, view = _with_view(run, lambda each, old=view: shaped if each == old else each), shaped  # type: ignore[misc]
    values, wanted, unwritten = (each.reshape(view.shape) for each in (part.output, expected, part.unwritten))
    part = Comparison(view.name, values, as_expected(wanted), unwritten, tolerance, ran=part.ran)
    settings = replace(run.settings, rtol=tolerance.rtol, atol=tolerance.atol)
    comparisons = (*run.comparisons[:output], part, *run.comparisons[output + 1 :])
    run = replace(run, comparisons=comparisons, settings=settings, provenance=Cached())
    if not is_judged:
        return run, ()
    alone = replace(
        run, job=replace(run.job, outputs=(view,)), comparisons=(part,), findings=(), provenance=Cached()
    )
    with reporting(run.kernel.name, None) as progress:
        return run, judge(alone, (), progress).findings


def _with_view(run: Run, change: Callable[[View], View]) -> Run:
    def of_launch(launch: Launch) -> Launch:
        values = (
            replace(value, pointers={offset: change(view) for offset, view in value.pointers.items()})
            for value in launch.parameters
        )
        return replace(launch, parameters=tuple(values))

    job = replace(
        run.job,
        log=tuple(of_launch(each) if isinstance(each, Launch) else each for each in run.job.log),
        views=tuple(map(change, run.job.views)),
        outputs=tuple(map(change, run.job.outputs)),
    )
    values = (
        map_arrays(each, lambda array: replace(array, view=change(array.view)))
        for each in run.arguments.values
    )
    return replace(run, job=job, arguments=replace(run.arguments, values=tuple(values)))


def of_all_launches(
    run: Run,
    made: Made,
    values: NDArray[Any],
    expected: NDArray[Any],
    tolerance: Tolerance,
    recording: Recording,
) -> tuple[Run, tuple[Finding, ...]] | None:
    """A run of all that lies behind the array. It stands in the program in place of the last launch's own."""
    if made.view is None or made.allocation is None or made.view.shape != values.shape:
        return None
    assert run.captured is not None
    made.allocation.notice_host_writes()
    unset = made.allocation.unset_within(made.view)
    held = Held(
        replace(made.view, name="actual"), values, None if unset is None else np.asarray(unset.any(-1))
    )
    program = recording.program
    joined = judged_run(
        program, [held], [expected], name=run.kernel.name, rtol=tolerance.rtol, atol=tolerance.atol
    )
    if joined is None:
        return None
    known = {(each.kind, each.file, each.line, each.launch) for each in program.findings}
    findings = tuple(
        each for each in joined.findings if (each.kind, each.file, each.line, each.launch) not in known
    )
    captured = replace(run.captured, own=run.captured.own or run)
    return replace(joined, findings=run.findings, captured=captured), findings
