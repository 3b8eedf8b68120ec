"""Allocates and frees device, managed and pinned memory."""

import ctypes
from dataclasses import dataclass
from enum import IntEnum

from kbench.capturing import emulated_gpu
from kbench.capturing.device import device
from kbench.capturing.memory import Allocation
from kbench.capturing.native.registry import Symbol
from kbench.capturing.native.runtime.arguments import Extent, at, is_mapped, new_handle, put
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.capturing.native.runtime.streams import StreamCalls


class MemoryType(IntEnum):
    """As cudaPointerGetAttributes gives it."""

    PAGEABLE = 0
    PINNED = 1
    DEVICE = 2
    MANAGED = 3


@dataclass(eq=False)
class _Block:
    type: MemoryType
    size: int
    is_registered: bool = False
    """It is the program's own memory, which cudaHostRegister has pinned."""


class _PointerAttributes(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("device", ctypes.c_int),
        ("device_pointer", ctypes.c_uint64),
        ("host_pointer", ctypes.c_uint64),
    )


class Allocations:
    def __init__(self, context: Context, streams: StreamCalls) -> None:
        self._context, self._streams = context, streams
        self._live: dict[int, _Block] = {}
        self._taken = 0
        self._pool = new_handle()

    def type_of(self, address: int) -> MemoryType:
        if (found := device().memory.find(address)) is None:
            return MemoryType.PAGEABLE
        block = self._live.get(found.address)
        return block.type if block else MemoryType.DEVICE

    def variable(self, symbol: int) -> Allocation:
        """The memory of a `__device__`, `__constant__` or `__managed__` variable, as the host names it."""
        if found := self._context.registry.variables.get(symbol):
            return _memory_of(found)
        for managed in map(_memory_of, self._context.registry.managed.values()):
            if managed.address == symbol:
                return managed
        reason = "its symbol is no __device__ or __constant__ variable. Pass the variable itself, without &"
        raise Failure(Status.cudaErrorInvalidSymbol, reason)

    def cudaMalloc(self, result: int, size: int) -> None:
        self._allocate(result, size, MemoryType.DEVICE)

    def cudaMallocManaged(self, result: int, size: int) -> None:
        self._allocate(result, size, MemoryType.MANAGED)

    def cudaMallocHost(self, result: int, size: int) -> None:
        self._allocate(result, size, MemoryType.PINNED)

    cudaHostAlloc = cudaMallocHost

    def cudaMallocPitch(self, result: int, pitch_result: int, width: int, height: int) -> None:
        put(pitch_result, pitch := width + -width % emulated_gpu.PITCH_ALIGNMENT)
        self._allocate(result, pitch * height, MemoryType.DEVICE)

    def cudaMalloc3D(self, result: int, extent: Extent) -> None:
        width, height, depth = extent
        self.cudaMallocPitch(result, result + 8, width, height * depth)
        at(ctypes.c_size_t * 4, result)[2:] = width, height

    def cudaMallocAsync(self, result: int, size: int, stream: int) -> None:
        self._require_no_capture(stream)
        self._allocate(result, size, MemoryType.DEVICE)

    def cudaMallocFromPoolAsync(self, result: int, size: int, pool: int, stream: int) -> None:
        self.cudaMallocAsync(result, size, stream)

    def cudaDeviceGetDefaultMemPool(self, result: int) -> None:
        put(result, self._pool)

    cudaDeviceGetMemPool = cudaDeviceGetDefaultMemPool

    def cudaFree(self, address: int) -> None:
        self._free(address, is_pinned=False)
        if address:
            device().streams.synchronize()

    def cudaFreeHost(self, address: int) -> None:
        self._free(address, is_pinned=True)
        if address:
            device().streams.synchronize()

    def cudaFreeAsync(self, address: int, stream: int) -> None:
        self._require_no_capture(stream)
        self._free(address, is_pinned=False)

    def cudaDeviceReset(self) -> None:
        device().streams.synchronize()
        for address, block in list(self._live.items()):
            if not block.is_registered:
                self._free(address, block.type == MemoryType.PINNED)

    cudaThreadExit = cudaDeviceReset

    def cudaHostRegister(self, address: int, size: int) -> None:
        if not size or not is_mapped(address, size):
            raise Failure(Status.cudaErrorInvalidValue, f"the host has no {size:,} bytes at {address:#x}")
        if address in self._live:
            raise Failure(Status.cudaErrorHostMemoryAlreadyRegistered)
        block = self._live[address] = _Block(MemoryType.PINNED, size, is_registered=True)
        device().adopt(address, size, self._context.name, owner=block, origin=self._context.origin)

    def cudaHostUnregister(self, address: int) -> None:
        if address not in self._live or not self._live[address].is_registered:
            raise Failure(
                Status.cudaErrorHostMemoryNotRegistered, "cudaHostRegister did not get that address"
            )
        del self._live[address]

    def cudaHostGetDevicePointer(self, result: int, address: int) -> None:
        if self.type_of(address) != MemoryType.PINNED:
            raise Failure(Status.cudaErrorInvalidValue, "its memory is not pinned")
        put(result, address)

    def cudaPointerGetAttributes(self, result: int, address: int) -> None:
        type, attributes = self.type_of(address), at(_PointerAttributes, result)
        attributes.type, attributes.device = type, -2 if type == MemoryType.PAGEABLE else 0
        attributes.device_pointer = 0 if type == MemoryType.PAGEABLE else address
        attributes.host_pointer = 0 if type == MemoryType.DEVICE else address

    def cudaMemGetInfo(self, free_result: int, total_result: int) -> None:
        put(free_result, emulated_gpu.MEMORY - self._taken)
        put(total_result, emulated_gpu.MEMORY)

    def cudaGetSymbolAddress(self, result: int, symbol: int) -> None:
        put(result, self.variable(symbol).address)

    def cudaGetSymbolSize(self, result: int, symbol: int) -> None:
        put(result, self.variable(symbol).size)

    def cudaInitModule(self) -> int:
        """Host code calls it before it first touches a `__managed__` variable."""
        for pointer, symbol in self._context.registry.managed.items():
            put(pointer, _memory_of(symbol).address)
        return 1

    def _allocate(self, result: int, size: int, type: MemoryType) -> None:
        put(result, 0)
        if size > emulated_gpu.MEMORY - self._taken:
            raise Failure(Status.cudaErrorMemoryAllocation)
        if not size:
            return
        context = self._context
        if type == MemoryType.DEVICE and context.device_only:
            address = context.device_only.take(size)
            device().adopt(address, size, context.name, is_set=False, origin=context.origin)
        else:
            address = device().allocate(size, context.name, origin=context.origin)
        put(result, address)
        self._live[address] = _Block(type, size)
        self._taken += size

    def _free(self, address: int, is_pinned: bool) -> None:
        if not address:
            return
        block = self._live.get(address)
        if block and (block.is_registered or is_pinned != (block.type == MemoryType.PINNED)):
            right = (
                "cudaHostUnregister" if block.is_registered else "cudaFree" if is_pinned else "cudaFreeHost"
            )
            raise Failure(Status.cudaErrorInvalidValue, f"that memory is released by {right}")
        device().free(address, self._context.origin, self._context.name)
        if block:
            self._taken -= self._live.pop(address).size
            if block.type == MemoryType.DEVICE and self._context.device_only:
                self._context.device_only.release(address, block.size)

    def _require_no_capture(self, stream: int) -> None:
        if self._streams.is_capturing(stream):
            self._context.refuse("within the capture of a graph", "Allocate before the capture begins.")


def _memory_of(symbol: Symbol) -> Allocation:
    return device().variable(symbol.code.module, symbol.name)
