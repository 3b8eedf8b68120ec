"""What the estimate of rounding says about the one element that is being explained."""

from dataclasses import dataclass

import numpy as np

from kbench.analysis.rounding.allowances import Standard, allowances
from kbench.core.comparison import Comparison, is_floating, widened
from kbench.replay.history.history import History
from kbench.replay.history.rounding.recomputing import Recomputation
from kbench.replay.history.rounding.redoing import redone_at

_HELPS = 4
"""More precision helps if it makes the error this many times smaller."""


@dataclass(frozen=True, slots=True)
class Weighed:
    is_near_enough: bool
    """Its exact value misses the reference's only as a reference would that rounds some steps on purpose."""
    node: int
    """A step on the line whose narrow rounding or cancellation outweighs all other rounding, or 0."""
    warrant: str
    """A sentence on whether its types warrant the error."""


def weigh_element(
    history: History, again: Recomputation, element: Comparison, working: float
) -> Weighed | None:
    """None unless it is one finite real number."""
    assert element.expected is not None
    dtype, (value, expected) = (
        element.output.dtype,
        (widened(a).reshape(1) for a in (element.output, element.expected)),
    )
    is_real = is_floating(dtype) and value.dtype == expected.dtype == np.float64
    if not is_real or len(history.roots) != 1 or not np.isfinite(value - expected).all():
        return None
    redone = redone_at(history, again, np.array(history.roots), value, dtype)
    standard = Standard.of(element, working)
    scale = np.maximum(np.abs(expected), np.finfo(float).tiny)
    found = allowances(redone, expected, scale, standard)
    error, gap = abs(value - expected)[0], abs(redone.exact - expected)[0]
    is_unwarranted = found.sums_narrowly[0] or found.cancels[0]
    is_narrow = redone.narrow[0] > _HELPS * np.hypot(redone.single, redone.double)[0]
    site = again.estimates["blamed_site"][history.sources[history.roots[0]]]
    steps = np.flatnonzero(history.nodes["site"] == site) if redone.blamed[0] else np.zeros(0, np.intp)
    node = (
        int(steps[again.estimates["error"][steps].argmax()])
        if steps.size and (is_narrow or is_unwarranted)
        else 0
    )
    if error <= found.rounding[0] + 2 * standard.output * scale[0]:
        warrant = (
            "The kernel's types warrant an error of this size, so only wider types can meet the tolerance."
        )
    else:
        warrant = "That is more than the types of the kernel's arrays warrant."
    return Weighed(bool(found.agrees[0] and (found.sums_narrowly[0] or _HELPS * gap < error)), node, warrant)
