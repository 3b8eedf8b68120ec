"""Compiles the semantics of one instruction, or of several, into a function on a warp's registers.

A handler is `int (registers, operands, lanes)`. `operands` points at 32-bit register numbers, for one
instruction with its results first. A register holds one 32-bit word for each lane or, if its number is odd,
one 64-bit word. A handler returns 0 unless it has declined to do anything.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from llvmlite import ir

from kbench.core.device import WARP_SIZE
from kbench.emulator.isa.semantics import Semantics
from kbench.emulator.native.linker import is_compiled, link
from kbench.emulator.native.values import BUILDER, F64, PRED, S64, U32, U64, Scalar, Value, constant, select

_MODULES = (__name__, f"{__package__}.lookup")
"""The second imports every table of instructions."""

REGISTER_SHIFT = 6
"""A register starts at byte `(number & ~1) << REGISTER_SHIFT` of its warp's file."""


@dataclass(frozen=True, slots=True)
class Part:
    """One instruction of a formula. Its operands are places in the handler's `operands`."""

    name: str
    semantics: Semantics = field(repr=False, compare=False)
    results: tuple[int, ...]
    sources: tuple[int, ...]
    guard: int | None = None
    is_guard_negated: bool = False


@dataclass(frozen=True)
class Formula:
    """It names no register, so all code of one shape shares a handler, even in another kernel."""

    parts: tuple[Part, ...]
    wide: tuple[bool, ...]
    kept: tuple[int, ...]
    """The operands whose last values are written to their registers."""
    literals: tuple[int | None, ...] = ()
    """For each operand, its value if that is constant. The handler of one instruction knows none."""

    @property
    def is_fused(self) -> bool:
        return bool(self.literals)

    @cached_property
    def symbol(self) -> str:
        types = [(part.semantics.results, part.semantics.sources) for part in self.parts]
        return "handler_" + hashlib.sha256(repr((self, types)).encode()).hexdigest()[:24]


def handler(name: str, semantics: Semantics, wide: Sequence[bool]) -> int:
    """The address of the handler for the instruction `name`, on registers of the given widths."""
    results = tuple(range(len(semantics.results)))
    part = Part(name, semantics, results, tuple(range(len(results), len(results) + len(semantics.sources))))
    return formula_handler(Formula((part,), tuple(wide), results))


def spread_handler(name: str, semantics: Semantics, wide: Sequence[bool]) -> int:
    """Like `handler`, but for `semantics.spread`, which works on the registers' masks of undefined bits."""
    assert semantics.spread is not None
    results = tuple(Scalar("u", scalar.bits) for scalar in semantics.results)
    sources = tuple(Scalar("u", scalar.bits) for scalar in semantics.sources)
    spread = replace(semantics, results=results, sources=sources, compute=semantics.spread)
    return handler(f"spread {name}", spread, wide)


def formula_handler(formula: Formula) -> int:
    return link(formula.symbol, lambda: _Emitter(formula).emit(), *_MODULES, is_hurried=formula.is_fused)


def has_handler(formula: Formula) -> bool:
    """Whether `formula_handler` would need no compiler."""
    return is_compiled(formula.symbol, *_MODULES)


class _Emitter:
    def __init__(self, formula: Formula) -> None:
        self._formula, self._module = formula, ir.Module()
        function = ir.Function(self._module, ir.FunctionType(S64.llvm(), [S64.llvm()] * 3), formula.symbol)
        self._builder = ir.IRBuilder(function.append_basic_block())
        BUILDER.set(self._builder)
        self._registers, self._operands, lanes = (Value(argument, S64) for argument in function.args)
        self._active = Value(self._builder.bitcast(lanes.to(U32).llvm, PRED.llvm(WARP_SIZE)), PRED)
        self._values = {
            operand: constant(literal, self._word(operand), WARP_SIZE)
            for operand, literal in enumerate(formula.literals)
            if literal is not None
        }

    def emit(self) -> Any:
        builder, formula = self._builder, self._formula
        doubles = [value for part in formula.parts for value in self._apply(part) if value.type == F64]
        if doubles and formula.is_fused:
            # A double keeps the payload of a NaN operand, and LLVM may reorder those. So that fusing never
            # changes a bit, a fused formula leaves such a NaN to the single instructions.
            has_nan = doubles[0].like(0) != 0
            for value in doubles:
                has_nan |= value != value
            lanes = Value(builder.bitcast((has_nan & self._active).llvm, U32.llvm()), U32)
            with builder.if_then((lanes != 0).llvm, likely=False):
                builder.ret(constant(1, S64).llvm)
        for operand in formula.kept:
            place = self._place(operand)
            old = Value(builder.load(place, align=4), self._word(operand))
            builder.store(select(self._active, self._values[operand], old).llvm, place, align=4)
        builder.ret(constant(0, S64).llvm)
        return self._module

    def _apply(self, part: Part) -> tuple[Value, ...]:
        semantics = part.semantics
        inputs = [
            self._read(operand).to(Scalar("u", scalar.bits)).view(scalar)
            for operand, scalar in zip(part.sources, semantics.sources, strict=True)
        ]
        passed = None if part.guard is None else (self._read(part.guard) != 0) ^ int(part.is_guard_negated)
        computed = semantics.compute(*inputs)
        outputs = computed if isinstance(computed, tuple) else (computed,)
        for operand, value, scalar in zip(part.results, outputs, semantics.results, strict=True):
            bits = value.view(Scalar("s" if scalar.kind == "s" else "u", scalar.bits)).to(self._word(operand))
            self._values[operand] = bits if passed is None else select(passed, bits, self._read(operand))
        return outputs

    def _read(self, operand: int) -> Value:
        if operand not in self._values:
            loaded = self._builder.load(self._place(operand), align=4)
            self._values[operand] = Value(loaded, self._word(operand))
        return self._values[operand]

    def _word(self, operand: int) -> Scalar:
        return U64 if self._formula.wide[operand] else U32

    def _place(self, operand: int) -> Any:
        builder = self._builder
        pointer = builder.inttoptr((self._operands + 4 * operand).llvm, U32.llvm().as_pointer())
        number = Value(builder.load(pointer), U32).to(S64)
        address = self._registers + ((number & ~1) << REGISTER_SHIFT)
        return builder.inttoptr(address.llvm, self._word(operand).llvm(WARP_SIZE).as_pointer())
