"""Lowers a function's body, one instruction at a time.

An unsupported instruction becomes a step that stops the run, but only if a thread reaches it.
"""

from collections.abc import Callable, Mapping

from kbench.emulator.isa.expansions import expand
from kbench.emulator.isa.lookup import lookup
from kbench.emulator.isa.newer import described
from kbench.emulator.isa.semantics import Flow
from kbench.emulator.isa.subroutines import FILL
from kbench.emulator.lowering import accesses, agents, clusters, mbarriers, synchronization
from kbench.emulator.lowering.scope import CannotLowerError, Scope, flattened
from kbench.emulator.lowering.steps import Label, Reg
from kbench.emulator.native.values import U32, U64
from kbench.emulator.state.code import ALL_LANES, Flag, Kind
from kbench.ptx.syntax import Instruction, Literal, Symbol
from kbench.ptx.wide_accesses import Requirement

Lowering = Callable[[Scope, Instruction], None]


def lower_body(scope: Scope, lower_call: Lowering, alignments: Mapping[int, Requirement]) -> None:
    function = scope.function
    body = function.body or []
    table = _LOWERINGS | {"call": lower_call}
    labels: dict[int, list[Label]] = {}
    for name in _targeted_labels(scope):
        labels.setdefault(function.labels[name], []).append(scope.labels[name])
    last = Instruction("ret", (), None, None, function.ptx_line)
    for index, instruction in enumerate([*body, last]):
        scope.instruction = instruction
        for label in labels.get(index, ()):
            scope.place(label)
        scope.renew_variables(index)
        if requirement := alignments.get(id(instruction)):
            base, offset, _ = scope.address(requirement.start, shared=False)
            scope.emit(Kind.CHECK_ALIGNMENT, (), (base,), width=requirement.alignment, offset=offset)
        if not _falls_through(scope, instruction, index):
            _lower_guarded(scope, instruction, table)


def _falls_through(scope: Scope, instruction: Instruction, index: int) -> bool:
    """Whether this jumps to the next instruction, as the end of most basic blocks in a debug build does."""
    match instruction:
        case Instruction("bra" | "bra.uni", (Symbol(name),), None):
            return scope.function.labels.get(name) == index + 1
    return False


def _targeted_labels(scope: Scope) -> list[str]:
    names = [name for targets in scope.function.branch_targets.values() for name in targets]
    for index, instruction in enumerate(scope.function.body or ()):
        if instruction.opcode.startswith("bra") and not _falls_through(scope, instruction, index):
            names += [operand.name for operand in instruction.operands if isinstance(operand, Symbol)]
    return [name for name in dict.fromkeys(names) if name in scope.labels]


def _lower_guarded(scope: Scope, instruction: Instruction, table: dict[str, Lowering]) -> None:
    steps = scope.routine.steps
    start = len(steps)
    guard = None
    try:
        guard = scope.guard(instruction.guard) if instruction.guard else None
        if expansion := expand(instruction._replace(guard=None), scope.fresh, scope.function.registers):
            for part in expansion:
                _lower_guarded(scope, part, table)
        else:
            table.get(instruction.opcode.partition(".")[0], _compute)(scope, instruction)
    except CannotLowerError as error:
        del steps[start:]
        scope.emit(Kind.UNSUPPORTED, name=str(error) or described(instruction.opcode))
    if guard and len(steps) == start + 1:
        steps[start].guard = guard[0]
        steps[start].flags |= guard[1]
    elif guard and len(steps) > start:
        _branch_around(scope, start, *guard)


def _branch_around(scope: Scope, start: int, guard: Reg, negated: int) -> None:
    steps = scope.routine.steps
    after = Label()
    scope.emit(Kind.BRANCH, guard=guard, flags=negated ^ Flag.NEGATED_GUARD, label=after)
    steps.insert(start, steps.pop())
    scope.place(after)


def _compute(scope: Scope, instruction: Instruction) -> None:
    if not instruction.operands:
        raise CannotLowerError
    target, *operands = instruction.operands
    outputs = flattened(target)
    inputs = [item for operand in operands for item in flattened(operand)]
    semantics = lookup(instruction.opcode, len(outputs), len(inputs))
    if semantics is None:
        raise CannotLowerError
    results = [scope.result(*pair) for pair in zip(outputs, semantics.results, strict=False)]
    sources = [scope.source(*pair) for pair in zip(inputs, semantics.sources, strict=False)]
    results += [scope.carry] * semantics.carry_out
    sources += [scope.carry] * semantics.carry_in
    if semantics.flow == Flow.WARP:
        everyone = scope.constant(ALL_LANES)
        scope.emit(
            Kind.WARP_COMPUTE, (*results,), (*sources, everyone), name=instruction.opcode, semantics=semantics
        )
    else:
        scope.apply(instruction.opcode, semantics, (*results,), (*sources,))


