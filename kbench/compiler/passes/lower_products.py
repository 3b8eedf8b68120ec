from collections.abc import Sequence

import numpy as np

from kbench.compiler.cores.fragments import OCTET, SLAB, Fragments, unrolled
from kbench.compiler.cores.layout import LANE, STEP_BYTES, swizzled
from kbench.compiler.dtypes import FLOAT32
from kbench.compiler.ir.cleanup import tidy
from kbench.compiler.ir.expressions import TRUE, ZERO, Buffer, Call, Const, Expr, Load, Var, call
from kbench.compiler.ir.program import Cores, Nest, Program
from kbench.compiler.ir.statements import Assign, Body, Declare, Let, Statement
from kbench.compiler.ir.tiles import Finish, Instruction, Multiply, Tile
from kbench.compiler.ir.traversal import rewrite_statements
from kbench.compiler.schedule.limits import ACCESS_BYTES

_UINT32, _UINT64 = np.dtype("uint32"), np.dtype("uint64")
_SLICE, _WORD = Var("slice."), Var("word.")


def lower_products(program: Program) -> Program:
    """Spell out each product of tiles, 32 bytes of the summed axis at a time.

    On sm_90 `wgmma` reads the tiles where they lie. On sm_80 `ldmatrix` loads registers for `mma.sync`.
    """

    def lower(nest: Nest, cores: Cores) -> Body:
        fragments = Fragments(nest, cores)

        def rule(statement: Statement) -> Sequence[Statement]:
            match statement:
                case Multiply():
                    product = _Product(statement, fragments)
                    return product.by_warpgroup() if cores.is_hopper else product.by_warp()
                case Finish(result):
                    wait = Instruction("wait_for_products", (), (0,), origin=statement.origin)
                    return wait, _pinned(fragments.registers(result), statement)
            return [statement]

        return tidy(nest, rewrite_statements(nest.body, rule))

    return program.with_core_bodies(lower)


def _pinned(registers: Buffer, user: Statement) -> Statement:
    pin = Instruction(
        "pin", (registers[SLAB, ZERO],), (registers.dtype.name, registers.shape[1]), origin=user.origin
    )
    return unrolled(SLAB, registers.shape[0], [pin], user.origin)


