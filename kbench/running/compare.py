"""Compare two runs with each other, where there is no reference."""

from dataclasses import replace
from functools import reduce

import numpy as np

from kbench.analysis.judging import judge
from kbench.core.comparison import Comparison, Tolerance
from kbench.core.errors import Error
from kbench.core.findings import COMPARISON_KINDS, Finding
from kbench.core.run import Run, require_run
from kbench.oracles.precision import precision_of
from kbench.oracles.reference import fit_to_outputs
from kbench.oracles.tolerance import guessed_tolerance, overridden
from kbench.running.runs import NOT_COMPARED, check_settings


def compare(run: Run, other: Run, *, rtol: float | None = None, atol: float | None = None) -> Run:
    """`run`, with the outputs of `other` as its expected values. The backends and kernels may differ."""
    require_run(run, "compare")
    require_run(other, "compare")
    ours, theirs = (
        [f"{output.dtype}{list(output.shape)}" for output in each.outputs] for each in (run, other)
    )
    if [output.shape for output in run.outputs] != [output.shape for output in other.outputs]:
        raise Error(
            f"The runs have different outputs, {ours} and {theirs}. Compare runs with the same shapes."
        )
    settings = replace(run.settings, reference=None, rtol=rtol, atol=atol)
    check_settings(settings)
    comparisons = []
    for mine, yours, expected in zip(
        run.comparisons, other.comparisons, fit_to_outputs(other.outputs, run.job.outputs), strict=True
    ):
        first, second = (
            guessed_tolerance(part.output.dtype, expected, each.arguments, precision_of(each.job))
            for part, each in ((mine, run), (yours, other))
        )
        tolerance = overridden(_together(first, second), settings)
        samples = [part.ran for part in (mine, yours) if part.ran is not None]
        ran = reduce(np.intersect1d, samples) if samples else None
        comparisons.append(Comparison(mine.name, mine.output, expected, mine.unwritten, tolerance, ran=ran))
    findings = [*_faults(run), *(_of_other(finding, other) for finding in _faults(other, "unwritten"))]
    unchecked = [sentence for sentence in run.unchecked if sentence != NOT_COMPARED]
    if other.settings.blocks is not None:
        unchecked.append("the elements of the blocks that the other run left out, which count as not run.")
    unchecked.append(
        f"which of the two runs is right. The expected values are those of {other.kernel.name} on "
        f"{other.device}."
    )
    raw = replace(
        run,
        settings=settings,
        comparisons=tuple(comparisons),
        findings=tuple(findings),
        hints=run.kernel.hints,
        unchecked=tuple(unchecked),
    )
    is_lost = bool(_faults(run))
    damaged = [
        np.where(mine.unwritten, is_lost, yours.unwritten)
        for mine, yours in zip(run.comparisons, other.comparisons, strict=True)
    ]
    return judge(raw, damaged, lambda share: None)


def _together(first: Tolerance, second: Tolerance) -> Tolerance:
    """Either run may be off by its own tolerance."""
    members = tuple(map(_together, first.members, second.members))
    return Tolerance(first.rtol + second.rtol, first.atol + second.atol, members=members)


def _faults(run: Run, *also: str) -> list[Finding]:
    """The findings that hold whatever the expected values are."""
    return [
        finding for finding in run.findings if finding.kind not in COMPARISON_KINDS or finding.kind in also
    ]


def _of_other(finding: Finding, other: Run) -> Finding:
    place = f", at {finding.file}:{finding.line}" if finding.line else ""
    return Finding(
        finding.kind, f"in the other run, on {other.device}{place}: {finding.message}", count=finding.count
    )
