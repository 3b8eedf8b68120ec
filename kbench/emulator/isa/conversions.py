"""The forms of `cvt`."""

import math
from collections.abc import Callable

from kbench.emulator.isa.floats import clamp_mode
from kbench.emulator.isa.formats import (
    BFLOAT,
    DOUBLE,
    FORMATS,
    HALF,
    SINGLE,
    TENSOR_FLOAT,
    Format,
    decode,
    encode,
    flush,
    flush_early,
    is_nan,
    magnitude,
)
from kbench.emulator.isa.opcode import INTEGERS, Opcode, require, scalar
from kbench.emulator.isa.rounding import ROUNDINGS, rounded, sum_to_odd, to_single
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.isa.words import doubled, join, limits, raw, saturate, split, unsigned
from kbench.emulator.native.values import F32, F64, S32, U32, Scalar, Value, intrinsic, select

_INTEGERS = ("s8", "u8", *INTEGERS)
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2")
_TYPES = (*_INTEGERS, *_PAIRS, "f16", "bf16", "tf32", "f32", "f64")
TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _convert(opcode: Opcode) -> Semantics:
    if opcode.flag("pack"):
        return _pack_integers(opcode)
    target, source = opcode.take(*_TYPES), opcode.take(*_TYPES)
    if target in _PAIRS:
        return _to_pair(opcode, FORMATS[target.removesuffix("x2")], source)
    if target == "tf32":
        require(source == "f32")
        return _to_tensor_float(opcode)
    require(source in _INTEGERS or source in FORMATS)
    if source in _INTEGERS and target in _INTEGERS:
        return _between_integers(opcode, scalar(target), scalar(source))
    if source in _INTEGERS:
        return _from_integer(opcode, FORMATS[target], scalar(source))
    if target in _INTEGERS:
        return _to_integer(opcode, scalar(target), FORMATS[source])
    return _between_floats(opcode, FORMATS[target], FORMATS[source])


def _between_integers(opcode: Opcode, target: Scalar, source: Scalar) -> Semantics:
    if opcode.flag("sat"):
        return Semantics((target,), (source,), lambda a: saturate(a, target))
    return Semantics((target,), (source,), lambda a: a.to(target), Flow.BITS)


def _from_integer(opcode: Opcode, target: Format, source: Scalar) -> Semantics:
    rounding, clamp = opcode.take(*ROUNDINGS), clamp_mode(opcode)
    opcode.flag("ftz")  # No integer is subnormal.

    def compute(a: Value) -> Value:
        if source.bits < 64:
            return _narrow(clamp(a.to(F64)), target, rounding)
        high, low = (a >> 32).to(Scalar(source.kind, 32)).to(F64) * 2.0**32, a.to(U32).to(F64)
        if target is DOUBLE:
            return clamp(rounded(rounding, lambda x, y: x + y, high, low))
        return _narrow(clamp(sum_to_odd(high, low)), target, rounding)

    return Semantics((target.scalar,), (source,), compute)


def _narrow(x: Value, target: Format, rounding: str, *, finite: bool = False) -> Value:
    if target is SINGLE and x.type == F64:
        x = to_single(x, rounding)
    return encode(x, target, rounding, finite=finite)


def _reader(source: Format, flushes: bool) -> Callable[[Value], Value]:
    """Return a function that decodes the source. In a conversion, `ftz` applies only to f32."""
    return lambda a: decode(flush(a, source) if flushes and source is SINGLE else a, source)


def _to_integer(opcode: Opcode, target: Scalar, source: Format) -> Semantics:
    to_whole, read = TO_WHOLE[opcode.take(*TO_WHOLE)], _reader(source, opcode.flag("ftz"))
    opcode.flag("sat")  # The result saturates with or without it.
    lowest, highest = limits(target)
    for_nan = 1 << target.bits - 1 if source is DOUBLE or target.bits == 64 else 0

    def compute(a: Value) -> Value:
        x = intrinsic(to_whole, read(a))
        bounded = select(x >= highest + 1, highest, select(x <= lowest, lowest, x.to(target)))
        return select(is_nan(x), for_nan, bounded)

    return Semantics((target,), (source.scalar,), compute)


