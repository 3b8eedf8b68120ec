"""Finds the 32-bit operation whose overflow sent an access to the wrong place.

One thread is replayed, and beside each integer it carries the value that arithmetic without overflow would
have given. PTX adds and multiplies signed and unsigned numbers alike, so there are two such values, and a
later division or widening shows which one is meant. An overflow is blamed only if the access would have been
in bounds without it, so one that is intended, as in a hash, is not.
"""

import ctypes
import re
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Annotated, Any

import numpy as np

from kbench.core.faults import Space
from kbench.core.job import Progress
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.lowering.steps import Step, literal_in
from kbench.emulator.machine.memory import access_size, compute_addresses
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, address_of, at
from kbench.emulator.native.primitives import copy_bytes
from kbench.emulator.state.code import SPACE_SHIFT, Flag, Kind, Op
from kbench.emulator.state.faults import NO_REGION
from kbench.emulator.state.registers import read
from kbench.emulator.state.structs import Machine, Status
from kbench.replay.faults import Fault, Overflow, Site
from kbench.replay.observers import OneBlock, pc_of, region_holding
from kbench.replay.survey import Survey

_SIGNED, _UNSIGNED, _EITHER = 0, 1, 2
_LOCAL_CELLS = 1 << 10
_ANY_ACCESS = -1


class _Operation(IntEnum):
    OTHER = 0
    MOV = auto()
    ADD = auto()
    SUB = auto()
    NEG = auto()
    MUL = auto()
    MAD = auto()
    SHL = auto()
    AND = auto()
    OR = auto()
    SELP = auto()
    # From here on the result depends on whether the operands are signed.
    CVT = auto()
    SHR = auto()
    DIV = auto()
    REM = auto()
    MIN = auto()
    MAX = auto()
    HI = auto()


class _Recipe(Struct):
    operation: Byte
    reading: Byte
    """Whether the operands are signed or unsigned, or may be either."""
    narrow: Byte
    literals: Byte
    """These two have a bit for each operand: one that has 32 bits, and a literal that may be negative."""


class _Exact(Struct):
    """A value without overflow, and the first operation in which the real one came to differ."""

    value: int
    site: int
    """0 if the real value does not differ."""
    operation: int
    reading: int
    operands: Annotated[Array[int], 3]
    result: int
    """What that operation should have given."""


_PAIR_BYTES = 2 * ctypes.sizeof(_Exact)


class _State(Struct):
    recipes: Array[_Recipe]
    registers: Array[_Exact]
    cells: Array[_Exact]
    cell_addresses: Array[int]
    """Local memory is a small cache. Each of its cells, like each register, has two `_Exact`s."""
    scratch: Array[_Exact]
    found: _Exact
    thread: int
    pc: int
    address: int
    """The access to judge."""
    unsettled: int
    """The register that the thread's previous op computed, or 0."""
    access_site: int
    is_done: int


@native
def watch(m: Machine, op: Op, lanes: int, site: int) -> None:
    state = at(_State, m.observer_state)
    lane = state.thread & 31
    if m.warp.index != state.thread >> 5 or not (lanes >> lane) & 1 or state.is_done:
        return
    for reading in range(2 if state.unsettled else 0):
        exact = _exact(state, state.unsettled, reading)
        real = read(m.warp.registers, state.unsettled, lane)
        if exact.value == (real if state.unsettled & 1 else _extended(real, reading)):
            exact.site = 0
    state.unsettled = 0
    recipe = state.recipes[pc_of(m, op)]
    if recipe.operation:
        for reading in range(2):
            _compute(m, state, op, recipe, reading, site)
        copy_bytes(address_of(_exact(state, op.operands[0], 0)), address_of(state.scratch), _PAIR_BYTES)
        state.unsettled = op.operands[0]
        return
    is_access = op.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC)
    if is_access:
        compute_addresses(m, op)
        _judge(m, state, op, m.addresses[lane], site)
    for result in range(0 if op.kind == Kind.ABSORB else op.results):
        _exact(state, op.operands[result], _SIGNED).site = 0
        _exact(state, op.operands[result], _UNSIGNED).site = 0
    if is_access and m.addresses[lane] >> SPACE_SHIFT == Space.LOCAL:
        _pass_through_local(state, op, m.addresses[lane])


@inlined
def _exact(state: _State, register: int, reading: int) -> _Exact:
    return state.registers[(register & ~1) + reading]


