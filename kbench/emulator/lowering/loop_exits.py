"""Finds all that decides whether a thread ever leaves a loop: a backward slice from the loop's exits.

If those registers and local variables are the same at two passes, the thread will repeat itself for ever,
whatever else it computes meanwhile.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

from kbench.core.faults import Space
from kbench.core.graphs import closure
from kbench.emulator.lowering.liveness import liveness_of
from kbench.emulator.lowering.lowered import LoweredKernel, routine_at
from kbench.emulator.lowering.pointers import CROWD, Target, Variable, find_pointers
from kbench.emulator.lowering.steps import Reg, Routine, Step
from kbench.emulator.state.code import Flag, Kind

MOST_STEPS = 50_000
"""In a larger kernel the proof would take longer than it takes to use up the budget of instructions."""

_OF_ONE_THREAD = (Kind.COMPUTE, Kind.LOAD, Kind.STORE, Kind.BRANCH, Kind.CALL, Kind.RETURN, Kind.EXIT)
_BOOKKEEPING = (Kind.ABORT, Kind.UNDEFINE, Kind.ABSORB)
_OF_ONE_WARP = (Kind.SHUFFLE, Kind.VOTE, Kind.MATCH, Kind.REDUCE, Kind.WARP_COMPUTE)


@dataclass(frozen=True, slots=True)
class ExitSlice:
    registers: tuple[Reg, ...]
    local_regions: tuple[int, ...]
    other_memory: frozenset[Target]
    """What else it loads from. The proof holds only if nothing writes there."""
    mixes_lanes: bool


@lru_cache(maxsize=256)
def exit_slice(kernel: LoweredKernel, pcs: tuple[int, ...]) -> ExitSlice | None:
    """`pcs` are those of a backward branch and of the calls that led to it, innermost first.

    None if other threads or the clock may have a say, as they do in a loop that polls.
    """
    if len(kernel.steps) > MOST_STEPS:
        return None
    frames = [(routine := routine_at(kernel, pc), pc - routine.start) for pc in pcs]
    cycles = [(routine, cycle) for routine, index in frames if (cycle := _cycle_through(routine, index))]
    if not cycles:
        return None
    loop = _Loop(kernel, *cycles[-1])
    steps = loop.slice([routine.steps[index] for routine, index in frames])
    targets: set[Target] = set()
    for step in steps:
        if step.kind not in (*_OF_ONE_THREAD, *_BOOKKEEPING, *_OF_ONE_WARP):
            return None
        if step.kind == Kind.LOAD:
            if step.flags & (Flag.STRONG | Flag.VOLATILE) or not loop.addresses[step]:
                return None
            targets |= loop.addresses[step]
    own = {target for target in targets if isinstance(target, Variable) and target.space == Space.LOCAL}
    variables = own - {CROWD} | find_pointers(kernel).crowd if CROWD in own else own
    return ExitSlice(
        _live_registers(steps, frames),
        tuple(variable.number for variable in variables),
        frozenset(targets - own),
        any(step.kind in _OF_ONE_WARP for step in steps),
    )


class _Loop:
    """The outermost loop that a thread is in, with every function that it calls."""

    def __init__(self, kernel: LoweredKernel, routine: Routine, cycle: set[int]) -> None:
        self.addresses = find_pointers(kernel).addresses
        self._places = {routine.steps[index]: (routine, index) for index in cycle}
        self._exits = [routine.steps[i] for i in cycle if not cycle.issuperset(routine.successors(i))]
        self._calls: dict[Routine, list[Step]] = defaultdict(list)
        self._writers: dict[Reg | Target, list[Step]] = defaultdict(list)
        self._controllers = cache(_controllers)
        steps = list(self._places)
        for step in steps:
            if step.callee and step.callee not in self._calls:
                self._places |= {inner: (step.callee, i) for i, inner in enumerate(step.callee.steps)}
                steps += step.callee.steps
            if step.callee:
                self._calls[step.callee].append(step)
            if step.kind in (Kind.EXIT, Kind.ABORT) or (
                step.kind == Kind.RETURN and self._places[step][0] is routine
            ):
                self._exits.append(step)
            for written in (*step.results, *(self.addresses.get(step, ()) if step.kind != Kind.LOAD else ())):
                self._writers[written].append(step)

    def slice(self, also: Iterable[Step]) -> set[Step]:
        return closure([*self._exits, *(step for step in also if step in self._places)], self._needs)

    def _needs(self, step: Step) -> list[Step]:
        """The steps of the loop that give this one its operands, or decide whether it runs."""
        routine, index = self._places[step]
        read = [*step.reads, *(self.addresses[step] if step.kind == Kind.LOAD else ())]
        branches = (routine.steps[branch] for branch in self._controllers(routine)[index])
        return [
            # The slice needs them only once, and thousands of loads may read one crowd of variables.
            *(writer for holder in read for writer in self._writers.pop(holder, ())),
            *(branch for branch in branches if branch in self._places),
            *self._calls.get(routine, ()),
        ]


def _cycle_through(routine: Routine, index: int) -> set[int]:
    """The steps that control can get to from this one, and back from."""
    after = closure(routine.successors(index), routine.successors)
    before: dict[int, list[int]] = defaultdict(list)
    for step in after:
        for successor in routine.successors(step):
            before[successor].append(step)
    return closure([index], before.__getitem__) if index in after else set()


def _controllers(routine: Routine) -> dict[int, list[int]]:
    """For each step, the branches and guarded returns on which it depends whether the step runs."""
    steps, end = routine.steps, len(routine.steps)
    ends = (Kind.RETURN, Kind.EXIT, Kind.ABORT)
    ways = [[*routine.successors(i), *[end] * (step.kind in ends)] for i, step in enumerate(steps)]
    # Bit `j` of `certain[i]` says that every way on from step `i` passes step `j`: `j` postdominates `i`.
    certain, is_changing = [-1] * end + [0], True
    while is_changing:
        is_changing = False
        for index in reversed(range(end)):
            common = -1
            for way in ways[index]:
                common &= certain[way]
            is_changing |= certain[index] != common | 1 << index
            certain[index] = common | 1 << index
    controllers: dict[int, list[int]] = defaultdict(list)
    for branch in (index for index in range(end) if len(ways[index]) > 1):
        # In a loop with no way out, every bit is set. Then all that follows the branch depends on it.
        joined = max(certain[branch], 0) & ~(1 << branch)

        def undecided(indices: Iterable[int], joined: int = joined) -> list[int]:
            return [index for index in indices if index < end and not joined >> index & 1]

        for index in closure(undecided(ways[branch]), lambda index: undecided(ways[index])):
            controllers[index].append(branch)
    return controllers


def _live_registers(steps: set[Step], frames: list[tuple[Routine, int]]) -> tuple[Reg, ...]:
    """What any other register holds is never read, and a stretch may not even have written it."""
    read = {register for step in steps for register in step.reads}
    places = [(routine, index + bool(routine.steps[index].callee)) for routine, index in frames]
    return tuple(
        register
        for register in read
        if any(liveness_of(routine).is_live(register, index) for routine, index in places)
    )
