"""Reductions and matrix products."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kbench.compiler.dtypes import BOOL, INT32, INT64, DType
from kbench.compiler.graph.nodes import Node
from kbench.compiler.tracing.elementwise import cast, constant
from kbench.compiler.tracing.indexing import reshape
from kbench.compiler.tracing.recorder import record


def reduced_axes(shape: tuple[int, ...], axis: Any) -> tuple[int, ...]:
    return tuple(range(len(shape)) if axis is None else sorted(normalize_axis_tuple(axis, len(shape))))


def reduce(op: str, node: Node, axis: Any, keepdims: bool, dtype: DType | None = None) -> Node:
    axes = reduced_axes(node.shape, axis)
    kept = tuple(1 if position in axes else extent for position, extent in enumerate(node.shape))
    empty = any(node.shape[position] == 0 for position in axes)
    if op in ("any", "all"):
        identity, op, node = op == "all", "max" if op == "any" else "min", cast(node, BOOL)
    elif op in ("sum", "prod"):
        identity = op == "prod"
        node = cast(node, np.sum(np.zeros(1, node.dtype), dtype=dtype).dtype)
        if node.dtype == BOOL:
            op = "max" if op == "sum" else "min"
    elif empty:
        raise ValueError(f"{op} of an empty array has no value")
    result_type = INT64 if op.startswith("arg") else node.dtype
    if empty:
        result = constant(identity, result_type, kept)
    elif kept == node.shape:
        result = constant(0, INT64, kept) if op.startswith("arg") else node
    else:
        result = record(op, result_type, kept, node, detail=axes)
    return (
        result
        if keepdims
        else reshape(result, [n for position, n in enumerate(kept) if position not in axes])
    )


def matmul(a: Node, b: Node) -> Node:
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"cannot multiply matrices of the shapes {a.shape} and {b.shape}")
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    left = a.shape if len(a.shape) > 1 else (1, *a.shape)
    right = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    if not a.shape[-1]:
        return constant(0, dtype, shape)
    working = INT32 if dtype == BOOL else dtype
    rank = len(batch) + 2
    args = [reshape(cast(n, working), (1,) * (rank - len(s)) + s) for n, s in ((a, left), (b, right))]
    op = "matmul" if a.shape[-1] > 1 else "multiply"
    return reshape(cast(record(op, working, (*batch, left[-2], right[-1]), *args), dtype), shape)
