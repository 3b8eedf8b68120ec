"""Arguments, launches and references of the four kernels. Each takes (*inputs, out, *scalars)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

NAMES = ("saxpy", "softmax", "matmul", "transpose")


@dataclass
class Workload:
    name: str
    inputs: list[Any]
    shape: tuple[int, ...]
    scalars: list[Any]
    grid: tuple[int, ...]
    block: tuple[int, ...]
    reference: Callable[..., Any] | None

    def blank(self) -> Any:
        return np.full(self.shape, np.nan, np.float32)

    def matches(self, output: Any) -> bool:
        assert self.reference
        expected = self.reference(*(array.astype(np.float64) for array in self.inputs), *self.scalars)
        return bool(np.allclose(output, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).max()))


def softmax(x: Any, cols: int) -> Any:
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def workload(name: str, scale: int = 1) -> Workload:
    """`scale` multiplies the number of blocks, each with the same work."""
    generator = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return generator.standard_normal(shape, dtype=np.float32)

    if name == "saxpy":
        n = 2**20 * scale
        return Workload(
            name, [normal(n), normal(n)], (n,), [2.5, n], (n // 256,), (256,), lambda x, y, a, n: a * x + y
        )
    if name == "softmax":
        rows = 256 * scale
        return Workload(name, [normal(rows, 1024)], (rows, 1024), [1024], (rows,), (256,), softmax)
    if name == "matmul":
        m = 256 * scale
        inputs = [normal(m, 256), normal(256, 256)]
        return Workload(name, inputs, (m, 256), [256, 256], (16, m // 16), (16, 16), lambda a, b, n, k: a @ b)
    rows = 1024 * scale
    return Workload(
        name,
        [normal(rows, 1024)],
        (1024, rows),
        [rows, 1024],
        (32, rows // 32),
        (32, 8),
        lambda x, rows, cols: x.T,
    )
