"""One output against its expected values, element by element."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kbench.core.memory import blank, reserved
from kbench.core.pieces import CHUNK, SHARE, copy_into, for_each_share, regions

Floats = NDArray[np.float64]


class Status(IntEnum):
    OK = 0
    MISMATCH = 1
    NAN = 2
    INF = 3
    UNWRITTEN = 4
    NOT_RUN = 5
    """In a sampled run, the element belongs to a block that did not run. It is neither right nor wrong."""


def is_floating(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a real or complex floating type, counting bfloat16 and the 8-bit ones."""
    return dtype.kind in "fc" or "float" in dtype.type.__name__


def float_info(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """`array` in float64, or in complex128. Of records, only the floating members are widened."""
    if array.dtype.names:
        return array.astype(_widened_dtype(array.dtype))
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    if array.size > 8 * CHUNK and array.dtype != wide:
        room = blank(array.size, wide).reshape(array.shape) if array.flags.c_contiguous else None
        return copy_into(np.empty_like(array, wide) if room is None else room, array)
    with np.errstate(invalid="ignore"):  # Poison can be a signalling NaN.
        return array.astype(wide, copy=False)


def _widened_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names:
        return np.dtype([(name, _widened_dtype(dtype[name].base), dtype[name].shape) for name in dtype.names])
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64) if is_floating(dtype) else dtype


