"""The machine, its blocks and warps. Nothing is kept on the stack, so it can pause at any instruction."""

from enum import IntEnum, auto
from typing import Annotated

from kbench.core.faults import BARRIERS
from kbench.emulator.native.pointers import Array, Byte, Struct, Word
from kbench.emulator.state.agents import (
    LIST_SLOTS,
    BlockAgents,
    Cluster,
    Reader,
    ReaderList,
    Token,
    WarpAgents,
)
from kbench.emulator.state.agents import PerLane as PerLane
from kbench.emulator.state.code import Op
from kbench.emulator.state.crew import Crew
from kbench.emulator.state.memory import Access, Arena, Region
from kbench.emulator.state.read_log import ReadLog
from kbench.emulator.state.records import Context, Dependency, FaultRecord, Knowledge, Turn

COVER_SLOTS = 1 << 14
PENDING_COPIES = 1 << 13
SITES = 1 << 22
SIGHTINGS = 1 << 24
KNOWLEDGE = 1 << 25
MOST_DEPENDENCIES = 1 << 24
HEADROOM = 1 << 13
"""The free space that a growing table must keep. No single instruction adds this many entries."""


class Status(IntEnum):
    """Why the machine handed control back."""

    RUNNING = 0
    FINISHED = auto()
    PAUSED = auto()
    HUNG = auto()
    PRINT = auto()
    UNSUPPORTED = auto()
    NEEDS_BLOCK = auto()
    """The machine needs memory for one more resident block."""
    NEEDS_WRITABLE = auto()
    """The kernel writes to a region that was assumed read-only, and so has no shadow memory yet."""
    NEEDS_FINER = auto()
    """The kernel writes part of a granule, so the granules must shrink.

    After this and NEEDS_WRITABLE, the machine completes the interrupted access when it resumes.
    """
    AT_BACK_EDGE = auto()
    """The watched warp has completed an iteration of a loop."""
    TOO_MANY_SITES = auto()
    TOO_MANY_FAULTS = auto()
    OUT_OF_TIME = auto()
    TOO_MUCH_KNOWLEDGE = auto()
    GAVE_UP = auto()
    """See `Crew.has_failed`."""


class PathState(IntEnum):
    READY = 0
    YIELDED = auto()
    MEETING = auto()
    AT_BARRIER = auto()


class Path(Struct):
    """A group of a warp's lanes that are at the same instruction in the same call stack."""

    lanes: int
    pc: int
    context: int
    state: int
    barrier: int


class PendingCopy(Struct):
    place: int
    size: int
    lane: int
    group: int
    token: int
    """Set once the copy is to complete on an mbarrier."""


class Wait(Struct):
    """Where one thread last waited for a value: see `checkers.atomics`."""

    address: int
    earlier_address: int
    """The one before that, since a thread may hold two locks."""
    is_test: int
    """Whether the wait changed nothing, and the thread has made no strong write since."""
    value: int
    rival: int
    """The stamp of a store by which another thread took the same value, if it is unordered with the wait."""


class Warp(Struct):
    index: int
    threads: int
    """The mask of the lanes that exist, which is all 32 except in a block's last warp."""
    live: int
    """The lanes that have not exited."""
    newly_exited: int
    """The lanes that have exited since the block's last barrier."""
    last_access: Annotated[Array[Word], 32]
    """The site of each lane's last access to anything but local memory."""
    iterations: Annotated[Array[Word], 32]
    """How many `Flag.BARRIER_LOOP` branches each lane has taken since the block's last barrier."""
    last_back_edge: Annotated[Array[Word], 32]
    path_count: int
    paths: Annotated[Array[Path], 33]
    registers: int
    undefined_count: int
    """How many registers are undefined in any lane."""
    undefined_lanes: Array[Word]
    undefined_bits: Array[int]
    origins: Array[int]
    tainted_lanes: int
    tainted: PerLane
    """For each lane, the origin of an undefined value that its current library call has branched on."""
    local: Arena
    synced_at: int
    """The warp's accesses before this time happened before everything that it does now."""
    met_at: int
    """The same for reads only, since a shuffle or vote waits for every lane but is not a memory fence."""
    last_met_at: PerLane
    last_met: PerLane
    knows: PerLane
    fenced: PerLane
    """For each lane, the `Knowledge` node that an atomic write would release to any block."""
    fenced_in_block: PerLane
    observed: PerLane
    """For each lane, the node that its next device-wide fence will acquire."""
    observed_in_block: PerLane
    waits: Annotated[Array[Wait], 32]
    copy_groups: PerLane
    pending_count: int
    pending: Array[PendingCopy]
    agents: WarpAgents
    """Null unless the kernel has asynchronous operations, mbarriers or clusters. So is `Block.agents`."""
    has_open_products: int
    """Whether it has begun a `wgmma` that it has not yet waited for."""


