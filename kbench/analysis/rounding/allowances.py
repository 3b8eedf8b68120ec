"""How far elements that were redone may lie from the reference. See docs/reference/comparison.md."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kbench.core.comparison import Comparison, Floats, is_floating
from kbench.oracles.precision import FLOAT32, roundoff
from kbench.oracles.tolerance import DEVIATIONS, ROUNDINGS
from kbench.replay.history.rounding.redoing import Redone

_RESPONSES = 40
"""The response is the mean of a few random probes, and can come out far too small by chance."""
_FLOAT64 = 2.0**-53
MOST_KEPT = 2.0**-10
_SHORT_FORMULA = 64
_UNSTABLE = 30
_OVERESTIMATE = 1000
_LEAST_CANCELLING_SHARE = 0.25
"""Now and then, two unrelated values pass the test for a needless cancellation by chance."""


@dataclass(frozen=True, slots=True)
class Standard:
    """What holds for all the elements of one output."""

    working: float
    """The unit roundoff that the kernel is expected to compute in."""
    output: float
    """That of the output's dtype, or 0 for integers."""
    reference: float
    """That of the dtype in which the expected values came, or 0 for float64."""
    is_reference_rough: bool
    """Whether the reference may have been computed no more precisely than the kernel."""

    @classmethod
    def of(cls, comparison: Comparison, working: float) -> "Standard":
        assert comparison.expected is not None
        dtype, some = comparison.output.dtype, comparison.expected.flat[:4096].real
        with np.errstate(over="ignore"):
            is_rough = working < FLOAT32 or np.array_equal(some.astype(np.float32), some, equal_nan=True)
        return cls(
            working, roundoff(dtype) if is_floating(dtype) else 0.0, comparison.expected_roundoff, is_rough
        )


@dataclass(frozen=True, slots=True, eq=False)
class Allowances:
    allowed: Floats
    """The error that each element may have besides the bound from its types."""
    rounding: Floats
    """What it would be allowed if its formula were the reference's."""
    differs: NDArray[np.bool_]
    """Without rounding, its steps give another value than the reference's."""
    agrees: NDArray[np.bool_]
    """They give that value, or one that a reference which rounds as the kernel does might have."""
    sums_narrowly: NDArray[np.bool_]
    cancels: NDArray[np.bool_]
    vanishes: NDArray[np.bool_]
    """Its steps cancel to 0, as a sum of centred values does, so all that is left of it is rounding."""


@np.errstate(all="ignore")
def allowances(redone: Redone, expected: Floats, scale: Floats, standard: Standard) -> Allowances:
    """`scale` is the size of each element or of those around it, whichever is greater."""
    size, gap = np.abs(expected), np.abs(redone.exact - expected)
    bounds = _bounds(redone, size, scale, standard)
    unknowable = _unknowable(redone, bounds, size, scale, standard)
    of_reference = unknowable + bounds.wide * standard.is_reference_rough
    rounding = unknowable + _warranted(redone, bounds, size, standard)
    # If the formula is another, its error must not pass for rounding.
    of_rounding_reference = of_reference + bounds.narrow
    allowed = np.where(gap <= of_rounding_reference, rounding, np.minimum(rounding, of_rounding_reference))
    return Allowances(
        allowed=np.nan_to_num(allowed, posinf=0.0),
        rounding=np.nan_to_num(rounding, posinf=0.0),
        differs=gap > of_reference,
        agrees=gap <= of_rounding_reference + bounds.excess,
        sums_narrowly=bounds.sums_narrowly & ~bounds.cancels,
        cancels=bounds.cancels,
        vanishes=bounds.residue > 0,
    )


@dataclass(frozen=True, slots=True, eq=False)
class _Bounds:
    """What each kind of rounding can do to the elements."""

    wide: Floats
    """Rounding to the type that the kernel is expected to compute in."""
    narrow: Floats
    excess: Floats
    """Narrow rounding that the types of the arrays do not warrant."""
    response: Floats
    """Moving each input and each inexact constant by a roundoff."""
    residue: Floats
    """Where the steps cancel to 0, what float64 may leave of that, in the reference too. Elsewhere 0."""
    sums_narrowly: NDArray[np.bool_]
    cancels: NDArray[np.bool_]


