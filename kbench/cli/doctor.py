"""`kbench doctor`. Each check returns what it found, or raises an Error that says what is missing."""

import platform
import textwrap
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

import kbench
from kbench.core.errors import Error
from kbench.core.platforms import IS_LINUX, require_linux

if TYPE_CHECKING:
    from kbench.core.run import Backend

_CUDA = "__global__ void one(float* y) { y[0] = 1; }"
_OPENCL = "__kernel void one(__global float* y) { y[0] = 1; }"


def doctor() -> int:
    """List the compilers and devices, and what is missing."""
    print(
        f"kbench {version('kernel-workbench')}, Python {platform.python_version()}, {platform.platform()}\n"
    )
    checks: dict[str, Callable[[], object]] = {
        "NVRTC": _nvrtc,
        "emulator": lambda: f"the {_try('emulator')} ran a kernel, with llvmlite {version('llvmlite')}",
        "assembler": _assembler,
        "CUDA headers": _headers,
        "nvcc": _nvcc,
        "g++": _host_compiler,
        "GPU": lambda: _try("cuda"),
        "OpenCL": lambda: _try("opencl"),
        "Triton": _triton,
    }
    # Elsewhere, all of those would be missing for one reason.
    checks = (checks if IS_LINUX else {"emulator": require_linux}) | {"JupyterLab": _jupyterlab}
    missing = []
    for name, check in checks.items():
        try:
            state, text = "ok", str(check())
        except (Error, ImportError, OSError) as error:
            state, text = "missing", str(error)
            missing.append(name)
        head = f"{state:8} {name:13} "
        lines = textwrap.wrap(text, 110 - len(head), break_long_words=False, break_on_hyphens=False)
        print(head + f"\n{' ' * len(head)}".join(lines), flush=True)
    if "emulator" in missing:
        print("\nkbench cannot check kernels until the emulator works.")
        return 1
    print("\nkbench can check kernels here." + (" What is missing is optional." if missing else ""))
    return 0


def _try(backend: "Backend") -> str:
    """The name of the device, once it has run a kernel."""
    kernel = kbench.from_opencl(_OPENCL) if backend == "opencl" else kbench.from_cuda(_CUDA)
    run = kbench.run(kernel, kbench.out(1, "float32"), grid=1, block=1, backend=backend)
    if not run.ok or run.outputs[0][0] != 1:
        raise Error(f"{run.device} does not run a trivial kernel correctly: {run}")
    return str(run.device)


def _nvrtc() -> str:
    from kbench.frontends.cuda.nvrtc import nvrtc_version

    return ".".join(map(str, nvrtc_version()))


def _assembler() -> str:
    from kbench.backends.assembler import assembler_version

    return f"nvJitLink {'.'.join(map(str, assembler_version()))}"


def _headers() -> str:
    from kbench.frontends.cuda.headers import toolkit_folders
    from kbench.frontends.cuda.nvrtc import nvrtc_version

    folders = toolkit_folders()
    for header in ("cuda_fp16.h", "cuda/std/limits", "crt/mma.h"):
        if not any(Path(folder, header).exists() for folder in folders):
            # CUDA 12, which PyTorch may have chosen, ships crt/ in the wheel of nvcc.
            extras = "cccl,cudart,crt" if nvrtc_version() >= (13, 0) else "cccl,cudart,nvcc"
            raise Error(f"There is no {header}. pip install 'cuda-toolkit[{extras}]' brings it.")
    return folders[0]


def _nvcc() -> str:
    from kbench.frontends.cuda.nvcc import HOW_TO_GET_NVCC, find_nvcc

    if path := find_nvcc():
        return path
    raise Error(f"Only .cu files with host code and PyTorch extensions need it. {HOW_TO_GET_NVCC}")


def _host_compiler() -> str:
    from kbench.frontends.cuda.nvcc import require_host_compiler

    return require_host_compiler()


def _triton() -> str:
    try:
        return version("triton")
    except PackageNotFoundError:
        raise Error("Only kb.from_triton needs it: pip install triton.") from None


def _jupyterlab() -> str:
    from jupyter_core.paths import jupyter_path

    found = version("jupyterlab")
    if not any(Path(folder, "kbench-jupyterlab").is_dir() for folder in jupyter_path("labextensions")):
        raise Error(f"{found} lacks the viewer for .kbench files. Install kbench again, in its environment.")
    return f"{found}, with the viewer for .kbench files"
