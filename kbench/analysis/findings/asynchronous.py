"""Words the faults of asynchronous operations, mbarriers and clusters."""

from collections.abc import Callable

from kbench.analysis.findings.phrases import (
    Wording,
    actor,
    barrier_name,
    block_name,
    phase_name,
    place_name,
    site_name,
    thread_name,
    verb,
)
from kbench.core.faults import FaultKind, MissingOrder
from kbench.core.wording import counted
from kbench.replay.faults import Fault

_SYNC_CLUSTER = "cluster.sync()"
AFTER_STORES = (
    "After the stores, put `fence.proxy.async` and then a barrier that takes in both the threads that make "
    "them and the one that begins the operation."
)


def operation_cure(race: Fault) -> str:
    """For a race with an operation that may still be under way, or that began too soon."""
    if race.detail == MissingOrder.FIRST_WRITE:
        early = "Nothing had been written there when it was read. "
        return early + (
            "Wait at the copy's mbarrier first, with the parity of the phase that it completes in."
            if race.at.operation
            else AFTER_STORES
        )
    other, refills = race.other, race.at.operation == "copy" and race.at.access == "store"
    if race.barrier:
        wait = f"a wait at {barrier_name(race)} for {phase_name(race.phase)}"
        if race.missing_bytes:
            return (
                f"Nothing told {barrier_name(race)} to expect that copy's bytes, so phase {race.phase - 1} "
                "ended without them. Arrive with `mbarrier.arrive.expect_tx` and their number."
            )
        if refills and other.access == "store":
            return (
                "The stage is filled again before its last filling is known to have been used. Wait until "
                f"its readers, after {wait}, have released it, and check the parity of that wait."
            )
        return f"That copy is complete only after {wait}. Put one first, or check that wait's parity."
    if other.operation == "wgmma":
        return (
            "A wgmma reads shared memory until a `wgmma.wait_group` has covered its group. Wait for it in "
            "each warpgroup before the stage is released or filled again."
        )
    wait = "`cp.async.bulk.wait_group.read`"
    if other.access != "load":
        wait = "`cp.async.bulk.wait_group`, without `.read`"
    return f"The thread that began that copy must commit it and wait with {wait}, and then synchronise."


def stale_wait(wait: Fault) -> str:
    early = "twice " * wait.offset + "before any phase had ended"
    passed = f"twice for {phase_name(wait.phase - 1)}" if wait.phase else early
    return (
        f"The wait on {site_name(wait)} passed at {barrier_name(wait)} {passed}, so its parity may be wrong."
    )


def _not_initialised(fault: Fault) -> Wording:
    what = f"{site_name(fault)} uses {barrier_name(fault)}"
    if fault.owner != fault.block:
        return Wording("race", f"{what}, which that block may not have initialised yet", _publish(fault))
    if fault.detail:
        return Wording("sync", f"{what} before it is initialised", _publish(fault))
    cure = "Check that no data overlaps it, and that `mbarrier.inval` comes after its last use."
    return Wording("sync", f"{what}, whose bytes have been invalidated or hold something else", cure)


def _publish(fault: Fault) -> str:
    if fault.owner == fault.block == (fault.other_block if fault.other_site else fault.block):
        return "Initialise it in one thread, and put __syncthreads() between that and its first use."
    return (
        f"After the initialisation, put `fence.mbarrier_init` and {_SYNC_CLUSTER}. A barrier of one block "
        "does not hold up the others."
    )


def _not_seen(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} uses the mbarrier at {place_name(fault)}, but nothing orders that after "
        f"{site_name(fault, fault.other)}, which initialises it"
    )
    return Wording("race", what, _publish(fault))


def _too_many_arrivals(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} makes more arrivals at {barrier_name(fault)} than the {fault.missing_arrivals} "
        f"that its phase {fault.phase} still lacks"
    )
    return Wording(
        "sync", what, f"It was initialised for {counted(fault.arrivals, 'arrival')} in each phase."
    )


def _early_arrival(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} counts towards phase {fault.phase} of {barrier_name(fault)}, but a copy may "
        f"still be holding up phase {fault.phase - 1}"
    )
    cure = (
        f"Each phase takes {counted(fault.arrivals, 'arrival')}. Raise that count if these belong to one "
        "phase, or else wait for each phase before the next begins."
    )
    return Wording("race", what, cure)


def _early_copy(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault, fault.other)} tells {barrier_name(fault)} to expect {fault.expected_bytes:,} "
        f"bytes in phase {fault.phase - 1}, but the copy on {site_name(fault)} brings "
        f"{fault.missing_bytes:,} more before anything has waited for those. So the wait may pass while a "
        "copy is still under way"
    )
    cure = "Expect the bytes of all the phase's copies. If this one is for the next phase, wait before it."
    return Wording("sync", what, cure, origin=fault.other.origin)


def _early_wait(fault: Fault) -> Wording:
    if fault.other_site:
        what = (
            f"{site_name(fault, fault.other)} takes {barrier_name(fault)} on to phase {fault.phase} while "
            f"nothing waits for the phases between, so the wait on {site_name(fault)} cannot tell them apart"
        )
        cure = "Check the wait that should hold up those arrivals, and its parity."
        return Wording("race", what, cure, origin=fault.other.origin)
    what = (
        f"{site_name(fault)} waits at {barrier_name(fault)} for {phase_name(fault.phase - 1)}, but nothing "
        f"has told it that phase {fault.phase - 2} has ended. Until that has, a wait for this parity passes "
        "at once"
    )
    return Wording("race", what, "Wait for every phase in turn, and flip the parity each time round.")


