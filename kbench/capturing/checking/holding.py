"""Finds an array in the memory of a captured program."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.joining.building import Held
from kbench.analysis.joining.events import events_of
from kbench.backends.binding.snapshot import packed_strides
from kbench.capturing.checking.arrays import library_of, place_of
from kbench.capturing.device import device
from kbench.capturing.unset_values import Placed, settle_doubt
from kbench.core.job import View
from kbench.core.program import Operation, Program


def held_on_device(name: str, array: Any, values: NDArray[Any]) -> Held | None:
    """None for an array that is empty, or in no memory that the device knows."""
    if (placed := _placed(array, name)) is None:
        return None
    allocation, view = placed
    unset = allocation.unset_within(view)
    return Held(view, values, None if unset is None else np.asarray(unset.any(-1)))


def settle_doubts_of(output: Any) -> None:
    if placed := _placed(output):
        settle_doubt(*placed, device().recording)


def _placed(array: Any, name: str = "") -> Placed | None:
    if not library_of(array) or 0 in array.shape:
        return None
    tensor = place_of(array)
    if (allocation := device().memory.find(tensor.address)) is None or allocation.freed_at:
        return None
    view = allocation.view(tensor, name)
    return (allocation, view) if view.span.stop <= allocation.size else None


def held_on_host(name: str, values: NDArray[Any], program: Program) -> Held:
    """The array that a launch wrote with these very bytes, which the program must then have downloaded.

    Failing that, the host's own code made it, and this logs as much.
    """
    launches, strides = (
        [event for event in events_of(program) if event.run],
        packed_strides(values.shape, values.dtype),
    )
    for event in reversed(launches):
        assert event.run is not None
        for view, part in zip(event.writes, event.run.comparisons, strict=False):
            is_alike = (view.dtype, math.prod(view.shape)) == (values.dtype, values.size)
            if is_alike and values.size and part.output.tobytes() == values.tobytes():
                if view.shape == values.shape:
                    return Held(replace(view, name=name), values, part.unwritten)
                if part.output.flags.c_contiguous:
                    view = replace(view, name=name, shape=values.shape, strides=strides)
                    return Held(view, values, part.unwritten.reshape(values.shape))
    # No allocation has a negative number.
    view = View(name, -1 - len(program.operations), 0, values.dtype, values.shape, strides)
    results = tuple(each for event in launches for each in event.writes)
    end = max([event.number + 1 for event in launches[-1:]] + [each.position for each in program.operations])
    program.operations.append(Operation("the host's code", None, end, (view,), results))
    return Held(view, values)
