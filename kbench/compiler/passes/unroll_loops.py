from dataclasses import replace

from kbench.compiler.ir.expressions import TRUE, ZERO, Const, Var, call, variables
from kbench.compiler.ir.guards import unguarded
from kbench.compiler.ir.program import Nest, Program
from kbench.compiler.ir.statements import Body, For, If, Let, Statement
from kbench.compiler.ir.traversal import accesses, bodies, rewrite_statements, substituted
from kbench.compiler.schedule.limits import MAX_REGISTER_ELEMENTS
from kbench.core.arithmetic import ceil_div

MAX_UNROLLED = 4096
"""The most statements to generate. More would take minutes to compile and overflow the instruction cache."""


def unroll_loops(program: Program) -> Program:
    """Unroll by `unroll`, with an unguarded fast path if one test can prove all accesses in bounds.

    Loops that index register arrays are always unrolled, because registers cannot be indexed at run time.
    """

    def unroll(nest: Nest) -> Body:
        body = rewrite_statements(nest.body, lambda statement: [_with_fast_path(statement, nest.unroll)])
        return rewrite_statements(body, lambda statement: [_within_reason(_for_registers(statement))])

    return program.with_bodies(unroll)


def _with_fast_path(loop: Statement, factor: int) -> Statement:
    if not isinstance(loop, For) or loop.kind != "unrollable":
        return loop
    assert isinstance(loop.stop, Const)
    steps, origin = int(loop.stop.value), loop.origin
    if factor == 1:
        return replace(loop, kind="serial")
    if steps > factor:
        turn = Var(f"{loop.var.name}.turn")
        step = turn * factor + loop.var
        body = substituted(loop.body, {loop.var: step})
        if steps % factor:
            body = (If(call("less", step, steps), body, (), "guard", origin=origin),)
        inner = _with_fast_path(replace(loop, stop=Const(factor), body=body), factor)
        return For(turn, ZERO, Const(ceil_div(steps, factor)), 1, (inner,), origin=origin)
    safe, bare = unguarded(loop)
    fast = replace(bare, kind="unrolled")
    return (
        fast
        if safe == TRUE
        else If(safe, (fast,), (replace(loop, kind="serial"),), "fast path", origin=origin)
    )


def _for_registers(loop: Statement) -> Statement:
    if not isinstance(loop, For) or not isinstance(loop.start, Const) or not isinstance(loop.stop, Const):
        return loop
    registers = [load for load in accesses(loop.body) if load.buffer.space == "register"]
    if any(loop.var in variables(load) and load.buffer.size <= MAX_REGISTER_ELEMENTS for load in registers):
        return replace(loop, kind="unrolled")
    return loop


def _within_reason(loop: Statement) -> Statement:
    if isinstance(loop, For) and _unrolled_length(loop) > MAX_UNROLLED:
        return replace(loop, kind="serial")
    return loop


def _unrolled_length(statement: Statement) -> int:
    inside = sum(_unrolled_length(each) for body in bodies(statement) for each in body)
    match statement:
        case For(_, Const(start), Const(stop), step, _, "unrolled"):
            return inside * len(range(int(start), int(stop), step))
    return inside or int(not isinstance(statement, Let))
