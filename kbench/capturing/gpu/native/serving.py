"""Tells the device of the runtime calls that a library makes, and passes each on to the real runtime."""

import atexit
import ctypes
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from kbench.capturing.calls import Call, Tensor
from kbench.capturing.gpu import driver
from kbench.capturing.gpu.device import gpu_device
from kbench.capturing.gpu.recorded import RealLaunch
from kbench.capturing.host_lines import called, host_line
from kbench.capturing.native.building import Unit
from kbench.capturing.native.fatbins import ptx_in
from kbench.capturing.native.host_lines import loaded_at
from kbench.capturing.native.kernels import DeviceCode
from kbench.capturing.native.registry import Registry, Symbol
from kbench.capturing.native.runtime.configurations import RuntimeConfiguration
from kbench.capturing.native.stand_in import PER_THREAD_SUFFIXES
from kbench.core.findings import Dim3, Origin

_WORDS = 11
_Real = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * _WORDS)
_Table = ctypes.POINTER(ctypes.c_uint64)
_Hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, _Real, _Table, _Table, ctypes.c_int)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_PRIVATE_NAMESPACE = re.compile(r"(\d+)(?=_GLOBAL__N_|_INTERNAL_)")


class _RefusedError(Exception):
    """The runtime did not launch the kernel."""


@dataclass
class _Request:
    name: str
    words: list[int]
    frames: list[int]
    real: Any

    @cached_property
    def status(self) -> int:
        """The first look at this makes the real call."""
        return int(self.real(*self.words))

    def stream(self, handle: int = 0) -> int:
        return handle or driver.PER_THREAD_STREAM * self.name.endswith(PER_THREAD_SUFFIXES)


