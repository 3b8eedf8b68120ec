"""`barrier.cluster`. A thread that has exited counts as having arrived."""

from kbench.core.faults import FaultKind
from kbench.emulator.checkers.ordering import full_summary, join, join_into_lanes, join_of_lanes
from kbench.emulator.machine.waits import answer
from kbench.emulator.native.functions import native
from kbench.emulator.native.primitives import count_bits, set_bits
from kbench.emulator.state.code import Flag, Op
from kbench.emulator.state.faults import NO_REGION, report, thread_of
from kbench.emulator.state.structs import Machine


@native
def arrive_in_cluster(m: Machine, op: Op, lanes: int, site: int) -> None:
    """A relaxed arrival releases only what an earlier fence has covered."""
    for lane in set_bits(lanes):
        if m.warp.agents.cluster_phases[lane]:
            report(m, FaultKind.CLUSTER_ARRIVED_TWICE, site, NO_REGION, thread_of(m, lane), 0)
    if op.flags & Flag.RELEASES:
        _count(m, lanes, full_summary(m, lanes))
    else:
        _count(m, lanes, join_of_lanes(m, 0, m.warp.fenced_in_block, lanes))


@native
def leave_cluster(m: Machine, lanes: int) -> None:
    m.block.cluster.live_threads -= count_bits(lanes)
    _count(m, lanes, 0)


@native
def _count(m: Machine, lanes: int, released: int) -> None:
    cluster = m.block.cluster
    phases = m.warp.agents.cluster_phases
    cluster.arriving = join(m, cluster.arriving, released)
    for lane in set_bits(lanes):
        cluster.missing_threads -= phases[lane] <= cluster.phase
        phases[lane] = cluster.phase + 1
    m.changes += 1
    if not cluster.missing_threads:
        cluster.phase += 1
        cluster.missing_threads = cluster.live_threads
        cluster.released = cluster.arriving


@native
def test_cluster(m: Machine, op: Op, lanes: int, site: int) -> None:
    cluster = m.block.cluster
    phases = m.warp.agents.cluster_phases
    passed = 0
    for lane in set_bits(lanes):
        if phases[lane] and phases[lane] <= cluster.phase:
            phases[lane] = 0
            passed |= 1 << lane
    if passed:
        m.block.has_knowledge = True
        m.block.agents.has_met_cluster = True
        join_into_lanes(m, m.warp.knows, passed, cluster.released)
    answer(m, op, lanes, passed, site, 0)
