"""CUDA arrays and texture objects, for every way in. Both are plain device memory here."""

import ctypes
import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from kbench.capturing.device import device
from kbench.capturing.memory import host_bytes
from kbench.core.errors import Error
from kbench.core.findings import Origin
from kbench.core.textures import MARK, STEPS, AddressMode, Axis, ChannelKind, Sampler, channel_type

_BASE_ALIGNMENT, _PITCH_ALIGNMENT = 512, 32
_UNNORMALISED_GRID = 2.0**9


class Refusal(IntEnum):
    """Values of cudaError_t."""

    VALUE = 1
    CHANNELS = 20
    FILTER = 26
    READ_MODE = 27


class Refused(Error):
    def __init__(self, status: Refusal, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Channels(ctypes.Structure):
    """A cudaChannelFormatDesc."""

    _fields_ = (("bits", ctypes.c_int * 4), ("kind", ctypes.c_int))


class Resource(ctypes.Structure):
    """A cudaResourceDesc. `sizes` are the bytes of linear memory, or a width, a height and a pitch."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("address", ctypes.c_uint64),
        ("channels", Channels),
        ("sizes", ctypes.c_size_t * 3),
    )


class Options(ctypes.Structure):
    """The start of a cudaTextureDesc."""

    _fields_ = (
        ("modes", ctypes.c_int * 3),
        *((name, ctypes.c_int) for name in ("is_filtered", "reads_normalised", "is_srgb")),
        ("border", ctypes.c_float * 4),
        ("has_normalised_coordinates", ctypes.c_int),
    )


@dataclass(frozen=True, slots=True)
class Image:
    """Some texels in device memory."""

    address: int
    kind: ChannelKind
    dtype: np.dtype[np.generic]
    channels: int
    extent: tuple[int, ...]
    """One length for each axis, starting with the width."""
    row_pitch: int = 0
    """0 if the rows have no gaps."""

    @property
    def lengths(self) -> tuple[int, ...]:
        return (*self.extent, 1, 1)[:3]

    @property
    def texel_size(self) -> int:
        return self.dtype.itemsize * self.channels

    @property
    def pitch(self) -> int:
        return self.row_pitch or self.texel_size * self.extent[0]

    def place(self, x: int, y: int, z: int, width: int, height: int) -> int:
        """The address of a rectangle's first byte. `x` and `width` are in bytes."""
        if x + width > self.pitch or y + height > self.lengths[1] or z >= self.lengths[2]:
            shape = " x ".join(map(str, self.extent))
            raise Refused(
                Refusal.VALUE, f"it leaves its array of {shape} texels, each of {self.texel_size} bytes"
            )
        return self.address + (z * self.lengths[1] + y) * self.pitch + x


_arrays: dict[int, Image] = {}
"""By their handles, which are their addresses."""


def _format(channels: Channels) -> tuple[ChannelKind, np.dtype[np.generic], int]:
    if channels.kind > 3:
        device().refuse("a texture in a packed or compressed format", "Run the program on a GPU.")
    bits, count = channels.bits[0], np.count_nonzero(channels.bits[:])
    sizes = (16, 32) if channels.kind == ChannelKind.FLOAT else (8, 16, 32)
    is_known = channels.kind in tuple(ChannelKind) and bits in sizes
    if not is_known or count == 3 or channels.bits[:count] != [bits] * count:
        reason = f"a texel needs 1, 2 or 4 channels of one size, and these have {channels.bits[:]} bits"
        raise Refused(Refusal.CHANNELS, reason)
    return ChannelKind(channels.kind), channel_type(channels.kind, bits), int(count)


def make_array(channels: Channels, extent: tuple[int, ...], name: str, origin: Origin | None) -> int:
    """`extent` has a 0 for each axis that the array lacks."""
    kind, dtype, count = _format(channels)
    lengths = tuple(filter(None, extent))
    if not lengths or extent[: len(lengths)] != lengths:
        raise Refused(Refusal.VALUE, f"an array cannot have the extent {extent}")
    address = device().allocate(math.prod(lengths) * count * dtype.itemsize, name, origin=origin)
    _arrays[address] = Image(address, kind, dtype, count, lengths)
    return address


def array_of(handle: int) -> Image:
    if handle not in _arrays:
        raise Refused(Refusal.VALUE, f"{handle:#x} is no cudaArray")
    return _arrays[handle]


def free_array(handle: int, name: str, origin: Origin | None) -> None:
    if handle:
        device().free(handle, origin, name)
        _arrays.pop(handle, None)


def _image(resource: Resource) -> tuple[Image, int]:
    """With its rank, which is 0 for linear memory."""
    if resource.type == 0:
        return array_of(resource.address), len(array_of(resource.address).extent)
    if resource.type == 1:
        device().refuse("a texture with mipmaps", "Run the program on a GPU.")
    (kind, dtype, count), (width, height, pitch) = _format(resource.channels), resource.sizes
    if (found := device().memory.find(resource.address)) is None:
        raise Refused(Refusal.VALUE, f"{resource.address:#x} is not in the device's memory")
    if (resource.address - found.address) % _BASE_ALIGNMENT:
        raise Refused(Refusal.VALUE, f"a texture's memory must be aligned to {_BASE_ALIGNMENT} bytes")
    if resource.type == 2:
        return Image(resource.address, kind, dtype, count, (width // (count * dtype.itemsize),)), 0
    if pitch % _PITCH_ALIGNMENT or pitch < width * count * dtype.itemsize:
        reason = f"its pitch of {pitch:,} bytes must hold a row, and be a multiple of {_PITCH_ALIGNMENT}"
        raise Refused(Refusal.VALUE, reason)
    return Image(resource.address, kind, dtype, count, (width, height), pitch), 2


def _axis(length: int, stride: int, mode: int, is_normalised: bool) -> Axis:
    if is_normalised:
        # A GPU keeps so many bits of the coordinate's fraction.
        grid = 2.0 ** (21 if length <= 1 << 13 else 22 if length <= 1 << 16 else 23)
        return Axis(grid, STEPS * length / grid, stride, length, mode)
    mode = mode if mode == AddressMode.BORDER else AddressMode.CLAMP
    return Axis(_UNNORMALISED_GRID, STEPS / _UNNORMALISED_GRID, stride, length, mode)


def _border(image: Image, options: Options) -> bytes:
    """The border's colour as a texel. An integer that is read as such takes the low bits of the float."""
    colour = np.array(options.border[: image.channels], np.float32)
    if options.reads_normalised:
        colour = np.rint(colour.clip(-(image.kind == ChannelKind.SIGNED), 1) * _largest(image.dtype))
    elif image.kind != ChannelKind.FLOAT:
        return colour.view(np.uint32).astype(image.dtype).tobytes()
    return colour.astype(image.dtype).tobytes()


def _largest(dtype: np.dtype[np.generic]) -> int:
    return (1 << 8 * dtype.itemsize - (dtype.kind == "i")) - 1


def _sampler(image: Image, rank: int, options: Options) -> Sampler:
    is_float, bits = image.kind == ChannelKind.FLOAT, 8 * image.dtype.itemsize
    if options.reads_normalised and (is_float or bits == 32):
        raise Refused(Refusal.READ_MODE, "only integers of 8 or 16 bits can be read as normalised floats")
    if options.is_filtered and not (is_float or options.reads_normalised):
        raise Refused(Refusal.FILTER, "linear filtering needs texels that are read as floats")
    made = Sampler(address=image.address, mark=MARK, rank=rank, kind=image.kind, bits=bits)
    made.channels, made.is_filtered = image.channels, bool(rank and options.is_filtered)
    if options.reads_normalised:  # The filter works in 16 bits.
        made.divisor = _largest(np.dtype(f"{image.dtype.kind}2") if made.is_filtered else image.dtype)
        made.gain = made.divisor / _largest(image.dtype)
    strides = image.texel_size, image.pitch, image.pitch * image.lengths[1]
    for axis, (length, stride) in enumerate(zip(image.lengths, strides, strict=True)):
        mode = options.modes[axis] if rank else AddressMode.BORDER
        made.axes[axis] = _axis(length, stride, mode, options.has_normalised_coordinates)
    if rank:
        made.border[: image.texel_size] = _border(image, options)
    return made


def make_texture(resource: Resource, options: Options, name: str, origin: Origin | None) -> int:
    if options.is_srgb:
        device().refuse("an sRGB texture", "Run the program on a GPU.", origin)
    data = bytes(_sampler(*_image(resource), options))
    handle = device().allocate(len(data), name, is_set=True, origin=origin)
    host_bytes(handle, len(data))[:] = np.frombuffer(data, np.uint8)
    return handle


def destroy_texture(handle: int) -> None:
    """Its memory stays, but without the mark that a fetch looks for."""
    found = device().memory.find(handle)
    if found and (found.address, found.size) == (handle, ctypes.sizeof(Sampler)):
        found.data[:] = 0
