"""`kb.finite_differences`: a reference for gradients that is independent of our differentiation."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kbench.compiler.dtypes import FLOAT64, DType
from kbench.compiler.front_end import definition, function_name
from kbench.compiler.graph.nodes import Graph
from kbench.compiler.loops.decorator import LoopFunction
from kbench.compiler.loops.plain import Widener
from kbench.core.comparison import Floats, float_info, is_floating
from kbench.core.errors import Error
from kbench.core.kernel import Kernel
from kbench.core.misuse import type_of
from kbench.core.wording import counted
from kbench.oracles.gradients.cancellation import rounding_errors
from kbench.oracles.gradients.checking import Differences
from kbench.oracles.gradients.slopes import Surface

MAX_ELEMENTS = 4096
MAX_ELEMENTS_OF_LOOPS = 256
"""Lower, because a loop kernel run as plain Python takes a hundred times as long as NumPy."""
MAX_WORK = 1 << 25
"""The limit on an input's size multiplied by the total size of all inputs and outputs."""


def finite_differences(fn: Callable[..., Any], *, limit: int | None = None) -> Callable[..., Any]:
    """A reference of `(*inputs, *output_gradients)` that gives the gradient for each floating input of `fn`.

    A gradient of up to `limit` elements is compared element by element, and a larger one along directions.
    """
    check_request("kb.finite_differences", fn, limit)
    return FiniteDifferences(fn, limit)


def check_request(caller: str, function: Any, limit: Any) -> None:
    if not callable(function) or isinstance(function, Kernel):
        raise Error(f"{caller} needs the Python function, not {type_of(function)}. Pass what kb.build takes.")
    if limit is not None and not (isinstance(limit, int | np.integer) and limit >= 0):
        raise Error(f"limit is {limit!r}. Pass a number of elements, or None for the default.")


def input_counts(function: Callable[..., Any], arguments: int) -> list[int]:
    """The possible numbers of inputs among a gradient's arguments.

    The remaining arguments are output gradients.
    """
    signature, counts = inspect.signature(function), []
    for count in range(arguments):
        with contextlib.suppress(TypeError):
            signature.bind(*range(count))
            counts.append(count)
    if not counts:
        raise miscounted(function, arguments)
    return counts


def miscounted(function: Callable[..., Any], arguments: int) -> Error:
    return Error(
        f"{definition(function)}: the gradient of {function_name(function)}{inspect.signature(function)} got "
        f"{counted(arguments, 'argument')}. Pass the function's own, and then one gradient for each of its "
        "floating-point outputs, with that output's shape."
    )


def check_shapes(function: Callable[..., Any], outputs: Sequence[Any], gradients: Sequence[Any]) -> None:
    for output, gradient in zip(outputs, gradients, strict=True):
        if output.shape != gradient.shape:
            raise Error(
                f"{definition(function)}: {function_name(function)} returns the shape {output.shape}, "
                f"but its gradient has the shape {gradient.shape}. Pass one of the output's shape."
            )


@dataclass(frozen=True, slots=True)
class FiniteDifferences:
    function: Callable[..., Any]
    limit: int | None
    inputs: int | None = None
    """How many of the arguments are the function's own, where that is known."""
    original: DType = FLOAT64
    """The floating type of the kernel's arguments."""
    built: Graph | None = None
    """The gradient graph that the kernel was built from. It is used only to estimate rounding errors."""

    def __call__(self, *arguments: Any) -> Differences | tuple[Differences, ...]:
        bound = partial(self.function)
        plain = (
            bound.func.reference or bound.func.loops if isinstance(bound.func, LoopFunction) else bound.func
        )
        sources = bound.func.sources if isinstance(bound.func, LoopFunction) else {}
        widener = Widener(self.original, sources, casts_too=True)
        forward = widener.value(partial(plain, *bound.args, **bound.keywords))
        values = list(map(_widened, arguments))
        for count in input_counts(self.function, len(values)) if self.inputs is None else [self.inputs]:
            inputs, gradients = values[:count], [np.asarray(each, np.float64) for each in values[count:]]
            if len(outputs := self._outputs(forward, inputs)) == len(gradients):
                break
        else:
            raise miscounted(self.function, len(values))
        check_shapes(self.function, outputs, gradients)
        surface = Surface(lambda moved: _joined(self._outputs(forward, moved)), inputs, _joined(gradients))
        is_slow = isinstance(bound.func, LoopFunction) and bound.func.reference is None
        affordable = MAX_WORK // max(sum(map(np.size, values)), 1)
        limit = (
            min(MAX_ELEMENTS_OF_LOOPS if is_slow else MAX_ELEMENTS, affordable)
            if self.limit is None
            else self.limit
        )
        # An explicit narrow type rounds only a few values and not every step, so count a fraction of its
        # epsilon.
        roundoff = max((float(float_info(each).eps) / 16 for each in widener.avoided), default=0.0)
        floating = [at for at, value in enumerate(inputs) if is_floating(np.asarray(value).dtype)]
        results = tuple(
            Differences(
                surface,
                at,
                limit,
                roundoff,
                partial(rounding_errors, self.built, values, output) if self.built else None,
            )
            for output, at in enumerate(floating)
        )
        return results[0] if len(results) == 1 else results

    def _outputs(self, forward: Callable[..., Any], inputs: Sequence[Any]) -> list[Floats]:
        with np.errstate(all="ignore"):
            result = forward(*(each.copy() if isinstance(each, np.ndarray) else each for each in inputs))
        outputs = map(np.asarray, result if isinstance(result, tuple | list) else [result])
        floating = [each for each in outputs if is_floating(each.dtype)]
        for each in floating:
            if each.dtype != np.float64:
                raise Error(
                    f"{definition(self.function)}: {function_name(self.function)} returned {each.dtype} for "
                    "float64 inputs, and finite differences need float64. Take the type from the inputs."
                )
        return floating


def _widened(value: Any) -> Any:
    if not hasattr(value, "shape"):
        return value
    array = np.asarray(value)
    wide = array.astype(np.float64) if is_floating(array.dtype) else array
    return wide[()] if isinstance(value, np.generic) else wide


def _joined(arrays: Sequence[Floats]) -> Floats:
    return np.concatenate([each.ravel() for each in arrays])
