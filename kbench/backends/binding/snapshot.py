"""Copies the caller's arguments, keeping the strides, alignment and aliasing that the kernel would see."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kbench.backends.binding.tensor_maps import is_descriptor, map_of_descriptor
from kbench.core.arguments import (
    Argument,
    Arguments,
    Array,
    InOut,
    Local,
    Mapped,
    Omitted,
    Out,
    Packed,
    as_dtype,
    map_arrays,
)
from kbench.core.errors import Error
from kbench.core.job import ALLOCATION_ALIGNMENT, View
from kbench.core.memory import Buffer, Bytes, Rows
from kbench.core.misuse import type_of

MAX_NESTING = 32

_HOST_ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class _Source:
    """An array in the caller's memory, whichever library it belongs to."""

    device: str
    allocation: int
    """An address that would be aligned on a GPU. On one, that is 0, since the address is the real one."""
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read: Callable[[Rows], Bytes]
    """Gives the bytes of some rows, whose offset is an address. On the host they are a view, not a copy."""

    @property
    def span(self) -> tuple[int, int]:
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, self.address + sum(reach for reach in reaches if reach > 0) + self.dtype.itemsize

    @property
    def rows(self) -> Rows:
        return Rows.covering(self.span[0], self.shape, self.strides, self.dtype.itemsize)


def snapshot(
    values: Sequence[Any], symbols: Mapping[str, Any] | None = None, largest_copy: float = math.inf
) -> Arguments:
    """A host array of more than `largest_copy` bytes is not copied. A checksum shows if it changes later."""
    found: list[_Source | Out] = []
    positional = [_convert(value, f"Argument {place}", found) for place, value in enumerate(values, 1)]
    named = {str(name): _convert(value, f"Symbol '{name}'", found) for name, value in (symbols or {}).items()}
    buffers, places = _allocate(found, largest_copy)

    def placed(array: Array) -> Array:
        buffer, offset = places[array.view.buffer]
        return Array(array.role, replace(array.view, buffer=buffer, offset=offset))

    return Arguments(
        buffers,
        tuple(map_arrays(value, placed) for value in positional),
        {name: map_arrays(value, placed) for name, value in named.items()},
    )


def to_numpy(value: Any) -> NDArray[Any]:
    """`value` on the host, whichever library it comes from."""
    source = None if isinstance(value, np.ndarray) else _describe(value)
    if source is None:
        return np.asarray(value)
    memory = _copy_together([source], math.inf).contents
    return np.ndarray(source.shape, source.dtype, memory, source.address - source.span[0], source.strides)


def layout_of(array: Any, place: str) -> tuple[np.dtype[Any], tuple[int, ...], tuple[int, ...]]:
    """The dtype, shape and strides that a kernel would see of an array, a `kb.out` or a `kb.inout`."""
    if not isinstance(array, Out | InOut) and _describe(array) is None:
        raise Error(f"{place} is {type_of(array)}. Pass a NumPy, CuPy or PyTorch array, or kb.out(...).")
    converted = _convert(array, place, [])
    assert isinstance(converted, Array)
    return converted.view.dtype, converted.view.shape, converted.view.strides


