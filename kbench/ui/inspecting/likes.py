"""Sorts an output's elements into kinds, so that in a report one explanation can stand for each."""

import numpy as np

from kbench.core.comparison import Status
from kbench.replay.writers import Writers
from kbench.ui.inspecting.arrays import Coordinates, ShownArray
from kbench.ui.protocol.answers import Like

MOST_KINDS = 64


def likes(array: ShownArray, index: Coordinates, writers: Writers) -> list[Like]:
    """The worst element of each state and line of writing, worst first."""
    order = np.argsort(-array.badness_at(index), kind="stable")
    kinds = np.column_stack([array.status_at(index), writers.launch, writers.line])[order]
    firsts = np.sort(np.unique(kinds, axis=0, return_index=True)[1])[:MOST_KINDS]
    elements = np.column_stack(index)[order[firsts]].tolist()
    return [
        Like(state, launch, line, tuple(element))
        for (state, launch, line), element in zip(kinds[firsts].tolist(), elements, strict=True)
        if state != Status.NOT_RUN
    ]
