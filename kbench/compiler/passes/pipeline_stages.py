from collections.abc import Iterator
from dataclasses import replace

from kbench.compiler.cores.layout import LANE, WARP_NUMBER
from kbench.compiler.cores.specializing import specialized
from kbench.compiler.ir.cleanup import with_plain_indices
from kbench.compiler.ir.expressions import THREAD_INDEX, ZERO, Expr, Var, call, substitute
from kbench.compiler.ir.program import Cores, Nest, Program
from kbench.compiler.ir.statements import Barrier, Body, For, If, Let, Statement
from kbench.compiler.ir.tiles import Fetch, Instruction, Staged
from kbench.compiler.ir.traversal import find, rewrite_statements, with_bodies, with_expressions
from kbench.core.device import WARP_SIZE


def pipeline_stages(program: Program) -> Program:
    """Fetch the tiles of later steps into other stages while one is being multiplied.

    On sm_90 a warpgroup of its own runs ahead, and mbarriers say which stages are full and which are empty.
    On sm_80 all threads start the copies for a later step, and meet at one barrier in each step.
    """
    return program.with_core_bodies(_pipelined)


def _pipelined(nest: Nest, cores: Cores) -> Body:
    thread, origin = THREAD_INDEX[0], nest.origin
    warp = call("same_in_warp", thread // WARP_SIZE) if cores.is_hopper else thread // WARP_SIZE
    body = specialized(nest, cores) if cores.is_hopper else _in_turn(nest.body)
    return with_plain_indices(
        (Let(WARP_NUMBER, warp, origin=origin), Let(LANE, thread % WARP_SIZE, origin=origin), *body), {}
    )


def _in_turn(body: Body) -> Iterator[Statement]:
    """What is fetched outside a loop is waited for with that loop's first step."""
    for statement in body:
        if isinstance(statement, For) and not find(statement.body, For) and find(statement.body, Staged):
            yield from _looking_ahead(statement)
        elif isinstance(statement, Staged):
            yield Let(statement.fetches[0].tile.stage, ZERO, origin=statement.origin)
            yield from (replace(fetch, stage=ZERO) for fetch in statement.fetches)
            yield from _in_turn(statement.rest)
        else:
            yield with_bodies(statement, lambda inner: tuple(_in_turn(inner)))


def _looking_ahead(loop: For) -> Body:
    origin, fetches = loop.origin, find(loop.body, Fetch)
    stages, early = fetches[0].tile.stages, Var("early.step")

    def start(step: Expr) -> Body:
        """A group is closed even if it is empty, so that their number tells which step is complete."""
        moved = (with_expressions(each, lambda e: substitute(e, {loop.var: step})) for each in fetches)
        copies = tuple(replace(each, stage=(step - loop.start) % stages) for each in moved)
        return If(call("less", step, loop.stop), copies, origin=origin), Instruction(
            "commit_copies", origin=origin
        )

    rings = dict.fromkeys(fetch.tile.stage for fetch in fetches)
    body = (
        Instruction("wait_for_copies", (), (stages - 2,), origin=origin),
        Barrier(origin=origin),
        *start(loop.var + (stages - 1)),
        *(Let(stage, (loop.var - loop.start) % stages, origin=origin) for stage in rings),
        *rewrite_statements(loop.body, lambda each: each.rest if isinstance(each, Staged) else [each]),
    )
    return (
        For(early, ZERO, ZERO + (stages - 1), 1, start(loop.start + early), origin=origin),
        replace(loop, body=body),
        Instruction("wait_for_copies", (), (0,), origin=origin),
    )