class Barrier(Struct):
    arrived: PerLane
    """For each warp, the mask of the lanes that have arrived."""
    threads: int
    expected: int
    """A thread count, or 0 for the whole block."""
    site: int
    first_thread: int
    scattered: int
    """Whether threads wait at this barrier from different instructions."""
    votes: int
    origin: int
    knowledge: int
    fenced: int
    fenced_in_block: int
    observed: int
    observed_in_block: int


class Block(Struct):
    index: int
    ordinal: int
    """Its position among the blocks that run."""
    rank: int
    cluster: Cluster
    agents: BlockAgents
    running: int
    warps: Array[Warp]
    live_threads: int
    turn: int
    """The warp that runs next."""
    round_ran: int
    round_polled: int
    round_changes: int
    round_work: int
    barriers: Annotated[Array[Barrier], BARRIERS]
    barriers_in_use: int
    has_iterations: int
    shared: Arena
    reads: ReadLog
    synced_at: int
    resumed_at: int
    has_knowledge: int
    work: int
    budget: int
    is_endless: int
    """Its budget was cut short, because one of its loops was proved never to end."""
    deadline: int
    loop_site: int
    loop_rank: int
    loop_thread: int


class Machine(Struct):
    addresses: PerLane
    places: PerLane
    word_places: Annotated[Array[Word], 32]
    """These come first, so that they fill whole cache lines. A vector across two is slow to read back."""

    status: int
    status_site: int
    status_lanes: int
    status_region: int
    status_width: int

    ops: Array[Op]
    stretches: Array[int]
    """For each op, the address of a `Stretch` that begins there, or 0. Python adds them at any time."""
    heat: Array[int]
    """How often each computing op has run on its own where a stretch could have."""
    regions: Array[Region]
    first_region: Annotated[Array[int], 9]
    """For each state space, the index in `regions` of its first region."""
    shared_size: int
    zeroed_shared_start: int
    zeroed_shared_size: int
    register_slots: int
    block_registers: Annotated[Array[int], 10]
    """The special registers that differ from block to block: see `uniforms.BLOCK_REGISTERS`."""
    grid: Annotated[Array[int], 3]
    cluster_shape: Annotated[Array[int], 3]
    cluster_size: int
    shared_regions: int
    """How many regions a block's own shared memory has. Each peer's follow, if the kernel maps any."""
    shares_memory: int
    """Whether blocks reach each other's shared memory."""
    launch: int
    block_count: int
    """How many blocks are to run."""
    chosen_blocks: Array[int]
    """The ids of the blocks to run, in order, a whole cluster at a time. It may be null if all run."""
    warp_count: int
    thread_count: int
    budget: int
    first_cut_block: int
    cut_budget: int
    """A replay gives the blocks from `first_cut_block` on this smaller budget, since the run hung there."""
    idle_budget: int
    """How many instructions may run while every running block only polls, before that counts as a hang."""
    muted: int
    """Whether to skip `printf`."""

    observer: int
    """A native `(machine, op, lanes, site)` that a replay may set: see `observing`."""
    guard_observer: int
    """Another, which is called with all the lanes of a path before a guard chooses among them."""
    observer_state: int
    only_counts: int
    """Whether the observer ignores the registers of ops that compute, so that stretches may run under it."""
    observed_blocks: Array[Byte]
    """A flag for each block of the grid; null if all are observed."""
    watched_warp: int
    watched_rank: int
    """The machine stops when the warp at `watched_warp` repeats a loop of at least this rank.

    Outer loops rank higher.
    """

    next_block: int
    resident: Array[Array[Block]]
    resident_count: int
    resident_limit: int
    resident_turn: int
    """The running block's place in `resident`, where the blocks of a cluster lie in the order of rank."""
    stalls: int
    """How many blocks in a row have done nothing but poll."""
    block: Block
    warp: Warp
    paused_path: int
    """The address of one to go on with. Choosing anew might merge paths, and a pause must change nothing."""
    fuel: int
    """How many instructions may run before control returns to Python. Slow operations count as several."""
    unspent: int
    """The fuel that was taken away for another reason than work."""
    quantum: int
    """How many instructions the current warp may run before the next warp's turn."""
    polls: int
    changes: int
    """Counts the events that could end a polling loop, such as a store that changes memory."""
    idle_work: int
    longest_wait: int
    """The longest stretch of polling, in instructions, that has ended with a change so far."""
    exchange_site: int
    """Where a thread of this launch first polled global memory or used the result of an atomic there."""
    unserved_lanes: int
    unserved_op: Op
    unserved_use: int
    """The rest of the access at `status_site`, which was interrupted for Python to add shadows."""

    contexts: Array[Context]
    root_context: int
    running_context: int
    context_count: int
    context_capacity: int
    site_count: int
    callee_contexts: Array[Word]

    now: int
    time_limit: int
    launched_at: int
    turns: Array[Turn]
    turn_count: int
    turn_capacity: int
    dependencies: Array[Dependency]
    dependency_count: int
    dependency_capacity: int
    knowledge: Array[Knowledge]
    knowledge_count: int
    knowledge_capacity: int
    knowledge_limit: int
    knowledge_kept: int
    """Nodes with a lower index may be known to other blocks, so they are kept when the running block ends."""
    agent_count: int
    tokens: Array[Token]
    token_count: int
    token_capacity: int
    readers: Array[Reader]
    reader_count: int
    reader_capacity: int
    reader_lists: Annotated[Array[ReaderList], LIST_SLOTS]
    cleared_writers: Annotated[Array[int], 1024]
    """For each thread, a token and the time up to which that operation may read what the thread wrote."""
    search: int
    search_step: int
    """The machines of a crew number their searches in turn, since they mark the same nodes."""
    search_root: int
    queue: Array[Word]
    queue_length: int
    covers: Array[int]

    faults: Array[FaultRecord]
    fault_slots: int
    fault_count: int
    faulting_blocks: Array[Byte]
    raced_bytes: Array[Byte]
    """See `sightings` for these two."""
    focus_start: int
    focus_stop: int
    focus_block: int
    """If `focus_stop` is set, a replay counts only faults at those offsets, in that block (-1 for any)."""

    crew: Crew
    """Null unless other machines run blocks of the same launch, and then so are the rest of this group.

    Each starts as a copy of the first. So they share all that `device.crews` does not give them anew.
    """
    chunk: int
    chunk_time: int
    chunks_done: int
    """So many chunks from the first on are known to be done."""
    is_junior: int
    is_retiring: int
    """It takes no further chunk."""
    waited: int
    """For earlier chunks, in nanoseconds."""
    clock: Annotated[Array[int], 2]
    own_claims: Array[int]
    tallies: Array[int]
    """For each slot of `faults`, what is yet to be added to its count."""

    access: Access
    lane_values: Annotated[Array[int], 96]
    lane_paths: PerLane
    lane_masks: PerLane
    scratch_registers: int
    scratch_operands: Annotated[Array[Word], 64]
    scratch_bits: Annotated[Array[int], 32 * 32]
    scratch_origins: Annotated[Array[int], 32 * 32]
