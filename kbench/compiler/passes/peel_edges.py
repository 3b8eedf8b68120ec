from dataclasses import replace
from itertools import groupby

from kbench.compiler.ir.cleanup import coordinate_ranges, tidy
from kbench.compiler.ir.expressions import TRUE, Const, substitute
from kbench.compiler.ir.guards import unguarded
from kbench.compiler.ir.indices import simplified
from kbench.compiler.ir.program import Nest, Program
from kbench.compiler.ir.statements import Body, For, Statement
from kbench.compiler.ir.traversal import index_definitions, rewrite_statements


def peel_edges(program: Program) -> Program:
    """In a row that is kept in registers, part the steps that can leave the row from those that cannot.

    Only the first and the last then have guards. Each guard costs a branch, and a register between sweeps.
    """
    return program.with_bodies(
        lambda nest: _peel(nest) if nest.cache in ("registers", "cluster") and nest.unroll == 1 else nest.body
    )


def _peel(nest: Nest) -> Body:
    definitions, ranges = index_definitions(nest.body), coordinate_ranges(nest)

    def steps(loop: For, start: int, stop: int) -> For:
        return replace(loop, start=Const(start), stop=Const(stop))

    def rule(loop: Statement) -> Body:
        if not isinstance(loop, For) or loop.kind != "unrollable":
            return (loop,)
        assert isinstance(loop.stop, Const)

        def is_inside(step: int) -> bool:
            safe, _ = unguarded(steps(loop, step, step + 1))
            return simplified(substitute(safe, definitions), ranges) == TRUE

        runs = [list(run) for _, run in groupby(range(int(loop.stop.value)), is_inside)]
        return tuple(steps(loop, run[0], run[-1] + 1) for run in runs)

    return tidy(nest, rewrite_statements(nest.body, rule))
