"""A Triton kernel whose load lacks its mask."""

import numpy as np
import triton
import triton.language as tl

import kbench as kb


@triton.jit
def double(x, y, blocks, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets), mask=offsets < blocks)


x = np.arange(48, dtype="float32")
kernel = kb.from_triton(double, defines={"BLOCK": 32, "num_warps": 1})
run = kb.run(
    kernel,
    *(x, kb.out(48, x.dtype), 48),
    grid=lambda meta: (triton.cdiv(48, meta["BLOCK"]),),
    reference=lambda x, n: 2 * x,
)
assert [(finding.kind, finding.line) for finding in run.findings] == [("out-of-bounds", 13)]
assert ".target sm_80" in run.kernel.stages[-1].text
kb.rerun(run, attrs={"BLOCK": 16}).assert_ok()
