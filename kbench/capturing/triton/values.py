"""Turns the arguments of a Triton launch into plain data, with a `Tensor` for whatever points to memory."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from kbench.capturing.calls import Tensor
from kbench.capturing.device import device
from kbench.capturing.pytorch.tensors import tensor_of
from kbench.core.arguments import as_dtype
from kbench.core.errors import Error


def plain_values(compiled: Any, arguments: Sequence[Any]) -> dict[str, Any]:
    """By name, what a CompiledKernel's launcher was given. It reads no memory, so it serves a GPU too.

    Tensor descriptors and named tuples become dicts of their fields.
    """
    source = compiled.src
    if not hasattr(source, "fn"):
        device().refuse(
            f"{compiled.name}, which Triton compiled from a file of IR", "Launch its @triton.jit function."
        )
    names = source.fn.arg_names if len(arguments) == len(source.fn.arg_names) else list(source.signature)
    if len(arguments) != len(names):
        raise TypeError(f"{source.name} takes {len(names)} arguments, but got {len(arguments)}.")
    kinds = (source.signature.get(name, "constexpr") for name in names)
    return {
        name: _plain(f"{name} of {source.name}", kind, value)
        for name, kind, value in zip(names, kinds, arguments, strict=True)
    }


def _plain(place: str, kind: Any, value: Any) -> Any:
    if isinstance(kind, tuple):
        members = tuple(_plain(place, *pair) for pair in zip(kind, value, strict=True))
        return dict(zip(value._fields, members, strict=True)) if hasattr(value, "_fields") else members
    if kind == "constexpr" or value is None:
        return value
    if kind.startswith("tensordesc"):
        described = {each.name: getattr(value, each.name) for each in fields(value)}
        extents = {name: tuple(described[name]) for name in ("shape", "strides", "block_shape")}
        if "layout" in described:  # Gluon's.
            described["layout"] = asdict(value.layout)
        return described | extents | {"base": pointer_of(place, value.base)}
    if kind.startswith("*"):
        return pointer_of(place, value)
    # An address that is passed as a number means nothing in a rerun, unless its memory comes along.
    if kind in ("i64", "u64") and device().memory.find(value):
        return pointer_of(place, value)
    return value


def pointer_of(place: str, value: Any) -> Tensor | None:
    """Triton takes a tensor, an address, or any object with `data_ptr()` and `dtype`."""
    if hasattr(value, "untyped_storage") and hasattr(value, "storage_offset"):
        return tensor_of(value)
    if not (address := value if isinstance(value, int) else value.data_ptr()):
        return None
    # A wrapper, such as that of `triton.reinterpret`, keeps the array whose memory it hands out.
    held = list(filter(None, map(_array, getattr(value, "__dict__", {}).values())))
    if (allocation := device().memory.find(address)) is None:
        device().refuse(
            f"a launch in which {place} is the address {address:#x}, whose memory it does not know",
            "Pass a PyTorch tensor, or an object that holds its tensor or NumPy array as an attribute.",
        )
    same = next((each for each in held if each.address == address), None)
    dtype = _dtype_of(value) or (same.dtype if same else np.dtype(np.uint8))
    if same and same.dtype.itemsize == dtype.itemsize:
        return replace(same, dtype=dtype)
    count = (allocation.address + allocation.size - address) // dtype.itemsize
    return Tensor(address, dtype, (count,), (dtype.itemsize,))


def _array(value: Any) -> Tensor | None:
    if hasattr(value, "untyped_storage"):
        return tensor_of(value)
    if not isinstance(value, np.ndarray) or not value.size:
        return None
    owner = value.base if isinstance(value.base, np.ndarray) else value
    low, high = np.lib.array_utils.byte_bounds(owner)
    device().adopt(low, high - low, "a NumPy array", owner=owner)
    return Tensor(value.ctypes.data, value.dtype, value.shape, value.strides)


def _dtype_of(pointer: Any) -> np.dtype[Any] | None:
    """None for a bare address, and for a type that NumPy lacks."""
    if not hasattr(pointer, "dtype"):
        return None
    from triton.language import dtype as triton_dtype

    name = pointer.dtype
    if isinstance(name, triton_dtype):
        spelled = name.codegen_name()
        name = {"float8e4nv": "float8_e4m3fn", "float8e5": "float8_e5m2"}.get(spelled, spelled)
    try:
        return as_dtype(name)
    except Error:
        return None
