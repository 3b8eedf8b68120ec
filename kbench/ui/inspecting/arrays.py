"""The arrays that the maps show: a run's outputs, then its inputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.comparison import Comparison, Status, members, widened
from kbench.core.pieces import regions
from kbench.core.run import Run

ERRORS = ("ratio", "absolute", "relative", "ulp")
WORST_FINITE = np.float32(1e30)
WORST = np.finfo(np.float32).max
NOT_RUN_BADNESS = -1
"""Below that of any element that ran, so that pooling keeps those visible."""

Coordinates = tuple[NDArray[np.intp], ...]
"""Some elements of an array, as one array of indices for each axis."""


@dataclass(frozen=True, eq=False)
class ShownArray:
    comparison: Comparison
    """It has at least one axis. An input has no expected values."""
    is_output: bool
    is_scalar: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.comparison.output.shape

    @property
    def size(self) -> int:
        return self.comparison.output.size

    @property
    def fields(self) -> tuple[str, ...]:
        if self.comparison.expected is None:
            return ("value",)
        return ERRORS if self.comparison.output.dtype.names else (*ERRORS, "value", "reference")

    @property
    def is_sampled(self) -> bool:
        return self.comparison.ran is not None

    @property
    def counts(self) -> dict[str, int]:
        return {state.name.lower(): count for state, count in self.comparison.counts.items()}

    @cached_property
    def badness(self) -> NDArray[np.float32]:
        """The error divided by the tolerance, which is above 1 exactly where an element is wrong.

        With no reference it is the magnitude. It is shaped like `comparison.checked`.
        """
        checked = self.comparison.checked
        badness = np.empty(checked.output.shape, np.float32)
        with np.errstate(all="ignore"):
            for region in regions(badness.shape):
                badness[region] = _badness(checked[region], checked.status[region])
        return badness

    @cached_property
    def ran_worst_first(self) -> Coordinates:
        """The elements of a sampled output that ran, in order of falling badness."""
        assert self.comparison.ran is not None
        return np.unravel_index(self.comparison.ran[np.argsort(-self.badness, kind="stable")], self.shape)

    def badness_at(self, index: Coordinates) -> NDArray[np.float32]:
        return self.take(self.badness, index, NOT_RUN_BADNESS)

    def status_at(self, index: Coordinates) -> NDArray[np.uint8]:
        return self.take(self.comparison.checked.status, index, Status.NOT_RUN)

    def take(self, values: NDArray[Any], index: Coordinates, not_run: int) -> NDArray[Any]:
        """Look elements up in `values`, which is shaped like `comparison.checked`. The rest get `not_run`."""
        ran = self.comparison.ran
        if ran is None:
            return values[index]
        flat = np.ravel_multi_index(index, self.shape)
        positions = np.searchsorted(ran, flat)
        found = positions < np.searchsorted(ran, flat, side="right")
        taken = np.full(flat.shape, not_run, values.dtype)
        taken[found] = values[positions[found]]
        return taken

    def index_in_run(self, index: tuple[int, ...]) -> tuple[int, ...]:
        return () if self.is_scalar else index


def _badness(part: Comparison, status: NDArray[np.uint8]) -> NDArray[np.float32]:
    size = (
        np.abs(widened(next(members(part.output)))) if part.expected is None else part.absolute / part.allowed
    )
    badness: NDArray[np.float32] = np.minimum(np.fmax(size, 0), WORST_FINITE).astype(np.float32)
    if status.any():
        # Keep every mismatch above 1, even if its ratio rounds to 1 in float32 or its reference is NaN.
        badness = np.where(status == Status.MISMATCH, np.maximum(badness, np.float32(1.000001)), badness)
        badness[status > Status.MISMATCH] = WORST
    return badness


def differs_from_expected(run: Run) -> bool:
    return any(each.expected is not None and each.wrong_count for each in run.comparisons)


def shown_arrays(run: Run) -> list[ShownArray]:
    outputs = [_shown(comparison, is_output=True) for comparison in run.comparisons]
    inputs = []
    for view in run.job.views:
        buffer = run.job.buffers[view.buffer]
        if buffer.contents is None or buffer.freed_at or view in run.job.made:
            continue
        unset = np.broadcast_to(np.False_, view.shape)
        if buffer.undefined is not None:
            unset = replace(view, dtype=buffer.undefined.dtype).of(buffer.undefined) != 0
        if buffer.undefined is None or not unset.all():
            before = Comparison(view.name, view.of(buffer.contents), None, unset)
            inputs.append(_shown(before, is_output=False))
    return outputs + inputs


def _shown(comparison: Comparison, is_output: bool) -> ShownArray:
    is_scalar = comparison.output.ndim == 0
    return ShownArray(comparison[np.newaxis] if is_scalar else comparison, is_output, is_scalar)
