"""Stands in for the calls of CUDA's runtime that CuPy makes. The keys are CuPy's names for them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from cupy.cuda.memory import OutOfMemoryError
from cupy_backends.cuda.api import runtime

from kbench.capturing import emulated_gpu as gpu
from kbench.capturing import python_runtime as cuda
from kbench.capturing import textures
from kbench.capturing.device import device
from kbench.capturing.gpu_properties import properties
from kbench.capturing.textures import Channels, Options, Resource
from kbench.capturing.volumes import Copy3D

_INVALID_DEVICE = 101
_MEMORY_TYPES = {
    None: runtime.memoryTypeUnregistered,
    "pinned": runtime.memoryTypeHost,
    "device": runtime.memoryTypeDevice,
    "managed": runtime.memoryTypeManaged,
}


def users_call(otherwise: str) -> str:
    """Such as `cupy.zeros` or `cupy.linalg.inv`."""
    if (frame := cuda.calling_function(("cupy", "cupyx"))) is None:
        return otherwise
    public = frame.f_globals["__name__"].partition("._")[0]
    return f"{public}.{frame.f_code.co_name}"


def _nothing(*arguments: Any, **options: Any) -> None:
    """For advice to the driver, and for what has no effect here."""


def _allocator(kind: cuda.Kind) -> Callable[..., int]:
    def allocate(size: int, *ignored: Any, **options: Any) -> int:
        if size > gpu.MEMORY:
            raise OutOfMemoryError(size, 0)
        return cuda.allocate(size, users_call("an array that CuPy made"), kind)

    return allocate


def _free(address: int, stream: int = 0) -> None:
    if address:
        cuda.free(address, "the end of its array's life")


def _copy(target: int, source: int, size: int, kind: int, stream: int | None = None) -> None:
    cuda.copy(target, source, size, users_call("a copy by CuPy"), stream)


def _copy_rows(
    target: int, target_pitch: int, source: int, source_pitch: int, width: int, height: int, *rest: int
) -> None:
    for row in range(height):
        _copy(target + row * target_pitch, source + row * source_pitch, width, *rest)


def _copy_volume(address: int, *stream: int) -> None:
    for plane in Copy3D.from_address(address).planes():
        _copy_rows(*plane, *stream)


def _make_array(channels: int, width: int, height: int, depth: int, flags: int = 0) -> int:
    return textures.make_array(Channels.from_address(channels), (width, height, depth), "a CUDAarray", None)


def _make_texture(resource: int, options: int) -> int:
    given = Resource.from_address(resource), Options.from_address(options)
    return textures.make_texture(*given, "a TextureObject", None)


def _fill(target: int, byte: int, size: int, stream: int = 0) -> None:
    device().fill(target, byte & 0xFF, size, users_call("a memset by CuPy"), stream=stream)


def _set_device(number: int) -> None:
    if number:
        raise runtime.CUDARuntimeError(_INVALID_DEVICE)


def _set_limit(limit: int, value: int) -> None:
    if limit == gpu.HEAP_LIMIT:
        device().heap_limit = value


def _properties(number: int) -> dict[str, Any]:
    _set_device(number)
    fields = {
        name: values if values[1:] else values[0] for name, values in properties(gpu.CAPABILITY)[0].items()
    }
    return defaultdict(int, fields, name=gpu.NAME.encode(), uuid=bytes(16))


def _pointer_attributes(address: int) -> Any:
    kind = cuda.kind_of(address)
    return runtime.PointerAttributes(
        0, address * bool(kind), address * (kind != "device"), _MEMORY_TYPES[kind]
    )


def _create_stream(flags: int = 0, priority: int = 0) -> int:
    return cuda.create_stream(is_blocking=not flags & runtime.streamNonBlocking)


def _await_stream(stream: int) -> int:
    """A query too says that all is done, and the program may go on from there as if it had waited."""
    device().streams.synchronize(stream)
    return 0


def _await_event(event: int) -> int:
    device().streams.synchronize_event(event)
    return 0


RUNTIME: dict[str, Callable[..., Any]] = {
    "_ensure_context": _nothing,
    "driverGetVersion": runtime.runtimeGetVersion,
    "getDevice": lambda: 0,
    "getDeviceCount": lambda: 1,
    "setDevice": _set_device,
    "getDeviceProperties": _properties,
    "deviceGetAttribute": lambda attribute, number: properties(gpu.CAPABILITY)[1].get(attribute, 0),
    "deviceGetPCIBusId": lambda number: "0000:00:00.0",
    "deviceCanAccessPeer": lambda one, other: 0,
    "deviceSynchronize": lambda: device().streams.synchronize(),
    "memGetInfo": lambda: (gpu.MEMORY, gpu.MEMORY),
    **dict.fromkeys(("malloc", "mallocAsync"), _allocator("device")),
    "mallocManaged": _allocator("managed"),
    "hostAlloc": _allocator("pinned"),
    **dict.fromkeys(("free", "freeAsync", "freeHost"), _free),
    "hostRegister": lambda address, size, flags: cuda.pin(address, size, "hostRegister"),
    "hostUnregister": cuda.unpin,
    "pointerGetAttributes": _pointer_attributes,
    "pointerGetMemoryType": lambda address: _MEMORY_TYPES[cuda.kind_of(address)],
    **dict.fromkeys(("memcpy", "memcpyAsync"), _copy),
    **dict.fromkeys(("memcpy2D", "memcpy2DAsync"), _copy_rows),
    **dict.fromkeys(("memcpy3D", "memcpy3DAsync"), _copy_volume),
    "malloc3DArray": _make_array,
    "freeArray": lambda array: textures.free_array(array, "the end of its array's life", None),
    "createTextureObject": _make_texture,
    "destroyTextureObject": textures.destroy_texture,
    **dict.fromkeys(("memset", "memsetAsync"), _fill),
    **dict.fromkeys(("streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"), _create_stream),
    "streamGetFlags": lambda stream: 0 if device().streams.is_blocking(stream) else runtime.streamNonBlocking,
    "streamGetPriority": lambda stream: 0,
    "streamIsCapturing": lambda stream: False,
    **dict.fromkeys(("streamSynchronize", "streamQuery"), _await_stream),
    "streamWaitEvent": lambda stream, event, flags=0: device().streams.wait(stream, event),
    "streamAddCallback": lambda stream, callback, argument, flags=0: callback(stream, 0, argument),
    "launchHostFunc": lambda stream, callback, argument: callback(argument),
    **dict.fromkeys(("eventCreate", "eventCreateWithFlags"), lambda flags=0: cuda.create_event()),
    "eventRecord": cuda.record_event,
    "eventDestroy": cuda.destroy_event,
    **dict.fromkeys(("eventSynchronize", "eventQuery"), _await_event),
    "eventElapsedTime": cuda.milliseconds_between,
    **dict.fromkeys(("streamDestroy", "memAdvise", "memPrefetchAsync"), _nothing),
    "deviceSetLimit": _set_limit,
    **dict.fromkeys(("profilerStart", "profilerStop"), _nothing),
}
