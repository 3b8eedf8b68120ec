"""Calls a built kernel on CuPy or PyTorch arrays: no copy, no worker process and no checks.

A call may take no longer on the host than a small kernel does on the GPU, so all else is prepared once.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from kbench.compiler.dtypes import BFLOAT16, DType
from kbench.compiler.front_end import describe
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.core.arithmetic import ceil_div
from kbench.core.driver_maps import drivers_bytes
from kbench.core.errors import Error, UnsupportedError
from kbench.core.job import ALLOCATION_ALIGNMENT
from kbench.core.kernel import PlannedLaunch, Slot
from kbench.core.tensor_maps import TensorMap
from kbench.frontends.built.printed import PrintedKernel

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

Strides: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""The name of each input that is not contiguous, with its strides in elements."""


def launch(
    kernel: PrintedKernel, args: Sequence[Any], for_layout: Callable[[Any, Strides, bool], PrintedKernel]
) -> Any:
    """`for_layout` builds `kernel` again for other strides, and for arrays that are aligned or are not."""
    if kernel.language != "cuda":
        raise UnsupportedError(
            f"{kernel.name} is {kernel.language}, and only CUDA can be called. Use kb.run."
        )
    if len(args) != len(kernel.plan.inputs):
        names = ", ".join(slot.name for slot in kernel.plan.inputs)
        raise Error(f"{kernel.name} takes {len(kernel.plan.inputs)} arguments ({names}), not {len(args)}.")
    values: dict[str, Any] = {}
    devices, torch, aligned, strides = set(), None, True, []
    for slot, value in zip(kernel.plan.inputs, args, strict=True):
        if slot.by_value:
            values[slot.name] = _scalar(slot, value)
            continue
        devices.add(_device_of(slot, value))
        torch = sys.modules["torch"] if hasattr(value, "data_ptr") else torch
        aligned &= (address := _address(value)) % ACCESS_BYTES == 0
        values[slot.name] = np.uint64(address)
        if steps := _odd_strides(value):
            strides.append((slot.name, steps))
    if len(devices) > 1:
        raise Error(f"The arguments of {kernel.name} lie on different GPUs. Move them to one.")
    if strides or not aligned:
        kernel = for_layout(kernel, tuple(strides), aligned)
    current = _cupy().cuda.runtime.getDevice()
    if devices <= {current}:
        return _launcher(kernel, current).run(values, torch)
    with _cupy().cuda.Device(*devices) as device:
        return _launcher(kernel, device.id).run(values, torch)


class _Launcher:
    def __init__(self, kernel: PrintedKernel, device: int) -> None:
        architecture = int(_cupy().cuda.Device(device).compute_capability)
        kernel = kernel.for_architecture(architecture)
        self.plan, self._device, self._module = kernel.plan, device, _module(kernel, architecture)
        self._functions = [_function(self._module, each) for each in self.plan.launches]
        # All scratch comes from one allocation, with what must be zeroed at its front.
        scratch = sorted(self.plan.scratch, key=lambda slot: not slot.zeroed)
        sizes = [int(np.prod(slot.shape)) * slot.dtype.itemsize for slot in scratch]
        ends = list(accumulate(ceil_div(size, ALLOCATION_ALIGNMENT) * ALLOCATION_ALIGNMENT for size in sizes))
        self._offsets = {slot.name: offset for slot, offset in zip(scratch, [0, *ends], strict=False)}
        self._workspace = Slot("workspace", (max(ends, default=0),), np.dtype("uint8"))
        self._zeroed_bytes = max(
            (end for end, slot in zip(ends, scratch, strict=True) if slot.zeroed), default=0
        )

    def run(self, values: dict[str, Any], torch: Any) -> Any:
        device = self._device
        outputs = [_allocate(slot, device, torch) for slot in self.plan.outputs]
        for slot, output in zip(self.plan.outputs, outputs, strict=True):
            values[slot.name] = np.uint64(_address(output))
        if self._offsets:
            start = _address(workspace := _allocate(self._workspace, device, torch))
            values |= {name: np.uint64(start + offset) for name, offset in self._offsets.items()}
            if self._zeroed_bytes:
                workspace[: self._zeroed_bytes] = 0
        # Triton asks in the same way, since torch.cuda.current_stream takes twenty times as long.
        stream = torch and _stream(torch._C._cuda_getCurrentRawStream(device), device)
        for each, function in zip(self.plan.launches, self._functions, strict=True):
            arguments = [values[name] for name in each.slots]
            arguments += [_tensor_map(planned.map, int(values[planned.slot])) for planned in each.maps]
            function(each.grid, each.block, tuple(arguments), each.shared, stream)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


