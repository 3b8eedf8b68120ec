"""The rows of gpu_speed.py that run on the tensor cores, in the groups whose ratios are averaged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

f16, bf16 = torch.float16, torch.bfloat16


@dataclass
class Product:
    name: str
    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype
    in_torch: Callable[..., Any]

    @property
    def label(self) -> str:
        return f"{self.name} {'f16' if self.dtype == f16 else 'bf16'}"


def spelled(sizes):
    return "x".join(map(str, sizes))


def matmul(*sizes, dtype=f16, transposed=False):
    """`sizes` are the batch, the rows, the columns and the summed extent."""
    *batch, m, n, k = sizes

    def in_torch(a, b):
        return a @ (b.mT if transposed else b)

    # NumPy's product of bfloat16 matrices is float32.
    def function(a, b):
        return in_torch(a, b).astype(a.dtype)

    shapes = [(*batch, m, k), (*batch, n, k) if transposed else (*batch, k, n)]
    return Product(
        f"{'a@b.T' if transposed else 'matmul'} {spelled(sizes)}", function, shapes, dtype, in_torch
    )


def layer(m, n, k):
    def function(x, w, bias):
        y = x @ w.T + bias
        return 0.5 * y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))

    def in_torch(x, w, bias):
        return functional.gelu(functional.linear(x, w, bias), approximate="tanh")

    return Product(f"gelu(x@w.T+b) {spelled((m, n, k))}", function, [(m, k), (n, k), (n,)], f16, in_torch)


def attention(heads, positions, width, is_causal):
    def function(q, k, v):
        s = q @ k.mT * width**-0.5
        if is_causal:
            s = np.where(np.tri(positions, dtype=bool), s, -np.inf)
        e = np.exp(s - s.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True) @ v

    def in_torch(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    name = f"{'causal ' * is_causal}attention {spelled((heads, positions, width))}"
    return Product(name, function, [(1, heads, positions, width)] * 3, f16, in_torch)


GROUPS = {
    "Square products": [matmul(4096, 4096, 4096), matmul(4096, 4096, 4096, dtype=bf16)],
    "Other products": [
        matmul(3001, 2999, 2050),
        matmul(16, 4096, 4096, transposed=True),
        matmul(8192, 64, 4096),
        matmul(256, 256, 32768),
        matmul(5000, 11008, 520, dtype=bf16, transposed=True),
        matmul(64, 512, 512, 512),
    ],
    "With bias and GELU": [layer(4096, 4096, 4096), layer(8192, 3072, 768)],
    "Attention": [
        attention(heads, positions, width, is_causal)
        for is_causal in (False, True)
        for heads, positions in ((64, 2048), (16, 8192))
        for width in (64, 128)
    ],
}
