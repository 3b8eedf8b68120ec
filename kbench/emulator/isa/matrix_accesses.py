"""Expands matrix loads and stores into ordinary ones by each lane, and lists all matrix expansions."""

from collections.abc import Sequence

from kbench.emulator.isa.fragments import ELEMENT_BITS, Fragment, take_shape, wmma_fragment
from kbench.emulator.isa.matrices import take_warp_wide
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import LANE, Rewriter, items, pointer_type, take_space
from kbench.emulator.isa.sparse import expand_sparse
from kbench.emulator.isa.warpgroups import expand_wgmma
from kbench.ptx.syntax import Address, Literal, Operand, Register

_LINE_ALIGNMENT = 16


def _rows(opcode: Opcode, code: Rewriter) -> None:
    """Expand `ldmatrix` or `stmatrix`. Each row is accessed by the lane that supplies its address."""
    take_warp_wide(opcode)
    opcode.take("m8n8")
    opcode.take("b16")
    count, space = int(opcode.take("x1", "x2", "x4")[1]), take_space(opcode)
    form = f"x{count}" + ".trans" * opcode.flag("trans")
    first, second = code.operands(2)
    row = [code.fresh("b32") for _ in range(4)]
    code.emit("kbench.converge")
    has_row = code.compute("setp.lt.u32", LANE, 8 * count) if count < 4 else None
    if opcode.name == "ldmatrix":
        code.emit(f"ld{space}.v4.b32", row, second, guard=has_row)
        code.emit(f"rearrange.rows_to_tiles.{form}", list(items(first, count)), row)
    else:
        code.emit(f"rearrange.tiles_to_rows.{form}", row, list(items(second, count)))
        code.emit(f"st{space}.v4.b32", first, row, guard=has_row)


def _fragment(opcode: Opcode, code: Rewriter) -> None:
    loads = opcode.take("load", "store") == "load"
    role = opcode.take("a", "b", "c") if loads else opcode.take("d").replace("d", "c")
    take_warp_wide(opcode)
    shape, space = take_shape(opcode), take_space(opcode, "global")
    fragment = wmma_fragment(role, opcode.take(*ELEMENT_BITS), shape)
    if opcode.take("row", "col") == "col":
        fragment = fragment.transposed()
    first, second, *stride = code.operands(2, 3)
    registers, address = (first, second) if loads else (second, first)

    # It is unspecified which lane accesses which element. Synchronise, so that the lanes cannot appear to
    # race.
    code.emit("kbench.converge")
    code.emit("bar.warp.sync", -1)
    addresses = _element_addresses(code, fragment, code.pointer(address, space), space, stride)
    step = fragment.per_register
    adjacent = step == 1 or fragment.slots[0][0][0] == fragment.slots[1][0][0]
    require(adjacent or fragment.bits >= 8)
    for index, register in enumerate(items(registers, fragment.registers)):
        parts = addresses[index * step : (index + 1) * step]
        (_load if loads else _store)(
            code, register, parts[:1] if adjacent else parts, space, fragment.word.bits
        )
    code.emit("bar.warp.sync", -1)


def _element_addresses(
    code: Rewriter, fragment: Fragment, base: Register, space: str, stride: Sequence[Operand]
) -> list[Address]:
    """The address of each slot's element, in a matrix whose rows lie `stride` elements apart."""
    width = 1 + max(column for slot in fragment.slots for _, column in slot)
    pitch = code.compute("shr.u32", code.compute("mul.lo.u32", *stride or [Literal(width)], fragment.bits), 3)
    advance = "mad.lo.u32" if pointer_type(space) == "u32" else "mad.wide.u32"
    for line in (base, code.compute(advance, pitch, 1, base)):
        code.require_aligned(line, space, min(_LINE_ALIGNMENT, width * fragment.bits // 8))

    # In every slot, the row and the column are linear in lane / 4 and lane % 4 with the same coefficients. So
    # each lane's offset is computed once.
    start = base
    for number, lane in ((code.compute("shr.u32", LANE, 2), 4), (code.compute("and.b32", LANE, 3), 1)):
        rows, columns = fragment.slots[0][lane]
        start = code.compute(
            advance, number, code.compute("mad.lo.u32", pitch, rows, columns * fragment.bits // 8), start
        )
    firsts = [slot[0] for slot in fragment.slots]
    lines = {row: code.compute(advance, pitch, row, start) for row in sorted({row for row, _ in firsts})}
    return [Address(lines[row], column * fragment.bits // 8) for row, column in firsts]


def _load(code: Rewriter, register: Operand, addresses: Sequence[Address], space: str, bits: int) -> None:
    bits //= len(addresses)
    parts: list[Operand] = [register] if len(addresses) == 1 else [code.fresh("b16") for _ in addresses]
    for part, address in zip(parts, addresses, strict=True):
        code.emit(f"ld{space}.b{bits}", part, address)
    if len(parts) > 1:
        code.emit("mov.b32", register, parts)


def _store(code: Rewriter, register: Operand, addresses: Sequence[Address], space: str, bits: int) -> None:
    bits //= len(addresses)
    parts: list[Operand] = [register] if len(addresses) == 1 else [code.fresh("b16") for _ in addresses]
    if len(parts) > 1:
        code.emit("mov.b32", parts, register)
    for part, address in zip(parts, addresses, strict=True):
        code.emit(f"st{space}.b{bits}", address, part)


ROWS = {"ldmatrix": _rows, "stmatrix": _rows, "wmma": _fragment, "mma": expand_sparse, "wgmma": expand_wgmma}
