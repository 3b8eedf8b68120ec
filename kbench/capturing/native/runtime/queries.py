"""Answers questions about the device and about errors."""

import ctypes
from collections.abc import Callable

from cuda.bindings import runtime

from kbench.capturing import emulated_gpu as gpu
from kbench.capturing.device import device
from kbench.capturing.gpu_properties import properties
from kbench.capturing.native.runtime.arguments import Int, at, c_string, put, put_int
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.capturing.native.stand_in import property_fields, runtime_version
from kbench.core.heap import DEFAULT_LIMIT


class Queries:
    def __init__(self, context: Context) -> None:
        self._context = context
        # The stack, the printf buffer and the heap, by their cudaLimit. The emulator has limits of its own.
        self._limits = {0: 1024, 1: 1 << 20, gpu.HEAP_LIMIT: DEFAULT_LIMIT}
        device().heap_limit = None

    def cudaGetDeviceCount(self, result: int) -> None:
        put_int(result, 1)

    def cudaGetDevice(self, result: int) -> None:
        put_int(result, 0)

    cuDeviceGetCount = cudaGetDeviceCount
    cudaGetDeviceFlags = cudaChooseDevice = cudaDeviceCanAccessPeer = cuCtxGetDevice = cudaGetDevice

    def cudaSetDevice(self, number: Int) -> None:
        if number:
            raise Failure(Status.cudaErrorInvalidDevice)

    cudaInitDevice = cudaSetDevice

    def cuDeviceGet(self, result: int, number: Int) -> None:
        self.cudaSetDevice(number)
        put_int(result, 0)

    def cudaGetDeviceProperties(self, result: int, number: Int) -> None:
        self.cudaSetDevice(number)
        places, size = property_fields()
        data = bytearray(gpu.NAME.encode().ljust(size, b"\0"))
        for field, values in properties(self._context.capability)[0].items():
            if field in places:
                offset, size = places[field]
                data[offset : offset + size] = b"".join(
                    v.to_bytes(size // len(values), "little") for v in values
                )
        at(ctypes.c_char * len(data), result).raw = bytes(data)

    def cudaDeviceGetAttribute(self, result: int, attribute: Int, number: Int) -> None:
        self.cudaSetDevice(number)
        put_int(result, properties(self._context.capability)[1].get(attribute, 0))

    cuDeviceGetAttribute = cudaDeviceGetAttribute

    def cuDeviceGetName(self, result: int, size: Int) -> None:
        at(ctypes.c_char * size, result).value = gpu.NAME.encode()[: size - 1]

    def cudaRuntimeGetVersion(self, result: int) -> None:
        put_int(result, runtime_version())

    cudaDriverGetVersion = cuDriverGetVersion = cudaRuntimeGetVersion

    def cudaDeviceGetStreamPriorityRange(self, least: int, greatest: int) -> None:
        for result, priority in ((least, 0), (greatest, -5)):
            if result:
                put_int(result, priority)

    def cudaDeviceSetLimit(self, limit: Int, value: int) -> None:
        self._limits[limit] = value
        if limit == gpu.HEAP_LIMIT:
            device().heap_limit = value

    def cudaDeviceGetLimit(self, result: int, limit: Int) -> None:
        put(result, self._limits.get(limit, 0))

    def cudaPeekAtLastError(self) -> int:
        failures = self._context.failures
        if status := failures.last.get(self._context.request.thread, 0):
            failures.mark_read()
        return status

    def cudaGetLastError(self) -> int:
        status = self.cudaPeekAtLastError()
        self._context.failures.last[self._context.request.thread] = 0
        return status

    def cudaGetErrorName(self, status: Int) -> int:
        return c_string(self._error_text(runtime.cudaGetErrorName, status))

    def cudaGetErrorString(self, status: Int) -> int:
        return c_string(self._error_text(runtime.cudaGetErrorString, status))

    def _error_text(self, ask: Callable[[Status], tuple[Status, bytes]], status: int) -> bytes:
        """The real runtime needs no GPU to answer."""
        if status:
            self._context.failures.mark_read()
        return ask(Status(status))[1] if status in Status.__members__.values() else b"unrecognized error code"
