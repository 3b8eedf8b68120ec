"""The driver and the launcher that Triton gets when there is no GPU. Importing this file imports Triton."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kbench.capturing import emulated_gpu as gpu
from kbench.capturing.calls import Call
from kbench.capturing.device import device
from kbench.capturing.host_lines import host_line
from kbench.capturing.triton.autotuning import Purpose, purpose
from kbench.capturing.triton.calls import allocate_scratch, call_of
from kbench.capturing.triton.values import plain_values, pointer_of
from kbench.core.findings import Finding
from kbench.frontends.triton.stand_in import PROPERTIES, StandInDriver

_REGISTERS = 32
"""What a loaded kernel says that each thread uses. Programs divide by it to size their grids."""


class EmulatorDriver(StandInDriver):
    is_emulator = True

    def __init__(self, architecture: int, owns_process: bool) -> None:
        described = {
            "multiprocessor_count": gpu.MULTIPROCESSORS,
            "sm_clock_rate": gpu.CLOCK_KILOHERTZ,
            "mem_clock_rate": gpu.MEMORY_CLOCK_KILOHERTZ,
        }
        super().__init__(architecture, PROPERTIES | described)
        self._owns_process = owns_process
        self.launcher_cls = _Launcher
        self.utils.load_binary = lambda *binary: (1, 1, _REGISTERS, 0, gpu.LIMITS.threads)

    def get_current_stream(self, device: Any = 0) -> int:
        streams = sys.modules.get(
            "kbench.capturing.pytorch.streams"
        )  # It imports PyTorch, which may be absent.
        return int(streams.current_handle()) if streams else 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0) if self._owns_process else torch.device("cpu")


class _Launcher:
    compiled: Any
    """Triton's CompiledKernel, which is set just after this is made."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._metadata = metadata

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int | None,
        function: Any,
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Any,
        exit_hook: Any,
        *arguments: Any,
    ) -> None:
        if purpose.get() is Purpose.FIT:
            return
        _require_one_device(arguments)
        if enter_hook:
            enter_hook(launch_metadata)
        grid, stream = (int(x), int(y), int(z)), stream or 0
        if min(grid) > 0:  # Triton's own launcher passes over an empty grid too.
            scratch = allocate_scratch(self._metadata, grid, stream)
            values = plain_values(self.compiled, arguments)
            call = call_of(self.compiled, values, grid, stream, pointer_of("its scratch memory", scratch))
            if self._metadata.launch_cooperative_grid:
                _require_resident(call)
            device().launch(replace(call, is_trial=True) if purpose.get() is Purpose.TRIAL else call)
        if exit_hook:
            exit_hook(launch_metadata)


def _require_resident(call: Call) -> None:
    blocks, room = math.prod(call.grid), gpu.MULTIPROCESSORS * gpu.resident_blocks(call.block[0], call.shared)
    if blocks > room:
        message = (
            f"the launch of {call.module.name} fails with CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: its "
            f"{blocks:,} blocks must all be resident, and at most {room:,} fit."
        )
        origin = host_line()
        device().report(Finding("crash", message, *((origin.file, origin.line) if origin else ())))
        raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")


def _require_one_device(arguments: Sequence[Any]) -> None:
    """A launch on CPU tensors alone is how `kb.check` works. One among CUDA tensors is a mistake."""
    tensors = [(place, each) for place, each in enumerate(arguments) if hasattr(each, "is_pinned")]
    if any(each.device.type == "cuda" for _, each in tensors):
        for place, each in tensors:
            if each.device.type == "cpu" and each.numel() and not each.is_pinned():
                raise ValueError(
                    f"Pointer argument (at {place}) cannot be accessed from Triton (cpu tensor?)"
                )
