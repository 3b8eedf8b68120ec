"""kbench finds out why a GPU kernel gives wrong numbers.

The names in `__all__` are the whole public interface. Every module below this one is private.
"""

from importlib import import_module
from typing import Any

# Imported on first use, so that `import kbench` loads no compiler, widget or driver.
_HOMES = {
    "CompileError": "core.errors",
    "Error": "core.errors",
    "Finding": "core.findings",
    "Kernel": "core.kernel",
    "PIPELINE": "compiler.pipeline",
    "Run": "core.run",
    "ScheduleError": "core.errors",
    "UnsupportedError": "core.errors",
    "Workbench": "ui.workbench",
    "build": "compiler.builder",
    "from_cuda": "loaders.cuda",
    "from_cupy": "loaders.cupy",
    "from_ptx": "loaders.ptx",
    "from_triton": "loaders.triton",
    "inout": "core.arguments",
    "out": "core.arguments",
    "report": "ui.report",
    "rerun": "diagnosis.running",
    "run": "diagnosis.running",
    "bisect": "diagnosis.bisect",
    "explain": "diagnosis.explain",
    "trace": "diagnosis.trace",
    "accesses": "diagnosis.accesses",
    "efficiency": "diagnosis.efficiency",
    "probe": "diagnosis.probe",
    "sweep": "diagnosis.sweep",
    "compare": "diagnosis.compare",
    "from_opencl": "loaders.opencl",
    "kernel": "compiler.loops.decorator",
    "ndrange": "compiler.loops.ranges",
    "grouped": "compiler.loops.ranges",
    "grad": "compiler.gradients.grad",
    "save": "ui.saving",
    "local": "core.arguments",
    "load": "ui.saving",
    "writers": "diagnosis.writers",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kbench' has no attribute {name!r}")
    return getattr(import_module(f"kbench.{_HOMES[name]}"), name)
