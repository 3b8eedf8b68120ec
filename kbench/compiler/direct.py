"""Calls a built kernel on CuPy or PyTorch arrays: no copy, no worker process and no checks."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from kbench.compiler.dtypes import BFLOAT16
from kbench.compiler.front_end import describe
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.core.errors import CompileError, Error, UnsupportedError
from kbench.core.kernel import Slot

if TYPE_CHECKING:
    from kbench.compiler.builder import BuiltKernel


def launch(kernel: "BuiltKernel", args: Sequence[Any]) -> Any:
    plan = kernel.plan
    assert plan is not None
    if kernel.language != "cuda":
        raise UnsupportedError(
            f"{kernel.name} is {kernel.language}, and only CUDA can be called. Use kb.run."
        )
    if len(args) != len(plan.inputs):
        names = ", ".join(slot.name for slot in plan.inputs)
        raise Error(f"{kernel.name} takes {len(plan.inputs)} arguments ({names}), not {len(args)}.")
    given = dict(zip(plan.inputs, args, strict=True))
    arrays = {slot: array for slot, array in given.items() if not slot.by_value}
    places = {_check(slot, array) for slot, array in arrays.items()}
    if len({device for _, device in places}) > 1:
        raise Error(f"The arguments of {kernel.name} lie on different GPUs. Move them to one.")
    if any(_address(array) % ACCESS_BYTES for array in arrays.values()):
        kernel = _without_vectors(kernel)
        plan = kernel.plan or plan
    cupy = _import_cupy()
    torch = sys.modules["torch"] if any(is_torch for is_torch, _ in places) else None
    device = next((device for _, device in places), cupy.cuda.runtime.getDevice())
    with ExitStack() as stack:
        stack.enter_context(cupy.cuda.Device(device))
        if torch:
            stack.enter_context(
                cupy.cuda.ExternalStream(torch.cuda.current_stream(device).cuda_stream, device)
            )
        arrays |= {slot: _allocate(slot, cupy, torch, device) for slot in plan.outputs + plan.scratch}
        values: dict[str, Any] = {slot.name: np.uint64(_address(array)) for slot, array in arrays.items()}
        values |= {slot.name: _scalar(slot, value) for slot, value in given.items() if slot.by_value}
        for each in plan.launches:
            function = _function(kernel.source, each.entry, device)
            function(
                each.grid, each.block, tuple(values[name] for name in each.slots), shared_mem=each.shared
            )
    outputs = tuple(arrays[slot] for slot in plan.outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def _check(slot: Slot, array: Any) -> tuple[bool, int]:
    """Whether `array` is PyTorch's, and the number of its GPU."""
    is_torch = hasattr(array, "data_ptr")
    if not (array.is_cuda if is_torch else hasattr(getattr(array, "data", None), "ptr")):
        raise Error(
            f"Argument {slot.name!r} is not on a GPU. Pass CuPy or PyTorch CUDA arrays, or use kb.run(kernel, ...)."
        )
    found = describe(slot.name, array)
    if (found.shape, found.dtype) != (slot.shape, slot.dtype):
        raise Error(
            f"Argument {slot.name!r} is {found.dtype}{list(found.shape)}, but the kernel was built for "
            f"{slot.dtype}{list(slot.shape)}. Build another with kernel.for_examples(...)."
        )
    if not (array.is_contiguous() if is_torch else array.flags.c_contiguous):
        raise Error(
            f"Argument {slot.name!r} is not contiguous. Pass the whole array, and slice or transpose it "
            "inside the function, where that costs nothing."
        )
    return is_torch, array.device.index if is_torch else array.device.id


def _address(array: Any) -> int:
    return int(array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr)


def _scalar(slot: Slot, value: Any) -> Any:
    if not isinstance(value, bool | int | float | np.generic) or (
        slot.dtype.kind in "biu" and value != int(value)
    ):
        raise Error(
            f"Argument {slot.name!r} is {value!r}, but the kernel was built for a number of {slot.dtype}."
        )
    scalar = slot.dtype.type(value)
    return scalar.view(np.uint16) if slot.dtype == BFLOAT16 else scalar


def _allocate(slot: Slot, cupy: Any, torch: Any, device: int) -> Any:
    if torch:
        make = torch.zeros if slot.zeroed else torch.empty
        return make(slot.shape, dtype=getattr(torch, slot.dtype.name), device=f"cuda:{device}")
    return (cupy.zeros if slot.zeroed else cupy.empty)(slot.shape, slot.dtype)


@lru_cache(maxsize=32)
def _without_vectors(kernel: "BuiltKernel") -> "BuiltKernel":
    """The kernel for arrays that start in mid-vector, as `x[1:]` does."""
    keys = [key for key, value in kernel.attrs.items() if key.startswith("vector") and int(value) > 1]
    if keys and kernel.edited:
        raise Error(
            f"The edited source of {kernel.name} needs arrays that are {ACCESS_BYTES}-byte aligned. Copy them."
        )
    return (
        kernel.revised(attrs={"vector": 1} | {key: None for key in kernel.asked if "vector@" in key})
        if keys
        else kernel
    )


@lru_cache(maxsize=256)
def _function(source: str, entry: str, device: int) -> Any:
    cupy = _import_cupy()
    try:
        return cupy.RawModule(code=source).get_function(entry)
    except cupy.cuda.compiler.CompileException as error:
        raise CompileError(f"The source of {entry} does not compile: {error}", str(error)) from None


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise Error("Calling a kernel needs CuPy. Install kbench with its cuda12 or cuda13 extra.") from None
    return cupy
