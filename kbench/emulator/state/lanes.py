"""Vector operations on all 32 lanes at once. LLVM would not vectorise them if they were written as loops."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from kbench.emulator.native.pointers import integer
from kbench.emulator.native.values import BUILDER, PRED, S64, U32, U64, Scalar, Value, external, select

LANES = 32


def _pointer(address: object, scalar: Scalar) -> Any:
    return BUILDER.get().inttoptr(integer(address).llvm, scalar.llvm(LANES).as_pointer())


def read_lanes(address: object, scalar: Scalar = S64) -> Value:
    return Value(BUILDER.get().load(_pointer(address, scalar), align=1), scalar)


def write_lanes(address: object, values: Value) -> None:
    BUILDER.get().store(values.llvm, _pointer(address, values.type), align=1)


def everywhere(number: object, scalar: Scalar = S64) -> Value:
    empty = ir.Constant(scalar.llvm(LANES), None)
    first = BUILDER.get().insert_element(empty, integer(number).to(scalar).llvm, integer(0).llvm)
    return Value(first, scalar).shuffled([0] * LANES)


def _ramp(start: int, step: int) -> Value:
    numbers = Value(ir.Constant(U32.llvm(LANES), list(range(LANES))), U32)
    return everywhere(start) + (numbers * everywhere(step, U32)).to(S64)


def mask_of(flags: Value) -> Any:
    return Value(BUILDER.get().bitcast(flags.llvm, U32.llvm()), U32).to(S64)


def nonzero_words(words: object) -> Any:
    return mask_of(read_lanes(words, U32) != 0)


def lanes_differing(values: object, other: int, bits: int) -> Any:
    """The mask of the lanes whose value differs from `other` in any of `bits`."""
    return mask_of((read_lanes(values) ^ everywhere(other)) & everywhere(bits) != 0)


def lanes_off_pattern(values: object, pattern: object, start: int) -> Any:
    """Those for which values[lane] != pattern[lane] + start."""
    return mask_of(read_lanes(values) != read_lanes(pattern) + everywhere(start))


def lanes_outside(values: object, low: int, high: int) -> Any:
    beyond = (read_lanes(values) - everywhere(low)).view(U64) > everywhere(integer(high) - low, U64)
    return select(integer(high) < low, (1 << LANES) - 1, mask_of(beyond))


def lanes_like_next(values: object) -> Any:
    return mask_of(read_lanes(values) == read_lanes(values).shuffled([*range(1, LANES), 0]))


def add_ramp(target: object, values: object, start: int, step: int) -> None:
    """target[lane] = values[lane] + start + lane * step"""
    write_lanes(target, read_lanes(values) + _ramp(start, step))


def widen_and_add(target: object, values: object, scalar: Scalar, offset: int) -> None:
    write_lanes(target, read_lanes(values, scalar).to(S64) + everywhere(offset))


def apply_to_lanes(function: Callable[[Any], Any], values: object) -> None:
    write_lanes(values, function(read_lanes(values)))


def chosen(lanes: int) -> Value:
    return Value(BUILDER.get().bitcast(integer(lanes).to(U32).llvm, PRED.llvm(LANES)), PRED)


def set_words(words: object, lanes: int, word: int) -> None:
    write_lanes(words, select(chosen(lanes), everywhere(word, U32), read_lanes(words, U32)))


def increment_words(words: object, lanes: int) -> None:
    write_lanes(words, read_lanes(words, U32) + chosen(lanes).to(U32))


def words_above(words: object, limit: int) -> Any:
    return mask_of(read_lanes(words, U32) > everywhere(limit, U32))


def words_like_next(words: object) -> Any:
    return mask_of(read_lanes(words, U32) == read_lanes(words, U32).shuffled([*range(1, LANES), 0]))


def narrow_to_words(words: object, values: object) -> None:
    write_lanes(words, read_lanes(values).to(U32))


def lanes_off_ramp(values: object, start: int, step: int) -> Any:
    """Those for which values[lane] != start + lane * step."""
    return mask_of(read_lanes(values) != _ramp(start, step))


def write_ramp(target: object, start: int, step: int) -> None:
    write_lanes(target, _ramp(start, step))


def lanes_from(values: object, low: int) -> Any:
    return mask_of(read_lanes(values) >= everywhere(low))


def zones_of(words: object, lanes: int, shift: int) -> Any:
    """A mask with the bit `words[lane] >> shift` for each of some lanes."""
    bits = select(chosen(lanes), 1 << (read_lanes(words, U32) >> everywhere(shift, U32) & 31), 0)
    return Value(external(f"llvm.vector.reduce.or.v{LANES}i32", U32.llvm(), bits.llvm), U32).to(S64)


def words_with(words: object, bits: int) -> Any:
    return mask_of(read_lanes(words, U32) & everywhere(bits, U32) != 0)


def copy_words(target: object, source: object) -> Any:
    """It gives the lanes whose word has changed."""
    old, new = read_lanes(target, U32), read_lanes(source, U32)
    write_lanes(target, new)
    return mask_of(old != new)
