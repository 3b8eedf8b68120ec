from dataclasses import dataclass, replace

from kbench.compiler.ir.expressions import Buffer, Load
from kbench.compiler.ir.program import Program
from kbench.compiler.ir.statements import Barrier, Body, For, Statement
from kbench.compiler.ir.traversal import find, reads, writes


def place_barriers(program: Program) -> Program:
    """Remove the barriers that separate no conflicting accesses to shared memory.

    Earlier passes put one on each side of whatever they share, so that every stage is free of races.
    For OpenCL, a loop with barriers also ends with one: PoCL miscompiles it if threads can reach its end by
    different branches.
    """
    return program.with_bodies(
        lambda nest: (
            nest.body if nest.cores else _place(nest.body, _SharedAccesses(), program.options.for_opencl)[0]
        )
    )


@dataclass(frozen=True, slots=True)
class _SharedAccesses:
    """The shared buffers that were used since the last barrier."""

    read: frozenset[Buffer] = frozenset()
    written: frozenset[Buffer] = frozenset()

    def __or__(self, other: "_SharedAccesses") -> "_SharedAccesses":
        return _SharedAccesses(self.read | other.read, self.written | other.written)

    def conflicts(self, later: "_SharedAccesses") -> bool:
        return bool(self.written & (later.read | later.written) or self.read & later.written)


def _shared(loads: list[Load]) -> frozenset[Buffer]:
    return frozenset(load.buffer for load in loads if load.buffer.space == "shared" and not load.buffer.owned)


def _place(body: Body, pending: _SharedAccesses, close_loops: bool) -> tuple[Body, _SharedAccesses]:
    placed: list[Statement] = []
    for statement in body:
        if isinstance(statement, Barrier):
            continue
        is_taken_together = bool(find([statement], Barrier))
        if isinstance(statement, For) and is_taken_together and not close_loops:
            inner, after = _place(statement.body, pending, close_loops)
            # Iterate to a fixed point, since accesses at the end of one iteration precede those of the next.
            while pending | after != pending:
                pending |= after
                inner, after = _place(statement.body, pending, close_loops)
            placed.append(replace(statement, body=inner))
            continue
        traffic = _SharedAccesses(_shared(reads([statement])), _shared(writes([statement])))
        if pending.conflicts(traffic):
            placed.append(Barrier(origin=statement.origin))
            pending = _SharedAccesses()
        if isinstance(statement, For) and is_taken_together:
            inner, _ = _place(statement.body, _SharedAccesses(), close_loops)
            placed.append(replace(statement, body=(*inner, Barrier(origin=statement.origin))))
        else:
            pending |= traffic
            placed.append(statement)
    return tuple(placed), pending
