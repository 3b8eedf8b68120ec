"""Call the user's reference in float64, and check what it returns."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.backends.binding.snapshot import to_numpy
from kbench.core.arguments import Argument, Arguments, Array, Local, Mapped, Omitted, arrays_in, map_arrays
from kbench.core.comparison import is_floating, widened
from kbench.core.errors import Error
from kbench.core.job import Job, View
from kbench.core.misuse import type_of
from kbench.core.wording import counted
from kbench.oracles.gradients.estimate import Estimate
from kbench.oracles.precision import FLOAT32, precision_of

Arrays = tuple[NDArray[Any], ...]

_RETURNED = "The reference returned"


def expected_values(reference: Callable[..., Any], arguments: Arguments, outputs: Sequence[View]) -> Arrays:
    return fit_to_outputs(call_reference(reference, arguments), outputs)


def call_reference(reference: Callable[..., Any], arguments: Arguments) -> Any:
    inputs = reference_inputs(reference, arguments)
    try:
        with np.errstate(all="ignore"):
            return reference(*inputs)
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"The reference raised {type(error).__name__}: {error}. "
            f"It got {counted(len(inputs), 'argument')}: "
            "all but those marked with kb.out, as NumPy arrays, with floating ones in float64."
        ) from error


def narrowed_values(
    reference: Callable[..., Any], job: Job, arguments: Arguments, narrow: Callable[[Any], Any]
) -> Arrays | None:
    """What the reference gives once `narrow` has cast each floating array, if it runs so."""
    try:
        with np.errstate(all="ignore"):
            inputs = reference_inputs(reference, as_received(job, arguments), narrow)
            return fit_to_outputs(reference(*inputs), job.outputs)
    except Exception:  # The user's code, which was promised float64.
        return None


def rounded_numbers(job: Job) -> dict[float, float]:
    """What a float32 kernel gets for the float64 numbers among its arguments.

    1 - 0.999 is off by 200 roundoffs before such a kernel has done anything. But a `float` parameter of a
    float64 kernel is the kernel's own fault, and so is one that cannot hold its number.
    """
    given = {number for launch in job.launches for value in launch.parameters for number in value.rounded}
    if not given or precision_of(job).accumulate != FLOAT32:
        return {}
    with np.errstate(all="ignore"):
        received = {number: float(np.float32(number)) for number in given}
    return {old: new for old, new in received.items() if 0 < abs(new - old) <= FLOAT32 * abs(old)}


def as_received(job: Job, arguments: Arguments) -> Arguments:
    """`arguments` for the reference, which must start from the same numbers as the kernel."""
    rounded = rounded_numbers(job)

    def received(value: Argument) -> Argument:
        return type(value)(rounded[value]) if isinstance(value, float) and value in rounded else value

    return replace(arguments, values=tuple(_map_members(value, received) for value in arguments.values))


def reference_inputs(
    reference: Callable[..., Any],
    arguments: Arguments,
    prepare: Callable[[Any], Any] = lambda array: array,
    replaced: Mapping[Array, NDArray[Any]] | None = None,
) -> list[Any]:
    """Copies, which the reference is free to change. `prepare` is applied to each floating array.

    `replaced` has other contents for some arrays.
    """

    def copied(array: Array) -> Any:
        if array.role == "out":
            return None
        contents = replaced[array] if replaced and array in replaced else arguments.contents(array)
        if not is_floating(contents.dtype):
            return widened(contents) if contents.dtype.names else contents.copy()
        return prepare(
            contents.copy() if contents.dtype in (np.float64, np.complex128) else widened(contents)
        )

    inputs = _with_wanted_defaults(reference, list(filter(_is_input, arguments.values)))
    return [map_arrays(_map_members(value, _plain), copied) for value in inputs]


def _with_wanted_defaults(reference: Callable[..., Any], inputs: list[Argument]) -> list[Argument]:
    """An argument that was left out reaches only a reference that has a parameter for it."""
    if not any(isinstance(value, Omitted) for value in inputs):
        return inputs
    try:
        parameters = list(inspect.signature(reference).parameters.values())
    except (TypeError, ValueError):  # It is written in C.
        parameters = []
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    passed: list[Argument] = []
    for value in inputs:
        if not isinstance(value, Omitted):
            passed.append(value)
        elif len(passed) < len(positional):
            taker = positional[len(passed)]
            if taker.name == value.name or len(positional) == len(inputs):
                passed.append(value.default if taker.default is taker.empty else taker.default)
    return passed


def _is_input(value: Argument) -> bool:
    """A struct counts as a pure output when all of its arrays are."""
    return not isinstance(value, Local) and {array.role for array in arrays_in(value)} != {"out"}


def _plain(value: Argument) -> Argument:
    """A number in float64, and in place of a tensor map its array."""
    if isinstance(value, Mapped):
        array: Array = value.array
        return array
    if isinstance(value, np.generic) and is_floating(value.dtype):
        return np.complex128(value.item()) if value.dtype.kind == "c" else np.float64(value.item())
    return value


def _map_members(value: Argument, change: Callable[[Argument], Argument]) -> Argument:
    if isinstance(value, tuple):
        return tuple(_map_members(member, change) for member in value)
    if isinstance(value, dict):
        return {name: _map_members(member, change) for name, member in value.items()}
    return change(value)


def fit_to_outputs(result: Any, outputs: Sequence[View]) -> Arrays:
    return tuple(map(as_expected, fit_as_given(result, outputs)))


def fit_as_given(result: Any, outputs: Sequence[View], source: str = _RETURNED) -> Arrays:
    """One array for each output, with its shape but in the dtype in which it came. `source` begins errors."""
    pairs = zip(one_for_each(result, outputs, source), outputs, strict=True)
    return tuple(_fit(value, view, source) for value, view in pairs)


def as_expected(array: NDArray[Any]) -> NDArray[Any]:
    if is_floating(array.dtype) or array.dtype.names:
        array = widened(array)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    expected = array.view()
    expected.flags.writeable = False
    return expected


def one_for_each(result: Any, outputs: Sequence[View], source: str = _RETURNED) -> list[Any]:
    """What a reference returned, as a list. Estimates stay as they are."""
    is_several = isinstance(result, tuple) or (
        isinstance(result, list) and (len(outputs) != 1 or (len(result) == 1 and np.iterable(result[0])))
    )
    results = list(result) if is_several else [result]
    if len(results) != len(outputs):
        names = f" ({', '.join(view.name for view in outputs)})" if outputs else ""
        raise Error(
            f"{source} {counted(len(results), 'array')}, but the kernel has "
            f"{counted(len(outputs), 'output')}{names}. Mark each output with kb.out or kb.inout, "
            "and give one array for each, in a tuple."
        )
    for value, view in zip(results, outputs, strict=True):
        if isinstance(value, Estimate):
            _fit(np.broadcast_to(0.0, value.shape), view, source)
    return results


def _layout(dtype: np.dtype[Any]) -> list[Any]:
    return [(name, dtype[name].shape, _layout(dtype[name].base)) for name in dtype.names or ()]


def _fit(value: Any, view: View, source: str) -> NDArray[Any]:
    try:
        array = to_numpy(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(
            f"{source} {type_of(value)} for '{view.name}' that makes no array ({error}). "
            "Give an array of numbers."
        ) from error
    if view.dtype.names:
        if _layout(array.dtype) != _layout(view.dtype):
            raise Error(
                f"{source} {array.dtype} for '{view.name}', which holds {view.dtype}. "
                "Give a structured array with the same members."
            )
    elif array.dtype.kind not in "biu" and not is_floating(array.dtype):
        kind = f"an array of {array.dtype}" if array.ndim else type_of(value)
        raise Error(f"{source} {kind} for '{view.name}'. Give an array of a numeric dtype.")
    ours, theirs = ([extent for extent in shape if extent != 1] for shape in (view.shape, array.shape))
    is_transposed = ours != theirs and sorted(ours) == sorted(theirs)
    if array.size != np.prod(view.shape) or is_transposed:
        raise Error(
            f"{source} the shape {array.shape} for '{view.name}', which has the shape "
            f"{view.shape}. Change one of them."
        )
    return array.reshape(view.shape)
