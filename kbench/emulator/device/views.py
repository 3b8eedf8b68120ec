"""Says through which of a buffer's views each load and store goes, and describes those to the machine.

Slices of one array share a buffer, so an address does not tell which argument it came from. The code does.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from kbench.core.faults import Space
from kbench.core.job import Job, Launch, View
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.pointers import Passed, Stored, Targets, Variable, find_pointers
from kbench.emulator.lowering.steps import Step
from kbench.emulator.state.code import Kind
from kbench.emulator.state.memory import ViewLayout


class Views:
    def __init__(self, job: Job, launch: Launch, program: LoweredKernel) -> None:
        self._job, self._launch, self._program = job, launch, program
        self._of_buffer: dict[int, list[View]] = {}
        for view in launch.views or job.views:
            self._of_buffer.setdefault(view.buffer, []).append(view)
        for view in job.views:  # A stray pointer may still name the array of another launch.
            self._of_buffer.setdefault(view.buffer, [view])

    def of(self, buffer: int, pcs: Sequence[int] = ()) -> tuple[View, ...]:
        """Those that an access may go through. `pcs` are its own and those of the calls that led to it."""
        found = every = tuple(self._of_buffer.get(buffer, ()))
        for pc in pcs:
            allowed = self._allowed(buffer, self._program.steps[pc])
            found = tuple(view for view in found if not allowed or view in allowed)
        return found or every

    def _allowed(self, buffer: int, step: Step) -> tuple[View, ...]:
        """The views that an access's pointer or a call's arguments may come from, if that is known."""
        every = self._of_buffer.get(buffer, [])
        if not every[1:]:
            return ()
        pointers = find_pointers(self._program)
        targets = pointers.addresses.get(step, frozenset())
        if step.callee and buffer not in self._reachable_without_arguments:
            targets = pointers.arguments[step]
        if any(
            isinstance(each, Stored) or (isinstance(each, Variable) and each.space == Space.PARAM)
            for each in targets
        ):
            return ()
        passed = set(self._passed(targets))
        return tuple(view for view in every if view in passed)

    @cached_property
    def _reachable_without_arguments(self) -> set[int]:
        """The buffers to which a function may find a pointer in memory."""
        pointers = find_pointers(self._program)
        if Stored() in pointers.reached_by(Kind.LOAD, Kind.STORE, Kind.ATOMIC):
            return set(self._of_buffer)
        return {view.buffer for view in self._passed(pointers.escaped)}

    def table(self, buffer: int, start: int, keeper: Keeper) -> Any:
        """The address of a `Region.views` for a buffer at `start`, or 0 if all of it may be used."""
        size = self._job.buffers[buffer].size
        is_unbounded = self._job.buffers[buffer].allows_any_offset
        if not size or is_unbounded or all(view.rows == ((), size) for view in self.of(buffer)):
            return 0

        @cache
        def chained(views: tuple[View, ...]) -> Any:
            first = 0
            for view in views:
                axes, row_size = view.rows
                table = keeper.pin(np.array(axes, np.int64))
                first = keeper.pin(ViewLayout(start + view.span.start, row_size, len(axes), table, first))
            return first

        accesses, every = find_pointers(self._program).addresses, self.of(buffer)
        firsts = [
            chained(self._allowed(buffer, step) or every * (step in accesses))
            if step.callee or step in accesses
            else 0
            for step in self._program.steps
        ]
        return keeper.pin(np.array(firsts, np.int64))

    def _passed(self, targets: Targets) -> Iterator[View]:
        for target in targets:
            if isinstance(target, Passed):
                yield from target.views(self._launch)
