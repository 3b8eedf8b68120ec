"""What the code says about two sites: whether one leads to the other, and whether it decides it."""

from typing import NamedTuple

from kbench.core.graphs import closure
from kbench.emulator.device.sites import Sites
from kbench.emulator.lowering.lowered import routine_at
from kbench.emulator.lowering.result_uses import Slicer
from kbench.emulator.lowering.steps import Routine
from kbench.emulator.state.code import Kind


class Pair(NamedTuple):
    """Two steps of the innermost function that holds both sites. Either may be the call that leads to one."""

    routine: Routine
    first: int
    second: int

    @classmethod
    def of(cls, sites: Sites, first: int, second: int) -> "Pair":
        chains = list(zip(reversed(sites.pcs(first)), reversed(sites.pcs(second)), strict=False))
        one, other = next((pair for pair in chains if pair[0] != pair[1]), chains[-1])
        routine = routine_at(sites.launch(first).program, one)
        return cls(routine, one - routine.start, other - routine.start)

    def first_precedes_second(self) -> bool:
        """Control can get from the first to the second, and never back."""
        return self.second in self._reachable(self.first) and self.first not in self._reachable(self.second)

    def first_is_in_loop_of_second(self) -> bool:
        return any(self.first in loop and loop[-1] == self.second for loop in self.routine.loops())

    def first_steers_second(self) -> bool:
        """The first's result goes into the second's address, or decides whether it runs."""
        steps = self.routine.steps
        affected = set(Slicer(self.routine).affected_by(self.first))
        values = {result for index in affected for result in steps[index].results}
        target = steps[self.second]
        return (
            self.second in affected - {self.first} and (not target.sources or target.sources[0] in values)
        ) or any(steps[index].kind == Kind.BRANCH and self._decides(index) for index in affected)

    def _decides(self, branch: int) -> bool:
        """Whether the two ways from the branch differ in that they can, or must, get to the second."""
        outcomes = set()
        for way in self.routine.successors(branch):
            reached = self._reachable(way, branch, self.second)
            ends = (
                index == branch or self.routine.steps[index].kind in (Kind.RETURN, Kind.EXIT)
                for index in reached
            )
            outcomes.add((self.second in reached, any(ends)))
        return len(outcomes) > 1

    def _reachable(self, start: int, *stops: int) -> set[int]:
        return closure([start], lambda index: () if index in stops else self.routine.successors(index))
