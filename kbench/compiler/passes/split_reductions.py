from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.cleanup import without_dead_code
from kbench.compiler.ir.expressions import Buffer, Call, Expr, Load, Var, flatten
from kbench.compiler.ir.indices import simplified
from kbench.compiler.ir.program import Axis, Nest, Program, axis_vars, points
from kbench.compiler.ir.statements import Assign, AtomicAdd, Body, Each, Let, Reduce, Statement
from kbench.compiler.ir.traversal import find
from kbench.compiler.names import Names
from kbench.compiler.schedule.scheduling import real_axes, schedule


def split_reductions(program: Program) -> Program:
    """If blocks share a row, end the launch after each reduction, since they cannot wait for each other.

    Each block stores a partial result, and a small launch reduces those. With `enable_atomic_add`, sums go
    straight into zeroed memory instead. The rest of the row's work follows in another launch.
    """
    splitter = _Splitter(program, Names(buffer.name for buffer in program.buffers))
    for nest in program.nests:
        splitter.add(nest)

    def marked(buffers: Sequence[Buffer]) -> tuple[Buffer, ...]:
        return tuple(replace(each, zeroed=True) if each in splitter.zeroed else each for each in buffers)

    scratch = marked([*program.scratch, *splitter.scratch])
    return replace(program, nests=tuple(splitter.nests), outputs=marked(program.outputs), scratch=scratch)


@dataclass(slots=True)
class _Splitter:
    program: Program
    names: Names
    nests: list[Nest] = field(default_factory=list)
    scratch: list[Buffer] = field(default_factory=list)
    zeroed: set[Buffer] = field(default_factory=set)

    def add(self, nest: Nest) -> None:
        if not find(nest.body, Reduce):
            self.nests.append(nest)
            return
        planned = schedule(nest, len(self.nests), self.program.options)
        if all(axis.blocks == 1 for axis in planned.inner):
            self.nests.append(nest)
        elif self.program.options.atomic_reduction and all(map(_has_atomic, _reductions(planned))):
            self._split_atomically(nest, planned)
        else:
            self._split_into_parts(nest, planned)

    def _split_atomically(self, nest: Nest, planned: Nest) -> None:
        before, sweep, after = _around_first_sweep(planned)
        direct = [each for each in after if isinstance(each, Assign) and each.value in _accumulators(planned)]
        adds: list[tuple[Load, Expr]] = [(s.target, s.value) for s in direct if isinstance(s.target, Load)]
        totals = {} if len(adds) == len(after) else self._allocate(planned, "total", (points(planned.outer),))
        if totals:
            adds = [(buffer[_row_number(planned)], var) for var, buffer in totals.items()]
        self.zeroed |= {target.buffer for target, _ in adds}
        ending = [AtomicAdd(target, value, origin=sweep.origin) for target, value in adds]
        self.nests.append(planned.with_row(without_dead_code((*before, sweep, *ending))))
        if totals:
            self.add(_remainder(nest, totals))

    def _split_into_parts(self, nest: Nest, planned: Nest) -> None:
        before, sweep, after = _around_first_sweep(planned)
        axes = [
            Axis(axis.var, axis.blocks, "swept") if axis.inner else Axis(axis.var, axis.extent)
            for axis in reversed(planned.binding_order)
            if axis in real_axes(planned) and (axis.blocks > 1 or not axis.inner)
        ]
        parts = self._allocate(planned, "parts", tuple(axis.extent for axis in axes))
        mine = [Call("part", (axis.var,), INDEX) if axis.inner else axis.var for axis in axes]
        stores = [Assign(buffer[mine], var, origin=sweep.origin) for var, buffer in parts.items()]
        self.nests.append(planned.with_row(without_dead_code((*before, sweep, *stores))))

        gather = [
            Reduce(
                each.kind,
                each.targets,
                tuple(parts[t][axis_vars(axes)] for t in each.targets),
                origin=each.origin,
            )
            for each in _reductions(planned)
        ]
        totals = self._allocate(planned, "total", (points(planned.outer),)) if find(after, Each) else {}
        if totals:
            after = tuple(
                Assign(b[_row_number(planned)], var, origin=sweep.origin) for var, b in totals.items()
            )
        row = without_dead_code((*before, replace(sweep, body=tuple(gather)), *after))
        self.add(Nest((), (), sweep.origin, auxiliary=True).with_row(row, axes))
        if totals:
            self.add(_remainder(nest, totals))

    def _allocate(self, nest: Nest, suffix: str, shape: tuple[int, ...]) -> dict[Expr, Buffer]:
        buffers: dict[Expr, Buffer] = {
            var: Buffer(self.names.fresh(f"{var.name}_{suffix}"), var.dtype, shape)
            for var in _accumulators(nest)
        }
        self.scratch += buffers.values()
        return buffers


def _around_first_sweep(nest: Nest) -> tuple[Body, Each, Body]:
    sweep = nest.sweeps[0]
    at = nest.row.index(sweep)
    return nest.row[:at], sweep, nest.row[at + 1 :]


def _reductions(nest: Nest) -> list[Reduce]:
    return find(nest.sweeps[:1], Reduce)


def _accumulators(nest: Nest) -> list[Var]:
    return [target for each in _reductions(nest) for target in each.targets if isinstance(target, Var)]


def _has_atomic(reduction: Reduce) -> bool:
    return reduction.kind == "sum" and reduction.targets[0].dtype.itemsize >= 4


def _row_number(nest: Nest) -> Expr:
    rows = [axis for axis in nest.outer if axis.extent > 1]
    return simplified(flatten(axis_vars(rows), [axis.extent for axis in rows]), {})


def _remainder(nest: Nest, totals: Mapping[Expr, Buffer]) -> Nest:
    """`nest` with the results of its first sweep read from memory."""
    before, _, after = _around_first_sweep(nest)
    row: list[Statement] = [
        replace(each, value=totals[each.var][_row_number(nest)])
        if isinstance(each, Let) and each.var in totals
        else each
        for each in before
    ]
    rest = nest.with_row(without_dead_code((*row, *after)))
    return rest if rest.sweeps else replace(rest.with_row(rest.row, rest.outer), auxiliary=True)
