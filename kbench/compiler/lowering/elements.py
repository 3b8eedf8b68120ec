"""Works out one element of a graph node as a scalar expression, at any symbolic index."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kbench.compiler.dtypes import INDEX
from kbench.compiler.graph.nodes import LEAVES, REDUCTIONS, VIEWS, Node
from kbench.compiler.ir.expressions import (
    ZERO,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Var,
    all_of,
    call,
    cast,
    flatten,
    substitute,
    unflatten,
    variables,
    where,
)
from kbench.compiler.ir.indices import Ranges, simplified
from kbench.core.findings import Origin

Index: TypeAlias = tuple[Expr, ...]

MAX_RECOMPUTATIONS = 5
"""A value needed at more indices than this (a small stencil) is cheaper to store than to recompute."""
MAX_DEPTH = 120
"""A longer chain of operations is cut in two, before it exhausts Python's stack."""


@dataclass(frozen=True, slots=True)
class Definition:
    value: Expr
    origin: Origin
    name: str
    """The name to use if it needs a variable."""
    named: bool = False
    """The user gave it that name, so it keeps its variable."""


@dataclass(frozen=True, slots=True)
class Memory:
    stored: set[Node]
    """Nodes that an earlier launch leaves in memory. Lowering adds those that it cannot fuse."""
    buffer: Callable[[Node], Buffer]


