"""The tolerances that follow from types and shapes. docs/reference/comparison.md gives the reasons."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arguments import Arguments
from kbench.core.comparison import (
    Comparison,
    Floats,
    Tolerance,
    float_info,
    is_floating,
    members,
    widened,
)
from kbench.core.findings import Hint
from kbench.core.pieces import regions
from kbench.core.run import Settings
from kbench.oracles.precision import Precision, roundoff

ROUNDINGS = 32
"""What a short formula of library functions may lose, in unit roundoffs."""
DEVIATIONS = 6
SAMPLE = 4096


def typed_tolerance(dtype: np.dtype[Any], accumulate: float) -> Tolerance:
    """An element this close passes at once. Any other is judged by its steps: see `analysis.rounding`."""
    if not is_floating(dtype):
        return Tolerance()
    info = float_info(dtype)
    # Near the bottom of float32's range, intermediate results underflow or are flushed to zero.
    wide = info if info.bits >= 32 else float_info(np.dtype(np.float32))
    atol = max(float(info.smallest_subnormal), float(wide.smallest_normal / wide.eps))
    return Tolerance(roundoff(dtype) * (2 if dtype.itemsize == 2 else 1) + ROUNDINGS * accumulate, atol)


def formula_tolerance(
    dtype: np.dtype[Any], expected: NDArray[Any], arguments: Arguments, precision: Precision
) -> Tolerance:
    """For a short formula in the kernel's narrowest arithmetic, where sums are allowed for in another way."""
    if not is_floating(dtype):
        return Tolerance()
    typed = typed_tolerance(dtype, precision.accumulate)
    rtol = typed.rtol + 2 * (precision.work - precision.accumulate)
    is_reduction = any(math.prod(array.view.shape) >= 4 * expected.size for array in arguments.arrays())
    cancelling = 0.0 if is_reduction else (rtol - roundoff(dtype)) * typical_magnitude(expected)
    return Tolerance(rtol, typed.atol + cancelling)


def guessed_tolerance(
    dtype: np.dtype[Any], expected: NDArray[Any], arguments: Arguments, precision: Precision
) -> Tolerance:
    """Where no steps can be redone, each element is taken for a typical sum of the longest length."""
    if dtype.names:
        pairs = zip(members(np.empty(0, dtype)), members(expected), strict=True)
        return Tolerance(
            members=tuple(guessed_tolerance(got.dtype, wanted, arguments, precision) for got, wanted in pairs)
        )
    if not is_floating(dtype):
        return Tolerance()
    base = formula_tolerance(dtype, expected, arguments, precision)
    summing = math.sqrt(_longest_sum(arguments, expected.size)) * precision.accumulate
    cancelling = DEVIATIONS / 2 * summing + ROUNDINGS * precision.accumulate + 2 * precision.work
    return Tolerance(base.rtol + summing, base.atol + cancelling * typical_magnitude(expected))


def _longest_sum(arguments: Arguments, results: int) -> float:
    """A guess from the shapes: a whole axis, or all of an input shared out among the results."""
    shapes = [array.view.shape for array in arguments.arrays() if array.role != "out"]
    return max((max(*shape, 1, math.prod(shape) / max(results, 1)) for shape in shapes), default=1)


def overridden(default: Tolerance, settings: Settings) -> Tolerance:
    return Tolerance(
        default.rtol if settings.rtol is None else float(settings.rtol),
        default.atol if settings.atol is None else float(settings.atol),
        default.rounding if settings.atol is None else None,
        tuple(overridden(member, settings) for member in default.members),
    )


def scattered(size: int, count: int) -> NDArray[np.intp]:
    """Flat positions from all over an array, which no stride lines up with."""
    turns = np.arange(count) * (5**0.5 - 1) / 2
    return np.asarray((turns - np.floor(turns)) * size, np.intp)


def sampled_magnitudes(array: NDArray[Any]) -> Floats:
    if array.size > SAMPLE:
        array = array.flat[scattered(array.size, SAMPLE)]
    return np.asarray(np.abs(widened(array))).ravel()


def typical_magnitude(expected: NDArray[Any]) -> float:
    magnitudes = np.concatenate([sampled_magnitudes(member) for member in members(expected)])
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.median(magnitudes)) if magnitudes.size else 0.0


def looseness(comparison: Comparison, settings: Settings) -> Hint | None:
    """A warning for a tolerance under which most elements could be off by half their value."""
    if comparison.expected is None or comparison.output.dtype.names:
        return None
    tolerance, size = comparison.tolerance, comparison.checked.output.size
    if tolerance.rounding is None and tolerance.rtol < 0.1 and tolerance.atol < _typical(comparison) / 10:
        return None
    whole, comparison = comparison, comparison.checked
    if size > 4 * SAMPLE:
        loose, counted = _count_loose(
            comparison[np.unravel_index(scattered(size, SAMPLE), comparison.output.shape)]
        )
        if counted > SAMPLE / 8 and 8 * loose < counted:
            return None
    loose, counted = _count_loose(comparison)
    if 2 * loose <= counted:
        return None
    effect = f"{loose:,} of the {size:,} elements of {comparison.name} could be off by half and still pass"
    given = [
        f"{name}={value:g}" for name in ("rtol", "atol") if (value := getattr(settings, name)) is not None
    ]
    if not given or (settings.atol is None and tolerance.rtol < 0.5):
        return Hint(
            f"These inputs say little about the kernel: rounding alone is so large that {effect}. "
            "Try inputs that cancel less."
        )
    return Hint(
        f"The tolerance {', '.join(given)} is too loose for values of about {_typical(whole):.2g}: "
        f"{effect}. Leave out rtol and atol to get one that follows the data."
    )


def _count_loose(comparison: Comparison) -> tuple[int, int]:
    """How many elements could be off by half their value, and of how many that could be said at all."""
    assert comparison.expected is not None
    loose = counted = 0
    for region in regions(comparison.output.shape):
        allowed, magnitude = comparison[region].allowed, np.abs(widened(comparison.expected[region]))
        counts = np.isfinite(magnitude + allowed) & (magnitude > _smallest(comparison.output.dtype))
        counted += int(np.count_nonzero(counts))
        loose += int(np.count_nonzero(counts & (allowed >= magnitude / 2)))
    return loose, counted


def _typical(comparison: Comparison) -> float:
    assert comparison.expected is not None
    return typical_magnitude(comparison.expected)


def _smallest(dtype: np.dtype[Any]) -> float:
    """Below this, zero is a fair answer."""
    return max(float(float_info(dtype).smallest_normal), 1e-30) if is_floating(dtype) else 0.0
