"""Words the races: which two accesses conflict, and what would order them."""

from collections.abc import Callable
from dataclasses import replace

from kbench.analysis.findings.asynchronous import AFTER_STORES, operation_cure
from kbench.analysis.findings.phrases import (
    Wording,
    actor,
    block_name,
    line_name,
    place_name,
    site_name,
    thread_name,
    verb,
)
from kbench.core.faults import FaultKind, MissingOrder, Space
from kbench.replay.cures import Cure
from kbench.replay.faults import Fault

_PLACES = {
    "before line": "before {}",
    "within line": "between the statements on {}",
    "within statement": "between the read and the write on {} (keep the value in a variable)",
    "end of loop": "at the end of each pass of the loop on {}",
}
_OWN_ELEMENT = "each thread an element of its own"
_CHECK_PHASE = "check that each wait asks for the right phase"
_REFILLED = (
    "The stage is filled again before its readers are done. Have each of them arrive at an mbarrier after "
    f"its last read, wait there before the copy, and {_CHECK_PHASE}."
)


def _both_accesses(fault: Fault, other_name: str = "it") -> str:
    block, thread = block_name(fault, fault.block), thread_name(fault, fault.thread)
    who = thread_name(fault, fault.other_thread)
    if fault.other_block != fault.block:
        who = f"{block_name(fault, fault.other_block)}, {who}"
    elif fault.other_thread == fault.thread:
        who = "the same thread"
    return (
        f"{actor(fault)} {verb(fault.at)} {place_name(fault)} in {block}, {thread}, "
        f"and {actor(fault, fault.other)} {verb(fault.other)} {other_name} in {who}"
    )


def _race(fault: Fault) -> Wording:
    """Its cure depends on the finding's other races: see `race_cure`."""
    # A copy cannot come too early for a place that nothing has used. It is the reader that has not waited.
    is_readers_fault = fault.detail == MissingOrder.FIRST_WRITE and fault.other.access == "load"
    origin = fault.other.origin if is_readers_fault else None
    return Wording("race", f"{_both_accesses(fault)}, with nothing to order the two", "", True, origin)


def race_cure(fault: Fault, races: list[Fault]) -> str:
    """What mends all the `races` of one finding, whose message names `fault`."""
    dialect, lacks = fault.loaded.launch.module.dialect, {race.detail for race in races}
    is_triton = dialect.manages_threads
    if fault.at.frees or fault.other.frees:
        return f"Call `free` or `delete` only after every thread's last use. {_before_free(fault, races)}"
    if fault.detail == MissingOrder.ATOMIC_SWAP:
        return (
            "Each tests the flag and then sets it, so both can pass the test before either has set it. "
            f"Do both in one step, with {'tl.atomic_cas' if is_triton else 'atomicCAS'}."
        )
    if fault.detail == MissingOrder.WIDER_SCOPE:
        wider = 'scope="gpu"' if is_triton else "the one without `_block`, or device scope"
        return f"An atomic of block scope does not hold between blocks: use {wider}."
    if fault.detail == MissingOrder.ACQUIRE:
        how = 'give that atomic sem="acquire"' if is_triton else "put __threadfence() right after that"
        return (
            "The other thread released its access, but this one does not acquire it when it takes the lock "
            f"or sees the flag: {how}."
        )
    if MissingOrder.COPY_PENDING in lacks:
        return "The asynchronous copy may still be under way: wait for its group, then synchronise."
    if fault.detail in (MissingOrder.OPERATION_PENDING, MissingOrder.FIRST_WRITE):
        return operation_cure(fault)
    if _is_refill(fault) and fault.loaded.launch.cluster_size > 1:
        return _REFILLED
    if MissingOrder.GRID_SYNC in lacks and fault.area and fault.area.space == Space.SHARED:
        return "A barrier of one block does not hold up its peers: put cluster.sync() between the two."
    if MissingOrder.GRID_SYNC in lacks and fault.has_grid_syncs and not _are_stores(fault):
        return "Blocks run in any order: put grid.sync() between the two, where every block comes to it."
    if dialect.has_parallel_loops and fault.area and fault.area.space == Space.GLOBAL:
        return (
            "The iterations of an outermost loop run at once. Add with `+=`, which is atomic, move one of "
            "the two to a later loop, or make the loop serial by putting it inside `for _ in range(1):`."
        )
    if MissingOrder.GRID_SYNC in lacks and not (fault.site == fault.other_site and _are_stores(fault)):
        advice = "Threads of different blocks race here too. " * (fault.other_block == fault.block) + (
            "Blocks run in any order: use atomics for both, move one to a launch of its own, or publish the "
            f"data with {'' if is_triton else '__threadfence() and then '}an atomic."
        )
    elif fault.find_cure and (cure := fault.find_cure([fault, *races])):
        return _proved(fault, races, cure)
    else:
        advice = _unproved(fault, races)
    if fault.has_swaps and not is_triton:
        advice += (
            " If a lock should order the two, it needs a fence after it is taken and before it is released."
        )
    return advice


