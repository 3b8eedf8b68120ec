"""Rewrites compound instructions as plain ones."""

from collections.abc import Callable

from kbench.emulator.ptx.syntax import Instruction, Register

_ROWS: dict[str, Callable[[Instruction, Callable[[str], Register]], list[Instruction] | None]] = {}


def expand(instruction: Instruction, fresh: Callable[[str], Register]) -> list[Instruction] | None:
    """The unguarded instructions that do the same, if it is compound. `fresh` declares a register of a type."""
    row = _ROWS.get(instruction.opcode.partition(".")[0])
    return row(instruction, fresh) if row else None
