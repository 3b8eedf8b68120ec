"""Stands in for the GPU behind Triton: compiles for the emulator, and hands each launch to the device."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakSet

from kbench.capturing.device import device
from kbench.capturing.triton.patching import around
from kbench.capturing.triton.replacing import run_edited
from kbench.frontends.triton.architectures import AMPERE, FOR_E4M3, HOPPER, default_architecture
from kbench.frontends.triton.driver import caching_by_file, driving, targeting
from kbench.frontends.triton.refusals import wants_e4m3

# With either of these set, Triton would drop the PTX or its lines.
_UNWANTED_VARIABLES = ("TRITON_DISABLE_LINE_INFO", "TRITON_STORE_BINARY_ONLY")


def stand_in_for_gpu(stack: ExitStack, owns_process: bool) -> None:
    from triton.compiler import CompiledKernel
    from triton.runtime import Autotuner, Heuristics, JITFunction
    from triton.runtime.interpreter import GridExecutor

    from kbench.capturing.triton.driver import EmulatorDriver

    for name in os.environ.keys() & _UNWANTED_VARIABLES:
        stack.callback(os.environ.__setitem__, name, os.environ.pop(name))
    drivers = {each: EmulatorDriver(each, owns_process) for each in (AMPERE, FOR_E4M3, HOPPER)}
    stack.enter_context(driving(drivers[device().architecture or AMPERE]))
    stack.enter_context(caching_by_file())

    loaded: WeakSet[Any] = WeakSet()
    around(stack, CompiledKernel, "_init_handles", partial(_load, loaded))
    stack.callback(_unload, loaded)

    around(stack, JITFunction, "run", partial(_run, drivers, WeakSet()))
    for layer in (JITFunction, Heuristics, Autotuner):
        around(stack, layer, "run", run_edited)
    around(stack, GridExecutor, "__call__", _refuse_interpreter)


def _load(loaded: WeakSet[Any], original: Callable[..., None], compiled: Any) -> None:
    """Triton shows a launcher only the source and the metadata, and ours needs the PTX."""
    if compiled.module is None:
        loaded.add(compiled)
        original(compiled)
        compiled.run.compiled = compiled


def _unload(loaded: WeakSet[Any]) -> None:
    """A kernel that the program keeps will be loaded again, by the driver that is active then."""
    for compiled in loaded:
        compiled.module = compiled.function = compiled._run = None


def _run(
    drivers: Mapping[int, Any],
    needy: WeakSet[Any],
    original: Callable[..., Any],
    function: Any,
    /,
    *args: Any,
    **keywords: Any,
) -> Any:
    """`needy` holds the functions that have proved to need e4m3."""
    from triton.compiler import CompilationError

    architecture = device().architecture or default_architecture(function, args, keywords)
    if architecture != AMPERE or function.fn not in needy:
        try:
            with targeting(drivers[architecture]):
                return original(function, *args, **keywords)
        except CompilationError as error:
            if architecture != AMPERE or not wants_e4m3(error):
                raise
        needy.add(function.fn)
    with targeting(drivers[FOR_E4M3]):
        return original(function, *args, **keywords)


def _refuse_interpreter(original: Callable[..., Any], executor: Any, /, *args: Any, **keywords: Any) -> None:
    device().refuse(
        f"{executor.fn.__name__}, which TRITON_INTERPRET=1 gave to Triton's interpreter",
        "Unset that variable before Triton is imported: kbench needs no GPU either.",
    )
