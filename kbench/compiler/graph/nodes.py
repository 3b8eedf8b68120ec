"""A graph of operations on whole arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kbench.compiler.attributes import Options
from kbench.compiler.dtypes import DType
from kbench.core.findings import Hint, Origin

LEAVES = ("input", "scalar", "constant", "table", "iota")
VIEWS = ("reshape", "transpose", "broadcast", "slice")
PRODUCTS = ("matmul", "scores", "attention")
REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin", *PRODUCTS)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """An array. Nodes are equal only to themselves.

    | `op` | Operands | `detail` |
    |---|---|---|
    | `input`, `scalar` | | the argument's position |
    | `constant` | | the Python number that every element holds |
    | `table` | | a NumPy array |
    | `iota` | | none: 0, 1, 2, ... |
    | a ufunc's name, `where`, `cast`, `copy` | of one type, broadcast as in NumPy | |
    | `reshape`, `broadcast` | one | none: the shape says it all |
    | `transpose` | one | the order of the axes |
    | `slice` | one | `(start, step)` for each axis |
    | `place` | an array, and what replaces a slice of it | as for `slice` |
    | `gather` | an array, and index arrays of one shape for its first axes | |
    | `scatter_add` | values, and index arrays as for `gather`; adds into zeros | |
    | `sum`, `prod`, `max`, `min`, `argmax`, `argmin` | one | the axes, which stay with one element |
    | `matmul` | two, with equally many axes and at least two | for the tensor cores, their operands' type |
    | `scores` | as for `matmul`, which it is, within one `attention` | likewise |
    | `attention` | `s` and `v`, for `softmax(s) @ v` | likewise |
    """

    op: str
    dtype: DType
    shape: tuple[int, ...]
    args: tuple["Node", ...] = field(default=(), repr=False)
    detail: Any = None
    name: str | None = field(default=None, kw_only=True)
    """The user's variable that held it."""
    origin: Origin = field(kw_only=True)
    launch: int | None = field(default=None, kw_only=True)
    """After fusion, the launch that stores it, if any does."""
    reloaded: bool = field(default=False, kw_only=True)
    """Whether its consumers load it from memory instead of recomputing it. Fusion sets it for most."""

    @property
    def on_tensor_cores(self) -> bool:
        return self.op in PRODUCTS and self.detail is not None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def derive(self, op: str, *args: "Node", dtype: DType | None = None, detail: Any = None) -> "Node":
        """A node with this one's shape and line."""
        return Node(op, self.dtype if dtype is None else dtype, self.shape, args, detail, origin=self.origin)

    def cast(self, dtype: DType) -> "Node":
        return self if self.dtype == dtype else self.derive("cast", self, dtype=dtype)

    def viewed(self) -> "Node":
        """The array of which this is a view, or else itself."""
        node = self
        while node.op in VIEWS:
            node = node.args[0]
        return node


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    options: Options
    hints: tuple[Hint, ...] = ()

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The inputs and every node that the outputs depend on, in topological order."""
        ordered = dict.fromkeys(self.inputs)
        pending = list(reversed(self.outputs))
        while pending:
            missing = [arg for arg in pending[-1].args if arg not in ordered]
            if missing:
                pending += reversed(missing)
            else:
                ordered[pending.pop()] = None
        return tuple(ordered)

    def rewritten(self, rule: Callable[[Node], Node]) -> "Graph":
        """Replace each node except the inputs with `rule(node)`, working from operands to results."""
        new = {node: node for node in self.inputs}
        for node in self.nodes[len(self.inputs) :]:
            new[node] = rule(replace(node, args=tuple(new[arg] for arg in node.args)))
        return replace(self, outputs=tuple(new[node] for node in self.outputs))

    def __getstate__(self) -> dict[str, Any]:
        # With the operands first, pickle does not recurse down a long chain.
        return {"nodes": self.nodes, **self.__dict__}


def window(detail: tuple[tuple[int, int], ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The slices that a `slice` or a `place` stands for."""
    ends = [start + step * extent for (start, step), extent in zip(detail, shape, strict=True)]
    return tuple(
        slice(start, end if end >= 0 else None, step) for (start, step), end in zip(detail, ends, strict=True)
    )
