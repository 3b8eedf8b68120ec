"""The state of asynchronous operations, and of the barriers that wait for them: see `checkers.agents`."""

from typing import Annotated, TypeAlias

from kbench.emulator.native.pointers import Array, Struct, Word

PerLane: TypeAlias = Annotated[Array[int], 32]

AGENT_SLOTS = 64
USER_SLOTS = 1 << 11
LIST_SLOTS = 1 << 8
GROUP_SLOTS = 8
"""Each of these is the size of a table that is indexed by some number modulo that size."""


class Token(Struct):
    """One asynchronous operation. It is complete once its agent has finished step number `step`."""

    agent: Word
    """That of its reads. It is 0 until a copy that completes on an mbarrier has done so."""
    write_agent: Word
    step: Word
    issued_at: Word
    barrier: int
    """The address of the mbarrier that it completes on, if there is one."""
    shared_read: int
    """The stamp of a read of its own block's shared memory, if it has made any."""


class Reader(Struct):
    """A node of a list of the asynchronous operations that have read a granule. Lists are shared."""

    stamp: int
    next: int


class ReaderList(Struct):
    """Remembers which list resulted from adding a token to another."""

    before: Word
    token: Word
    after: Word


class KnownSteps(Struct):
    """Remembers that some lanes of a warp know an agent to have finished its first steps."""

    agent: int
    steps: int
    lanes: int


class MemoryBarrier(Struct):
    """An mbarrier. Its own eight bytes of shared memory only mark it as initialised."""

    agent: int
    phase: int
    """How many phases have ended."""
    arrivals: int
    missing_arrivals: int
    expected_bytes: int
    missing_bytes: int
    expect_site: int
    """Where this phase was last told to expect bytes."""
    unheeded: int
    """The stamp of an `expect_tx` without an arrival, until some arrival is ordered after it."""
    copied_at: int
    """When a copy last completed in this phase, or 0."""
    last_expected_bytes: int
    last_expect_site: int
    last_copied_at: int
    """The same three for the phase that ended last."""
    earlier_copied_at: int
    """And for the one before that."""
    last_ended_by: int
    earlier_ended_by: int
    """Stamps of the arrivals that ended those two phases."""
    awaited_phases: int
    """`phase` as it was when a wait last passed."""
    passed: Annotated[Array[Word], 32]
    """For each warp, the lanes whose wait has passed in this phase."""
    first_passed_at: int
    has_passed_twice: int
    wait_site: int
    stale_site: int
    """Where a wait last passed, and where one passed in this phase although nothing new had ended."""
    arriving: int
    released: int
    """`Knowledge` nodes for all arrivals so far, and for those of the phases that have ended."""


class Warpgroup(Struct):
    agent: int
    issued: Annotated[Array[int], GROUP_SLOTS]
    """For each recent group of products, the `Knowledge` node of the warps that have committed it."""


class WarpAgents(Struct):
    tokens: PerLane
    """The operation that each lane began last."""
    bulk_agents: PerLane
    """The agent for the reads of each lane's bulk groups. The next number is that for their writes."""
    bulk_groups: PerLane
    cluster_phases: PerLane
    """How many phases of the cluster's barrier must end for each lane's wait to pass, once it has arrived."""
    product_token: int
    product_groups: int
    finished_groups: int
    """How many groups of `wgmma` it has committed, and how many of those it has waited for."""
    stalled_sites: Annotated[Array[Word], 32]
    stalled_at: PerLane
    """The wait that each lane last failed at or 0, and its mbarrier's address, in case it never passes."""
    known: Annotated[Array[KnownSteps], AGENT_SLOTS]
    products_in_registers: Array[Word]
    products_in_memory: Array[Word]
    """The token of the `wgmma` whose result is in each register, and in each word of local memory."""


class BlockAgents(Struct):
    barriers: Array[MemoryBarrier]
    """One for each eight bytes of shared memory."""
    warpgroups: Annotated[Array[Warpgroup], 8]
    has_met_cluster: int
    has_users: int
    users: Array[int]
    """Stamps of accesses to its shared memory that must end before it exits.

    `USER_SLOTS` of them are indexed by agent, and the rest by the rank and thread of a peer.
    """


class Cluster(Struct):
    """The blocks that run together. Without clusters, each block is one."""

    first_block: int
    first_agent: int
    started_at: int
    running: int
    """How many of its blocks are."""
    live_threads: int
    missing_threads: int
    """How many have yet to arrive in this phase of its barrier."""
    phase: int
    arriving: int
    released: int
    """As in `MemoryBarrier`."""
