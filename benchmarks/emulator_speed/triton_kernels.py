"""The same four kernels as kernels.cu, tile by tile."""

import triton
import triton.language as tl


@triton.jit
def saxpy(x, y, out, a, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    live = i < n
    tl.store(out + i, a * tl.load(x + i, live) + tl.load(y + i, live), live)


@triton.jit
def softmax(x, out, cols: tl.constexpr):
    i = tl.program_id(0) * cols + tl.arange(0, cols)
    row = tl.load(x + i)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(out + i, e / tl.sum(e, 0))


@triton.jit
def matmul(a, b, out, n: tl.constexpr, k: tl.constexpr):
    t = tl.arange(0, 16)
    col, row = tl.program_id(0) * 16 + t, tl.program_id(1) * 16 + t
    acc = tl.zeros((16, 16), tl.float32)
    for k0 in range(0, k, 16):
        ta = tl.load(a + row[:, None] * k + (k0 + t)[None, :])
        tb = tl.load(b + (k0 + t)[:, None] * n + col[None, :])
        acc += tl.dot(ta, tb, input_precision="ieee")
    tl.store(out + row[:, None] * n + col[None, :], acc)


@triton.jit
def transpose(x, out, rows, cols):
    t = tl.arange(0, 32)
    c, r = tl.program_id(0) * 32 + t, tl.program_id(1) * 32 + t
    tile = tl.load(x + r[:, None] * cols + c[None, :])
    tl.store(out + c[:, None] * rows + r[None, :], tl.trans(tile))
