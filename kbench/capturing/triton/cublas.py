"""Stands in for Triton's binding of cuBLASLt, which its tutorials and tests compare their kernels with."""

from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from kbench.capturing.device import device


def stand_in_for_cublas(stack: ExitStack) -> None:
    from triton._C.libtriton import nvidia

    stack.enter_context(patch.object(nvidia.cublas, "CublasLt", _CublasLt))


class _CublasLt:
    """PyTorch computes the products, in float32. The second operand comes transposed."""

    def __init__(self, workspace: Any) -> None:
        pass

    def matmul(self, a: Any, b: Any, result: Any) -> None:
        result.copy_(a.float() @ b.float().T)

    def gemm(self, a: Any, b: Any, c: Any, result: Any, alpha: float, beta: float) -> None:
        product = alpha * (a.float() @ b.float().T)
        result.copy_(product + beta * c.float() if beta else product)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        device().refuse(f"Triton's CublasLt.{name}", "Compute it with PyTorch.")
