"""Other inputs for a run: fresh values, hostile values and smaller shapes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arguments import InOut, Mapped, Out
from kbench.core.comparison import is_floating, widened
from kbench.core.joined import JoinedKernel
from kbench.core.run import Run
from kbench.running.presets import PRESETS, hostile_values, with_contents

_FRESH_SEEDS = 3
_PRESETS = ("negative", "large", "constant rows", "outlier")
_MOST_EXTENTS = 3
_MOST_ELEMENTS_RESHAPED = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    name: str
    options: dict[str, Any]
    """For `kb.rerun`."""


def fresh_variants(run: Run) -> Iterator[Variant]:
    """The same values in other places, so that ranges and ties stay as the kernel expects them."""
    for seed in range(_FRESH_SEEDS):
        if arguments := _with_values(run, partial(_shuffled, rng=np.random.default_rng(seed))):
            yield Variant("fresh inputs", {"arguments": arguments})


def hostile_variants(run: Run) -> Iterator[Variant]:
    """The user's tolerances were meant for outputs of the original size, so the default takes their place."""
    for preset in _PRESETS:
        if arguments := _with_values(run, partial(_hostile, preset=preset, rng=np.random.default_rng(0))):
            yield Variant(
                f"the hostile preset '{preset}'", {"arguments": arguments, "rtol": None, "atol": None}
            )


def _shuffled(values: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """An array with a structure stays: one that is sorted, or small and of integers, such as lengths."""
    if (
        values.dtype.names
        or values.dtype.kind == "c"
        or values.size < (2 if is_floating(values.dtype) else 16)
    ):
        return values
    if (values[..., 1:] >= values[..., :-1]).all() and values.shape[-1] > 1:
        return values
    # A short last axis holds fields of different kinds, such as a position and a mass.
    for axis in range(values.ndim - (values.ndim > 1 and values.shape[-1] <= 8)):
        values = values.take(rng.permutation(values.shape[axis]), axis)
    return values


def _hostile(values: NDArray[Any], preset: str, rng: np.random.Generator) -> NDArray[Any]:
    """An array of one sign stays, since a temperature, a variance or a probability must keep it."""
    if not is_floating(values.dtype) or values.dtype.kind == "c" or not values.ndim:
        return values
    finite = np.nan_to_num(widened(values), posinf=0, neginf=0)
    if not ((finite < 0).any() and (finite > 0).any()):
        return values
    return hostile_values(values, PRESETS[preset], rng).astype(values.dtype)


def _with_values(run: Run, change: Callable[[NDArray[Any]], NDArray[Any]]) -> tuple[Any, ...] | None:
    """The run's arguments with other values in the same arrays. None if `change` leaves all as they are."""
    has_changed = False

    def changed(values: NDArray[Any]) -> NDArray[Any]:
        nonlocal has_changed
        has_changed |= (new := change(values)) is not values
        return new

    if isinstance(run.kernel, JoinedKernel):
        given = run.kernel.vary and run.kernel.vary(changed, {})
    else:
        arguments = run.arguments
        for array in dict.fromkeys(each for each in arguments.arrays() if each.role != "out"):
            arguments = with_contents(arguments, array, changed(run.arguments.contents(array)))
        given = arguments.given()
    return given if has_changed else None


def shape_variants(run: Run) -> Iterator[Variant]:
    """An extent is made smaller in all the arrays and numbers that have it."""
    for old in _extents(run)[:_MOST_EXTENTS]:
        round_number = 1 << (old - 1).bit_length() - 1
        for new in dict.fromkeys(
            (round_number, old - 1, round_number + 1, round_number // 2, 3 * round_number // 4)
        ):
            if 0 < new < old:
                yield Variant(f"an extent of {new} in place of {old}", _resizing(run, old, new))


def _extents(run: Run) -> list[int]:
    """A kernel that is launched by hand can only follow an extent that it also gets as a number."""
    views = [array.view for array in run.arguments.arrays()]
    if any(view.rows[0] or np.prod(view.shape) > _MOST_ELEMENTS_RESHAPED for view in views):
        return []
    if any(isinstance(each, Mapped) for each in run.arguments.values):
        return []
    if isinstance(run.kernel, JoinedKernel):
        extents = {extent for view in run.job.outputs for extent in view.shape} if run.kernel.vary else set()
    else:
        numbers = {int(each) for each in run.arguments.values if isinstance(each, int | np.integer)}
        extents = {extent for view in views for extent in view.shape} & numbers
    return sorted(extents - {0, 1, 2}, reverse=True)


def _resizing(run: Run, old: int, new: int) -> dict[str, Any]:
    resize = partial(_resized, old=old, new=new)
    if isinstance(run.kernel, JoinedKernel) and run.kernel.vary:
        return {"arguments": run.kernel.vary(resize, {old: new})}
    grid = tuple(new if extent == old else extent for extent in run.job.launches[0].asked_grid)
    return {"arguments": list(map(resize, run.arguments.given())), "grid": grid}


def _resized(value: Any, old: int, new: int) -> Any:
    match value:
        case Out(shape, dtype):
            return Out(tuple(new if extent == old else extent for extent in shape), dtype)
        case InOut(array):
            return InOut(_resized(array, old, new))
        case np.ndarray():
            return value[(..., *(slice(new if extent == old else None) for extent in value.shape))].copy()
        case int() | np.integer() if value == old:
            return type(value)(new)
    return value
