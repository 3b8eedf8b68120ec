"""Stands in for the calls of CUDA's driver with which CuPy loads and launches kernels."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from cupy.cuda import function
from cupy_backends.cuda.api import driver

from kbench.backends.clusters import cluster_problem
from kbench.capturing import emulated_gpu as gpu
from kbench.capturing.cupy.calls import Entry, with_tensors
from kbench.capturing.cupy.modules import Code, PtxCode, SourceCode, source_code_of
from kbench.capturing.cupy.runtime import users_call
from kbench.capturing.device import device
from kbench.capturing.host_lines import host_line
from kbench.capturing.library_kernels import run_as_operation
from kbench.core.errors import Error
from kbench.core.findings import Hint

_MOST_DYNAMIC_SHARED = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_NOT_PORTABLE = 14
"""CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, for which CuPy has no name."""

_handles = itertools.count(1)
_codes: dict[int, Code] = {}
_entries: dict[int, Entry] = {}
_attributes: dict[int, dict[int, int]] = {}
_launching = threading.local()


class _Function(function.Function):  # type: ignore[misc]
    """It notes a launch's arguments as Python has them, since the driver gets no shapes or dtypes."""

    def __call__(self, grid: Any, block: Any, args: Sequence[Any], *more: Any, **options: Any) -> None:
        self._with_arguments(args, super().__call__, grid, block, args, *more, **options)

    def linear_launch(self, size: int, args: Sequence[Any], *more: Any, **options: Any) -> None:
        self._with_arguments(args, super().linear_launch, size, args, *more, **options)

    def _with_arguments(self, given: Any, launch: Callable[..., None], *more: Any, **options: Any) -> None:
        _launching.given = with_tensors(given)
        try:
            launch(*more, **options)
        finally:
            _launching.given = None


class _Module(function.Module):  # type: ignore[misc]
    def get_function(self, name: str) -> _Function:
        return _Function(self, name)


def compile_module(source: str, options: Sequence[str] = (), *_: Any, **keywords: Any) -> _Module:
    """Takes the place of CuPy's compiler and of its cache, which so gets nothing that kbench has built."""
    code, module = source_code_of(source, options, keywords), _Module()
    module._set_mapping(dict(code.ptx.entries))
    module.ptr = _register(code)
    return module


def _register(code: Code) -> int:
    _codes[handle := next(_handles)] = code
    return handle


def _load(image: bytes, source: Path | None = None) -> int:
    if b".version" not in image[:4096] or b"\0" in image.rstrip(b"\0"):
        what = f"the machine code in {source}" if source else "a module of machine code"
        device().refuse(what, "Give CuPy its source or its PTX.")
    return _register(PtxCode(source or image.decode(errors="replace")))


@cache
def _get_function(module: int, name: str) -> int:
    """A program may ask for it anew before each launch."""
    entry = _entries[handle := next(_handles)] = Entry(_codes[module], name)
    static = entry.signature.static_shared
    _attributes[handle] = {
        driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: entry.signature.most_threads or gpu.LIMITS.threads,
        driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: static,
        driver.CU_FUNC_ATTRIBUTE_NUM_REGS: gpu.REGISTERS_PER_THREAD,
        driver.CU_FUNC_ATTRIBUTE_PTX_VERSION: 10 * gpu.CAPABILITY[0],
        driver.CU_FUNC_ATTRIBUTE_BINARY_VERSION: 10 * gpu.CAPABILITY[0],
        _MOST_DYNAMIC_SHARED: gpu.SHARED_WITHOUT_OPT_IN - static,
    }
    return handle


def _launch(handle: int, *numbers: int, is_cooperative: bool = False) -> None:
    grid, block, (shared, stream, pointers) = numbers[:3], numbers[3:6], numbers[6:9]
    entry, given = _entries[handle], getattr(_launching, "given", None)
    if shared > (allowed := _attributes[handle][_MOST_DYNAMIC_SHARED]):
        raise Error(
            f"{entry.module.name} is launched with {shared:,} bytes of dynamic shared memory, and may have "
            f"{allowed:,}. Set its max_dynamic_shared_size_bytes first."
        )
    opt_in = None if _attributes[handle].get(_NOT_PORTABLE) else f"Set its function attribute {_NOT_PORTABLE}"
    if problem := cluster_problem(grid, None, entry.signature, opt_in):  # type: ignore[arg-type]
        raise Error(f"{entry.module.name}: {problem}.")
    raw = entry.raw_parameters(pointers, given)
    call = entry.call(raw, given or (), grid, block, shared, stream)  # type: ignore[arg-type]
    call = replace(call, allows_grid_sync=is_cooperative)
    if isinstance(entry.code, SourceCode) and entry.code.is_library:
        name = entry.module.name.partition("__")[0].partition("<")[0].replace("cupy_", "cupy.", 1)
        is_whole = not entry.code.picks_elements
        run_as_operation(call, users_call(name), is_copy=name == "cupy.copy", uses_whole_arrays=is_whole)
        return
    if "CIndexer<" not in entry.kernel.source:  # The compiler's warnings on generated code help nobody.
        for hint in entry.kernel.hints:
            device().hint(hint)
    if (advice := " ".join(entry.misreadings(raw, given or ()))) and (origin := host_line()):
        device().hint(Hint(f"in {entry.module.name}, {advice}", origin.file, origin.line))
    device().launch(call)


def _resident_blocks(handle: int, threads: int, shared: int) -> int:
    return gpu.resident_blocks(threads, _entries[handle].signature.static_shared + shared)


def _best_block(handle: int, shared: int, limit: int) -> tuple[int, int]:
    threads = min(
        limit or gpu.LIMITS.threads, _attributes[handle][driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK]
    )
    return gpu.MULTIPROCESSORS * _resident_blocks(handle, threads, shared), threads


DRIVER: dict[str, Callable[..., Any]] = {
    "ctxGetCurrent": lambda: 1,
    "ctxGetDevice": lambda: 0,
    "streamGetCtx": lambda stream: 1,
    "moduleLoad": lambda path: _load(Path(path).read_bytes(), Path(path)),
    "moduleLoadData": _load,
    "moduleUnload": _codes.pop,
    "moduleGetFunction": _get_function,
    "moduleGetGlobal": lambda module, name: device().variable(*_codes[module].variable(name)).address,
    "launchKernel": _launch,
    "launchCooperativeKernel": partial(_launch, is_cooperative=True),
    "funcGetAttribute": lambda attribute, handle: _attributes[handle].get(attribute, 0),
    "funcSetAttribute": lambda handle, attribute, value: _attributes[handle].update({attribute: value}),
    "occupancyMaxActiveBlocksPerMultiprocessor": _resident_blocks,
    "occupancyMaxPotentialBlockSize": _best_block,
}
