"""Vector operations that fetch a word for each lane, from places that fit in 32 bits."""

from typing import Any

from llvmlite import ir

from kbench.emulator.native.linker import has_feature
from kbench.emulator.native.pointers import Place, Word, integer
from kbench.emulator.native.values import BUILDER, S32, U32, Scalar, Value, external, select
from kbench.emulator.state.lanes import LANES, chosen, everywhere, mask_of, read_lanes, write_lanes


def find_places(
    target: object, addresses: object, scalar: Scalar, lanes: int, shift: int, last: int, size: int, base: int
) -> Any:
    """target[lane] = addresses[lane] + shift + base. For other lanes than `lanes` it is `base`.

    Gives the lanes in which the sum of the first two is beyond `last`, or no multiple of `size`.
    """
    offsets = read_lanes(addresses, scalar) + everywhere(shift, scalar)
    words = select(chosen(lanes), offsets.to(U32), 0)
    write_lanes(target, words + everywhere(base, U32))
    is_misaligned = words & everywhere(integer(size) - 1, U32) != 0
    return mask_of((offsets > everywhere(last, scalar)) | is_misaligned) & integer(lanes)


def lanes_beyond_window(places: object, window: int) -> Any:
    """Those whose place is not that of one of the 32 words from `window` on."""
    return mask_of((read_lanes(places, U32) - everywhere(window, U32)) & ~(4 * LANES - 4) != 0)


def gather_words(target: object, lanes: int, source: int, places: object, window: int) -> None:
    write_lanes(target, select(chosen(lanes), _words_at(source, places, window), read_lanes(target, U32)))


def nonzero_at(source: int, places: object, window: int) -> Any:
    return mask_of(_words_at(source, places, window) != 0)


def _words_at(source: int, places: object, window: int) -> Value:
    """Unless `window` is negative, the places that matter are within it. All 32 must be readable."""
    if not has_feature("avx512f"):
        return _one_by_one(source, places)
    builder = BUILDER.get()
    with builder.if_else((integer(window) >= 0).llvm) as (near, far):
        with near:
            picked = _picked(source, places, window).llvm, builder.block
        with far:
            gathered = _one_by_one(source, places).llvm, builder.block
    words = builder.phi(U32.llvm(LANES))
    words.add_incoming(*picked)
    words.add_incoming(*gathered)
    return Value(words, U32)


def _picked(source: int, places: object, window: int) -> Value:
    """AVX-512 can pick from two registers in one step, which LLVM has no portable way to say."""
    words = read_lanes(integer(source) + integer(window), U32)
    indices = (read_lanes(places, U32) - everywhere(window, U32)) >> 2
    low, high, *halves = (
        vector.shuffled(range(start, start + 16)).llvm for vector in (words, indices) for start in (0, 16)
    )
    picked = (external("llvm.x86.avx512.vpermi2var.d.512", low.type, low, half, high) for half in halves)
    return Value(BUILDER.get().shuffle_vector(*picked, ir.Constant(S32.llvm(LANES), list(range(LANES)))), U32)


def _one_by_one(source: int, places: Any) -> Value:
    words = ir.Constant(U32.llvm(LANES), None)
    for lane in range(LANES):
        word = Place(Word, integer(source) + places.element(lane).load()).load()
        words = BUILDER.get().insert_element(words, integer(word).to(U32).llvm, integer(lane).llvm)
    return Value(words, U32)
