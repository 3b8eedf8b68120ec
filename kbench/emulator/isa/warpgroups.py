"""Expands `wgmma.mma_async` into each warp's loads from shared memory and its products.

A warp makes 16 of the 64 rows. Each lane loads a run of 16 bytes, which no swizzle splits, so one load brings
16 rows of A or 16 columns of B. The products take these runs as they are.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.core.device import WARP_SIZE
from kbench.emulator.isa.formats import FORMATS
from kbench.emulator.isa.fragments import ELEMENT_BITS, Fragment, filled_fragment, mma_fragment, take_shape
from kbench.emulator.isa.matrices import summation_of, take_warp_wide
from kbench.emulator.isa.opcode import MismatchError, Opcode, require
from kbench.emulator.isa.products import product
from kbench.emulator.isa.rewriting import LANE, Rewriter, expect, items
from kbench.emulator.isa.semantics import Flow, Semantics
from kbench.emulator.isa.sparse import SPARSE, filled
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

    def load(self, code: Rewriter, first: Register | int, count: int, depth: int = 2) -> list[Operand]:
        """Load 16 rows of A or columns of B, of `depth` runs. If `count` is 8, half the lanes repeat."""
        lane = LANE if count > 8 else code.compute("and.b32", LANE, 15)
        registers: list[Operand] = []
        for run in range(0, depth, 2):
            address = code.compute(f"descriptor.{self.major}", self.descriptor, self.start, first, run, lane)
            registers += [code.fresh("b32") for _ in range(4)]
            code.emit("ld.engine.shared.v4.b32", registers[-4:], Address(address))
        return registers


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
    (m, n, k), (d, a, b), is_sparse = take_shape(opcode), _take_types(opcode), bool(opcode.maybe(*SPARSE))
    depth = 4 if is_sparse else 2
    require(m == 64 and n in range(8, 257, 8) and k * ELEMENT_BITS[a] == depth * _RUN_BITS)
    options = [opcode.take("and"), opcode.take("popc")] if a == "b1" else []
    options += ["satfinite"] if d == "s32" and opcode.flag("satfinite") else []
    target, left, right, *rest = code.operands(4 + 2 * is_sparse, 10)
    sparsity, (keeps, *settings) = rest[: 2 * is_sparse], rest[2 * is_sparse :]
    negates, majors = _settings(settings, a, isinstance(left, Group))
    per_register = 64 // ELEMENT_BITS[d]  # Columns.
    accumulators = items(target, n // per_register)

    code.emit("kbench.converge")
    code.emit("kbench.begin.product")
    starts, rows = _starts(code, accumulators, keeps), _rows(code, left, majors[0])
    if negates:
        rows = [code.compute(f"neg.factors.{a}", register) for register in rows]
    if is_sparse:
        rows = filled(code, a, _as_fragment(code, rows, majors[0]), *sparsity)
    layouts = "filled" if is_sparse else majors[0], majors[1]
    shared, done = _InShared.described_by(code, right, majors[1]), 0
    while done < n:
        width = next(width for width in _WIDTHS if done + width <= n)
        firsts = range(done, done + width, 16)
        columns = [register for first in firsts for register in shared.load(code, first, width, depth)]
        made = slice(done // per_register, (done + width) // per_register)
        name = ".".join(["mma.warpgroup", f"m16n{width}k{k}", *layouts, d, a, b, *options])
        code.emit(name, list(accumulators[made]), rows, columns, list(starts[made]))
        done += width


def _rows(code: Rewriter, left: Operand, major: str) -> list[Operand]:
    if major == "registers":
        return list(items(left, 4))
    first = code.compute("mul.lo.u32", code.compute("and.b32", Register("%warpid"), 3), _ROWS_OF_A_WARP)
    return _InShared.described_by(code, left, major).load(code, first, _ROWS_OF_A_WARP)


def _as_fragment(code: Rewriter, rows: list[Operand], major: str) -> list[Operand]:
    """Bring A into the layout that it has when it is given in registers."""
    if major == "registers":
        return rows
    tiles: list[Operand] = [code.fresh("b32") for _ in rows]
    code.emit("rearrange.rows_to_tiles.x4" + ".trans" * (major == "mn_major"), tiles, rows)
    return [tiles[index] for index in (0, 2, 1, 3)]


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


def _runs(name: str, major: str, count: int, depth: int) -> Fragment:
    """`count` rows of A, of `depth` elements, as `_InShared.load` leaves them. Those of B are its columns."""
    length = _RUN_BITS // ELEMENT_BITS[name]

    def element(first: int, first_k: int, index: int, lane: int) -> tuple[int, int]:
        row, k = (first + lane // 16 * 8) % count, first_k + lane // 8 % 2 * length
        return (row + lane % 8, k + index) if major == "k_major" else (row + index, k + lane % 8)

    slots = itertools.product(range(0, count, 16), range(0, depth, 2 * length), range(length))
    return Fragment(name, tuple(tuple(element(*slot, lane) for lane in range(WARP_SIZE)) for slot in slots))


def _product(opcode: Opcode) -> Semantics:
    """The pseudo-instruction for some columns of a warp's rows."""
    opcode.take("warpgroup")
    m, n, k = shape = take_shape(opcode)
    layout, major = opcode.take("registers", "filled", *_MAJORS), opcode.take(*_MAJORS)
    d, a, b = _take_types(opcode)
    if layout in _MAJORS:
        left = _runs(a, layout, m, k)
    else:
        left = filled_fragment(a, shape) if layout == "filled" else mma_fragment("a", a, shape)
    sums = mma_fragment("c", d, shape)
    summation = summation_of(opcode, a, d, d, k, in_warpgroup=True, has_gaps=layout == "filled")
    return product(left, _runs(b, major, n, k).transposed(), sums, sums, summation)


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

    def address(
        descriptor: Value, start_address: Value, first: Value, first_run: Value, lane: Value
    ) -> Value:
        start, leading, stride = (_bytes_at(descriptor, position) for position in (0, 16, 32))
        mode, base_offset = (descriptor >> 62).to(U32), (descriptor >> 49).to(U32)
        # Eight lines make a pattern. Modes 1, 2 and 3 have 8, 4 and 2 runs in a line, and mode 0 has one.
        runs_log = (4 - mode) & 3
        last_run = (1 << runs_log) - 1
        # `stride` leads from eight lines to the next eight, and `leading` to where a line goes on.
        across, along = (first >> 3) + (lane >> 4), first_run + (lane >> 3 & 1)
        if part == "mn_major":
            across, along = select(mode == 0, across, along), select(mode == 0, along, across)
        in_pattern = ((lane & 7) << runs_log | along & last_run) << 4
        offset = start + across * stride + (along >> runs_log) * leading + in_pattern
        return start_address - start + (offset ^ ((offset >> 7) - base_offset & last_run) << 4)

    return Semantics((U32,), (U64, U32, U32, U32, U32), address)


ROWS = {"mma": _product, "neg": _negation, "descriptor": _descriptor}
