"""Compare a job's outputs with the values that are expected of them."""

from collections.abc import Sequence
from dataclasses import replace

from kbench.core.arguments import Arguments
from kbench.core.comparison import Comparison, Tolerance
from kbench.core.job import Execution, Job, Progress
from kbench.core.run import Settings
from kbench.execution.precision import precision_of
from kbench.execution.reference import expected_values, fit_to_outputs
from kbench.execution.rounding import Experiment
from kbench.execution.tolerance import allow_for_rounding, base_tolerance, overridden, unmeasured_tolerance


def compare_outputs(
    job: Job,
    arguments: Arguments,
    settings: Settings,
    execution: Execution,
    earlier: Sequence[Comparison],
    progress: Progress,
) -> tuple[Comparison, ...]:
    """`earlier`, unless it is empty, is of a run with the same arguments and reference."""
    for output in execution.outputs:
        output.flags.writeable = False
    bare = [
        Comparison(view.name, output, None, unwritten)
        for view, output, unwritten in zip(job.outputs, execution.outputs, execution.unwritten, strict=True)
    ]
    if earlier and earlier[0].expected is not None:
        expected = fit_to_outputs(tuple(part.expected for part in earlier), job.outputs)
    elif settings.reference is not None:
        expected = expected_values(settings.reference, arguments, job.outputs)
    else:
        return tuple(bare)
    precision = precision_of(job)

    def default(output: int) -> Tolerance:
        facts = (job.outputs[output].dtype, expected[output], arguments, precision)
        if settings.reference is not None:
            return base_tolerance(*facts)
        rounding = earlier[output].tolerance.rounding
        return (
            unmeasured_tolerance(*facts)
            if rounding is None
            else replace(base_tolerance(*facts), rounding=rounding)
        )

    comparisons = tuple(
        replace(part, expected=expected[output], tolerance=overridden(default(output), settings))
        for output, part in enumerate(bare)
    )
    experiment = rounding_experiment(job, arguments, settings, comparisons)
    return allow_for_rounding(comparisons, experiment, progress) if experiment else comparisons


def rounding_experiment(
    job: Job, arguments: Arguments, settings: Settings, comparisons: Sequence[Comparison]
) -> Experiment | None:
    """None where the user has set atol, which measured rounding is the default for."""
    expected = tuple(part.expected for part in comparisons if part.expected is not None)
    if settings.reference is None or settings.atol is not None or not expected:
        return None
    return Experiment(settings.reference, arguments, job.outputs, expected, precision_of(job))