def _add(scope: Scope, instruction: Instruction) -> None:
    match instruction.operands:
        case (result, base, Literal(int(offset))) if (
            address := scope.frame_address(base, offset)
        ) is not None:
            scope.move(scope.result(result, U64), scope.constant(address, True))
        case _:
            _compute(scope, instruction)


def _branch(scope: Scope, instruction: Instruction) -> None:
    match instruction.operands:
        case (Symbol(name),) if name in scope.labels:
            scope.emit(Kind.BRANCH, label=scope.labels[name])
        case _:
            raise CannotLowerError


def _branch_by_index(scope: Scope, instruction: Instruction) -> None:
    match instruction.operands:
        case (index, Symbol(table)) if table in scope.function.branch_targets:
            for position, name in enumerate(scope.function.branch_targets[table]):
                if name not in scope.labels:
                    raise CannotLowerError
                operands = scope.source(index, U32), scope.constant(position)
                chosen = scope.compute("setp.eq.u32", Reg("case", False), *operands)
                scope.emit(Kind.BRANCH, guard=chosen, label=scope.labels[name])
            scope.emit(Kind.ABORT, name="jumps by an index that is past the end of its table")
        case _:
            raise CannotLowerError


def _return(scope: Scope, instruction: Instruction) -> None:
    leaves_kernel = scope.function.is_entry or instruction.opcode == "exit"
    scope.emit(Kind.EXIT if leaves_kernel else Kind.RETURN)


def _trap(scope: Scope, instruction: Instruction) -> None:
    scope.emit(Kind.ABORT, name="executes `trap`")


def _cache_policy(scope: Scope, instruction: Instruction) -> None:
    for operand in instruction.operands[:1]:
        scope.move(scope.result(operand, U64), scope.constant(0, True))


def _only_a_hint(scope: Scope, instruction: Instruction) -> None:
    """These change how fast a kernel is, and never what it computes."""


def _abort(scope: Scope, instruction: Instruction) -> None:
    match instruction.operands:
        case (Symbol(deed), value):
            scope.emit(Kind.ABORT, (), (scope.source(value, U64),), name=deed)


def _fill(scope: Scope, instruction: Instruction) -> None:
    """It is a move, under a name by which histories know what a tensor copy filled in."""
    _compute(scope, instruction._replace(opcode=instruction.opcode.replace(FILL, "mov")))


def _refuse(scope: Scope, instruction: Instruction) -> None:
    raise CannotLowerError(*(operand.name for operand in instruction.operands if isinstance(operand, Symbol)))


def _pseudo(scope: Scope, instruction: Instruction) -> None:
    name = instruction.opcode.split(".")[1]
    if name not in _PSEUDO_INSTRUCTIONS:
        raise CannotLowerError
    _PSEUDO_INSTRUCTIONS[name](scope, instruction)


_PSEUDO_INSTRUCTIONS: dict[str, Lowering] = {
    "abort": _abort,
    "fill": _fill,
    "refuse": _refuse,
    "aligned": accesses.require_alignment,
    "converge": synchronization.converge,
    "begin": agents.begin,
    "complete": mbarriers.complete,
    "shared_at": agents.shared_at,
}

_LOWERINGS: dict[str, Lowering] = {
    "add": _add,
    "bra": _branch,
    "brx": _branch_by_index,
    "ret": _return,
    "exit": _return,
    "trap": _trap,
    "ld": accesses.load,
    "ldu": accesses.load,
    "st": accesses.store,
    "atom": accesses.read_modify_write,
    "red": accesses.read_modify_write,
    "cvta": accesses.convert_address,
    "isspacep": accesses.is_in_space,
    "bar": synchronization.barrier,
    "barrier": synchronization.barrier,
    "fence": synchronization.fence,
    "membar": synchronization.fence,
    "cp": synchronization.copy_group,
    "mbarrier": mbarriers.lower,
    "wgmma": agents.product_group,
    "mapa": clusters.map_to_peer,
    "getctarank": clusters.peer_of,
    "activemask": synchronization.active_mask,
    "createpolicy": _cache_policy,
    "kbench": _pseudo,
    **dict.fromkeys(("shfl", "vote", "match", "redux", "elect"), synchronization.collective),
    **dict.fromkeys(
        ("prefetch", "prefetchu", "applypriority", "nanosleep", "pmevent", "setmaxnreg", "griddepcontrol"),
        _only_a_hint,
    ),
}
