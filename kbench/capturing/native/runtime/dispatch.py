"""Hands each call to the method of its name."""

import re
from collections.abc import Callable

from kbench.capturing.device import BadAccess, device
from kbench.capturing.native.registry import Registry
from kbench.capturing.native.runtime.allocations import Allocations
from kbench.capturing.native.runtime.arguments import arguments_for
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.copies import Copies
from kbench.capturing.native.runtime.cublas import Cublas
from kbench.capturing.native.runtime.cublas_lt import CublasLt
from kbench.capturing.native.runtime.device_only import DeviceOnlyMemory
from kbench.capturing.native.runtime.driver import Driver
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.capturing.native.runtime.functions import Functions
from kbench.capturing.native.runtime.launches import Launches
from kbench.capturing.native.runtime.queries import Queries
from kbench.capturing.native.runtime.streams import StreamCalls
from kbench.capturing.native.runtime.textures import Textures
from kbench.capturing.native.stand_in import Request
from kbench.capturing.textures import Refused

_SUFFIX = re.compile(r"(?:_v\d)?(?:_ptsz|_ptds)?$")

# They tune speed, or concern what a single emulated GPU does not have.
_WITHOUT_EFFECT = frozenset(
    """
    cudaRegisterFatBinaryEnd cudaUnregisterFatBinary cudaRegisterHostVar cudaProfilerStart cudaProfilerStop
    cudaSetDeviceFlags cudaDeviceSetCacheConfig cudaDeviceSetSharedMemConfig cudaFuncSetCacheConfig
    cudaFuncSetSharedMemConfig cudaMemAdvise cudaMemPrefetchAsync cudaStreamAttachMemAsync
    cudaStreamSetAttribute cudaCtxResetPersistingL2Cache cudaMemPoolSetAttribute cudaMemPoolTrimTo
    cudaGraphUpload cudaThreadExchangeStreamCaptureMode cuInit cuProfilerStart cuProfilerStop
    cublasSetWorkspace cublasSetAtomicsMode cublasSetSmCountTarget cublasLtMatmulPreferenceSetAttribute
    """.split()  # noqa: SIM905
)
_SHARE_WITH_HOST = (
    "cudaMallocManaged",
    "cudaMallocHost",
    "cudaHostAlloc",
    "cudaHostRegister",
    "cudaInitModule",
)
"""The last is called before the host first touches a `__managed__` variable."""


class Runtime:
    def __init__(
        self,
        registry: Registry,
        capability: tuple[int, int],
        call_host: Callable[..., None],
        device_only: DeviceOnlyMemory | None = None,
    ) -> None:
        self.context = context = Context(registry, capability, call_host, device_only)
        streams, functions = StreamCalls(context), Functions(context)
        allocations = Allocations(context, streams)
        copies = Copies(context, streams, allocations)
        parts = (
            *(streams, allocations, copies, functions, Launches(context, streams, functions)),
            *(Queries(context), Driver(context), Textures(context, copies)),
            *(Cublas(context, streams, copies), CublasLt(context, streams)),
        )
        self._methods = {
            name: getattr(part, name) for part in parts for name in dir(part) if name[:2] == "cu"
        }

    def serve(self, request: Request) -> int:
        """Raises Error to stop the program."""
        context = self.context
        context.request = request
        context.name = name = _SUFFIX.sub("", request.name, count=1).lstrip("_")
        if name in _WITHOUT_EFFECT:
            return 0
        if name not in self._methods:
            context.refuse()
        if name in _SHARE_WITH_HOST:
            device().note_host_access()
        method = self._methods[name]
        try:
            return int(method(*arguments_for(method, request.words)) or 0)
        except BadAccess:
            failure = Failure(Status.cudaErrorInvalidValue)  # It has its finding already.
        except Refused as refused:
            failure = Failure(Status(refused.status), str(refused))
        except Failure as raised:
            failure = raised
        context.failures.add(context.name, failure, context.origin)
        if name.startswith("cuda"):
            context.failures.last[request.thread] = failure.status
        return failure.status
