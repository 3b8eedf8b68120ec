"""Which tile of the result a number stands for. Tiles that run at once should share what they read."""

from kbench.compiler.cores.layout import Layout
from kbench.compiler.cores.scheduling import has_unequal_tiles
from kbench.compiler.ir.expressions import Const, Expr, Var, call, unflatten, where
from kbench.compiler.ir.program import points
from kbench.compiler.ir.tiles import start_of

BAND_ROWS = 2048
"""The blocks of a large GPU cover about a square of this side."""
CACHED_BYTES = 16 << 20
"""Keys and values of this size stay in the L2 cache."""

PART = Var("sum.part")


def tile_coordinates(layout: Layout, number: Expr) -> dict[Var, Expr]:
    """The position along each batch axis, the first row and column, and which part of the sum it is."""
    product = layout.product
    rows, columns, matrices = product.rows, product.columns, points(product.batch)
    per_part = layout.tile_count // product.summed.blocks
    within = number % per_part
    if has_unequal_tiles(product) and layout.head:
        # The last queries see the most keys, so they go first, in all the heads that the cache can hold.
        band = CACHED_BYTES // (2 * product.summed.extent * (layout.head.extent + columns.extent))
        matrix, tile = _in_bands(within, matrices, rows.tiles * columns.tiles, max(band, 1))
        row, column = Const(rows.tiles - 1) - tile // columns.tiles, tile % columns.tiles
    else:
        matrix, tile = unflatten(within, (matrices, rows.tiles * columns.tiles))
        row, column = _in_bands(tile, rows.tiles, columns.tiles, BAND_ROWS // rows.tile)
    batch = unflatten(matrix, [axis.extent for axis in product.batch])
    return {
        **{axis.var: at for axis, at in zip(product.batch, batch, strict=True)},
        start_of(rows.var): row * rows.tile,
        start_of(columns.var): column * columns.tile,
        PART: number // per_part,
    }


def _in_bands(number: Expr, height: int, width: int, band: int) -> tuple[Expr, Expr]:
    """The row and column in a grid that is walked down the columns of one band of rows after another."""
    band = min(band, height) if width > 1 else 1
    first, within = number // (band * width) * band, number % (band * width)
    if not (rest := height % band):
        return first + within % band, within // band
    is_whole = call("less", number, (height - rest) * width)
    return first + where(is_whole, within % band, within % rest), where(
        is_whole, within // band, within // rest
    )
