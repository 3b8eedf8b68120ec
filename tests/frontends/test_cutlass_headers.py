"""CUTLASS counts as a library, apart from the headers in which it composes a kernel."""

import numpy as np
import pytest

import kbench as kb
from kbench.capturing.native.building import unit_of

SOURCE = """#include "cutlass/gemm/kernel/fill.hpp"
__global__ void own(float* y) { put(y, 40); }
__global__ void composed(float* y) { fill(y); }
"""


@pytest.fixture
def include(tmp_path):
    headers = {
        "cute/put.hpp": "__device__ void put(float* y, int i) { y[i] = 1; }",
        "cutlass/gemm/kernel/fill.hpp": '#include "cute/put.hpp"\n'
        "__device__ void fill(float* y) { put(y, 40); }",
    }
    for name, text in headers.items():
        (tmp_path / "include" / name).parent.mkdir(parents=True)
        (tmp_path / "include" / name).write_text(text)
    return f"-I{tmp_path / 'include'}"


@pytest.mark.parametrize(
    ("name", "file"), [("own", "kernel.cu"), ("composed", "cutlass/gemm/kernel/fill.hpp")]
)
def test_a_fault_is_named_above_the_building_blocks(include, name, file):
    kernel = kb.from_cuda(SOURCE, name, options=[include])
    (finding,) = kb.run(kernel, kb.inout(np.zeros(8, np.float32)), grid=1, block=1).findings
    assert (finding.file, finding.line) == (file, 2)


def test_a_program_with_it_is_optimised_unless_asked_otherwise(include, tmp_path):
    (path := tmp_path / "main.cu").write_text(SOURCE)
    assert unit_of(path, [include], b"").is_optimized
    assert not unit_of(path, [include, "-G"], b"").is_optimized
