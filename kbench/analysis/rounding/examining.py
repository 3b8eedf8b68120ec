"""Chooses which elements of one output to redo, and bounds all the others by those."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.rounding.allowances import Allowances, Standard, allowances
from kbench.analysis.rounding.doubts import TIPPED_SHARE
from kbench.core.comparison import Comparison, Floats, Status, is_floating, widened
from kbench.core.job import Progress, View
from kbench.oracles.tolerance import sampled_magnitudes, scattered
from kbench.replay.history.rounding.redoing import Redone, redo
from kbench.replay.survey import Provenance, Survey

Positions = NDArray[np.intp]

LEAST_SECONDS = 2.0
"""Redoing may cost this much, or as much as the run did. The cost is counted and not timed, so it repeats."""
_FEWEST, _MOST_AT_FIRST = 3, 24
_GROWTH = 16
_ALIKE = 10
"""Elements whose allowances lie within this factor, for their size, are taken to be of one kind."""
_GROSS = 30
"""Once one element is known to be wrong, another that is this far past the bound need not be redone."""


@dataclass(frozen=True, slots=True, eq=False)
class Examination:
    """Positions are flat ones in the comparison's `checked`."""

    suspects: Positions
    """The elements that the bound from the types does not pass."""
    allowed: Floats
    """For each suspect."""
    unproved: int
    """How many suspects pass only because elements with larger errors did."""
    tipped: Positions
    """Those that pass because they match once a threshold is not tipped."""
    redone_at: Positions
    redone: Redone
    found: Allowances
    is_wrong: NDArray[np.bool_]
    """These three have an entry for each of `redone_at`."""


class Examiner:
    def __init__(
        self, comparison: Comparison, output: int, provenance: Provenance, working: float, progress: Progress
    ) -> None:
        self._whole, self._part, self._output = comparison, comparison.checked, output
        self._provenance, self._progress = provenance, progress
        self._standard = Standard.of(comparison, working)
        assert self._part.expected is not None
        self._typical = _Typical(self._part.expected)
        self._seconds = 0.0

    @np.errstate(all="ignore")
    def examine(self) -> Examination:
        """Redo the worst suspects and a few others. Go on while any is worse than those explain."""
        part = self._part
        suspects = np.flatnonzero(part.status == Status.MISMATCH.value)
        candidates = suspects if suspects.size else _spread_over(part)
        errors, scales, sizes = self._errors(candidates)
        badness = errors / scales
        chosen, redone = np.zeros(0, np.intp), list[Redone]()
        batch = _first_batch(badness, errors / np.maximum(sizes, np.finfo(float).tiny), self._first_count())
        while True:
            before = self._seconds
            redone.append(
                self.redo([self._whole.index_of(position) for position in candidates[batch].tolist()])
            )
            chosen = np.concatenate([chosen, batch])
            found = self._allowances(Redone.joined(redone), candidates[chosen], scales[chosen])
            is_wrong = errors[chosen] > found.allowed
            bound = _bound(found, badness[chosen], scales[chosen], is_wrong)
            allowed = bound * scales
            # Where rounding took another way, an element's own steps say nothing, but those of its peers do.
            is_diverted = Redone.joined(redone).is_diverted
            allowed[chosen] = np.maximum(found.allowed, allowed[chosen] * is_diverted)
            tipped = chosen[Redone.joined(redone).is_tipped & found.agrees & is_wrong]
            if tipped.size <= TIPPED_SHARE * part.output.size:
                allowed[tipped] = errors[tipped] * (1 + 1e-9)
            is_wrong = errors[chosen] > allowed[chosen]
            is_open = _still_open(badness, bound, chosen[is_wrong])
            is_open[chosen] = False
            each = (self._seconds - before) / len(batch)
            count = min(
                _GROWTH * len(batch),
                int((self._budget(bool(is_wrong.any())) - self._seconds) / max(each, 1e-6)),
            )
            if not is_open.any() or count < 1:
                break
            batch = _largest(np.where(is_open, badness, -1), min(count, int(is_open.sum())))
        unproved = 0 if is_wrong.any() else int(is_open.sum())
        if unproved:
            allowed[is_open] = errors[is_open] * (1 + 1e-9)
        joined = Redone.joined(redone)
        return Examination(
            suspects,
            allowed[: suspects.size],
            unproved,
            candidates[tipped],
            candidates[chosen],
            joined,
            found,
            is_wrong,
        )

    def _errors(self, positions: Positions) -> tuple[Floats, Floats, Floats]:
        """By how much some elements miss the bound from the types, their scales, and their own sizes."""
        some = _at(self._part, positions)
        assert some.expected is not None
        sizes = np.abs(widened(some.expected))
        errors = np.nan_to_num(some.absolute - some.allowed, nan=np.finfo(float).max)
        scales = np.maximum(np.fmax(sizes, self._typical.at(positions)), np.finfo(float).tiny)
        return errors, np.where(np.isfinite(scales), scales, 1.0), np.nan_to_num(sizes)

    def _first_count(self) -> int:
        """As many as a small share of the run's own time pays for. Each may lie in a block of its own."""
        if not isinstance(self._provenance, Survey):
            return _FEWEST
        seconds = self._provenance.seconds
        blocks = len(self._provenance.dependencies.turns)
        return int(np.clip(max(0.02 / max(seconds, 1e-6), 0.04) * blocks, _FEWEST, _MOST_AT_FIRST))

    def _budget(self, has_failed: bool) -> float:
        """Once the run has failed, more work would only sharpen the heatmap."""
        seconds = max(LEAST_SECONDS, self._provenance.seconds if isinstance(self._provenance, Survey) else 0)
        return seconds / 8 if has_failed else seconds

    def redo(self, indices: list[tuple[int, ...]]) -> Redone:
        if isinstance(self._provenance, Survey):
            return self._redo_in(self._provenance, indices)
        surveys = (self._provenance.around_element(self._output, index, self._progress) for index in indices)
        return Redone.joined(
            [self._redo_in(survey, [index]) for survey, index in zip(surveys, indices, strict=True)]
        )

    def _redo_in(self, survey: Survey, indices: list[tuple[int, ...]]) -> Redone:
        parts = []
        for view in _real_views(survey.job.outputs[self._output]):
            redone, seconds = redo(survey, self._output, view, indices, self._progress)
            parts.append(redone)
            self._seconds += seconds
        return parts[0] if len(parts) == 1 else _as_complex(*parts)

    def _allowances(self, redone: Redone, positions: Positions, scales: Floats) -> Allowances:
        expected = _at(self._part, positions).expected
        assert expected is not None
        found = allowances(redone, widened(expected), scales, self._standard)
        if is_floating(self._part.output.dtype):
            return found
        nothing = np.zeros(len(positions))
        return replace(found, allowed=nothing, rounding=nothing, agrees=redone.exact == expected)


