"""Skips the tests of a backend that is missing here."""

import os
from functools import cache

import pytest

import kbench as kb
from kbench.backends.cuda import CUDA_WORKER
from kbench.backends.opencl import OPENCL_WORKER

WORKERS = {"cuda": CUDA_WORKER, "opencl": OPENCL_WORKER}
BACKENDS = ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
DEVICES = [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("opencl", marks=pytest.mark.opencl)]


@cache
def why_missing(backend):
    try:
        WORKERS[backend].ask("describe", None)
    except kb.Error as error:
        return str(error)
    return None


def require(backend):
    if backend != "emulator" and why_missing(backend):
        is_required = os.environ.get(f"KBENCH_REQUIRE_{backend.upper()}")
        (pytest.fail if is_required else pytest.skip)(why_missing(backend))


def kernel_for(backend, parameters, body, **options):
    """A kernel in the backend's language. `i` is the thread's global index, and the body is on line 3."""
    require(backend)
    if backend == "opencl":
        parameters = ", ".join(f"__global {each}" if "*" in each else each for each in parameters.split(", "))
        return kb.from_opencl(
            f"__kernel void k({parameters}) {{\n  int i = get_global_id(0);\n  {body}\n}}", **options
        )
    index = "blockIdx.x * blockDim.x + threadIdx.x"
    return kb.from_cuda(f"__global__ void k({parameters}) {{\n  int i = {index};\n  {body}\n}}", **options)
