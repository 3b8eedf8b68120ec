"""Holds the arrays of a program's runs within a limit, by letting go of those that matter least."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.arguments import Arguments
from kbench.core.job import Copy
from kbench.core.program import Program
from kbench.core.run import Cached, Run


class Keeper:
    """The oldest runs without a finding lose their arrays first, and the first with a finding last."""

    def __init__(self, program: Program, limit: int) -> None:
        self._program, self._limit = program, limit
        self._held: dict[int, dict[int, int]] = {}
        """For each launch that still has its arrays, their sizes by their ids."""
        self._users = Counter[int]()
        self._size = 0

    def append(self, run: Run) -> None:
        self._program.runs.append(run)
        self._hold(run)

    def update(self, run: Run) -> None:
        assert run.captured is not None
        place = self._program.place_of(run.captured.number)
        assert place is not None
        self._release(run.captured.number)
        self._program.runs[place] = run
        self._hold(run)

    def _hold(self, run: Run) -> None:
        assert run.captured is not None
        if run.captured.dropped:
            return
        sizes = self._held[run.captured.number] = {
            id(each): each.nbytes for each in map(_owner, _arrays(run))
        }
        self._size += sum(size for key, size in sizes.items() if not self._users[key])
        self._users.update(sizes.keys())
        while self._size > self._limit:
            self._drop(next((each for each in self._held if not self._has_finding(each)), max(self._held)))

    def _has_finding(self, number: int) -> bool:
        run = self._program.run_of(number)
        return run is not None and bool(run.findings)

    def _release(self, number: int) -> None:
        for key, size in self._held.pop(number, {}).items():
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self._size -= size

    def _drop(self, number: int) -> None:
        self._release(number)
        place = self._program.place_of(number)
        assert place is not None
        why = (
            f"They were let go, to keep within {self._limit / 2**20:,.7g} MiB. Capture again with more "
            f"memory (memory=, --memory), or only this launch (launches={number}, --launches {number})."
        )
        self._program.runs[place] = without_arrays(self._program.runs[place], why)


def without_arrays(run: Run, why: str) -> Run:
    """It keeps its launch, its views and its findings."""
    assert run.captured is not None
    if run.captured.own is not None:
        run = replace(run.captured.own, findings=run.findings, captured=replace(run.captured, own=None))
    assert run.captured is not None
    log = tuple(command for command in run.job.log if not isinstance(command, Copy))
    return replace(
        run,
        job=replace(run.job, log=log, symbols={}),
        arguments=Arguments((), ()),
        comparisons=(),
        provenance=Cached(),
        captured=replace(run.captured, dropped=why),
    )


def _arrays(run: Run) -> list[NDArray[Any]]:
    sources = [command.source for command in run.job.log if isinstance(command, Copy)]
    arrays = [
        *(array for source in sources for array in (source.contents, source.undefined)),
        *(array for part in run.comparisons for array in (part.output, part.expected, part.unwritten)),
    ]
    own = _arrays(run.captured.own) if run.captured and run.captured.own else []
    return [*(array for array in arrays if array is not None), *own]


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