def members(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Each number within the records of `array`, as an array of the same shape. A plain array is its own."""
    if not array.dtype.names:
        yield array
    for name in array.dtype.names or ():
        for index in np.ndindex(array.dtype[name].shape):
            yield from members(array[name][(..., *index)])


@dataclass(frozen=True, slots=True, eq=False)
class Tolerance:
    """An element may be off by `atol + rtol * |expected| + rounding`."""

    rtol: float = 0.0
    atol: float = 0.0
    rounding: Floats | None = None
    """Per element, what rounding can do to the kernel's own steps. Only defaults have it."""
    members: tuple["Tolerance", ...] = ()
    """For an output of records, the tolerance of each of its `members`, in place of all the above."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Its arrays are shaped like `output`. `comparison[index]` is a part of it, which is less work.

    A record has the errors of its worst member.
    """

    name: str
    output: NDArray[Any]
    expected: NDArray[Any] | None
    """None where there was no reference. Then no element is a mismatch, and all errors are NaN."""
    unwritten: NDArray[np.bool_]
    tolerance: Tolerance = Tolerance()
    is_estimated: bool = False
    """`expected` and the tolerance were worked out for this very output, as finite differences are."""
    unchecked: tuple[str, ...] = ()
    ran: NDArray[np.intp] | None = None
    """In a sampled run, the sorted flat indices of the elements that have a result. Otherwise None."""
    expected_roundoff: float = 0.0
    """The unit roundoff of the dtype in which the expected values came, if it was narrower than float64."""

    def __getitem__(self, index: Any) -> "Comparison":
        def part(array: NDArray[Any] | None) -> Any:
            return None if array is None else np.asarray(array[index])

        tolerance = replace(self.tolerance, rounding=part(self.tolerance.rounding))
        arrays = part(self.output), part(self.expected), part(self.unwritten)
        has_run = None if self.ran is None else part(self._has_run)
        ran = None if has_run is None or has_run.all() else np.flatnonzero(has_run)
        return Comparison(self.name, *arrays, tolerance, ran=ran, expected_roundoff=self.expected_roundoff)

    @property
    def checked(self) -> "Comparison":
        """The elements that ran: all of them, or those of a sample in one row. `index_of` leads back.

        Whatever looks for wrong elements looks here, so that a sample of a huge output stays cheap.
        """
        return self if self.ran is None else self._sample

    def index_of(self, position: int) -> tuple[int, ...]:
        """The index in the output of the element at a flat position in `checked`."""
        flat = position if self.ran is None else self.ran[position]
        return tuple(map(int, np.unravel_index(flat, self.output.shape)))

    @cached_property
    def _sample(self) -> "Comparison":
        assert self.ran is not None
        whole = replace(self, ran=None)
        if not self.output.ndim:
            return whole[np.newaxis][self.ran]
        return whole[np.unravel_index(self.ran, self.output.shape)]

    @cached_property
    def _has_run(self) -> NDArray[np.bool_]:
        flags = reserved(self.output.size, np.bool_)
        flags[self.ran] = True
        return flags.reshape(self.output.shape)

    @cached_property
    def counts(self) -> dict[Status, int]:
        """How many elements have each status."""
        status = self.checked.status
        counts = dict.fromkeys(Status, 0)
        for region in regions(status.shape, 64 * CHUNK):
            if (part := status[region]).any():
                for kind in (Status.MISMATCH, Status.NAN, Status.INF, Status.UNWRITTEN):
                    counts[kind] += int(np.count_nonzero(part == kind.value))
        counts[Status.OK] = status.size - sum(counts.values())
        counts[Status.NOT_RUN] = self.output.size - status.size
        return counts

    @property
    def wrong_count(self) -> int:
        return self.output.size - self.counts[Status.OK] - self.counts[Status.NOT_RUN]

    @property
    def absolute(self) -> Floats:
        """0 where a NaN or Inf is expected, and NaN where nothing wrote or the element did not run."""
        if self.output.dtype.names:
            return self._of_worst_member(lambda member: member.absolute)
        if self.expected is None:
            return np.full(self.output.shape, np.nan)
        with np.errstate(all="ignore"):
            if is_floating(self.output.dtype) or is_floating(self.expected.dtype):
                error = np.abs(widened(self.output) - self.expected)
                if not np.isfinite(error).all():
                    error = np.where(self._is_expected_nonfinite(self.expected), 0.0, error)
            else:
                # float64 cannot tell large integers apart.
                gap = np.abs(widened(self.output) - widened(self.expected))
                error = np.maximum(gap, self.output != self.expected)
        is_absent = self.unwritten if self.ran is None else self.unwritten | ~self._has_run
        return np.where(is_absent, np.nan, error)

    @property
    def relative(self) -> Floats:
        if self.output.dtype.names:
            return self._of_worst_member(lambda member: member.relative)
        return _ratio(self.absolute, self._magnitude)

    @property
    def ulp(self) -> Floats:
        """The error in steps of the output's dtype at the expected value."""
        if self.output.dtype.names:
            return self._of_worst_member(lambda member: member.ulp)
        if not is_floating(self.output.dtype):
            return self.absolute
        info = float_info(self.output.dtype)
        _, exponent = np.frexp(np.clip(self._magnitude, float(info.smallest_normal), float(info.max)))
        return _ratio(self.absolute, np.ldexp(float(info.eps), exponent - 1))

    @property
    def allowed(self) -> Floats:
        """The absolute error that each element may have."""
        if self.output.dtype.names:
            return self._of_worst_member(lambda member: member.allowed)
        magnitude = self._magnitude
        magnitude[~np.isfinite(magnitude)] = 0.0
        rounding = 0.0 if self.tolerance.rounding is None else self.tolerance.rounding
        return np.asarray(self.tolerance.atol + self.tolerance.rtol * magnitude + rounding)

    @cached_property
    def status(self) -> NDArray[np.uint8]:
        """A `Status` for each element."""
        if self.ran is None:
            status = blank(self.output.size, np.uint8).reshape(self.output.shape)
            for_each_share(lambda share: self[share]._fill_status(status[share]), status.shape, SHARE // 2)
        else:
            status = np.full(self.output.shape, Status.NOT_RUN, np.uint8)
            status.reshape(-1)[self.ran] = self.checked.status
        status.flags.writeable = False
        return status

    def _fill_status(self, status: NDArray[np.uint8]) -> None:
        # With smaller regions, the threads would mostly wait for Python's lock.
        scratch = np.empty((2, min(status.size, 4 * CHUNK)))
        for region in regions(status.shape, 4 * CHUNK):
            if (unwritten := self.unwritten[region]).all():
                status[region] = Status.UNWRITTEN
                continue
            status[region] = Status.OK
            doubtful = self._not_plainly_close(region, scratch)
            if 4 * doubtful.size > unwritten.size:
                status[region] = self[region]._classify()
            elif doubtful.size:
                index = np.unravel_index(doubtful, unwritten.shape)
                status[region][index] = self[region][index]._classify()
            if unwritten.any():
                np.copyto(status[region], np.uint8(Status.UNWRITTEN), where=unwritten)

    def with_rounding(self, positions: NDArray[np.intp], allowed: Floats) -> "Comparison":
        """With more room for rounding at some flat positions in `checked`. Only those are compared again."""
        flat = positions if self.ran is None else self.ran[positions]
        rounding = reserved(self.output.size, np.float64, is_dense=self.ran is None)
        if self.tolerance.rounding is not None:
            rounding[:] = self.tolerance.rounding.flat
        rounding[flat] += allowed
        wider = replace(self, tolerance=replace(self.tolerance, rounding=rounding.reshape(self.output.shape)))
        if self.ran is None and 4 * flat.size < self.output.size:
            status, index = self.status.copy(), np.unravel_index(flat, self.output.shape)
            status[index] = wider[index].status
            status.flags.writeable = False
            vars(wider)["status"] = status
        return wider

    @cached_property
    def worst(self) -> tuple[int, ...] | None:
        """The element that is furthest beyond its tolerance, NaN first. None if no element ran."""
        status = self.checked.status
        return self.worst_of(status if self.wrong_count else np.broadcast_to(True, status.shape))

    def worst_of(self, chosen: NDArray[Any]) -> tuple[int, ...] | None:
        """`chosen` is shaped like `checked`, and is 0 for the elements to leave out."""
        place = self.checked._worst_position(chosen)
        return None if place is None else self.index_of(place)

    def _worst_position(self, chosen: NDArray[Any]) -> int | None:
        highest, place, start = -np.inf, None, 0
        for region in regions(self.output.shape):
            among = chosen[region]
            if among.any():
                part = self[region]
                exact = not (self.tolerance.rtol or self.tolerance.atol or self.tolerance.members)
                excess = part.absolute if exact else _ratio(part.absolute, part.allowed)
                badness = np.where(self.status[region] > Status.MISMATCH, np.inf, np.nan_to_num(excess))
                badness = np.where(among, badness, -np.inf)
                if badness.max() > highest:
                    highest, place = badness.max(), start + int(badness.argmax())
            if highest == np.inf:
                break
            start += among.size
        return place

    def _members(self) -> list["Comparison"]:
        outputs = list(members(self.output))
        expected = [None] * len(outputs) if self.expected is None else list(members(self.expected))
        tolerances = self.tolerance.members or [self.tolerance] * len(outputs)
        parts = zip(outputs, expected, tolerances, strict=True)
        return [
            replace(self, output=got, expected=wanted, tolerance=allowed) for got, wanted, allowed in parts
        ]

    def _of_worst_member(self, measure: Callable[["Comparison"], Floats]) -> Floats:
        parts = self._members()
        worst = np.argmax([_ratio(part.absolute, part.allowed) for part in parts], axis=0, keepdims=True)
        return np.asarray(np.take_along_axis(np.array([measure(part) for part in parts]), worst, 0)[0])

    @property
    def _magnitude(self) -> Floats:
        if self.expected is None:
            return np.full(self.output.shape, np.nan)
        return np.asarray(np.abs(widened(self.expected)))

    def _not_plainly_close(self, region: tuple[Any, ...], scratch: Floats) -> NDArray[np.intp]:
        """The flat positions that a quick test leaves open. It never passes what `_classify` would fail."""
        output = self.output[region]
        if output.dtype.names:
            return np.arange(output.size)
        if self.expected is None:
            return np.flatnonzero(is_floating(output.dtype) and np.isnan(output))
        expected = self.expected[region]
        if not (is_floating(output.dtype) and is_floating(expected.dtype)):
            return np.flatnonzero(output != expected)
        if not expected.flags.c_contiguous:
            # Gather a transposed reference along its own rows first, or each element would miss the cache.
            expected = np.ascontiguousarray(expected.copy(order="K"))
        # New temporaries of this size would each be mapped afresh, which threads cannot do side by side.
        excess, relative = (row[: output.size].reshape(output.shape) for row in scratch)
        if "c" in (output.dtype.kind, expected.dtype.kind):
            excess[...] = np.abs(widened(output) - expected)
        else:
            excess[...] = output
            np.abs(np.subtract(excess, expected, out=excess), out=excess)
        np.abs(widened(expected), out=relative)
        relative *= self.tolerance.rtol
        excess -= relative
        if self.tolerance.rounding is not None:
            excess -= self.tolerance.rounding[region]
        return np.flatnonzero(~(excess <= self.tolerance.atol))

    def _is_expected_nonfinite(self, expected: NDArray[Any]) -> NDArray[np.bool_]:
        """Where the output is the NaN or Inf that the reference gives, or that it becomes in this dtype."""
        output = widened(self.output)
        stored = widened(expected.astype(self.output.dtype)) if is_floating(self.output.dtype) else expected
        return np.asarray(~np.isfinite(output) & ((output == stored) | np.isnan(output) & np.isnan(stored)))

    def _classify(self) -> NDArray[np.uint8]:
        if self.output.dtype.names:
            return np.asarray(np.max([member._classify() for member in self._members()], axis=0))
        output = widened(self.output)
        if self.expected is None:
            # An infinity may well be meant, as in a mask. A NaN hardly ever is.
            return np.where(np.isnan(output), Status.NAN, Status.OK).astype(np.uint8)
        wrong = ~(self.absolute <= self.allowed)
        kind = np.select([np.isnan(output), np.isinf(output)], [Status.NAN, Status.INF], Status.MISMATCH)
        return np.where(wrong, kind, Status.OK).astype(np.uint8)


def _ratio(error: Floats, scale: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(error == 0, 0.0, error / scale)
