"""Words each kind of fault: what happened, and what to do about it."""

from collections.abc import Callable

from kbench.analysis.findings import asynchronous
from kbench.analysis.findings.deadlocks import deadlock
from kbench.analysis.findings.phrases import (
    Wording,
    block_name,
    line_in,
    line_name,
    members,
    site_name,
    thread_name,
    verb,
)
from kbench.analysis.findings.races import RACE_WORDINGS
from kbench.core.faults import BARRIERS, Absence, FaultKind, Hang, Space
from kbench.core.spots import in_view
from kbench.core.wording import element
from kbench.replay.faults import Fault, Overflow
from kbench.replay.naming import allocation

_NEAR_BYTES = 1 << 20


def _out_of_bounds(fault: Fault) -> Wording:
    action = f"{site_name(fault)} {verb(fault.at)}"
    why = overflow_in_words(fault.overflow) if fault.overflow else ""
    if fault.area is None:
        address = fault.offset % 2**64
        if address < 2**32:
            return Wording("out-of-bounds", f"{action} through a null pointer (address {address:#x})")
        return Wording("out-of-bounds", f"{action} address {address:#x}, which is in no array", why)
    spot, size = fault.spot, fault.at.size
    if fault.area.rank == fault.loaded.launch.cluster_size:
        what = f"{action} {spot.element} of a block whose rank is not in the cluster"
        return Wording("out-of-bounds", what, f"Ranks go from 0 to {fault.area.rank - 1}.")
    if (buffer := fault.buffer) and buffer.freed_at:
        what = f"{action} {spot.element} after it was freed by {buffer.freed_at}"
        return Wording("out-of-bounds", what, f"It came from {buffer.made_by}. Free it after its last use.")
    block = allocation(fault.loaded, fault.area, fault.offset)
    if block and block.start <= fault.offset <= block.start + block.size - size:
        where = f" on {line_name(fault, block.freed_at)}" if block.freed_at else ""
        what = f"{action} {spot.element} after it was freed{where}"
        return Wording("out-of-bounds", what, "Free it after its last use.")
    amount = f"{size} bytes from " if size > spot.item_size else ""
    what = f"{action} {amount}{spot.element}, but {spot.bounds}"
    cure = _overreach(fault) or f"{_wrapping(fault)} {why}".strip() or _beside_view(fault)
    return Wording("out-of-bounds", what, cure)


def _overreach(fault: Fault) -> str:
    """For an instruction whose addresses come from a descriptor, and not from the thread."""
    assert fault.area is not None
    spot, opcode = fault.spot, fault.at.compound
    if opcode.startswith("tex"):
        return "The texture's sizes reach beyond its memory."
    if ".tensor" not in opcode or not fault.at.operation:
        return ""
    if fault.area.space == Space.SHARED:
        return "The map's box does not fit there. With a swizzle, each row takes the swizzle's full width."
    piece = fault.offset - fault.offset % 16
    if fault.at.access != "load" and spot.view and spot.view.holds(piece):
        return (
            "A tensor store clips a row only at the next multiple of 16 bytes. "
            "Pad the rows to that, or store their ends in another way."
        )
    return f"A copy is clipped only to its tensor map, whose shape and strides reach beyond {spot.array}."


def overflow_in_words(overflow: Overflow) -> str:
    module = overflow.at.sites.launch(overflow.at.number).launch.module
    innermost, *callers = (line_in(module, frame) for frame in overflow.at.frames)
    place = f"{innermost} (called from {callers[-1]})" if callers else innermost
    exact, lowest = overflow.exact, -(2**31) * overflow.is_signed
    spelled = f"{overflow.spelled} = {exact:,}" if overflow.spelled else f"{exact:,}"
    sign = "a signed" if overflow.is_signed else "an unsigned"
    cure = "Keep it in 64 bits"
    if overflow.spelled:
        cast = "`.to(tl.int64)`" if module.dialect.manages_threads else "a cast"
        cure = f"Widen an operand to 64 bits first, with {cast}"
    return (
        f"On {place} the {overflow.noun} {spelled} overflows {sign} 32-bit integer, "
        f"and wraps round to {(exact - lowest) % 2**32 + lowest:,}. {cure}."
    )


def _beside_view(fault: Fault) -> str:
    """For an access that stays within the array that its view was cut from."""
    view, area = fault.spot.view, fault.area
    if view is None or area is None or not 0 <= fault.offset <= area.size - fault.at.size:
        return ""
    strays = (byte for byte in range(fault.offset, fault.offset + fault.at.size) if not view.holds(byte))
    offset = next(strays, fault.offset)
    for other in fault.loaded.views.of(view.buffer):
        if other.holds(offset):
            return f"That is {in_view(other, offset).element}, but the pointer came from {view.name}."
    return (
        f"The gaps between the elements of a strided view are not part of it. Check the bounds and strides "
        f"that the kernel uses for {view.name}, or pass the whole array."
    )


