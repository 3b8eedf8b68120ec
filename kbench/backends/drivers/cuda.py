"""Launch machine code or PTX on an NVIDIA GPU, through CuPy."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.backends.drivers.cuda_launches import PreparedLaunch
from kbench.backends.guarded import GuardedMemory, Outcome, run_guarded
from kbench.backends.serve import Watch
from kbench.backends.workload import DeviceLaunch, Workload, download_view
from kbench.core import tensor_maps
from kbench.core.device import Limits
from kbench.core.driver_maps import drivers_bytes
from kbench.core.errors import CompileError, Error
from kbench.core.job import Value
from kbench.core.memory import Bytes
from kbench.core.tensor_maps import TensorMap

EMULATE = 'The default backend="emulator" needs no GPU.'

try:
    import cupy
except ImportError as missing:
    raise Error(
        f'backend="cuda" needs CuPy ({str(missing).strip()[:300]}). '
        "Install it with `pip install cupy-cuda13x`, "
        f"or cupy-cuda12x for a CUDA 12 driver; kbench's extras cuda13 and cuda12 do the same. {EMULATE}"
    ) from None

# From the driver API.
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
MAX_THREADS_PER_BLOCK = 0
ERROR_UNSUPPORTED_PTX_VERSION = 222
ERROR_NOT_FOUND = 500

OLDEST_PTX_VERSION = 80

CACHE_FLUSH_BYTES = 256 << 20


def describe(watch: Watch, choice: int | str | None) -> tuple[str, str, Limits]:
    """The device's name, its architecture such as "90", and its limits."""
    device, name = _choose(choice)
    return name, device.compute_capability, Limits(shared=device.attributes["MaxSharedMemoryPerBlockOptin"])


def execute(watch: Watch, choice: int | str | None, workload: Workload) -> Outcome:
    """Each of the workload's programs is machine code or PTX, and whether it needs a cooperative launch."""
    with _using(choice):
        return run_guarded(_Gpu(watch, workload), workload)


def observe(watch: Watch, choice: int | str | None, workload: Workload) -> list[NDArray[Any]]:
    """The outputs of one run, which is neither checked nor timed."""
    with _using(choice):
        gpu = _Gpu(watch, workload)
        GuardedMemory(gpu, workload).carry_out(gpu.launch)
        return [download_view(gpu, view) for view in workload.outputs]


@contextmanager
def _using(choice: int | str | None) -> Iterator[None]:
    device, name = _choose(choice)
    device.use()
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise Error(f"{name} has too little free memory: {error} Use smaller arrays.") from None
    finally:
        cupy.get_default_memory_pool().free_all_blocks()


