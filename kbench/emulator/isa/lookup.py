"""Finds the semantics of an instruction. An instruction with any unimplemented modifier is unknown."""

from functools import cache

from kbench.emulator.isa import (
    approximations,
    atomics,
    bits,
    comparisons,
    conversions,
    floats,
    integers,
    matrices,
    video,
    warpgroups,
)
from kbench.emulator.isa.opcode import first_match
from kbench.emulator.isa.semantics import Semantics

_TABLES = (
    integers.ROWS,
    bits.ROWS,
    floats.ROWS,
    approximations.ROWS,
    comparisons.ROWS,
    conversions.ROWS,
    video.ROWS,
    matrices.ROWS,
    warpgroups.ROWS,
)


@cache
def lookup(opcode: str, results: int, sources: int) -> Semantics | None:
    """`results` and `sources` are the numbers of operands. Each operand in braces counts separately."""
    found = first_match(_TABLES, opcode, results, sources)
    if found is None:
        return None
    named = len(found.results) - found.carry_out, len(found.sources) - found.carry_in
    return found if named == (results, sources) else None


@cache
def atomic(operation: str, type: str, shared: bool) -> Semantics | None:
    """Describe how an atomic computes the new value in memory from the old value and its operands."""
    flushes = (operation, type) == ("add", "f32") and not shared
    return first_match((atomics.INTEGER_ROWS, atomics.FLOAT_ROWS), f"{operation}.{type}" + ".ftz" * flushes)