def _between_floats(opcode: Opcode, target: Format, source: Format) -> Semantics:
    rounding = opcode.maybe(*ROUNDINGS) or "rn"
    if target is SINGLE and source in (SINGLE, BFLOAT) and not opcode.modifiers:
        return Semantics((F32,), (source.scalar,), lambda a: decode(a, source))
    to_whole = TO_WHOLE.get(opcode.maybe(*TO_WHOLE))
    # Contrary to the ISA, a GPU ignores `ftz` when it converts to f16.
    flushes, clamp = opcode.flag("ftz") and target is not HALF, clamp_mode(opcode)
    finite, read = target.bits == 16 and opcode.flag("satfinite"), _reader(source, flushes)

    def compute(a: Value) -> Value:
        x = clamp(intrinsic(to_whole, read(a)) if to_whole else read(a))
        if target is DOUBLE:
            return x.to(F64)
        result = _narrow(x, target, rounding, finite=finite)
        if flushes and target is SINGLE and source is DOUBLE:
            result = flush(flush_early(result, to_single(2 * x, rounding), SINGLE), SINGLE)
        elif flushes and target is SINGLE:
            result = flush(result, SINGLE)
        return select(is_nan(x), _narrow_nan(x, target), result) if source is DOUBLE else result

    return Semantics((target.scalar,), (source.scalar,), compute)


def _narrow_nan(x: Value, target: Format) -> Value:
    """Convert an f64 NaN to a narrower format.

    Only in this conversion does it keep its sign and top payload bits.
    """
    sign = raw(x) >> DOUBLE.bits - target.bits & target.sign
    payload = raw(x) >> DOUBLE.fraction_bits - target.fraction_bits & target.nan
    quiet = target.largest + 1 | 1 << target.fraction_bits - 1
    return (sign | payload | quiet).to(unsigned(target.bits)).view(target.scalar)


def _to_pair(opcode: Opcode, target: Format, source: str) -> Semantics:
    rounding, clamp, finite = opcode.take("rn", "rz"), clamp_mode(opcode), opcode.flag("satfinite")
    require(finite or target.bits == 16)
    result = doubled(target.scalar)

    def pack(*numbers: Value) -> Value:
        return join([encode(clamp(x), target, rounding, finite=finite) for x in numbers])

    if source == "f32":
        return Semantics((result,), (F32, F32), lambda a, b: pack(b, a), Flow.PAIR)
    require(source in _PAIRS)
    form = FORMATS[source.removesuffix("x2")]
    require(HALF in (form, target) and form.bits != target.bits)
    # Flow.BITS is enough: all zeros convert to zero and all ones to NaN, so only the affected half changes.
    return Semantics(
        (result,),
        (doubled(form.scalar),),
        lambda a: pack(*(decode(half, form) for half in split(a, form.scalar))),
        Flow.BITS,
    )


def _to_tensor_float(opcode: Opcode) -> Semantics:
    rounding, finite = opcode.take("rna", "rn", "rz"), opcode.flag("satfinite")
    dropped = SINGLE.bits - TENSOR_FLOAT.bits

    def away_from_zero(a: Value) -> Value:
        """Round with integer arithmetic as a GPU does, which makes a difference to the result for a NaN."""
        kept = raw(a) + select(magnitude(a) < math.inf, raw(a).like(1 << dropped - 1), 0) >> dropped
        overflows = ((kept & TENSOR_FLOAT.nan) > TENSOR_FLOAT.largest) & int(finite)
        return kept - overflows.to(U32) << dropped

    if rounding == "rna":
        return Semantics((U32,), (F32,), away_from_zero)
    clamp = clamp_mode(opcode)
    return Semantics(
        (U32,), (F32,), lambda a: encode(clamp(a), TENSOR_FLOAT, rounding, finite=finite).to(U32) << dropped
    )


def _pack_integers(opcode: Opcode) -> Semantics:
    opcode.take("sat")
    part = opcode.type("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    opcode.take("s32")

    def pair(a: Value, b: Value) -> Value:
        return join([saturate(b, part), saturate(a, part)]).to(U32)

    if part.bits == 16:
        return Semantics((U32,), (S32, S32), pair, Flow.PAIR)
    opcode.take("b32")
    return Semantics(
        (U32,), (S32, S32, U32), lambda a, b, c: pair(a, b) | c << 2 * part.bits, Flow.BITS, (0, 1)
    )


ROWS = {"cvt": _convert}