def _choose(choice: int | str | None) -> tuple[Any, str]:
    runtime = cupy.cuda.runtime
    try:
        names = [runtime.getDeviceProperties(n)["name"].decode() for n in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        raise Error(
            f'backend="cuda" found no GPU ({error}). Install an NVIDIA driver that suits this CuPy. {EMULATE}'
        ) from None
    for number, name in enumerate(names):
        if choice in (None, number) or (isinstance(choice, str) and choice.lower() in name.lower()):
            return cupy.cuda.Device(number), name
    listed = ", ".join(f"{number}: {name}" for number, name in enumerate(names))
    raise Error(f"No GPU matches device={choice!r}. Give a number or part of a name from: {listed}.")


class _Gpu:
    def __init__(self, watch: Watch, workload: Workload) -> None:
        self._watch = watch
        self._workload = workload
        self._pointers: dict[int, Any] = {}
        self._modules: dict[int, Any] = {}
        self._flush = cupy.cuda.alloc(CACHE_FLUSH_BYTES)

    def allocate(self, number: int, margin: int) -> None:
        buffer = self._workload.buffers[number]
        self._pointers[number] = (
            cupy.cuda.alloc(2 * margin + buffer.skew + buffer.size) + margin + buffer.skew
        )
        if buffer.sparse is not None:
            self._pointers[number].memset(0, buffer.size)

    def write(self, number: int, offset: int, rows: Bytes, pitch: int) -> None:
        address = self._pointers[number].ptr + offset
        _copy(address, pitch, rows.ctypes.data, rows.shape[1], rows.shape)

    def read(self, number: int, offset: int, rows: Bytes, pitch: int) -> None:
        address = self._pointers[number].ptr + offset
        _copy(rows.ctypes.data, rows.shape[1], address, pitch, rows.shape)

    def restart(self) -> None:
        self._modules.clear()  # Loading them again gives __device__ variables their initialisers.

    def launch(self, launches: Sequence[DeviceLaunch]) -> float:
        calls = []
        for launch in launches:
            function = self._module(launch.program).get_function(launch.entry)
            cupy.cuda.driver.funcSetAttribute(function.ptr, MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared)
            self._check_fit(function, launch)
            values = [self.with_addresses(value) for value in launch.parameters]
            calls.append(PreparedLaunch(function.ptr, launch, values, self._is_cooperative(launch)))
        started, ended = cupy.cuda.Event(), cupy.cuda.Event()
        with self._watch([launch.number for launch in launches]):
            # This empties the L2 cache, and keeps the GPU busy while Python queues the launches.
            for _ in range(len(calls) + 1):
                self._flush.memset_async(0, CACHE_FLUSH_BYTES)
            started.record()
            for call in calls:
                call.start()
            ended.record()
            cupy.cuda.runtime.deviceSynchronize()
        return float(cupy.cuda.get_elapsed_time(started, ended)) / 1e3

    def _is_cooperative(self, launch: DeviceLaunch) -> bool:
        return bool(self._workload.programs[launch.program][1])

    def _check_fit(self, function: Any, launch: DeviceLaunch) -> None:
        """The limits that only compiled code reveals."""
        driver, threads = cupy.cuda.driver, math.prod(launch.block)
        if threads > (most := driver.funcGetAttribute(MAX_THREADS_PER_BLOCK, function.ptr)):
            raise Error(
                f"{launch.entry} uses so many registers that a block can have only {most} threads. "
                "Use a smaller block, or add __launch_bounds__."
            )
        if self._is_cooperative(launch):
            each = driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, threads, launch.shared)
            if math.prod(launch.grid) > (most := each * cupy.cuda.Device().attributes["MultiProcessorCount"]):
                raise Error(
                    f"{launch.entry} syncs its grid, so all its blocks must be on the GPU at once. "
                    f"Use at most {most:,}."
                )

    def _module(self, program: int) -> Any:
        if program not in self._modules:
            module = self._modules[program] = _load(self._workload.programs[program][0])
            for name, value in self._workload.symbols.items():
                if address := _variable(module, name):
                    data = self.with_addresses(value)
                    _copy(address, data.size, data.ctypes.data, data.size, (1, data.size))
        return self._modules[program]

    def with_addresses(self, value: Value) -> Bytes:
        data = bytearray(value.data)
        for offset, view in value.pointers.items():
            data[offset : offset + 8] = (self._pointers[view.buffer].ptr + view.offset).to_bytes(8, "little")
        for offset, view in value.pointers.items():
            place = slice(offset, offset + tensor_maps.SIZE)
            if place.stop <= len(data) and (map := TensorMap.decoded(bytes(data[place]))):
                if (translated := drivers_bytes(map)) is None:
                    raise Error(
                        f"The GPU's driver refuses the tensor map of {view.name}. It needs sm_90 or later."
                    )
                data[place] = translated
        return np.frombuffer(data, np.uint8)


def _copy(target: int, target_pitch: int, source: int, source_pitch: int, shape: tuple[int, ...]) -> None:
    runtime, (height, width) = cupy.cuda.runtime, shape
    if height == 1:
        runtime.memcpy(target, source, width, runtime.memcpyDefault)
    else:
        runtime.memcpy2D(target, target_pitch, source, source_pitch, width, height, runtime.memcpyDefault)


def _variable(module: Any, name: str) -> int | None:
    """Its address, or None if it belongs to another of the job's modules."""
    try:
        return int(module.get_global_var(name))
    except cupy.cuda.driver.CUDADriverError as error:
        if error.status != ERROR_NOT_FOUND:
            raise
        return None


def _load(code: bytes) -> Any:
    module = cupy.cuda.Module()
    try:
        module.load(code)
    except cupy.cuda.driver.CUDADriverError as error:
        if error.status == ERROR_UNSUPPORTED_PTX_VERSION and (older := _with_previous_version(code)):
            return _load(older)
        major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
        raise CompileError(
            f"The GPU's driver refused the code ({error}). Check that it suits this GPU. If it comes from "
            f"a compiler newer than the driver: pip install 'cuda-toolkit[nvrtc]=={major}.{minor}.*'",
            str(error),
        ) from None
    return module


def _with_previous_version(ptx: bytes) -> bytes | None:
    """A driver refuses PTX that names a newer version than its own, though it knows every instruction in it.

    Under an older name it still refuses any instruction that it does not know.
    """
    found = re.search(rb"^\s*\.version\s+(\d+)\.(\d)\b", ptx, re.MULTILINE)
    if found is None or (version := int(found[1] + found[2])) <= OLDEST_PTX_VERSION:
        return None
    return ptx[: found.start(1)] + b"%d.%d" % divmod(version - 1, 10) + ptx[found.end() :]
