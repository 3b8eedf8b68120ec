"""Where a thread is, in terms of the nest's axes."""

from collections.abc import Sequence

from kbench.compiler.ir.expressions import BLOCK_INDEX, THREAD_INDEX, Expr, Var, flatten, unflatten
from kbench.compiler.ir.program import Axis, Nest


def thread_coordinates(nest: Nest) -> dict[Var, Expr]:
    return _coordinates(nest, THREAD_INDEX, [axis.threads for axis in nest.binding_order])


def block_coordinates(nest: Nest) -> dict[Var, Expr]:
    """The blocks of a cluster have the same coordinates."""
    return {axis.var: at // axis.cluster if axis.cluster > 1 else at for axis, at in _in_grid(nest)}


def cluster_coordinates(nest: Nest) -> dict[Var, Expr]:
    """Where the block is in its cluster, along the axes that have one."""
    return {axis.var: at % axis.cluster for axis, at in _in_grid(nest) if axis.cluster > 1}


def thread_rank(nest: Nest, axes: Sequence[Axis]) -> Expr:
    """The thread's linear id among the threads that differ from it only along `axes`, with x fastest."""
    order = [axis for axis in reversed(nest.binding_order) if axis in axes]
    coordinates = thread_coordinates(nest)
    return flatten([coordinates[axis.var] for axis in order], [axis.threads for axis in order])


def _in_grid(nest: Nest) -> list[tuple[Axis, Expr]]:
    sizes = [axis.blocks * axis.cluster for axis in nest.binding_order]
    return [(nest.axis(var), at) for var, at in _coordinates(nest, BLOCK_INDEX, sizes).items()]


def _coordinates(nest: Nest, indices: Sequence[Expr], sizes: list[int]) -> dict[Var, Expr]:
    along_z = reversed(unflatten(indices[2], sizes[2:][::-1]))
    return {axis.var: at for axis, at in zip(nest.binding_order, [*indices[:2], *along_z], strict=False)}
