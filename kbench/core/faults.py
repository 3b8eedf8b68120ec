"""The kinds of fault that the emulator records, and the terms in which findings describe them."""

from enum import IntEnum, auto

BARRIERS = 16
"""How many named barriers a block has."""


class Space(IntEnum):
    NULL = 0
    GLOBAL = 1
    CONST = 2
    PARAM = 3
    SHARED = 4
    LOCAL = 5
    FUNCTION = 6


class FaultKind(IntEnum):
    OUT_OF_BOUNDS = 1
    READ_ONLY = auto()
    WRONG_SPACE = auto()
    MISALIGNED = auto()
    RACE = auto()
    VOLATILE_AND_ATOMIC = auto()
    """Nothing orders a volatile store and an atomic update. That is defined, but the update may be lost."""
    CACHED_AND_WRITTEN = auto()
    """The launch writes memory that it also reads through the read-only cache."""
    RESTRICTED_ALIAS = auto()
    """Written memory is reached both through a `__restrict__` pointer and through another."""
    SAME_VALUE = auto()
    UNDEFINED_MEMORY = auto()
    UNDEFINED_REGISTER = auto()
    ABSENT_LANE = auto()
    NOT_IN_MASK = auto()
    MASK_NOT_MET = auto()
    PARTIAL_WARP = auto()
    DIVERGENT_BARRIER = auto()
    SCATTERED_BARRIER = auto()
    """Threads meet at different barriers of a kind that allows it. A fault if some end up one short."""
    BARRIER_NOT_MET = auto()
    EXITED_BEFORE_BARRIER = auto()
    """No fault, unless the code shows that the thread went round the barrier rather than returning early."""
    EXITED_BEFORE_MEETING = auto()
    """Likewise, for a lane that a mask names."""
    BARRIER_IN_OTHER_ITERATION = auto()
    """A thread went round a loop more often than one at a barrier. A fault if that is in the loop."""
    ARRIVED_TWICE = auto()
    BAD_BARRIER = auto()
    HANG = auto()
    ABORT = auto()
    MBARRIER_NOT_INITIALISED = auto()
    MBARRIER_NOT_SEEN = auto()
    """Nothing orders an mbarrier's initialisation before its use."""
    TOO_MANY_ARRIVALS = auto()
    EARLY_ARRIVAL = auto()
    EARLY_COPY = auto()
    EARLY_WAIT = auto()
    """These three are meant for one phase, but the phase before may not have ended."""
    LATE_EXPECTATION = auto()
    """No arrival of a phase is ordered after an `expect_tx` for it."""
    OVERTAKEN_WAIT = auto()
    """Nothing keeps the next phase from ending before the waiter has looked. Libraries risk it too."""
    STALE_WAIT = auto()
    """A wait passed for no new phase. That is no fault, but it may explain a race or a hang."""
    MISSING_PROXY_FENCE = auto()
    EARLY_ACCUMULATOR = auto()
    PARTIAL_WARPGROUP = auto()
    PEER_NOT_STARTED = auto()
    PEER_EXITED = auto()
    EXIT_DURING_OPERATION = auto()
    CLUSTER_ARRIVED_TWICE = auto()
    STUCK = auto()
    """One of the waits in a hang. Its op tells what it waits for."""


HANGS = (FaultKind.HANG, FaultKind.STUCK)
HINTS = (FaultKind.SAME_VALUE, FaultKind.VOLATILE_AND_ATOMIC, FaultKind.OVERTAKEN_WAIT)
"""The faults that do not fail a run."""
WITHOUT_EFFECT_HERE = (
    FaultKind.MBARRIER_NOT_SEEN,
    FaultKind.LATE_EXPECTATION,
    FaultKind.MISSING_PROXY_FENCE,
    FaultKind.EARLY_ACCUMULATOR,
    FaultKind.PEER_NOT_STARTED,
    FaultKind.PEER_EXITED,
    FaultKind.EXIT_DURING_OPERATION,
)
"""These change values only on a GPU, so a wrong element of the emulator's has another cause."""


class Absence(IntEnum):
    """Why a shuffle's source lane was not there."""

    NOT_NAMED = 0
    EXITED = 1
    NO_SUCH_THREAD = 2


class Hang(IntEnum):
    """How the emulator knows that a block hangs."""

    OUT_OF_BUDGET = 0
    WAITING = 1
    """Every running thread polls memory that none of them changes."""
    ENDLESS = 2
    """All that decides whether a loop ends came round to the same values."""


class MissingOrder(IntEnum):
    """What would order the two accesses of a race. Of the races at one place, the widest need counts."""

    WARP_SYNC = 0
    BLOCK_SYNC = 1
    GRID_SYNC = 2
    COPY_PENDING = 3
    ACQUIRE = 4
    """The other thread released its access, but this one has no fence that acquires it."""
    WIDER_SCOPE = 5
    """Both are strong, but one has block scope and they are in different blocks."""
    ATOMIC_SWAP = 6
    """Both set a flag after testing it, in two steps."""
    OPERATION_PENDING = 7
    """The earlier access is by a bulk copy or a `wgmma`, which the later one does not know to be complete."""
    FIRST_WRITE = 8
    """One of the two is by such an operation, and the read came before anything had been written there."""
