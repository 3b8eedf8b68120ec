"""Rewrites compound instructions as plain ones."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from kbench.emulator.isa import asynchronous, bulk_copies, map_edits, matrix_accesses, tensor_copies, textures
from kbench.emulator.isa.opcode import MismatchError, Opcode, require
from kbench.emulator.isa.rewriting import Fresh, Rewriter, Written, displaced, expect, items, take_space
from kbench.ptx.syntax import Group, Instruction, Operand, Register

_ELEMENT_BYTES = {"f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "f32": 4}


def _atomic(opcode: Opcode, code: Rewriter) -> None:
    (_vector_atomic if {"v2", "v4", "v8"} & set(opcode.modifiers) else _generic_float_sum)(opcode, code)


def _generic_float_sum(opcode: Opcode, code: Rewriter) -> None:
    """Expand an atomic f32 add on a generic address into a test of the address and one add for each space.

    The add flushes subnormal numbers in global memory, but not in shared memory.
    """
    require(not take_space(opcode, "global", "shared::cluster"))
    opcode.take("add")
    opcode.take("f32")
    prefix, operands = ".".join([opcode.name, *opcode.modifiers]), code.operands(2, 4)
    opcode.modifiers.clear()
    is_shared = code.fresh("pred")
    code.emit("isspacep.shared", is_shared, code.pointer(operands[opcode.name == "atom"], ""))
    code.emit(f"{prefix}.add_unflushed.f32", *operands, guard=is_shared)
    code.emit(f"{prefix}.global.add.f32", *operands, guard=is_shared._replace(negated=True))


def _vector_atomic(opcode: Opcode, code: Rewriter) -> None:
    """Expand a vector atomic into one scalar atomic per element. Those check the remaining modifiers."""
    count, name = int(opcode.take("v2", "v4", "v8")[1]), opcode.take(*_ELEMENT_BYTES)
    take_space(opcode, "global")  # Even through a generic address, it reaches only global memory.
    scalar_opcode = ".".join([opcode.name, "global", *opcode.modifiers, name])
    opcode.modifiers.clear()
    returned = int(opcode.name == "atom")
    operands = code.operands(2 + returned, 3 + returned)
    address, values, *policy = operands[returned:]
    size = _ELEMENT_BYTES[name]
    code.require_aligned(code.pointer(address, ".global"), ".global", count * size)
    # Collect the results in temporaries, since a result register may also be a source of a later element.
    olds = [code.fresh(f"b{8 * size}") for _ in range(count * returned)]
    for index, value in enumerate(items(values, count)):
        code.emit(scalar_opcode, *olds[index : index + 1], displaced(address, index * size), value, *policy)
    for result, old in zip(items(operands[0], count) if returned else (), olds, strict=True):
        code.emit(f"mov.b{8 * size}", result, old)


def _wide_word(opcode: Opcode, code: Rewriter) -> None:
    """Expand a .b128 instruction, representing each 128-bit register as two 64-bit registers."""
    opcode.take("b128")

    def halves(operand: Operand) -> list[Operand]:
        if isinstance(operand, Group):
            if len(operand.items) == 4:
                return [Group("{", operand.items[:2]), Group("{", operand.items[2:])]
            return list(items(operand, 2))
        return [code.fresh("b64", f"{half} of {expect(operand, Register).name}") for half in ("low", "high")]

    if opcode.name == "mov":
        for target, source in zip(*map(halves, code.operands(2)), strict=True):
            code.emit("mov.b64", target, source)
        return
    require(opcode.name in ("ld", "ldu", "st"))
    first, second, *policy = code.operands(2, 3)
    operands: tuple[Written, ...] = (
        (first, halves(second)) if opcode.name == "st" else (halves(first), second)
    )
    code.emit(".".join([opcode.name, *opcode.modifiers, "v2.b64"]), *operands, *policy)
    opcode.modifiers.clear()


def _bulk_copy(opcode: Opcode, code: Rewriter) -> None:
    opcode.take("async")
    opcode.take("bulk")
    if opcode.flag("prefetch"):
        opcode.modifiers.clear()
        code.emit("prefetch")
    else:
        (tensor_copies if opcode.flag("tensor") else bulk_copies).copy(opcode, code)


_Row = Callable[[Opcode, Rewriter], None]
_ENGINE_ROWS: dict[str, _Row] = {
    "cp": _bulk_copy,
    "st": bulk_copies.store,
    "red": bulk_copies.store,
    "tensormap": map_edits.edit,
    "tex": textures.fetch,
}
_ROWS: dict[str, _Row] = {
    **asynchronous.ROWS,
    **matrix_accesses.ROWS,
    "atom": _atomic,
    "red": _atomic,
}


def expand(instruction: Instruction, fresh: Fresh, types: Mapping[str, str]) -> list[Instruction] | None:
    """Return simpler instructions that do the same as this one, or None if it needs no expansion.

    The caller applies the guard predicate, and expands the results again where needed. `types` gives the type
    of each of the function's registers.
    """
    name = instruction.opcode.partition(".")[0]
    rows = [_wide_word] if ".b128" in instruction.opcode else [_ENGINE_ROWS.get(name), _ROWS.get(name)]
    for row in filter(None, rows):
        opcode, code = Opcode(instruction.opcode), Rewriter(instruction, fresh, types)
        with suppress(MismatchError):
            row(opcode, code)
            if not opcode.modifiers:
                return code.instructions
    return None
