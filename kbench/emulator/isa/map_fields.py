"""Reads a tensor map for a copy, and checks it, since a kernel may have built it without the driver."""

from kbench.core.tensor_maps import ALIGNMENT, ELEMENT_TYPES, LIMITS, MARK, NO_MAP, TYPE_NAMES, Field
from kbench.emulator.isa.bulk_copies import PIECE, require_aligned
from kbench.emulator.isa.subroutines import Subroutine, negated
from kbench.ptx.syntax import Address, Register

_SIZE_NIBBLES = sum(size << 4 * number for number, (_, size) in enumerate(ELEMENT_TYPES))
_LIMITS = LIMITS | {"globalDim": 2**31}
"""Older drivers encode longer axes, which the engine then faults on."""
_USES = "uses a tensor map"


class MapFields:
    """The fields of a map in registers, and what follows from them."""

    def __init__(self, code: Subroutine, pointer: Register, rank: int, is_im2col: bool) -> None:
        self._code, self._pointer = code, pointer
        self._check_place()
        self._check_kind(rank, is_im2col)
        self.address = self._field(Field.ADDRESS, 8)
        self._type = self._field(Field.ELEMENT_TYPE)
        self.is_tf32 = self.has_type("tfloat32", "tfloat32_ftz")
        self.fills_with_nan = code.compute("setp.ne.u32", self._field(Field.FILL), 0)
        self.shape = self._counts(Field.SHAPE, rank, "globalDim")
        self.strides = [self._stride(axis) for axis in range(1, rank)]
        self.steps = self._counts(Field.ELEMENT_STRIDES, rank, "elementStrides")
        self.box = self._counts(Field.BOX, 1 if is_im2col else rank, "boxDim")
        self.box += self._counts(Field.BOX + 4, is_im2col, "pixelsPerColumn")
        self.windows = [self._window(axis) for axis in range(1, rank - 1) if is_im2col]
        """For each axis of an im2col map's image, its first coordinate and the one after its last."""

        nibble = code.compute("bfe.u64", _SIZE_NIBBLES, code.compute("shl.b32", self._type, 2), 4)
        self.element_size = code.compute("cvt.u32.u64", nibble)
        self.column_bytes = code.compute("mov.b32", self.element_size)
        """What one step along the innermost axis covers."""
        self.row_bytes = code.compute("mul.lo.u32", self.box[0], self.column_bytes)
        span = code.compute("shl.b32", PIECE, self._field(Field.SWIZZLE))
        self.swizzle_mask = code.compute("sub.u32", span, PIECE)
        self.pitch = code.compute("max.u32", self.row_bytes, span)
        """The distance between rows in shared memory."""
        interleave = self._field(Field.INTERLEAVE)
        is_interleaved = code.compute("setp.ne.u32", interleave, 0)
        self._check_contents(span, is_interleaved)
        if rank > 2:
            with code.when(is_interleaved):
                self._interleave(interleave, is_im2col)
        self.box_bytes = self.row_bytes
        for axis, length in enumerate(self.box[1:], 1):
            step = 1 if is_im2col else self.steps[axis]
            later_rows = code.compute("div.u32", code.compute("sub.u32", length, 1), step)
            self.box_bytes = code.compute("mad.lo.u32", self.box_bytes, later_rows, self.box_bytes)

    def has_type(self, *names: str) -> Register:
        types = sum(1 << TYPE_NAMES.index(name) for name in names)
        return self._code.compute("setp.ne.u32", self._code.compute("bfe.u32", types, self._type, 1), 0)

    def _field(self, offset: int, size: int = 4) -> Register:
        return self._code.field(Address(self._pointer, offset), size)

    def _counts(self, start: int, count: int, name: str) -> list[Register]:
        code, values = self._code, []
        for axis in range(count):
            less_one = self._field(start + 4 * axis)
            values.append(code.compute("add.u32", less_one, 1))
            deed = f"{_USES} whose {name}[{axis}] is {{:,}}, and it must lie between 1 and {_LIMITS[name]:,}"
            code.abort_if(code.compute("setp.ge.u32", less_one, _LIMITS[name]), deed, values[-1])
        return values

    def _stride(self, axis: int) -> Register:
        code, stride = self._code, self._field(Field.STRIDES + 8 * (axis - 1), 8)
        lost = code.compute("and.b64", stride, ~(LIMITS["globalStrides"] & -PIECE))
        code.abort_if(
            code.compute("setp.ne.and.u64", lost, 0, code.compute("setp.ne.u32", self.shape[axis], 1)),
            f"{_USES} with a stride of {{:,}} bytes, and it must be a multiple of 16 from 0 to 2^40",
            stride,
        )
        return stride

    def _window(self, axis: int) -> tuple[Register, Register]:
        corners = self._field(Field.CORNERS + 4 * (axis - 1))
        lower, upper = (self._code.compute("bfe.s32", corners, start, 16) for start in (0, 16))
        return lower, self._code.compute("add.s32", self.shape[axis], upper)

    def _interleave(self, interleave: Register, is_im2col: bool) -> None:
        """A column is a group of channels, and the box is one deep along the axis that numbers the groups."""
        code = self._code
        if is_im2col:
            code.refuse("an im2col copy of an interleaved tensor")
        with code.when(code.compute("setp.ne.u32", self.steps[0], 1)):
            code.refuse("a tensor copy with an element stride on the first axis of an interleaved tensor")
        is_wide = code.compute("setp.eq.u32", interleave, 2)
        with code.when(code.compute("setp.ne.and.u32", self.swizzle_mask, PIECE, is_wide)):
            code.refuse("an interleave of 32 bytes without the swizzle of 32 bytes that it needs")
        code.emit("shl.b32", self.column_bytes, PIECE // 2, interleave)
        for length in (self.row_bytes, self.pitch):
            code.emit("mul.lo.u32", length, self.box[0], self.column_bytes)
        code.emit("mov.b32", self.box[-2], 1)

    def _check_place(self) -> None:
        code = self._code
        for space, cure in (
            ("local", "Declare the parameter `const __grid_constant__`, and take no copy of it"),
            ("shared", "Copy it to global memory with `tensormap.cp_fenceproxy`"),
        ):
            is_there = code.compute(f"isspacep.{space}", self._pointer)
            code.abort_if(is_there, f"{_USES} in {space} memory, where TMA cannot read it. {cure}")
        require_aligned(code, self._pointer, ALIGNMENT, f"{_USES} whose own address")

    def _check_kind(self, rank: int, is_im2col: bool) -> None:
        code = self._code
        code.abort_if(
            code.compute("setp.ne.u32", self._field(Field.MARK), MARK),
            f"starts a tensor copy with {NO_MAP}",
        )
        deed = "an im2col copy with a tiled map" if is_im2col else "a tiled copy with an im2col map"
        code.abort_if(
            code.compute("setp.ne.u32", self._field(Field.IS_IM2COL, 2), int(is_im2col)), f"starts {deed}"
        )
        found = code.compute("add.u32", self._field(Field.RANK), 1)
        deed = f"starts a tensor copy in {rank}D with a tensor map of rank {{}}"
        code.abort_if(code.compute("setp.ne.u32", found, rank), deed, found)

    def _check_contents(self, span: Register, is_interleaved: Register) -> None:
        code = self._code
        require_aligned(code, self.address, PIECE, f"{_USES} whose tensor's address")
        code.abort_if(
            code.compute("setp.ne.u32", code.compute("rem.u32", self.row_bytes, PIECE), 0),
            f"{_USES} whose box has rows of {{}} bytes, and they must be a multiple of 16",
            self.row_bytes,
        )
        is_limited = code.compute("setp.ne.and.u32", span, PIECE, negated(is_interleaved))
        code.abort_if(
            code.compute("setp.gt.and.u32", self.row_bytes, span, is_limited),
            f"{_USES} whose box has rows of {{}} bytes, which is more than its swizzle allows",
            self.row_bytes,
        )
        is_integer = self.has_type(*(name for name in TYPE_NAMES if "int" in name))
        code.abort_if(
            code.compute("and.pred", self.fills_with_nan, is_integer),
            f"{_USES} that fills integers with NaN",
        )
