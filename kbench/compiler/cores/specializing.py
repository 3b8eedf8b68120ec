"""Splits a block into a producer, which fetches tiles, and consumers, which multiply them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kbench.compiler.cores.layout import (
    LANE,
    WARP_NUMBER,
    WARPGROUP,
    consumer_registers,
    producer_registers,
    register_limit,
)
from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.expressions import THREAD_INDEX, ZERO, Buffer, Const, Expr, Var, call
from kbench.compiler.ir.program import Cores, Nest
from kbench.compiler.ir.statements import Assign, Barrier, Body, Declare, For, If, Let, Statement
from kbench.compiler.ir.tiles import Fetch, Finish, Instruction, Multiply, Staged
from kbench.compiler.ir.traversal import find, with_bodies
from kbench.core.device import WARP_SIZE
from kbench.core.findings import Origin


def specialized(nest: Nest, cores: Cores) -> Body:
    return _Roles(nest, cores).body()


@dataclass(frozen=True, slots=True)
class _Ring:
    """The stages of some tiles. Each role counts how many it has been through."""

    name: str
    stages: int
    copies: tuple[Fetch, ...]
    computed: tuple[Fetch, ...]
    origin: Origin

    @property
    def count(self) -> Var:
        return Var(f"{self.name}.count")

    @property
    def stage(self) -> Var:
        return (self.copies + self.computed)[0].tile.stage

    def barriers(self, kind: str) -> Buffer:
        return Buffer(f"{self.name}.{kind}", np.dtype("uint64"), (self.stages,), "shared")

    def do(self, name: str, *args: Expr) -> Instruction:
        return Instruction(name, args, origin=self.origin)

    def enter(self) -> Let:
        return Let(self.stage, self.count % self.stages, origin=self.origin)

    def leave(self) -> Assign:
        return Assign(self.count, self.count + 1, origin=self.origin)

    def wait(self, kind: str) -> Instruction:
        """A fresh mbarrier counts as having ended a phase of parity 1, so all stages start out empty."""
        return self.do(
            "wait_for_phase",
            self.barriers(kind)[self.stage],
            (self.count // self.stages + (kind == "empty")) % 2,
        )

    def release(self, stage: Expr) -> If:
        return If(
            call("equal", LANE, 0), (self.do("arrive", self.barriers("empty")[stage]),), origin=self.origin
        )


class _Roles:
    def __init__(self, nest: Nest, cores: Cores) -> None:
        self._nest, self._cores, self._origin = nest, cores, nest.origin
        self._consumers = cores.threads - WARPGROUP
        self._rings = {each: self._ring(each) for each in find(nest.body, Staged)}
        self._computes = any(ring.computed for ring in self._rings.values())
        self._is_leader = call("equal", THREAD_INDEX[0], self._consumers)

    def _ring(self, staged: Staged) -> _Ring:
        copies = tuple(each for each in staged.fetches if each.window)
        computed = tuple(each for each in staged.fetches if not each.window)
        tile = staged.fetches[0].tile
        return _Ring(tile.ring, tile.stages, copies, computed, staged.origin)

    def body(self) -> Body:
        origin, rings = self._origin, self._rings.values()
        shared = [
            each for each in self._nest.body if isinstance(each, Declare) and each.buffer.space == "shared"
        ]
        work = tuple(each for each in self._nest.body if each not in shared)
        counts = [Let(ring.count, ZERO, origin=origin) for ring in rings]
        producing: Body = (*counts, *self._producer(work))
        if not self._computes:
            producing = (If(self._is_leader, producing, origin=origin),)
        gives, takes = self._register_moves()
        return (
            *shared,
            *(
                Declare(ring.barriers(kind), origin=ring.origin)
                for ring in rings
                for kind in ("full", "empty")
            ),
            If(call("equal", THREAD_INDEX[0], 0), tuple(map(self._initialised, rings)), origin=origin),
            Instruction("fence_for_engines", origin=origin),
            Barrier(origin=origin),
            If(
                call("greater_equal", WARP_NUMBER, self._consumers // WARP_SIZE),
                (*gives, *producing),
                (*takes, *counts, *self._consumer(work)),
                origin=origin,
            ),
        )

    def _register_moves(self) -> tuple[Body, Body]:
        threads, resident = self._cores.threads, self._cores.resident
        more = consumer_registers(threads, resident, self._computes)
        if more <= register_limit(threads, resident):
            return (), ()
        fewer = Instruction(
            "give_up_registers", (), (producer_registers(self._computes),), origin=self._origin
        )
        return (fewer,), (Instruction("take_registers", (), (more,), origin=self._origin),)

    def _initialised(self, ring: _Ring) -> For:
        arrivals = {
            "full": bool(ring.copies) + WARPGROUP * bool(ring.computed),
            "empty": self._consumers // WARP_SIZE,
        }
        inits = (
            ring.do("init_barrier", ring.barriers(kind)[ring.stage], Const(n)) for kind, n in arrivals.items()
        )
        return For(ring.stage, ZERO, Const(ring.stages), 1, tuple(inits), origin=ring.origin)

    def _producer(self, body: Body) -> Iterator[Statement]:
        for statement in body:
            match statement:
                case Let(var) if var.dtype == INDEX:
                    yield statement
                case For():
                    yield replace(statement, body=tuple(self._producer(statement.body)))
                case Staged():
                    ring = self._rings[statement]
                    yield from (
                        ring.enter(),
                        *self._filled(ring),
                        ring.leave(),
                        *self._producer(statement.rest),
                    )

    def _filled(self, ring: _Ring) -> Body:
        """Only threads that fill a stage may wait for it. Others could fall behind by two phases."""
        full = ring.barriers("full")[ring.stage]

        def started(fetches: tuple[Fetch, ...]) -> Body:
            return tuple(replace(each, stage=ring.stage, barrier=full) for each in fetches)

        def by_leader(*body: Statement) -> Body:
            return (If(self._is_leader, body, origin=ring.origin),) if self._computes else body

        expect = ring.do("expect_bytes", full, Const(sum(each.tile.bytes for each in ring.copies)))
        if not ring.computed:
            return by_leader(ring.wait("empty"), expect, *started(ring.copies))
        copying = by_leader(expect, *started(ring.copies)) if ring.copies else ()
        return (
            ring.wait("empty"),
            *copying,
            *started(ring.computed),
            ring.do("fence_for_engines"),
            ring.do("arrive", full),
        )

    def _consumer(self, body: Body) -> Iterator[Statement]:
        for statement in body:
            match statement:
                case For(body=(Staged() as staged,)):
                    yield from self._overlapped(statement, staged)
                case Staged():
                    ring = self._rings[statement]
                    yield from (ring.enter(), ring.wait("full"), *self._consumer(statement.rest))
                    yield from (ring.release(ring.stage), ring.leave())
                case Multiply():
                    yield from (statement, Finish(statement.result, origin=statement.origin))
                case _:
                    yield with_bodies(statement, lambda inner: tuple(self._consumer(inner)))

    def _overlapped(self, loop: For, staged: Staged) -> Body:
        """One step's products run while the next are begun, so each stage is released a step later."""
        ring, products = self._rings[staged], find(staged.rest, Multiply)
        earlier = ring.release((ring.count - 1) % ring.stages)
        body = (
            *(ring.enter(), ring.wait("full"), *products),
            Instruction("wait_for_products", (), (len(products),), origin=ring.origin),
            If(call("greater", loop.var, loop.start), (earlier,), origin=ring.origin),
            ring.leave(),
        )
        return (
            replace(loop, body=body),
            *(Finish(each.result, origin=each.origin) for each in products),
            earlier,
        )
