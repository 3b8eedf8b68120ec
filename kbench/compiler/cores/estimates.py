"""Which tiles are worth trying for a product, and about how long each would take on an H100."""

import math

from kbench.compiler.cores.layout import Layout, share
from kbench.compiler.cores.products import Operand, Product
from kbench.compiler.ir.program import points
from kbench.core.arithmetic import ceil_div
from kbench.core.device import MULTIPROCESSORS, SECTOR_BYTES

_HOPPER_TILES = (
    *((128, 256, 128), (256, 128, 128), (128, 192, 128), (128, 128, 128), (64, 256, 128)),
    *((64, 128, 128), (128, 64, 128), (64, 64, 128), (64, 128, 256), (64, 64, 256), (64, 32, 256)),
)
_AMPERE_TILES = (128, 128, 64), (64, 128, 128), (128, 64, 128), (64, 64, 128), (32, 64, 128), (32, 32, 128)
"""Rows, columns, and bytes of the summed axis."""

_PRODUCTS_PER_NS = 3000
"""Multiplications by one multiprocessor's tensor cores."""
_CACHED_BYTES_PER_NS = 90
_UNCACHED_BYTES_PER_NS = 35
"""What one multiprocessor can fetch from the L2 cache, and from memory."""
_MEMORY_BYTES_PER_NS = 3000
_COMPUTED_BYTES, _COMPUTED_NS = 16 << 10, 900
"""Threads that compute an operand wait for memory once for each so many bytes."""
_STORED_RESULTS_PER_NS = 20
_STEP_NS = 60
_TILE_NS = 300
_LAUNCH_NS = 1500


def usual_tiles(product: Product, arch: str) -> list[tuple[int, int, int]]:
    """Largest first."""
    if not product.softmax:
        size = product.operands[0].value.dtype.itemsize
        return [
            (m, n, depth // size) for m, n, depth in (_HOPPER_TILES if arch == "sm_90" else _AMPERE_TILES)
        ]
    columns = ceil_div(product.columns.extent, ceil_div(product.columns.extent, 256))
    # With short heads the softmax takes as long as the products, and a third warpgroup fills the gaps.
    queries = (128, 64, 32) if arch == "sm_80" else (192, 128, 64) if columns <= 64 else (128, 64)
    keys = (128, 64, 32) if arch == "sm_90" else (64, 32)
    return [(rows, columns, count) for rows in queries for count in keys]


def useful_stages(layout: Layout) -> int:
    """More stages than a block has steps would stay empty."""
    if layout.product.softmax:
        return 2
    if layout.cores.is_hopper:
        return layout.steps * ceil_div(layout.tile_count, MULTIPROCESSORS)
    return min(layout.steps, 4)


def nanoseconds(layout: Layout) -> float:
    product = layout.product
    rows, columns, parts = product.rows, product.columns, product.summed.blocks
    tile = layout.steps * _step(layout) + rows.tile * columns.tile / _STORED_RESULTS_PER_NS + _TILE_NS
    computing = ceil_div(layout.tile_count, MULTIPROCESSORS) * tile
    read = sum(
        each.dtype.itemsize * math.prod(layout.axes[var].extent for var in each.axes)
        for each in layout.tiles.values()
    )
    rate = _UNCACHED_BYTES_PER_NS * (
        1 if product.softmax else min(layout.cores.stages / min(layout.steps, 4), 1)
    )
    reading = read * points(product.batch) / min(_MEMORY_BYTES_PER_NS, layout.tile_count * rate)
    results = points([*product.batch, rows, columns]) * (3 if product.softmax else len(product.terms))
    merging = _LAUNCH_NS + 6 * parts * results / _MEMORY_BYTES_PER_NS if parts > 1 else 0
    # The two never overlap wholly, which also tells apart the schedules that memory bounds.
    return max(computing, reading) + min(computing, reading) / 10 + merging


def _step(layout: Layout) -> float:
    product = layout.product
    rows, columns, summed = product.rows, product.columns, product.summed
    width = columns.tile * len(product.terms) + (layout.head.tile if layout.head else 0)
    # With few columns, a warp waits for the left operand to come from shared memory.
    multiplying = rows.tile * width * summed.tile / _PRODUCTS_PER_NS * max(1, 0.5 + 32 / share(columns))
    if product.softmax:
        # Only other warps can multiply while one takes its exponentials, and each step rescales the result.
        multiplying *= (1 + 128 / min(rows.tile * layout.cores.resident, 192)) * (1 + 16 / summed.tile)
    tiles = {operand: tile for operand, tile in layout.tiles.items() if tile.ring != "queries"}
    copying = (
        sum(tile.bytes * _waste(operand, layout) for operand, tile in tiles.items()) / _CACHED_BYTES_PER_NS
    )
    waits = sum(
        ceil_div(tile.bytes, _COMPUTED_BYTES) for operand, tile in tiles.items() if not operand.window
    )
    return max(multiplying, copying, waits * _COMPUTED_NS) + _STEP_NS


def _waste(operand: Operand, layout: Layout) -> float:
    """Rows beyond the array take longer than real ones, and one that starts in mid-sector reads more."""
    outer, window = layout.axes[operand.outer], operand.window
    if 2 * outer.extent <= outer.tile:
        return 2
    return 1.25 if window and window.strides[0] * operand.value.dtype.itemsize % SECTOR_BYTES else 1
