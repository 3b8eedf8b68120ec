"""Finds the launch that made an array which the user's test compares."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.backends.binding.snapshot import packed_strides
from kbench.capturing.calls import Tensor
from kbench.capturing.device import device
from kbench.capturing.memory import Allocation
from kbench.capturing.recording import Recording
from kbench.core.run import Run
from kbench.core.view import View

_MOST_SEARCHED = 64
_SAMPLE = 64


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    values: NDArray[Any]
    tensor: Tensor | None = None
    """Where it lies, if not where `values` does."""


@dataclass(frozen=True, slots=True, eq=False)
class Made:
    """An array whose values come from a launch, perhaps by way of a library's ops."""

    launch: int
    allocation: Allocation | None
    view: View | None
    """Within `allocation`. Both are None for a copy on the host of what is no longer on the device."""
    output: int | None
    """The launch's own output that has the very same values, if there is one."""


def made_by_kernel(operand: Operand, recording: Recording) -> Made | None:
    values = operand.values
    tensor = operand.tensor or Tensor(values.ctypes.data, values.dtype, values.shape, values.strides)
    allocation = device().memory.find(tensor.address)
    if allocation is not None and allocation in recording.last_writers:
        run = recording.program.run_of(launch := recording.last_writers[allocation])
        return Made(launch, allocation, allocation.view(tensor), _output_like(run, values) if run else None)
    # A tensor that no kernel made has a known past. A copy to the host is only told by its values.
    if operand.tensor is not None:
        return None
    return _found_by_values(values, recording) or _part_of_copy(values, recording)


def _part_of_copy(values: NDArray[Any], recording: Recording) -> Made | None:
    """For a slice or a transpose of a copy on the host."""
    whole = values.base
    if not (isinstance(whole, np.ndarray) and whole.flags.c_contiguous and whole.dtype == values.dtype):
        return None
    made = _found_by_values(whole, recording)
    if made is None or made.view is None:
        return made and replace(made, output=None)
    if made.view.dtype != whole.dtype or made.view.strides != packed_strides(made.view.shape, whole.dtype):
        return Made(made.launch, made.allocation, None, None)
    offset = made.view.offset + values.ctypes.data - whole.ctypes.data
    view = replace(made.view, offset=offset, shape=values.shape, strides=values.strides)
    return Made(made.launch, made.allocation, view, None)


def _found_by_values(values: NDArray[Any], recording: Recording) -> Made | None:
    live = {allocation.number: allocation for allocation in recording.last_writers}
    for run in islice(reversed(recording.program.runs), _MOST_SEARCHED):
        if (output := _output_like(run, values)) is not None:
            assert run.captured is not None
            view = run.job.outputs[output]
            allocation = live.get(run.captured.allocations[view.buffer])
            return Made(
                run.captured.number,
                allocation,
                replace(view, buffer=allocation.number) if allocation else None,
                output,
            )
    if recording.program.device != "emulator":
        return None
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    for allocation in reversed(live.values()):
        if allocation.size == data.size and not allocation.freed_at and np.array_equal(allocation.data, data):
            strides = packed_strides(values.shape, values.dtype)
            view = View("", allocation.number, 0, values.dtype, values.shape, strides)
            return Made(recording.last_writers[allocation], allocation, view, None)
    return None


def _output_like(run: Run, values: NDArray[Any]) -> int | None:
    """A test often reshapes or widens a result before it compares it."""
    if run.captured is None or run.captured.own is not None:
        return None
    for number, comparison in enumerate(run.comparisons):
        output = comparison.output
        if output.size == values.size and np.can_cast(output.dtype, values.dtype):
            parts = (slice(_SAMPLE), slice(None))
            if all(_are_same(output.flat[part].astype(values.dtype), values.flat[part]) for part in parts):
                return number
    return None


def _are_same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.all((one == other) | ((one != one) & (other != other))))
