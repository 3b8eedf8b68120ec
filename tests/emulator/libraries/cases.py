"""For each kernel in kernels/, a function of the same name that gives its launch and its float64 results."""

import math
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

import kbench as kb


class Case(NamedTuple):
    arguments: tuple
    expected: tuple
    launch: dict
    name: str | None = None
    tolerance: float = 1e-5
    """As a share of the largest expected value."""


CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def normal(rng, *shape, dtype=np.float32):
    """Values that `dtype` holds exactly, and the same in float64."""
    values = rng.standard_normal(shape).astype(dtype)
    return values, values.astype(np.float64)


def like(array):
    return kb.out(array.shape, array.dtype)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def causal_attention(q, k, v, scale):
    return softmax(np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT * scale, -np.inf)) @ v


@case
def flash_attention(rng):
    qkv, exact = normal(rng, 3, 2, 75, 8)
    launch = {"grid": (3, 2), "block": 32, "shared": 2 * 48 * 8 * 4}
    return Case(
        (*qkv, like(qkv[0]), 75, 0.25), (causal_attention(*exact, 0.25),), launch, "flash_attention<8, 48>"
    )


@case
def cub_block_scan(rng):
    x = rng.integers(-99, 99, (2, 1000), np.int32)
    return Case((x, like(x), 1000), (x.cumsum(1),), {"grid": 2, "block": 128}, tolerance=0)


@case
def cub_block_reduce(rng):
    x, exact = normal(rng, 3, 201)
    arguments = (x, kb.out(3, np.float32), kb.out(3, np.int32), 201)
    return Case(arguments, (exact.sum(1), x.argmax(1)), {"grid": 3, "block": 256})


@case
def cub_warp(rng):
    x = rng.integers(-99, 99, (8, 8), np.int32)
    expected = (x.cumsum(1) - x, x.reshape(2, 32)[:, :12].sum(1))
    return Case((x, like(x), kb.out(2, np.int32)), expected, {"grid": 1, "block": 64}, tolerance=0)


@case
def cub_radix_sort(rng):
    x, _ = normal(rng, 2, 256)
    expected = (np.sort(x), np.argsort(x, stable=True))
    return Case((x, like(x), kb.out(x.shape, np.int32)), expected, {"grid": 2, "block": 64}, tolerance=0)


@case
def split_k(rng):
    (a, exact_a), (b, exact_b) = normal(rng, 20, 100), normal(rng, 100, 27)
    arguments = (a, b, kb.inout(np.zeros((20, 27), np.float32)), 20, 27, 100)
    return Case(arguments, (exact_a @ exact_b,), {"grid": (2, 2, 3), "block": (16, 16)})


@case
def serial_split_k(rng):
    (a, exact_a), (x, exact_x) = normal(rng, 64, 50), normal(rng, 50)
    return Case((a, x, kb.out(64, np.float32), 50), (exact_a @ exact_x,), {"grid": 4, "block": 64})


@case
def last_block(rng):
    x = rng.random(5000, np.float32)
    expected = x.sum(dtype=np.float64, keepdims=True)
    return Case((x, kb.out(1, np.float32), x.size), (expected,), {"grid": 7, "block": 128})


@case
def look_back(rng):
    x = rng.integers(-99, 99, 1000, np.int32)
    return Case((x, like(x), x.size), (x.cumsum(),), {"grid": 16, "block": 64}, tolerance=0)


@case
def group_tiles(rng):
    x, exact = normal(rng, 7, 50)
    arguments = (x, like(x), kb.inout(np.zeros(1, np.int32)), 7, 50)
    return Case(arguments, (softmax(exact), np.array([(x > 0).sum()])), {"grid": 2, "block": 64})


@case
def group_scan(rng):
    x = rng.integers(-99, 99, (4, 64), np.int32)
    return Case((x, like(x)), (x.cumsum(1),), {"grid": 2, "block": 128}, tolerance=0)


@case
def wmma_gemm(rng):
    (a, exact_a), (b, exact_b) = normal(rng, 32, 64, dtype=np.float16), normal(rng, 48, 64, dtype=np.float16)
    arguments = (a, b, kb.out((32, 48), np.float32), 48, 64)
    return Case(arguments, (np.maximum(exact_a @ exact_b.T, 0),), {"grid": 3, "block": (32, 2)})


