"""Arrays that add simulated rounding error to whatever NumPy computes from them.

Running a reference on them shows how far a correct kernel of a lower precision may stray from it.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.comparison import is_floating, widened
from kbench.execution.precision import FLOAT32, roundoff

# These round nothing, so they must see their operands as they are: a tie has to stay a tie.
EXACT_UFUNCS = frozenset(
    getattr(np, name)
    for name in """
    absolute ceil conjugate copysign divmod equal fabs floor floor_divide fmax fmin fmod frexp greater
    greater_equal heaviside isfinite isinf isnan less less_equal logical_and logical_not logical_or
    logical_xor maximum minimum modf negative not_equal positive remainder rint sign signbit trunc
    """.split()  # noqa: SIM905
) | {np._core.umath.clip}  # type: ignore[attr-defined]
MOVING_FUNCTIONS = frozenset(
    getattr(np, name)
    for name in """
    append broadcast_to choose column_stack concatenate copy diag dstack hstack outer pad repeat roll select
    sort stack take take_along_axis tile tril triu vstack where
    """.split()  # noqa: SIM905
) | {np.lib.stride_tricks.sliding_window_view}
BLANK_FUNCTIONS = frozenset({np.empty_like, np.zeros_like, np.ones_like, np.full_like})
SUMS_OF_PRODUCTS = frozenset({np.convolve, np.correlate, np.dot, np.einsum, np.inner, np.tensordot, np.vdot})

# A rounding error is spread evenly up to one unit roundoff, so its deviation is 1/sqrt(3) of one.
DEVIATION = 3**-0.5
MOST_SCALAR_READS = 64


class ScalarLoop(Exception):
    """The reference works element by element, where noise cannot follow it."""


@dataclass(slots=True)
class Noise:
    work: float
    """The unit roundoff of arithmetic, and of additions within a sum."""
    accumulate: float
    gain: float
    """How much the noise is amplified."""
    seed: int
    is_bypassed: bool = False
    """Whether part of the computation took place out of sight."""
    scalar_reads: int = 0

    def uniform(self, values: NDArray[Any], salt: int = 0) -> NDArray[np.float64]:
        """From -1 to 1. Like rounding error it depends on the value alone, so equal values stay equal."""
        bits = np.array(values.real, np.float64, ndmin=1).view(np.uint64)
        bits ^= np.uint64((2 * self.seed + salt + 1) * 0xD1B54A32D192ED03 % 2**64)
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(0xD6E8FEB86659FD93)
        return np.asarray(bits.view(np.int64) * 2.0**-63).reshape(values.shape)

    def rounded(self, values: Any, unit: float) -> Any:
        if not _is_inexact(values):
            return values
        factor = self.uniform(values)
        factor *= min(self.gain * unit, 0.25)
        factor += 1
        return values * factor

    def summed(self, total: Any, squared_partials: Any) -> Any:
        """`total`, off by about one deviation of a sum whose partial sums have these squares in all."""
        total = np.asarray(total)
        draw = self.uniform(total, salt=1)
        size = np.nan_to_num(np.sqrt(squared_partials), posinf=0.0).reshape(total.shape)
        return total + (np.copysign(0.75, draw) + draw / 2) * size * (self.gain * self.accumulate * DEVIATION)


NOISE: ContextVar[Noise] = ContextVar("noise")


class Noisy(np.ndarray[Any, Any]):
    """Adds the noise that `NOISE` holds. Without one, it is an ordinary array."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        noise = NOISE.get(None)
        operands = [_plain(value) for value in inputs]
        options = {name: _plain(value) for name, value in options.items()}
        if noise is None:
            return getattr(ufunc, method)(*operands, **options)
        noise.is_bypassed |= any(_is_inexact(value) and type(value) is np.ndarray for value in inputs)
        if ufunc in EXACT_UFUNCS or method in ("at", "reduceat"):
            noise.is_bypassed |= ufunc not in EXACT_UFUNCS
            return _noisy(getattr(ufunc, method)(*operands, **options))
        operands = [noise.rounded(value, noise.work) for value in operands]
        result = getattr(ufunc, method)(*operands, **options)
        if not _is_inexact(np.asarray(result)):
            return result
        if method == "reduce":
            disturbed = noise.summed(result, _reduction_partials(ufunc, operands[0], result, options, noise))
        elif method == "accumulate":
            disturbed = noise.summed(result, np.cumsum(np.abs(result) ** 2, options.get("axis", 0)))
        elif ufunc.signature:
            layout = {name: value for name, value in options.items() if name != "out"}
            disturbed = noise.summed(
                result, _product_partials(lambda *a: ufunc(*a, **layout), operands, result)
            )
        else:
            return _noisy(result)
        if "out" in options:
            result[...] = disturbed
        return _noisy(disturbed)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        noise = NOISE.get(None)
        if noise is None or function in BLANK_FUNCTIONS:
            return _plain(super().__array_function__(function, types, args, options))
        if function in SUMS_OF_PRODUCTS and "out" not in options:
            operands = [noise.rounded(_plain(value), noise.work) for value in args]
            result = function(*operands, **options)
            partials = _product_partials(lambda *a: function(*a, **options), operands, result)
            return _noisy(noise.summed(result, partials))
        result = super().__array_function__(function, types, args, options)
        if function not in MOVING_FUNCTIONS and not isinstance(result, Noisy):
            noise.is_bypassed |= isinstance(result, np.ndarray | np.generic) and is_floating(result.dtype)
        return _noisy(result)

    def __getitem__(self, index: Any) -> Any:
        result = super().__getitem__(index)
        if not isinstance(result, np.ndarray) and (noise := NOISE.get(None)):
            noise.scalar_reads += 1
            noise.is_bypassed = True
            if noise.scalar_reads > MOST_SCALAR_READS:
                raise ScalarLoop
        return result

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other) if out is None else np.dot(self, other, out=out)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        """A narrowing cast becomes noise as well, since a kernel may round its value the other way."""
        noise, target = NOISE.get(None), np.dtype(dtype)
        if noise and self.dtype == np.float64 and is_floating(target) and target.itemsize < 8:
            return _noisy(noise.rounded(_plain(self), roundoff(target)))
        return super().astype(dtype, *args, **options)


