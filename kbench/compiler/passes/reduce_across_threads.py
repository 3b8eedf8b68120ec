import math
from collections.abc import Sequence
from itertools import takewhile

from kbench.compiler.dtypes import INT32, DType, widened
from kbench.compiler.ir.cleanup import tidy
from kbench.compiler.ir.expressions import ZERO, Buffer, Call, Const, Expr, Load, Var, all_of, call, cast
from kbench.compiler.ir.program import Nest, Program
from kbench.compiler.ir.reducers import REDUCERS
from kbench.compiler.ir.statements import (
    Assign,
    Barrier,
    Body,
    Combine,
    Declare,
    Exchange,
    For,
    If,
    Let,
    Place,
    Reduce,
    Statement,
)
from kbench.compiler.ir.traversal import rewrite_statements, walk
from kbench.compiler.names import Names
from kbench.compiler.schedule.coordinates import cluster_coordinates, thread_rank
from kbench.compiler.schedule.limits import limits_of
from kbench.core.device import WARP_SIZE

MAX_SERIAL_PARTS = 8


def reduce_across_threads(program: Program) -> Program:
    """Lower each reduction: within a thread, then by shuffles within a warp, then through shared memory.

    The blocks of a cluster then exchange their results.
    """
    shuffles = limits_of(program.options).shuffles

    def lower(nest: Nest) -> Body:
        names = Names()

        def rule(statement: Statement) -> Sequence[Statement]:
            match statement:
                case Reduce(_, _, values):
                    return _merge(statement, values)
                case Combine():
                    in_block = _Combiner(statement, nest, shuffles).statements()
                    return (*in_block, *_across_cluster(statement, nest, names))
            return [statement]

        if not any(isinstance(statement, Reduce | Combine) for statement in walk(nest.body)):
            return nest.body
        return tidy(nest, rewrite_statements(nest.body, rule))

    return program.with_bodies(lower)


def _name(place: Place) -> str:
    return place.buffer.name if isinstance(place, Load) else place.name


def _merge(reduction: Reduce | Combine, values: Sequence[Expr]) -> Body:
    targets, origin = reduction.targets, reduction.origin
    lets = {}
    if len(targets) > 1:  # Such a merge uses each value several times.
        names = [Var(f"{_name(target)}.next", target.dtype) for target in targets]
        lets = {
            name: value
            for name, value in zip(names, values, strict=True)
            if not isinstance(value, Var | Const)
        }
        values = [name if name in lets else value for name, value in zip(names, values, strict=True)]
    temporaries, merged = REDUCERS[reduction.kind].merge(targets, values)
    definitions = [Let(var, value, origin=origin) for var, value in (lets | temporaries).items()]
    return (
        *definitions,
        *(Assign(t, value, origin=origin) for t, value in zip(targets, merged, strict=True)),
    )


def _across_cluster(combine: Combine, nest: Nest, names: Names) -> Body:
    """Each block sends its result to all, and every thread merges those in the same order."""
    blocks, origin = math.prod(nest.cluster), combine.origin
    if blocks == 1:
        return ()
    (sender,) = cluster_coordinates(nest).values()
    row, rows = thread_rank(nest, nest.outer), math.prod(axis.threads for axis in nest.outer)
    # No buffer is used twice, and the exchange itself waits, so place_barriers has nothing to add.
    buffers = {
        target: Buffer(
            names.fresh(f"{_name(target)}.blocks"), _carrier(target), (blocks * rows,), "shared", owned=True
        )
        for target in combine.targets
    }

    def results_of(block: Expr) -> list[Expr]:
        return [cast(buffer[block * rows + row], target.dtype) for target, buffer in buffers.items()]

    block, receiver = Var("block.number"), thread_rank(nest, nest.inner)
    return (
        *(Declare(buffer, origin=origin) for buffer in buffers.values()),
        *(
            Exchange(buffer[sender * rows + row], cast(target, buffer.dtype), receiver, origin=origin)
            for target, buffer in buffers.items()
        ),
        *(Assign(*pair, origin=origin) for pair in zip(buffers, results_of(ZERO), strict=True)),
        For(block, Const(1), Const(blocks), 1, _merge(combine, results_of(block)), "unrolled", origin=origin),
    )


