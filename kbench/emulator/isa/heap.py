"""`malloc` and `free`, which `new` and `delete` call too.

All their state is in the heap itself, and is changed with atomics, so replays and checkpoints need to know
nothing of it. Each takes the heap's address and the caller's line after its own argument.
"""

from kbench.core.heap import (
    ALIGNMENT,
    ENTRY_SIZE,
    FIRST_ALLOCATION,
    FIRST_ENTRY,
    MOST_ALLOCATIONS,
    SIZE,
    Entry,
    Header,
)
from kbench.emulator.isa.subroutines import Subroutine, negated
from kbench.ptx.syntax import Address, Register

_LEAST_GAP = 256
_FREED = 0xDDDDDDDD


def _rounded(code: Subroutine, size: Register) -> Register:
    return code.compute(
        "and.b64", code.compute("add.u64", code.compute("max.u64", size, 1), ALIGNMENT - 1), -ALIGNMENT
    )


def _entry(code: Subroutine, heap: Register, index: Register) -> Register:
    return code.compute("mad.wide.u32", index, ENTRY_SIZE, code.compute("add.u64", heap, FIRST_ENTRY))


def malloc(code: Subroutine) -> None:
    size, heap, line = code.parameter("b64"), code.parameter("b64"), code.parameter("b32")
    result, live = code.result("b64"), Address(heap, Header.live_bytes.offset)
    code.emit("mov.b64", result, 0)
    limit = code.field(Address(heap, Header.limit.offset), 8)
    code.emit("ret", guard=code.compute("setp.gt.u64", size, limit))
    taken = _rounded(code, size)
    total = code.compute("add.u64", code.compute("atom.global.add.u64", live, taken), taken)
    with code.when(code.compute("setp.gt.u64", total, limit)):
        code.emit("red.global.add.u64", live, code.compute("neg.s64", taken))
        code.emit("ret")

    room = code.compute("mad.lo.u64", taken, 2, _LEAST_GAP)
    growth = code.compute("mad.lo.u64", room, 2**32 // ALIGNMENT, 1)
    index, units = code.fresh("b32"), code.fresh("b32")
    code.emit(
        "mov.b64",
        [index, units],
        code.compute("atom.global.add.u64", Address(heap, Header.count.offset), growth),
    )
    start = code.compute("mad.wide.u32", units, ALIGNMENT, FIRST_ALLOCATION)
    fits = code.compute("setp.le.u64", code.compute("add.u64", start, room), SIZE)
    fits = code.compute("setp.lt.and.u32", index, MOST_ALLOCATIONS, fits)
    # No branch comes before these stores, at which another thread could find the entry missing.
    entry = _entry(code, heap, index)
    for field, value in (
        (Entry.start, start),
        (Entry.size, size),
        (Entry.made_at, line),
        (Entry.freed_at, 0),
    ):
        code.emit("st.relaxed.gpu.global.b32", Address(entry, field.offset), value, guard=fits)
    with code.when(negated(fits)):
        code.refuse(
            "a heap that has given out over a million allocations or some 500 MB, freed ones included"
        )
    code.emit("mad.wide.u32", result, start, 1, heap)


def free(code: Subroutine) -> None:
    pointer, heap, line = code.parameter("b64"), code.parameter("b64"), code.parameter("b32")
    code.emit("ret", guard=code.compute("setp.eq.u64", pointer, 0))
    offset = code.compute("sub.u64", pointer, heap)
    count = code.compute("ld.relaxed.gpu.global.u32", Address(heap, Header.count.offset))
    is_outside = code.compute("setp.ge.or.u64", offset, SIZE, code.compute("setp.eq.u32", count, 0))
    code.abort_if(is_outside, "frees a pointer that no `malloc` or `new` of a kernel gave")

    def read(index: Register, field: int) -> Register:
        return code.compute("ld.relaxed.gpu.global.u32", Address(_entry(code, heap, index), field))

    index = code.compute("mov.b32", 0)
    with code.counting(1, MOST_ALLOCATIONS.bit_length()) as halvings:
        later = code.compute("add.u32", index, code.compute("shr.u32", MOST_ALLOCATIONS, halvings))
        with code.when(code.compute("setp.lt.u32", later, count)):
            code.emit(
                "mov.b32",
                index,
                later,
                guard=code.compute("setp.le.u32", read(later, Entry.start.offset), offset),
            )
    distance = code.compute("sub.s32", offset, read(index, Entry.start.offset))
    code.abort_if(
        code.compute("setp.ne.u32", distance, 0),
        "frees a pointer that is {:+,} bytes from the one that `malloc` or `new` gave",
        code.compute("cvt.s64.s32", distance),
    )
    freed_at = Address(_entry(code, heap, index), Entry.freed_at.offset)
    # The lowest bit claims it against another thread's `free`, and leaves it open to the stores below.
    earlier = code.compute("atom.global.or.b32", freed_at, 1)
    code.abort_if(code.compute("setp.ne.u32", earlier, 0), "frees memory that has been freed before")
    size = read(index, Entry.size.offset)
    _overwrite(code, pointer, size)
    code.emit("st.relaxed.gpu.global.b32", freed_at, line)
    taken = _rounded(code, code.compute("cvt.u64.u32", size))
    code.emit("red.global.add.u64", Address(heap, Header.live_bytes.offset), code.compute("neg.s64", taken))


def _overwrite(code: Subroutine, pointer: Register, size: Register) -> None:
    """This makes it a race if nothing orders another thread's use of the memory before its end."""
    whole = code.compute("and.b32", size, -ALIGNMENT)
    with code.counting(0, whole, ALIGNMENT) as offset:
        place = Address(code.compute("mad.wide.u32", offset, 1, pointer))
        code.emit("st.global.v4.b32", place, [code.compute("mov.b32", _FREED)] * 4)
    with code.counting(whole, size) as offset:
        code.emit("st.global.b8", Address(code.compute("mad.wide.u32", offset, 1, pointer)), _FREED & 0xFF)


FUNCTIONS = {"malloc": malloc, "free": free}
