"""Tensors that PyTorch takes for CUDA's, over memory of the emulated device, and CPU views of them."""

import ctypes
import weakref
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch

from kbench.capturing.device import device
from kbench.capturing.pytorch.streams import current_handle

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset
_empty = torch.empty  # Some test suites replace it later, with one that fills its result.
_storage_at = torch._C._construct_storage_from_data_pointer


@dataclass(slots=True)
class Usage:
    """The bytes that tensors hold on the device."""

    current: int = 0
    peak: int = 0


USAGE = Usage()
_streams: dict[int, list[int]] = {}
"""By address, the stream on which a storage was made, and then those that `record_stream` has named."""


def new_storage(size: int, name: str, *, is_set: bool = False) -> Any:
    if not size:
        return _storage_at(0, CUDA, 0)
    address = device().allocate(size, name, is_set=is_set)
    storage = _storage_at(address, CUDA, size)
    USAGE.current += size
    USAGE.peak = max(USAGE.peak, USAGE.current)
    _streams[address] = [current_handle()]
    weakref.finalize(storage, _free, address, size).atexit = False
    return storage


def _free(address: int, size: int) -> None:
    USAGE.current -= size
    with device().lock:
        streams, allocation = _streams.pop(address), device().memory.find(address)
        # On a GPU, PyTorch would give the memory to the next tensor that is made on its first stream.
        if allocation and device().streams.is_used_beside(allocation, streams):
            device().unchecked(
                f"whether a missing record_stream does harm. The tensor from {allocation.made_by} is freed "
                "while another stream may still use it, and PyTorch may give its memory out again at once."
            )
        device().free(address)


def record_stream(tensor: Any, stream: Any) -> None:
    _streams.get(tensor.untyped_storage().data_ptr(), []).append(stream.stream_id)


def copy_of(host_storage: Any, name: str) -> Any:
    storage = new_storage(host_storage.nbytes(), name, is_set=True)
    ctypes.memmove(storage.data_ptr(), host_storage.data_ptr(), host_storage.nbytes())
    return storage


def host_view(tensor: Any) -> Any:
    """A CPU tensor over the same memory. It does not keep that memory alive."""
    storage = tensor.untyped_storage()
    view = _empty(0, dtype=tensor.dtype, device=CPU)
    return _flagged_as(tensor, lay_out(view, _storage_at(storage.data_ptr(), CPU, storage.nbytes()), tensor))


def cuda_tensor(storage: Any, like: Any) -> Any:
    """A CUDA tensor over `storage`, with the type and the layout of `like`."""
    tensor = torch.ops.aten.view.dtype(_no_bytes(torch.is_inference_mode_enabled()), like.dtype)
    return _flagged_as(like, lay_out(tensor, storage, like))


def lay_out(tensor: Any, storage: Any, like: Any) -> Any:
    return _SET.redispatch(CPU_KERNEL, tensor, storage, like.storage_offset(), like.shape, like.stride())


def _flagged_as(model: Any, tensor: Any) -> Any:
    if model.is_conj() or model.is_neg():
        torch._C._set_conj(tensor, model.is_conj())
        torch._C._set_neg(tensor, model.is_neg())
    return tensor


@cache
def _no_bytes(is_inference_mode: bool) -> Any:
    """The tensor of which all others begin as views. One made in inference mode differs for good."""
    interface = {"shape": (0,), "typestr": "|u1", "data": (0, False), "version": 2}
    with torch._C._DisableTorchDispatch():
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=CUDA)
