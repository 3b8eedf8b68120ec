"""Words each kind of fault: what happened, and what to do about it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from kbench.core.findings import Dim3, Kind, Origin
from kbench.core.summary import element
from kbench.emulator.findings.naming import coordinates, unassigned_variable
from kbench.emulator.findings.strikes import Strike
from kbench.emulator.lowering.steps import Step
from kbench.emulator.machine import code
from kbench.emulator.machine.code import SPACE_SHIFT, Flag, Space
from kbench.emulator.machine.races import Cause
from kbench.emulator.machine.state import BARRIERS, Absence, FaultKind

_NEAR_BYTES = 1 << 20


class Wording(NamedTuple):
    kind: Kind
    what: str
    cure: str = ""
    names_threads: bool = False


def triple(extents: Dim3) -> str:
    return "({},{},{})".format(*extents)


def line_name(strike: Strike, origin: Origin) -> str:
    return f"line {origin.line}" if origin.file == strike.loaded.memory.job.kernel.file else str(origin)


def _line(strike: Strike, site: int | None = None) -> str:
    innermost, *callers = (line_name(strike, frame) for frame in strike.sites.frames(site or strike.site))
    return f"{innermost} (called from {callers[-1]})" if callers else innermost


def _thread(strike: Strike, thread: int) -> str:
    return f"thread {triple(coordinates(thread, strike.loaded.launch.block))}"


def _block(strike: Strike, block: int) -> str:
    return f"block {triple(coordinates(block, strike.loaded.launch.grid))}"


def _verb(step: Step) -> str:
    verbs = {code.Kind.LOAD: "reads", code.Kind.STORE: "writes", code.Kind.ATOMIC: "atomically updates"}
    return verbs.get(step.kind) or (
        "writes" if re.match(r"(wmma\.)?st", step.instruction.opcode) else "reads"
    )


def _size(step: Step) -> int:
    counts = {code.Kind.LOAD: len(step.results), code.Kind.STORE: len(step.sources) - 1}
    return step.width * counts.get(step.kind, 1)


def _lanes(mask: int) -> str:
    runs: list[list[int]] = []
    for lane in (lane for lane in range(32) if mask >> lane & 1):
        if runs and runs[-1][-1] == lane - 1:
            runs[-1].append(lane)
        else:
            runs.append([lane])
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"lane{'s' * (mask.bit_count() > 1)} {listed}"


def _out_of_bounds(strike: Strike) -> Wording:
    action = f"{_line(strike)} {_verb(strike.step)}"
    if strike.area is None:
        address = strike.offset % 2**64
        if address >> SPACE_SHIFT == Space.NULL and address < 2**32:
            return Wording("out-of-bounds", f"{action} through a null pointer (address {address:#x})")
        return Wording("out-of-bounds", f"{action} address {address:#x}, which is in no array")
    spot, size = strike.spot, _size(strike.step)
    amount = f"{size} bytes from " if size > spot.item_size else ""
    return Wording("out-of-bounds", f"{action} {amount}{spot.element}, but {spot.bounds}", _wrapping(strike))


def _wrapping(strike: Strike) -> str:
    """An index that is small but for a multiple of 2^32 has all but surely wrapped round."""
    assert strike.area is not None
    item_size = strike.spot.item_size or 1
    index = strike.offset // item_size
    small = (index + 2**31) % 2**32 - 2**31
    if small == index or abs(small) * item_size > max(strike.area.size, _NEAR_BYTES):
        return ""
    how = "a negative index became unsigned" if small < 0 < index else "32-bit arithmetic overflowed"
    return f"Modulo 2^32 the flat index is {small:,}, as if {how}."


def _read_only(strike: Strike) -> Wording:
    assert strike.area is not None
    memory = "constant memory" if strike.area.space == Space.CONST else "a kernel parameter"
    return Wording(
        "out-of-bounds", f"{_line(strike)} writes {strike.spot.element}, but {memory} is read-only"
    )


def _wrong_space(strike: Strike) -> Wording:
    assert strike.area is not None
    what = (
        f"{_line(strike)} {_verb(strike.step)} {strike.spot.element} with an instruction that cannot reach "
        f"{strike.area.space.name.lower()} memory"
    )
    return Wording("out-of-bounds", what, "Use a plain access, or pass it a pointer to global memory.")


def _misaligned(strike: Strike) -> Wording:
    size = _size(strike.step)
    place = strike.spot.element if strike.area else f"address {strike.offset % 2**64:#x}"
    past = (strike.offset + (strike.area.start if strike.area else 0)) % size
    return Wording(
        "misaligned",
        f"{_line(strike)} {_verb(strike.step)} {place} with an instruction that needs an address that is a "
        f"multiple of {size}, but it lies {past} bytes past one",
        "Align the start and the row pitch, or use narrower accesses where they are not aligned.",
    )


def _both_accesses(strike: Strike) -> str:
    other = strike.sites.step(strike.other_site)
    who = _thread(strike, strike.other_thread)
    if strike.other_block != strike.block:
        who = f"{_block(strike, strike.other_block)}, {who}"
    return (
        f"{_line(strike)} {_verb(strike.step)} {strike.spot.element} in {_block(strike, strike.block)}, "
        f"{_thread(strike, strike.thread)}, and {_line(strike, strike.other_site)} {_verb(other)} it in {who}"
    )


def _race(strike: Strike) -> Wording:
    steps = strike.step, strike.sites.step(strike.other_site)
    if strike.detail == Cause.COPY_PENDING:
        cure = "The asynchronous copy may still be under way: wait for its group, then synchronise."
    elif all(step.kind == code.Kind.ATOMIC for step in steps):
        cure = "An atomic of block scope does not hold between blocks: use the one without `_block`."
    elif strike.loaded.is_loop_kernel and strike.area and strike.area.space == Space.GLOBAL:
        cure = (
            "The iterations of an outermost loop run at once. Add with `+=`, which is atomic, move one of "
            "the two to a later loop, or make the loop serial by putting it inside `for _ in range(1):`."
        )
    elif strike.site == strike.other_site and strike.step.kind == code.Kind.STORE:
        cure = "Give each thread an element of its own, or use an atomic."
    elif strike.detail == Cause.GRID_SYNC:
        cure = "Threads of different blocks race here too. " * (strike.other_block == strike.block) + (
            "Blocks run in any order: use atomics for both, move one to a launch of its own, or publish the "
            f"data with {'' if strike.loaded.is_triton else '__threadfence() and then '}an atomic."
        )
    elif strike.loaded.is_triton:
        cure = "A program's elements are spread over its threads: put tl.debug_barrier() between the two."
    elif strike.detail == Cause.WARP_SYNC:
        volatile = ", even on volatile memory" if any(step.flags & Flag.VOLATILE for step in steps) else ""
        cure = f"The lanes of a warp need not run in step{volatile}: put __syncwarp() between the two."
    else:
        cure = "Put __syncthreads() between the two."
    return Wording("race", f"{_both_accesses(strike)}, with nothing to order the two", cure, True)


def _same_value(strike: Strike) -> Wording:
    what = f"{_both_accesses(strike)}, in no fixed order"
    return Wording("race", what, "Both store the same value for this input, so it does no harm.", True)


def _effect(strike: Strike) -> str:
    if strike.reached:
        view, index = strike.reached
        return f"the value ends up in {element(view.name, index)}"
    step = strike.sites.step(strike.detail)
    steered = "an address" if step.kind in (code.Kind.LOAD, code.Kind.STORE, code.Kind.ATOMIC) else "a branch"
    return f"the value decides {steered} on {line_name(strike, strike.sites.origin(strike.detail))}"


def _undefined_memory(strike: Strike) -> Wording:
    assert strike.area is not None
    spot, kind = strike.spot, strike.area.extent and strike.area.extent.type
    if strike.area.space == Space.LOCAL and kind and kind.kind not in ("array", "struct"):
        return _unset(strike, spot.array)
    memory = {Space.SHARED: "shared memory ", Space.LOCAL: "local memory "}.get(strike.area.space, "")
    cure = "Write it first."
    if strike.area.space == Space.GLOBAL:
        cure = f"{spot.array} starts uninitialised: write it first, or pass it as kb.inout(array)."
    what = f"{_line(strike)} reads {spot.element}, {memory}which nothing has written, and {_effect(strike)}"
    if strike.also_unwritten:
        cure += f" The line also reads what nothing has written in {', '.join(strike.also_unwritten)}."
    return Wording("uninitialized", what.replace("memory which", "memory that"), cure)


def _undefined_register(strike: Strike) -> Wording:
    return _unset(strike, unassigned_variable(strike.loaded.program, strike.offset))


def _unset(strike: Strike, name: str | None) -> Wording:
    what = f"{_line(strike)} uses {f'`{name}`' if name else 'a variable'} before it has a value"
    return Wording("uninitialized", f"{what}, and {_effect(strike)}", "Give it a value on every path.")


def _absent_lane(strike: Strike) -> Wording:
    why, cure = {
        Absence.NOT_NAMED: ("is not in the mask", "Name every lane that is read from in the mask."),
        Absence.EXITED: ("has exited", "Keep all lanes alive through the shuffle, with a neutral value."),
        Absence.NO_SUCH_THREAD: (
            f"does not exist in a block of {strike.loaded.threads} threads",
            "Launch a multiple of 32 threads, or ignore what comes from past the last lane.",
        ),
    }[Absence(strike.offset // 32)]
    what = (
        f"{_line(strike)} shuffles a value from lane {strike.offset % 32}, which {why}, and {_effect(strike)}"
    )
    return Wording("sync", what, cure)


def _not_in_mask(strike: Strike) -> Wording:
    what = (
        f"{_line(strike)} is run by lane {strike.thread % 32}, which its mask {strike.offset:#x} leaves out"
    )
    return Wording("sync", what, "The mask must name every lane that takes part.")


_NAME_WHO_COMES = "Name only the lanes that get there, or move it out of the branch."


def _mask_not_met(strike: Strike) -> Wording:
    what = (
        f"{_line(strike)} waits with mask {strike.detail:#x} for {_lanes(strike.offset)}, "
        "which never come with that mask"
    )
    return Wording("sync", what, _NAME_WHO_COMES)


def _skipped_meeting(strike: Strike) -> Wording:
    what = (
        f"{_line(strike)} waits with mask {strike.offset:#x} for lane {strike.other_thread % 32}, which "
        f"skips it and goes on to {_line(strike, strike.other_site)}"
    )
    return Wording("sync", what, _NAME_WHO_COMES)


def _partial_warp(strike: Strike) -> Wording:
    what = f"{_line(strike)} needs all 32 lanes of a warp, but runs without {_lanes(strike.offset)}"
    return Wording("sync", what, "Make its condition the same for the whole warp, in a block of whole warps.")


_UNIFORM_BARRIER = "Every thread of the block must reach the same barrier: move it out of the divergent code."


def _divergent_barrier(strike: Strike) -> Wording:
    what = (
        f"in {_block(strike, strike.block)}, {_thread(strike, strike.thread)} waits at the barrier on "
        f"{_line(strike)} while {_thread(strike, strike.other_thread)} waits at the one on "
        f"{_line(strike, strike.other_site)}"
    )
    return Wording("sync", what, _UNIFORM_BARRIER, True)


def _skipped_barrier(strike: Strike) -> Wording:
    what = (
        f"in {_block(strike, strike.block)}, {_thread(strike, strike.thread)} waits at the barrier on "
        f"{_line(strike)} while {_thread(strike, strike.other_thread)} skips it and goes on to "
        f"{_line(strike, strike.other_site)}"
    )
    return Wording("sync", what, _UNIFORM_BARRIER, True)


def _lapped_barrier(strike: Strike) -> Wording:
    what = (
        f"in {_block(strike, strike.block)}, {_thread(strike, strike.thread)} waits at the barrier on "
        f"{_line(strike)} while {_thread(strike, strike.other_thread)} skips it and starts the next pass of "
        "the loop"
    )
    return Wording("sync", what, _UNIFORM_BARRIER, True)


def _barrier_not_met(strike: Strike) -> Wording:
    expected, arrived = divmod(strike.offset, 2**32)
    what = f"the barrier on {_line(strike)} waits for {expected} threads, but only {arrived} ever reach it"
    return Wording("sync", what, "Check its thread count, and that the others do not wait somewhere else.")


def _arrived_twice(strike: Strike) -> Wording:
    what = f"{_line(strike)} arrives at barrier {strike.offset} again before the others have arrived once"
    return Wording("sync", what, "Make it wait for them, on another barrier, before it goes round again.")


def _bad_barrier(strike: Strike) -> Wording:
    threads, number = divmod(strike.offset % 2**64, 2**32)
    what = f"{_line(strike)} uses barrier {number}" + (f" with {threads} threads" if threads else "")
    return Wording(
        "sync", what, f"Barriers are numbered below {BARRIERS}, and count threads in multiples of 32."
    )


def _hang(strike: Strike) -> Wording:
    if strike.offset:
        what = f"the loop on {_line(strike)} waits for a value that no running thread changes"
        return Wording("hang", what, "Check who should write it. Only some blocks are resident at one time.")
    what = f"the loop on {_line(strike)} was still running when its block's budget of instructions ran out"
    return Wording("hang", what, "Check its condition. If it is only slow, raise `budget=`.")


def _abort(strike: Strike) -> Wording:
    if strike.step.name:
        return Wording("crash", f"{_line(strike)} {strike.step.name}")
    return Wording("assert", f"the assertion `{strike.assertion}` on {_line(strike)} fails")


WORDINGS: dict[FaultKind, Callable[[Strike], Wording]] = {
    FaultKind.OUT_OF_BOUNDS: _out_of_bounds,
    FaultKind.READ_ONLY: _read_only,
    FaultKind.WRONG_SPACE: _wrong_space,
    FaultKind.MISALIGNED: _misaligned,
    FaultKind.RACE: _race,
    FaultKind.SAME_VALUE: _same_value,
    FaultKind.UNDEFINED_MEMORY: _undefined_memory,
    FaultKind.UNDEFINED_REGISTER: _undefined_register,
    FaultKind.ABSENT_LANE: _absent_lane,
    FaultKind.NOT_IN_MASK: _not_in_mask,
    FaultKind.MASK_NOT_MET: _mask_not_met,
    FaultKind.PARTIAL_WARP: _partial_warp,
    FaultKind.DIVERGENT_BARRIER: _divergent_barrier,
    FaultKind.EXITED_BEFORE_BARRIER: _skipped_barrier,
    FaultKind.EXITED_BEFORE_MEETING: _skipped_meeting,
    FaultKind.LAPPED_BARRIER: _lapped_barrier,
    FaultKind.BARRIER_NOT_MET: _barrier_not_met,
    FaultKind.ARRIVED_TWICE: _arrived_twice,
    FaultKind.BAD_BARRIER: _bad_barrier,
    FaultKind.HANG: _hang,
    FaultKind.ABORT: _abort,
}
