"""Patterns in what the wrong elements hold."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.patterns.places import axis_name
from kbench.core.comparison import Comparison, is_floating, widened
from kbench.core.wording import number
from kbench.oracles.precision import roundoff

SAMPLE = 2048
FEWEST = 4
FIRST_LOOK = 16
"""So many elements are enough to rule out a pattern that is costly to test."""
SHIFTS_TRIED = 1 << 11
"""About so many shifts along several axes at once are tried."""
_NEARLY_ALL = 0.9
FARTHEST_SHIFT = 1 << 17
"""Among more elements than this, some other one is likely to have the value that is looked for."""


@dataclass(frozen=True, slots=True)
class _Wrong:
    """A sample of the wrong elements."""

    comparison: Comparison
    expected: NDArray[Any]
    flat: NDArray[np.intp]
    index: tuple[NDArray[np.intp], ...]
    got: NDArray[Any]
    want: NDArray[Any]
    every: NDArray[np.bool_]
    """All the wrong elements, shaped like `comparison.checked`."""

    @property
    def subject(self) -> str:
        """For a pattern that was tested on the wrong elements alone."""
        return (
            "The output is" if np.count_nonzero(self.every) >= _NEARLY_ALL * self.every.size else "They are"
        )

    def thinned(self, count: int) -> "_Wrong":
        kept = slice(None, None, max(self.flat.size // count, 1))
        index = tuple(each[kept] for each in self.index)
        return replace(self, flat=self.flat[kept], index=index, got=self.got[kept], want=self.want[kept])

    def agree(self, values: Any, scale: Any = 1.0) -> NDArray[np.bool_]:
        """Which of them hold `values`, about as closely as a right element holds its own."""
        dtype = self.comparison.output.dtype
        if not is_floating(dtype):
            return np.asarray(self.got == values)
        # A loose tolerance would let anything look like anything.
        allowed = np.minimum(self.comparison[self.index].allowed * scale, np.abs(self.got - self.want) / 8)
        return np.asarray(np.abs(self.got - values) <= allowed + 4 * roundoff(dtype) * np.abs(self.got))


def value_pattern(
    comparison: Comparison, wrong: NDArray[np.bool_], before: NDArray[Any] | None
) -> str | None:
    """`wrong` is shaped like `comparison.checked`. `before` is what an in-place output held at first."""
    flat = np.flatnonzero(wrong) if comparison.ran is None else comparison.ran[wrong]
    if comparison.expected is None or flat.size < FEWEST or comparison.output.dtype.names:
        return None
    flat = flat[np.linspace(0, flat.size - 1, min(flat.size, SAMPLE)).astype(np.intp)]
    index = np.unravel_index(flat, comparison.output.shape)
    got, want = widened(comparison.output[index]), widened(comparison.expected[index])
    if before is not None and np.array_equal(widened(before[index]), got):
        return "They still hold the values that they had before the run."
    if (got == got[0]).all():
        return f"They are all {number(comparison.output[index][0]) if got[0] else 0}."
    sample = _Wrong(comparison, comparison.expected, flat, index, got, want, wrong)
    kinds: tuple[Callable[[_Wrong], Iterator[str]], ...] = (
        _rearranged,
        _scaled,
        _shifted,
        _offset,
        _scaled_lines,
    )
    with np.errstate(all="ignore"):
        return next((sentence for kind in kinds for sentence in kind(sample)), None)


def _rearranged(sample: _Wrong) -> Iterator[str]:
    expected, rank = sample.expected, sample.expected.ndim
    for first, second in combinations(range(rank), 2):
        swapped = expected.swapaxes(first, second)
        read_as_swapped = expected.reshape(swapped.shape).swapaxes(first, second)
        if any(sample.agree(layout.flat[sample.flat]).all() for layout in (swapped, read_as_swapped)):
            axes = "" if rank == 2 else f", in axes {first} and {second}"
            yield f"{sample.subject} a transposed copy of the reference{axes}."
    for axis in range(rank):
        if sample.agree(np.flip(expected, axis)[sample.index]).all():
            yield f"{sample.subject} the reference reversed along axis {axis}."


def _scaled(sample: _Wrong) -> Iterator[str]:
    factor = np.vdot(sample.want, sample.got) / np.vdot(sample.want, sample.want)
    if np.unique(sample.want).size > 1 and sample.agree(factor * sample.want, max(abs(factor), 1)).all():
        near_one = f"1 {'-' if factor.real < 1 else '+'} {abs(factor - 1):.2g}"
        spelled = near_one if f"{factor:.6g}" == "1" else f"{factor:.6g}"
        yield f"They are the reference times a constant factor, {spelled}."


def _offset(sample: _Wrong) -> Iterator[str]:
    offset = np.mean(sample.got - sample.want)
    if sample.agree(sample.want + offset, 2).all():
        yield f"They are the reference plus a constant offset, {offset:.6g}."


def _scaled_lines(sample: _Wrong) -> Iterator[str]:
    """What a wrong sum does to a softmax, or a wrong variance to a norm."""
    expected = sample.expected
    for axis in reversed(range(expected.ndim if expected.ndim > 1 else 0)):
        if expected.shape[axis] >= 2 * FEWEST and sample.comparison.ran is None:
            if _line_factors(sample.thinned(FIRST_LOOK), axis) is None:
                continue
            factors, others = _line_factors(sample, axis) or (np.empty(0), 0)
            if others >= FEWEST:
                low, high = factors.real.min(), factors.real.max()
                factor = f"a factor of its own, from {low:.6g} to {high:.6g}"
                yield f"{_lines_are(sample, axis)} the reference times {factor}."


def _lines_are(sample: _Wrong, axis: int) -> str:
    """The start of a sentence about the lines that have wrong elements."""
    line, along = (axis_name(1 - axis, 2), "") if sample.every.ndim == 2 else ("line", f" along axis {axis}")
    is_hit = sample.every.any(axis)
    hit, lines = int(np.count_nonzero(is_hit)), is_hit.size
    which = f"each {line}{along}" if hit == lines else f"each of {hit:,} of the {lines:,} {line}s{along}"
    # No factor changes a zero, such as those that a causal mask leaves.
    wrong = np.count_nonzero(sample.every)
    if wrong < _NEARLY_ALL * hit * sample.every.shape[axis]:
        in_hit_lines = np.moveaxis(sample.expected, axis, -1)[is_hit]
        if wrong < _NEARLY_ALL * np.count_nonzero(in_hit_lines):
            return f"The wrong part of {which} is"
    return f"{which.capitalize()} is"


def _line_factors(sample: _Wrong, axis: int) -> tuple[NDArray[Any], int] | None:
    """The factor of the largest element in each one's line, if they all have it, and how many are others."""
    lines = np.moveaxis(sample.expected, axis, -1)
    owners = list(zip(*sample.index[:axis], *sample.index[axis + 1 :], strict=True))
    largest = {owner: np.abs(widened(lines[owner])).argmax() for owner in set(owners)}
    places = np.array([largest[owner] for owner in owners])
    anchor = (*sample.index[:axis], places, *sample.index[axis + 1 :])
    factors = widened(sample.comparison.output[anchor]) / sample.expected[anchor]
    if not sample.agree(factors * sample.want, 2 * np.maximum(abs(factors), 1)).all():
        return None
    return factors, int(np.count_nonzero(places != sample.index[axis]))


