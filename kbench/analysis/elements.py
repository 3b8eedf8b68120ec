"""One number of an output, as the run gave it and as the emulator's replay does."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kbench.core.comparison import Comparison, members
from kbench.core.errors import Error
from kbench.core.job import View
from kbench.core.run import Run
from kbench.core.wording import element
from kbench.replay.survey import Survey


@dataclass(frozen=True, slots=True)
class Element:
    name: str
    view: View
    seen: Comparison
    replayed: Comparison


def checked_index(index: Any, comparison: Comparison) -> tuple[int, ...]:
    shape = comparison.output.shape
    try:
        axes = list(zip(map(operator.index, index if np.ndim(index) else [index]), shape, strict=True))
        return tuple(range(extent)[position] for position, extent in axes)
    except (TypeError, ValueError, IndexError):
        raise Error(
            f"{comparison.name} has shape {shape}, so {index!r} is none of its elements. "
            f"Give one integer for each axis, such as {(0,) * len(shape)}."
        ) from None


def element_at(run: Run, survey: Survey, output: int, index: tuple[int, ...]) -> Element:
    """Of a record, the first member that is wrong, or else the first."""
    whole, view = run.comparisons[output][index], survey.job.outputs[output]
    paths = list(_paths(view.dtype, "", view.offset))
    columns = (
        paths,
        members(whole.output),
        [None] * len(paths) if whole.expected is None else members(whole.expected),
        whole.tolerance.members or [whole.tolerance] * len(paths),
        members(np.asarray(survey.outputs[output].values[index])),
    )
    found = []
    for (path, offset), value, expected, tolerance, replayed in zip(*columns, strict=True):
        seen = replace(whole, output=value, expected=expected, tolerance=tolerance)
        part = replace(view, offset=offset, dtype=value.dtype)
        again = replace(seen, output=replayed, unwritten=np.asarray(False), ran=None)
        found.append(Element(element(view.name, index) + path, part, seen, again))
    return max(found, key=lambda member: bool(member.seen.status))


def _paths(dtype: np.dtype[Any], path: str, offset: int) -> Iterator[tuple[str, int]]:
    if not dtype.fields:
        yield path, offset
    for name, (member, start, *_) in (dtype.fields or {}).items():
        for count, index in enumerate(np.ndindex(member.shape)):
            place = offset + start + count * member.base.itemsize
            yield from _paths(member.base, f"{path}.{element(name, index)}", place)
