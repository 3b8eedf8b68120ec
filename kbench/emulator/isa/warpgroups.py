"""Expands `wgmma.mma_async` into each warp's loads from shared memory and its products.

A warp makes 16 of the 64 rows. Each lane loads a run of 16 bytes, which no swizzle splits, so one load brings
16 rows of A or 16 columns of B. The products take these runs as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from kbench.emulator.isa import sums
from kbench.emulator.isa.formats import FORMATS
from kbench.emulator.isa.fragments import ELEMENT_BITS, WARP_SIZE, Fragment, mma_fragment, take_shape
from kbench.emulator.isa.matrices import summation_of, take_warp_wide
from kbench.emulator.isa.opcode import MismatchError, Opcode, require
from kbench.emulator.isa.products import product
from kbench.emulator.isa.rewriting import LANE, Rewriter, expect, items
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.native.values import U32, U64, Value, select
from kbench.ptx.syntax import Address, Group, Literal, Operand, Register

_RUN_BITS = 128
_ROWS_OF_A_WARP = 16
_WIDTHS = (32, 16, 8)
"""The columns that one op may make. A wider one would have more operands than the machine takes."""

_FLOAT_BYTES = ("e4m3", "e5m2")
_FACTORS = {
    "f32": (("f16",), ("bf16",), ("tf32",), _FLOAT_BYTES),
    "f16": (("f16",), _FLOAT_BYTES),
    "s32": (("s8", "u8"), ("b1",)),
}
"""For each type of accumulator, the sets of types that may be multiplied with each other."""

_MAJORS = ("k_major", "mn_major")
"""Which way a run goes: along the sum, or along the rows of A and the columns of B."""


@dataclass(frozen=True, slots=True)
class _InShared:
    descriptor: Operand
    major: str
    start: Register

    @staticmethod
    def described_by(code: Rewriter, descriptor: Operand, major: str) -> "_InShared":
        """All addresses derive from the first, so one that overruns its variable is out of bounds."""
        start = code.fresh("b32")
        code.emit("kbench.shared_at", start, code.compute("descriptor.start", descriptor))
        return _InShared(descriptor, major, start)

    def load(self, code: Rewriter, first: Register | int, count: int) -> list[Operand]:
        """Load `count` rows of A or columns of B. If there are only 8, half the lanes repeat the others."""
        lane = LANE if count > 8 else code.compute("and.b32", LANE, 15)
        address = code.compute(f"descriptor.{self.major}", self.descriptor, self.start, first, lane)
        run: list[Operand] = [code.fresh("b32") for _ in range(4)]
        code.emit("ld.engine.shared.v4.b32", run, Address(address))
        return run


def _take_types(opcode: Opcode) -> tuple[str, str, str]:
    d, a, b = (opcode.take(*ELEMENT_BITS) for _ in range(3))
    require(any(a in alike and b in alike for alike in _FACTORS.get(d, ())))
    return d, a, b


def expand_wgmma(opcode: Opcode, code: Rewriter) -> None:
    if opcode.flag("clear"):
        for register in code.compound.operands:
            code.emit("mov.b32", register, 0)
        return
    opcode.take("mma_async")
    take_warp_wide(opcode)
    (m, n, k), (d, a, b) = take_shape(opcode), _take_types(opcode)
    require(m == 64 and n in range(8, 257, 8) and k * ELEMENT_BITS[a] == 2 * _RUN_BITS)
    options = [opcode.take("and"), opcode.take("popc")] if a == "b1" else []
    options += ["satfinite"] if d == "s32" and opcode.flag("satfinite") else []
    target, left, right, keeps, *settings = code.operands(4, 8)
    in_registers = isinstance(left, Group)
    negates, majors = _settings(settings, a, in_registers)
    per_column = ELEMENT_BITS[d] / 64
    accumulators = items(target, int(n * per_column))

    code.emit("kbench.converge")
    code.emit("kbench.begin.product")
    starts = _starts(code, accumulators, keeps)
    if in_registers:
        rows = list(items(left, 4))
    else:
        first_row = code.compute(
            "mul.lo.u32", code.compute("and.b32", Register("%warpid"), 3), _ROWS_OF_A_WARP
        )
        rows = _InShared.described_by(code, left, majors[0]).load(code, first_row, _ROWS_OF_A_WARP)
    if negates:
        rows = [code.compute(f"neg.factors.{a}", register) for register in rows]
    shared, done = _InShared.described_by(code, right, majors[1]), 0
    while done < n:
        width = next(width for width in _WIDTHS if done + width <= n)
        columns = [
            part for first in range(done, done + width, 16) for part in shared.load(code, first, width)
        ]
        made = slice(int(done * per_column), int((done + width) * per_column))
        name = ".".join(["mma.warpgroup", f"m16n{width}k{k}", *majors, d, a, b, *options])
        code.emit(name, list(accumulators[made]), rows, columns, list(starts[made]))
        done += width


def _settings(operands: Sequence[Operand], name: str, in_registers: bool) -> tuple[bool, tuple[str, str]]:
    """From the last operands: whether the product is negated, and where and how A and B lie."""
    numbers = [expect(operand, Literal).value for operand in operands]
    scales = 0 if name in ("s8", "u8", "b1") else 2
    require(len(numbers) == scales + (2 - in_registers) * (ELEMENT_BITS[name] == 16))
    require({*numbers[:scales]} <= {1, -1} and {*numbers[scales:]} <= {0, 1})
    *_, a, b = (_MAJORS[int(transposed)] for transposed in (0, 0, *numbers[scales:]))
    return numbers[:scales].count(-1) == 1, ("registers" if in_registers else a, b)


def _starts(code: Rewriter, accumulators: Sequence[Operand], keeps: Operand) -> Sequence[Operand]:
    """What the sums start from. Accumulators that are not kept may be unset, so they are never read."""
    match keeps:
        case Literal(value):
            return accumulators if value else [Literal(0)] * len(accumulators)
        case Register(negated=negated):
            # As one compound instruction, so that a single branch skips all of it.
            code.emit("wgmma.clear", *accumulators, guard=keeps._replace(negated=not negated))
            return accumulators
    raise MismatchError


def _runs(name: str, major: str, count: int) -> Fragment:
    """`count` rows of A as `_InShared.load` leaves them. Those of B are its columns."""
    length = _RUN_BITS // ELEMENT_BITS[name]

    def element(first: int, lane: int, index: int) -> tuple[int, int]:
        first = (first + lane // 16 * 8) % count
        if major == "k_major":
            return first + lane % 8, lane // 8 % 2 * length + index
        return first + index, lane % 16

    places = ((first, index) for first in range(0, count, 16) for index in range(length))
    return Fragment(
        name,
        tuple(tuple(element(first, lane, index) for lane in range(WARP_SIZE)) for first, index in places),
    )


def _product(opcode: Opcode) -> Semantics:
    opcode.take("warpgroup")
    shape, majors = take_shape(opcode), (opcode.take("registers", *_MAJORS), opcode.take(*_MAJORS))
    d, a, b = _take_types(opcode)
    left = mma_fragment("a", a, shape) if majors[0] == "registers" else _runs(a, majors[0], shape[0])
    right, sums_held = _runs(b, majors[1], shape[1]).transposed(), mma_fragment("c", d, shape)
    summation = (
        sums.of_bytes_in_a_warpgroup(d) if a in _FLOAT_BYTES else summation_of(opcode, a, d, d, shape[2])
    )
    return product(left, right, sums_held, sums_held, summation)


def _negation(opcode: Opcode) -> Semantics:
    opcode.take("factors")
    bits = ELEMENT_BITS[opcode.take("tf32", *FORMATS)]
    signs = sum(1 << position for position in range(bits - 1, 32, bits))
    return Semantics((U32,), (U32,), lambda word: word ^ signs, Flow.BITS)


def _bytes_at(descriptor: Value, position: int) -> Value:
    """A descriptor holds its start and its two strides in 14 bits each, in units of 16 bytes."""
    return ((descriptor >> position).to(U32) & 0x3FFF) << 4


def _descriptor(opcode: Opcode) -> Semantics:
    """Pseudo-instructions for the offset at which a descriptor starts, and the address of each lane's run."""
    part = opcode.take("start", *_MAJORS)
    if part == "start":
        return Semantics((U32,), (U64,), lambda descriptor: _bytes_at(descriptor, 0))

    def address(descriptor: Value, start_address: Value, first: Value, lane: Value) -> Value:
        start, leading, stride = (_bytes_at(descriptor, position) for position in (0, 16, 32))
        mode, base_offset = (descriptor >> 62).to(U32), (descriptor >> 49).to(U32)
        is_plain = mode == 0
        # Eight lines make a swizzle's pattern. Modes 1, 2 and 3 have 8, 4 and 2 runs in a line.
        runs_log = (4 - mode) & 3
        group, half = (first >> 3) + (lane >> 4), lane >> 3 & 1
        offset = start + ((lane & 7) << 4 + runs_log)
        if part == "k_major":
            offset += group * stride + half * select(is_plain, leading, 16)
        else:
            swizzled = (group >> runs_log) * leading + ((group & (1 << runs_log) - 1) << 4) + half * stride
            offset += select(is_plain, group * stride + half * leading, swizzled)
        return start_address - start + (offset ^ ((offset >> 7) - base_offset & (1 << runs_log) - 1) << 4)

    return Semantics((U32,), (U64, U32, U32, U32), address)


ROWS = {"mma": _product, "neg": _negation, "descriptor": _descriptor}
