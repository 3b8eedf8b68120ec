"""Words a hang at barriers: who waits where, and what each of those barriers lacks."""

from collections.abc import Sequence

from kbench.analysis.findings.phrases import Wording, barrier_name, block_name, members, phase_name, site_name
from kbench.replay.faults import Fault, Site

_WAITS_NAMED = 4


def suspicion(wait: Fault) -> tuple[int, ...]:
    """Most waits of a deadlock only wait for another. The one to blame has a barrier in an odd state."""
    return (
        wait.at.awaits == "products",
        _has_wrong_bytes(wait),
        _has_missed_a_phase(wait),
        bool(wait.barrier and (0 < wait.missing_arrivals < wait.arrivals or wait.missing_bytes)),
        bool(wait.barrier),
        -wait.phase,
        bool(wait.missing_bytes),
    )


def _has_wrong_bytes(wait: Fault) -> bool:
    """A phase that has had no bytes at all may only be waiting for a thread that is held up elsewhere."""
    return wait.missing_bytes not in (0, wait.expected_bytes) and not wait.missing_arrivals


def _has_missed_a_phase(wait: Fault) -> bool:
    return bool(wait.barrier and wait.detail)


def deadlock(waits: Sequence[Fault]) -> Wording:
    """`waits` has the most suspicious first."""
    first = waits[0]
    what = "; ".join(_wait(wait, wait.block != first.block or wait is first) for wait in waits[:_WAITS_NAMED])
    cure, blamed = _diagnosis(first)
    return Wording("hang", what, cure, True, blamed.origin if blamed.number else None)


def has_early_reader(wait: Fault) -> bool:
    """A reader that does not wait also releases its stage early, and so makes the writer miss a phase."""
    return wait.early_read is not None and _has_missed_a_phase(wait) and not _has_wrong_bytes(wait)


def _wait(wait: Fault, names_block: bool) -> str:
    who = members("warp", wait.other_thread) + f" of {block_name(wait, wait.block)}" * names_block
    start = f"{who} wait{'s' * (wait.other_thread.bit_count() == 1)} on {site_name(wait)}"
    if wait.at.awaits == "products":
        return f"{start} for a wgmma that the other warps of the warpgroup never commit"
    if wait.at.awaits == "mbarrier":
        return f"{start} at {barrier_name(wait)} for {phase_name(wait.phase)}, which {_lacks(wait)}"
    barrier = "the cluster's barrier" if wait.at.awaits == "cluster" else f"barrier {wait.offset}"
    return f"{start} at {barrier}, which lacks {wait.missing_arrivals} of its {wait.arrivals} threads"


def _lacks(wait: Fault) -> str:
    parts = []
    if wait.missing_arrivals == wait.arrivals:
        parts.append("has had no arrival")
    elif wait.missing_arrivals:
        parts.append(f"lacks {wait.missing_arrivals} of its {wait.arrivals} arrivals")
    expects = f"that {site_name(wait, wait.other)} expects" if wait.other_site else "that are expected"
    if wait.missing_bytes > 0:
        parts.append(f"lacks {wait.missing_bytes:,} of the {wait.expected_bytes:,} bytes {expects}")
    elif wait.missing_bytes < 0:
        parts.append(f"gets {-wait.missing_bytes:,} bytes more than the {wait.expected_bytes:,} {expects}")
    return " and ".join(parts)


def _diagnosis(wait: Fault) -> tuple[str, Site]:
    """The cure, and the instruction to blame. A wait that misses its phase is seldom at fault itself."""
    if wait.at.awaits == "products":
        return "All four warps must run the same wgmma instructions.", wait.at
    if wait.at.awaits == "cluster":
        return "Every thread of every block must arrive there, each before its own wait.", wait.at
    if _has_wrong_bytes(wait):
        brought = wait.expected_bytes - wait.missing_bytes
        return (
            f"The phase's copies bring {brought:,} bytes: expect just those. A tensor copy counts its whole "
            "box, even where that lies outside the tensor."
        ), wait.other
    if wait.stale_wait:
        return "Flip the parity each time round the stages.", wait.stale_wait.at
    if wait.early_read and has_early_reader(wait):
        return (
            f"Earlier, {site_name(wait.early_read)} read shared memory that nothing had written yet, so the "
            "wait before it may be missing or have the wrong parity."
        ), wait.early_read.at
    if wait.missing_bytes < 0:
        return "Each block that a copy reaches must expect its bytes, and arrive.", wait.at
    if wait.missing_bytes and wait.missing_bytes == wait.expected_bytes:
        return "No copy has come. Check that one names this barrier, and any mask of a multicast.", wait.at
    if wait.barrier and wait.detail > 1 and not wait.missing_bytes:
        return (
            f"That barrier went through {wait.detail} phases with no wait passing, so the arrivals on "
            f"{site_name(wait, wait.other)} run ahead. Check the wait before them, and that the barrier's "
            f"count of {wait.arrivals} is not too low."
        ), wait.other
    if _has_missed_a_phase(wait):
        return (
            f"No wait has passed there since {phase_name(wait.phase - 1)} ended. If that is the one meant, "
            "the parity is wrong."
        ), wait.at
    return (
        "Check the count that it was initialised with, who should arrive there, and the parity of the wait."
    ), wait.at