def _wrapping(fault: Fault) -> str:
    """An index that is small but for a multiple of 2^32 has all but surely wrapped round."""
    assert fault.area is not None
    item_size = fault.spot.item_size or 1
    index = fault.offset // item_size
    small = (index + 2**31) % 2**32 - 2**31
    if small == index or abs(small) * item_size > max(fault.area.size, _NEAR_BYTES):
        return ""
    how = "a negative index became unsigned" if small < 0 < index else "32-bit arithmetic overflowed"
    return f"Modulo 2^32 the flat index is {small:,}, as if {how}."


def _read_only(fault: Fault) -> Wording:
    assert fault.area is not None
    memory = "constant memory" if fault.area.space == Space.CONST else "a kernel parameter"
    return Wording(
        "out-of-bounds", f"{site_name(fault)} writes {fault.spot.element}, but {memory} is read-only"
    )


def _wrong_space(fault: Fault) -> Wording:
    assert fault.area is not None
    what = (
        f"{site_name(fault)} {verb(fault.at)} {fault.spot.element} with an instruction that cannot reach "
        f"{fault.area.space.name.lower()} memory"
    )
    return Wording("out-of-bounds", what, "Use a plain access, or pass it a pointer to global memory.")


def _misaligned(fault: Fault) -> Wording:
    size = fault.at.size
    place = fault.spot.element if fault.area else f"address {fault.offset % 2**64:#x}"
    past = (fault.offset + (fault.area.start if fault.area else 0)) % size
    return Wording(
        "misaligned",
        f"{site_name(fault)} {verb(fault.at)} {place} with an instruction that needs an address that is a "
        f"multiple of {size}, but it lies {past} bytes past one",
        "Align the start and the row pitch, or use narrower accesses where they are not aligned.",
    )


def _effect(fault: Fault) -> str:
    if fault.reached:
        view, index = fault.reached
        return f"the value ends up in {element(view.name, index)}"
    steered = "an address" if fault.steered.access else "a branch"
    return f"the value decides {steered} on {line_name(fault, fault.steered.origin)}"


def _undefined_memory(fault: Fault) -> Wording:
    assert fault.area is not None
    spot, kind = fault.spot, fault.area.extent and fault.area.extent.type
    if fault.area.space == Space.LOCAL and kind and kind.kind not in ("array", "struct"):
        return _unset(fault, spot.array)
    memory = {Space.SHARED: "shared memory ", Space.LOCAL: "local memory "}.get(fault.area.space, "")
    cure = "Write it first."
    if fault.area.space == Space.GLOBAL and not fault.area.is_heap:
        cure = f"{spot.array} starts uninitialised: write it first, or pass it as kb.inout(array)."
    if fault.buffer and fault.buffer.made_by:
        cure = f"It came from {fault.buffer.made_by}: fill it first, or check the code that should have."
    writer = "nothing"
    if fault.area.space == Space.GLOBAL and fault.loaded.blocks is not None:
        writer, cure = "no block that ran", f"{cure} If another block writes it, nothing orders the two."
    what = (
        f"{site_name(fault)} reads {spot.element}, {memory}which {writer} has written, and {_effect(fault)}"
    )
    if fault.also_unwritten:
        cure += f" The line also reads what nothing has written in {', '.join(fault.also_unwritten)}."
    return Wording("uninitialized", what.replace("memory which", "memory that"), cure)


def _undefined_register(fault: Fault) -> Wording:
    return _unset(fault, fault.unset_variable)


def _unset(fault: Fault, name: str | None) -> Wording:
    what = f"{site_name(fault)} uses {f'`{name}`' if name else 'a variable'} before it has a value"
    return Wording("uninitialized", f"{what}, and {_effect(fault)}", "Give it a value on every path.")


