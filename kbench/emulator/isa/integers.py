"""Integer arithmetic."""

import operator
from collections.abc import Callable

from kbench.emulator.isa.opcode import INTEGERS, SIGNED, WIDE_INTEGERS, Opcode, require
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.isa.words import absolute, doubled, join, maximum, minimum, raw, saturate, split
from kbench.emulator.native.values import F64, PRED, S16, S32, S64, U16, U32, Scalar, Value, select

_PACKED = {"s16x2": S16, "u16x2": U16}


def _elementwise(
    opcode: Opcode, operation: Callable[[Value, Value], Value], flow: Flow = Flow.ALL
) -> Semantics:
    if packed := opcode.maybe(*_PACKED):
        half = _PACKED[packed]
        return Semantics(
            (U32,),
            (U32, U32),
            lambda a, b: join(list(map(operation, split(a, half), split(b, half)))),
            Flow.HALVES,
        )
    word = opcode.type(*INTEGERS)
    return Semantics((word,), (word, word), operation, flow)


def _sum(opcode: Opcode) -> Semantics:
    operation = operator.add if opcode.name == "add" else operator.sub
    if "cc" in opcode.modifiers:
        return _chained_sum(opcode)
    if opcode.flag("sat"):
        opcode.take("s32")
        return Semantics((S32,), (S32, S32), lambda a, b: saturate(operation(a.to(S64), b.to(S64)), S32))
    return _elementwise(opcode, operation, Flow.UPWARDS)


def _chained(
    opcode: Opcode, word: Scalar, count: int, terms: Callable[..., tuple[Value, Value]]
) -> Semantics:
    """Describe an add or subtract that reads or writes the carry flag.

    In a subtraction, 1 means "no borrow".
    """
    carry_in, carry_out = opcode.name.endswith("c"), opcode.flag("cc")

    def compute(*sources: Value) -> tuple[Value, ...]:
        a, b = (raw(term) for term in terms(*sources[:count]))
        partial = a + b
        total = partial + (sources[-1].to(a.type) if carry_in else int(opcode.name == "sub"))
        return (total, (partial < a) | (total < partial)) if carry_out else (total,)

    results, sources = (word,) + (PRED,) * carry_out, (word,) * count + (PRED,) * carry_in
    return Semantics(results, sources, compute, carry_in=carry_in, carry_out=carry_out)


def _chained_sum(opcode: Opcode) -> Semantics:
    terms = (lambda a, b: (a, b)) if opcode.name.startswith("add") else (lambda a, b: (a, ~b))
    return _chained(opcode, opcode.type(*WIDE_INTEGERS), 2, terms)


def _product(part: str, a: Value, b: Value) -> Value:
    if part == "lo":
        return a * b
    whole = a.to(doubled(a.type)) * b.to(doubled(a.type))
    return whole if part == "wide" else (whole >> a.type.bits).to(a.type)


def _product_24(part: str, a: Value, b: Value) -> Value:
    whole = _product("wide", a << 8 >> 8, b << 8 >> 8)
    return (whole >> (16 if part == "hi" else 0)).to(a.type)


def _multiply(opcode: Opcode) -> Semantics:
    if opcode.name.endswith("24"):
        part, word, product = opcode.take("lo", "hi"), opcode.type("s32", "u32"), _product_24
    else:
        part, word, product = opcode.take("lo", "hi", "wide"), opcode.type(*INTEGERS), _product
    result = doubled(word) if part == "wide" else word
    require(result.bits <= 64)
    if opcode.name.startswith("mul"):
        return Semantics((result,), (word, word), lambda a, b: product(part, a, b))
    if opcode.name == "madc" or "cc" in opcode.modifiers:
        require(part != "wide")
        return _chained(opcode, word, 3, lambda a, b, c: (product(part, a, b), c))
    if opcode.flag("sat"):
        require(part == "hi" and word == S32)
        return Semantics(
            (S32,), (S32,) * 3, lambda a, b, c: saturate(product(part, a, b).to(S64) + c.to(S64), S32)
        )
    return Semantics((result,), (word, word, result), lambda a, b, c: product(part, a, b) + c)


def _divide(opcode: Opcode) -> Semantics:
    word = opcode.type(*INTEGERS)

    def compute(a: Value, b: Value) -> Value:
        # Avoid the two cases in which the CPU traps: a zero divisor, and the lowest integer divided by -1.
        negates = (b == -1) & int(word.kind == "s")
        divisor = select((b == 0) | negates, 1, b)
        quotient = select(negates, -a, _quotient(a, divisor))
        return select(b == 0, -1, quotient if opcode.name == "div" else a - quotient * b)

    return Semantics((word,), (word, word), compute)


def _quotient(a: Value, b: Value) -> Value:
    if a.type.bits == 64:
        return a // b
    # CPUs have vector division only for floats. A double is precise enough for any 32-bit quotient.
    return (a.to(F64) / b.to(F64)).to(a.type)


def _extreme(opcode: Opcode) -> Semantics:
    choose = minimum if opcode.name == "min" else maximum
    if opcode.flag("relu"):
        require(opcode.modifiers in (["s32"], ["s16x2"]))
        return _elementwise(opcode, lambda a, b: maximum(choose(a, b), 0))
    return _elementwise(opcode, choose)


def _sign(opcode: Opcode) -> Semantics:
    word = opcode.type(*SIGNED)
    return Semantics((word,), (word,), absolute if opcode.name == "abs" else lambda a: -a)


def _absolute_difference(opcode: Opcode) -> Semantics:
    word = opcode.type(*INTEGERS)
    return Semantics((word,), (word,) * 3, lambda a, b, c: select(a < b, b - a, a - b) + c)


def _dot_product(opcode: Opcode) -> Semantics:
    first, second = opcode.type("s32", "u32"), opcode.type("s32", "u32")
    width = 8 if opcode.name == "dp4a" else 16
    skipped = 2 if width == 16 and opcode.take("lo", "hi") == "hi" else 0

    def compute(a: Value, b: Value, c: Value) -> Value:
        pairs = zip(
            split(a, Scalar(first.kind, width)), split(b, Scalar(second.kind, 8))[skipped:], strict=False
        )
        return sum((x.to(U32) * y.to(U32) for x, y in pairs), c)

    return Semantics((U32,), (first, second, U32), compute)


ROWS = {
    "add": _sum,
    "sub": _sum,
    "addc": _chained_sum,
    "subc": _chained_sum,
    "mul": _multiply,
    "mad": _multiply,
    "madc": _multiply,
    "mul24": _multiply,
    "mad24": _multiply,
    "div": _divide,
    "rem": _divide,
    "min": _extreme,
    "max": _extreme,
    "abs": _sign,
    "neg": _sign,
    "sad": _absolute_difference,
    "dp4a": _dot_product,
    "dp2a": _dot_product,
}