def packed_strides(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    strides, step = [], dtype.itemsize
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def _convert(value: Any, place: str, found: list[_Source | Out], depth: int = 0) -> Argument:
    """Until `_allocate` has run, an array's `buffer` is its position in `found`."""
    if depth > MAX_NESTING:
        raise Error(f"{place} is nested more than {MAX_NESTING} deep. Does it contain itself?")
    match value:
        case None | Local() | Omitted():
            return value
        case Mapped(inner, map):
            return Mapped(_convert(inner, place, found, depth + 1), map)
        case Packed(data, pointers):
            return Packed(
                data, {at: _convert(each, place, found, depth + 1) for at, each in pointers.items()}
            )
        case np.void():
            return value.copy()
        case np.generic() | bool() | int() | float() | complex() | str():
            return value
        case Mapping():
            return {str(name): _convert(member, place, found, depth + 1) for name, member in value.items()}
        case tuple() | list():
            return tuple(_convert(member, place, found, depth + 1) for member in value)
        case Out(shape, dtype):
            _require_plain(dtype, place)
            found.append(value)
            return Array("out", View("", len(found) - 1, 0, dtype, shape, packed_strides(shape, dtype)))
    role: Literal["in", "inout"] = "inout" if isinstance(value, InOut) else "in"
    array = value.array if isinstance(value, InOut) else value
    if is_descriptor(array):
        base = _convert(InOut(array.base) if role == "inout" else array.base, place, found, depth + 1)
        assert isinstance(base, Array)
        return Mapped(base, map_of_descriptor(array, base.view.dtype))
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise Error(f"{place} has masked elements, but a kernel sees no mask. Pass its .filled(value).")
    source = _describe(array)
    if source is None:
        others = "" if role == "inout" else ", a number, None, or a tuple or dict for a struct"
        raise Error(f"{place} is {type_of(array)}. Pass a NumPy, CuPy or PyTorch array{others}.")
    _require_plain(source.dtype, place)
    found.append(source)
    return Array(role, View("", len(found) - 1, 0, source.dtype, source.shape, source.strides))


def _require_plain(dtype: np.dtype[Any], place: str) -> None:
    if dtype.hasobject or dtype.kind in "UTmM" or not dtype.isnative:
        raise Error(f"{place} has the dtype {dtype}, which a GPU cannot read. Convert it with astype.")


def _describe(array: Any) -> _Source | None:
    if isinstance(array, np.ndarray):
        return _describe_numpy(np.asarray(array))
    if _is_tensor(array):
        return _describe_torch(array)
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return _describe_cupy(array)
    return None


def _describe_numpy(array: NDArray[Any]) -> _Source:
    def read(rows: Rows) -> Bytes:
        lowest = array[(*(slice(-1, None) if step < 0 else slice(1) for step in array.strides), ...)]
        return np.lib.stride_tricks.as_strided(lowest.reshape(-1).view(np.uint8), rows.shape, rows.strides)

    return _Source(
        "cpu", _allocation(array), array.ctypes.data, array.dtype, array.shape, array.strides, read
    )


def _allocation(array: NDArray[Any]) -> int:
    """Where the memory starts that `array` is a part of, even if another library lent it."""
    owner = array
    lender: Any = array.base
    while (base := getattr(lender, "base", None)) is not None or isinstance(lender, np.ndarray):
        owner = lender if isinstance(lender, np.ndarray) else owner
        lender = base
    if _is_tensor(lender):
        return int(lender.untyped_storage().data_ptr())
    start = int(owner.ctypes.data)
    # DLPack hides the allocation in a capsule. Every allocator aligns at least this well.
    return start - start % _HOST_ALIGNMENT if type(lender).__name__ == "PyCapsule" else start


def _is_tensor(value: Any) -> bool:
    # Whoever holds a library's array has imported that library already.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _describe_torch(given: Any) -> _Source:
    torch = sys.modules["torch"]
    if given.layout != torch.strided or given.is_meta:
        raise Error("A sparse or meta tensor has no plain memory for a kernel to read. Pass a dense tensor.")
    tensor = given.detach().resolve_conj().resolve_neg()
    storage = tensor.untyped_storage()
    start = storage.data_ptr()

    def read(rows: Rows) -> Bytes:
        everything = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        return np.asarray(everything.as_strided(rows.shape, rows.strides, rows.offset - start).cpu().numpy())

    dtype = as_dtype(tensor.dtype)
    address = start + tensor.storage_offset() * dtype.itemsize
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    allocation = 0 if tensor.is_cuda else start
    return _Source(tensor.device.type, allocation, address, dtype, tuple(tensor.shape), strides, read)


def _describe_cupy(array: Any) -> _Source:
    cupy = sys.modules["cupy"]

    def read(rows: Rows) -> Bytes:
        with array.device:
            first = array.data + (rows.offset - array.data.ptr)
            return np.asarray(cupy.ndarray(rows.shape, np.uint8, first, rows.strides).get())

    return _Source("cuda", 0, array.data.ptr, array.dtype, array.shape, array.strides, read)


def _allocate(
    found: list[_Source | Out], largest_copy: float
) -> tuple[tuple[Buffer, ...], dict[int, tuple[int, int]]]:
    """The buffers, and for each array its buffer and its offset there."""
    buffers: list[Buffer] = []
    places: dict[int, tuple[int, int]] = {}
    sources = {number: item for number, item in enumerate(found) if isinstance(item, _Source)}
    for group in _overlapping(sources):
        low = sources[group[0]].span[0]
        places |= {number: (len(buffers), sources[number].address - low) for number in group}
        buffers.append(_copy_together([sources[number] for number in group], largest_copy))
    for number, item in enumerate(found):
        if isinstance(item, Out):
            places[number] = (len(buffers), 0)
            buffers.append(Buffer(int(np.prod(item.shape, dtype=object)) * item.dtype.itemsize, None))
    return tuple(buffers), places


def _overlapping(sources: Mapping[int, _Source]) -> list[list[int]]:
    """Groups of arrays whose spans meet, each from its lowest address up."""
    groups: list[list[int]] = []
    device, end = "", 0
    for number, source in sorted(sources.items(), key=lambda item: (item[1].device, item[1].span)):
        low, high = source.span
        if source.device != device or low >= end:
            groups.append([])
            device, end = source.device, high
        groups[-1].append(number)
        end = max(end, high)
    # In the order of the arguments, so that nothing depends on where the host put them.
    return sorted(groups, key=min)


def _copy_together(group: list[_Source], largest_copy: float) -> Buffer:
    """One buffer for arrays whose spans meet. Gaps of a page or more are left out, and take no memory."""
    low = group[0].span[0]
    size = max(source.span[1] for source in group) - low
    buffer = Buffer(size, None, (low - group[0].allocation) % ALLOCATION_ALIGNMENT)
    if not size:
        return buffer.filled([np.empty(0, np.uint8)])
    if whole := next((source for source in group if source.rows.shape == (size,)), None):
        contents = whole.read(whole.rows)
        if whole.device == "cpu" and size <= largest_copy:
            return buffer.filled([contents])
        contents.flags.writeable = False
        buffer = replace(buffer, contents=contents)
        return replace(buffer, checksum=buffer.current_checksum()) if whole.device == "cpu" else buffer
    parts = tuple(replace(source.rows, offset=source.rows.offset - low) for source in group)
    return replace(buffer, sparse=parts).filled([source.read(source.rows) for source in group])
