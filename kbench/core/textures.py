"""A texture object on the emulator. Its handle is the address of a `Sampler` in device memory."""

import ctypes
from enum import IntEnum
from typing import Any

import numpy as np

from kbench.core.memory import Bytes

MARK = int.from_bytes(b"kbTX", "little")
STEPS = 256
"""Linear filtering knows so many places between two texels."""


class AddressMode(IntEnum):
    """As cudaTextureAddressMode."""

    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3


class ChannelKind(IntEnum):
    """As cudaChannelFormatKind."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2


class Axis(ctypes.Structure):
    """A coordinate `u` means the place `floor(u * grid) * scale`, in 256ths of a texel."""

    _fields_ = (
        ("grid", ctypes.c_double),
        ("scale", ctypes.c_double),
        ("stride", ctypes.c_uint32),
        ("length", ctypes.c_uint32),
        ("mode", ctypes.c_uint32),
    )


class Sampler(ctypes.Structure):
    """With a `divisor`, a sum of integer texels is read as `round(sum * gain) / divisor`."""

    _fields_ = (
        ("border", ctypes.c_uint8 * 16),
        ("address", ctypes.c_uint64),
        ("mark", ctypes.c_uint32),
        ("rank", ctypes.c_uint32),  # 0 for linear memory.
        ("kind", ctypes.c_uint32),
        ("bits", ctypes.c_uint32),
        ("channels", ctypes.c_uint32),
        ("is_filtered", ctypes.c_uint32),
        ("gain", ctypes.c_double),
        ("divisor", ctypes.c_float),
        ("axes", Axis * 3),
    )


def texel_type(data: Bytes) -> np.dtype[Any] | None:
    """That of a channel, if the bytes are a sampler."""
    sampler = Sampler.from_buffer_copy(data.tobytes()) if data.size == ctypes.sizeof(Sampler) else None
    return channel_type(sampler.kind, sampler.bits) if sampler and sampler.mark == MARK else None


def channel_type(kind: int, bits: int) -> np.dtype[Any]:
    return np.dtype(f"{'iuf'[kind]}{bits // 8}")
