"""Lowers the instructions that begin, commit and wait for asynchronous operations: see `checkers.agents`."""

from collections.abc import Sequence
from typing import Any

from kbench.core.faults import Space
from kbench.emulator.lowering.scope import CannotLowerError, Scope
from kbench.emulator.lowering.steps import Label, Reg, Routine
from kbench.emulator.native.values import U32
from kbench.emulator.state.code import (
    ALL_LANES,
    SHARED_OFFSET_BITS,
    Flag,
    Kind,
    Mode,
    region_address,
    shortened,
)
from kbench.ptx.syntax import Instruction, Literal

_COMPLETIONS = {"barrier": Mode.ON_BARRIER, "group": Mode.IN_BULK_GROUP, "product": Mode.IN_PRODUCT_GROUP}
_MOVES = ("mov.", "ld.", "st.", "call", "selp.", "wgmma.")


def begin(scope: Scope, instruction: Instruction) -> None:
    """The pseudo-instruction `kbench.begin`, which expansions use."""
    scope.emit(Kind.BEGIN, mode=_COMPLETIONS[instruction.opcode.split(".")[2]])


def poll(scope: Scope, kind: Kind, **fields: Any) -> None:
    """Repeat a test until it passes. The scheduler lets others run meanwhile, as in any loop that polls."""
    scope.place(again := Label())
    passed = Reg("passed", False)
    scope.emit(kind, (passed,), **fields)
    scope.emit(Kind.BRANCH, guard=passed, flags=Flag.NEGATED_GUARD, label=again)


def product_group(scope: Scope, instruction: Instruction) -> None:
    """Lower what goes round `wgmma.mma_async`. Its fence is only a note to the assembler."""
    scope.emit(Kind.CONVERGE, (), (scope.constant(ALL_LANES),))
    match instruction.opcode.split(".")[1], instruction.operands:
        case "fence", ():
            pass
        case "commit_group", ():
            scope.emit(Kind.COMMIT, mode=Mode.IN_PRODUCT_GROUP)
        case "wait_group", (Literal(int(groups)),) if 0 <= groups < 2**32:
            poll(scope, Kind.AWAIT, mode=Mode.IN_PRODUCT_GROUP, offset=groups)
        case _:
            raise CannotLowerError


def shared_at(scope: Scope, instruction: Instruction) -> None:
    """The pseudo-instruction `kbench.shared_at`: the address for an offset in the block's shared memory."""
    mask = scope.constant((1 << SHARED_OFFSET_BITS) - 1)
    offset = scope.compute("and.b32", Reg("offset", False), scope.source(instruction.operands[1], U32), mask)
    extents = enumerate(scope.layout.extents[Space.SHARED])
    starts = sorted((extent.skew, number) for number, extent in extents if extent.variable) or [(0, 0)]
    first, *others = (scope.constant(shortened(region_address(Space.SHARED, number))) for _, number in starts)
    for (start, _), window in zip(starts[1:], others, strict=True):
        is_within = scope.compute("setp.ge.u32", Reg("within", False), offset, scope.constant(start))
        first = scope.compute("selp.b32", Reg("window", False), window, first, is_within)
    scope.compute("add.u32", scope.result(instruction.operands[0], U32), first, offset)


def mark_products(routines: Sequence[Routine]) -> None:
    """Set the flags by which `checkers.accumulators` follows the results of `wgmma`."""
    steps = [step for routine in routines for step in routine.steps]
    if not any(step.mode == Mode.IN_PRODUCT_GROUP for step in steps):
        return
    for step in steps:
        if step.instruction.opcode.startswith(_MOVES):
            step.flags |= Flag.PASSES_ON
        if step.instruction.opcode.startswith("wgmma.") and step.semantics and step.semantics.fragments[2:]:
            step.flags |= Flag.PRODUCT
