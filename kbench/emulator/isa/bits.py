"""Moves, logic, shifts and bit fields."""

import operator
from collections.abc import Callable
from functools import reduce

from kbench.emulator.isa.opcode import INTEGERS, MOVABLE, UNTYPED, WIDE_INTEGERS, Opcode, require
from kbench.emulator.isa.semantics import Compute, Flow, Semantics
from kbench.emulator.isa.words import (
    join,
    leading_zeros,
    low_mask,
    minimum,
    raw,
    shift_left,
    shift_right,
    split,
    unsigned,
)
from kbench.emulator.native.values import PRED, S8, S32, U8, U32, U64, Scalar, Value, intrinsic, select

# Each mode of prmt is a table of four selectors, indexed by the two lowest bits of the third source.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _move(opcode: Opcode) -> Semantics:
    if vector := opcode.maybe("v2", "v4"):
        words = (opcode.type(*MOVABLE),) * int(vector[1])
        return Semantics(words, words, lambda *elements: elements, Flow.BITS)
    count = max(opcode.results, opcode.sources)
    if count == 1:
        word = opcode.type("pred", *MOVABLE)
        return Semantics((word,), (word,), lambda a: a, Flow.COPY)
    word = opcode.type(*UNTYPED)
    require(count in (2, 4) and word.bits >= 8 * count)
    part = unsigned(word.bits // count)
    if opcode.results == 1:
        return Semantics((word,), (part,) * count, lambda *parts: join(parts), Flow.BITS)
    return Semantics((part,) * count, (word,), lambda a: split(a, part), Flow.BITS)


def _logic(count: int, compute: Compute) -> Callable[[Opcode], Semantics]:
    def row(opcode: Opcode) -> Semantics:
        word = opcode.type("pred", *UNTYPED)
        return Semantics((word,), (word,) * count, compute, Flow.BITS)

    return row


def _logical_not(opcode: Opcode) -> Semantics:
    word = opcode.type(*UNTYPED)
    return Semantics((word,), (word,), lambda a: (a == 0).to(word))


def _truth_table(a: Value, b: Value, c: Value, table: Value) -> Value:
    terms = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & -(table >> row & 1)
        for row in range(8)
    )
    return reduce(operator.or_, terms)


def _three_way_logic(opcode: Opcode) -> Semantics:
    opcode.take("b32")
    if not (combination := opcode.maybe("and", "or")):
        return Semantics((U32,), (U32,) * 4, _truth_table, Flow.BITS)

    def compute(a: Value, b: Value, c: Value, table: Value, other: Value) -> tuple[Value, Value]:
        word = _truth_table(a, b, c, table)
        return word, (word != 0) & other if combination == "and" else (word != 0) | other

    return Semantics((U32, PRED), (U32, U32, U32, U32, PRED), compute, Flow.BITS)


def _shift(opcode: Opcode) -> Semantics:
    word = opcode.type(*UNTYPED, *INTEGERS)
    return Semantics(
        (word,), (word, U32), shift_left if opcode.name == "shl" else shift_right, Flow.BITS, (1,)
    )


def count_mode(opcode: Opcode) -> Callable[[Value], Value]:
    return (lambda n: minimum(n, 32)) if opcode.take("clamp", "wrap") == "clamp" else (lambda n: n & 31)


def _funnel_shift(opcode: Opcode) -> Semantics:
    direction, limited = opcode.take("l", "r"), count_mode(opcode)
    opcode.take("b32")

    def compute(low: Value, high: Value, count: Value) -> Value:
        count = limited(count)
        return (join([low, high]) >> (32 - count if direction == "l" else count).to(U64)).to(U32)

    return Semantics((U32,), (U32,) * 3, compute, Flow.BITS, (2,))


def _permute(opcode: Opcode) -> Semantics:
    opcode.take("b32")
    mode = opcode.maybe(*_PERMUTATIONS)

    def compute(a: Value, b: Value, selectors: Value) -> Value:
        if mode:
            choice = selectors & 3
            for index, fixed in enumerate(_PERMUTATIONS[mode]):
                selectors = select(choice == index, fixed, selectors)
        return join([_selected_byte(a, b, selectors >> start) for start in (0, 4, 8, 12)])

    # The selector is not listed in `steering`, because undefined bits above its lowest 16 are harmless.
    return Semantics((U32,), (U32,) * 3, compute, Flow.BITS)