def _is_inexact(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_floating(value.dtype)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, Noisy) else value


def _noisy(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_noisy, value))
    if isinstance(value, np.ndarray | np.generic) and is_floating(value.dtype):
        return np.asarray(value).view(Noisy)
    return value


def _shuffled_partials(count: Any, total: Any, squares: Any) -> Any:
    """The summed squares of the partial sums, for terms that come in no particular order."""
    return count * (np.abs(total) ** 2 / 3 + squares / 6)


def _reduction_partials(ufunc: np.ufunc, terms: Any, total: Any, options: Any, noise: Noise) -> Any:
    terms, total = widened(np.asarray(terms)), np.ravel(total)
    if terms.size <= 1:
        return np.zeros(total.size)
    count = terms.size // total.size
    if ufunc is not np.add:
        return count * np.abs(total) ** 2
    axis = options.get("axis", 0)
    axes = sorted(
        np.lib.array_utils.normalize_axis_tuple(range(terms.ndim) if axis is None else axis, terms.ndim)
    )
    terms = np.where(options["where"], terms, 0) if np.ndim(options.get("where")) else terms
    rows = np.moveaxis(terms, axes, range(-len(axes), 0)).reshape(total.size, count)
    partials = rows.cumsum(-1)
    by_chance = np.maximum(
        np.vecdot(partials, partials).real, _shuffled_partials(count, total, np.vecdot(rows, rows).real)
    )
    if rows.dtype.kind == "c" or noise.accumulate < FLOAT32:
        return by_chance
    # Equal or tiny terms all round the same way, so that their errors add up instead of averaging out.
    drift = (rows.astype(np.float32).cumsum(-1)[:, -1] - partials[:, -1]) / noise.accumulate
    return np.clip(np.nan_to_num(drift / 2) ** 2, by_chance, 25 * by_chance)


def _product_partials(product: Callable[..., Any], operands: list[Any], total: Any) -> Any:
    def of(change: Callable[[NDArray[Any]], NDArray[Any]]) -> Any:
        return product(*(change(widened(x)) if isinstance(x, np.ndarray) else x for x in operands))

    count = of(lambda x: np.ones(x.shape))
    by_chance = _shuffled_partials(count, total, 3 * of(lambda x: np.abs(x) ** 2))
    first = next(place for place, x in enumerate(operands) if isinstance(x, np.ndarray))
    length = operands[first].shape[-1] if operands[first].ndim else 1
    halved = operands[first] * (np.arange(length) < length / 2) if length > 1 else operands[first]
    halfway = product(*operands[:first], halved, *operands[first + 1 :])
    return np.maximum(by_chance, count * np.abs(halfway) ** 2 / 3)