@inlined
def _extended(bits: int, reading: int) -> int:
    return (bits << 32) >> 32 if reading == _SIGNED else bits & 0xFFFFFFFF


@native
def _compute(m: Machine, state: _State, op: Op, recipe: _Recipe, reading: int, site: int) -> None:
    """Fill `state.scratch[reading]`. Whether the real result differs shows only once the op has run."""
    made = state.scratch[reading]
    made.site = site
    made.operation = recipe.operation
    made.reading = reading
    taken = reading if recipe.reading == _EITHER else recipe.reading
    earlier = 0
    for index in range(op.sources):
        register = op.operands[1 + index]
        value = read(m.warp.registers, register, state.thread & 31)
        if (recipe.narrow >> index) & 1:
            value = _extended(value, _SIGNED if (recipe.literals >> index) & 1 else taken)
        exact = _exact(state, register, taken)
        # A negative number that is taken as unsigned has not overflowed, and a hash is often reduced by `%`.
        is_meant = recipe.reading == _UNSIGNED and exact.value < 0 and (recipe.narrow >> index) & 1
        if exact.site and not is_meant and not (recipe.operation == _Operation.REM and value >= 0):
            value = exact.value
            earlier = earlier if earlier else address_of(exact)
        made.operands[index] = value
    value = _result(recipe.operation, made.operands[0], made.operands[1], made.operands[2])
    made.result = value
    if earlier:
        copy_bytes(address_of(made), earlier, _PAIR_BYTES // 2)
    made.value = value


@inlined
def _result(operation: int, a: int, b: int, c: int) -> int:
    if operation in (_Operation.ADD, _Operation.SUB, _Operation.NEG):
        return -a if operation == _Operation.NEG else a + b if operation == _Operation.ADD else a - b
    if operation in (_Operation.MUL, _Operation.MAD, _Operation.HI):
        return (
            a * b >> 32 if operation == _Operation.HI else a * b + (c if operation == _Operation.MAD else 0)
        )
    if operation in (_Operation.SHL, _Operation.SHR):
        return a << (b & 63) if operation == _Operation.SHL else a >> (b & 63)
    if operation in (_Operation.DIV, _Operation.REM) and b > 0:
        return a // b if operation == _Operation.DIV else a - a // b * b
    if operation in (_Operation.AND, _Operation.OR):
        return a & b if operation == _Operation.AND else a | b
    if operation in (_Operation.MIN, _Operation.MAX):
        return min(a, b) if operation == _Operation.MIN else max(a, b)
    return b if operation == _Operation.SELP and not c & 1 else a


@inlined
def _judge(m: Machine, state: _State, op: Op, address: int, site: int) -> None:
    is_wanted = pc_of(m, op) == state.pc and address == state.address
    exact = _exact(state, op.operands[op.results], _SIGNED)
    is_suspect = exact.site != 0 and (is_wanted or state.pc == _ANY_ACCESS) and _is_overflow(exact)
    if is_suspect and region_holding(m, op, exact.value + op.offset, access_size(op)) != NO_REGION:
        is_wanted = True
        copy_bytes(address_of(state.found), address_of(exact), _PAIR_BYTES // 2)
        state.access_site = site
    if is_wanted:
        state.is_done = True
        m.fuel = 0


@inlined
def _is_overflow(exact: _Exact) -> bool:
    """Other operations may differ from their model here, as a shift by 64 or a division by 0 does."""
    is_arithmetic = exact.operation >= _Operation.ADD and exact.operation <= _Operation.SHL
    return (is_arithmetic or exact.operation == _Operation.CVT) and exact.result != _extended(
        exact.result, exact.reading
    )


@inlined
def _pass_through_local(state: _State, op: Op, start: int) -> None:
    for element in range(op.results if op.kind == Kind.LOAD else op.sources - 1):
        address = start + element * op.width
        cell = ((address >> 2) + (address >> 35)) & (_LOCAL_CELLS - 1)
        kept = address_of(state.cells[2 * cell])
        if op.kind == Kind.STORE:
            state.cell_addresses[cell] = address + (op.width << 60)
            copy_bytes(kept, address_of(_exact(state, op.operands[1 + element], 0)), _PAIR_BYTES)
        elif (
            op.kind == Kind.LOAD
            and op.width >= 4
            and state.cell_addresses[cell] == address + (op.width << 60)
        ):
            copy_bytes(address_of(_exact(state, op.operands[element], 0)), kept, _PAIR_BYTES)


def _recipe(step: Step) -> tuple[int, int, int, int]:
    name, *modifiers = step.name.split(".")
    types = [modifier for modifier in modifiers if re.fullmatch(r"[sub](32|64)", modifier)]
    others = set(modifiers) - {*types, "lo", "wide", "to", "global"}
    if name == "mul" and others == {"hi"} and types[0].endswith("32"):
        name, others = "hi", set()
    operation = _Operation.__members__.get("MOV" if name == "cvta" else name.upper())
    is_plain = step.kind == Kind.COMPUTE and len(step.results) == 1 and 1 <= len(step.sources) <= 3
    is_plain &= not step.flags & Flag.BUILT_IN
    if not (operation and types and is_plain) or others or (name == "mov" and step.sources[1:]):
        return 0, 0, 0, 0
    is_wide = "wide" in modifiers
    has_sign = operation >= _Operation.CVT or is_wide
    reading = (_SIGNED if types[-1][0] == "s" else _UNSIGNED) if has_sign else _EITHER
    narrow = (0b11 if is_wide else 0b111) * types[-1].endswith("32")
    literals = sum(1 << index for index, source in enumerate(step.sources) if literal_in(source) is not None)
    return operation, reading, narrow, literals * (name in ("add", "sub", "and"))


class _Watcher(OneBlock):
    def __init__(self, block: int, thread: int, pc: int, address: int) -> None:
        super().__init__(block)
        self.found = _Exact()
        self.state = _State(found=self.keeper.pin(self.found), thread=thread, pc=pc, address=address)

    def prepare(self, loaded: LoadedLaunch) -> tuple[Callable[..., Any], Struct]:
        state, keeper, program = self.state, self.keeper, loaded.program
        state.recipes = keeper.pin(np.array(list(map(_recipe, program.steps)), np.dtype(_Recipe)))
        state.registers = keeper.zeros(2 * program.register_slots, np.dtype(_Exact))
        state.cells = keeper.zeros(2 * _LOCAL_CELLS, np.dtype(_Exact))
        state.cell_addresses = keeper.zeros(_LOCAL_CELLS)
        state.scratch = keeper.zeros(2, np.dtype(_Exact))
        return watch, state

    def has_enough(self, emulation: Emulation, status: Status) -> bool:
        return bool(self.state.is_done)


def overflow_behind(survey: Survey, fault: Fault, progress: Progress | None) -> Overflow | None:
    """The overflow that made an access go out of bounds, if one did."""
    address = fault.offset + (fault.area.start if fault.area else 0)
    watcher = _Watcher(fault.block, fault.thread, fault.sites.pcs(fault.site)[0], address)
    return _replayed(survey, fault.launch, fault.block, watcher, progress)


def overflow_in_thread(
    survey: Survey, launch: int, block: int, thread: int, progress: Progress | None
) -> Overflow | None:
    """The first overflow that moved any access of a thread, be it to another place within its array."""
    return _replayed(survey, launch, block, _Watcher(block, thread, _ANY_ACCESS, 0), progress)


def _replayed(
    survey: Survey, launch: int, block: int, watcher: _Watcher, progress: Progress | None
) -> Overflow | None:
    sites, found = survey.replay(survey.blocks_before(launch, block), watcher, progress).sites, watcher.found
    if not found.site:
        return None
    a, b, c = (found.operands[index] for index in range(3))
    is_signed, operation = found.reading == _SIGNED, _Operation(found.operation)
    if operation == _Operation.MAD and not -(2**31) * is_signed <= a * b < 2 ** (32 - is_signed):
        operation = _Operation.MUL
    noun, spelled = {
        _Operation.ADD: ("sum", f"{a:,} + {b:,}"),
        _Operation.SUB: ("difference", f"{a:,} - {b:,}"),
        _Operation.MUL: ("product", f"{a:,} * {b:,}"),
        _Operation.MAD: ("sum", f"{a:,} * {b:,} + {c:,}"),
        _Operation.SHL: ("product", f"{a:,} * {1 << (b & 63):,}"),
    }.get(operation, ("value", ""))
    exact = a * b if operation == _Operation.MUL else found.result
    at_fault, access = Site(sites, found.site), Site(sites, watcher.state.access_site)
    return Overflow(at_fault, access, noun, spelled, exact, is_signed)