def _late_expectation(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault, fault.other)} tells {barrier_name(fault)} to expect bytes, but nothing orders "
        f"that before any arrival of phase {fault.phase}. So the phase may end first, without those bytes"
    )
    cure = "Have that thread arrive too, or put a barrier between it and a thread that does."
    return Wording("race", what, cure, True, fault.other.origin)


def _overtaken_wait(fault: Fault) -> Wording:
    what = (
        f"{site_name(fault)} waits at {barrier_name(fault)} with parity {(fault.phase + 1) % 2}, but nothing "
        f"keeps {site_name(fault, fault.other)} from ending {phase_name(fault.phase)} before it has looked. "
        "It would then wait for a later phase, which may never come"
    )
    cure = (
        "Whoever arrives for that phase must first wait for something that the waiter does. Check that each "
        "wait and each arrival names the right stage."
    )
    return Wording("race", what, cure)


def _missing_proxy_fence(fault: Fault) -> Wording:
    what = (
        f"{actor(fault)} reads {place_name(fault)}, which {site_name(fault, fault.other)} wrote in "
        f"{thread_name(fault, fault.other_thread)}, with no proxy fence between the two"
    )
    cure = (
        "The copy engine and the tensor cores may not see an ordinary store, even after a barrier. Put "
        "`fence.proxy.async` after the stores, in each thread that makes them and before the barrier."
    )
    return Wording("race", what, cure)


def _early_accumulator(fault: Fault) -> Wording:
    what = f"{site_name(fault)} uses a result of {actor(fault, fault.other)} before the wait for it"
    wait = f"`wgmma.wait_group {fault.offset - 1}`" if fault.offset else "`wgmma.commit_group` and a wait"
    cure = (
        f"Put {wait} first. The assembler may add a wait of its own, but then the products no longer overlap."
    )
    return Wording("race", what, cure)


def _partial_warpgroup(fault: Fault) -> Wording:
    why = "exits without it" if fault.offset < fault.loaded.warps else "does not exist"
    what = (
        f"the wgmma at {site_name(fault)} needs all four warps of a warpgroup, but warp {fault.offset} {why}"
    )
    return Wording(
        "sync", what, "Run it in 128 threads that start at a multiple of 128, under one condition."
    )


def _peer_not_started(fault: Fault) -> Wording:
    what = (
        f"{actor(fault)} {verb(fault.at)} the shared memory of {block_name(fault, fault.owner)}, which may "
        "not have started yet"
    )
    return Wording("race", what, f"Put {_SYNC_CLUSTER} before the first access to another block.")


def _peer_exited(fault: Fault) -> Wording:
    what = (
        f"{actor(fault)} {verb(fault.at)} the shared memory of {block_name(fault, fault.owner)}, which may "
        "have exited by then"
    )
    return Wording(
        "race", what, f"Keep each block alive until the others are done: end with {_SYNC_CLUSTER}."
    )


def _exit_during_operation(fault: Fault) -> Wording:
    what = f"{block_name(fault, fault.owner)} exits while {actor(fault)} may still be using its shared memory"
    wait = "`wgmma.wait_group`" if fault.at.operation == "wgmma" else "`cp.async.bulk.wait_group.read`"
    cure = f"Commit it, and wait with {wait} before the end."
    if fault.barrier:
        cure = f"Wait at {barrier_name(fault)} before the end."
        cure += f" Then let other blocks know, with {_SYNC_CLUSTER}." * (fault.loaded.launch.cluster_size > 1)
    return Wording("race", what, cure)


def _cluster_arrived_twice(fault: Fault) -> Wording:
    what = f"{site_name(fault)} arrives at the cluster's barrier again without having waited there"
    return Wording("sync", what, "Follow each `barrier.cluster.arrive` with a `barrier.cluster.wait`.")


WORDINGS: dict[FaultKind, Callable[[Fault], Wording]] = {
    FaultKind.MBARRIER_NOT_INITIALISED: _not_initialised,
    FaultKind.MBARRIER_NOT_SEEN: _not_seen,
    FaultKind.TOO_MANY_ARRIVALS: _too_many_arrivals,
    FaultKind.EARLY_ARRIVAL: _early_arrival,
    FaultKind.EARLY_COPY: _early_copy,
    FaultKind.EARLY_WAIT: _early_wait,
    FaultKind.LATE_EXPECTATION: _late_expectation,
    FaultKind.OVERTAKEN_WAIT: _overtaken_wait,
    FaultKind.MISSING_PROXY_FENCE: _missing_proxy_fence,
    FaultKind.EARLY_ACCUMULATOR: _early_accumulator,
    FaultKind.PARTIAL_WARPGROUP: _partial_warpgroup,
    FaultKind.PEER_NOT_STARTED: _peer_not_started,
    FaultKind.PEER_EXITED: _peer_exited,
    FaultKind.EXIT_DURING_OPERATION: _exit_during_operation,
    FaultKind.CLUSTER_ARRIVED_TWICE: _cluster_arrived_twice,
}