def _absent_lane(fault: Fault) -> Wording:
    why, cure = {
        Absence.NOT_NAMED: ("is not in the mask", "Name every lane that is read from in the mask."),
        Absence.EXITED: ("has exited", "Keep all lanes alive through the shuffle, with a neutral value."),
        Absence.NO_SUCH_THREAD: (
            f"does not exist in a block of {fault.loaded.threads} threads",
            "Launch a multiple of 32 threads, or ignore what comes from past the last lane.",
        ),
    }[Absence(fault.offset // 32)]
    lane = fault.offset % 32
    what = f"{site_name(fault)} shuffles a value from lane {lane}, which {why}, and {_effect(fault)}"
    return Wording("sync", what, cure)


def _not_in_mask(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} is run by lane {fault.thread % 32}, which its mask {fault.offset:#x} leaves out"
    )
    return Wording("sync", what, "The mask must name every lane that takes part.")


_NAME_WHO_COMES = "Name only the lanes that get there, or move it out of the branch."


def _mask_not_met(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} waits with mask {fault.detail:#x} for {members('lane', fault.offset)}, "
        "which never come with that mask"
    )
    return Wording("sync", what, _NAME_WHO_COMES)


def _skipped_meeting(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} waits with mask {fault.offset:#x} for lane {fault.other_thread % 32}, which "
        f"skips it and goes on to {site_name(fault, fault.other)}"
    )
    return Wording("sync", what, _NAME_WHO_COMES)


def _partial_warp(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} needs all 32 lanes of a warp, but runs without {members('lane', fault.offset)}"
    )
    return Wording("sync", what, "Make its condition the same for the whole warp, in a block of whole warps.")


_UNIFORM_BARRIER = "Every thread of the block must reach the same barrier: move it out of the divergent code."


def _divergent_barrier(fault: Fault) -> Wording:
    what = (
        f"in {block_name(fault, fault.block)}, {thread_name(fault, fault.thread)} waits at the barrier on "
        f"{site_name(fault)} while {thread_name(fault, fault.other_thread)} waits at the one on "
        f"{site_name(fault, fault.other)}"
    )
    return Wording("sync", what, _UNIFORM_BARRIER, True)


def _skipped_barrier(fault: Fault) -> Wording:
    what = (
        f"in {block_name(fault, fault.block)}, {thread_name(fault, fault.thread)} waits at the barrier on "
        f"{site_name(fault)} while {thread_name(fault, fault.other_thread)} skips it and goes on to "
        f"{site_name(fault, fault.other)}"
    )
    return Wording("sync", what, _UNIFORM_BARRIER, True)


def _barrier_in_other_iteration(fault: Fault) -> Wording:
    what = (
        f"in {block_name(fault, fault.block)}, {thread_name(fault, fault.thread)} waits at the barrier on "
        f"{site_name(fault)} while {thread_name(fault, fault.other_thread)} skips it and starts the next "
        "pass of the loop"
    )
    return Wording("sync", what, _UNIFORM_BARRIER, True)


def _barrier_not_met(fault: Fault) -> Wording:
    expected, arrived = divmod(fault.offset, 2**32)
    what = f"the barrier on {site_name(fault)} waits for {expected} threads, but only {arrived} ever reach it"
    return Wording("sync", what, "Check its thread count, and that the others do not wait somewhere else.")


def _arrived_twice(fault: Fault) -> Wording:
    what = f"{site_name(fault)} arrives at barrier {fault.offset} again before the others have arrived once"
    return Wording("sync", what, "Make it wait for them, on another barrier, before it goes round again.")


def _bad_barrier(fault: Fault) -> Wording:
    threads, number = divmod(fault.offset % 2**64, 2**32)
    what = f"{site_name(fault)} uses barrier {number}" + (f" with {threads} threads" if threads else "")
    return Wording(
        "sync", what, f"Barriers are numbered below {BARRIERS}, and count threads in multiples of 32."
    )


def _hang(fault: Fault) -> Wording:
    if fault.offset == Hang.ENDLESS:
        what = (
            f"the loop on {site_name(fault)} never ends, as all that its condition depends on comes round "
            "to the same values"
        )
        return Wording("hang", what, "Check that each pass advances its counter.")
    if fault.offset == Hang.WAITING:
        what = f"the loop on {site_name(fault)} waits for a value that no running thread changes"
        return Wording("hang", what, "Check who should write it. Only some blocks are resident at one time.")
    what = f"the loop on {site_name(fault)} was still running when its block's budget of instructions ran out"
    return Wording("hang", what, "Check its condition. If it is only slow, raise `budget=`.")


def _abort(fault: Fault) -> Wording:
    if fault.at.crash:
        return Wording("crash", f"{site_name(fault)} {fault.at.crash.format(fault.offset)}")
    return Wording("assert", f"the assertion `{fault.assertion}` on {site_name(fault)} fails")


WORDINGS: dict[FaultKind, Callable[[Fault], Wording]] = {
    FaultKind.OUT_OF_BOUNDS: _out_of_bounds,
    FaultKind.READ_ONLY: _read_only,
    FaultKind.WRONG_SPACE: _wrong_space,
    FaultKind.MISALIGNED: _misaligned,
    **RACE_WORDINGS,
    **asynchronous.WORDINGS,
    FaultKind.STUCK: lambda fault: deadlock([fault]),
    FaultKind.UNDEFINED_MEMORY: _undefined_memory,
    FaultKind.UNDEFINED_REGISTER: _undefined_register,
    FaultKind.ABSENT_LANE: _absent_lane,
    FaultKind.NOT_IN_MASK: _not_in_mask,
    FaultKind.MASK_NOT_MET: _mask_not_met,
    FaultKind.PARTIAL_WARP: _partial_warp,
    FaultKind.DIVERGENT_BARRIER: _divergent_barrier,
    FaultKind.EXITED_BEFORE_BARRIER: _skipped_barrier,
    FaultKind.EXITED_BEFORE_MEETING: _skipped_meeting,
    FaultKind.BARRIER_IN_OTHER_ITERATION: _barrier_in_other_iteration,
    FaultKind.BARRIER_NOT_MET: _barrier_not_met,
    FaultKind.ARRIVED_TWICE: _arrived_twice,
    FaultKind.BAD_BARRIER: _bad_barrier,
    FaultKind.HANG: _hang,
    FaultKind.ABORT: _abort,
}