def _bounds(r: Redone, size: Floats, scale: Floats, standard: Standard) -> _Bounds:
    actual, is_narrow = np.abs(r.recorded - r.exact), standard.output > FLOAT32
    if standard.working < FLOAT32:
        wide, narrow = r.double, np.zeros_like(size)
        excess = np.hypot.reduce([r.single, r.narrow, r.narrow_sum, r.long_narrow_sum])
    else:
        wide, narrow = np.hypot(r.double, r.single), np.hypot(r.narrow, r.narrow_sum * is_narrow)
        excess = np.hypot(r.long_narrow_sum, r.narrow_sum * (not is_narrow))
    total = np.hypot.reduce([wide, narrow, excess])

    # A cancellation may be spread over a long sum. Then the error is far beyond what changing every input by
    # one roundoff for each step would do, which is the most that a stable formula loses.
    response, lost = r.response * (standard.working / FLOAT32), np.minimum(actual, DEVIATIONS * wide)
    is_unstable = lost > np.maximum(_UNSTABLE * r.roundings * response, standard.working**0.4 * scale)
    is_long_sum = (r.roundings > _UNSTABLE) & (response > 0) & (size > response)
    cancels = (r.cancelled > total * 0.7) | (is_unstable & is_long_sum)

    # Values that are 0 by their formula have no digits to lose. They show in that float64 leaves as little
    # of them, and of their neighbours, as its precision would of the kernel's error.
    residue = ROUNDINGS * _FLOAT64 / FLOAT32 * np.maximum(actual, np.median(actual))
    vanishes = cancels & (np.maximum(np.abs(r.exact), scale) < residue)
    cancels &= ~vanishes

    # The estimate takes all errors for independent. In a recurrence they are not, and it grows too fast.
    usual = np.maximum(actual, np.median(actual / scale) * scale) + standard.working * size
    deviations = DEVIATIONS * np.where(total > _OVERESTIMATE * usual, 8 * usual / total, 1.0)
    return _Bounds(
        wide=deviations * wide + 2 * r.truncated,
        narrow=np.minimum(deviations * narrow, r.narrow_bound),
        excess=deviations * excess,
        response=response,
        residue=np.where(vanishes, residue, 0.0),
        sums_narrowly=excess > total / 4,
        cancels=cancels & (np.mean(cancels) >= _LEAST_CANCELLING_SHARE),
    )


def _unknowable(r: Redone, bounds: _Bounds, size: Floats, scale: Floats, standard: Standard) -> Floats:
    """How far the steps of a right kernel may miss the reference even without their rounding."""
    # Optimised code has the polynomials of functions such as `erff` inlined, and they are no more exact than
    # their rounding.
    slight = ROUNDINGS * standard.working * scale
    approximated = np.where(r.roundings <= _SHORT_FORMULA, bounds.wide, np.minimum(bounds.wide, slight))
    return np.asarray(
        approximated * ~bounds.cancels
        + ROUNDINGS * standard.working * size
        + ROUNDINGS * _FLOAT64 * scale  # A reference can cancel too, as `1 + tanh(x)` does.
        + _RESPONSES * bounds.response
        + 2 * bounds.residue
        + DEVIATIONS * np.minimum(r.kept, MOST_KEPT) * scale
        + 2 * standard.reference * (scale if standard.reference > FLOAT32 else size)
    )


def _warranted(r: Redone, bounds: _Bounds, size: Floats, standard: Standard) -> Floats:
    """The rounding that the types of the kernel's arrays warrant."""
    # A long sum of like terms drifts further than independent errors would. Losing most digits is no drift,
    # but a value that lies below its own noise has no digits to lose.
    room = np.where(size < bounds.wide, np.sqrt(r.roundings) * bounds.wide, 8 * standard.working**0.5 * size)
    drift = np.minimum(np.abs(r.recorded - r.exact), 2 * (bounds.wide + bounds.narrow) + room)
    of_storing = np.minimum(bounds.narrow, DEVIATIONS * r.narrow) * (standard.output > FLOAT32)
    return np.select(
        [bounds.cancels, bounds.sums_narrowly, bounds.residue > 0],
        [0.0, bounds.wide + of_storing, np.abs(r.recorded - r.exact) + bounds.wide],
        np.maximum(bounds.wide + bounds.narrow, drift + bounds.wide / 2),
    )
