"""Turns kbench's tensor maps into those of a real GPU's driver, and back. It needs a current context."""

import ctypes
import struct
from functools import cache, lru_cache
from typing import Any

from kbench.core.tensor_maps import ALIGNMENT, CORNER_BITS, SIZE, TensorMap

_WORDS = struct.Struct("<Q14I")
_SIZE_HINT = 1 << 21
"""A bit of the word after the address, which CUTLASS and Triton clear to avoid a fault of the driver."""
_TYPES = {(8, 0): 10, (9, 0): 8, (10, 0): 9, (7, 1): 11, (8, 1): 12}
"""The CUtensorMapDataType for the GPU's own number and its flag for tfloat32, where the two differ."""


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def drivers_bytes(map: TensorMap) -> bytes | None:
    """None if the driver refuses it."""

    def array(type: Any, values: Any) -> Any:
        return (type * (len(map.shape) + 1))(*values)

    room = ctypes.create_string_buffer(SIZE + ALIGNMENT)
    result = ctypes.addressof(room) + -ctypes.addressof(room) % ALIGNMENT
    if map.corners:
        encode = _driver().cuTensorMapEncodeIm2col
        box = (*(array(ctypes.c_int, each) for each in zip(*map.corners, strict=True)), *map.box)
    else:
        encode, box = _driver().cuTensorMapEncodeTiled, (array(ctypes.c_uint32, map.box),)
    status = encode(
        *(ctypes.c_void_p(result), map.element_type, len(map.shape), ctypes.c_void_p(map.address)),
        *(array(ctypes.c_uint64, map.shape), array(ctypes.c_uint64, map.strides), *box),
        *(array(ctypes.c_uint32, map.element_strides), map.interleave, map.swizzle),
        *(map.l2_promotion, int(map.fills_with_nan)),
    )
    return None if status else ctypes.string_at(result, SIZE)


@lru_cache(maxsize=1024)
def from_drivers_bytes(data: bytes) -> TensorMap | None:
    """The map that these 128 bytes are, if they are one.

    NVIDIA does not publish the layout, so what is read counts only if the driver makes the same bytes of it.
    """
    guess = _as_on_hopper(data)
    again = None if guess is None or guess.problem() else drivers_bytes(guess)
    return guess if again and _essence(again) == _essence(data) else None


def _essence(data: bytes) -> tuple[int, ...]:
    address, flags, *rest = _WORDS.unpack_from(data)
    return address, flags & ~_SIZE_HINT, *rest


def _as_on_hopper(data: bytes) -> TensorMap | None:
    address, flags, *words = _WORDS.unpack_from(data)
    low_strides, high_strides, shape, (steps, box, pixels) = words[:4], words[4], words[5:10], words[10:]
    rank, is_im2col = _bits(flags, 4, 3) + 1, flags & 1
    if rank > len(shape) or (is_im2col and rank not in CORNER_BITS):
        return None
    pairs: tuple[tuple[int, int], ...] = ()
    if is_im2col:  # Its corners lie where a tiled map has its box.
        width, outer = CORNER_BITS[rank], [pixels]
        starts = range(0, (rank - 2) * width, width)
        pairs = tuple((_signed(box, at, width), _signed(box, 16 + at, width)) for at in starts)
    else:
        outer = [_bits(box, 8 * axis, 8) for axis in range(rank - 1)]
    own_type = _bits(flags, 7, 4)
    return TensorMap(
        _TYPES.get((own_type, _bits(flags, 16, 1)), own_type),
        address,
        tuple(each + 1 for each in shape[:rank]),
        tuple(16 * (low_strides[axis] | _bits(high_strides, 4 * axis, 4) << 32) for axis in range(rank - 1)),
        tuple(each + 1 for each in (_bits(steps, 24, 8), *outer)),
        tuple(_bits(steps, 3 * axis, 3) + 1 for axis in range(rank)),
        interleave=_bits(flags, 11, 2),
        swizzle=_bits(flags, 13, 2),
        l2_promotion=_bits(flags, 17, 2),
        fills_with_nan=_bits(flags, 15, 1),
        corners=pairs,
    )


def _bits(word: int, start: int, count: int) -> int:
    return word >> start & (1 << count) - 1


def _signed(word: int, start: int, count: int) -> int:
    return _bits(word, start, count) - (_bits(word, start + count - 1, 1) << count)
