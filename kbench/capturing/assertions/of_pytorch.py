"""Sees PyTorch's comparisons fail."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch.testing._comparison import ErrorMeta, TensorLikePair
from torch.utils._python_dispatch import _disable_current_modes

from kbench.backends.binding.snapshot import to_numpy
from kbench.capturing.assertions.failures import Failure, Operand, examine
from kbench.capturing.device import device
from kbench.capturing.host_lines import is_library
from kbench.capturing.pytorch.tensors import tensor_of


def enter(stack: ExitStack, owns_process: bool) -> None:
    # `assert_close` makes a pair of each two tensors within its arguments, with their tolerances worked out.
    # Hooking the pair also serves those who imported `assert_close` before the capture began.
    stack.enter_context(patch.object(TensorLikePair, "compare", _watched_pair(TensorLikePair.compare)))
    for owner in (torch, torch.Tensor):
        stack.enter_context(patch.object(owner, "allclose", _watched_allclose(owner.allclose)))


def _watched_pair(original: Callable[[Any], None]) -> Callable[[Any], None]:
    def compare(pair: Any) -> None:
        try:
            with patch.object(device(), "is_comparing", True):
                original(pair)
        except ErrorMeta:
            _examine("torch.testing.assert_close", pair.actual, pair.expected, pair.rtol, pair.atol, True)
            raise

    return compare


def _watched_allclose(original: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(original)
    def allclose(
        input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
    ) -> bool:
        are_close = original(input, other, rtol, atol, equal_nan)
        # PyTorch asks for reasons of its own, as `opcheck` does to learn whether an op changed its argument.
        if not are_close and not is_library(sys._getframe(1)):
            _examine("torch.allclose", input, other, rtol, atol, False)
        return are_close

    return allclose


def _examine(name: str, one: Any, other: Any, rtol: float, atol: float, raises: bool) -> None:
    if any(each.layout != torch.strided or each.is_meta or each.is_quantized for each in (one, other)):
        return
    with _disable_current_modes():
        first, second = (Operand(to_numpy(each), tensor_of(each)) for each in (one, other))
    examine(Failure(name, (first, second), rtol, atol, raises))
