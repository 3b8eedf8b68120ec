from collections.abc import Sequence

from kbench.compiler.cores.layout import WARPGROUP, swizzled
from kbench.compiler.dtypes import INDEX
from kbench.compiler.ir.cleanup import with_plain_indices
from kbench.compiler.ir.expressions import (
    THREAD_INDEX,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Var,
    all_of,
    call,
    substitute,
    where,
)
from kbench.compiler.ir.program import Cores, Nest, Program
from kbench.compiler.ir.statements import Assign, Body, Copy, Declare, For, If, Let, Statement
from kbench.compiler.ir.tiles import Fetch, Instruction, MapOf, Window
from kbench.compiler.ir.traversal import rewrite_statements
from kbench.compiler.schedule.limits import ACCESS_BYTES
from kbench.core.arithmetic import ceil_div
from kbench.core.tensor_maps import TYPE_NAMES, TensorMap

_SWIZZLES = (16, 32, 64, 128)
_PROMOTE_128_BYTES = 2


def lower_fetches(program: Program) -> Program:
    """Spell out each fetch: TMA copies on sm_90, `cp.async` on sm_80, or stores of computed values."""

    def lower(nest: Nest, cores: Cores) -> Body:
        def rule(fetch: Statement) -> Sequence[Statement]:
            if not isinstance(fetch, Fetch):
                return [fetch]
            if fetch.window and cores.is_hopper:
                return _by_engine(fetch, fetch.window)
            pieces = _Pieces(fetch, WARPGROUP if cores.is_hopper else cores.threads)
            return pieces.copied() if fetch.window else pieces.computed()

        return with_plain_indices(
            rewrite_statements(nest.body, rule), {THREAD_INDEX[0]: (0, cores.threads - 1)}
        )

    return program.with_core_bodies(lower)


def _by_engine(fetch: Fetch, window: Window) -> Body:
    """One box for each panel. The engine fills in zeros beyond the array."""
    tile, size, panel = fetch.tile, fetch.tile.dtype.itemsize, Var("panel.")
    assert fetch.stage is not None and fetch.barrier is not None
    described = TensorMap(
        TYPE_NAMES.index(tile.dtype.name),
        0,
        window.shape,
        tuple(stride * size for stride in window.strides),
        (tile.panel, tile.shape[0], *[1] * (len(window.shape) - 2)),
        (1,) * len(window.shape),
        swizzle=_SWIZZLES.index(tile.panel_bytes),
        l2_promotion=_PROMOTE_128_BYTES,
    )
    target = tile.buffer[fetch.stage, panel * (tile.shape[0] * tile.panel)]
    column, row, *stack = window.corner
    corner = column + fetch.starts[1] + panel * tile.panel, row + fetch.starts[0], *stack
    args = target, MapOf(window.buffer, described, INDEX), fetch.barrier, *corner
    load = Instruction("load_box", args, (len(corner),), origin=fetch.origin)
    return (
        For(panel, ZERO, Const(tile.shape[1] // tile.panel), 1, (load,), "unrolled", origin=fetch.origin),
    )


class _Pieces:
    """Deals a tile to the threads along its rows, in pieces of 16 bytes.

    Rows of an odd length cannot be loaded in vectors, so there a piece is one element.
    """

    def __init__(self, fetch: Fetch, threads: int) -> None:
        self._fetch, self._origin, tile = fetch, fetch.origin, fetch.tile
        assert fetch.stage is not None
        whole = ACCESS_BYTES // tile.dtype.itemsize
        self._vector = whole if fetch.window or fetch.ends[1] % whole == 0 else 1
        self._count, per_row = tile.size // self._vector, tile.shape[1] // self._vector
        self._turn, self._turns = Var("fetch.turn"), ceil_div(self._count, threads)
        self._is_ragged = self._count % threads > 0
        self._number = self._turn * threads + THREAD_INDEX[0] % threads
        self._row, self._piece = Var("tile.row"), Var("tile.piece")
        self._place = {self._row: self._number // per_row, self._piece: self._number % per_row}
        column = self._piece * self._vector
        self._target = tile.buffer[fetch.stage, swizzled(tile, self._row, column // whole) + column % whole]
        self._overhangs = [end % size > 0 for end, size in zip(fetch.ends, tile.shape, strict=True)]

    def _in_turns(self, *body: Statement) -> For:
        body = *(Let(var, value, origin=self._origin) for var, value in self._place.items()), *body
        if self._is_ragged:
            body = (If(call("less", self._number, self._count), body, origin=self._origin),)
        return For(self._turn, ZERO, Const(self._turns), 1, body, "unrollable", origin=self._origin)

    def _element(self, lane: Expr) -> tuple[Expr, Expr]:
        """The value at the nearest point within the array, and whether that is the point itself.

        Loads without branches around them are all begun before the first is waited for.
        """
        fetch, vector = self._fetch, self._vector
        (height, width), (is_high, is_wide) = fetch.ends, self._overhangs
        row, piece = fetch.starts[0] + self._row, fetch.starts[1] // vector + self._piece
        column = fetch.starts[1] + self._piece * vector + lane
        inside = all_of([call("less", row, height)] * is_high + [call("less", column, width)] * is_wide)
        if is_wide:
            column = call("minimum", piece, (width - 1) // vector) * vector + lane
        point = call("minimum", row, height - 1) if is_high else row, column
        return substitute(fetch.value, dict(zip(fetch.tile.axes, point, strict=True))), inside

    def _padded(self, lane: Expr) -> Expr:
        value, inside = self._element(lane)
        return where(inside, value, Const(0, value.dtype))

    def copied(self) -> Body:
        source, inside = self._element(ZERO)
        assert isinstance(source, Load)
        size: Expr = Const(ACCESS_BYTES)
        if self._fetch.ends[1] % self._vector:
            left = Const(self._fetch.ends[1]) - self._fetch.starts[1] - self._piece * self._vector
            size = call("minimum", left * source.dtype.itemsize, size)
        args = self._target, source, where(inside, size, ZERO)
        return (self._in_turns(Instruction("copy_async", args, origin=self._origin)),)

    def computed(self) -> Body:
        origin, tile, lane = self._origin, self._fetch.tile, Var("piece.lane")
        if self._vector == 1:
            return (self._in_turns(Assign(self._target, self._padded(ZERO), origin=origin)),)
        values = Buffer(f"{tile.name}.piece", tile.dtype, (self._vector,), "register")
        fill = Assign(values[lane], self._padded(lane), origin=origin)
        return (
            self._in_turns(
                Declare(values, origin=origin),
                For(lane, ZERO, Const(self._vector), 1, (fill,), "lanes", origin=origin),
                Copy(self._target, values[ZERO], self._vector, origin=origin),
            ),
        )