class Server:
    """Of one library, which has been linked with the wrappers. `units` are its files' debug builds."""

    def __init__(self, path: Path, units: Iterable[Unit]) -> None:
        self._registry = Registry()
        self._symbols: dict[str, list[Symbol]] = {}
        for unit in units:
            self._registry.lines.add_files(unit.sources, unit.embedding)
            code = DeviceCode(unit, text := ptx_in(unit.code) or "")
            for entry in _ENTRY.findall(text):
                self._symbols.setdefault(_in_any_build(entry), []).append(Symbol(code, entry))
        self._library, self._hook = ctypes.CDLL(str(path)), _Hook(self._answer)
        self._library.kbench_function_of.restype = ctypes.c_void_p
        slot = ctypes.c_void_p.in_dll(self._library, "kbench_gpu_hook")
        slot.value = ctypes.cast(self._hook, ctypes.c_void_p).value
        self.lines = self._registry.lines
        self.lines.add_library(loaded_at(ctypes.addressof(slot)).file)
        # The library's destructors still call the runtime when Python is gone. Till then this keeps us alive.
        atexit.register(lambda server: setattr(slot, "value", None), self)

    def _answer(self, name: bytes, real: Any, words: Any, frames: Any, depth: int) -> int:
        request = _Request(name.decode(), words[:_WORDS], frames[:depth], real)
        try:
            if gpu_device().recordings:
                _HANDLERS[_plain(request.name)](self, request)
        except Exception as error:  # It cannot pass through C++, and the program can do without us.
            gpu_device().unchecked(f"a call of {request.name}, which kbench failed to follow: {error!r}")
        return request.status

    def _origin(self, request: _Request) -> Origin | None:
        return self.lines.innermost(request.frames) or host_line()

    def _launch(self, request: _Request) -> None:
        handle, *sizes, arguments, shared, stream = request.words[:8]
        grid, block = ((xy & 0xFFFFFFFF, xy >> 32, z & 0xFFFFFFFF) for xy, z in (sizes[:2], sizes[2:]))
        self._record(request, handle, grid, block, arguments, shared, stream)

    def _launch_configured(self, request: _Request) -> None:
        config, (handle, arguments) = RuntimeConfiguration.from_address(request.words[0]), request.words[1:3]
        grid, block = tuple(config.grid), tuple(config.block)
        self._record(request, handle, grid, block, arguments, config.shared, config.stream, config.cluster)

    def _record(
        self,
        request: _Request,
        handle: int,
        grid: Dim3,
        block: Dim3,
        arguments: int,
        shared: int,
        stream: int,
        cluster: Dim3 | None = None,
    ) -> None:
        # A kernel is known by the address of its stub in the library, or else by a handle of the driver's.
        is_stub = loaded_at(handle).file is not None
        function = (
            self._library.kbench_function_of(ctypes.c_void_p(handle))
            if is_stub
            else driver.function_of(handle)
        )
        entry, stream = driver.function_name(function), request.stream(stream)
        name, symbol = self._kernel(entry)

        def describe() -> Call:
            if symbol is None:
                gpu_device().refuse("its debug build has no kernel of that name, or several")
            driver.keep_context()
            self._registry.kernels[function] = symbol
            call = self._registry.call(
                function, grid, block, arguments, shared, stream, self._origin(request)
            )
            return replace(call, cluster=cluster or driver.required_cluster(function))

        real = RealLaunch(name, function, grid, stream, describe, has_variables=True)
        with suppress(_RefusedError), gpu_device().launching(real):
            if request.status:
                gpu_device().pass_over(name, f"the runtime refused with error {request.status}.")
                raise _RefusedError

    @cache  # noqa: B019  (a server lives as long as the process)
    def _kernel(self, entry: str) -> tuple[str, Symbol | None]:
        """A template in a header is the same kernel in each file that has it. A static function is not."""
        symbols = self._symbols.get(_in_any_build(entry), [])
        kernels = [code.kernel(lowered)[0] for code, lowered in symbols]
        is_clear = len({kernel.file for kernel in kernels}) == 1
        return (kernels[0].name, symbols[0]) if is_clear else (entry, None)

    def _allocate(self, request: _Request, is_set: bool = False) -> None:
        if request.status:
            return
        name, (address, *sizes) = _plain(request.name), request.words
        size = _word_at(sizes[0]) * sizes[2] if name == "cudaMallocPitch" else sizes[0]
        start, origin = _word_at(address), self._origin(request)
        if is_set or name == "cudaMallocAsync":
            gpu_device().adopt(
                start, size, name, is_set=is_set, stream=request.stream(sizes[1]), origin=origin
            )
        else:
            gpu_device().adopt_new(start, size, name, origin=origin)

    def _free(self, request: _Request) -> None:
        device = gpu_device()
        if not request.status:
            with device.lock:
                found = device.memory.find(request.words[0])
                if found and found.address == request.words[0]:
                    device.memory.free(found, called(_plain(request.name), self._origin(request)))

    def _write(self, request: _Request) -> None:
        name, (target, source, size, *_) = _plain(request.name), request.words
        if not request.status and gpu_device().is_watching:
            reads = [Tensor.of_bytes(source, size)] * name.startswith("cudaMemcpy")
            writes = [Tensor.of_bytes(target, size)]
            gpu_device().note(name, writes, reads, is_copy=bool(reads), origin=self._origin(request))

    def _pass_over(self, request: _Request) -> None:
        gpu_device().pass_over(_plain(request.name), "kbench does not record.")

    def _reset(self, request: _Request) -> None:
        gpu_device().settle()  # Copies that are under way would be lost.


_HANDLERS: dict[str, Callable[[Server, _Request], None]] = {
    **dict.fromkeys(
        ["cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchCooperativeKernel"], Server._launch
    ),
    "cudaLaunchKernelExC": Server._launch_configured,
    **dict.fromkeys(
        ["cudaMalloc", "cudaMallocManaged", "cudaMallocPitch", "cudaMallocAsync"], Server._allocate
    ),
    **dict.fromkeys(["cudaMallocHost", "cudaHostAlloc"], partial(Server._allocate, is_set=True)),
    **dict.fromkeys(["cudaFree", "cudaFreeAsync", "cudaFreeHost"], Server._free),
    **dict.fromkeys(["cudaMemcpy", "cudaMemcpyAsync", "cudaMemset", "cudaMemsetAsync"], Server._write),
    **dict.fromkeys(
        ["cudaGraphLaunch", "cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"],
        Server._pass_over,
    ),
    "cudaDeviceReset": Server._reset,
}
WRAPPED = [name + suffix for name in _HANDLERS for suffix in ("", *PER_THREAD_SUFFIXES)]


def _plain(name: str) -> str:
    return name[:-5] if name.endswith(PER_THREAD_SUFFIXES) else name


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _in_any_build(entry: str) -> str:
    """A mangled name without its private namespaces, whose names nvcc makes from a hash of the file."""
    while found := _PRIVATE_NAMESPACE.search(entry):
        entry = entry[: found.start()] + entry[found.end() + int(found[1]) :]
    return entry
