"""What `torch.cuda` answers about the emulated GPU.

Where it can, this replaces the C functions below `torch.cuda`, so that PyTorch's own Python still runs.
"""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from kbench.capturing import emulated_gpu as gpu
from kbench.capturing.device import device
from kbench.capturing.pytorch import streams

Patch = tuple[Any, dict[str, Any]]
"""An object, and the attributes to give it."""


@dataclass(frozen=True)
class DeviceProperties:
    major: int
    minor: int
    name: str = gpu.NAME
    total_memory: int = gpu.MEMORY
    multi_processor_count: int = gpu.MULTIPROCESSORS
    warp_size: int = gpu.WARP_SIZE
    regs_per_multiprocessor: int = gpu.REGISTERS_PER_MULTIPROCESSOR
    max_threads_per_multi_processor: int = gpu.THREADS_PER_MULTIPROCESSOR
    max_threads_per_block: int = gpu.LIMITS.threads
    shared_memory_per_block: int = gpu.SHARED_WITHOUT_OPT_IN
    shared_memory_per_block_optin: int = gpu.LIMITS.shared
    shared_memory_per_multiprocessor: int = gpu.SHARED_PER_MULTIPROCESSOR
    L2_cache_size: int = gpu.L2_CACHE
    clock_rate: int = gpu.CLOCK_KILOHERTZ
    memory_clock_rate: int = gpu.MEMORY_CLOCK_KILOHERTZ
    memory_bus_width: int = gpu.MEMORY_BUS_BITS
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    gcnArchName: str = gpu.NAME
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: object = uuid.UUID(int=0)


def nothing(*_: Any, **__: Any) -> None:
    return None


def refusing(what: str, cure: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        device().refuse(what, cure)

    return refuse


def query_patches() -> Iterator[Patch]:
    """These can be undone."""
    classes = {"Stream": streams.Stream, "ExternalStream": streams.ExternalStream, "Event": streams.Event}
    yield torch.cuda.streams, classes
    yield (
        torch.cuda,
        {
            **classes,
            "_initialized": True,
            "device_count": lambda: 1,
            "_cached_device_count": 1,
            "_get_device_properties": lambda _: DeviceProperties(*_capability()),
            "_exchange_device": _exchange_device,
            "_maybe_exchange_device": lambda index: _exchange_device(index),  # Dynamo needs two objects.
        },
    )
    yield (
        torch._C,
        {
            "_cuda_getDevice": lambda: 0,
            "_cuda_setDevice": _exchange_device,
            "_cuda_getArchFlags": lambda: "sm_{}{}".format(*_capability()),
            "_cuda_synchronize": lambda: device().streams.synchronize(),
            "_cuda_getCurrentRawStream": lambda _: streams.current_handle(),
            "_cuda_getCurrentStream": lambda _: _packed(streams.current_handle()),
            "_cuda_getDefaultStream": lambda _: _packed(0),
            "_cuda_getStreamFromExternal": lambda handle, _: _packed(handle),
            "_cuda_setStream": lambda stream_id, **_: streams.exchange(stream_id),
            "_cuda_emptyCache": nothing,
            "_cuda_sleep": nothing,
        },
    )
    yield torch.cuda.nvtx, {"_nvtx": _NoMarkers()}
    yield torch.cuda.graphs, {"_cuda_isCurrentStreamCapturing": lambda: False}
    no_graphs = refusing("a CUDA graph", "Call the function itself in place of capturing and replaying it.")
    yield torch.cuda.graphs, {"_graph_pool_handle": no_graphs}
    yield torch.cuda.CUDAGraph, {"__new__": no_graphs}


def _capability() -> tuple[int, int]:
    architecture = device().architecture
    return divmod(architecture, 10) if architecture else gpu.LIBRARY_CAPABILITY


def _exchange_device(index: int) -> int:
    if index > 0:
        raise RuntimeError(f"CUDA error: invalid device ordinal. There is one GPU, and no cuda:{index}.")
    return max(index, -1)


def _packed(stream: int) -> tuple[int, int, int]:
    """A stream's id, the index of its device, and the number of the device's type."""
    return stream, 0, 1


class _NoMarkers:
    """There is no profiler to read NVTX's markers."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *_: 0
