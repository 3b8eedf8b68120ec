"""Analyses a nest's global memory accesses, and what it could cache on chip, before its loops are bound."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kbench.compiler.ir.cleanup import axis_ranges
from kbench.compiler.ir.expressions import Expr, Load, Var, subexpressions, substitute, variables
from kbench.compiler.ir.indices import simplified, stride
from kbench.compiler.ir.program import Axis, Nest, axis_vars, points
from kbench.compiler.ir.statements import Contract, For, If, While
from kbench.compiler.ir.traversal import accesses, find, index_definitions, walk, writes

ON_CHIP_BYTES = 128 * 1024
"""Half of a multiprocessor's registers, which leaves the rest to compute with."""
BURST_BYTES = 64
"""The size of one DRAM burst."""
MIN_SHARED_SIDE = 16
"""Along a shorter axis, a tile gains too little from shared memory."""


@dataclass(frozen=True, slots=True)
class Access:
    load: Load
    offset: Expr
    """Its flat index, in terms of the axes as far as possible."""
    written: bool
    """The nest writes to its buffer."""

    def stride(self, axis: Axis) -> int | None:
        return stride(self.offset, axis.var)

    def uses(self, axis: Axis) -> bool:
        return axis.var in variables(self.offset)

    def contiguous_axis(self, axes: Sequence[Axis]) -> Axis | None:
        return next((axis for axis in axes if self.stride(axis) == 1), None)


def global_accesses(nest: Nest) -> list[Access]:
    """List the distinct accesses, largest buffer first. For buffers of equal size, stores come first."""
    definitions, ranges = index_definitions(nest.body), axis_ranges(nest)
    written = {load.buffer for load in writes(nest.body)}
    found = [
        Access(load, simplified(substitute(load.offset, definitions), ranges), load.buffer in written)
        for load in dict.fromkeys(accesses(nest.body))
        if load.buffer.space == "global"
    ]
    return sorted(found, key=lambda access: (-access.load.buffer.size, not access.written))


def is_direct(index: Expr, nest: Nest) -> bool:
    """Whether `index` follows from the axes alone, and not from data."""
    axes = axis_vars(nest.axes)
    return all(each in axes for each in subexpressions(index) if isinstance(each, Var | Load))


def is_straight(nest: Nest) -> bool:
    """Whether every point makes the same accesses."""
    return not any(isinstance(statement, For | While | If) for statement in walk(nest.body))


def oriented(nest: Nest) -> Nest:
    """Mark the summed axis of a matrix product.

    For other nests, make the contiguous axis of the reads innermost.
    """
    if len(nest.sweeps) != 1 or writes(nest.sweeps):
        return nest
    if len(nest.inner) == 1 and (marked := [c for c in find(nest.body, Contract) if c.operands is not None]):
        return _for_tensor_cores(nest, marked[0])
    real = [axis for axis in nest.axes if axis.extent > 1]
    swept = [access for access in global_accesses(nest) if any(map(access.uses, nest.inner))]
    if len(nest.inner) == 1 and len(real) >= 3 and real[-1].inner:
        rows, columns = real[-3:-1]
        sides = {(access.uses(rows), access.uses(columns)) for access in swept} - {(False, False)}
        if sides == {(True, False), (False, True)} and max(rows.extent, columns.extent) >= MIN_SHARED_SIDE:
            return nest.with_axes(lambda axis: replace(axis, role="contracted") if axis.inner else axis)
    fastest = swept[0].contiguous_axis(real) if swept else None
    if fastest in (None, real[-1]):
        return nest
    return nest.with_row(nest.row, sorted(nest.axes, key=lambda axis: axis == fastest))


def _for_tensor_cores(nest: Nest, contraction: Contract) -> Nest:
    """A result that is stored transposed is computed so: its rows are the right operand's columns."""
    *batch, rows, columns = nest.outer
    stores = [access for access in global_accesses(nest) if access.written]
    if contraction.kind == "sum" and stores[0].stride(rows) == 1:
        rows, columns = columns, rows
    return nest.with_row(nest.row, [*batch, rows, columns, replace(nest.inner[0], role="contracted")])


def is_product(nest: Nest) -> bool:
    return any(axis.role == "contracted" for axis in nest.axes)


def stageable(nest: Nest) -> list[Access]:
    """The loads worth staging in shared memory: a matrix product's operands, and those strided along x."""
    if not is_straight(nest) or not nest.axes:
        return []
    x = nest.binding_order[0]
    loads = [a for a in global_accesses(nest) if not a.written and is_direct(a.load.offset, nest)]
    if is_product(nest):
        return [access for access in loads if any(map(access.uses, nest.inner))]
    if nest.inner or x.extent < MIN_SHARED_SIDE:
        return []
    others = [axis for axis in nest.axes if axis != x and axis.extent >= MIN_SHARED_SIDE]
    return [a for a in loads if a.contiguous_axis(others) and a.stride(x) not in (None, -1, 0, 1)]


def value_bytes(nest: Nest) -> int:
    """The likely size in bytes of each value of a cached row."""
    return max([4, *(access.load.dtype.itemsize for access in global_accesses(nest)[:1])])


def row_fits_on_chip(nest: Nest) -> bool:
    """Whether rows can be cached on chip. Strided rows are cached in groups that fill a DRAM burst."""
    size = value_bytes(nest)
    x = next((axis for axis in nest.binding_order if axis.extent > 1), None)
    side_by_side = 1 if x is None or x.inner else min(x.extent, BURST_BYTES // size)
    return points(nest.inner) * side_by_side * size <= ON_CHIP_BYTES
