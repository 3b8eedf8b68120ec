"""The allowance for the rounding of library ops, whose steps cannot be redone.

See docs/how-to/checking.md.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kbench.analysis.joining.building import Held
from kbench.analysis.joining.events import Event, behind
from kbench.analysis.rounding.examining import typical_sizes
from kbench.core.comparison import Comparison, Floats, Status, is_floating, widened
from kbench.core.run import Run
from kbench.oracles.precision import FLOAT32, precision_of, roundoff
from kbench.oracles.tolerance import DEVIATIONS, ROUNDINGS

Sensitivity = Callable[[int], Floats | None]
"""For an output, how far the reference moves for each unit of random relative error in its inputs."""

_NARROW_ROUNDINGS = 8
"""Six deviations of about as many roundings, in unit roundoffs of the mean size."""
_MOST_NAMED = 3


def with_guesses(
    run: Run,
    followed: frozenset[Event],
    events: Sequence[Event],
    arrays: Sequence[Held],
    sensitivity: Sensitivity | None,
) -> tuple[Run, set[int]]:
    """Also gives the outputs that some op has rounded on the way. Only those in doubt get an allowance."""
    comparisons, unchecked, inexact = list(run.comparisons), list(run.unchecked), set()
    for output, (array, part) in enumerate(zip(arrays, run.comparisons, strict=True)):
        earlier = behind(events, [array.view.buffer])
        rounding = [event for event in earlier if event not in followed and _may_round(event)]
        if not rounding or part.expected is None or run.settings.atol is not None:
            continue
        inexact.add(output)
        if not is_floating(part.output.dtype) or not part.counts[Status.MISMATCH]:
            continue
        share = _share(run, earlier, rounding)
        guessed = _allowing(part, share, part.expected)
        if guessed.counts[Status.MISMATCH] and sensitivity and (moves := sensitivity(output)) is not None:
            guessed = _allowing(part, share, np.maximum(np.abs(part.expected), moves))
        comparisons[output] = guessed
        names = list(
            dict.fromkeys(f"{each.name} at {each.origin}" if each.origin else each.name for each in rounding)
        )
        listed = ", ".join(names[-_MOST_NAMED:]) + f" and {len(names) - _MOST_NAMED} more" * (
            len(names) > _MOST_NAMED
        )
        unchecked.append(
            f"whether the small errors of {part.name} are rounding, since the steps of {listed} cannot be "
            f"redone. Its tolerance is a guess, of {share:.1g} times the size of its values: pass rtol and "
            "atol to set it."
        )
    return replace(run, comparisons=tuple(comparisons), unchecked=tuple(unchecked)), inexact


def _may_round(event: Event) -> bool:
    """A fill or a copy does not, and neither does an op on integers."""
    if event.operation and event.operation.is_copy and event.writes[0].dtype == event.reads[0].dtype:
        return False
    return all(any(is_floating(view.dtype) for view in views) for views in (event.writes, event.reads))


def _share(run: Run, earlier: Sequence[Event], rounding: Sequence[Event]) -> float:
    """The error to allow, as a share of a value's size, from the narrowest type and the longest sum."""
    precision = precision_of(run.job)
    types = [roundoff(view.dtype) for event in earlier for view in event.writes if is_floating(view.dtype)]
    narrowest = max(precision.work, *types)
    terms = max(
        max(*view.shape, math.prod(view.shape) / max(math.prod(event.writes[0].shape), 1), 1)
        for event in rounding
        for view in event.reads
    )
    wide = min(narrowest, FLOAT32) * (ROUNDINGS + DEVIATIONS / 2 * math.sqrt(terms))
    return wide + _NARROW_ROUNDINGS * narrowest * (narrowest > FLOAT32)


def _allowing(part: Comparison, share: float, sizes: Floats) -> Comparison:
    sizes = np.nan_to_num(np.abs(widened(sizes)), posinf=0.0)
    allowance = np.asarray(share * np.maximum(sizes, typical_sizes(sizes)))
    return replace(part, tolerance=replace(part.tolerance, rounding=allowance))