def _at(part: Comparison, positions: Positions) -> Comparison:
    shaped = part if part.output.ndim else part[np.newaxis]
    return shaped[np.unravel_index(positions, shaped.output.shape)]


def _real_views(view: View) -> list[View]:
    if view.dtype.kind != "c":
        return [view]
    real = np.finfo(view.dtype).dtype
    return [replace(view, dtype=real, offset=view.offset + shift) for shift in (0, real.itemsize)]


def _as_complex(real: Redone, imaginary: Redone) -> Redone:
    def joined(name: str) -> Any:
        one, other = getattr(real, name), getattr(imaginary, name)
        if name in ("recorded", "exact"):
            return one + 1j * other
        return one | other if one.dtype == np.bool_ else one if one.dtype == object else np.hypot(one, other)

    return Redone(*map(joined, Redone.__match_args__))


def _spread_over(part: Comparison) -> Positions:
    """Some elements that passed, from all over the output."""
    count = min(part.output.size, 4096)
    positions = np.unique(scattered(part.output.size, count))
    return positions[np.isfinite(widened(_at(part, positions).output))] if count else positions


def _largest(values: Floats, count: int) -> Positions:
    """The positions of the largest values, largest first."""
    top = np.argpartition(values, -min(count, values.size))[-count:]
    return top[np.argsort(-values[top], kind="stable")]


def _first_batch(badness: Floats, relative: Floats, count: int) -> Positions:
    """A third each: the worst for their surroundings, the worst for their own size, and ordinary ones."""
    third = count // 3
    some = np.arange(0, badness.size, badness.size // 4096 + 1)
    ordinary = some[
        np.argsort(badness[some], kind="stable")[(np.arange(third) * 2 + 1) * some.size // (2 * third)]
    ]
    picks = [*_largest(badness, third), *ordinary, *_largest(relative, third)]
    return np.array(list(dict.fromkeys(picks)), np.intp)


def _bound(found: Allowances, badness: Floats, scales: Floats, is_wrong: NDArray[np.bool_]) -> float:
    """The error, as a share of its scale, that an element which was not redone may have."""
    shares = found.rounding / scales
    usual = float(np.median(shares if is_wrong.all() else shares[~is_wrong]))
    is_alike = ~is_wrong & (shares <= _ALIKE * usual)
    return max(usual, float(badness[is_alike].max(initial=0)))


def _still_open(badness: Floats, bound: float, wrong: Positions) -> NDArray[np.bool_]:
    if not wrong.size:
        return np.asarray(badness > bound)
    # An element that is wrong within the bound shows that the bound vouches for none.
    lowest = bound if badness[wrong].min() > bound else -math.inf
    return np.asarray((badness > lowest) & (badness < _GROSS * bound))


def typical_sizes(values: NDArray[Any]) -> Floats:
    return _Typical(values).at(np.arange(values.size)).reshape(values.shape)


class _Typical:
    """The size of the expected values around each element, from the means of its row and of its column."""

    def __init__(self, values: NDArray[Any]) -> None:
        table = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
        if 1 in table.shape:
            # A vector has no rows to go by, so the median of a sample stands for all of it.
            median = np.median(np.nan_to_num(sampled_magnitudes(values), posinf=0.0))
            self._rows, self._columns = np.broadcast_to(median, values.size), np.ones(1)
            return
        self._rows, self._columns = np.zeros(table.shape[0]), np.zeros(table.shape[1])
        step = max((1 << 18) // table.shape[1], 1)
        for start in range(0, len(table), step):
            sizes = np.nan_to_num(np.abs(widened(table[start : start + step])), posinf=0.0)
            self._rows[start : start + step] = sizes.mean(1)
            self._columns += sizes.sum(0) / len(table)

    def at(self, positions: Positions) -> Floats:
        rows, columns = np.divmod(positions, self._columns.size)
        return np.asarray(self._rows[rows] * (self._columns / (self._columns.mean() or 1.0))[columns])
