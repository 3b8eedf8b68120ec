"""Correct Triton kernels: each must match NumPy, and none may raise a finding."""

import numpy as np
import pytest

import kbench as kb
from tests.emulator.libraries.cases import Case, causal_attention, check, like, normal, softmax

triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@triton.jit
def row_softmax(x, out, cols, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * cols + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < cols
    row = tl.load(x + offsets, mask=inside, other=-float("inf"))
    e = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, e / tl.sum(e, 0), mask=inside)


@pytest.mark.parametrize("cols", [1001, 512])
def test_softmax(rng, backend, cols):
    x, exact = normal(rng, 3, cols)
    case = Case((x, like(x), cols), (softmax(exact),), {"grid": 3})
    check(kb.from_triton(row_softmax, defines={"BLOCK": 1024}), case, backend=backend)


@triton.jit
def matmul(a, b, c, m, n, k, BLOCK: tl.constexpr, PRECISION: tl.constexpr = "tf32"):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0)
        right = tl.load(b + inner[:, None] * n + cols, mask=(cols < n) & (inner[:, None] < k), other=0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + rows * n + cols, total, mask=(rows < m) & (cols < n))


@pytest.mark.parametrize(("dtype", "n", "k"), [(np.float16, 48, 144), (np.float32, 37, 70)])
def test_matmul(rng, backend, dtype, n, k):
    # Values that float16 holds are exact in tf32 too.
    (_, a), (_, b) = normal(rng, 40, k, dtype=np.float16), normal(rng, k, n, dtype=np.float16)
    arguments = (a.astype(dtype), b.astype(dtype), kb.out((40, n), np.float32), 40, n, k)
    check(
        kb.from_triton(matmul, defines={"BLOCK": 32}),
        Case(arguments, (a @ b,), {"grid": (2, 2)}),
        backend=backend,
    )


@triton.jit
def attention(q, k, v, out, scale, D: tl.constexpr, BLOCK: tl.constexpr):
    rows, dims = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, D)
    query = tl.load(q + rows[:, None] * D + dims[None, :])
    top = tl.full((BLOCK,), -float("inf"), tl.float32)
    weight = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        offsets = cols[:, None] * D + dims[None, :]
        scores = tl.dot(query, tl.trans(tl.load(k + offsets))) * scale
        scores = tl.where(cols[None, :] <= rows[:, None], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        weight = weight * fade + tl.sum(p, 1)
        total = total * fade[:, None] + tl.dot(p.to(tl.float16), tl.load(v + offsets))
        top = new_top
    tl.store(out + rows[:, None] * D + dims[None, :], total / weight[:, None])


def test_flash_attention(rng, backend):
    qkv, exact = normal(rng, 3, 96, 16, dtype=np.float16)
    case = Case((*qkv, like(qkv[0]), 0.25), (causal_attention(*exact, 0.25),), {"grid": 3}, tolerance=2**-10)
    check(kb.from_triton(attention, defines={"D": 16, "BLOCK": 32, "num_warps": 2}), case, backend=backend)


@triton.jit
def row_statistics(x, running, best, total, cols, BLOCK: tl.constexpr):
    row, offsets = tl.program_id(0), tl.arange(0, BLOCK)
    inside = offsets < cols
    values = tl.load(x + row * cols + offsets, mask=inside)
    tl.store(running + row * cols + offsets, tl.cumsum(values, 0), mask=inside)
    tl.store(best + row, tl.argmax(tl.where(inside, values, -float("inf")), 0))
    tl.atomic_add(total + offsets, values, mask=inside)


def test_scan_argmax_and_atomics(rng, backend):
    x, exact = normal(rng, 4, 50)
    arguments = (x, like(x), kb.out(4, np.int32), kb.inout(np.zeros(50, np.float32)), 50)
    case = Case(arguments, (exact.cumsum(1), x.argmax(1), exact.sum(0)), {"grid": 4})
    check(kb.from_triton(row_statistics, defines={"BLOCK": 64}), case, backend=backend)