def _carrier(value: Expr) -> DType:
    """The type in which `value` travels between threads, which has at least 32 bits."""
    return widened(value.dtype) if widened(value.dtype).itemsize >= 4 else INT32


class _Combiner:
    def __init__(self, combine: Combine, nest: Nest, shuffles: bool) -> None:
        self._combine, self._origin = combine, combine.origin
        threads = math.prod(nest.block)
        neighbours = takewhile(lambda axis: axis.inner or axis.threads == 1, nest.binding_order)
        whole_warps = shuffles and threads % WARP_SIZE == 0
        self._lanes = (
            math.gcd(math.prod(axis.threads for axis in neighbours), WARP_SIZE) if whole_warps else 1
        )
        """How many adjacent lanes of a warp work on the same row."""
        sharing = math.prod(axis.threads for axis in nest.inner)
        self._parts = sharing // self._lanes
        self._rank, rows = thread_rank(nest, nest.inner), threads // sharing
        self._row = [thread_rank(nest, nest.outer)] * (rows > 1)
        shape = (self._parts, rows) if rows > 1 else (self._parts,)
        self._buffers = [
            Buffer(f"{_name(target)}.shared", target.dtype, shape, "shared") for target in combine.targets
        ]

    def statements(self) -> Body:
        if self._parts == 1:
            return self._shuffles()
        origin = self._origin
        leads = call("equal", self._rank % self._lanes, 0)
        return (
            *self._shuffles(),
            *(Declare(buffer, origin=origin) for buffer in self._buffers),
            Barrier(origin=origin),
            If(
                leads,
                self._assign(self._shared(self._rank // self._lanes), self._combine.targets),
                origin=origin,
            ),
            Barrier(origin=origin),
            *self._gather(leads),
        )

    def _gather(self, leads: Expr) -> Body:
        """Every thread ends with the same result, merged in the same order."""
        targets, origin = self._combine.targets, self._origin
        first = self._assign(targets, self._shared(ZERO))
        if self._parts <= MAX_SERIAL_PARTS:
            part = Var("part.number")
            body = _merge(self._combine, self._shared(part))
            return (*first, For(part, Const(1), Const(self._parts), 1, body, "unrolled", origin=origin))
        if self._lanes == WARP_SIZE:
            lane = self._rank % WARP_SIZE
            blank = self._assign(targets, REDUCERS[self._combine.kind].identity(targets))
            load = If(
                call("less", lane, self._parts),
                self._assign(targets, self._shared(lane)),
                blank,
                origin=origin,
            )
            return (load, *self._shuffles())
        level, distance, mine = Var("tree.level"), Var("tree.distance"), self._rank // self._lanes
        levels = (self._parts - 1).bit_length()
        takes_part = all_of([leads, call("less", mine, distance), call("less", mine + distance, self._parts)])
        merge = (
            *_merge(self._combine, self._shared(mine + distance)),
            *self._assign(self._shared(mine), targets),
        )
        body = (
            Let(distance, call("right_shift", Const(1 << (levels - 1)), level), origin=origin),
            If(takes_part, merge, origin=origin),
            Barrier(origin=origin),
        )
        return (For(level, ZERO, Const(levels), 1, body, origin=origin), *first)

    def _shuffles(self) -> Body:
        if self._lanes == 1:
            return ()
        level, origin = Var("warp.level"), self._origin
        mask = call("left_shift", Const(1), level)
        others = []
        for target in self._combine.targets:
            carrier = _carrier(target)
            value = cast(Call("shuffle_xor", (cast(target, carrier), mask), carrier), target.dtype)
            others.append(Let(Var(f"{_name(target)}.other", target.dtype), value, origin=origin))
        body = (*others, *_merge(self._combine, [let.var for let in others]))
        return (For(level, ZERO, Const(self._lanes.bit_length() - 1), 1, body, "unrolled", origin=origin),)

    def _shared(self, part: Expr) -> list[Load]:
        return [buffer[[part, *self._row]] for buffer in self._buffers]

    def _assign(self, targets: Sequence[Place], values: Sequence[Expr]) -> Body:
        return tuple(Assign(t, value, origin=self._origin) for t, value in zip(targets, values, strict=True))
