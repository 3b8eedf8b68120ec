"""What a program's text alone says about its registers. It spares the tracer most index arithmetic."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kbench.core.graphs import closure
from kbench.emulator.isa.subroutines import FIELD
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.steps import Reg, Routine, Step
from kbench.emulator.state.code import Flag, Kind
from kbench.replay.history.operations import library_function

_CALCULATES = (Kind.COMPUTE, Kind.WARP_COMPUTE)
ACCESSES = (Kind.LOAD, Kind.STORE, Kind.ATOMIC)


def is_comparison(step: Step) -> bool:
    """Those within an instruction such as a tensor copy are not the user's."""
    return step.name.startswith(("setp", "testp")) and not step.flags & Flag.BUILT_IN


def is_field(step: Step) -> bool:
    """Whether it loads a field of a tensor map or a texture object, which is no data."""
    return bool(step.flags & Flag.BUILT_IN) and step.instruction.opcode.startswith(FIELD)


class Relevance:
    """Both sets may hold too much, which costs only time."""

    def __init__(self, program: LoweredKernel) -> None:
        self._functions = {id(routine) for routine in program.routines if library_function(routine)}
        forwards: dict[Reg, list[Reg]] = defaultdict(list)
        backwards: dict[Reg, list[Reg]] = defaultdict(list)
        loaded, kept, steering = list[Reg](), list[Reg](), list[Reg]()

        def connect(results: Sequence[Any], sources: Sequence[Any]) -> None:
            for source in sources:
                forwards[source] += results
            for result in results:
                backwards[result] += sources

        for routine in program.routines:
            if id(routine) in self._functions:
                connect(routine.returns, routine.parameters)
                continue
            for step in routine.steps:
                if is_field(step):
                    continue
                if step.kind in _CALCULATES:
                    connect(step.results, step.sources)
                    steering += step.results if is_comparison(step) else ()
                elif step.kind in ACCESSES:
                    loaded += step.results
                    steering += step.sources[:1]
                    kept += step.sources[1:]
                elif step.kind != Kind.ABSORB:
                    loaded += step.results
                    kept += step.sources if step.results else ()
        self.from_memory = closure(loaded, lambda register: forwards.get(register, ()))
        """The registers that may depend on memory or on another thread."""
        ends = [*kept, *self.from_memory.intersection(steering)]
        self._in_histories = closure(ends, lambda register: backwards.get(register, ()))

    def matters(self, routine: Routine, step: Step) -> bool:
        """Whether a step may be part of a history. A library function is one step, made at its return."""
        if id(routine) in self._functions:
            return step.kind in (Kind.CALL, Kind.RETURN)
        if step.kind in (*_CALCULATES, Kind.LOAD, Kind.UNDEFINE):
            return not self._in_histories.isdisjoint(step.results)
        return True
