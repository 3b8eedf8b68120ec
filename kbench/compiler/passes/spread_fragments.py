import math
from collections.abc import Sequence
from dataclasses import replace

from kbench.compiler.cores.fragments import HALF, OCTET, PAIR, SLAB, Fragments, unrolled
from kbench.compiler.cores.layout import LANE, PIECE_PADDING, PIECE_ROWS, WARP_NUMBER, piece_buffer
from kbench.compiler.dtypes import FLOAT32
from kbench.compiler.ir.cleanup import with_plain_indices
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
)
from kbench.compiler.ir.program import Cores, Nest, Program
from kbench.compiler.ir.statements import (
    Assign,
    Body,
    Combine,
    Copy,
    Declare,
    Each,
    For,
    If,
    Let,
    Reduce,
    Statement,
)
from kbench.compiler.ir.tiles import Instruction, start_of
from kbench.compiler.ir.traversal import (
    accesses,
    rewrite_expressions,
    rewrite_statements,
    writes,
)
from kbench.core.device import WARP_SIZE
from kbench.core.findings import Origin

_MERGES = {"sum": "add", "max": "fmax"}
"""A NaN need not win a maximum, since it reaches the result through its own weight."""


def spread_fragments(program: Program) -> Program:
    """Have each thread visit the elements of a fragment that it holds in its own registers."""
    return program.with_core_bodies(_spread)


def _spread(nest: Nest, cores: Cores) -> Body:
    fragments = Fragments(nest, cores)

    def rule(statement: Statement) -> Sequence[Statement]:
        match statement:
            case Declare(buffer) if buffer.axes:
                return [Declare(fragments.registers(buffer), origin=statement.origin)]
            case Each(cooperative=True):
                return _through_shared(statement, fragments)
            case Each():
                return [_in_place(statement, fragments)]
            case Reduce(kind, (target,), (value,)):
                return [Assign(target, call(_MERGES[kind], target, value), origin=statement.origin)]
            case Combine(kind, (target,)):
                others = (Call("shuffle_xor", (target, Const(mask)), target.dtype) for mask in (1, 2))
                return [
                    Assign(target, call(_MERGES[kind], target, each), origin=statement.origin)
                    for each in others
                ]
        return [statement]

    return with_plain_indices(rewrite_statements(nest.body, rule), {})


def _position(axis: Var, offset: Expr, origin: Origin) -> Let:
    return Let(axis, start_of(axis) + offset, origin=origin)


def _along_row(each: Each, nest: Nest, row: Expr, column: Expr, lane: Var, count: int) -> Body:
    """`each` for `count` neighbours in a row of the tile. What it stores must lie within the array."""
    origin, body = each.origin, each.body
    if any(load.buffer.space == "global" for load in writes(body)):
        axes = map(nest.axis, each.axes)
        inside = all_of(call("less", axis.var, axis.extent) for axis in axes if axis.extent % axis.tile)
        body = (If(inside, body, (), "guard", origin=origin),)
    lanes = For(
        lane, ZERO, Const(count), 1, (_position(each.axes[1], column, origin), *body), "lanes", origin=origin
    )
    return _position(each.axes[0], row, origin), lanes


def _in_place(each: Each, fragments: Fragments) -> Statement:
    def in_registers(expr: Expr) -> Expr:
        return fragments.element(expr.buffer) if isinstance(expr, Load) and expr.buffer.axes else expr

    origin, own = each.origin, replace(each, body=rewrite_expressions(each.body, in_registers))
    if len(each.axes) == 1:
        body = unrolled(HALF, 2, [_position(each.axes[0], fragments.row(), origin), *own.body], origin)
    else:
        pairs = _along_row(own, fragments.nest, fragments.row(), fragments.column(each.axes[1]), PAIR, 2)
        body = unrolled(OCTET, fragments.width(each.axes[1]) // 8, [unrolled(HALF, 2, pairs, origin)], origin)
    return unrolled(SLAB, fragments.slabs, [body], origin)


def _through_shared(each: Each, fragments: Fragments) -> Body:
    """Each warp turns a piece of 8 rows at a time, so that its lanes lie side by side along a row."""
    nest, origin = fragments.nest, each.origin
    rows, columns = map(nest.axis, each.axes)
    results = list(dict.fromkeys(load for load in accesses(each.body) if load.buffer.axes))
    buffer = piece_buffer(rows, columns, fragments.cores, len(results))
    width = buffer.shape[-1] - PIECE_PADDING
    per_lane = width * PIECE_ROWS // WARP_SIZE
    vector = math.gcd(per_lane, columns.extent, 4)
    piece, turn, lane = Var("piece."), Var("turn."), Var("vector.lane")
    position = (turn * WARP_SIZE + LANE) * vector
    row, column = position // width, position % width

    puts: list[Statement] = []
    gets: list[Statement] = []
    turned: dict[Expr, Expr] = {}
    for number, result in enumerate(results):
        held = fragments.registers(result.buffer)[SLAB, (piece * (width // 8) + OCTET) * 4 + HALF * 2]
        place = buffer[WARP_NUMBER, LANE // 4 + number * PIECE_ROWS, OCTET * 8 + LANE % 4 * 2]
        puts.append(Copy(place, held, 2, origin=origin))
        values = Buffer(f"{result.buffer.name}.values", FLOAT32, (vector,), "register")
        ends = values[ZERO], buffer[WARP_NUMBER, row + number * PIECE_ROWS, column]
        get = Copy(*ends, vector, origin=origin) if vector > 1 else Assign(*ends, origin=origin)
        gets += [Declare(values, origin=origin), get]
        turned[result] = values[lane]

    own = replace(each, body=rewrite_expressions(each.body, lambda expr: turned.get(expr, expr)))
    first = fragments.team_start(columns.var) + piece * width + column
    lanes = _along_row(own, nest, fragments.half_start() + row, first + lane, lane, vector)
    turns = For(turn, ZERO, Const(per_lane // vector), 1, (*gets, *lanes), origin=origin)
    meet = Instruction("sync_warp", origin=origin)
    body = [unrolled(OCTET, width // 8, puts, origin), meet, turns, meet]
    halves = unrolled(HALF, 2, [unrolled(piece, fragments.width(columns.var) // width, body, origin)], origin)
    return Declare(buffer, origin=origin), unrolled(SLAB, fragments.slabs, [halves], origin)
