from dataclasses import replace

from kbench.compiler.cores.attention import Attention, element, fragment
from kbench.compiler.cores.layout import Layout
from kbench.compiler.cores.products import Operand, read_product
from kbench.compiler.cores.tile_order import PART, tile_coordinates
from kbench.compiler.dtypes import FLOAT32
from kbench.compiler.ir.cleanup import with_plain_indices
from kbench.compiler.ir.expressions import BLOCK_INDEX, ZERO, Call, Const, Expr, Var, call
from kbench.compiler.ir.indices import Bounds
from kbench.compiler.ir.program import Nest, Program
from kbench.compiler.ir.statements import Assign, Body, Declare, Each, For, Let
from kbench.compiler.ir.tiles import Fetch, Multiply, Staged, start_of
from kbench.compiler.ir.traversal import rewrite_expressions, substituted
from kbench.compiler.passes.bind_loops import needs_64_bits


def tile_contractions(program: Program) -> Program:
    """Write each product for the tensor cores as what a block does with whole tiles.

    for each i, j:                       for each of the block's tiles:
        c = 0                                for each i, j: c[i, j] = 0
        for each k:               ->         for each step along k:
            c += a[i, k] * b[k, j]               fetch a.tile and b.tile
        out[i, j] = c                            c += a.tile @ b.tile
                                             for each i, j: out[i, j] = c[i, j]
    """
    return replace(program, nests=tuple(map(_tiled, program.nests)))


def _tiled(nest: Nest) -> Nest:
    if not nest.cores or not (product := read_product(nest)):
        return nest
    layout, origin, number = Layout(product, nest.cores), nest.origin, Var("tile.number")
    summing, results = (_attention if product.softmax else _products)(layout)
    ending = rewrite_expressions(
        product.epilogue, lambda e: PART if isinstance(e, Call) and e.op == "part" else e
    )
    is_staged = nest.cores.epilogue == "shared"
    body = (
        *(Let(var, value, origin=origin) for var, value in tile_coordinates(layout, number).items()),
        *summing,
        Each((product.rows.var, product.columns.var), substituted(ending, results), is_staged, origin=origin),
    )
    tiles = For(number, BLOCK_INDEX[0], Const(layout.tile_count), nest.cores.blocks, body, origin=origin)
    shared = (Declare(tile.buffer, origin=origin) for tile in layout.tiles.values())
    ranges: dict[Expr, Bounds] = {number: (0, layout.tile_count - 1), PART: (0, product.summed.blocks - 1)}
    return replace(nest, body=with_plain_indices((*shared, tiles), ranges), wide=needs_64_bits(nest))


def _step(layout: Layout) -> Var:
    return Var(f"{layout.product.summed.var.name}.step")


def _steps(layout: Layout) -> tuple[Expr, Expr]:
    first = PART * layout.steps
    return first, call("minimum", first + layout.steps, layout.product.summed.tiles)


def _fetch(layout: Layout, operand: Operand) -> Fetch:
    product = layout.product
    starts: dict[Var, Expr] = {axis.var: start_of(axis.var) for axis in (product.rows, product.columns)}
    starts[product.summed.var] = _step(layout) * product.summed.tile
    origin = next((t.origin for t in product.terms if operand in (t.left, t.right)), None)
    origin = origin or (product.softmax or product.terms[0]).origin
    corner = starts.get(operand.outer, ZERO), starts.get(operand.inner, ZERO)
    ends = layout.axes[operand.outer].extent, layout.axes[operand.inner].extent
    return Fetch(layout.tiles[operand], corner, operand.value, ends, operand.window, origin=origin)


def _products(layout: Layout) -> tuple[Body, dict[Var, Expr]]:
    product, origin = layout.product, layout.product.terms[0].origin
    sums = {term: fragment(term.target.name, product.rows, product.columns) for term in product.terms}
    zeros = tuple(Assign(element(each), Const(0, FLOAT32), origin=t.origin) for t, each in sums.items())
    step = (
        *(_fetch(layout, operand) for operand in product.operands),
        *(
            Multiply(each, layout.tiles[t.left], layout.tiles[t.right], origin=t.origin)
            for t, each in sums.items()
        ),
    )
    body = (
        *(Declare(each, origin=origin) for each in sums.values()),
        Each((product.rows.var, product.columns.var), zeros, origin=origin),
        For(_step(layout), *_steps(layout), 1, (Staged(step, origin=origin),), origin=origin),
    )
    return body, {term.target: element(each) for term, each in sums.items()}


def _attention(layout: Layout) -> tuple[Body, dict[Var, Expr]]:
    attention, summed, step = Attention(layout), layout.product.summed, _step(layout)
    queries, keys, values = (_fetch(layout, operand) for operand in layout.product.operands)
    origin = values.origin
    body = (
        Let(start_of(summed.var), step * summed.tile, origin=origin),
        *attention.step(queries, keys, values),
    )
    sweep = For(step, *attention.visible_steps(*_steps(layout)), 1, body, origin=origin)
    return (
        *attention.start(),
        Staged((queries, sweep), origin=queries.origin),
        *attention.finish(),
    ), attention.results
