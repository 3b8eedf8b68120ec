"""Many elements redone without rounding, from one recording of the blocks behind them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.comparison import Floats, is_floating
from kbench.core.job import Progress, View
from kbench.replay.history.history import History
from kbench.replay.history.replays.recording import record_together
from kbench.replay.history.rounding.recomputing import Recomputation
from kbench.replay.history.rounding.weighing import Source
from kbench.replay.numbers import FIRST_FLOAT, FLOATS
from kbench.replay.survey import Survey


@dataclass(frozen=True, slots=True, eq=False)
class Redone:
    """An entry for each of some numbers. Errors are absolute, and standard deviations unless they say not."""

    recorded: Floats
    """The value on the emulator."""
    exact: Floats
    double: Floats
    single: Floats
    narrow: Floats
    narrow_sum: Floats
    long_narrow_sum: Floats
    cancelled: Floats
    """These six are the errors from each `weighing.Source`."""
    narrow_bound: Floats
    """The most that the narrow roundings could do together."""
    truncated: Floats
    """The most that the sums of tensor cores could lose."""
    response: Floats
    """How far the value moves when each input and each inexact constant moves by float32's roundoff."""
    roundings: Floats
    """How many there are on the longest way from an input."""
    kept: Floats
    """The largest relative error that had to stay in `exact`, since a float's bits were used."""
    is_tipped: NDArray[np.bool_]
    """Rounding changed a whole number on the way."""
    is_diverted: NDArray[np.bool_]
    """Rounding changed a comparison or an address, and the other way was not run."""
    blamed: NDArray[np.object_]
    """The `Origin` of the line whose narrow rounding or cancellation brought most, or None."""

    @classmethod
    def joined(cls, parts: Sequence["Redone"]) -> "Redone":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def redo(
    survey: Survey, output: int, view: View, indices: Sequence[tuple[int, ...]], progress: Progress
) -> tuple[Redone, float]:
    """`view` is the output, or one part of its complex numbers. Also gives the cost in seconds."""
    history, roots, seconds = record_together(survey, [(output, view, index) for index in indices], progress)
    values = survey.outputs[output].values
    shift = view.offset - survey.job.outputs[output].offset
    numbers = values if values.dtype == view.dtype else values.imag if shift else values.real
    recorded = np.array([numbers[index] for index in indices]).astype(np.float64)
    again = Recomputation(history, progress) if history else None
    return redone_at(history, again, roots, recorded, view.dtype), seconds


def redone_at(
    history: History | None,
    again: Recomputation | None,
    roots: NDArray[Any],
    recorded: Floats,
    dtype: np.dtype[Any],
) -> Redone:
    """`roots` has the node that stored each number, or 0 where no single node did."""
    if history is None or again is None:
        zeros, falses = np.zeros(len(roots)), np.zeros(len(roots), np.bool_)
        return Redone(recorded, recorded, *[zeros] * 11, falses, falses, np.full(len(roots), None))  # type: ignore[arg-type,call-arg]
    makers = history.sources[roots]
    estimates, formats = again.estimates[makers], history.formats[makers]
    own_formats = [form for form, known in FLOATS.items() if known == dtype]
    is_number = np.isin(formats, own_formats) if is_floating(dtype) else formats < FIRST_FLOAT
    is_changed = is_number & (estimates["error"] > 0)
    exact = estimates["exact"].astype(np.float64)
    if not is_floating(dtype):
        exact = estimates["integer"].astype(dtype).astype(np.float64)
    deviations = np.sqrt(estimates["variances"] * is_number[:, None]).astype(np.float64)
    sites = np.where(estimates["blame"] > 0, estimates["blamed_site"], 0).tolist()
    origins = {site: history.place_of(site).origin if site else None for site in set(sites)}
    return Redone(
        recorded,
        np.where(is_changed, exact, recorded),
        *(deviations[:, source] for source in Source),
        narrow_bound=estimates["narrow_bound"],
        truncated=estimates["truncated"],
        response=np.sqrt(np.mean(estimates["probes"].astype(np.longdouble) ** 2, 1)).astype(np.float64),
        roundings=estimates["roundings"].astype(np.float64),
        kept=estimates["kept"],
        is_tipped=estimates["is_tipped"] != 0,
        is_diverted=again.estimates["is_diverted"][roots] != 0,
        blamed=np.array([origins[site] for site in sites], object),
    )  # type: ignore[misc]
