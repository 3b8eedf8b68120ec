"""Says whether a thread may still read what a register holds."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from kbench.emulator.lowering.allocation import basic_blocks
from kbench.emulator.lowering.steps import InMemory, Reg, Routine, Step
from kbench.emulator.state.code import Kind

_ALWAYS_WRITE = (Kind.COMPUTE, Kind.LOAD, Kind.UNDEFINE)


class Liveness:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._ends = [block.stop for block in basic_blocks(routine.steps)]
        self._uses: dict[Reg | InMemory, list[int]] = defaultdict(list)
        """In order: twice the index of each step that reads it, and one more for each that replaces it."""
        for index, step in enumerate(routine.steps):
            for register in self._read_by(step):
                self._uses[register].append(2 * index)
            for register in _replaced_by(step):
                self._uses[register].append(2 * index + 1)

    def is_live(self, register: Reg, index: int) -> bool:
        """Just before the step at `index`."""
        uses = self._uses.get(register)
        if not uses:
            return False
        # Most registers are set and then used within one basic block.
        is_local = uses[0] % 2 and uses[-1] // 2 < self._end_of(uses[0] // 2)
        seen, pending = {index}, [index]
        while pending:
            start = pending.pop()
            end, position = self._end_of(start), bisect_left(uses, 2 * start)
            if position < len(uses) and uses[position] // 2 < end:
                if uses[position] % 2 == 0:
                    return True
            elif not is_local:
                onward = set(self._routine.successors(end - 1)) - seen
                seen |= onward
                pending += onward
        return False

    def _end_of(self, index: int) -> int:
        return self._ends[bisect_right(self._ends, index)]

    def _read_by(self, step: Step) -> Iterable[Reg | InMemory]:
        if step.callee:
            return (*step.reads, *step.callee.parameters)
        return (*step.reads, *self._routine.returns) if step.kind == Kind.RETURN else step.reads


def _replaced_by(step: Step) -> Iterable[Reg | InMemory]:
    if step.guard:
        return ()
    return step.callee.returns if step.callee else step.results if step.kind in _ALWAYS_WRITE else ()


@lru_cache(maxsize=256)
def liveness_of(routine: Routine) -> Liveness:
    return Liveness(routine)
