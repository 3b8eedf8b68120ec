"""How a matrix product adds up its terms, to the bit, on an sm_90 GPU.

The ISA leaves this open for floats. The rules here reproduce a recording: see docs/reference/instructions.md.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from kbench.emulator.isa.control import Table, counting, unless_any
from kbench.emulator.isa.floats import fused
from kbench.emulator.isa.formats import DOUBLE, FORMATS, HALF, SINGLE, Format, decode, encode, magnitude
from kbench.emulator.isa.opcode import scalar
from kbench.emulator.isa.rounding import rounded
from kbench.emulator.isa.words import maximum, minimum, raw, saturate, unsigned
from kbench.emulator.native.values import F32, F64, S32, S64, U32, Value, intrinsic, select

Factor = tuple[Value, ...]
"""An element of A or B, taken apart for the sum."""

Pairs = Sequence[tuple[Factor, Factor]]

_TF32_BITS = 0xFFFFE000
_EXPONENT_OF_ZERO, _NOT_FINITE = -1000, 2000
"""Exponents so far out that they still show in that of a product."""
_USUAL_EXPONENTS = range(-100, 120)
_LEAST_EXPONENT = {"f32": -133, "f16": -21}
"""Terms are never aligned to an exponent below this, by the type of their sum."""


class Summation(NamedTuple):
    read: Callable[[str, Value], Factor]
    """Takes apart the bits of an element of the named type."""
    add: Callable[[Value, Pairs], Value]
    """Gives the bits of an element of D, from those of C and the pairs of elements of A and B."""


def _used_bits(name: str, element: Value) -> Value:
    return element & _TF32_BITS if name == "tf32" else element


def _format(name: str) -> Format:
    return SINGLE if name == "tf32" else FORMATS[name]


def _number(name: str, element: Value) -> Value:
    form = _format(name)
    return decode(_used_bits(name, element).view(form.scalar), form)


def _bits(name: str, number: Value) -> Value:
    return raw(encode(number, FORMATS[name]))


def _with_exponent(name: str, element: Value, held_as: Format | None = None) -> Factor:
    """The number as an f32, and the exponent by which it is aligned."""
    number = _number(name, element)
    size = raw(magnitude(number)).view(S32)
    exponent = maximum((size >> SINGLE.fraction_bits) - SINGLE.bias, 1 - (held_as or _format(name)).bias)
    return number, select(size == 0, _EXPONENT_OF_ZERO, select(size > SINGLE.largest, _NOT_FINITE, exponent))


def _power_of_two(exponent: Value, form: Format) -> Value:
    return ((exponent + form.bias).to(unsigned(form.bits)) << form.fraction_bits).view(form.scalar)


def _aligned_sum(name: str, start: Value, pairs: Pairs, kept: int = 25) -> Value:
    """One pass through a tensor core, which adds `start` and all the products at once.

    The terms are aligned to the largest exponent among them, where that of a product is the sum of its
    factors'. Each is cut off `kept` bits below it. An f32 sum is then cut off too, and an f16 sum is rounded.
    """
    first, first_exponent = _with_exponent(name, start)
    largest = _in_a_tree(maximum, [first_exponent, *(a[1] + b[1] for a, b in pairs)])
    top = maximum(largest, _LEAST_EXPONENT[name])

    def in_doubles() -> Value:
        finite = minimum(top, 2 * SINGLE.bias)
        scale = _power_of_two(kept - finite, DOUBLE)
        lefts, rights = (Table.of([pair[side][0] for pair in pairs]) for side in (0, 1))
        units = Table.of([intrinsic("trunc", first.to(F64) * scale)])
        with counting(len(pairs)) as k:
            units[0] += intrinsic("trunc", lefts[k].to(F64) * rights[k].to(F64) * scale)
        total = units[0] * _power_of_two(finite - kept, DOUBLE)
        return _bits(name, _cut_to_single(total, kept) if name == "f32" else total)

    def in_singles() -> Value:
        """The same in less than half the time, where f32 holds every product that counts."""
        usual = maximum(top, _USUAL_EXPONENTS.start)
        scale = _power_of_two(kept - usual, SINGLE)
        terms = [(term * scale).to(S32) for term in (first, *(a[0] * b[0] for a, b in pairs))]
        # A term has up to 27 bits, so all of them together could overflow.
        even, odd = (_in_a_tree(operator.add, terms[half::2]).to(F64) for half in (0, 1))
        if name == "f16":
            return _bits(name, (even + odd) * _power_of_two(usual - kept, DOUBLE))
        return raw(_cut(even + odd, kept).to(F32) * _power_of_two(usual - kept, SINGLE))

    is_tiny = (top < _USUAL_EXPONENTS.start) & (largest > _EXPONENT_OF_ZERO // 2)
    bits = unless_any(is_tiny | (top >= _USUAL_EXPONENTS.stop), in_singles, in_doubles)
    return select(bits == FORMATS[name].sign, 0, bits)  # A tensor core never gives a negative zero.


def _in_a_tree(combine: Callable[[Value, Value], Value], terms: Sequence[Value]) -> Value:
    """Reduce in an order that lets the CPU do several steps at once."""
    if len(terms) == 1:
        return terms[0]
    return combine(_in_a_tree(combine, terms[::2]), _in_a_tree(combine, terms[1::2]))


def _cut(total: Value, kept: int) -> Value:
    """Truncate an f64 to `kept` bits of fraction, or to those of an f32 if they are fewer."""
    return (raw(total) & -1 << DOUBLE.fraction_bits - min(kept, SINGLE.fraction_bits)).view(F64)


def _cut_to_single(total: Value, kept: int) -> Value:
    step = 2.0 ** (1 - SINGLE.bias - min(kept, SINGLE.fraction_bits))
    subnormal = intrinsic("trunc", total * (1 / step)) * step
    return select(magnitude(total) < 2.0 ** (1 - SINGLE.bias), subnormal, _cut(total, kept)).to(F32)


def of_floats(c: str, d: str, depth: int) -> Summation:
    """The tensor core takes `depth` products in a pass. It works in f32 unless both C and D are f16."""
    within = c if c == d else "f32"

    def add(start: Value, pairs: Pairs) -> Value:
        total = start if c == within else _bits(within, _number(c, start))
        for first in range(0, len(pairs), depth):
            total = _aligned_sum(within, total, pairs[first : first + depth])
        return total if d == within else _bits(d, _number(within, total))

    return Summation(_with_exponent, add)


def of_bytes_in_a_warpgroup(name: str) -> Summation:
    """`wgmma` on 8-bit floats keeps only 13 bits, even of an f32 accumulator."""
    return Summation(_with_exponent, lambda start, pairs: _aligned_sum(name, start, pairs, kept=13))


def of_bytes_in_a_warp(name: str, run: int) -> Summation:
    """`mma` widens 8-bit floats to f16, and adds C last of all.

    It makes a pass for each half of A's registers, where a half covers `run` columns.
    """

    def add(start: Value, pairs: Pairs) -> Value:
        total = start.like(0)
        for half in (0, 1):
            total = _aligned_sum(name, total, [pair for k, pair in enumerate(pairs) if k // run % 2 == half])
        return _bits(name, _number(name, total) + _number(name, start))

    return Summation(lambda kind, element: _with_exponent(kind, element, HALF), add)


def of_quad_pairs(c: str, d: str) -> Summation:
    """The f16 `mma.m8n8k4` has no tensor core to run on, and becomes ordinary f32 arithmetic."""

    def add(start: Value, pairs: Pairs) -> Value:
        first, second, third, fourth = (a * b for (a,), (b,) in pairs)
        if d == "f16":
            return _bits(d, _number(c, start) + (first + second) + (third + fourth))
        return _bits(d, 0.0 + first + second + third + fourth + _number(c, start))

    return Summation(lambda name, element: (_number(name, element),), add)


def of_doubles(rounding: str) -> Summation:
    def add(start: Value, pairs: Pairs) -> Value:
        total = start.view(F64)
        for (a,), (b,) in pairs:
            total = rounded(rounding, fused, a, b, total)
        return raw(total)

    return Summation(lambda _, element: (element.view(F64),), add)


def of_integers(saturates: bool) -> Summation:
    def add(start: Value, pairs: Pairs) -> Value:
        first, products = start.view(S32), reduce(operator.add, (a * b for (a,), (b,) in pairs))
        return raw(saturate(first.to(S64) + products.to(S64), S32) if saturates else first + products)

    return Summation(lambda name, element: (element.view(scalar(name)).to(S32),), add)


def of_bits(combine: Callable[[Value, Value], Value]) -> Summation:
    """Its elements are words of 32 bits."""
    return Summation(
        lambda _, word: (word,),
        lambda start, pairs: sum((intrinsic("ctpop", combine(a, b)) for (a,), (b,) in pairs), start),
    )


def without_gaps(summation: Summation) -> Summation:
    """Leave out the terms in which A has a negative zero, even if B's element is infinite. See `sparse`."""

    def add(start: Value, pairs: Pairs) -> Value:
        kept = [(a, tuple(select(raw(a[0]) == SINGLE.sign, 0, part) for part in b)) for a, b in pairs]
        return summation.add(start, kept)

    return summation._replace(add=add)


def of_undefined_bits(d_bits: int) -> Summation:
    """On masks of undefined bits: any one in a term spoils the whole sum."""

    def add(start: Value, pairs: Pairs) -> Value:
        row, column = (reduce(operator.or_, (pair[side][0] for pair in pairs)) for side in (0, 1))
        return -((start != 0) | (row | column != 0)).to(scalar(f"u{d_bits}"))

    return Summation(lambda name, element: ((_used_bits(name, element) != 0).to(U32),), add)