def _shifted(sample: _Wrong) -> Iterator[str]:
    expected = sample.expected
    for axis in reversed(range(expected.ndim)):
        for shift in _likely_shifts(sample, expected, sample.index, axis):
            yield f"They are a copy of the reference shifted by {shift:+d} along axis {axis}."
    if expected.ndim > 1:
        for shift in _likely_shifts(sample, expected.reshape(-1), (sample.flat,), 0):
            steps = _listed(_nearest_steps(shift, expected.shape))
            yield f"They are a copy of the reference shifted by {shift:+d} in memory, which is {steps}."
        if shifts := _shift_along_several_axes(sample):
            yield f"They are a copy of the reference shifted by {_listed(shifts)}."


def _listed(shifts: list[int]) -> str:
    return " and ".join(f"{shift:+d} along axis {axis}" for axis, shift in enumerate(shifts) if shift)


def _nearest_steps(shift: int, shape: tuple[int, ...]) -> list[int]:
    steps = []
    for axis in range(len(shape)):
        stride = math.prod(shape[axis + 1 :])
        steps.append(round(shift / stride))
        shift -= steps[-1] * stride
    return steps


def _shift_along_several_axes(sample: _Wrong) -> list[int] | None:
    """Try every small shift on a few wrong values, and the one that fits best on all the others."""
    expected, probes = sample.expected, sample.thinned(FIRST_LOOK)
    shape = np.array(expected.shape)[:, np.newaxis]
    reach = np.minimum(shape - 1, int(SHIFTS_TRIED ** (1 / max(int(np.count_nonzero(shape > 1)), 1))) // 2)
    tried = np.indices(2 * reach[:, 0] + 1).reshape(expected.ndim, -1) - reach
    errors = [
        np.abs(widened(expected[tuple((place[:, np.newaxis] - tried) % shape)]) - got)
        for place, got in zip(np.transpose(probes.index), probes.got, strict=True)
    ]
    # Some probes lie on the edge, where the shift has brought in other values.
    shifts = tried[:, np.median(np.fmin(errors, np.inf), 0).argmin(), np.newaxis]
    source = np.array(sample.index) - shifts
    inside = ((source >= 0) & (source < shape)).all(0)
    return (
        shifts[:, 0].tolist()
        if shifts.any() and _is_copy(sample, expected[tuple(source % shape)], inside)
        else None
    )


def _is_copy(sample: _Wrong, moved: NDArray[Any], inside: NDArray[np.bool_]) -> bool:
    """Whether the wrong elements whose source lies `inside` the output hold the `moved` values."""
    # With few distinct values, such as flags, a neighbour agrees by chance.
    is_varied = np.unique(moved[inside]).size >= FEWEST
    return bool(is_varied and 2 * inside.sum() >= inside.size and sample.agree(moved)[inside].all())


def _likely_shifts(
    sample: _Wrong, expected: NDArray[Any], index: tuple[NDArray[np.intp], ...], axis: int
) -> Iterator[int]:
    """Look up a few wrong values in the reference, and try the distance to them on all the others."""
    extent, candidates = expected.shape[axis], {1, -1}
    for probe in (sample.flat.size * quarter // 4 for quarter in (1, 2, 3)):
        line = expected[tuple(slice(None) if each == axis else at[probe] for each, at in enumerate(index))]
        place = int(index[axis][probe])
        start = max(place - FARTHEST_SHIFT, 0)
        distances = np.abs(line[start : place + FARTHEST_SHIFT] - sample.got[probe])
        candidates.add(place - start - int(np.fmin(distances, np.inf).argmin()))
    for shift in sorted(candidates - {0}, key=abs):
        source = index[axis] - shift
        inside = (source >= 0) & (source < extent)
        moved = expected[(*index[:axis], source % extent, *index[axis + 1 :])]
        if _is_copy(sample, moved, inside):
            yield shift
