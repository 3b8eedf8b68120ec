"""Comparisons, and choices between two values."""

import operator
from collections.abc import Callable

from kbench.emulator.isa.floats import FLOATS, HALVES, Operands
from kbench.emulator.isa.formats import FORMATS, encode, is_nan
from kbench.emulator.isa.opcode import INTEGERS, MOVABLE, UNTYPED, Opcode, require, scalar
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.isa.words import join, split, unsigned
from kbench.emulator.native.values import F32, PRED, U16, U32, Scalar, Value, select

Relation = Callable[[Value, Value], Value]

RELATIONS: dict[str, Relation] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_UNSIGNED: dict[str, Relation] = {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
_FLOATING: dict[str, Relation] = {
    **RELATIONS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": lambda a, b: a != b,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(is_nan(a) | is_nan(b)),
    "nan": lambda a, b: is_nan(a) | is_nan(b),
}
_COMBINATIONS: dict[str, Relation] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _comparison(opcode: Opcode) -> tuple[tuple[Scalar, ...], Callable[..., list[Value]], bool]:
    """Return the source types, a function that computes two predicates, and whether the sources are packed.

    For packed pairs, there is one predicate for each half. Otherwise they are the comparison and its
    negation.
    """
    if name := opcode.maybe(*UNTYPED, *INTEGERS):
        word, packed = scalar(name), False
        relations = RELATIONS if word.kind == "s" else RELATIONS | _UNSIGNED
        holds = relations[opcode.take(*relations)]
    else:
        operands, relation = Operands.of(opcode, *FLOATS), _FLOATING[opcode.take(*_FLOATING)]
        word, packed = U32 if operands.packed else operands.form.scalar, operands.packed
        holds = lambda a, b: relation(operands.read(a), operands.read(b))  # noqa: E731
    combine = _COMBINATIONS.get(opcode.maybe(*_COMBINATIONS))

    def compute(a: Value, b: Value, *other: Value) -> list[Value]:
        predicates = list(map(holds, split(a, U16), split(b, U16))) if packed else [holds(a, b), ~holds(a, b)]
        return [combine(predicate, *other) for predicate in predicates] if combine else predicates

    return (word, word, PRED) if combine else (word, word), compute, packed


def _set_predicate(opcode: Opcode) -> Semantics:
    sources, predicates, packed = _comparison(opcode)
    count = opcode.results
    require(count in (1, 2))
    flow = Flow.HALVES if packed and PRED not in sources else Flow.ALL
    return Semantics((PRED,) * count, sources, lambda *x: tuple(predicates(*x)[:count]), flow)


def _set(opcode: Opcode) -> Semantics:
    name = opcode.take("u16", "s16", "u32", "s32", "f32", *HALVES)
    sources, predicates, packed = _comparison(opcode)
    form = FORMATS.get(name.removesuffix("x2"))
    result = U32 if packed else form.scalar if form else scalar(name)
    require(packed or not name.endswith("x2"))

    def mark(predicate: Value) -> Value:
        return (
            encode(predicate.to(F32), form)
            if form
            else -predicate.to(U16 if packed else unsigned(result.bits))
        )

    if not packed:
        return Semantics((result,), sources, lambda *x: mark(predicates(*x)[0]))
    flow = Flow.ALL if PRED in sources else Flow.HALVES
    return Semantics((result,), sources, lambda *x: join(list(map(mark, predicates(*x)))), flow)


def _select(opcode: Opcode) -> Semantics:
    word = opcode.type(*MOVABLE)
    return Semantics((word,), (word, word, PRED), lambda a, b, c: select(c, a, b), Flow.BITS, (2,))


def _select_by_sign(opcode: Opcode) -> Semantics:
    word = opcode.type(*MOVABLE)
    if opcode.flag("s32"):
        return Semantics(
            (word,), (word, word, scalar("s32")), lambda a, b, c: select(c >= 0, a, b), Flow.BITS, (2,)
        )
    read = Operands.of(opcode, "f32").read
    return Semantics((word,), (word, word, F32), lambda a, b, c: select(read(c) >= 0, a, b), Flow.BITS, (2,))


ROWS = {"setp": _set_predicate, "set": _set, "selp": _select, "slct": _select_by_sign}
