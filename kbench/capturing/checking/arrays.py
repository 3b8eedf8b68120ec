"""The arrays among an op's arguments and results, whichever library they belong to."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kbench.backends.binding.snapshot import packed_strides, to_numpy
from kbench.capturing.calls import Tensor
from kbench.core.comparison import is_floating, widened

Library = Literal["torch", "cupy", "numba", "numpy"]


def library_of(value: Any) -> Library | None:
    """None for what is no array. Whoever holds a library's array has imported that library already."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return "torch"
    if "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray):
        return "cupy"
    if getattr(type(value), "__cuda_ndarray__", False):
        return "numba"
    return "numpy" if isinstance(value, np.ndarray) else None


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """All that lies within nested tuples, lists and dicts, each with a name. A key or field keeps its own."""
    if isinstance(value, Mapping) or hasattr(type(value), "_asdict"):
        for key, member in (value if isinstance(value, Mapping) else value._asdict()).items():
            yield from leaves(member, f"{name}.{key}".removeprefix("output."))
    elif isinstance(value, tuple | list):
        for place, member in enumerate(value):
            yield from leaves(member, f"{name}_{place}")
    else:
        yield name, value


def map_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    if library_of(value):
        return change(value)
    if not any(library_of(each) for _, each in leaves(value, "")):
        return value
    if isinstance(value, Mapping):
        return {key: map_arrays(member, change) for key, member in value.items()}
    return getattr(type(value), "_make", type(value))(map_arrays(member, change) for member in value)


class Copier:
    """Its copies have the strides and the alignment of the originals, and overlap as those do."""

    def __init__(self, device: str | None = None) -> None:
        """`device` is where PyTorch's tensors are to go, if they are not to stay."""
        self._device = device
        self._memories: dict[int, Any] = {}

    def __call__(self, array: Any) -> Any:
        return getattr(self, f"_of_{library_of(array)}")(array)

    def _of_torch(self, given: Any) -> Any:
        torch, tensor = sys.modules["torch"], given.detach().resolve_conj().resolve_neg()
        if tensor.layout != torch.strided or not tensor.numel():
            return tensor.to(self._device, copy=True).requires_grad_(given.requires_grad)
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._memories:
            everything = tensor.new_empty(0, dtype=torch.uint8).set_(storage)
            self._memories[storage.data_ptr()] = everything.to(self._device, copy=True)
        memory = self._memories[storage.data_ptr()]
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        copy = memory.new_empty(0, dtype=tensor.dtype).set_(memory.untyped_storage(), *place)
        return copy.requires_grad_(given.requires_grad)

    def _of_cupy(self, array: Any) -> Any:
        cupy, memory = sys.modules["cupy"], array.data.mem
        if not array.size or not memory.size:
            return array.copy()
        if memory.ptr not in self._memories:
            self._memories[memory.ptr] = cupy.cuda.alloc(memory.size)
            self._memories[memory.ptr].copy_from_device(cupy.cuda.MemoryPointer(memory, 0), memory.size)
        start = self._memories[memory.ptr] + (array.data.ptr - memory.ptr)
        return cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def _of_numba(self, array: Any) -> Any:
        return sys.modules["numba.cuda"].to_device(array.copy_to_host())

    def _of_numpy(self, array: Any) -> Any:
        return array.copy(order="K")


def on_host(value: Any) -> NDArray[Any]:
    """A copy."""
    return value.copy_to_host() if library_of(value) == "numba" else np.array(to_numpy(value))


def with_values(array: Any, values: NDArray[Any]) -> Any:
    """An array of the same library and device. If the shape is the same, so are the strides."""
    library = library_of(array)
    if library == "numba":
        return sys.modules["numba.cuda"].to_device(np.ascontiguousarray(values))
    if library == "torch":
        data = sys.modules["torch"].from_numpy(np.array(values, order="C").reshape(-1).view(np.uint8))
        new = data.view(array.dtype).reshape(values.shape).to(array.device)
        new = (
            Copier()(array.detach()).copy_(new)
            if new.shape == array.shape and 0 not in array.stride()
            else new
        )
        return new.requires_grad_(array.requires_grad)
    return sys.modules[str(library)].asarray(values)


def in_float64(array: Any, noise: Callable[[tuple[int, ...]], NDArray[np.float64]] | None = None) -> Any:
    """A copy in its own library, but NumPy's for Numba, whose arrays have no arithmetic.

    `noise` gives factors for the elements of a floating array, from its shape.
    """
    if library_of(array) == "torch":
        torch, tensor = sys.modules["torch"], array.detach()
        if not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor.clone()
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)
        return tensor.mul_(torch.as_tensor(noise(tensor.shape), device=tensor.device)) if noise else tensor
    values = on_host(array)
    if is_floating(values.dtype):
        values = np.asarray(widened(values) * (noise(values.shape) if noise else 1))
    return sys.modules["cupy"].asarray(values) if library_of(array) == "cupy" else values


def place_of(array: Any) -> Tensor:
    """Where its elements lie."""
    if library_of(array) == "torch":
        from kbench.capturing.pytorch.tensors import tensor_of

        return tensor_of(array)
    if library_of(array) == "numpy":
        return Tensor(array.ctypes.data, array.dtype, array.shape, array.strides)
    address = array.data.ptr if library_of(array) == "cupy" else array.device_ctypes_pointer.value or 0
    return Tensor(
        address, array.dtype, array.shape, array.strides or packed_strides(array.shape, array.dtype)
    )
