"""Expands a sparse product into moves that spread A out to its full width, and a dense product.

Of every four places in a row, A stores two, and its metadata says which. The gaps are filled with zeros. For
floats these are negative, and stored zeros are made positive, so that the sum can leave the gaps out.
"""

from collections.abc import Sequence

from kbench.emulator.isa.fragments import ELEMENT_BITS
from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import LANE, Rewriter, expect
from kbench.ptx.syntax import Group, Literal, Operand, Register

SPARSE = ("sp", "sp::ordered_metadata")


def filled(
    code: Rewriter, name: str, stored: Sequence[Operand], metadata: Operand, selector: Operand
) -> list[Operand]:
    """Two registers for each one of a sparse A. See `fragments.filled_fragment`."""
    bits = max(ELEMENT_BITS[name], 8)  # Elements of 4 bits come and go in pairs.
    # Some of a row's four lanes hold the metadata: each for one register of bytes, or for two others.
    shared_by = 1 if bits == 8 else 2
    holders, chosen = len(stored) // shared_by, int(expect(selector, Literal).value)
    require(len(stored) in (2, 4) and chosen in range(4 // holders))
    in_row, registers = code.compute("and.b32", LANE, 3), list[Operand]()
    for index, register in enumerate(stored):
        holder = chosen * holders + index // shared_by
        word = code.compute("shfl.sync.idx.b32", metadata, holder, 0x1C1F, -1)
        start = code.compute("mad.lo.u32", in_row, 8 // shared_by, 16 * (index % shared_by))
        registers += _spread(code, name, bits, register, code.compute("shr.u32", word, start))
    return registers


def _spread(code: Rewriter, name: str, bits: int, register: Operand, places: Register) -> list[Register]:
    """`places` has two bits for each stored element. A tf32 element takes two places of 16 bits."""
    sign = 0 if name[0] in "su" else 1 << bits - 1
    pair = [code.compute("mov.b32", sum(sign << start for start in range(0, 32, bits))) for _ in range(2)]
    for index in range(32 // bits):
        element = code.compute("bfe.u32", register, index * bits, bits)
        if sign:
            code.emit("mov.b32", element, 0, guard=code.compute("setp.eq.u32", element, sign))
        place = code.compute("bfe.u32", places, 2 * index, 2)
        for option in range(0, 4, 2 if bits == 32 else 1):
            which, start = divmod((index // 2 * 4 + option) * min(bits, 16), 32)
            is_there = code.compute("setp.eq.u32", place, option)
            code.emit("bfi.b32", pair[which], element, pair[which], start, bits, guard=is_there)
    return pair


def expand_sparse(opcode: Opcode, code: Rewriter) -> None:
    """`mma.sp`. The dense product checks the remaining modifiers."""
    opcode.take(*SPARSE)
    target, left, right, starts, metadata, selector = code.operands(6)
    types = [modifier for modifier in opcode.modifiers if modifier in ELEMENT_BITS]
    require(len(types) == 4)
    code.emit("kbench.converge")
    rows = filled(code, types[1], expect(left, Group).items, metadata, selector)
    code.emit(".".join(["mma.filled", *opcode.modifiers]), target, rows, right, starts)
    opcode.modifiers.clear()
