"""Expands `cp.async`, by which each thread copies a few bytes to shared memory."""

from kbench.emulator.isa.opcode import Opcode, require
from kbench.emulator.isa.rewriting import Rewriter, Written, expect, items
from kbench.ptx.syntax import Address, Literal, Register

_WORDS = {4: "b32", 8: "v2.b32", 16: "v4.b32"}


def _copy(opcode: Opcode, code: Rewriter) -> None:
    opcode.take("async")
    opcode.take("ca", "cg")
    opcode.take("shared", "shared::cta")
    opcode.take("global")
    opcode.maybe("L2::64B", "L2::128B", "L2::256B")
    policies = int(opcode.flag("L2::cache_hint"))
    operands = code.operands(3 + policies, 4 + policies)
    target, source, length, *limit = operands[: len(operands) - policies]
    size = int(expect(length, Literal).value)
    require(size in _WORDS)
    words = [code.fresh("b32") for _ in range(size // 4)]
    data: Written = words if size > 4 else words[0]

    if limit in ([], [length]):
        code.emit(f"ld.global.{_WORDS[size]}", data, source)
    else:
        wanted = limit[0]
        if isinstance(wanted, Register) and code.types.get(wanted.name) == "pred":
            wanted = code.compute("selp.b32", 0, size, wanted)
        for word in words:
            code.emit("mov.b32", word, 0)
        code.emit(f"ld.global.{_WORDS[size]}", data, source, guard=code.compute("setp.ge.u32", wanted, size))
        is_partial = code.compute("setp.lt.u32", code.compute("sub.u32", wanted, 1), size - 1)
        code.emit(f"kbench.load_prefix.{size}", words, source, wanted, guard=is_partial)
    code.emit(f"st.async_copy.shared.{_WORDS[size]}", target, data)


def _load_prefix(opcode: Opcode, code: Rewriter) -> None:
    """Load the first `count` bytes of a copy into registers that already hold zeros.

    The bytes are loaded in pieces of 1, 2, 4 and 8, one for each set bit of `count`. This is a separate
    pseudo-instruction so that a full-size copy, the usual case, can skip all of it with one branch.
    """
    opcode.take("load_prefix")
    size = int(opcode.take(*map(str, _WORDS)))
    group, source, count = code.operands(3)
    words, start = list(items(group, size // 4)), code.pointer(source, ".global")
    code.require_aligned(start, ".global", size)

    # Smaller pieces lie later in memory, so each new piece shifts the ones loaded so far to higher bytes.
    for piece in (piece for piece in (1, 2, 4, 8) if piece < size):
        present = code.compute("setp.ne.u32", code.compute("and.b32", count, piece), 0)
        address = Address(code.compute("mad.wide.u32", code.compute("and.b32", count, -2 * piece), 1, start))
        if piece < 4:
            loaded = code.fresh("b32")
            code.emit(f"ld.global.u{8 * piece}", loaded, address, guard=present)
            code.emit("prmt.b32", words[0], loaded, words[0], 0x5410, guard=present)
            continue
        moved = words[: piece // 4]
        for lower, upper in zip(moved, words[len(moved) :], strict=False):
            code.emit("mov.b32", upper, lower, guard=present)
        code.emit(f"ld.global.{_WORDS[piece]}", moved if piece > 4 else moved[0], address, guard=present)


ROWS = {"cp": _copy, "kbench": _load_prefix}
