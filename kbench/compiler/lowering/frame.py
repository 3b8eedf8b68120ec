"""Chooses the axes of the loop nest that stores a node: its own, plus those of a reduction fused into it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kbench.compiler.graph.nodes import PRODUCTS, Node
from kbench.compiler.ir.expressions import ZERO, Expr, Var
from kbench.compiler.ir.program import Axis, axis_vars
from kbench.compiler.lowering.elements import Elements, Index, Memory, without_units
from kbench.compiler.names import Names

_LETTERS = "ijklpqruvw"


@dataclass(frozen=True, slots=True)
class Frame:
    axes: tuple[Axis, ...]
    index: Index
    """Which element of the node a point of the nest stands for."""


def find_frame(root: Node, memory: Memory, names: Names) -> Frame:
    shape = root.args[0].shape if root.op == "scatter_add" else root.shape
    own = [Axis(Var(f"axis.{position}"), extent) for position, extent in enumerate(shape)]
    axes = own
    if root.op != "scatter_add":
        finder = _ReductionFinder(memory, {axis.var: (0, axis.extent - 1) for axis in own})
        finder.compute(root, _index(own), root.origin)
        candidates = (
            _around(node, index, own) for node, index in sorted(finder.found, key=_downstream_first)
        )
        axes = next(filter(None, candidates), own)
    renamed = {axis.var: Var(names.fresh(_LETTERS[at % len(_LETTERS)])) for at, axis in enumerate(axes)}
    index = tuple(ZERO if axis.extent == 1 else renamed[axis.var] for axis in own)
    return Frame(tuple(replace(axis, var=renamed[axis.var]) for axis in axes), index)


def domain(reduction: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape that a reduction loops over, and which of its axes are reduced."""
    if reduction.op in PRODUCTS:
        return (*reduction.shape, reduction.args[0].shape[-1]), (len(reduction.shape),)
    return reduction.args[0].shape, reduction.detail


def reduced_extents(reduction: Node) -> list[int]:
    shape, reduced = domain(reduction)
    return without_units([shape[position] for position in reduced])


def row_axes(node: Node, index: Index, axes: Sequence[Axis]) -> list[Axis] | None:
    """The axes that `index` consists of, if they visit each element of `node` exactly once."""
    by_var: dict[Expr, Axis] = {axis.var: axis for axis in axes}
    used = [by_var[at] for at in dict.fromkeys(index) if at in by_var]
    return used if [axis.extent for axis in used] == without_units(node.shape) else None


class _ReductionFinder(Elements):
    """Finds the reductions nearest to the root, without looking inside them."""

    found: tuple[tuple[Node, Index], ...] = ()

    def reduction(self, node: Node, index: Index) -> Expr:
        self.found += ((node, index),)
        return Var("unknown.value", node.dtype)


def _downstream_first(found: tuple[Node, Index]) -> int:
    """Sort the smallest result first.

    It can load a larger result from memory, whereas the reverse seldom works.
    """
    return found[0].size


def _index(axes: Sequence[Axis]) -> Index:
    return tuple(ZERO if axis.extent == 1 else axis.var for axis in axes)


def _around(reduction: Node, index: Index, own: Sequence[Axis]) -> list[Axis] | None:
    rows = row_axes(reduction, index, own)
    if rows is None:
        return None
    rest = [axis for axis in own if axis not in rows and axis.extent > 1]
    if rest:  # The root loops over the reduced axes again, as the last step of a softmax does.
        if [axis.extent for axis in rest] != reduced_extents(reduction):
            return None
        return [replace(axis, role="swept") if axis in rest else axis for axis in own]
    shape, reduced = domain(reduction)
    remaining = iter(axis_vars(rows))
    return [
        Axis(Var(f"new.{position}"), extent, "swept" if extent > 1 else "parallel")
        if position in reduced or extent == 1
        else Axis(next(remaining), extent)
        for position, extent in enumerate(shape)
        # Attention keeps an axis for its queries even if there is only one.
        if extent > 1
        or reduction.op not in PRODUCTS
        or (reduction.op, position) == ("attention", len(shape) - 3)
    ]
