"""Decides, once for each op of a program, what the recorder does about it."""

import zlib
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.findings import Origin
from kbench.emulator.device.sites import user_lines
from kbench.emulator.isa.fragments import Fragment
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.lowering.lowered import LoweredKernel
from kbench.emulator.lowering.steps import Reg, Routine, Step, literal_in
from kbench.emulator.state.code import SPACE_SHIFT, Kind
from kbench.ptx.symbols import Name
from kbench.replay.history.nodes import Role, Trait
from kbench.replay.history.operations import instruction, library_function
from kbench.replay.history.parts import (
    Bytes,
    Outputs,
    computed,
    constant_registers,
    mixed_in_warp,
    moved,
    scalars_in,
    width_of,
)
from kbench.replay.history.plans import Action, Part, Recipe
from kbench.replay.history.relevance import Relevance, is_comparison, is_field
from kbench.replay.history.rounding.rules import NUMBERS
from kbench.replay.numbers import FIRST_FLOAT, Format, scalar_of_type
from kbench.replay.variables import assigned, mentions, register_names, text_at

_PART = np.dtype(Part)


@dataclass(frozen=True, slots=True, eq=False)
class Recipes:
    table: Any
    """A `Recipe` for each op."""
    parts: list[NDArray[Any]]
    """The memory that the table points to."""
    names: list[Name | None]
    """`Node.name` is an index into these."""


@dataclass(slots=True)
class _Plan:
    action: Action
    outputs: Outputs = field(default_factory=list)
    """The same for all lanes. Those of a matrix instruction are not, and come from `_matrix_parts`."""
    role: Role = Role.COMPUTED
    traits: int = 0
    decides: bool = False


@lru_cache(maxsize=8)
def recipes_for(program: LoweredKernel) -> Recipes:
    relevance, first_op = Relevance(program), program.ops.ctypes.data
    table: Any = (Recipe * len(program.steps))()
    numbers: dict[int, int] = {}
    names: list[Name | None] = [None]
    parts: list[NDArray[Any]] = []
    for routine in program.routines:
        planner, function = _Planner(program, routine), library_function(routine)
        for pc, step in enumerate(routine.steps, routine.start):
            recipe = table[pc]
            if not relevance.matters(routine, step):
                continue
            named = planner.names(pc, step)
            for name in named.values():
                if numbers.setdefault(id(name), len(names)) == len(names):
                    names.append(name)
            plan, operation = planner.plan(step, named), function or instruction(step.name)
            if plan.action == Action.VOTE:
                table[pc + 1].tally = step.results[0].number
            if plan.outputs or step.kind == Kind.WARP_COMPUTE:
                parts.append(_parts(step, plan, {each: numbers[id(name)] for each, name in named.items()}))
                lanes, recipe.outputs, positions = parts[-1].shape
                recipe.parts, recipe.inputs = parts[-1].ctypes.data, positions - 1
                recipe.lane_stride = recipe.outputs * positions if lanes > 1 else 0
            recipe.line = _line_number(next(user_lines(program, pc), None))
            recipe.op = first_op + pc * program.ops.itemsize
            recipe.action, recipe.role, recipe.traits = plan.action, plan.role, plan.traits
            recipe.decides = plan.decides and not relevance.from_memory.isdisjoint(step.results)
            recipe.follows_pointer = plan.action == Action.ACCESS and step.sources[0] in relevance.from_memory
            recipe.rule, recipe.clamp = NUMBERS[operation.rule], operation.clamp
            recipe.accuracy = operation.accuracy
    return Recipes(table, parts, names)


def _parts(step: Step, plan: _Plan, names: dict[Reg, int]) -> NDArray[Any]:
    """By lane, output and position. Where all lanes are alike, there is one."""
    if step.kind == Kind.WARP_COMPUTE:
        return _matrix_parts(step, names)
    return np.array(_encoded(plan.outputs, names), _PART).reshape(1, len(plan.outputs), -1)


def _line_number(origin: Origin | None) -> int:
    """The same for one line of source in every kernel of a job."""
    return zlib.crc32(str(origin).encode(errors="replace")) if origin else 0


@cache
def _matrix_template(fragments: tuple[Fragment, ...], wide: tuple[bool, ...]) -> NDArray[Any]:
    """Parts by lane, output and position, with each register's place among the operands for its number."""
    registers = tuple(Reg("", is_wide, number=place) for place, is_wide in enumerate(wide))
    results = fragments[-1].registers
    lanes = mixed_in_warp(fragments, registers[:results], registers[results:])
    rows = [row for outputs in lanes for row in _encoded(outputs, {})]
    return np.array(rows, _PART).reshape(len(lanes), len(lanes[0]), -1)


def _matrix_parts(step: Step, names: dict[Reg, int]) -> NDArray[Any]:
    assert step.semantics
    registers = (*step.results, *step.sources)
    template = _matrix_template(step.semantics.fragments, tuple(register.wide for register in registers))
    parts = template.view(np.uint8).copy().view(template.dtype)
    parts["name"] = np.array([names.get(register, 0) for register in registers])[template["register"]]
    parts["register"] = np.array([register.number for register in registers])[template["register"]]
    return parts


def _encoded(outputs: Outputs, names: dict[Reg, int]) -> list[tuple[int, ...]]:
    ends = {target.register: target.byte + target.size for target, *_ in outputs}
    rows: list[tuple[int, ...]] = []
    for output in outputs:
        for part in output:
            register, end = part.register, part.byte + part.size
            if register is None:
                rows.append((0, 0, part.byte, part.size, part.format, part.lane, 0))
            else:
                padding = width_of(register) - end if ends.get(register) == end else 0
                number, name = register.number, names.get(register, 0)
                rows.append((number, name, part.byte, part.size, part.format, part.lane, padding))
    return rows


