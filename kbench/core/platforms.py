"""Kernels are compiled and run on Linux alone. Any other system opens saved runs and writes their reports.

NVIDIA's compiler does not exist for macOS. The emulator needs Linux's sparse mappings, and to judge rounding
a `long double` that is wider than a `double`, which Windows and Apple's processors lack.

So whatever leads to a compiler, to native code or to a driver calls `require_linux` first, and no module
that showing a run imports may need Linux or a `cuda` package at its top level.
"""

import sys
from importlib import import_module
from typing import Any

from kbench.core.errors import UnsupportedError

_SYSTEM = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
IS_LINUX, IS_WINDOWS = _SYSTEM == "Linux", _SYSTEM == "Windows"


def require_linux() -> None:
    if not IS_LINUX:
        subsystem = "install kbench in WSL (`wsl --install`), or " if IS_WINDOWS else ""
        raise UnsupportedError(
            f"On {_SYSTEM}, kbench only opens saved runs and writes their reports. To compile, run or replay "
            f"a kernel it needs Linux: {subsystem}use its container (`docker build -t kbench .` in a "
            "checkout). docs/start/installing.md has the steps."
        )


def cuda_module(name: str) -> Any:
    """One of NVIDIA's, such as `cuda.pathfinder`. They are installed with kbench only on Linux."""
    require_linux()
    try:
        return import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"The CUDA compiler cannot be loaded ({error}). Install it with `pip install cuda-bindings "
            "cuda-pathfinder 'cuda-toolkit[nvrtc,nvjitlink,cccl,cudart,crt]'`, or use kbench's container."
        ) from error
