"""Measures one slope of a function by finite differences, and how far that measurement can be trusted."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kbench.core.comparison import Floats

STEP = 2.0**-20
"""Relative to the input's size. Curvature then costs about 1e-6 of a slope, and rounding about 1e-9."""
SMALLER_STEP = 2.0**-26
"""For when a kink or the edge of the function's domain lies within the first step."""
GOOD_ENOUGH = 2.0**-15


@dataclass(frozen=True, slots=True)
class Slope:
    value: float = 0.0
    doubt: float = math.inf
    """How far the truth may lie from `value`. At a kink, this takes in both one-sided slopes."""
    spread: float = 0.0
    """The size of the terms that `value` is the sum of, one for each output."""
    outputs: int = 0
    """How many outputs moved."""
    hidden: float = 0.0
    """The size of terms that may cancel within a formula for the slope, as in 1 - tanh(x)**2."""
    curvature: float = 0.0


class Surface:
    """The sum of a function's outputs, weighted by their gradients, around one point."""

    def __init__(
        self, function: Callable[[Sequence[Any]], Floats], inputs: Sequence[Any], weights: Floats
    ) -> None:
        self._function, self.inputs = function, inputs
        self._counts = weights != 0
        self._weights = weights[self._counts]
        self.height = function(inputs)[self._counts]
        self.is_defined = bool(np.isfinite(weights).all() and not np.isnan(self.height).any())

    def slope(self, position: int, index: Any, direction: Any, steps: Iterable[float]) -> Slope:
        """As the elements at the flat `index` of one input move along `direction`. `steps` are tried in turn."""
        best = Slope()
        for step in steps:
            found = self._measure(position, index, step, direction)
            if found.doubt < best.doubt:
                best = found
            if best.doubt <= GOOD_ENOUGH * best.spread:
                break
        return best

    def _measure(self, position: int, index: Any, step: float, direction: Any) -> Slope:
        try:
            behind, ahead, further = (self._moved(position, index, n * step * direction) for n in (-1, 1, 2))
        except (ArithmeticError, LookupError, ValueError):  # The step has left the function's domain.
            return Slope()
        # Each output is differenced by itself, so that those that stay put add no noise.
        heights = np.stack([behind, self.height, ahead, further])
        moved = (heights != self.height).any(axis=0)
        heights, weights = heights[:, moved], self._weights[moved]
        left, right, beyond = np.diff(heights, axis=0) / step * weights
        central, bend = (left + right) / 2, np.abs(right - left)
        # The third difference shows a jump or noise that the two sides happen to agree on.
        doubt = np.maximum(bend / 2, np.abs(beyond - 2 * right + left) - bend).sum()
        doubt += 4 * np.finfo(np.float64).eps / step * _norm(heights[1] * weights)
        if not np.isfinite(doubt):
            return Slope()
        bending = np.nan_to_num(np.minimum(bend / step / np.abs(central), 1))
        hidden = _norm(np.minimum(np.abs(heights[1]), 1) * weights * bending)
        return Slope(central.sum(), doubt, _norm(central), len(central), hidden, _norm(bend) / step)

    def _moved(self, position: int, index: Any, shift: Any) -> Floats:
        moved = np.array(self.inputs[position], np.float64, order="C")
        moved.reshape(-1)[index] += shift
        inputs = list(self.inputs)
        inputs[position] = moved if isinstance(inputs[position], np.ndarray) else moved[()]
        return self._function(inputs)[self._counts]


def _norm(values: Floats) -> float:
    return float(np.linalg.norm(values))
