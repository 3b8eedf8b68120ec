"""What each atomic operation leaves in memory, from the old value and its operands."""

import operator

from kbench.emulator.isa.floats import FLOATS, HALVES, Operands, extreme
from kbench.emulator.isa.opcode import UNTYPED, WIDE_INTEGERS, Opcode
from kbench.emulator.isa.semantics import Compute, Flow, Semantics
from kbench.emulator.isa.words import maximum, minimum
from kbench.emulator.native.values import select

_OPERATIONS: dict[str, tuple[tuple[str, ...], Compute, Flow]] = {
    "and": (UNTYPED, operator.and_, Flow.BITS),
    "or": (UNTYPED, operator.or_, Flow.BITS),
    "xor": (UNTYPED, operator.xor, Flow.BITS),
    "exch": (UNTYPED, lambda old, new: new, Flow.BITS),
    "add": (WIDE_INTEGERS, operator.add, Flow.ALL),
    "min": (WIDE_INTEGERS, minimum, Flow.ALL),
    "max": (WIDE_INTEGERS, maximum, Flow.ALL),
    "inc": (("u32",), lambda old, limit: select(old >= limit, 0, old + 1), Flow.ALL),
    "dec": (("u32",), lambda old, limit: select((old == 0) | (old > limit), limit, old - 1), Flow.ALL),
}


def _integer(opcode: Opcode) -> Semantics:
    types, compute, flow = _OPERATIONS[opcode.name]
    word = opcode.type(*types)
    return Semantics((word,), (word, word), compute, flow)


def _compare_and_swap(opcode: Opcode) -> Semantics:
    word = opcode.type(*UNTYPED)
    return Semantics((word,), (word,) * 3, lambda old, expected, new: select(old == expected, new, old))


def _float_sum(opcode: Opcode) -> Semantics:
    return Operands.of(opcode, *FLOATS).semantics(2, operator.add)


def _float_extreme(opcode: Opcode) -> Semantics:
    return Operands.of(opcode, *HALVES).semantics(2, lambda a, b: extreme(opcode.name, a, b))


INTEGER_ROWS = dict.fromkeys(_OPERATIONS, _integer) | {"cas": _compare_and_swap}
FLOAT_ROWS = {
    "add": _float_sum,
    "add_unflushed": _float_sum,
    "min": _float_extreme,
    "max": _float_extreme,
}
