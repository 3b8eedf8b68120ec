"""Expands the copies between a box in shared memory and a tensor, which a tensor map describes."""

from collections.abc import Iterator
from contextlib import contextmanager

from kbench.emulator.isa import box_rows
from kbench.emulator.isa.box_rows import Row
from kbench.emulator.isa.bulk_copies import (
    PIECE,
    Route,
    advanced,
    completion,
    destinations,
    move,
    operands_without_hint,
    reduce,
    require_aligned,
    size_of,
    take_route,
)
from kbench.emulator.isa.map_fields import MapFields
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import Rewriter, expect, items
from kbench.emulator.isa.subroutines import FILL, Subroutine, call, negated, subroutine
from kbench.ptx.syntax import Address, Group, Register

_BOX_ALIGNMENT = 128
_NAN = 0x7FF7_7FF7_7FF7_7FF7
"""A NaN in every floating type."""

_ORDERED: dict[str, tuple[str, ...]] = {
    "u32": ("uint32",),
    "s32": ("int32",),
    "u64": ("uint64",),
    "f16": ("float16",),
    "bf16": ("bfloat16",),
}
_FLOATS = {"f32": ("float32", "tfloat32"), "ftz.f32": ("float32_ftz", "tfloat32_ftz"), "f64": ("float64",)}
_REDUCED_TYPES: dict[str, dict[str, tuple[str, ...]]] = {
    "add": _ORDERED | _FLOATS,
    **{name: _ORDERED | {"s64": ("int64",)} for name in ("min", "max")},
    **{name: {"u32": ("uint32",)} for name in ("inc", "dec")},
    **{name: {"b32": ("uint32", "int32"), "b64": ("uint64",)} for name in ("and", "or", "xor")},
}
"""For each reduction, the types in which it works, and the map's element types that each one serves."""


def _tensor_copy(code: Subroutine, route: Route, rank: int, is_im2col: bool) -> None:
    box, pointer = code.parameter("b32"), code.parameter("b64")
    start = [code.parameter("b32") for _ in range(rank)]
    offsets = [code.parameter("b32") for _ in range((rank - 2) * (is_im2col and route.has_barrier))]
    fields = MapFields(code, pointer, rank, is_im2col)
    require_aligned(code, box, _BOX_ALIGNMENT, "starts a tensor copy whose box in shared memory")
    _check_start(code, fields, start)
    if not route.has_barrier:
        _check_store(code, fields, start, route.reduction)
    with (
        destinations(code, route, box, fields.box_bytes) as shared,
        box_rows.pixels(code, fields, shared, start, offsets)
        if is_im2col
        else box_rows.tiled(code, fields, shared, start) as row,
    ):
        mover = _RowMover(code, route, fields, row)
        mover.load() if route.has_barrier else mover.store()


def _check_start(code: Subroutine, fields: MapFields, start: list[Register]) -> None:
    skipped = code.compute("mul.lo.u32", start[0], fields.column_bytes)
    code.abort_if(
        code.compute("setp.ne.u32", code.compute("rem.u32", skipped, PIECE), 0),
        "starts a tensor copy at the innermost coordinate {:,}, which must be a multiple of 16 bytes",
        code.compute("cvt.s64.s32", start[0]),
    )
    for coordinate, (lower, end) in zip(start[1:], fields.windows, strict=False):
        code.abort_if(
            code.compute("setp.ge.or.s32", coordinate, end, code.compute("setp.lt.s32", coordinate, lower)),
            "starts an im2col copy at the coordinate {:,}, which is not between the tensor map's corners",
            code.compute("cvt.s64.s32", coordinate),
        )


def _check_store(code: Subroutine, fields: MapFields, start: list[Register], reduction: str) -> None:
    for coordinate in start:
        code.abort_if(
            code.compute("setp.lt.s32", coordinate, 0),
            "stores a box at the coordinate {:,}, and only a load may start at a negative one",
            code.compute("cvt.s64.s32", coordinate),
        )
    for length, (lower, end) in zip(fields.shape[1:], fields.windows, strict=False):
        code.abort_if(
            code.compute("setp.gt.or.s32", end, length, code.compute("setp.lt.s32", lower, 0)),
            "stores with an im2col map whose corners lie outside the tensor, as only a load's may",
        )
    if reduction:
        names = [name for served in _REDUCED_TYPES[reduction].values() for name in served]
        deed = f"reduces by `{reduction}` with a tensor map whose type is none of {', '.join(names)}"
        code.abort_if(negated(fields.has_type(*names)), deed)


