"""What a kernel needs of a multiprocessor, and so which launches of it a GPU would refuse."""

import ctypes
import math
import re

from kbench.backends.assembling import most_threads
from kbench.backends.clusters import NO_CLUSTER
from kbench.capturing import emulated_gpu as gpu
from kbench.capturing.device import device
from kbench.capturing.native.runtime.arguments import Int, at, put, put_int
from kbench.capturing.native.runtime.clusters import ClusterRules, resident_clusters
from kbench.capturing.native.runtime.configurations import RuntimeConfiguration
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.core.findings import Dim3
from kbench.core.module import Module, Signature
from kbench.ptx.parser import parse

_FEW_REGISTERS, _MOST_REGISTERS = 32, 255
_MOST_DYNAMIC_SHARED = 8  # A cudaFuncAttribute.


class _Attributes(ctypes.Structure):
    """The fields of cudaFuncAttributes that every version has."""

    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("shared", "constant", "local")),
        *((name, ctypes.c_int) for name in ("threads", "registers", "ptx", "binary", "cache", "dynamic")),
        ("carveout", ctypes.c_int),
        ("clusters", ctypes.c_int * 6),
    )


class Functions:
    def __init__(self, context: Context) -> None:
        self._context, self._kernels = context, context.registry.kernels
        self._opted_in: dict[int, int] = {}
        self._clusters: dict[int, ClusterRules] = {}

    def module(self, function: int) -> Module:
        if function not in self._kernels:
            self._context.refuse("of a kernel that it did not compile", "Name that kernel's .cu file too.")
        code, entry = self._kernels[function]
        module = code.kernel(entry)[1]
        if code.is_optimized:
            device().unchecked(
                f"variables that are never set in {module.file}, since a file that includes CUTLASS is "
                "checked as its optimised build. For the debug build, which is far slower, pass --nvcc=-G."
            )
        return module

    def check_launch(self, function: int, grid: Dim3, block: Dim3, shared: int) -> None:
        limits, signature, threads = gpu.LIMITS, self._signature(function), math.prod(block)
        for what, sizes, largest in (("grid", grid, limits.grid), ("block", block, limits.block)):
            if not all(0 < size <= most for size, most in zip(sizes, largest, strict=True)):
                reason = f"its {what} is {sizes}, and must lie between (1, 1, 1) and {largest}"
                raise Failure(Status.cudaErrorInvalidConfiguration, reason)
        if threads > limits.threads:
            reason = f"its blocks have {threads:,} threads, and the limit is {limits.threads:,}"
            raise Failure(Status.cudaErrorInvalidConfiguration, reason)
        if threads > (bound := signature.most_threads or threads):
            reason = f"its blocks have {threads:,} threads, and its __launch_bounds__ allow {bound}"
            raise Failure(Status.cudaErrorInvalidValue, reason)
        if shared > (most := self._most_dynamic(function)):
            reason = (
                f"it asks for {shared:,} bytes of dynamic shared memory, and may have {most:,}. Allow more "
                "with cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes)"
            )
            raise Failure(Status.cudaErrorInvalidValue, reason)
        if signature.static_shared > gpu.SHARED_WITHOUT_OPT_IN:
            code, entry = self._kernels[function]
            code.registers(entry)  # The assembler raises, unless optimisation has left less.
        if threads > most_threads(_MOST_REGISTERS) and threads > (most := self._most_threads(function)):
            reason = (
                f"each thread needs {self._registers(function)} registers, so a block may have {most:,} "
                f"threads, not {threads:,}. Use a smaller block, or __launch_bounds__({threads})"
            )
            raise Failure(Status.cudaErrorLaunchOutOfResources, reason)

    def clusters(self, function: int) -> ClusterRules:
        return self._clusters.setdefault(function, ClusterRules(self._signature(function)))

    def require_resident(
        self, function: int, grid: Dim3, block: Dim3, shared: int, cluster: Dim3 | None
    ) -> None:
        cluster, each = cluster or NO_CLUSTER, self._resident_blocks(function, math.prod(block), shared)
        if math.prod(grid) > (room := math.prod(cluster) * resident_clusters(cluster, each)):
            reason = f"its {math.prod(grid):,} blocks must all be resident, and only {room:,} fit"
            raise Failure(Status.cudaErrorCooperativeLaunchTooLarge, reason)

    def cudaFuncSetAttribute(self, function: int, attribute: Int, value: Int) -> None:
        """The other attributes only tune speed."""
        self.clusters(function).set_attribute(attribute, value)
        if attribute == _MOST_DYNAMIC_SHARED:
            room = gpu.LIMITS.shared - self._signature(function).static_shared
            if not 0 <= value <= room:
                reason = f"it allows {value:,} bytes of dynamic shared memory, and a block has {room:,} left"
                raise Failure(Status.cudaErrorInvalidValue, reason)
            self._opted_in[function] = value

    cuFuncSetAttribute = cudaFuncSetAttribute

    def cudaFuncGetAttributes(self, result: int, function: int) -> None:
        shared = self._signature(function).static_shared
        # CUB chooses its block sizes by this, and they must be those that its device code has chosen.
        target = int(re.sub(r"\D", "", parse(self._kernels[function].code.ptx).target))
        threads, registers = self._most_threads(function), self._registers(function)
        found = _Attributes(shared, 0, 0, threads, registers, target, target, 0, self._most_dynamic(function))
        found.clusters[:] = self.clusters(function).attributes()
        at(ctypes.c_char * ctypes.sizeof(found), result).raw = bytes(found)

    def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        self, result: int, function: int, threads: Int, shared: int
    ) -> None:
        put_int(result, self._resident_blocks(function, threads, shared))

    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags = cudaOccupancyMaxActiveBlocksPerMultiprocessor

    def cudaOccupancyMaxActiveClusters(self, result: int, function: int, address: int) -> None:
        config = at(RuntimeConfiguration, address)
        cluster = self.clusters(function).checked(tuple(config.grid), config.cluster) or NO_CLUSTER
        each = self._resident_blocks(function, math.prod(config.block), config.shared)
        put_int(result, resident_clusters(cluster, each))

    def cudaOccupancyMaxPotentialClusterSize(self, result: int, function: int, address: int) -> None:
        config, rules = at(RuntimeConfiguration, address), self.clusters(function)
        fits = self._resident_blocks(function, math.prod(config.block), config.shared) > 0
        rules.checked(tuple(config.grid), config.cluster)
        put_int(result, fits * rules.largest)

    def cudaOccupancyAvailableDynamicSMemPerBlock(self, result: int, function: int, blocks: Int) -> None:
        share = gpu.SHARED_PER_MULTIPROCESSOR // max(blocks, 1) - gpu.RESERVED_SHARED
        room = share - self._signature(function).static_shared
        put(result, max(0, min(room, self._most_dynamic(function))))

    def _resident_blocks(self, function: int, threads: int, shared: int) -> int:
        if threads <= 0:
            raise Failure(Status.cudaErrorInvalidValue, f"a block cannot have {threads} threads")
        if threads > self._most_threads(function) or shared > self._most_dynamic(function):
            return 0
        by_registers = most_threads(self._registers(function)) // (threads + -threads % gpu.WARP_SIZE)
        return min(
            by_registers, gpu.resident_blocks(threads, self._signature(function).static_shared + shared)
        )

    def _most_threads(self, function: int) -> int:
        bound = self._signature(function).most_threads
        return bound or min(gpu.LIMITS.threads, most_threads(self._registers(function)))

    def _registers(self, function: int) -> int:
        """Counting takes an optimised build. It is spared where the compiler or a library makes them fit."""
        code, entry = self._kernels[function]
        if self._signature(function).most_threads or not code.is_users(entry):
            return _FEW_REGISTERS
        if (count := code.registers(entry)) is None:
            device().unchecked(f"whether the registers of {self.module(function).name} fit in a block.")
        return count or _FEW_REGISTERS

    def _most_dynamic(self, function: int) -> int:
        unasked = max(0, gpu.SHARED_WITHOUT_OPT_IN - self._signature(function).static_shared)
        return self._opted_in.get(function, unasked)

    def _signature(self, function: int) -> Signature:
        module = self.module(function)
        return module.signatures[module.name]
