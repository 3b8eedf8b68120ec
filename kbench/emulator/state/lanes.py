"""Vector operations on all 32 lanes at once. LLVM would not vectorise them if they were written as loops."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from kbench.emulator.native.pointers import integer
from kbench.emulator.native.values import BUILDER, PRED, S64, U32, U64, Scalar, Value, external, select

_LANES = 32


def _pointer(address: object, scalar: Scalar) -> Any:
    return BUILDER.get().inttoptr(integer(address).llvm, scalar.llvm(_LANES).as_pointer())


def _read(address: object, scalar: Scalar = S64) -> Value:
    return Value(BUILDER.get().load(_pointer(address, scalar), align=1), scalar)


def _write(address: object, values: Value) -> None:
    BUILDER.get().store(values.llvm, _pointer(address, values.type), align=1)


def _everywhere(number: object, scalar: Scalar = S64) -> Value:
    empty = ir.Constant(scalar.llvm(_LANES), None)
    first = BUILDER.get().insert_element(empty, integer(number).to(scalar).llvm, integer(0).llvm)
    return Value(first, scalar).shuffled([0] * _LANES)


def _ramp(start: int, step: int) -> Value:
    numbers = Value(ir.Constant(U32.llvm(_LANES), list(range(_LANES))), U32)
    return _everywhere(start) + (numbers * _everywhere(step, U32)).to(S64)


def _mask(flags: Value) -> Any:
    return Value(BUILDER.get().bitcast(flags.llvm, U32.llvm()), U32).to(S64)


def nonzero_words(words: object) -> Any:
    return _mask(_read(words, U32) != 0)


def lanes_differing(values: object, other: int, bits: int) -> Any:
    """The mask of the lanes whose value differs from `other` in any of `bits`."""
    return _mask((_read(values) ^ _everywhere(other)) & _everywhere(bits) != 0)


def lanes_off_pattern(values: object, pattern: object, start: int) -> Any:
    """Those for which values[lane] != pattern[lane] + start."""
    return _mask(_read(values) != _read(pattern) + _everywhere(start))


def lanes_outside(values: object, low: int, high: int) -> Any:
    beyond = (_read(values) - _everywhere(low)).view(U64) > _everywhere(integer(high) - low, U64)
    return select(integer(high) < low, (1 << _LANES) - 1, _mask(beyond))


def lanes_like_next(values: object) -> Any:
    return _mask(_read(values) == _read(values).shuffled([*range(1, _LANES), 0]))


def add_ramp(target: object, values: object, start: int, step: int) -> None:
    """target[lane] = values[lane] + start + lane * step"""
    _write(target, _read(values) + _ramp(start, step))


def widen_and_add(target: object, values: object, scalar: Scalar, offset: int) -> None:
    _write(target, _read(values, scalar).to(S64) + _everywhere(offset))


def apply_to_lanes(function: Callable[[Any], Any], values: object) -> None:
    _write(values, function(_read(values)))


def _chosen(lanes: int) -> Value:
    return Value(BUILDER.get().bitcast(integer(lanes).to(U32).llvm, PRED.llvm(_LANES)), PRED)


def set_words(words: object, lanes: int, word: int) -> None:
    _write(words, select(_chosen(lanes), _everywhere(word, U32), _read(words, U32)))


def increment_words(words: object, lanes: int) -> None:
    _write(words, _read(words, U32) + _chosen(lanes).to(U32))


def words_above(words: object, limit: int) -> Any:
    return _mask(_read(words, U32) > _everywhere(limit, U32))


def words_like_next(words: object) -> Any:
    return _mask(_read(words, U32) == _read(words, U32).shuffled([*range(1, _LANES), 0]))


def narrow_to_words(words: object, values: object) -> None:
    _write(words, _read(values).to(U32))


def lanes_off_ramp(values: object, start: int, step: int) -> Any:
    """Those for which values[lane] != start + lane * step."""
    return _mask(_read(values) != _ramp(start, step))


def write_ramp(target: object, start: int, step: int) -> None:
    _write(target, _ramp(start, step))


def lanes_from(values: object, low: int) -> Any:
    return _mask(_read(values) >= _everywhere(low))


def zones_of(values: object, lanes: int, shift: int) -> Any:
    """A mask with the bit `values[lane] >> shift` for each of some lanes."""
    bits = _everywhere(1) << (_read(values) >> _everywhere(shift) & 63)
    chosen = select(_chosen(lanes), bits, 0).llvm
    return Value(external(f"llvm.vector.reduce.or.v{_LANES}i64", S64.llvm(), chosen), S64)


def copy_words(target: object, source: object) -> Any:
    """It gives the lanes whose word has changed."""
    old, new = _read(target, U32), _read(source, U32)
    _write(target, new)
    return _mask(old != new)
