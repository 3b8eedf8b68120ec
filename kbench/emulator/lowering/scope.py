"""Resolves one function's operands, and collects its steps."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from kbench.core.faults import Space
from kbench.core.heap import line_code
from kbench.emulator.isa.lookup import lookup
from kbench.emulator.isa.semantics import Semantics
from kbench.emulator.isa.subroutines import SUBROUTINES
from kbench.emulator.lowering.layout import RESERVED_SHARED, Layout, padded
from kbench.emulator.lowering.lifetimes import LoopLocal, loop_locals
from kbench.emulator.lowering.steps import InMemory, Label, Reg, Routine, Step
from kbench.emulator.lowering.subscripts import overrun_array
from kbench.emulator.lowering.uniforms import SPECIAL_REGISTERS, Uniforms
from kbench.emulator.native.values import PRED, U32, U64, Scalar
from kbench.emulator.state.code import (
    REGIONS_PER_SPACE,
    SHARED_REGIONS,
    SPACE_SHIFT,
    WINDOW_SHIFT,
    Flag,
    Kind,
    shortened,
)
from kbench.ptx.symbols import FunctionNames, Name, described_array
from kbench.ptx.syntax import (
    SINK,
    Address,
    Function,
    Group,
    Instruction,
    Literal,
    Module,
    Operand,
    Register,
    Symbol,
    Variable,
)

_STACK_POINTERS = ("%SP", "%SPL")
_RESERVED_SHARED_OFFSETS = ("%reserved_smem_offset_begin", "%reserved_smem_offset_1")
_CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


class CannotLowerError(Exception):
    """The emulator does not support this instruction. The argument, if any, names the unsupported part."""


def flattened(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)


class Scope:
    def __init__(
        self,
        routine: Routine,
        module: Module,
        names: FunctionNames | None,
        sources: Mapping[str, list[str]],
        layout: Layout,
        uniforms: Uniforms,
    ) -> None:
        self.routine = routine
        self.function = routine.function
        self.module = module
        self.layout = layout
        self.uniforms = uniforms
        self.instruction = Instruction("entry", (), None, None, self.function.ptx_line)
        self.labels = {name: Label() for name in self.function.labels}
        self.carry = Reg("carry", False)
        self._names = [*names.parameters, *names.variables] if names else []
        self._sources = sources
        self._registers: dict[str, Reg] = {}
        self._frames: dict[str, list[tuple[int, int]]] = {}
        self._parameters: dict[str, Reg | InMemory] = {}
        self._depot: str | None = None
        self._declare_variables()
        self._loop_locals: dict[int, list[LoopLocal]] = {}
        for local in loop_locals(self.function, self._names) if not routine.is_library else ():
            self._loop_locals.setdefault(local.start, []).append(local)

    def renew_variables(self, index: int) -> None:
        """If a scope inside a loop starts at this instruction, mark its variables as uninitialised again."""
        for _, name, carriers in self._loop_locals.get(index, ()):
            for register in carriers:
                self.emit(Kind.UNDEFINE, (self.register(register),))
            if self._depot and name.symbol == self._depot and self._has_own_region(name):
                extent = self.layout.set_apart(self._local_address(self._depot, name.offset))
                self.emit(Kind.FORGET, offset=extent.base, width=extent.lane_stride)

    def _has_own_region(self, name: Name) -> bool:
        """Whether no other variable overlaps this one.

        Return-value optimisation makes two variables share memory.
        """
        others = (other for other in self._names if other.symbol == name.symbol and other is not name)
        return name.type.size > 0 and not any(
            -other.type.size < other.offset - name.offset < name.type.size for other in others
        )

    def _declare_variables(self) -> None:
        function = self.function
        address_taken = {
            operand.name
            for instruction in function.body or ()
            if instruction.opcode.startswith(("mov", "cvta"))
            for operand in instruction.operands
            if isinstance(operand, Symbol)
        }
        if not function.is_entry:
            self.routine.parameters = [self._declare_parameter(p, address_taken) for p in function.parameters]
            self.routine.returns = [self._declare_parameter(p, address_taken) for p in function.returns]
            for home in (*self.routine.parameters, *self.routine.returns):
                if isinstance(home, Reg):
                    home.pinned = True
        for variable in function.variables.values():
            if variable.space == "param":
                self._declare_parameter(variable, address_taken)
            elif variable.space == "local":
                self._declare_local(variable)

    @cached_property
    def short_spaces(self) -> set[Space]:
        """The state spaces other than shared whose pointers have 32 bits, as they do in Triton's code."""
        return {Space.LOCAL} if _uses_short_local_pointers(self.module) else set()

    @property
    def line_code(self) -> int:
        """The user's line of this instruction, as the heap notes it."""
        location = self.instruction.location
        while location and location.file not in self._sources:
            location = location.inlined_at
        return (
            line_code(list(self._sources).index(location.file), location.line)
            if location
            else line_code(0, 0)
        )

    def _declare_parameter(self, variable: Variable, address_taken: set[str]) -> Reg | InMemory:
        home: Reg | InMemory
        if variable.space == "reg":
            home = self.register(variable.name)
        elif variable.size <= 8 and variable.name not in address_taken:
            home = Reg(variable.name, variable.size > 4)
        else:
            name = next((name.name for name in self._names if name.symbol == variable.name), "a parameter")
            home = InMemory(self.layout.frame(variable.size, [], name)[0][1], variable.size)
        self._parameters[variable.name] = home
        return home

    def _declare_local(self, variable: Variable) -> None:
        self.emit(Kind.FORGET, offset=self.layout.local_size, width=padded(variable.size))
        inside = [name for name in self._names if name.symbol == variable.name]
        if described := described_array(variable.name, variable.size):
            inside = [described]
        if inside and not self.layout.has_room_for(inside, self.routine.is_library):
            self.layout.whole_frames += 1
            inside = []
        is_depot = variable.name.startswith("__local_depot")
        self._frames[variable.name] = self.layout.frame(
            variable.size, inside, "local memory" if is_depot else variable.name
        )
        if is_depot and inside:
            self._depot = variable.name

    def emit(
        self, kind: Kind, results: tuple[Reg, ...] = (), sources: tuple[Reg, ...] = (), **fields: Any
    ) -> Step:
        step = Step(kind, self.instruction, results, sources, **fields)
        if self.routine.is_library:
            step.flags |= Flag.LIBRARY | Flag.BUILT_IN * (self.function.name in SUBROUTINES)
        self.routine.steps.append(step)
        return step

    def apply(
        self, name: str, semantics: Semantics, results: tuple[Reg, ...], sources: tuple[Reg, ...]
    ) -> None:
        self.emit(
            Kind.COMPUTE,
            results,
            sources,
            name=name,
            semantics=semantics,
            width=semantics.results[0].bits // 8,
        )

    def compute(self, opcode: str, result: Reg, *sources: Reg) -> Reg:
        semantics = lookup(opcode, 1, len(sources))
        assert semantics is not None, opcode
        self.apply(opcode, semantics, (result,), sources)
        return result

    def move(self, result: Reg, source: Reg) -> None:
        self.compute("mov.b64" if result.wide else "mov.b32", result, source)

    def place(self, label: Label) -> None:
        self.emit(Kind.JOIN, label=label)

    def fresh(self, type_name: str, name: str = "") -> Register:
        name = name or f"temporary {len(self._registers)}"
        self._registers.setdefault(name, Reg(name, type_name.endswith("64")))
        return Register(name)

    def register(self, name: str) -> Reg:
        if name not in self._registers:
            declared = self.function.registers.get(name)
            if declared is None or declared == "b128":
                raise CannotLowerError(f"the register {name}")
            self._registers[name] = Reg(name, declared.endswith("64"))
        return self._registers[name]

    def result(self, operand: Operand, scalar: Scalar) -> Reg:
        if operand == SINK:
            return Reg("_", scalar.bits == 64)
        if not isinstance(operand, Register):
            raise CannotLowerError
        return self.register(operand.name)

    def constant(self, value: int, wide: bool = False) -> Reg:
        return self.uniforms.constant(value, wide)

    def source(self, operand: Operand, scalar: Scalar) -> Reg:
        wide = scalar.bits == 64
        if isinstance(operand, Literal):
            return self.constant(_literal_bits(operand, scalar), wide)
        if not isinstance(operand, Register | Symbol):
            raise CannotLowerError
        if operand.name in SPECIAL_REGISTERS:
            return self.uniforms.special(operand.name)
        if isinstance(operand, Symbol):
            return self._symbol_value(operand, wide)
        if (address := self.frame_address(operand, 0)) is not None:
            return self.constant(address, True)
        if operand.name in _RESERVED_SHARED_OFFSETS:
            return self.constant(shortened(self.layout.address(RESERVED_SHARED)), wide)
        if operand.name in _CLOCKS:
            return self.emit(Kind.CLOCK, (Reg(operand.name, wide),)).results[0]
        register = self.register(operand.name)
        return self.compute("not.pred", Reg("negation", False), register) if operand.negated else register

    def frame_address(self, base: Operand | None, offset: int) -> int | None:
        """Translate `%SP + offset` to the region of the variable there. Any other base gives None."""
        if self._depot and isinstance(base, Register) and base.name in _STACK_POINTERS:
            return self._local_address(self._depot, offset)
        return None

    def parameter_home(self, operand: Operand | None) -> Reg | InMemory | None:
        return self._parameters.get(operand.name) if isinstance(operand, Symbol) else None

    def address(self, operand: Operand, shared: bool) -> tuple[Reg, int, int]:
        """Translate `[base + offset]` into the register, offset and flags of a memory step."""
        if not isinstance(operand, Address):
            raise CannotLowerError
        flags = Flag.SHORT_ADDRESS if shared else 0
        if isinstance(operand.base, Symbol):
            known, _ = self._symbol_address(operand.base.name, operand.base.offset + operand.offset)
            return self.constant(known, True), 0, 0
        if (in_frame := self.frame_address(operand.base, operand.offset)) is not None:
            return self.constant(self._overrun(operand.offset) or in_frame, True), 0, 0
        offset = (operand.offset + 2**63) % 2**64 - 2**63
        return self.source(operand.base or Literal(0), U32 if shared else U64), offset, flags

    def guard(self, predicate: Register) -> tuple[Reg, int]:
        return self.source(Register(predicate.name), PRED), Flag.NEGATED_GUARD if predicate.negated else 0

    @cached_property
    def _local_arrays(self) -> list[Name]:
        return [name for name in self._names if name.symbol == self._depot and name.type.kind == "array"]

    def _overrun(self, offset: int) -> int | None:
        """If the source line reaches this frame offset by overrunning an array, return that address."""
        location = self.instruction.location
        if not (self._depot and location and location.file in self._sources):
            return None
        array = overrun_array(self._sources[location.file], location.line, self._local_arrays, offset)
        return self._local_address(self._depot, array.offset) + offset - array.offset if array else None

    def _symbol_value(self, symbol: Symbol, wide: bool) -> Reg:
        address, is_shared = self._symbol_address(symbol.name, symbol.offset)
        fits = (address >> WINDOW_SHIFT) % REGIONS_PER_SPACE < SHARED_REGIONS
        if not wide and address >> SPACE_SHIFT == Space.PARAM:
            self.short_spaces.add(Space.PARAM)
        is_short = is_shared or (fits and address >> SPACE_SHIFT in self.short_spaces)
        if not (wide or is_short):
            raise CannotLowerError(f"a 32-bit address of {symbol.name}")
        value = self.constant(shortened(address) if is_short else address, wide)
        if is_short and address >> SPACE_SHIFT == Space.PARAM:
            self.uniforms.short_parameters[value] = address
        return value

    def _symbol_address(self, name: str, offset: int) -> tuple[int, bool]:
        """Its generic address, and whether it is in shared memory."""
        if name in self._frames:
            return self._local_address(name, offset), False
        if isinstance(home := self._parameters.get(name), InMemory):
            return home.address + offset, False
        if name in self.module.functions:
            return self.layout.function_address(name), False
        variable = self.function.variables.get(name) or self.module.variables.get(name)
        if self.function.is_entry:
            variable = variable or next((p for p in self.function.parameters if p.name == name), None)
        if variable is None or home or variable.space not in ("global", "const", "shared", "param"):
            raise CannotLowerError(f"the address of {name}")
        if variable.extern and variable.space != "shared":
            raise CannotLowerError(f"code that uses the external variable {name}")
        return self.layout.address(variable) + offset, variable.space == "shared"

    def _local_address(self, frame: str, offset: int) -> int:
        pieces = self._frames[frame]
        start, address = pieces[max(bisect_right(pieces, offset, key=lambda piece: piece[0]) - 1, 0)]
        return address + offset - start


@lru_cache(maxsize=1)  # Each of a module's functions asks.
def _uses_short_local_pointers(module: Module) -> bool:
    return any(map(_has_short_local_pointers, module.functions.values()))


def _has_short_local_pointers(function: Function) -> bool:
    """Some versions of LLVM declare a stack pointer of 64 bits, and cut it to 32 before they use it."""
    pointers = ["%SPL"] + [
        operand.base.name
        for instruction in function.body or ()
        if ".local" in instruction.opcode
        for operand in instruction.operands
        if isinstance(operand, Address) and isinstance(operand.base, Register)
    ]
    return any(function.registers.get(name, "").endswith("32") for name in pointers)


def _literal_bits(literal: Literal, scalar: Scalar) -> int:
    value = literal.value
    if scalar == PRED:
        return int(value != 0)
    if isinstance(value, int) and (scalar.kind != "f" or literal.float_bits == scalar.bits):
        return value
    if literal.float_bits:
        size = literal.float_bits // 8
        value = float(np.array(value, f"u{size}").view(f"f{size}"))
    if scalar.bits not in (32, 64):
        raise CannotLowerError
    with np.errstate(over="ignore"):
        return int(np.array(value, f"f{scalar.bits // 8}").view(f"u{scalar.bits // 8}"))