class Elements(ABC):
    """Each computed value gets a numbered variable in `definitions`, after those that it uses."""

    def __init__(self, memory: Memory, ranges: Ranges) -> None:
        self.memory = memory
        self.ranges = ranges
        self.definitions: dict[Var, Definition] = {}
        self._known: dict[tuple[Node, Index], Expr] = {}
        self._evaluations: Counter[Node] = Counter()
        self._depth = 0

    @abstractmethod
    def reduction(self, node: Node, index: Index) -> Expr | None:
        """The element of a reduction, or None if it cannot be computed here."""

    def element(self, node: Node, index: Sequence[Expr], user: Origin) -> Expr:
        """The element of `node` at `index`, which broadcasts as in NumPy.

        `user` is the source line that reads it.
        """
        while True:
            aligned = zip(index[len(index) - len(node.shape) :], node.shape, strict=True)
            index = tuple(ZERO if extent == 1 else simplified(at, self.ranges) for at, extent in aligned)
            if node.op not in VIEWS or node in self.memory.stored:
                break
            node, index = node.args[0], _through_view(node, index)
        if (node, index) not in self._known:
            self._known[node, index] = self._evaluate(node, index, user)
        return self._known[node, index]

    def compute(self, node: Node, index: Index, user: Origin) -> Expr | None:
        """Like `element`, but even if the node is to be stored."""
        if node.op in VIEWS:
            return self.element(node.args[0], _through_view(node, index), user)
        if node.op in LEAVES:
            return self._leaf(node, index, user)
        if node.op in REDUCTIONS:
            return self.reduction(node, index)
        if node.op == "gather":
            source, *positions = node.args
            value = self.element(
                source, self.gathered(positions, source.shape, index, node.origin), node.origin
            )
        elif node.op == "place":
            value = self._place(node, index)
        else:
            origin = user if _is_conversion(node) else node.origin
            args = [self.element(arg, index, origin) for arg in node.args]
            if node.op == "copy":
                return args[0]
            value = cast(args[0], node.dtype) if node.op == "cast" else Call(node.op, tuple(args), node.dtype)
            if _is_conversion(node):
                return (
                    self.define(value, user, self._label(node.args[0].viewed(), index))
                    if variables(value)
                    else value
                )
        return self.define(value, node.origin, node.name or "t", named=bool(node.name))

    def define(self, value: Expr, origin: Origin, name: str, *, named: bool = False) -> Var:
        var = Var(f"#{len(self.definitions)}", value.dtype)
        self.definitions[var] = Definition(value, origin, name, named)
        return var

    def spelled_out(self, expr: Expr) -> Expr:
        """`expr` with the definitions in place of their variables."""
        known = variables(expr) & self.definitions.keys()
        return substitute(expr, {var: self.spelled_out(self.definitions[var].value) for var in known})

    def gathered(
        self, positions: Sequence[Node], shape: Sequence[int], index: Index, origin: Origin
    ) -> Index:
        """The index into an array of `shape` whose first axes are picked by `positions`."""
        rank = len(positions[0].shape)
        picked = []
        for node, extent in zip(positions, shape, strict=False):
            at = cast(self.element(node, index[:rank], origin), INDEX)
            if isinstance(at, Call) and at.op == "cast":
                at = self.define(at, origin, "position")
            if node.dtype.kind == "i":
                at = simplified(where(call("less", at, 0), at + extent, at), self.ranges)
            if isinstance(at, Call) and at.op == "where":
                at = self.define(at, origin, "at", named=True)
            picked.append(at)
        return (*picked, *index[rank:])

    def _evaluate(self, node: Node, index: Index, user: Origin) -> Expr:
        self._evaluations[node] += 1
        excessive = self._evaluations[node] > MAX_RECOMPUTATIONS or self._depth > MAX_DEPTH
        if node not in self.memory.stored and (not excessive or node.op in LEAVES or _is_conversion(node)):
            self._depth += 1
            value = self.compute(node, index, user)
            self._depth -= 1
            if value is not None:
                return value
        self.memory.stored.add(node)
        return self.define(Load(self.memory.buffer(node), index), user, self._label(node, index))

    def _leaf(self, node: Node, index: Index, user: Origin) -> Expr:
        if node.op == "constant":
            return Const(node.detail, node.dtype)
        if node.op == "iota":
            return cast(index[0], node.dtype)
        load = Load(self.memory.buffer(node), index)
        return load if node.op == "scalar" else self.define(load, user, self._label(node, index))

    def _label(self, node: Node, index: Index) -> str:
        """A name such as `x_ij`."""
        used = dict.fromkeys(
            var.name for at in index for var in sorted(variables(at), key=lambda var: var.name)
        )
        return f"{node.name or 't'}_{''.join(name for name in used if name.isidentifier()) or 'value'}"

    def _place(self, node: Node, index: Index) -> Expr:
        base, patch = node.args
        inside, patch_index = [], []
        for at, (start, step), extent in zip(index, node.detail, patch.shape, strict=True):
            distance, last = at - start if step > 0 else Const(start) - at, (extent - 1) * abs(step)
            # `where` evaluates both sides, so this load must stay in bounds.
            clamped = call("minimum", call("maximum", distance, 0), last)
            inside += [call("greater_equal", distance, 0), call("less_equal", distance, last)]
            inside.append(call("equal", clamped % abs(step), 0))
            patch_index.append(clamped // abs(step))
        condition = simplified(all_of(inside), self.ranges)
        if isinstance(condition, Const):
            chosen, position = (patch, tuple(patch_index)) if condition.value else (base, index)
            return self.element(chosen, position, node.origin)
        return where(
            condition, self.element(patch, patch_index, node.origin), self.element(base, index, node.origin)
        )


def _is_conversion(node: Node) -> bool:
    """Whether this is an unnamed cast of an argument, which is treated as part of the load."""
    return node.op == "cast" and node.args[0].viewed().op in LEAVES and not node.name


def _through_view(view: Node, index: Index) -> Index:
    source = view.args[0]
    if view.op == "transpose":
        return tuple(index[view.detail.index(axis)] for axis in range(len(index)))
    if view.op == "slice":
        return tuple(at * step + start for at, (start, step) in zip(index, view.detail, strict=True))
    if view.op == "broadcast":
        return index
    if without_units(view.shape) != without_units(source.shape):
        return unflatten(flatten(index, view.shape), source.shape)
    return spread_over(source.shape, [at for at, extent in zip(index, view.shape, strict=True) if extent > 1])


def is_plain_view(node: Node) -> bool:
    """Whether its views, taken together, leave every element where it was."""
    own: Index = tuple(ZERO if n == 1 else Var(f"axis.{at}") for at, n in enumerate(node.shape))
    if node.viewed().shape != node.shape:
        return False
    index = own
    while node.op in VIEWS:
        node, index = node.args[0], _through_view(node, index)
    return index == own


def without_units(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def spread_over(shape: Sequence[int], positions: Sequence[Expr]) -> Index:
    """An index into `shape` that has `positions` on the axes of more than one element."""
    remaining = iter(positions)
    return tuple(ZERO if extent == 1 else next(remaining) for extent in shape)
