"""Finds the stretches of ops that only compute on registers, and describes each as one formula.

A debug build spends most of its ops on moves, on addresses, and on calls of functions such as `fmaxf`. In a
formula the moves vanish, constants fold, and only what a later op reads is written to the registers.
"""

from dataclasses import dataclass
from functools import lru_cache

from kbench.emulator.isa.handlers import Formula, Part
from kbench.emulator.lowering.liveness import liveness_of
from kbench.emulator.lowering.steps import Reg, Routine, Step, literal_in
from kbench.emulator.state.code import Flag, Kind

MOST_OPS = 96
"""LLVM takes more than twice as long over twice as many."""


@dataclass(frozen=True, slots=True)
class Fusion:
    formula: Formula
    registers: tuple[Reg, ...]
    """Those that the formula's operands stand for."""
    length: int
    """How many of its own routine's steps it covers."""
    work: int
    """That, and those of its callees."""
    calls: tuple[int, ...]
    """Where its calls are, counted from its start."""


def stretch_end(routine: Routine, start: int) -> int:
    """The index of the first step after the longest stretch that begins at `start`."""
    if not routine.function.is_entry and _body(routine):
        return start  # It is part of its callers' stretches.
    end, work = start, 0
    while (ops := _inlined(routine.steps[end])) and work + len(ops) <= MOST_OPS:
        end, work = end + 1, work + len(ops)
    return end


def fuse(routine: Routine, start: int, end: int) -> Fusion:
    own = routine.steps[start:end]
    ops = [op for step in own for op in _inlined(step)]
    numbers: dict[Reg, int] = {}

    def numbered(*registers: Reg) -> tuple[int, ...]:
        return tuple(numbers.setdefault(register, len(numbers)) for register in registers)

    parts = tuple(
        Part(
            op.name,
            op.semantics,
            numbered(*op.results),
            numbered(*op.sources),
            numbered(op.guard)[0] if op.guard else None,
            bool(op.flags & Flag.NEGATED_GUARD),
        )
        for op in ops
        if op.semantics
    )
    liveness = liveness_of(routine)
    written = dict.fromkeys(register for op in ops if op.semantics for register in op.results)
    kept = numbered(*(register for register in written if liveness.is_live(register, end)))
    wide, literals = tuple(register.wide for register in numbers), tuple(map(literal_in, numbers))
    calls = tuple(index for index, step in enumerate(own) if step.callee)
    return Fusion(Formula(parts, wide, kept, literals), tuple(numbers), len(own), len(ops), calls)


def _inlined(step: Step) -> tuple[Step, ...]:
    """All the ops that a step runs, or none if it does more than compute."""
    if step.kind in (Kind.COMPUTE, Kind.ABSORB):
        return (step,)
    body = _body(step.callee) if step.callee and not step.guard else ()
    return (step, *body) if body else ()


@lru_cache(maxsize=1024)
def _body(callee: Routine) -> tuple[Step, ...]:
    ops: list[Step] = []
    for step in callee.steps:
        if step.kind == Kind.RETURN and not step.guard:
            return (*ops, step)
        if not (inner := _inlined(step)) or len(ops) > MOST_OPS:
            break
        ops += inner
    return ()
