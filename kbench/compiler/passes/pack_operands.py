import math
from dataclasses import replace
from functools import cache

import numpy as np

from kbench.compiler.cores.operands import inner_axis, window_of
from kbench.compiler.dtypes import DType
from kbench.compiler.graph.nodes import VIEWS, Graph, Node
from kbench.compiler.ir.expressions import Expr, Var, cast
from kbench.compiler.ir.indices import Bounds, simplified
from kbench.compiler.lowering.buffers import Buffers
from kbench.compiler.lowering.elements import Elements, Index, Memory
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.core.arithmetic import ceil_div

MAX_USES = 256
"""If an element takes part in more multiplications than this, several blocks would each compute it."""
MAX_STEPS = 16
"""An operand that takes more operations than this is stored."""
_LINE_BYTES = 128


def pack_operands(graph: Graph) -> Graph:
    """Store an operand of the tensor cores first, unless it can be copied as it lies or is cheap to compute.

    The stored array has the operands' type, and rows that are padded to whole 16 bytes, or if long, to
    whole lines of the cache.
    """
    packed = cache(_packed)

    def operand(product: Node, side: int) -> Node:
        node, dtype = product.args[side], np.dtype(product.detail)
        if (product.op, side) == ("attention", 0):
            return node
        probe = _Probe(graph, node, dtype, side)
        uses = product.shape[-1 - side] * math.prod(product.shape[:-2]) // math.prod(node.shape[:-2])
        is_fetched_once = uses <= MAX_USES or (product.op, side) == ("scores", 0)
        has_whole_vectors = node.shape[-1 - probe.is_transposed] * dtype.itemsize % ACCESS_BYTES == 0
        if probe.is_copy or (probe.is_cheap and is_fetched_once and has_whole_vectors):
            return node
        if not probe.is_cheap and node.viewed().shape:
            # Queries, keys and values are often parts of one product, which its own launch can store for all.
            whole = _with_source(node, packed(node.viewed(), dtype, False))
            if _Probe(graph, whole, dtype, side).is_copy:
                return whole
        return packed(node, dtype, probe.is_transposed)

    def rule(node: Node) -> Node:
        return replace(node, args=(operand(node, 0), operand(node, 1))) if node.on_tensor_cores else node

    return graph.rewritten(rule) if any(node.on_tensor_cores for node in graph.nodes) else graph


class _Probe(Elements):
    """Works out one element of an operand, to see how it would be fetched."""

    def __init__(self, graph: Graph, node: Node, dtype: DType, side: int) -> None:
        axes = [Var(f"axis.{position}") for position in range(len(node.shape))]
        ranges: dict[Expr, Bounds] = {var: (0, n - 1) for var, n in zip(axes, node.shape, strict=True)}
        stored = {each for each in replace(graph, outputs=(node,)).nodes if each.reloaded}
        super().__init__(Memory(set(stored), Buffers(graph).__getitem__), ranges)
        element = self.element(node, axes, node.origin)
        self.is_cheap = len(self.definitions) <= MAX_STEPS and self.memory.stored == stored
        value = simplified(cast(self.spelled_out(element) if self.is_cheap else element, dtype), ranges)
        summed, other = axes[-1 - side], axes[side - 2]
        inner = inner_axis(value, summed, other)
        self.is_transposed = inner != axes[-1]
        self.is_copy = window_of(value, other if inner == summed else summed, inner, ranges) is not None

    def reduction(self, node: Node, index: Index) -> None:
        return None


def _packed(node: Node, dtype: DType, is_transposed: bool) -> Node:
    if is_transposed:
        return _swapped(_packed(_swapped(node), dtype, is_transposed=False))
    is_long = node.shape[-1] * dtype.itemsize > 4 * _LINE_BYTES
    vector, whole = (_LINE_BYTES if is_long else ACCESS_BYTES) // dtype.itemsize, ((0, 1),) * len(node.shape)
    shape = (*node.shape[:-1], ceil_div(node.shape[-1], vector) * vector)
    padded = node
    if node.shape[-1] * dtype.itemsize % ACCESS_BYTES == 0:
        shape = node.shape  # Padding would keep the launch that computes it from storing it too.
    else:
        zeros = Node("constant", node.dtype, shape, detail=0.0, origin=node.origin)
        padded = zeros.derive("place", zeros, node, detail=whole)
    source = node.viewed()
    name = source.name or (source.args[0].viewed().name if source.op == "cast" else None) or "operand"
    stored = padded.derive("cast" if dtype != node.dtype else "copy", padded, dtype=dtype)
    wide = replace(stored, name=f"{name}_packed", reloaded=True).cast(node.dtype)
    return wide if shape == node.shape else node.derive("slice", wide, detail=whole)


def _with_source(view: Node, source: Node) -> Node:
    return replace(view, args=(_with_source(view.args[0], source),)) if view.op in VIEWS else source


def _swapped(node: Node) -> Node:
    rank = len(node.shape)
    order = (*range(rank - 2), rank - 1, rank - 2)
    return replace(node.derive("transpose", node, detail=order), shape=tuple(node.shape[at] for at in order))
