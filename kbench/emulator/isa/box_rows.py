"""Goes through the rows of a box, and says where each one is in shared memory and in the tensor."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kbench.core.tensor_maps import CORNER_BITS
from kbench.emulator.isa.map_fields import MapFields
from kbench.emulator.isa.subroutines import Subroutine
from kbench.ptx.syntax import Register


@dataclass(frozen=True, slots=True)
class Row:
    """Its bytes from `first` to `last` lie within the tensor."""

    shared: Register
    tensor: Register
    first: Register
    last: Register


def _first_row(code: Subroutine, fields: MapFields, box: Register, column: Register) -> Row:
    """The row whose other coordinates are all 0."""
    skipped = code.compute("mul.wide.s32", column, fields.column_bytes)
    length = code.compute("mul.wide.u32", fields.shape[0], fields.column_bytes)
    limit = code.compute("cvt.u64.u32", fields.row_bytes)
    edges = (code.compute("max.s64", code.compute("sub.s64", edge, skipped), 0) for edge in (0, length))
    first, last = (code.compute("cvt.u32.u64", code.compute("min.s64", edge, limit)) for edge in edges)
    return Row(code.compute("mov.b32", box), code.compute("add.s64", fields.address, skipped), first, last)


def _moved(code: Subroutine, fields: MapFields, row: Row, axis: int, index: Register) -> Row:
    tensor = code.compute(
        "mad.lo.s64", code.compute("cvt.s64.s32", index), fields.strides[axis - 1], row.tensor
    )
    is_inside = code.compute("setp.lt.u32", index, fields.shape[axis])
    return Row(row.shared, tensor, row.first, code.compute("selp.b32", row.last, row.first, is_inside))


@contextmanager
def tiled(code: Subroutine, fields: MapFields, box: Register, start: Sequence[Register]) -> Iterator[Row]:
    row = _first_row(code, fields, box, start[0])
    with ExitStack() as loops:
        for axis in reversed(range(1, len(start))):
            step = loops.enter_context(code.counting(0, fields.box[axis], fields.steps[axis]))
            row = _moved(code, fields, row, axis, code.compute("add.s32", start[axis], step))
        yield row
        code.emit("add.u32", row.shared, row.shared, fields.pitch)


@contextmanager
def pixels(
    code: Subroutine, fields: MapFields, box: Register, start: Sequence[Register], offsets: Sequence[Register]
) -> Iterator[Row]:
    """In im2col mode, a row is one pixel's channels.

    The pixel moves between the map's corners as the digits of a counter do, and then on to the next image.
    """
    row = _first_row(code, fields, box, start[0])
    place = [code.compute("mov.b32", coordinate) for coordinate in start]
    shifts = [code.compute("bfe.u32", offset, 0, CORNER_BITS[len(start)]) for offset in offsets]
    with code.counting(0, fields.box[1]):
        for axis in range(1, len(start)):
            shift = shifts[axis - 1] if axis <= len(shifts) else 0
            row = _moved(code, fields, row, axis, code.compute("add.s32", place[axis], shift))
        yield row
        code.emit("add.u32", row.shared, row.shared, fields.pitch)
        with ExitStack() as carries:
            for axis, (lower, end) in enumerate(fields.windows, 1):
                code.emit("add.s32", place[axis], place[axis], fields.steps[axis])
                carries.enter_context(code.when(code.compute("setp.ge.s32", place[axis], end)))
                code.emit("mov.b32", place[axis], lower)
            code.emit("add.s32", place[-1], place[-1], fields.steps[-1])
