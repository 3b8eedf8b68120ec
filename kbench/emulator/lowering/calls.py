"""Lowers calls: arguments are copied into the callee's own registers or local memory, and results back."""

from collections.abc import Callable, Iterator

from kbench.emulator.isa import heap
from kbench.emulator.isa.subroutines import SUBROUTINES, subroutine
from kbench.emulator.lowering.scope import CannotLowerError, Scope, flattened
from kbench.emulator.lowering.steps import InMemory, Label, Reg, Routine
from kbench.emulator.native.values import U32, U64
from kbench.emulator.state.code import Kind
from kbench.ptx.heap import HEAP
from kbench.ptx.syntax import Function, Group, Instruction, Literal, Module, Operand, Register, Symbol


def call_parts(instruction: Instruction) -> tuple[tuple[Operand, ...], Operand | None, tuple[Operand, ...]]:
    """The results, callee and arguments of a call."""
    operands = list(instruction.operands)
    results = operands.pop(0).items if operands and isinstance(operands[0], Group) else ()  # type: ignore[union-attr]
    arguments = operands[1].items if operands[1:] and isinstance(operands[1], Group) else ()
    return _lanes(results), operands[0] if operands else None, _lanes(arguments)


def _lanes(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    return tuple(lane for operand in operands for lane in flattened(operand))


def address_taken(module: Module) -> list[Function]:
    """The functions that a pointer could point to."""
    names = {symbol.name for variable in module.variables.values() for _, symbol in variable.pointers}
    for function in module.functions.values():
        for instruction in function.body or ():
            if not instruction.opcode.startswith("call"):
                names.update(operand.name for operand in instruction.operands if isinstance(operand, Symbol))
    return [
        function for name, function in module.functions.items() if name in names and not function.is_entry
    ]


def possible_callees(
    instruction: Instruction, module: Module, pointed_to: Callable[[], list[Function]]
) -> Iterator[Function]:
    results, target, arguments = call_parts(instruction)
    if isinstance(target, Symbol):
        known = module.functions.get(target.name) or SUBROUTINES.get(target.name)
        candidates = [known] if known else []
    else:
        candidates = pointed_to()
    for function in candidates:
        if (len(function.returns), len(function.parameters)) == (len(results), len(arguments)):
            yield function


def call(
    scope: Scope,
    instruction: Instruction,
    callees: list[Function],
    routine_for: Callable[[Function], Routine],
) -> None:
    results, target, arguments = call_parts(instruction)
    if isinstance(target, Symbol) and callees:
        _call_one(scope, callees[0], results, arguments, routine_for)
        return
    if not isinstance(target, Register):
        raise CannotLowerError
    done = Label()
    for function in callees:
        address = scope.constant(scope.layout.function_address(function.name), True)
        other = scope.compute("setp.ne.u64", Reg("callee", False), scope.source(target, U64), address)
        scope.emit(Kind.BRANCH, guard=other, label=(skip := Label()))
        try:
            _call_one(scope, function, results, arguments, routine_for)
        except CannotLowerError as error:  # It may have parameters of other sizes, and never be meant.
            scope.emit(Kind.UNSUPPORTED, name=str(error) or f"`{instruction.opcode}`")
        scope.emit(Kind.BRANCH, label=done)
        scope.place(skip)
    scope.emit(Kind.ABORT, name="calls through a pointer that points to no function")
    scope.place(done)


def _call_one(
    scope: Scope,
    function: Function,
    results: tuple[Operand, ...],
    arguments: tuple[Operand, ...],
    routine_for: Callable[[Function], Routine],
) -> None:
    if function.body is None and function.name in heap.FUNCTIONS:
        arguments += Literal(scope.layout.address(HEAP)), Literal(scope.line_code)
        function = subroutine(heap.FUNCTIONS[function.name])
        if (len(results), len(arguments)) != (len(function.returns), len(function.parameters)):
            raise CannotLowerError
    if function.body is None:
        _call_runtime(scope, function.name, results, arguments)
        return
    callee = routine_for(function)
    for parameter, argument in zip(callee.parameters, arguments, strict=True):
        _copy(scope, parameter, _home(scope, argument))
    in_registers = tuple(home for home in callee.returns if isinstance(home, Reg))
    scope.emit(Kind.CALL, callee=callee)
    if callee.is_library and not scope.routine.is_library:
        scope.emit(Kind.ABSORB, in_registers[:1])
    for result, returned in zip(results, callee.returns, strict=True):
        _copy(scope, scope.parameter_home(result) or scope.result(result, U64), returned)


def _call_runtime(
    scope: Scope, name: str, results: tuple[Operand, ...], arguments: tuple[Operand, ...]
) -> None:
    values = tuple(home for argument in arguments if isinstance(home := _home(scope, argument), Reg))
    if name == "vprintf" and len(values) == 2:
        scope.emit(Kind.PRINT, (), values)
        for result in results:
            _copy(scope, scope.parameter_home(result) or scope.result(result, U32), scope.constant(0))
    elif name == "__assertfail" and values:
        scope.emit(Kind.ABORT, (), values[:1])
    else:
        raise CannotLowerError(f"the external function `{name}`")


def _home(scope: Scope, argument: Operand) -> Reg | InMemory:
    return scope.parameter_home(argument) or scope.source(argument, U64)


def _copy(scope: Scope, target: Reg | InMemory, source: Reg | InMemory) -> None:
    sizes = [home.size for home in (target, source) if isinstance(home, InMemory)]
    if isinstance(target, Reg) and isinstance(source, Reg):
        scope.move(target, source)
        return
    size = min(sizes)
    width = min(size & -size, 8)
    if len(sizes) == 1 and width != size:
        raise CannotLowerError
    for offset in range(0, size, width or 1):
        value = next((home for home in (target, source) if isinstance(home, Reg)), Reg("argument", True))
        if isinstance(source, InMemory):
            scope.emit(
                Kind.LOAD, (value,), (scope.constant(source.address, True),), width=width, offset=offset
            )
        if isinstance(target, InMemory):
            scope.emit(
                Kind.STORE, (), (scope.constant(target.address, True), value), width=width, offset=offset
            )
