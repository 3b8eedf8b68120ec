"""Recognises code patterns that change how a step is checked. A routine's callees must be marked first."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from kbench.core.graphs import closure
from kbench.emulator.lowering.steps import Reg, Routine, Step
from kbench.emulator.state.code import Flag, Kind, Mode


def mark_barrier_loops(routine: Routine) -> None:
    barriers = [
        index
        for index, step in enumerate(routine.steps)
        if step.kind == Kind.BARRIER or (step.callee and step.callee.has_barrier)
    ]
    routine.has_barrier = bool(barriers)
    for loop in routine.loops() if barriers else ():
        if bisect_left(barriers, loop.start) < bisect_left(barriers, loop.stop):
            routine.steps[loop[-1]].flags |= Flag.BARRIER_LOOP


def mark_cas_loop_loads(routine: Routine) -> None:
    """Treat the plain load that starts a compare-and-swap loop as atomic.

    In `old = *p; do { atomicCAS(p, old, ...) }`, a stale value only makes the swap fail, so the load is not a
    race. The same goes for other loads through that pointer.
    """
    steps = routine.steps
    compared = [register for index in range(len(steps)) for register in _compared(steps, index)]
    if not compared:
        return
    tracer = _Tracer(steps)
    registers, loads = tracer.origins(compared)
    routine.compared = [home for home in routine.parameters if isinstance(home, Reg) and home in registers]
    pointers = [(tracer.origins(load.sources)[0], load.offset) for load in loads]
    for step in steps if loads else ():
        if step.kind == Kind.LOAD:
            own, _ = tracer.origins(step.sources)
            if any(offset == step.offset and own & pointer for pointer, offset in pointers):
                step.flags |= Flag.STRONG


def _compared(steps: list[Step], index: int) -> Iterator[Reg]:
    step = steps[index]
    if step.mode == Mode.CAS:
        yield step.sources[1]
    elif step.callee:
        yield from _arguments(steps, index, step.callee.compared)


def _arguments(steps: list[Step], call: int, parameters: Iterable[object]) -> Iterator[Reg]:
    """Yield the registers that this call passes for `parameters`.

    All calls of a function use the same parameter registers, so the argument is the last move before the
    call.
    """
    for parameter in parameters:
        for index in reversed(range(call)):
            if parameter in steps[index].results:
                yield steps[index].sources[0]
                break


class _Tracer:
    def __init__(self, steps: list[Step]) -> None:
        self.copied_from: dict[Reg, list[Reg]] = {}
        self.loaded_by: dict[Reg, Step] = {}
        casts: dict[object, list[Reg]] = {}
        stored: dict[Reg, list[Reg]] = {}
        for step in steps:
            # A variable whose address is taken lives in the frame, at a constant address.
            if step.kind == Kind.STORE and step.sources[0].pinned:
                stored.setdefault(step.sources[0], []).extend(step.sources[1:])
        for index, step in enumerate(steps):
            if step.callee:
                # A callee that only copies, such as `__float_as_int`, is treated as a cast.
                is_cast = all(_is_copy(part) or part.kind == Kind.RETURN for part in step.callee.steps)
                arguments = list(_arguments(steps, index, step.callee.parameters)) if is_cast else []
                casts |= dict.fromkeys(step.callee.returns, arguments)
            elif _is_copy(step):
                self.copied_from.setdefault(step.results[0], []).extend(
                    casts.get(step.sources[0], step.sources[:1])
                )
            elif step.kind == Kind.LOAD:
                self.loaded_by |= dict.fromkeys(step.results, step)
                for result in step.results:
                    self.copied_from.setdefault(result, []).extend(stored.get(step.sources[0], ()))

    def origins(self, registers: Iterable[Reg]) -> tuple[set[Reg], list[Step]]:
        """Return the registers that `registers` may be copies of, and the loads that write any of them."""
        seen = closure(registers, lambda register: self.copied_from.get(register, ()))
        return seen, [self.loaded_by[register] for register in seen if register in self.loaded_by]


def _is_copy(step: Step) -> bool:
    """Whether the step copies a value, perhaps changing its width."""
    return step.kind == Kind.COMPUTE and step.instruction.opcode.startswith(
        ("mov", "cvt", "ld", "st", "call")
    )
