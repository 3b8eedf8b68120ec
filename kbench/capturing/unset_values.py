"""Follows uninitialised memory through the copies and library ops between launches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kbench.capturing.host_lines import called
from kbench.capturing.memory import Allocation
from kbench.capturing.recording import Recording
from kbench.core.comparison import is_floating
from kbench.core.findings import Finding, Hint
from kbench.core.job import View
from kbench.core.program import Operation

Placed = tuple[Allocation, View]

_ADDING = ("add", "sub", "rsub", "subtract")
"""Integers have no NaN to carry poison, but no operand of these ops can make up for one that has no value."""


class Unset(NamedTuple):
    """An op's input, and which of its elements have no value."""

    allocation: Allocation
    view: View
    elements: NDArray[np.bool_]


class Reduced(NamedTuple):
    """Uninitialised elements that went into a result which is smaller than their array."""

    source: Unset
    result: Allocation
    spoils_all: bool
    """If not, they may be padding, whose results the program never uses."""


def carry_unset(operation: Operation, writes: Sequence[Placed], reads: Sequence[Placed]) -> Reduced | None:
    """Mark what an op has left without a value. Its unset inputs held poison, so those results are NaN."""
    written = {allocation for allocation, _ in writes}
    for allocation, _ in reads:
        if allocation not in written:
            allocation.notice_host_writes()
    unset = [Unset(*placed, found) for placed in reads if (found := _unset_elements(*placed)) is not None]
    reduced = None
    for allocation, view in writes:
        chosen = _left_unset(operation, allocation, view, unset)
        larger = [each for each in unset if each.elements.size > chosen.size]
        if larger and chosen.any():
            reduced = Reduced(larger[0], allocation, bool(chosen.all()))
            chosen = chosen & (not reduced.spoils_all)
        allocation.set_unset(view, chosen[..., np.newaxis])
        if chosen.any() and all(each.allocation is not allocation for each in unset):
            allocation.inherit_unset(unset[0].allocation, called(operation.name, operation.origin))
    return reduced


def loses_unset(operation: Operation, writes: Sequence[Placed], reads: Sequence[Placed]) -> Allocation | None:
    """An input with unset elements that `carry_unset` cannot follow, since the op gives no floats."""
    if operation.is_copy or all(is_floating(view.dtype) for _, view in writes):
        return None
    shapes = {view.shape for _, view in writes} if _is_adding(operation) else set()
    lost = (placed for placed in reads if placed not in writes and placed[1].shape not in shapes)
    return next((placed[0] for placed in lost if _unset_elements(*placed) is not None), None)


def report_reduced(reduced: Reduced, operation: Operation, recording: Recording) -> None:
    (allocation, view, elements), origin = reduced.source, operation.origin
    source = f"It came from {allocation.unset_from}."
    if reduced.spoils_all:
        allocation.unset = None
    if allocation in recording.spoiled:
        return
    file, line = (origin.file, origin.line) if origin else (None, None)
    index = list(map(int, np.unravel_index(elements.argmax(), view.shape)))
    writer = recording.last_writers.get(allocation)
    cure = "Fill it first." if writer is None else f"Launch {writer} wrote other parts of it, but not that."
    what = f"{operation.name} reads element {index} of its input, which nothing has written."
    finding = Finding("uninitialized", f"{what} {source} {cure}", file, line, launch=writer)
    if reduced.spoils_all:
        _report(finding, allocation, recording)
    else:
        reduced.result.doubt = finding
        what = f"some results of {operation.name} have no value, as nothing has written a part of its input."
        recording.hint(Hint(f"{what} {source}", file, line))


def settle_doubt(allocation: Allocation, view: View, recording: Recording) -> None:
    """These elements are being checked, so they are no padding."""
    if allocation.doubt and _unset_elements(allocation, view) is not None:
        _report(allocation.doubt, allocation, recording)
        allocation.unset = allocation.doubt = None


def _report(finding: Finding, allocation: Allocation, recording: Recording) -> None:
    recording.report(finding)
    recording.spoiled[allocation] = recording.launch_count if finding.launch is None else finding.launch


def _left_unset(
    operation: Operation, allocation: Allocation, view: View, unset: Sequence[Unset]
) -> NDArray[np.bool_]:
    if unset and operation.is_copy:
        return np.broadcast_to(unset[0].elements, view.shape)
    if unset and is_floating(view.dtype):
        return np.asarray(np.isnan(view.of(allocation.data)))
    alike = [each.elements for each in unset if each.view.shape == view.shape]
    if alike and _is_adding(operation):
        return np.asarray(np.any(alike, axis=0))
    if any(each.view == view for each in unset):  # In place, it has not set what still holds poison.
        allocation.notice_host_writes()
        if (remaining := allocation.unset_within(view)) is not None:
            return np.asarray(remaining.all(-1))
    return np.zeros((), np.bool_)


def _is_adding(operation: Operation) -> bool:
    return operation.name.rpartition(".")[2].rstrip("_") in _ADDING


def _unset_elements(allocation: Allocation, view: View) -> NDArray[np.bool_] | None:
    part = allocation.unset_within(view)
    return np.asarray(part.any(-1)) if part is not None and part.any() else None
