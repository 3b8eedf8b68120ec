import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.cleanup import axis_ranges, tidy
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
    flatten,
    subexpressions,
    unflatten,
)
from kbench.compiler.ir.indices import bounds
from kbench.compiler.ir.program import Axis, Nest, Program, axis_vars
from kbench.compiler.ir.statements import (
    Assign,
    Body,
    Combine,
    Declare,
    Each,
    For,
    If,
    Let,
    Reduce,
    Statement,
    Tiles,
)
from kbench.compiler.ir.traversal import (
    accesses,
    expressions,
    find,
    reads,
    rewrite_expressions,
    substituted,
    walk,
    writes,
)
from kbench.compiler.schedule.coordinates import (
    block_coordinates,
    cluster_coordinates,
    thread_coordinates,
    thread_rank,
)
from kbench.core.arithmetic import ceil_div
from kbench.core.findings import Origin

NARROW_LIMIT = 2**31 - 2**24
"""The limit for 32-bit indices. It leaves room for a last tile that extends past the array."""


def bind_loops(program: Program) -> Program:
    """Assign tiles to blocks and their points to threads, and rewrite each nest as the code of one thread.

    Tile-sized arrays shrink to each thread's own elements, and a `Combine` follows each reduction that
    several threads share.
    """
    return replace(
        program, nests=tuple(_bind(nest) if find(nest.body, Tiles) else nest for nest in program.nests)
    )


def _bind(nest: Nest) -> Nest:
    return replace(nest, body=tidy(nest, _Binder(nest).bind(nest.body)), wide=needs_64_bits(nest))


def needs_64_bits(nest: Nest) -> bool:
    ranges = axis_ranges(nest)
    exprs = (
        each
        for statement in walk(nest.body)
        for expr in expressions(statement)
        for each in subexpressions(expr)
    )
    reach = [
        abs(end)
        for each in exprs
        if each.dtype == INDEX
        for end in bounds(each, ranges)
        if math.isfinite(end)
    ]
    reach += [load.buffer.size for load in accesses(nest.body)]
    reach += [(axis.tiles + axis.blocks) * axis.tile for axis in nest.axes]
    return max(reach, default=0) >= NARROW_LIMIT


def _part(axis: Axis, name: str) -> Var:
    return Var(f"{axis.var.name}.{name}")


def _guarded(conditions: Sequence[Expr], body: Body, origin: Origin, orelse: Body = ()) -> Body:
    return (If(all_of(conditions), body, orelse, "guard", origin=origin),) if conditions else body


