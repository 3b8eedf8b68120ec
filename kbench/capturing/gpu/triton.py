"""Records Triton's launches on a GPU."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import triton
import triton.testing
from triton.backends.nvidia.driver import CudaLauncher
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, Heuristics, JITFunction

from kbench.capturing.calls import Call
from kbench.capturing.gpu.device import gpu_device
from kbench.capturing.gpu.recorded import RealLaunch
from kbench.capturing.gpu.timing import as_timing_loop
from kbench.capturing.patching import around
from kbench.capturing.triton.calls import allocate_scratch, call_of
from kbench.capturing.triton.replacing import run_edited
from kbench.capturing.triton.values import plain_values, pointer_of
from kbench.core.errors import UnsupportedError
from kbench.core.findings import Dim3
from kbench.frontends.triton.architectures import AMPERE, FOR_E4M3, HOPPER
from kbench.frontends.triton.binary import options_used
from kbench.frontends.triton.driver import targeting
from kbench.frontends.triton.stand_in import StandInDriver

# Triton derives its other options from the architecture.
_OPTIONS = (
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "extern_libs", "debug", "sanitize_overflow"),
    *("enable_fp_fusion", "enable_reflect_ftz", "default_dot_input_precision"),
)
_BEFORE_ARGUMENTS = 4
"""A launcher gets two kinds of metadata and two hooks, and then the kernel's arguments."""

_loaded: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""Each CompiledKernel, by the driver's handle of its function, which is all that its launcher is told."""
_twins: WeakKeyDictionary[Any, dict[int, Any]] = WeakKeyDictionary()


def enter(stack: ExitStack, owns_process: bool) -> None:
    _follow_loads()
    around(stack, CudaLauncher, "__call__", _launch)
    for layer in (JITFunction, Heuristics, Autotuner):
        around(stack, layer, "run", run_edited)
    around(stack, Autotuner, "_bench", as_timing_loop("autotuning"))
    for name in ("do_bench", "do_bench_cudagraph"):
        around(stack, triton.testing, name, as_timing_loop("benchmark"))


@cache
def _follow_loads() -> None:
    """The patch stays after the capture, so that only the first one has to search for kernels."""
    _loaded.update({each.function: each for each in gc.get_objects() if type(each) is CompiledKernel})
    around(ExitStack(), CompiledKernel, "_init_handles", _load)


def _load(original: Callable[..., None], compiled: Any) -> None:
    if compiled.module is None:
        original(compiled)
        _loaded[compiled.function] = compiled


def _launch(
    original: Callable[..., None],
    launcher: Any,
    x: int,
    y: int,
    z: int,
    stream: int | None,
    function: int,
    *rest: Any,
) -> None:
    compiled, grid = _loaded[function], (int(x), int(y), int(z))
    describe = partial(_call, compiled, rest[_BEFORE_ARGUMENTS:], grid, stream or 0, [])
    real = RealLaunch(compiled.src.name, function, grid, stream or 0, describe)
    with gpu_device().launching(real):
        original(launcher, x, y, z, stream, function, *rest)


def _call(compiled: Any, arguments: tuple[Any, ...], grid: Dim3, stream: int, kept: list[Any]) -> Call:
    """The scratch memory of the build for the emulator is put in `kept`, which must outlive the launch."""
    real = compiled.metadata.target.arch
    checked = gpu_device().architecture or min(real, HOPPER)
    twins = _twins.setdefault(compiled, {})
    if checked not in twins:
        twins[checked] = _twin(compiled, checked)
    if isinstance(twin := twins[checked], str):
        raise UnsupportedError(twin)
    kept.append(scratch := allocate_scratch(twin.metadata, grid, stream))
    call = call_of(
        twin, plain_values(twin, arguments), grid, stream, pointer_of("its scratch memory", scratch)
    )
    if real == checked:
        return call
    gap = f"the sm_{real} code that the GPU ran. The emulator checked a build for sm_{checked}."
    return replace(call, unchecked=(gap,))


def _twin(compiled: Any, architecture: int) -> Any:
    """The build for the emulator, or a sentence on why there is none.

    Even the GPU's own architecture is built again, since Triton's cache may give the lines of another file.
    """
    if not hasattr(compiled.src, "fn"):
        return "Triton compiled it from a file of IR."
    used = options_used(compiled)
    options = {name: used[name] for name in _OPTIONS if name in used}
    if architecture == AMPERE and "f8E4M3" in compiled.asm["ttir"]:
        architecture = FOR_E4M3
    try:
        with targeting(StandInDriver(architecture)):
            return triton.compile(compiled.src, options=options)
    except Exception as error:  # Triton's passes fail with errors of many types.
        lines = str(error).strip().split("\n")
        complaint = next((line for line in lines if line.startswith("ptxas ")), lines[-1])
        return f"it does not compile for sm_{architecture} ({complaint[:200]})."