@case
def mma_pipeline(rng):
    (a, exact_a), (b, exact_b) = normal(rng, 41, 80, dtype=bfloat16), normal(rng, 80, 32, dtype=bfloat16)
    arguments = (a, b, kb.out((41, 32), np.float32), 41, 32, 80)
    return Case(arguments, (exact_a @ exact_b,), {"grid": (2, 2), "block": 64})


@case
def named_barriers(rng):
    x, exact = normal(rng, 7, 32)
    return Case((x, like(x), 7), (2 * exact[:, ::-1],), {"grid": 1, "block": 64}, tolerance=0)


@case
def tensor_structs(rng):
    (a, exact_a), (b, exact_b) = normal(rng, 301), normal(rng, 301, 4)
    out = {"data": like(a), "size": (301,), "stride": (1,)}
    arguments = ((a, (301,), (1,)), (b.T, (4, 301), (1, 4)), out)
    return Case(arguments, ((exact_a + exact_b.T).sum(0),), {"grid": 2, "block": 64})


@case
def fp8_quantize(rng):
    x, exact = normal(rng, 3, 128, dtype=bfloat16)
    scale = 2.0 ** (8 - np.frexp(np.abs(exact).max(1, keepdims=True))[1])
    quantized = (exact * scale).astype(float8_e4m3fn).astype(np.float64)
    arguments = (x, kb.out(x.shape, float8_e4m3fn), kb.out(x.shape, np.float32))
    return Case(arguments, (quantized, quantized / scale), {"grid": 3, "block": 32}, tolerance=0)


@case
def elementwise_lambdas(rng):
    x, exact = normal(rng, 203)
    gelu = exact * (1 + np.vectorize(math.erf)(2 * exact / math.sqrt(2)))
    return Case((x, like(x), x.size, 2.0, 1, True), (np.logaddexp(0, gelu),), {"grid": 2, "block": 32})


@case
def welford_layernorm(rng):
    (x, exact), (gain, exact_gain) = normal(rng, 4, 200, dtype=np.float16), normal(rng, 200, dtype=np.float16)
    expected = (
        (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5) * exact_gain
    )
    return Case((x, gain, like(x), 200), (expected,), {"grid": 2, "block": (32, 2)}, tolerance=2**-10)


@case
def histogram(rng):
    x = rng.binomial(255, 0.3, 1003).astype(np.uint8)
    arguments = (x, kb.inout(np.zeros(256, np.uint32)), x.size)
    return Case(arguments, (np.bincount(x, minlength=256),), {"grid": 3, "block": 96}, tolerance=0)


@case
def bitonic_sort(rng):
    x = rng.standard_normal((2, 128))
    return Case((kb.inout(x),), (np.sort(x),), {"grid": 2, "block": 128}, tolerance=0)


@case
def constant_stencil(rng):
    x, exact = normal(rng, 13, 21)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(exact, 1, "edge"), (3, 3))
    expected = (windows * [[1, 2, 1], [2, 4, 2], [0, -1, 3]]).sum((2, 3))
    return Case((x, like(x), (21, 13)), (expected,), {"grid": (2, 2), "block": (16, 8)})


@case
def scatter_locks(rng):
    (x, exact), bins = normal(rng, 128), rng.integers(0, 8, 128, np.int32)
    arguments = (x, bins, kb.inout(np.full(8, -np.inf, np.float32)), kb.inout(np.zeros(8)))
    tops = np.array([exact[bins == bin].max() for bin in range(8)])
    return Case(arguments, (tops, np.bincount(bins, exact)), {"grid": 2, "block": 64})


@case
def pipeline_barrier(rng):
    x, exact = normal(rng, 3, 64)
    return Case((x, like(x), 3), (exact[:, ::-1],), {"grid": 1, "block": 64}, tolerance=0)


def check(kernel, case, **settings):
    run = kb.run(kernel, *case.arguments, **case.launch, **settings)
    assert run.ok, str(run)
    for output, expected in zip(run.outputs, case.expected, strict=True):
        allowed = case.tolerance * np.abs(expected).max()
        np.testing.assert_allclose(output.astype(np.float64), expected, rtol=0, atol=allowed)