def _before_free(fault: Fault, races: list[Fault]) -> str:
    if any(race.detail == MissingOrder.GRID_SYNC for race in races):
        return "Blocks run in any order, so leave that to a later launch."
    cure = fault.find_cure([fault, *races]) if fault.find_cure else None
    return _proved(fault, races, cure) if cure else "Have all of them pass a barrier first."


def _is_refill(race: Fault) -> bool:
    is_shared = race.area is not None and race.area.space == Space.SHARED
    return is_shared and bool(race.at.operation) and (race.at.access, race.other.access) == ("store", "load")


def _are_stores(race: Fault) -> bool:
    return race.at.access == race.other.access == "store" and not (race.at.frees or race.other.frees)


def _why_lanes_race(fault: Fault) -> str:
    volatile = ", even on volatile memory" * (fault.at.is_volatile or fault.other.is_volatile)
    return f"The lanes of a warp need not run in step{volatile}"


def _proved(fault: Fault, races: list[Fault], cure: Cure) -> str:
    only, *others = cure.places
    is_plain = only.where in ("before line", "within line") and not others
    if is_plain and only.origin in (*fault.at.frames, *fault.other.frames):
        where = "between the two"
    else:
        phrases = (_PLACES[place.where].format(line_name(fault, place.origin)) for place in cure.places)
        *first, last = dict.fromkeys(phrases)
        where = f"{', '.join(first)}, and {last}" if first else last
    if fault.loaded.launch.module.dialect.manages_threads:
        advice = f"A program's elements are spread over its threads: put tl.debug_barrier() {where}."
    elif cure.is_for_warp:
        advice = f"{_why_lanes_race(fault)}: put __syncwarp() {where}."
    else:
        advice = f"Put __syncthreads() {where}."
    if all(map(_are_stores, races)):
        advice += f" If neither write should replace the other, give {_OWN_ELEMENT} instead."
    if fault.has_mbarriers:
        advice += f" If an mbarrier should order the two, {_CHECK_PHASE}."
    return advice


def _unproved(fault: Fault, races: list[Fault]) -> str:
    if fault.at.operation and fault.at.access == "load":
        return AFTER_STORES
    if _is_refill(fault):
        return _REFILLED
    if fault.at.operation and _are_stores(fault) and not fault.other.operation:
        return "Put a barrier between that store and the copy, or leave the store out."
    if rival := next(filter(_are_stores, [fault, *races]), None):
        lines = " and ".join(dict.fromkeys(site_name(rival, site) for site in (rival.at, rival.other)))
        also = f"Two threads also write one element, on {lines}. " * (rival is not fault)
        return f"{also}Give {_OWN_ELEMENT}, or use an atomic."
    is_in_warp = all(race.detail == MissingOrder.WARP_SYNC for race in races)
    why = f"{_why_lanes_race(fault)}. " * (
        is_in_warp and not fault.loaded.launch.module.dialect.manages_threads
    )
    check = (
        f"If an mbarrier should order the two, {_CHECK_PHASE}" if fault.has_mbarriers else "Check the indices"
    )
    return (
        f"{why}kbench found no place in this code where a barrier mends it. {check}, or rearrange the code "
        "so that every thread passes one point between the two accesses."
    )


def _same_value(fault: Fault) -> Wording:
    what = f"{_both_accesses(fault)}, in no fixed order"
    return Wording("race", what, "Both store the same value for this input, so it does no harm.", True)


def _volatile_and_atomic(fault: Fault) -> Wording:
    cure = (
        "A volatile store may come before the atomic or after it, and then wipes out its update. "
        "If that matters, synchronise between the two."
    )
    return Wording("race", f"{_both_accesses(fault)}, in no fixed order", cure, True)


def _cached_and_written(fault: Fault) -> Wording:
    cure = (
        "The read goes through the read-only cache, as `__ldg` does, which is only for memory that nothing "
        "in the launch writes. It may give the old value or the new, however the two are ordered. "
        "Use a plain load, through a pointer without `__restrict__`."
    )
    return Wording("race", _both_accesses(fault), cure, True)


def _restricted_alias(fault: Fault) -> Wording:
    other = replace(fault, site=fault.other_site).spot.element
    cure = (
        "The two go through different parameters, and `__restrict__` promises that those share no memory "
        "that is written, so an optimised build may reorder them. Pass separate arrays, or remove "
        "`__restrict__`."
    )
    return Wording("race", _both_accesses(fault, f"the same memory as {other}"), cure, True)


RACE_WORDINGS: dict[FaultKind, Callable[[Fault], Wording]] = {
    FaultKind.RACE: _race,
    FaultKind.SAME_VALUE: _same_value,
    FaultKind.VOLATILE_AND_ATOMIC: _volatile_and_atomic,
    FaultKind.CACHED_AND_WRITTEN: _cached_and_written,
    FaultKind.RESTRICTED_ALIAS: _restricted_alias,
}
