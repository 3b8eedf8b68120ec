"""Records the launches of the user's CuPy kernels on a GPU. Those of CuPy's own functions only run."""

import gc
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import compiler, function
from cupy_backends.cuda.api import driver as cupy_driver

from kbench.capturing.calls import Call
from kbench.capturing.cupy.calls import Entry, tensor_of, with_tensors
from kbench.capturing.cupy.lines import jit_lines_marked
from kbench.capturing.cupy.modules import SourceCode, source_code_of
from kbench.capturing.cupy.redirecting import redirect
from kbench.capturing.gpu import driver
from kbench.capturing.gpu.device import gpu_device
from kbench.capturing.gpu.recorded import RealLaunch
from kbench.capturing.patching import around
from kbench.ptx.naming import plain_name

_NO_SOURCE = (
    "CuPy had compiled before the first capture, or loaded from a file. Make it anew from its source."
)
_CUPY_NAMES = re.compile(r"cupyx?_|_Z\d+cupyx?_")
_CUPY_HEADERS = Path(cupy.__file__).parent / "_core" / "include"

_for_good = ExitStack()
_given = ContextVar[Sequence[Any] | None]("given", default=None)
"""The arguments of the launch under way as Python has them, since the driver gets no shapes or dtypes."""


@dataclass
class _Kernel:
    lowered: str
    code: SourceCode | None = None
    """None if its source is not known."""

    @property
    def is_library(self) -> bool:
        return self.code.is_library if self.code else bool(_CUPY_NAMES.match(self.lowered))

    @cached_property
    def entry(self) -> Entry:
        assert self.code is not None
        return Entry(self.code, self.lowered)


_kernels: dict[int, _Kernel] = {}
"""By the driver's handle."""


class _Function(function.Function):  # type: ignore[misc]
    def __call__(self, grid: Any, block: Any, args: Sequence[Any], *more: Any, **options: Any) -> None:
        _with_given(args, partial(super().__call__, grid, block, args, *more, **options))

    def linear_launch(self, size: int, args: Sequence[Any], *more: Any, **options: Any) -> None:
        _with_given(args, partial(super().linear_launch, size, args, *more, **options))


class _Module(function.Module):  # type: ignore[misc]
    code: SourceCode

    def get_function(self, name: str) -> Any:
        loaded = (function.Function if self.code.is_library else _Function)(self, name)
        _kernels[loaded.ptr] = _Kernel(name, self.code)
        return loaded


def enter(stack: ExitStack, owns_process: bool) -> None:
    _follow_compiles()
    stack.enter_context(redirect(cupy_driver, _LAUNCHERS))
    for name in ("empty", "empty_like"):
        around(stack, cupy, name, partial(_allocate, f"cupy.{name}"))
    gpu_device().pools.append(_array_at)
    stack.callback(gpu_device().pools.remove, _array_at)


@cache
def _follow_compiles() -> None:
    """These stay after the capture. Only so does a later one know the kernels that were compiled between."""
    around(_for_good, compiler, "_compile_module_with_cache", _compile)
    _for_good.enter_context(jit_lines_marked())


def _compile(original: Callable[..., Any], source: str, options: Sequence[str] = (), **more: Any) -> Any:
    real = original(source, options, **more)
    if not isinstance(real, function.Module):
        return real
    module = _Module()
    module.code = source_code_of(source, options, more)
    module._set_mapping(real.mapping)
    module.ptr, real.ptr = real.ptr, 0
    return module


def _with_given(arguments: Sequence[Any], launch: Callable[[], None]) -> None:
    token = _given.set(arguments)
    try:
        launch()
    finally:
        _given.reset(token)


def _launch(original: Callable[..., None], handle: int, *numbers: Any) -> None:
    device, kernel, lowered = gpu_device(), _kernels.get(handle), driver.function_name(handle)
    if (
        kernel is None or kernel.lowered != lowered
    ):  # The driver gives out the handles of unloaded kernels anew.
        kernel = _kernels[handle] = _identified(handle, lowered)
    if kernel.is_library:
        return original(handle, *numbers)
    if kernel.code is None:
        device.pass_over(kernel.lowered, _NO_SOURCE)
        return original(handle, *numbers)
    name = plain_name(kernel.lowered)
    real = RealLaunch(
        name, handle, numbers[:3], numbers[7], partial(_call, kernel, numbers), has_variables=True
    )
    with device.launching(real):
        return original(handle, *numbers)


_LAUNCHERS = {
    name: partial(_launch, getattr(cupy_driver, name)) for name in ("launchKernel", "launchCooperativeKernel")
}


def _call(kernel: _Kernel, numbers: tuple[Any, ...]) -> Call:
    grid, block, (shared, stream, table), given = numbers[:3], numbers[3:6], numbers[6:9], _given.get()
    for each in given or ():
        if isinstance(each, cupy.ndarray) and each.size:
            owner = each.base if isinstance(each.base, cupy.ndarray) else each
            gpu_device().adopt(*tensor_of(owner).span, "a CuPy array", owner=owner)
    raw = kernel.entry.raw_parameters(table, given)
    return kernel.entry.call(raw, with_tensors(given or ()), grid, block, shared, stream)


def _identified(handle: int, lowered: str) -> _Kernel:
    """A kernel from before the first capture. In a notebook, it may be an earlier cell's RawKernel."""
    kernel = _Kernel(lowered)
    if not kernel.is_library:
        raw = (each for each in gc.get_objects() if type(each) is cupy.RawKernel)
        if found := next(
            (each for each in raw if each.name == lowered and each.code and each.kernel.ptr == handle),
            None,
        ):
            expressions = found.__getstate__().get("name_expressions") or ()
            kernel.code = SourceCode(found.code, (*found.options, f"-I{_CUPY_HEADERS}"), expressions)
    return kernel


def _array_at(address: int) -> range | None:
    for each in gc.get_objects():
        if type(each) is cupy.ndarray and each.base is None and each.size:
            start, size = tensor_of(each).span
            if start <= address < start + size:
                return range(start, start + size)
    return None


def _allocate(name: str, original: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    array = original(*args, **keywords)
    if array.size and gpu_device().is_watching:
        stream = cupy.cuda.get_current_stream().ptr
        gpu_device().adopt(*tensor_of(array).span, name, is_set=False, owner=array, stream=stream)
    return array
