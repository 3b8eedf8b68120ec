"""Finds the variables that are declared inside a loop.

In C++ such a variable is uninitialised in each iteration, but the compiled code keeps the previous
iteration's value. The emulator resets it, so that reading it too early is reported.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kbench.ptx.symbols import Name
from kbench.ptx.syntax import Function, Register, Symbol

_NO_LOOP = -1


class LoopLocal(NamedTuple):
    start: int
    """The index of the first instruction of the variable's scope."""
    name: Name
    carriers: tuple[str, ...]
    """The registers that carry its value over from the previous iteration."""


def loop_locals(function: Function, names: Sequence[Name]) -> Iterator[LoopLocal]:
    body, labels = function.body or [], function.labels
    loops = [
        range(labels[target.name], index + 1)
        for index, instruction in enumerate(body)
        if instruction.opcode.startswith("bra")
        for target in instruction.operands
        if isinstance(target, Symbol) and labels.get(target.name, len(body)) <= index
    ]
    if not loops:
        return
    holders = Counter(register for name in names for register in name.registers)
    writers: dict[str, list[int]] = {}
    for index, instruction in enumerate(body):
        if instruction.operands and isinstance(result := instruction.operands[0], Register):
            writers.setdefault(result.name, []).append(index)

    def carriers(name: Name, block: range) -> tuple[str, ...]:
        outside = [
            (register, at)
            for register in name.registers
            for at in writers.get(register, ())
            if at not in block
        ]
        own = {Register(register) for register in name.registers if holders[register] == 1}
        only_copied = all(
            body[at].opcode.startswith("mov") and own.issuperset(body[at].operands) for _, at in outside
        )
        return tuple(dict.fromkeys(register for register, at in outside if only_copied and at < block.start))

    # For each instruction, where the first of the loops round it ends.
    loop_ends = np.full(len(body) + 1, _NO_LOOP)
    for loop in reversed(loops):
        loop_ends[loop.start : loop.stop] = loop[-1]
    for name in names:
        if not (name.scope and all(label in labels for label in name.scope)):
            continue
        block = range(*(labels[label] for label in name.scope))
        # If the scope begins with an inner loop, that loop's back edge does not re-enter the scope.
        if (end := int(loop_ends[block.start])) != _NO_LOOP and end not in block:
            yield LoopLocal(block.start, name, carriers(name, block))