class _Product:
    def __init__(self, product: Multiply, fragments: Fragments) -> None:
        self._product, self._fragments, self._origin = product, fragments, product.origin
        _, self._columns = product.result.axes
        right = product.right
        (self._summed,) = set(right.axes) - {self._columns}
        self._depth = STEP_BYTES // right.dtype.itemsize
        self._slices = right.shape[right.axes.index(self._summed)] // self._depth
        self._result = fragments.registers(product.result)
        self._width = fragments.width(self._columns)

    def _is_transposed(self, operand: Tile | Buffer) -> bool:
        return isinstance(operand, Tile) and operand.axes[0] == self._summed

    def _narrowed(self, fragment: Buffer) -> tuple[Buffer, list[Statement]]:
        """A result's registers are in the order of a left operand's, once neighbours share a word."""
        wide = self._fragments.registers(fragment)
        words = Buffer(f"{fragment.name}.words", _UINT32, (wide.shape[0], wide.shape[1] // 2), "register")
        pair = wide[SLAB, _WORD * 2], wide[SLAB, _WORD * 2 + 1]
        pack = Assign(
            words[SLAB, _WORD],
            Call(f"pack_{self._product.right.dtype.name}", pair, _UINT32),
            origin=self._origin,
        )
        loops = unrolled(
            SLAB, words.shape[0], [unrolled(_WORD, words.shape[1], [pack], self._origin)], self._origin
        )
        return words, [Declare(words, origin=self._origin), loops]

    def by_warpgroup(self) -> list[Statement]:
        product, fragments, origin = self._product, self._fragments, self._origin
        before: list[Statement] = []
        if isinstance(product.left, Tile):
            left = self._described(product.left, fragments.slab_start())
            source = "transposed" if self._is_transposed(product.left) else "shared"
        else:
            words, before = self._narrowed(product.left)
            before += [_pinned(words, product), _pinned(self._result, product)]
            left, source = words[SLAB, _SLICE * 4], "registers"
        right = self._described(product.right, fragments.team_start(self._columns))
        adds = TRUE if product.adds else call("greater", _SLICE, 0)
        variant = self._width, product.right.dtype.name, source, int(self._is_transposed(product.right))
        operands = {Var("left.tile", _UINT64): left, Var("right.tile", _UINT64): right}
        lets = [Let(var, value, origin=origin) for var, value in operands.items() if value.dtype == _UINT64]
        args = (var if value.dtype == _UINT64 else value for var, value in operands.items())
        one = Instruction("wgmma", (self._result[SLAB, ZERO], *args, adds), variant, origin=origin)
        return [
            *before,
            Instruction("begin_products", origin=origin),
            unrolled(_SLICE, self._slices, [unrolled(SLAB, fragments.slabs, [*lets, one], origin)], origin),
            Instruction("commit_products", origin=origin),
        ]

    def _described(self, tile: Tile, start: Expr) -> Expr:
        """The descriptor of the present slice, from `start` on along the tile's other axis."""
        panel_size, along = tile.shape[0] * tile.panel, _SLICE * self._depth
        if self._is_transposed(tile):
            first, offset = start // tile.panel * panel_size, along * tile.panel
        else:
            first, offset = start * tile.panel, along // tile.panel * panel_size + along % tile.panel
        # The two strides are those to the next panel and to the next 8 rows. Without a swizzle, the first is
        # always the one along the summed axis.
        strides = [panel_size * tile.dtype.itemsize, 8 * tile.panel_bytes]
        if tile.panel_bytes == ACCESS_BYTES and self._is_transposed(tile):
            strides.reverse()
        sizes = offset * tile.dtype.itemsize, *map(Const, strides), Const(tile.panel_bytes)
        return Call("describe", (tile.buffer[tile.stage, first], *sizes), _UINT64)

    def by_warp(self) -> list[Statement]:
        product, fragments, origin = self._product, self._fragments, self._origin
        before: list[Statement] = []
        loads: list[Statement] = []
        if isinstance(product.left, Tile):
            words = Buffer(f"{product.left.name}.left", _UINT32, (fragments.slabs, 4), "register")
            left = words[SLAB, ZERO]
            load = self._loaded(left, product.left, fragments.slab_start(), LANE // 8 % 2, LANE // 16)
            loads = [Declare(words, origin=origin), unrolled(SLAB, fragments.slabs, [load], origin)]
        else:
            words, before = self._narrowed(product.left)
            left = words[SLAB, _SLICE * 4]
        if not product.adds:
            zero = Assign(self._result[SLAB, _WORD], Const(0, FLOAT32), origin=origin)
            before.append(
                unrolled(SLAB, fragments.slabs, [unrolled(_WORD, self._width // 2, [zero], origin)], origin)
            )
        # One load brings the right operand for two octets of columns.
        right, both = Buffer(f"{product.right.name}.right", _UINT32, (4,), "register"), Var("octet.pair")
        start = fragments.team_start(self._columns) + both * 16
        args = self._result[SLAB, both * 8 + OCTET * 4], left, right[OCTET * 2]
        one = Instruction("mma", args, (product.right.dtype.name,), origin=origin)
        columns = [
            Declare(right, origin=origin),
            self._loaded(right[ZERO], product.right, start, LANE // 16, LANE // 8 % 2),
            unrolled(SLAB, fragments.slabs, [unrolled(OCTET, 2, [one], origin)], origin),
        ]
        return [
            *before,
            unrolled(
                _SLICE, self._slices, [*loads, unrolled(both, self._width // 16, columns, origin)], origin
            ),
        ]

    def _loaded(self, target: Load, tile: Tile, start: Expr, side: Expr, half: Expr) -> Instruction:
        """Each 8 lanes name the rows of one square: a `half` of the slice, at `start + 8 * side`."""
        if is_transposed := self._is_transposed(tile):
            row, piece = _SLICE * 16 + half * 8 + LANE % 8, start // 8 + side
        else:
            row, piece = start + side * 8 + LANE % 8, _SLICE * 2 + half
        source = tile.buffer[tile.stage, swizzled(tile, row, piece)]
        return Instruction("load_matrices", (target, source), (int(is_transposed),), origin=self._origin)
