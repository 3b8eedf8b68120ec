"""Registers and launches kernels."""

from dataclasses import replace
from typing import NamedTuple

from kbench.capturing.device import device
from kbench.capturing.native.runtime.arguments import at, new_handle, put
from kbench.capturing.native.runtime.configurations import (
    Configuration,
    DriverConfiguration,
    RuntimeConfiguration,
    Triple,
)
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.capturing.native.runtime.functions import Functions
from kbench.capturing.native.runtime.streams import StreamCalls
from kbench.core.findings import Dim3


class _Chevrons(NamedTuple):
    """What stood between <<< and >>>, and on which line."""

    grid: Dim3
    block: Dim3
    shared: int
    stream: int
    frames: tuple[int, ...]


class Launches:
    def __init__(self, context: Context, streams: StreamCalls, functions: Functions) -> None:
        self._context, self._streams, self._registry = context, streams, context.registry
        self._functions = functions
        self._pushed: dict[int, list[_Chevrons]] = {}
        self._popped: dict[int, _Chevrons] = {}
        """Both for each host thread."""

    def cudaRegisterFatBinary(self, wrapper: int) -> int:
        self._registry.register_fatbin(handle := new_handle(), wrapper)
        return handle

    def cudaRegisterFunction(self) -> None:
        self._registry.register_symbol(self._context.request)

    cudaRegisterVar = cudaRegisterManagedVar = cudaRegisterFunction

    def cudaGetKernel(self, result: int, function: int) -> None:
        put(result, function)

    cudaGetFuncBySymbol = cudaGetKernel

    def cudaPushCallConfiguration(self, grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
        request = self._context.request
        self._pushed.setdefault(request.thread, []).append(
            _Chevrons(grid, block, shared, stream, request.frames)
        )

    def cudaPopCallConfiguration(self, grid: int, block: int, shared: int, stream: int) -> None:
        thread = self._context.request.thread
        if not self._pushed.get(thread):
            raise Failure(Status.cudaErrorMissingConfiguration, "a kernel is called without <<<>>>")
        chevrons = self._popped[thread] = self._pushed[thread].pop()
        at(Triple, grid)[:], at(Triple, block)[:] = chevrons.grid, chevrons.block
        put(shared, chevrons.shared)
        put(stream, chevrons.stream)

    def cudaLaunchKernel(
        self, function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
    ) -> None:
        context = self._context
        if chevrons := self._popped.pop(context.request.thread, None):
            # This call comes from nvcc's stub, which has the line of the kernel's definition.
            context.request = replace(context.request, frames=chevrons.frames)
        self._launch(function, grid, block, arguments, shared, stream, is_cooperative=False)

    def cudaLaunchCooperativeKernel(
        self, function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
    ) -> None:
        self._launch(function, grid, block, arguments, shared, stream, is_cooperative=True)

    def cudaLaunchKernelExC(self, address: int, function: int, arguments: int) -> None:
        self._launch_configured(at(RuntimeConfiguration, address), function, arguments)

    def cuLaunchKernelEx(self, address: int, function: int, arguments: int, extra: int) -> None:
        if extra:
            self._context.refuse("with its parameters in `extra`", "Pass them in kernelParams.")
        self._launch_configured(at(DriverConfiguration, address), function, arguments)

    def _launch_configured(self, config: Configuration, function: int, arguments: int) -> None:
        grid, block, shared, stream = tuple(config.grid), tuple(config.block), config.shared, config.stream
        self._launch(function, grid, block, arguments, shared, stream, config.is_cooperative, config.cluster)

    def _launch(
        self,
        function: int,
        grid: Dim3,
        block: Dim3,
        arguments: int,
        shared: int,
        stream: int,
        is_cooperative: bool,
        cluster: Dim3 | None = None,
    ) -> None:
        context = self._context
        context.failures.report_unread()
        context.name = f"the launch of {self._functions.module(function).name}"
        self._functions.check_launch(function, grid, block, shared)
        cluster = self._functions.clusters(function).checked(grid, cluster)
        if is_cooperative:
            self._functions.require_resident(function, grid, block, shared, cluster)
        call = self._registry.call(function, grid, block, arguments, shared, stream, context.origin)
        call = replace(call, allows_grid_sync=is_cooperative, cluster=cluster)
        for hint in call.kernel.hints:
            device().hint(hint)
        self._streams.submit(stream, lambda stream: device().launch(replace(call, stream=stream)))
