"""The calls of CUDA's driver that recording needs. Handles and addresses are integers."""

from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

from kbench.core.errors import Error
from kbench.core.findings import Dim3
from kbench.core.memory import Bytes

PER_THREAD_STREAM = 2
_PORTABLE = 1
"""Memory that is pinned with this flag is pinned for every GPU."""


class DriverError(Error):
    """Its message is the driver's name for the error."""


def _call(function: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(cuda, function)(*arguments)
    if status:
        raise DriverError(status.name)
    return list(results)


def current_context() -> int:
    """A thread that has none gets that of the first GPU, as it would from the launch that is to come."""
    if not (context := int(_call("cuCtxGetCurrent")[0])):
        context = int(_call("cuDevicePrimaryCtxRetain", 0)[0])
        _call("cuCtxSetCurrent", context)
    return context


def current_gpu() -> tuple[int, str]:
    """Its number and its name."""
    (number,) = _call("cuCtxGetDevice")
    return int(number), _call("cuDeviceGetName", 256, number)[0].partition(b"\0")[0].decode()


def is_building_graph(stream: int) -> bool:
    """Work on such a stream does not run. It becomes a part of a CUDA graph."""
    return bool(_call("cuStreamIsCapturing", stream)[0])


def pin(memory: Bytes) -> None:
    _call("cuMemHostRegister", memory.ctypes.data, memory.size, _PORTABLE)


def unpin(memory: Bytes) -> None:
    _call("cuMemHostUnregister", memory.ctypes.data)


def start_download(target: Bytes, address: int, stream: int) -> None:
    """It takes place when the stream gets there. The host does not wait for that, if `target` is pinned."""
    if target.size:
        _call("cuMemcpyAsync", target.ctypes.data, address, target.size, stream)


def download(address: int, size: int, stream: int) -> Bytes:
    """Waits for the stream."""
    data = np.empty(size, np.uint8)
    start_download(data, address, stream)
    wait_for_stream(stream)
    return data


def start_fill(address: int, size: int, pattern: int, stream: int) -> None:
    """Repeats a pattern of two bytes. An odd byte at the end is left as it is."""
    _call("cuMemsetD16Async", address, pattern, size // 2, stream)


def wait_for_stream(stream: int) -> None:
    _call("cuStreamSynchronize", stream)


def wait_for_context(context: int) -> None:
    _call("cuCtxPushCurrent", context)
    try:
        _call("cuCtxSynchronize")
    finally:
        cuda.cuCtxPopCurrent()


def keep_context() -> None:
    """A program's own runtime gives up its context when it exits, and the copies need that for longer."""
    _call("cuDevicePrimaryCtxRetain", _call("cuCtxGetDevice")[0])


def function_of(kernel: int) -> int:
    """A kernel's function in the current context."""
    current_context()
    return int(_call("cuKernelGetFunction", kernel)[0])


def function_name(function: int) -> str:
    return str(_call("cuFuncGetName", function)[0].decode())


def required_cluster(function: int) -> Dim3 | None:
    """The shape that the kernel was compiled with, or that the program has set for it."""
    names = (f"CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_{axis}" for axis in ("WIDTH", "HEIGHT", "DEPTH"))
    x, y, z = (
        cuda.cuFuncGetAttribute(getattr(cuda.CUfunction_attribute, name), function)[1] for name in names
    )
    return (x, y, z) if x else None


def architecture() -> int:
    """That of the first GPU, such as 90."""
    _call("cuInit", 0)
    names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
    major, minor = (
        _call("cuDeviceGetAttribute", getattr(cuda.CUdevice_attribute, name), 0)[0] for name in names
    )
    return int(10 * major + minor)


def mapped_range(address: int) -> range | None:
    """The piece of the GPU's memory that holds an address. A library's pool keeps many arrays in one."""
    status, start, size = cuda.cuMemGetAddressRange(address)
    return None if status else range(int(start), int(start) + size)


def variable_range(function: int, name: str) -> range | None:
    """Where a variable of a kernel's module lies, unless the optimiser has removed it."""
    status, start, size = cuda.cuModuleGetGlobal(_call("cuFuncGetModule", function)[0], name.encode())
    return None if status else range(int(start), int(start) + size)
