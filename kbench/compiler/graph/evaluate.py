"""Evaluates a graph in NumPy, which defines what it means."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kbench.compiler.dtypes import FLOAT64, FLOATS
from kbench.compiler.graph.nodes import Graph, Node, window


def evaluate(
    graph: Graph, arguments: Sequence[Any], change: Callable[[Node, Any], Any] = lambda _, value: value
) -> tuple[Any, ...]:
    """The graph's outputs. Floats are computed in float64, and rounded only by casts and at the end.

    Each node's value goes through `change`.
    """
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            value = (
                arguments[node.detail]
                if node in graph.inputs
                else change(node, _apply(node, [values[a] for a in node.args]))
            )
            precise = FLOAT64 if node.dtype in FLOATS else node.dtype
            values[node] = np.broadcast_to(np.asarray(value).astype(precise, copy=False), node.shape)
        return tuple(values[node].astype(node.dtype) for node in graph.outputs)


def _apply(node: Node, args: list[Any]) -> Any:
    match node.op:
        case "constant" | "table":
            return node.detail
        case "iota":
            return np.arange(node.size)
        case "cast":
            return args[0].astype(node.dtype)
        case "broadcast" | "copy":
            return args[0]
        case "reshape":
            return args[0].reshape(node.shape)
        case "transpose":
            return args[0].transpose(node.detail)
        case "slice":
            return args[0][window(node.detail, node.shape)]
        case "place":
            result = args[0].copy()
            result[window(node.detail, args[1].shape)] = args[1]
            return result
        case "gather":
            return args[0][tuple(args[1:])]
        case "scatter_add":
            result = np.zeros(node.shape, args[0].dtype)
            np.add.at(result, tuple(args[1:]), args[0])
            return result
        case "sum" | "prod" | "max" | "min":
            return getattr(np, node.op)(args[0], node.detail, keepdims=True)
        case "argmax" | "argmin":
            return getattr(np, node.op)(
                args[0], node.detail[0] if len(node.detail) == 1 else None, keepdims=True
            )
        case "scores":
            return args[0] @ args[1]
        case "attention":
            weights = np.exp(args[0] - args[0].max(-1, keepdims=True))
            return weights / weights.sum(-1, keepdims=True) @ args[1]
        case "erf" | "erfc":
            return np.vectorize(getattr(math, node.op), [FLOAT64])(args[0])
    return getattr(np, node.op)(*args)