class _Binder:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._threads, self._blocks = thread_coordinates(nest), block_coordinates(nest)
        self._in_cluster = cluster_coordinates(nest)
        self._unrolled = next((axis.var for axis in nest.unrolling_order if axis.steps > 1), None)
        self._filled: set[Buffer] = set()
        """On-chip buffers that hold a value even for points outside the arrays."""

    def bind(self, body: Body) -> Body:
        return tuple(bound for statement in body for bound in self._statement(statement))

    def _statement(self, statement: Statement) -> Body:
        match statement:
            case Tiles():
                return self._tiles(statement)
            case Each(cooperative=True):
                return self._cooperative(statement)
            case Each():
                return self._each(statement)
            case Declare(buffer) if buffer.axes:
                return (
                    replace(statement, buffer=self._element(buffer, self._offsets(self._nest.axes)).buffer),
                )
        return (statement,)

    def _tiles(self, tiles: Tiles) -> Body:
        body = self.bind(tiles.body)
        axes = [axis for axis in self._nest.binding_order if axis.var in tiles.axes]
        for axis in axes:
            first, count = self._blocks[axis.var], Const(axis.tiles)
            body = (For(_part(axis, "tile"), first, count, axis.blocks, body, origin=tiles.origin),)
        is_shared = any(axis.inner and axis.cluster * axis.threads > 1 for axis in axes)
        if is_shared and not self._nest.repeats_reductions:
            combines = tuple(
                Combine(each.kind, each.targets, origin=each.origin) for each in find(tiles.body, Reduce)
            )
            body += self._each(Each(axis_vars(self._nest.outer), combines, origin=tiles.origin))
        return body

    def _each(self, each: Each) -> Body:
        nest = self._nest
        touched = accesses(each.body)
        # Out-of-range threads may compute garbage in registers and shared memory. That saves guards and
        # avoids divergence.
        harmless = (
            bool(nest.inner)
            and all(load.buffer.space not in ("global", "constant") for load in touched)
            and all(load.buffer in self._filled or load.buffer.space == "scalar" for load in reads(each.body))
        )
        in_registers = harmless and all(load.buffer.space != "shared" for load in touched)
        is_row = len(each.axes) == len(nest.outer)
        if in_registers and is_row:
            self._filled |= {load.buffer for load in writes(each.body)}
        order, body = nest.binding_order, each.body
        if nest.repeats_reductions and find(body, Reduce):
            order = tuple(replace(axis, threads=1) if axis.inner else axis for axis in order)
            body = tuple(
                self._once(statement) if isinstance(statement, Assign) else statement for statement in body
            )
        body = self._relocated(body, self._offsets(order))
        for axis in order:
            if axis.var in each.axes:
                in_array, in_tile = axis.inner or not harmless, axis.inner or not in_registers
                body = self._points(axis, body, each.origin, in_array=in_array, in_tile=in_tile)
        if nest.inner and is_row and any(load.buffer.space == "global" for load in writes(each.body)):
            return (self._once(*body),)
        return body

    def _once(self, *body: Statement) -> If:
        """Run `body` in only one of the threads that share a row."""
        ranks = [thread_rank(self._nest, self._nest.inner), *self._in_cluster.values()]
        if not find(self._nest.body, Reduce):  # Otherwise each block has a part of its own to store.
            ranks += [self._blocks[axis.var] for axis in self._nest.inner]
        return If(all_of(call("equal", rank, 0) for rank in ranks), body, origin=body[-1].origin)

    def _offset(self, axis: Axis) -> Expr:
        """Where in its tile the thread's current vector starts."""
        thread = self._threads[axis.var] if axis.threads > 1 else ZERO
        turn: Expr = _part(axis, "step")
        if axis.cluster > 1:
            turn = turn * axis.cluster + self._in_cluster[axis.var]
        return (turn * axis.threads + thread) * axis.vector

    def _offsets(self, axes: Sequence[Axis]) -> dict[Var, Expr]:
        return {a.var: self._offset(a) + (_part(a, "lane") if a.vector > 1 else ZERO) for a in axes}

    def _points(self, axis: Axis, body: Body, origin: Origin, *, in_array: bool, in_tile: bool) -> Body:
        """Run `body` for each of the thread's points along `axis`, with bounds checks."""
        start = _part(axis, "tile") * axis.tile + self._offset(axis)
        first = _part(axis, "first") if axis.vector > 1 else axis.var
        ragged = in_array and (axis.skew is not None or axis.extent % axis.vector != 0)
        guards = []
        if in_tile and not (in_array and axis.tiles == 1):
            guards.append(call("less", self._offset(axis), axis.tile))
        if in_array and not ragged and (axis.extent % axis.tile or axis.tiles == 1):
            guards.append(call("less", first, axis.extent))
        if axis.vector > 1:
            lane = _part(axis, "lane")
            inside = (
                [call("greater_equal", axis.var, 0), call("less", axis.var, axis.extent)] if ragged else []
            )
            body = (Let(axis.var, first + lane, origin=origin), *_guarded(inside, body, origin))
            body = (For(lane, ZERO, Const(axis.vector), 1, body, "lanes", origin=origin),)
        preamble: Body = ()
        if axis.skew is not None:
            preamble, start = (
                (Let(_part(axis, "skew"), axis.skew, origin=origin),),
                start - _part(axis, "skew"),
            )
        body = (Let(first, start, origin=origin), *_guarded(guards, body, origin))
        loop = For(_part(axis, "step"), ZERO, Const(axis.steps), 1, body, origin=origin)
        return (*preamble, replace(loop, kind="unrollable") if axis.var == self._unrolled else loop)

    def _cooperative(self, each: Each) -> Body:
        nest, origin = self._nest, each.origin
        axes = [nest.axis(var) for var in each.axes]
        vector = math.gcd(nest.binding_order[0].vector, axes[-1].tile)
        shape = [*(axis.tile for axis in axes[:-1]), axes[-1].tile // vector]
        threads, pieces = math.prod(nest.block), math.prod(shape)
        step, lane = Var("copy.step"), Var("copy.lane")
        piece = step * threads + thread_rank(nest, nest.axes)
        *leading, last = unflatten(piece, shape)
        name = writes(each.body)[0].buffer.name
        starts = {axis.var: Var(f"{name}.{axis.var.name}") for axis in axes}
        offsets: dict[Var, Expr] = {**starts, axes[-1].var: starts[axes[-1].var] + lane}
        positions = {axis.var: _part(axis, "tile") * axis.tile + offsets[axis.var] for axis in axes}
        body = substituted(self._relocated(each.body, offsets), positions)
        filled = [load for load in writes(body) if load.buffer.space == "shared"]
        zeros = tuple(Assign(target, Const(0, target.dtype), origin=origin) for target in filled)
        inside = [call("less", positions[axis.var], axis.extent) for axis in axes if axis.extent % axis.tile]
        lanes = For(
            lane, ZERO, Const(vector), 1, _guarded(inside, body, origin, zeros), "lanes", origin=origin
        )
        corner = zip(starts.values(), [*leading, last * vector], strict=True)
        self._filled |= {load.buffer for load in writes(each.body)}
        body = _guarded(
            [call("less", piece, pieces)], (*(Let(*pair, origin=origin) for pair in corner), lanes), origin
        )
        return (For(step, ZERO, Const(ceil_div(pieces, threads)), 1, body, "unrollable", origin=origin),)

    def _relocated(self, body: Body, offsets: Mapping[Var, Expr]) -> Body:
        def rule(expr: Expr) -> Expr:
            match expr:
                case Load(buffer) if buffer.axes:
                    return self._element(buffer, offsets)
                case Call("part", (Var() as axis,)):
                    return self._blocks[axis]
            return expr

        return rewrite_expressions(body, rule)

    def _element(self, buffer: Buffer, offsets: Mapping[Var, Expr]) -> Load:
        """The current point's element of an on-chip buffer, in the layout that binding gives it."""
        layout: list[tuple[Expr, int]] = []
        for axis in map(self._nest.axis, buffer.axes):
            if axis.inner and buffer.owned:
                layout.append((_part(axis, "tile"), axis.tiles))
            if buffer.space == "shared":
                layout.append((offsets[axis.var], axis.tile + buffer.padding * (axis.var == buffer.axes[-1])))
            else:
                layout += [(_part(axis, "step"), axis.steps), (_part(axis, "lane"), axis.vector)]
        layout = [(index, extent) for index, extent in layout if extent > 1]
        if buffer.flat:
            indices, extents = [index for index, _ in layout], [extent for _, extent in layout]
            layout = [(flatten(indices, extents), math.prod(extents))]
        bound = replace(buffer, shape=tuple(extent for _, extent in layout), axes=(), padding=0)
        return bound[[index for index, _ in layout]]
