"""Where a scheduled product's tiles lie in shared memory, and its fragments in the warps' registers."""

import math
from dataclasses import dataclass
from functools import cached_property

from kbench.compiler.cores.products import Operand, Product
from kbench.compiler.dtypes import FLOAT32
from kbench.compiler.ir.expressions import ZERO, Buffer, Expr, Var, call
from kbench.compiler.ir.program import Axis, Cores, points
from kbench.compiler.ir.tiles import Tile
from kbench.compiler.names import Names
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.core.arithmetic import ceil_div, rounded_up
from kbench.core.device import REGISTERS_PER_MULTIPROCESSOR, WARP_SIZE

WARPGROUP = 128
STEP_BYTES = 32
"""How much of the summed axis one instruction takes."""
SHARED_BYTES = {"sm_80": 163 * 1024, "sm_90": 227 * 1024}
PIECE_ROWS, PIECE_COLUMNS, PIECE_PADDING = 8, 64, 8
"""The part of a fragment that a warp passes through shared memory at a time."""

LANE, WARP_NUMBER = Var("lane."), Var("warp.")


def slab_rows(cores: Cores) -> int:
    """The rows of one instruction's result."""
    return 64 if cores.is_hopper else 16


def share(axis: Axis) -> int:
    """How much of the tile one warp or warpgroup has."""
    return axis.tile // axis.warps


def piece_buffer(rows: Axis, columns: Axis, cores: Cores, results: int) -> Buffer:
    warps = rows.warps * columns.warps * slab_rows(cores) // 16
    width = math.gcd(share(columns), PIECE_COLUMNS // results)
    return Buffer("result.piece", FLOAT32, (warps, results * PIECE_ROWS, width + PIECE_PADDING), "shared")


def producer_registers(computes: bool) -> int:
    """One thread that starts copies needs far fewer than a warpgroup that computes operands."""
    return 88 if computes else 24


def register_limit(threads: int, resident: int) -> int:
    return min(REGISTERS_PER_MULTIPROCESSOR // (rounded_up(threads, WARPGROUP) * resident) // 8 * 8, 248)


def consumer_registers(threads: int, resident: int, computes: bool) -> int:
    """What each of the other warpgroups can have, once the producer has handed over what it can spare."""
    limit, consumers = register_limit(threads, resident), threads // WARPGROUP - 1
    spare = max(limit - producer_registers(computes), 0)
    return min(limit + spare // consumers // 8 * 8, 248)


@dataclass(frozen=True)
class Layout:
    product: Product
    cores: Cores

    @property
    def head(self) -> Axis | None:
        if not (softmax := self.product.softmax):
            return None
        step = STEP_BYTES // softmax.values.value.dtype.itemsize
        return Axis(
            softmax.head.var, softmax.head.extent, "contracted", ceil_div(softmax.head.extent, step) * step
        )

    @property
    def threads(self) -> int:
        """On sm_90 one more warpgroup fetches the operands."""
        teams = self.product.rows.warps * self.product.columns.warps
        return (teams + 1) * WARPGROUP if self.cores.is_hopper else teams * WARP_SIZE

    @property
    def tile_count(self) -> int:
        product = self.product
        return points(product.batch) * product.rows.tiles * product.columns.tiles * product.summed.blocks

    @property
    def steps(self) -> int:
        """How many tiles of the summed axis a block adds up for one result."""
        return ceil_div(self.product.summed.tiles, self.product.summed.blocks)

    @property
    def axes(self) -> dict[Var, Axis]:
        product = self.product
        return {axis.var: axis for axis in (product.rows, product.columns, product.summed, self.head) if axis}

    @cached_property
    def tiles(self) -> dict[Operand, Tile]:
        """A product's operands share a ring of stages. Queries, keys and values each have their own."""
        product, names, tiles = self.product, Names(), {}
        for number, operand in enumerate(product.operands):
            outer, inner, dtype = self.axes[operand.outer], self.axes[operand.inner], operand.value.dtype
            # A warpgroup's part must begin with a panel.
            side = share(inner) if self.cores.is_hopper else inner.tile
            panel = math.gcd(side, max(self.cores.swizzle, ACCESS_BYTES) // dtype.itemsize)
            ring = ("queries", "keys", "values")[number] if product.softmax else "operands"
            stages = self.cores.stages
            if ring == "queries":
                stages = 2 if 0 < self.cores.blocks < self.tile_count else 1
            name = f"{names.fresh(operand.name)}.tile"
            tiles[operand] = Tile(
                name, dtype, (outer.var, inner.var), (outer.tile, inner.tile), panel, stages, ring
            )
        return tiles

    @property
    def shared_bytes(self) -> int:
        buffers = [tile.buffer for tile in self.tiles.values()]
        if self.cores.epilogue == "shared":
            buffers.append(
                piece_buffer(self.product.rows, self.product.columns, self.cores, len(self.product.terms))
            )
        barriers = sum({tile.ring: 16 * tile.stages for tile in self.tiles.values()}.values())
        return sum(each.size * each.dtype.itemsize for each in buffers) + barriers * self.cores.is_hopper

    @property
    def fragment_registers(self) -> int:
        """Attention holds its scores, and half as much again for the weights in 16 bits."""
        product = self.product
        width = (
            share(product.columns) * len(product.terms) + bool(product.softmax) * product.summed.tile * 3 // 2
        )
        return share(product.rows) // slab_rows(self.cores) * width // 2

    def has_registers(self, resident: int, working: int) -> bool:
        """Whether a thread can have its fragments, and `working` registers besides."""
        limit = register_limit(self.threads, resident)
        if not self.cores.is_hopper:
            return self.fragment_registers + working <= limit
        product = self.product
        raised = consumer_registers(self.threads, resident, any(not each.window for each in product.operands))
        # The assembler wants room for one wgmma even before the producer has handed over its registers.
        widest = max(share(product.columns), product.summed.tile * bool(product.softmax)) // 2
        return self.fragment_registers + working <= raised and widest + working <= limit


def swizzled(tile: Tile, row: Expr, piece: Expr) -> Expr:
    """Where a stage of `tile` keeps one of the 16-byte pieces of a row, in elements."""
    per_row = tile.panel_bytes // ACCESS_BYTES
    place = call("bitwise_xor", piece % per_row, row % 8 // (8 // per_row)) if per_row > 1 else ZERO
    return ((piece // per_row * tile.shape[0] + row) * per_row + place) * (tile.panel // per_row)
