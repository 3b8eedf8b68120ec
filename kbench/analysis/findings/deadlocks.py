"""Words a hang at barriers: who waits where, and what each of those barriers lacks."""

from collections.abc import Sequence

from kbench.analysis.findings.phrases import Wording, barrier_name, block_name, members, phase_name, site_name
from kbench.replay.faults import Fault

_WAITS_NAMED = 4


def suspicion(wait: Fault) -> tuple[bool, ...]:
    """Most waits of a deadlock only wait for another. The one to blame has a barrier in an odd state."""
    return (
        wait.at.awaits == "products",
        _has_wrong_bytes(wait),
        _has_missed_a_phase(wait),
        bool(wait.barrier) and 0 < wait.missing_arrivals < wait.arrivals,
        bool(wait.barrier),
    )


def _has_wrong_bytes(wait: Fault) -> bool:
    return bool(wait.missing_bytes) and not wait.missing_arrivals


def _has_missed_a_phase(wait: Fault) -> bool:
    return bool(wait.barrier and wait.detail)


def deadlock(waits: Sequence[Fault]) -> Wording:
    """`waits` has the most suspicious first."""
    first = waits[0]
    what = "; ".join(_wait(wait, wait.block != first.block or wait is first) for wait in waits[:_WAITS_NAMED])
    origin = first.other.origin if _has_wrong_bytes(first) and first.other_site else None
    return Wording("hang", what, _cure(first), True, origin)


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


def _cure(wait: Fault) -> str:
    if wait.at.awaits == "products":
        return "All four warps must run the same wgmma instructions."
    if wait.at.awaits == "cluster":
        return "Every thread of every block must arrive there, each before its own wait."
    if _has_wrong_bytes(wait):
        brought = wait.expected_bytes - wait.missing_bytes
        return (
            f"The phase's copies bring {brought:,} bytes: expect just those. A tensor copy counts its whole "
            "box, even where that lies outside the tensor."
        )
    if _has_missed_a_phase(wait):
        return (
            f"No wait has passed there since {phase_name(wait.phase - 1)} ended. If that is the one meant, "
            "the parity is wrong."
        )
    return (
        "Check the count that it was initialised with, who should arrive there, and the parity of the wait."
    )