_launcher = lru_cache(maxsize=256)(_Launcher)


def _device_of(slot: Slot, array: Any) -> int:
    """The number of the GPU that holds `array`, which must suit `slot`."""
    is_torch = hasattr(array, "data_ptr")
    if not (array.is_cuda if is_torch else hasattr(getattr(array, "data", None), "ptr")):
        raise Error(
            f"Argument {slot.name!r} is not on a GPU. Pass CuPy or PyTorch CUDA arrays, or use kb.run."
        )
    if array.shape != slot.shape or array.dtype != (_torch_type(slot.dtype) if is_torch else slot.dtype):
        found = describe(slot.name, array)
        raise Error(
            f"Argument {slot.name!r} is {found.dtype}{list(found.shape)}, but the kernel was built for "
            f"{slot.dtype}{list(slot.shape)}. Build another with kernel.for_examples(...)."
        )
    return int(array.get_device() if is_torch else array.data.device_id)


def _odd_strides(array: Any) -> tuple[int, ...] | None:
    """In elements, or None if the array is contiguous."""
    if hasattr(array, "data_ptr"):
        return None if array.is_contiguous() else tuple(array.stride())
    return None if array.flags.c_contiguous else tuple(step // array.itemsize for step in array.strides)


def _address(array: Any) -> int:
    return int(array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr)


def _scalar(slot: Slot, value: Any) -> Any:
    is_number = isinstance(value, bool | int | float | np.generic)
    if not is_number or (slot.dtype.kind in "biu" and not float(value).is_integer()):
        raise Error(f"Argument {slot.name!r} is {value!r}, but the kernel was built for one {slot.dtype}.")
    scalar = slot.dtype.type(value)
    return scalar.view(np.uint16) if slot.dtype == BFLOAT16 else scalar


def _allocate(slot: Slot, device: int, torch: Any) -> Any:
    if torch is None:
        return (_cupy().zeros if slot.zeroed else _cupy().empty)(slot.shape, slot.dtype)
    return (torch.zeros if slot.zeroed else torch.empty)(
        size=slot.shape, dtype=_torch_type(slot.dtype), device=device
    )


def _module(kernel: PrintedKernel, architecture: int) -> Any:
    """kbench compiles it, since CuPy would not ask for the instructions that only one architecture has."""
    module = _cupy().cuda.Module()
    module.load(kernel.cubin(architecture))
    return module


def _function(module: Any, planned: PlannedLaunch) -> Any:
    function = module.get_function(planned.entry)
    _cupy().cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, planned.shared)
    return function


@lru_cache(maxsize=1024)
def _tensor_map(map: TensorMap, address: int) -> Any:
    """As an array of one element, which CuPy passes by value."""
    if (data := drivers_bytes(replace(map, address=address))) is None:
        raise Error("The GPU's driver refuses a tensor map. Build the kernel with attrs={'arch': 'sm_80'}.")
    return np.frombuffer(data, f"V{len(data)}")


@lru_cache(maxsize=64)
def _stream(handle: int, device: int) -> Any:
    cuda = _cupy().cuda
    if hasattr(cuda.Stream, "from_external"):  # CuPy 14 deprecates the only way that CuPy 13 has.
        return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cuda.ExternalStream(handle, device)


@cache
def _torch_type(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


@cache
def _cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise Error("Calling a kernel needs CuPy. Install kbench with its cuda12 or cuda13 extra.") from None
    return cupy