def _whole(register: Reg, form: Format = Format.UNSIGNED) -> Bytes:
    return Bytes(register, 0, width_of(register), form)


class _Planner:
    def __init__(self, program: LoweredKernel, routine: Routine) -> None:
        self._program, self._routine = program, routine
        self._uniforms = {*program.uniforms.specials.values(), *program.uniforms.parameters.values()}
        self._constants = constant_registers(routine)
        self._is_function = library_function(routine) is not None
        self._variables = register_names(program, routine)

    def names(self, pc: int, step: Step) -> dict[Reg, Name]:
        """The variable that each result assigns. Receiving an argument is no step of a history."""
        named = {}
        for register in step.results:
            candidates = assigned(self._program, step, register, self._variables)
            candidates = [name for name in candidates if name.type.kind != "pointer"]
            if candidates and not any(source in self._routine.parameters for source in step.sources):
                origins = user_lines(self._program, pc)
                text = " ".join(text_at(self._program.ptx, origin) for origin in origins)
                named[register] = max(candidates, key=lambda name: (mentions(text, name.name), name.line))
        return named

    def plan(self, step: Step, named: dict[Reg, Name]) -> _Plan:
        results = [[_whole(register)] for register in step.results]
        match step.kind:
            case Kind.COMPUTE if step.semantics:
                return self._compute(step, step.semantics, named)
            case Kind.WARP_COMPUTE if step.semantics:
                return _Plan(Action.MOVE if len(step.semantics.fragments) == 2 else Action.MAKE)
            case Kind.LOAD if is_field(step):
                return _Plan(Action.MAKE, results, traits=Trait.VARIES)
            case Kind.LOAD | Kind.STORE:
                registers = step.results or step.sources[1:]
                return _Plan(Action.ACCESS, [[Bytes(register, 0, step.width)] for register in registers])
            case Kind.ATOMIC:
                form, size = scalars_in(step.name)[0]
                halves = [[Bytes(step.sources[-1], byte, size, form)] for byte in range(0, step.width, size)]
                return _Plan(Action.ACCESS, halves)
            case Kind.FORGET:
                return _Plan(Action.FORGET)
            case Kind.UNDEFINE:
                return _Plan(Action.MAKE, results, Role.UNSET, Trait.VARIES | Trait.FROM_MEMORY)
            case Kind.ACTIVE_MASK | Kind.CLOCK | Kind.ELECT | Kind.MBARRIER if results:
                return _Plan(Action.MAKE, results, traits=Trait.VARIES)
            case Kind.SHUFFLE:
                sizes = zip(step.results, (4, 1), strict=False)
                return _Plan(
                    Action.SHUFFLE, [[Bytes(to, 0, size), _whole(step.sources[0])] for to, size in sizes]
                )
            case Kind.VOTE | Kind.MATCH | Kind.REDUCE:
                outputs = [[*result, _whole(step.sources[0])] for result in results]
                return _Plan(Action.COMBINE, outputs, decides=step.kind == Kind.VOTE)
            case Kind.BARRIER if step.results:
                return _Plan(Action.VOTE, [[*results[0], Bytes(step.sources[2], 0, 1, Format.TRUTH)]])
            case Kind.CALL if step.callee and library_function(step.callee):
                return _Plan(Action.ENTER)
            case Kind.RETURN if self._is_function:
                homes = [
                    home
                    for home in (*self._routine.returns, *self._routine.parameters)
                    if isinstance(home, Reg)
                ]
                return _Plan(
                    Action.LEAVE,
                    [[_whole(home, Format.F64 if home.wide else Format.F32) for home in homes]],
                )
        return _Plan(Action.IGNORE)

    def _compute(self, step: Step, semantics: Semantics, named: dict[Reg, Name]) -> _Plan:
        if semantics.flow == Flow.COPY:
            (result,), (source,) = step.results, step.sources
            if leaf := self._leaf(step, named.get(result)):
                return leaf
            if result.wide == source.wide and not named:
                return _Plan(Action.COPY)
        if step.name.startswith("selp"):
            parts = [Bytes(register, 0, step.width) for register in (*step.results, *step.sources[:2])]
            return _Plan(Action.SELECT, [[*parts, Bytes(step.sources[2], 0, 1)]])
        # A variable that is a field of another's bits is a number of its own.
        if (step.name.startswith("mov") or not named) and (moves := moved(step, semantics, self._constants)):
            return _Plan(Action.MOVE, moves)
        decides = is_comparison(step)
        return _Plan(Action.MAKE, computed(step, semantics), decides=decides)

    def _leaf(self, step: Step, name: Name | None) -> _Plan | None:
        (result,), (source,) = step.results, step.sources
        literal = literal_in(source)
        stated = scalars_in(step.instruction.opcode)
        if (literal is None and source not in self._uniforms) or not stated:
            return None
        declared = scalar_of_type(name.type) if name else None
        size = min(stated[-1][1], step.width, width_of(result))
        form = declared[0] if declared and declared[1] == size else stated[-1][0]
        parts = [[Bytes(register, 0, size, form) for register in (result, source)]]
        if literal is None:
            return _Plan(Action.MAKE, parts, Role.PARAMETER, Trait.VARIES)
        is_address = form < FIRST_FLOAT and Space.NULL < literal >> SPACE_SHIFT <= Space.FUNCTION
        return None if is_address else _Plan(Action.MAKE, parts, Role.CONSTANT)