class _RowMover:
    def __init__(self, code: Subroutine, route: Route, fields: MapFields, row: Row) -> None:
        self._code, self._route, self._map, self._row = code, route, fields, row

    def load(self) -> None:
        code, fields, row = self._code, self._map, self._row
        whole = code.compute("and.b32", row.last, -PIECE)
        overhangs = code.compute("setp.ne.u32", code.compute("sub.u32", whole, row.first), fields.row_bytes)
        with code.when(overhangs):
            for size in (1, 2, 4, 8):
                with code.when(code.compute("setp.eq.u32", fields.element_size, size)):
                    self._fill(size)
                    with code.when(negated(fields.is_tf32)):  # The tensor's row may end within a piece.
                        self._move(whole, row.last, size)
        with code.when(fields.is_tf32), self._each(row.first, row.last, 4) as (target, source):
            value = code.compute("cvt.rn.tf32.f32", code.compute("ld.engine.global.b32", Address(source)))
            code.emit("st.engine.shared.b32", Address(target), value)
        with code.when(negated(fields.is_tf32)):
            self._move(row.first, whole, PIECE)

    def store(self) -> None:
        """A GPU clips a row only after the piece in which it ends."""
        code, route, row = self._code, self._route, self._row
        if not route.reduction:
            self._move(row.first, row.last, PIECE)
            return
        last = self._last_piece_end()
        for word, names in _REDUCED_TYPES[route.reduction].items():
            with code.when(self._map.has_type(*names)), self._each(row.first, last, size_of(word)) as places:
                reduce(code, route, places, word)

    def _last_piece_end(self) -> Register:
        return self._code.compute("and.b32", self._code.compute("add.u32", self._row.last, PIECE - 1), -PIECE)

    def _fill(self, size: int) -> None:
        """Set the elements, of `size` bytes each, that lie outside the tensor."""
        code, row, word = self._code, self._row, f"b{8 * max(size, 2)}"
        value, padded = code.compute(f"{FILL}.{word}", 0), self._last_piece_end()
        code.emit(f"{FILL}.{word}", value, _NAN, guard=self._map.fills_with_nan)
        count = PIECE // max(size, 2)
        for start, stop in ((0, row.first), (padded, self._map.row_bytes)):
            with code.counting(start, stop, PIECE) as offset:
                code.emit(
                    f"st.engine.shared.v{count}.{word}", Address(self._swizzled(offset)), [value] * count
                )
        with code.counting(row.last, padded, size) as offset:
            code.emit(f"st.engine.shared.b{8 * size}", Address(self._swizzled(offset)), value)

    def _move(self, start: Register, stop: Register, size: int) -> None:
        with self._each(start, stop, size) as places:
            move(self._code, self._route, places, size)

    @contextmanager
    def _each(self, start: Register, stop: Register, size: int) -> Iterator[tuple[Register, Register]]:
        """Loop over a part of the row, with the target and the source of every `size` bytes."""
        with self._code.counting(start, stop, size) as offset:
            shared, tensor = self._swizzled(offset), advanced(self._code, ".global", self._row.tensor, offset)
            yield (shared, tensor) if self._route.has_barrier else (tensor, shared)

    def _swizzled(self, offset: Register) -> Register:
        """A swizzle flips bits 4 to 6 of the address by its bits 7 to 9, or fewer of them."""
        code = self._code
        plain = code.compute("add.u32", self._row.shared, offset)
        flips = code.compute("shr.u32", plain, 3)
        return code.compute("lop3.b32", plain, flips, self._map.swizzle_mask, 0xF0 ^ (0xCC & 0xAA))


def copy(opcode: Opcode, code: Rewriter) -> None:
    """Expand `cp.async.bulk.tensor` or `cp.reduce.async.bulk.tensor`."""
    rank = int(opcode.take("1d", "2d", "3d", "4d", "5d")[0])
    route = take_route(opcode)
    mode = opcode.maybe("tile", "im2col" if route.has_barrier else "im2col_no_offs") or "tile"
    require(route.target != route.source and not (route.reduction and route.has_barrier))
    require(mode == "tile" or rank > 2)
    count = 2 + route.has_barrier + (mode == "im2col") + route.is_multicast
    first, second, *rest = operands_without_hint(opcode, code, count)
    box, tensor = (first, second) if route.has_barrier else (second, first)
    pointer, coordinates = items(expect(tensor, Group), 2)
    offsets = items(rest.pop(1), rank - 2) if mode == "im2col" else ()
    call(
        code,
        subroutine(_tensor_copy, route, rank, mode != "tile"),
        code.pointer(box, ".shared"),
        code.pointer(pointer, ""),
        *items(coordinates, rank),
        *offsets,
        *completion(code, rest),
    )
