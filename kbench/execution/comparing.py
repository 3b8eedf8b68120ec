"""Compare a job's outputs with the values that are expected of them."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from kbench.core.arguments import Arguments
from kbench.core.comparison import Comparison, Tolerance
from kbench.core.job import Execution, Job, Progress
from kbench.core.run import Settings
from kbench.execution.precision import precision_of
from kbench.execution.rounding import Experiment
from kbench.execution.tolerance import allow_for_rounding, base_tolerance, overridden


def compare_outputs(
    job: Job,
    arguments: Arguments,
    settings: Settings,
    execution: Execution,
    expected: Sequence[NDArray[Any] | None],
    progress: Progress,
) -> tuple[Comparison, ...]:
    precision = precision_of(job)
    comparisons = []
    for view, output, unwritten, wanted in zip(
        job.outputs, execution.outputs, execution.unwritten, expected, strict=True
    ):
        output.flags.writeable = False
        tolerance = Tolerance()
        if wanted is not None:
            tolerance = overridden(base_tolerance(view.dtype, wanted, arguments, precision), settings)
        comparisons.append(Comparison(view.name, output, wanted, unwritten, tolerance))
    experiment = rounding_experiment(job, arguments, settings, comparisons)
    if experiment is None:
        return tuple(comparisons)
    return allow_for_rounding(comparisons, experiment, progress)


def rounding_experiment(
    job: Job, arguments: Arguments, settings: Settings, comparisons: Sequence[Comparison]
) -> Experiment | None:
    """None where the user has set atol, which measured rounding is the default for."""
    expected = tuple(part.expected for part in comparisons if part.expected is not None)
    if settings.reference is None or settings.atol is not None or not expected:
        return None
    return Experiment(settings.reference, arguments, job.outputs, expected, precision_of(job))
