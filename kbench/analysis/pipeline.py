"""One block's pipeline: each warp's copies, products, arrivals and waits in order, by mbarrier and phase."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from kbench.analysis.replays import launch_number, provenance_of
from kbench.core.findings import Origin
from kbench.core.grids import linear_id
from kbench.core.job import Progress
from kbench.core.progress import reporting
from kbench.core.run import Run
from kbench.core.wording import counted
from kbench.replay.handshakes import Deed, Handshake, Handshakes
from kbench.replay.naming import member_spot

_OTHER_WAITS = (Deed.WAIT_FOR_GROUPS, Deed.CLUSTER_WAIT, Deed.SYNC)
_PLAIN = {
    Deed.STORE: "begins a bulk store",
    Deed.COMMIT: "commits a group",
    Deed.PROXY_FENCE: "fences the proxies",
    Deed.SYNC: "meets at a barrier",
    Deed.CLUSTER_ARRIVE: "arrives at the cluster's barrier",
    Deed.CLUSTER_WAIT: "waits at the cluster's barrier",
}
_ASYNCHRONOUS_OPCODES = ("mbarrier.", "cp.async.bulk", "cp.reduce.async", "wgmma.", "barrier.cluster")


@dataclass(frozen=True, slots=True)
class Event:
    deed: Deed
    block: int
    """It differs from the pipeline's own where a peer arrives at one of its barriers, or copies to it."""
    warp: int
    origin: Origin
    barrier: int | None
    """A position in `Pipeline.barriers`."""
    phase: int | None
    """-1 for a wait that passes because the barrier is still fresh."""
    text: str
    is_stuck: bool = False
    """The block hung while the warp was waiting here."""


@dataclass(frozen=True, slots=True)
class Pipeline:
    barriers: tuple[str, ...]
    """The block's own mbarriers by address, which stand for its stages, and then those of its peers."""
    events: tuple[Event, ...]
    """In the order of one valid schedule. A wait stands where it began."""
    left_out: int
    """How many more events there were."""


def has_pipeline(run: Run, launch: int = 0) -> bool:
    """Whether the launch's code has anything that `pipeline` shows. It does not replay."""
    ptx = launch_number(run, launch)[1].module.ptx
    return ptx is not None and any(opcode in ptx.text for opcode in _ASYNCHRONOUS_OPCODES)


def pipeline(
    run: Run, block: int | Sequence[int], launch: int = 0, progress: Progress | None = None
) -> Pipeline:
    launch, sizes = launch_number(run, launch)
    block = linear_id(block, sizes.grid, "block")
    observer = Handshakes(block)
    with reporting(f"replaying {run.kernel.name}", progress) as report:
        survey = provenance_of(run, report).around_block(launch, block, report)
        emulation = survey.replay(survey.blocks_before(launch, block), observer, report)
    loaded, origin = emulation.launches[-1], cache(emulation.sites.origin)
    entries = [Handshake(*fields) for fields in observer.log.tolist()]

    def place(entry: Handshake) -> tuple[bool, int, int, int]:
        return entry.owner != block, entry.owner, entry.region, entry.offset

    places = sorted({place(entry) for entry in entries if entry.region >= 0})
    names = [
        member_spot(loaded, loaded.areas[region], offset).element + f" of block {owner}" * is_foreign
        for is_foreign, owner, region, offset in places
    ]
    events = []
    for entry in entries:
        barrier, phase = (places.index(place(entry)), entry.phase) if entry.region >= 0 else (None, None)
        text = _in_words(entry, "" if barrier is None else names[barrier])
        events.append(
            Event(Deed(entry.deed), entry.block, entry.warp, origin(entry.site), barrier, phase, text)
        )
    if not (emulation.completed or observer.left_out):
        for position in _stuck(entries, block):
            if not observer.has_exited(events[position].warp, loaded.threads):
                events[position] = replace(events[position], is_stuck=True)
    return Pipeline(tuple(names), tuple(events), observer.left_out)


def _stuck(entries: Sequence[Handshake], block: int) -> set[int]:
    """One lane may wait at an mbarrier while the rest of its warp has gone on to another wait."""
    own = [(position, entry) for position, entry in enumerate(entries) if entry.block == block]
    last = {entry.warp: position for position, entry in own}
    last_test = {entry.warp: position for position, entry in own if entry.deed == Deed.WAIT}
    return {position for position in last.values() if entries[position].deed in _OTHER_WAITS} | {
        position for position in last_test.values() if not entries[position].has_passed
    }


def _in_words(entry: Handshake, barrier: str) -> str:
    phase = f"phase {entry.phase} of {barrier}"
    match Deed(entry.deed):
        case Deed.INIT:
            return f"initialises {barrier} for {counted(entry.arrivals, 'arrival')}"
        case Deed.ARRIVE:
            return f"makes {counted(entry.arrivals, 'arrival')} in {phase}"
        case Deed.EXPECT:
            return f"{'arrives and ' * bool(entry.arrivals)}expects {entry.size:,} bytes in {phase}"
        case Deed.LOAD:
            return (
                f"copies {entry.size:,} bytes towards {phase}"
                if entry.size
                else f"ties its copies to {phase}"
            )
        case Deed.WAIT:
            return f"waits for {phase}" if entry.phase >= 0 else f"passes {barrier}, which is still fresh"
        case Deed.PRODUCT:
            return f"begins {entry.times} wgmma"
        case Deed.WAIT_FOR_GROUPS:
            return (
                f"waits for all but {counted(entry.size, 'group')}" if entry.size else "waits for all groups"
            )
        case deed:
            return _PLAIN[deed]
