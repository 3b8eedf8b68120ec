"""What a function's code says about its branches: which of them end a loop, and which ops they can skip."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from kbench.emulator.lowering.allocation import basic_blocks
from kbench.emulator.lowering.steps import ENDS_A_BLOCK, Reg, Routine
from kbench.emulator.state.code import Kind

_END = -1


class Way(NamedTuple):
    """One of the two outcomes of a conditional branch, which is given by its index in the routine."""

    branch: int
    is_taken: bool


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    start: int
    """The index of the step with which each pass begins."""
    blocks: int
    exits: tuple[Way, ...]


class Control:
    """A set of basic blocks is an integer, with a bit for each."""

    def __init__(self, routine: Routine) -> None:
        steps, labels = routine.steps, routine.label_indices()
        self._blocks = blocks = basic_blocks(steps)
        self._block_of = [number for number, block in enumerate(blocks) for _ in block]
        self._targets: dict[Way, int] = {}
        self._following: list[list[int]] = []
        for block in blocks:
            self._following.append([self._block_of[index] for index in routine.successors(block[-1])])
            if (last := steps[block[-1]]).guard and last.kind in ENDS_A_BLOCK:
                target = self._block_of[labels[last.label]] if last.kind == Kind.BRANCH else _END
                self._targets[Way(block[-1], True)] = target
                self._targets[Way(block[-1], False)] = self._block_of[block.stop]
        self._preceding = defaultdict[int, list[int]](list)
        for number, following in enumerate(self._following):
            for later in following:
                self._preceding[later].append(number)
        self._onwards, latches = self._search()
        self._loops = sorted(map(self._loop, latches.items()), key=lambda loop: loop.blocks.bit_count())
        self._exits = {way.branch: loop for loop in reversed(self._loops) for way in loop.exits}
        self._skipped = {way: self._skipped_by(way) for way in self._targets}
        self._past_writes: dict[Reg, list[Way]] = {}
        self._writes = defaultdict[Reg, list[int]](list)
        for index, step in enumerate(steps):
            for result in step.results:
                self._writes[result].append(index)

    def _search(self) -> tuple[dict[int, int], dict[int, list[int]]]:
        """The blocks that each leads to within one pass, and those that jump back to each loop's first."""
        onwards, latches = dict[int, int](), defaultdict[int, list[int]](list)
        path = {0: iter(self._following[0])}
        while path:
            block = next(reversed(path))
            later = next(path[block], None)
            if later is None:
                del path[block]
                onwards[block] = 1 << block
                for each in self._following[block]:
                    onwards[block] |= onwards.get(each, 0)
            elif later in path:
                latches[later].append(block)
            elif later not in onwards:
                path[later] = iter(self._following[later])
        return onwards, latches

    def _loop(self, jumps_back: tuple[int, list[int]]) -> Loop:
        first, latches = jumps_back
        inside, pending = {first}, list(latches)
        while pending:
            if (block := pending.pop()) not in inside:
                inside.add(block)
                pending += self._preceding[block]
        ways = (way for way, to in self._targets.items() if to not in inside)
        exits = tuple(way for way in ways if self._block_of[way.branch] in inside)
        return Loop(self._blocks[first].start, sum(1 << block for block in inside), exits)

    def _set_of(self, indices: list[int]) -> int:
        return sum({1 << self._block_of[index] for index in indices})

    def loops_around(self, index: int) -> list[Loop]:
        """Innermost first."""
        return [loop for loop in self._loops if loop.blocks >> self._block_of[index] & 1]

    def ends_loop(self, way: Way) -> bool:
        return way.branch in self._exits and way in self._exits[way.branch].exits

    def _skipped_by(self, way: Way) -> int:
        """The blocks to which only the other way leads. To leave a loop is to skip another pass."""
        if way.branch in self._exits:
            return self._exits[way.branch].blocks if self.ends_loop(way) else 0
        own, other = (self._targets[Way(way.branch, each)] for each in (way.is_taken, not way.is_taken))
        return self._within_pass(way.branch, other) & ~self._within_pass(way.branch, own)

    def _within_pass(self, branch: int, target: int) -> int:
        onwards = self._onwards.get(target, 0)
        jumps_back = onwards >> self._block_of[branch] & 1
        loops = self.loops_around(branch)
        return 0 if jumps_back else onwards & loops[0].blocks if loops else onwards

    def ways_past(self, indices: list[int]) -> list[Way]:
        """The ways that skip any of some steps."""
        blocks = self._set_of(indices)
        return [way for way, skipped in self._skipped.items() if skipped & blocks]

    def ways_past_writes(self, register: Reg) -> list[Way]:
        """The ways that leave a register as it was, although it could have been set again."""
        if register not in self._past_writes:
            self._past_writes[register] = self.ways_past(self._writes[register])
        return self._past_writes[register]


@lru_cache(maxsize=64)
def control_of(routine: Routine) -> Control:
    return Control(routine)
