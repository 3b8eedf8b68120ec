"""The range of a quantity over a whole array, with its histogram, for a map's colours and legend."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.comparison import Comparison, Status, members, widened
from kbench.core.errors import Error
from kbench.core.pieces import regions
from kbench.ui.inspecting.arrays import ERRORS, WORST_FINITE, ShownArray
from kbench.ui.protocol.answers import ColourScale

BINS = 48
DECADES = 12
LOWEST_RATIO = 1e-4
HUGE = 1e300
PIECE = 1 << 16


@np.errstate(all="ignore")
def field_of(part: Comparison, field: str) -> NDArray[Any]:
    """Any field but the ratio. A complex value shows its real part, and a struct its first member."""
    if field == "value":
        return np.where(part.unwritten, np.nan, widened(next(members(part.output))).real)
    return widened(getattr(part, "expected" if field == "reference" else field)).real


def scale_of(array: ShownArray, field: str) -> ColourScale:
    if field not in array.fields:
        raise Error(
            f"The heatmap of {array.comparison.name} can show {', '.join(array.fields)}, but not {field!r}."
        )
    with np.errstate(all="ignore"):
        if field == "ratio":
            return _ratio_scale(array)
        if field not in ERRORS:
            return _value_scale(array, field)
        checked = array.comparison.checked
        values = np.empty(checked.output.shape)
        for region in regions(values.shape):
            values[region] = field_of(checked[region], field)
        finite = np.isfinite(values)
        erring = finite & (values > 0)
        tolerance = _span(
            values / array.badness, erring & (array.badness > 0) & (array.badness < WORST_FINITE)
        )
        ends = np.log10(np.clip([*(_span(values, erring) or (1.0,)), *(tolerance or ())], 1 / HUGE, HUGE))
        top = np.floor(ends.max()) + 1
        bottom = max(np.floor(ends.min()), top - DECADES)
        counts = _histogram(np.log10(values[finite]), bottom, top)
        return ColourScale(field, float(10**bottom), float(10**top), True, counts, tolerance, array.counts)


def _value_scale(array: ShownArray, field: str) -> ColourScale:
    """Works through the array in pieces, since an input can be gigabytes even where few blocks ran."""

    def finite_pieces() -> Iterator[NDArray[np.float64]]:
        checked = array.comparison.checked
        for region in regions(checked.output.shape, PIECE):
            values = field_of(checked[region], field)
            yield values[np.isfinite(values)]

    ends = [end for piece in finite_pieces() if piece.size for end in (piece.min(), piece.max())] or [
        0.0,
        1.0,
    ]
    low, high = np.clip([min(ends), max(ends)], -HUGE, HUGE).tolist()
    if high - low <= (margin := 1e-12 * abs(high)):
        low, high = low - (margin * 5e11 or 1), high + (margin * 5e11 or 1)
    counts = np.sum([_histogram(piece, low, high) for piece in finite_pieces()], axis=0).tolist()
    return ColourScale(field, low, high, False, counts, None, array.counts)


def _ratio_scale(array: ShownArray) -> ColourScale:
    ratios = np.log10(array.badness[array.comparison.checked.status <= Status.MISMATCH.value])
    # The tolerance falls on the edge of a bin, so that no bar mixes right elements with wrong ones.
    bottom = np.log10(LOWEST_RATIO)
    top = next((decades for decades in (2, 4) if ratios.max(initial=0) <= decades), 8)
    return ColourScale(
        "ratio", LOWEST_RATIO, 10.0**top, True, _histogram(ratios, bottom, top), (1.0, 1.0), array.counts
    )


def _span(values: NDArray[Any], chosen: NDArray[np.bool_]) -> tuple[float, float] | None:
    if not chosen.any():
        return None
    return float(values.min(where=chosen, initial=HUGE)), float(values.max(where=chosen, initial=-HUGE))


def _histogram(values: NDArray[Any], low: float, high: float) -> list[int]:
    """Bins include their upper edge, as the tolerance does. Values beyond the ends go in the end bins."""
    bins = np.clip(np.ceil((values - low) / (high - low) * BINS) - 1, 0, BINS - 1).astype(np.uint8)
    return [int(count) for count in np.bincount(bins, minlength=BINS)]
