from dataclasses import replace

from kbench.compiler.ir.expressions import Buffer, Expr, Load
from kbench.compiler.ir.program import Nest, Program, axis_vars
from kbench.compiler.ir.statements import Assign, Barrier, Body, Declare, Each, Statement
from kbench.compiler.ir.traversal import accesses, rewrite_expressions, rewrite_statements
from kbench.compiler.names import Names
from kbench.compiler.schedule.short_rows import dense_accesses, stages_rows


def promote_short_rows(program: Program) -> Program:
    """Where each thread has a short row to itself, move the block's rows through shared memory.

    The threads then read and write global memory side by side, and not each in its own row.
    """
    return program.with_bodies(
        lambda nest: _promote(nest) if stages_rows(nest, program.options) else nest.body
    )


def _promote(nest: Nest) -> Body:
    dense, axes, names = dense_accesses(nest), axis_vars(nest.axes), Names()
    shape = tuple(axis.tile for axis in nest.axes)

    def staged(load: Load) -> Load:
        # Padding would avoid some bank conflicts, but its arithmetic costs more than they do.
        name = names.fresh(f"{load.buffer.name}.tile")
        return Buffer(name, load.dtype, shape, "shared", axes=axes, flat=True)[axes]

    def rule(each: Statement) -> list[Statement]:
        if not isinstance(each, Each) or each.axes != axes:
            return [each]
        origin, used = each.origin, accesses([each])
        mine = [access for access in dense if access.load in used]
        tiles: dict[Expr, Load] = {access.load: staged(access.load) for access in mine}

        def together(copies: list[Assign]) -> list[Statement]:
            loops = [Each(axes, (copy,), cooperative=True, origin=origin) for copy in copies]
            return [Barrier(origin=origin), *loops, Barrier(origin=origin)] if copies else []

        return [
            *(Declare(tile.buffer, origin=origin) for tile in tiles.values()),
            *together([Assign(tiles[a.load], a.load, origin=origin) for a in mine if not a.written]),
            replace(each, body=rewrite_expressions(each.body, lambda expr: tiles.get(expr, expr))),
            *together([Assign(a.load, tiles[a.load], origin=origin) for a in mine if a.written]),
        ]

    return rewrite_statements(nest.body, rule)
