"""Expands `tex` on a texture object into loads of texels, and the arithmetic of a GPU's filter."""

import ctypes
from typing import Any, NamedTuple

from kbench.core.textures import MARK, STEPS, AddressMode, Axis, ChannelKind, Sampler
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import Rewriter, Written, expect, items
from kbench.emulator.isa.subroutines import Subroutine, call, negated, subroutine
from kbench.ptx.syntax import Address, Group, Literal, Register

_CHANNELS = 4
_FARTHEST = 2.0**24
"""Beyond it, a float is an even number, and so wraps and mirrors as this one does."""
_TIES_AWAY = 1 + 2.0**-45


class _Position(NamedTuple):
    """Along one axis: the first texel, and how many 256ths of the next one the filter takes."""

    axis: int
    texel: Register
    share: Written


class _Fetch:
    def __init__(self, code: Subroutine, rank: int) -> None:
        self._code, self._handle = code, code.parameter("b64")
        self._words = [code.result("b32") for _ in range(_CHANNELS)]
        self._check(rank)
        self._kind, self._bits, self._channels, self._is_filtered = (
            self._field(each) for each in (Sampler.kind, Sampler.bits, Sampler.channels, Sampler.is_filtered)
        )
        self._is_float = code.compute("setp.eq.u32", self._kind, ChannelKind.FLOAT)
        self._is_half = code.compute("setp.eq.and.u32", self._bits, 16, self._is_float)

    def _field(self, field: Any, axis: int | None = None) -> Register:
        start = 0 if axis is None else Sampler.axes.offset + axis * ctypes.sizeof(Axis)
        return self._code.field(Address(self._handle, start + field.offset), field.size)

    def _check(self, rank: int) -> None:
        code = self._code
        code.abort_if(code.compute("setp.eq.u64", self._handle, 0), "fetches from a texture object that is 0")
        with code.when(negated(code.compute("isspacep.global", self._handle))):
            code.refuse("a texture object that was made outside a program on the emulator")
        code.abort_if(
            code.compute("setp.ne.u32", self._field(Sampler.mark), MARK),
            "fetches from a texture object that has been destroyed, or from a value that is none",
        )
        found = self._field(Sampler.rank)
        code.abort_if(
            code.compute("setp.eq.u32" if rank else "setp.ne.u32", found, 0),
            f"calls tex{rank}D on linear memory, which gives zeros. Use tex1Dfetch"
            if rank
            else "calls tex1Dfetch on an array or on pitched memory, which gives zeros. Use tex{}D",
            found,
        )
        with code.when(code.compute("setp.ne.u32" if rank == 3 else "setp.eq.u32", found, 3)):
            code.refuse("a fetch whose number of coordinates is not that of its texture")

    def position(self, axis: int, coordinate: Written) -> _Position:
        code = self._code
        number = code.compute("selp.f32", coordinate, 0, code.compute("setp.num.f32", coordinate, coordinate))
        near = code.compute(
            "min.f32", code.compute("max.f32", number, Literal(-_FARTHEST)), Literal(_FARTHEST)
        )
        fine = code.compute("mul.f64", code.compute("cvt.f64.f32", near), self._field(Axis.grid, axis))
        # A filter measures from the texels' centres, and rounds to the nearest step.
        shift = code.compute(
            "mul.f64", code.compute("cvt.rn.f64.u32", self._is_filtered), Literal((1 - STEPS) / 2)
        )
        exact = code.compute(
            "fma.rn.f64", code.compute("cvt.rmi.f64.f64", fine), self._field(Axis.scale, axis), shift
        )
        place = code.compute("cvt.rmi.s64.f64", exact)
        with code.when(code.compute("setp.eq.u32", self._field(Axis.mode, axis), AddressMode.CLAMP)):
            last = code.compute("mad.wide.s32", self._field(Axis.length, axis), STEPS, -STEPS)
            code.emit("min.s64", place, code.compute("max.s64", place, 0), last)
        share = code.compute("mul.lo.u32", code.compute("and.b32", place, STEPS - 1), self._is_filtered)
        return _Position(axis, code.compute("shr.s64", place, 8), share)

    def sample(self, positions: list[_Position]) -> None:
        code = self._code
        sums = [code.compute("mov.f64", Literal(-0.0)) for _ in self._words]
        corners = code.compute("mad.lo.u32", self._is_filtered, 2 ** len(positions) - 1, 1)
        with code.counting(0, corners) as corner:
            sides = [code.compute("bfe.u32", corner, axis, 1) for axis in range(len(positions))]
            weight = self._weight(positions, sides)
            with code.when(code.compute("setp.ne.u32", weight, 0)):
                self._read(self._address(positions, sides))
                share = code.compute("mul.f64", code.compute("cvt.rn.f64.u32", weight), Literal(1 / STEPS))
                for total, word in zip(sums, self._words, strict=True):
                    number = code.compute("cvt.rn.f64.s32", word)
                    code.emit("cvt.ftz.f64.f32", number, word, guard=self._is_float)
                    code.emit("fma.rn.f64", total, share, number, total)
        self._round(sums)

    def _weight(self, positions: list[_Position], sides: list[Register]) -> Register:
        """A GPU splits 256 along z, x and then y, and rounds each time."""
        code = self._code
        weight = code.compute("mov.b32", STEPS)
        for axis in (axis for axis in (2, 0, 1) if axis < len(positions)):
            half: Written = code.compute("add.u32", sides[0], STEPS // 2 - 1) if axis == 1 else STEPS // 2
            far = code.compute("shr.u32", code.compute("mad.lo.u32", weight, positions[axis].share, half), 8)
            near = code.compute("sub.u32", weight, far)
            weight = code.compute("selp.b32", far, near, code.compute("setp.ne.u32", sides[axis], 0))
        return weight

    def _address(self, positions: list[_Position], sides: list[Register]) -> Register:
        code = self._code
        address, is_inside = self._field(Sampler.address), code.compute("mov.pred", 1)
        for (axis, first, _), side in zip(positions, sides, strict=True):
            index = code.compute("mad.wide.u32", side, 1, first)
            length, mode = (
                code.compute("cvt.u64.u32", self._field(Axis.length, axis)),
                self._field(Axis.mode, axis),
            )
            with code.when(code.compute("setp.ne.u32", mode, AddressMode.BORDER)):
                is_mirrored = code.compute("setp.eq.u32", mode, AddressMode.MIRROR)
                period = code.compute("mul.lo.u64", length, code.compute("selp.b64", 2, 1, is_mirrored))
                code.emit(
                    "rem.s64",
                    index,
                    code.compute("add.s64", code.compute("rem.s64", index, period), period),
                    period,
                )
                reflected = code.compute("add.s64", period, code.compute("not.b64", index))
                code.emit("min.s64", index, index, reflected, guard=is_mirrored)
            is_inside = code.compute("setp.lt.and.u64", index, length, is_inside)
            address = code.compute("mad.wide.u32", index, self._field(Axis.stride, axis), address)
        return code.compute("selp.b64", address, self._handle, is_inside)  # A sampler starts with its border.

    def _read(self, address: Register) -> None:
        code = self._code
        is_signed = code.compute("setp.eq.u32", self._kind, ChannelKind.SIGNED)
        for channel, word in enumerate(self._words):
            code.emit("mov.b32", word, 0)
            with code.when(code.compute("setp.gt.u32", self._channels, channel)):
                for bits in (8, 16, 32):
                    with code.when(code.compute("setp.eq.u32", self._bits, bits)):
                        place = Address(address, channel * bits // 8)
                        code.emit(f"ld.global.nc.s{bits}", word, place, guard=is_signed)
                        code.emit(f"ld.global.nc.u{bits}", word, place, guard=negated(is_signed))
                code.emit("cvt.f32.f16", word, word, guard=self._is_half)

    def _round(self, sums: list[Register]) -> None:
        code = self._code
        divisor = self._field(Sampler.divisor)
        with code.when(code.compute("setp.ne.u32", divisor, 0)):
            for total, word in zip(sums, self._words, strict=True):
                raised = code.compute("fma.rn.f64", total, self._field(Sampler.gain), Literal(0.5))
                whole = code.compute("cvt.rn.f32.f64", code.compute("cvt.rmi.f64.f64", raised))
                code.emit("max.f32", word, code.compute("div.rn.f32", whole, divisor), Literal(-1.0))
        with code.when(code.compute("setp.ne.and.u32", self._is_filtered, 0, self._is_float)):
            for total, word in zip(sums, self._words, strict=True):
                nudged = code.compute("mul.f64", total, Literal(_TIES_AWAY))
                code.emit("cvt.rn.f32.f64", word, nudged)
                code.emit("cvt.f32.f16", word, code.compute("cvt.rn.f16.f64", nudged), guard=self._is_half)


def _fetch(code: Subroutine, rank: int) -> None:
    """The rank is 0 for `tex1Dfetch`. To a GPU, `tex1D` is `tex2D` with a second coordinate of 0."""
    fetch = _Fetch(code, rank)
    given: list[Written] = [code.parameter("b32") for _ in range(rank or 1)]
    if rank:
        given += [0] * (rank == 1)
        fetch.sample([fetch.position(*pair) for pair in enumerate(given)])
    else:
        fetch.sample([_Position(0, code.compute("cvt.s64.s32", given[0]), 0)])


def fetch(opcode: Opcode, code: Rewriter) -> None:
    rank = int(opcode.take("1d", "2d", "3d")[0])
    opcode.take("v4")
    opcode.take("f32", "s32", "u32")  # The texture's format decides what the bits mean.
    is_indexed = opcode.take("f32", "s32") == "s32"
    require(rank == 1 or not is_indexed)
    results, source = code.operands(2)
    texture, coordinates = items(expect(source, Group), 2)
    handle = expect(expect(texture, Address).base or texture, Register)
    given = [
        code.compute("mov.s32" if is_indexed else "mov.f32", each)
        for each in items(coordinates, 4 if rank == 3 else rank)
    ]
    function = subroutine(_fetch, 0 if is_indexed else rank)
    call(code, function, handle, *given[:rank], results=tuple(items(results, _CHANNELS)))