def _selected_byte(a: Value, b: Value, selector: Value) -> Value:
    byte = (select((selector & 4) == 0, a, b) >> (selector & 3) * 8).to(S8)
    return select((selector & 8) == 0, byte, byte >> 7).view(U8)


def _position(operand: Value, word: Scalar) -> Value:
    """Read a bit position or length.

    The ISA allows 0 to 255; beyond that, a GPU wraps only for 32-bit types.
    """
    return operand & 0xFF if word.bits == 32 else operand


def _extract_field(opcode: Opcode) -> Semantics:
    word = opcode.type(*WIDE_INTEGERS)

    def compute(a: Value, start: Value, length: Value) -> Value:
        return _extend(shift_right(a, _position(start, word)), _position(length, word))

    return Semantics((word,), (word, U32, U32), compute, Flow.BITS, (1, 2))


def _extend(a: Value, length: Value) -> Value:
    """Sign-extend or zero-extend the lowest `length` bits, according to the type of `a`."""
    spare = a.type.bits - minimum(length, a.type.bits)
    return shift_right(shift_left(a, spare), spare)


def _insert_field(opcode: Opcode) -> Semantics:
    word = opcode.type("b32", "b64")

    def compute(field: Value, base: Value, start: Value, length: Value) -> Value:
        start = _position(start, word)
        mask = shift_left(low_mask(_position(length, word), word), start)
        return base & ~mask | shift_left(field, start) & mask

    return Semantics((word,), (word, word, U32, U32), compute, Flow.BITS, (2, 3))


def _size_extend(opcode: Opcode) -> Semantics:
    limited, word = count_mode(opcode), opcode.type("s32", "u32")
    return Semantics((word,), (word, U32), lambda a, length: _extend(a, limited(length)), Flow.BITS, (1,))


def _bit_mask(opcode: Opcode) -> Semantics:
    limited = count_mode(opcode)
    opcode.take("b32")
    return Semantics(
        (U32,), (U32, U32), lambda start, length: shift_left(low_mask(limited(length), U32), limited(start))
    )


def _reverse(opcode: Opcode) -> Semantics:
    word = opcode.type("b32", "b64")
    return Semantics((word,), (word,), lambda a: intrinsic("bitreverse", a), Flow.BITS)


def _count(opcode: Opcode) -> Semantics:
    word = opcode.type("b32", "b64")
    count = leading_zeros if opcode.name == "clz" else lambda a: intrinsic("ctpop", a)
    return Semantics((U32,), (word,), lambda a: count(a).to(U32))


def _find_highest(opcode: Opcode) -> Semantics:
    as_shift, word = opcode.flag("shiftamt"), opcode.type(*WIDE_INTEGERS)

    def compute(a: Value) -> Value:
        significant = raw(select(a < 0, ~a, a))
        zeros = leading_zeros(significant).to(U32)
        return select(significant == 0, -1, zeros if as_shift else word.bits - 1 - zeros)

    return Semantics((U32,), (word,), compute)


def _find_nth(opcode: Opcode) -> Semantics:
    opcode.take("b32")

    def compute(mask: Value, base: Value, offset: Value) -> Value:
        downwards = offset < 0
        ahead = select(
            downwards, shift_right(intrinsic("bitreverse", mask), 31 - base), shift_right(mask, base)
        )
        ahead = select(offset == 0, ahead & 1, ahead)
        rank = select(offset == 0, 1, raw(select(downwards, -offset, offset)))
        distance = base.like(0)
        for step in (16, 8, 4, 2, 1):
            falls_short = intrinsic("ctpop", ahead & low_mask(distance + step, U32)) < rank
            distance = select(falls_short, distance + step, distance)
        position = select(downwards, base - distance, base + distance)
        found = select(intrinsic("ctpop", ahead) >= rank, position, -1)
        # A GPU returns 0 here, because negating this offset overflows.
        return select(offset == 1 << 31, 0, found)

    return Semantics((U32,), (U32, U32, S32), compute)


ROWS = {
    "mov": _move,
    "and": _logic(2, operator.and_),
    "or": _logic(2, operator.or_),
    "xor": _logic(2, operator.xor),
    "not": _logic(1, operator.invert),
    "cnot": _logical_not,
    "lop3": _three_way_logic,
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "prmt": _permute,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "szext": _size_extend,
    "bmsk": _bit_mask,
    "brev": _reverse,
    "popc": _count,
    "clz": _count,
    "bfind": _find_highest,
    "fns": _find_nth,
}
