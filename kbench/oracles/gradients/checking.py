"""Checks a gradient against finite differences: per element, or along a few directions if it is large."""

import math
from collections.abc import Callable, Iterable
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.comparison import Floats, float_info, is_floating
from kbench.core.errors import Error
from kbench.core.job import Progress
from kbench.core.wording import counted
from kbench.oracles.gradients.estimate import Estimate, Settled
from kbench.oracles.gradients.slopes import JITTER, OUTSIDE_DOMAIN, STEP, STEPS, Slope, Surface, norm

SAMPLES = 8
RANDOM_DIRECTIONS = 2
ROUNDINGS = 32
JITTERS = 6
DEVIATIONS = 12
ENOUGH_FAILURES = 8
"""After this many confirmed failures, the other elements get the median allowance without being measured."""
LEAST_ROUNDOFF = 2.0**-28
"""No kernel is held to a smaller roundoff, even in float64, as the function's own rounding is unknown."""


class Differences(Estimate):
    """The finite-difference gradient for one input.

    It is computed only when compared or converted to an array.
    """

    def __init__(
        self,
        surface: Surface,
        position: int,
        limit: int,
        roundoff: float,
        rounding_errors: Callable[[float], Floats] | None,
    ) -> None:
        """`roundoff` is the smallest unit roundoff to assume, given the types that the function uses.

        `rounding_errors` maps a unit roundoff to the typical error of the kernel's formula.
        """
        self._rounding_errors = rounding_errors
        self._roundoff = max(roundoff, LEAST_ROUNDOFF)
        self._surface, self._position, self._limit = surface, position, limit
        self.shape, self.basis = np.shape(surface.inputs[position]), surface.baseline
        self._sizes = np.nan_to_num(np.abs(np.ravel(surface.inputs[position])), posinf=0.0)
        self._typical = float(np.median(self._sizes[self._sizes > 0])) if self._sizes.any() else 1.0
        self._scales = np.exp2(np.round(np.log2(np.maximum(self._sizes, self._typical))))
        # If all inputs are tiny, also try a step for inputs near 1, since the function may vary on that
        # scale.
        self._steps = [*STEPS, *[STEP / 2.0 ** round(math.log2(self._typical))] * (self._typical < 2**-8)]
        self._slopes: dict[int, Slope] = {}

    def __repr__(self) -> str:
        return f"<finite differences of the shape {self.shape}; np.asarray computes them>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        size = self._sizes.size
        if size > self._limit:
            raise Error(
                f"Finite differences for each of {size:,} elements are above the limit of {self._limit:,}. "
                f"Return the gradient from the reference as it is, or pass limit={size}."
            )
        with np.errstate(all="ignore"):
            self._measure(range(size), lambda _: None)
        values = [
            each.value if math.isfinite(each.uncertainty) else np.nan
            for _, each in sorted(self._slopes.items())
        ]
        return np.array(values, dtype).reshape(self.shape)

    def settle(self, name: str, output: NDArray[Any], roundoff: float, progress: Progress) -> Settled:
        got, size = output.astype(np.float64).ravel(), output.size
        expected, allowance = got.copy(), np.full(size, np.inf)
        is_rounded, roundoff = roundoff > 0, max(roundoff, self._roundoff)
        with np.errstate(all="ignore"):
            if not self._surface.is_defined:
                notes = [f"the values of {name}, since the function or a gradient given to it is NaN here."]
            elif size <= self._limit:
                self._measure(range(size), progress)
                notes = self._fill(name, expected, allowance, roundoff)
            else:
                notes = self._along_directions(name, output, expected, allowance, roundoff, progress)
            self._allow_for_conditioning(got, expected, allowance, roundoff, progress)
            failing = _failing(self._slopes, got, expected, allowance)
            if failing and is_rounded and self._rounding_errors:
                allowance[failing] += DEVIATIONS * self._rounding_errors(roundoff)[failing]
            self._allow_for_noise(got, expected, allowance, progress)
            if excused := len(failing) - len(_failing(failing, got, expected, allowance)):
                reason = "except roughly, as terms that cancel lose their digits to rounding"
                notes.append(f"{counted(excused, 'element')} of {name}, {reason}.")
        return Settled(expected.reshape(self.shape), allowance.reshape(self.shape), tuple(notes))

    def _measure(self, indices: Iterable[int], progress: Progress) -> None:
        for index in indices:
            if index not in self._slopes:
                progress(1.0)
                self._slopes[int(index)] = self._slope(self._surface, index)

    def _slope(self, surface: Surface, index: int, noise: float = 0.0) -> Slope:
        return surface.slope(self._position, index, 1.0, self._steps_at(index), noise)

    def _steps_at(self, index: int) -> list[float]:
        scale, size = self._scales[index], self._sizes[index]
        steps = [step * scale for step in self._steps]
        steps += [STEP * 2.0 ** round(math.log2(size))] if 0 < size < scale / 256 else []
        return steps

    def _allow_for_conditioning(
        self, got: Floats, expected: Floats, allowance: Floats, roundoff: float, progress: Progress
    ) -> None:
        """Widen each failing element's allowance by how much rounding the inputs changes its slope."""
        excess = np.abs(got - expected) - allowance
        failing = _failing(self._slopes, got, expected, allowance)
        try:
            surfaces = [self._surface.jittered(seed) for seed in range(JITTERS if failing else 0)]
        except OUTSIDE_DOMAIN:
            return
        added: list[float] = []
        confirmed = 0
        for index in failing:
            if confirmed < ENOUGH_FAILURES:
                progress(1.0)
                slopes = [self._slope(surface, index) for surface in surfaces]
                moves = np.nan_to_num(
                    [max(abs(e.value - expected[index]) - e.uncertainty, 0) for e in slopes]
                )
                added.append(DEVIATIONS * _rms(moves) * roundoff / JITTER)
                confirmed += excess[index] > added[-1]
                allowance[index] += added[-1]
            else:
                allowance[index] += np.median(added)

    def _allow_for_noise(self, got: Floats, expected: Floats, allowance: Floats, progress: Progress) -> None:
        """For each failing element, measure the function's rounding noise, and then the slope again."""
        confirmed = 0
        for index in _failing(self._slopes, got, expected, allowance):
            progress(1.0)
            noise = self._surface.noise(self._position, index, self._steps_at(index))
            slope = self._slope(self._surface, index, noise)
            allowed = allowance[index] - self._slopes[index].uncertainty + slope.uncertainty
            if abs(got[index] - slope.value) <= allowed < math.inf:
                expected[index], allowance[index] = slope.value, allowed
            elif (confirmed := confirmed + 1) == ENOUGH_FAILURES:
                return

    def _fill(self, name: str, expected: Floats, allowance: Floats, roundoff: float) -> list[str]:
        """Write the measured slopes into `expected`, which starts as the kernel's output.

        Returns what was not checked.
        """
        if not self._slopes:
            return []
        indices = np.array(list(self._slopes))
        value, uncertainty, spread, outputs, hidden = np.array(list(map(astuple, self._slopes.values()))).T
        # The rounding error of a sum grows with the square root of its length.
        summed = np.maximum(outputs, max(map(np.size, self._surface.inputs)) / self._sizes.size)
        terms = (ROUNDINGS + 2 * np.sqrt(summed)) * (spread + np.abs(value)) + ROUNDINGS * _rms(spread)
        terms += 4 * (hidden + _rms(hidden))
        rounding = roundoff * terms
        is_known = np.isfinite(uncertainty)
        if np.isinf(self._surface.baseline).any():  # A change in an infinite output cannot be seen.
            is_known &= (outputs > 0) & np.isfinite(expected[indices])
        expected[indices[is_known]] = value[is_known]
        allowance[indices] = np.where(is_known, uncertainty + rounding, np.inf)
        unknown = int(np.count_nonzero(~is_known))
        vague = int(
            np.count_nonzero(
                is_known & (outputs > 0) & (uncertainty > rounding + np.maximum(spread, _rms(spread)) / 100)
            )
        )
        return [
            f"{counted(count, 'element')} of {name}, {reason}."
            for count, reason in (
                (unknown, "where the function is infinite or its domain ends"),
                (vague, "except roughly, as a kink, a jump or rounding blurs the differences"),
            )
            if count
        ]

    def _along_directions(
        self,
        name: str,
        output: NDArray[Any],
        expected: Floats,
        allowance: Floats,
        roundoff: float,
        progress: Progress,
    ) -> list[str]:
        """Check directional derivatives.

        If one disagrees, bisect to an element and measure that before reporting it.
        """
        size, random = output.size, np.random.default_rng(0)
        is_finite = np.isfinite(expected)
        expected[~is_finite] = 0.0
        got = expected.copy()
        self._measure([0, size - 1, int(np.abs(got).argmax()), *np.flatnonzero(~is_finite)[:2]], progress)
        self._measure(random.integers(size, size=SAMPLES - 3), progress)
        storing = float(float_info(output.dtype).eps) / 2 if is_floating(output.dtype) else 0.0
        relative = storing + ROUNDINGS * roundoff

        def disagreement(direction: Floats, part: slice) -> tuple[float, float]:
            progress(1.0)
            slope = self._surface.slope(self._position, part, direction[part], self._steps)
            terms = got[part] * direction[part]
            allowed = slope.uncertainty + relative * (4 * norm(terms) + abs(terms.sum()) + slope.spread)
            return abs(terms.sum() - slope.value), float(allowed)

        # The gradient's own signs make errors of scale add up. Random signs make it unlikely that errors
        # cancel.
        signs = [*random.choice([-1.0, 1.0], (RANDOM_DIRECTIONS, size)), np.where(got < 0, -1.0, 1.0)]
        agrees, finest = True, math.inf
        for sign in signs:
            direction = sign * random.uniform(0.5, 1, size) * self._scales * is_finite
            error, allowed = disagreement(direction, slice(None))
            finest = min(finest, 4 * allowed / float(self._scales.min()))
            if error > allowed:
                agrees, start, stop = False, 0, size
                while stop - start > 2:
                    middle = (start + stop) // 2
                    halves = slice(start, middle), slice(middle, stop)
                    worse = max(halves, key=lambda half: np.subtract(*disagreement(direction, half)))
                    start, stop = worse.start, worse.stop
                self._measure(range(start, stop), progress)
                break
        notes = self._fill(name, expected, allowance, roundoff)
        others = np.ones(size, bool)
        others[list(self._slopes)] = False
        allowance[others] = relative * (np.abs(got[others]) + _rms(got)) if agrees else np.inf
        allowance[others & ~is_finite] = 0.0
        outcome = (
            f"which would show an error of {finest:.2g} in one element" if agrees else "and they DISAGREE"
        )
        return [
            f"{np.count_nonzero(others):,} of the {size:,} elements of {name} one by one, as the limit "
            f"for that is {self._limit:,}. They were checked together along {len(signs)} directions, "
            f"{outcome}. Pass limit={size} to check each.",
            *notes,
        ]


def _failing(indices: Iterable[int], got: Floats, expected: Floats, allowance: Floats) -> list[int]:
    """Those of `indices` whose error is finite but above the allowance."""
    excess = np.abs(got - expected) - allowance
    return [index for index in indices if 0 < excess[index] < math.inf]


def _rms(values: Floats) -> float:
    return norm(values) / math.sqrt(values.size)
