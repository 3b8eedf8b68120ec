"""Lowers the instructions on an mbarrier. Each becomes one op, which `machine.mbarriers` performs.

Their scopes and memory orders are not kept: every arrival releases to the cluster, and every wait acquires.
"""

from kbench.emulator.isa.opcode import MismatchError, Opcode, require
from kbench.emulator.isa.rewriting import take_space
from kbench.emulator.lowering.scope import CannotLowerError, Scope
from kbench.emulator.lowering.steps import Reg
from kbench.emulator.native.values import PRED, U32, U64
from kbench.emulator.state.code import INITIALISED_BARRIER, Flag, Kind, Mode
from kbench.ptx.syntax import Instruction, Literal, Operand

_NONE, _ONE = Literal(0), Literal(1)


def lower(scope: Scope, instruction: Instruction) -> None:
    opcode = Opcode(instruction.opcode)
    try:
        _lower(scope, opcode, instruction.operands)
        require(not opcode.modifiers)
    except MismatchError:
        raise CannotLowerError from None


def _lower(scope: Scope, opcode: Opcode, operands: tuple[Operand, ...]) -> None:
    opcode.take("b64")
    opcode.maybe("release", "acquire", "relaxed")
    opcode.maybe("cta", "cluster")
    opcode.flag("noComplete")  # This only promises that the arrival will not complete the phase.
    is_short, name = bool(take_space(opcode)), opcode.take(*opcode.modifiers[:1])
    match name, operands:
        case "init", (address, count):
            _store(scope, address, is_short, INITIALISED_BARRIER, 0)
            _emit(scope, Mode.INIT, address, is_short, count, _NONE)
        case "inval", (address,):
            _store(scope, address, is_short, 0, Flag.STRONG | Flag.BLOCK_SCOPE)
        case "arrive" | "arrive_drop", (state, address, *given) if len(given) < 2:
            amount = given[0] if given else _ONE
            amounts = (_ONE, amount) if opcode.flag("expect_tx") else (amount, _NONE)
            mode = Mode.ARRIVE if name == "arrive" else Mode.DROP
            _emit(scope, mode, address, is_short, *amounts, result=scope.result(state, U64))
        case "expect_tx", (address, size):
            _emit(scope, Mode.ARRIVE, address, is_short, _NONE, size)
        case "complete_tx", (address, size):
            _emit(scope, Mode.COMPLETE, address, is_short, _NONE, size)
        case "test_wait" | "try_wait", (passed, address, parity, *_time_limit):
            opcode.flag("parity")  # The lowest bit of a state is its parity too.
            _emit(scope, Mode.TEST, address, is_short, parity, result=scope.result(passed, PRED))
        case "pending_count", (count, state):
            scope.compute("shr.u32", scope.result(count, U32), scope.source(state, U64), scope.constant(1))
        case _:
            raise MismatchError


def complete(scope: Scope, instruction: Instruction) -> None:
    """The pseudo-instruction `kbench.complete`, which ends the expansion of a copy."""
    address, size = instruction.operands
    _emit(scope, Mode.COMPLETE, address, ".shared" in instruction.opcode, _NONE, size, flags=Flag.ENGINE)


def arrive_after_copies(scope: Scope, instruction: Instruction) -> None:
    """Lower `cp.async.mbarrier.arrive`. Without `noinc`, it first adds the arrival that it then makes."""
    if len(instruction.operands) != 1:
        raise CannotLowerError
    count = _ONE if ".noinc" in instruction.opcode else _NONE
    is_short = ".shared" in instruction.opcode
    scope.emit(Kind.BEGIN, mode=Mode.EARLIER_COPIES)
    _emit(scope, Mode.COMPLETE, instruction.operands[0], is_short, count, _NONE, flags=Flag.ENGINE)


def _store(scope: Scope, address: Operand, is_short: bool, value: int, flags: int) -> None:
    base, offset, short = scope.address(address, is_short)
    sources = base, scope.constant(value, True)
    scope.emit(Kind.STORE, (), sources, width=8, offset=offset, flags=flags | short)


def _emit(
    scope: Scope,
    mode: Mode,
    address: Operand,
    is_short: bool,
    *numbers: Operand,
    result: Reg | None = None,
    flags: int = 0,
) -> None:
    base, offset, short = scope.address(address, is_short)
    sources = base, *(scope.source(number, U32) for number in numbers)
    results = (result,) if result else ()
    scope.emit(Kind.MBARRIER, results, sources, mode=mode, width=8, offset=offset, flags=flags | short)
