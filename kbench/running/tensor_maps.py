"""Describes an array to the TMA instructions, as cuTensorMapEncodeTiled does."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from kbench.backends.binding.snapshot import layout_of
from kbench.backends.binding.tensor_maps import element_type_of
from kbench.core.arguments import Mapped
from kbench.core.errors import Error
from kbench.core.tensor_maps import ELEMENT_TYPES, SWIZZLES, TYPE_NAMES, TensorMap


def tensor_map(
    array: Any,
    box: int | Sequence[int],
    *,
    element_strides: int | Sequence[int] | None = None,
    swizzle: Literal[32, 64, 128] | None = None,
    interleave: Literal[16, 32] | None = None,
    l2_promotion: Literal[64, 128, 256] | None = None,
    fill: Literal["zero", "nan"] = "zero",
    element_type: str | None = None,
) -> Mapped:
    """An argument for a `CUtensorMap` parameter. `array` may also be a `kb.out` or a `kb.inout`.

    `box` and `element_strides` follow the order of `array.shape`, so the last axis is the contiguous one. The
    driver and the kernel's coordinates go the other way round: `x[row, column]` is `{column, row}` there.
    `swizzle`, `interleave` and `l2_promotion` are in bytes. `fill` is what a load gives outside the array.
    `element_type` follows from the dtype, unless it is to be "tfloat32", "float32_ftz" or the like.
    """
    dtype, shape, strides = layout_of(array, "The array of kb.tensor_map")
    if shape and shape[-1] > 1 and strides[-1] != dtype.itemsize and not interleave:
        raise Error(
            f"kb.tensor_map needs an array whose last axis is contiguous, not the strides {strides}. "
            "Transpose it so that the contiguous axis comes last, or copy it."
        )
    made = TensorMap(
        _element_type(element_type, dtype),
        0,
        shape[::-1],
        strides[-2::-1],
        _for_each_axis("box", box, shape),
        _for_each_axis(
            "element_strides", [1] * len(shape) if element_strides is None else element_strides, shape
        ),
        _choice("interleave", interleave or None, (None, 16, 32)),
        _choice("swizzle", swizzle or None, SWIZZLES),
        _choice("l2_promotion", l2_promotion or None, (None, 64, 128, 256)),
        _choice("fill", fill, ("zero", "nan")),
    )
    if problem := made.problem():
        raise Error(
            f"The driver would refuse a tensor map with the box {made.box[::-1]} over {dtype} with "
            f"shape {shape} and strides {strides}: {problem}."
        )
    return Mapped(array, made)


def _element_type(name: str | None, dtype: np.dtype[Any]) -> int:
    number = _choice("element_type", name or element_type_of(dtype), TYPE_NAMES)
    if (size := ELEMENT_TYPES[number][1]) != dtype.itemsize:
        raise Error(f"An element of {name} has {size} bytes, and one of this {dtype} array {dtype.itemsize}.")
    return number


def _for_each_axis(what: str, given: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """From the innermost outwards."""
    try:
        numbers = tuple(map(operator.index, given if np.iterable(given) else (given,)))
    except TypeError:
        numbers = None
    if numbers is None or len(numbers) != len(shape):
        raise Error(f"{what} is {given!r}. Pass an integer for each axis of {shape}, in that order.")
    return numbers[::-1]


def _choice(what: str, given: Any, choices: Sequence[Any]) -> int:
    """The driver numbers its options in the order of `choices`."""
    if not isinstance(given, int | np.integer | str | None) or given not in choices:
        raise Error(f"{what} is {given!r}. Choose from {', '.join(map(repr, choices))}.")
    return choices.index(given)
