"""Runs a kernel body on small arrays. A line that should be blamed carries the comment `// here`."""

import numpy as np

import kbench as kb

X = np.arange(1, 257, dtype=np.float32)


def source(body, before=""):
    return f"""{before}
__global__ void k(const float* x, float* y, int* z) {{
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    {body}
}}"""


def launch(body, before="", *, grid=1, block=64, y=None, **settings):
    """`x` counts from 1 to 256. `y` and `z` start as zeros, unless `y` is given."""
    y = kb.inout(np.zeros(256, np.float32)) if y is None else y
    kernel = kb.from_cuda(source(body, before))
    return kb.run(kernel, X, y, kb.inout(np.zeros(256, np.int32)), grid=grid, block=block, **settings)


def only_finding(run, kind):
    assert [finding.kind for finding in run.findings] == [kind], str(run)
    (finding,) = run.findings
    marked = [number for number, line in enumerate(run.kernel.source.split("\n"), 1) if "// here" in line]
    assert finding.line in marked, str(run)
    return finding


def clean(run):
    run.assert_ok()
    return run.outputs
