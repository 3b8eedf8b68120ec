"""The machine's instruction set, and the addresses that it works on."""

from enum import IntEnum, auto

from kbench.core.faults import Space
from kbench.emulator.native.pointers import Array, Byte, Struct, Word

ALL_LANES = 0xFFFFFFFF


class Kind(IntEnum):
    """What an `Op` does. Its operands are its results, followed by the sources listed below."""

    COMPUTE = 0
    JOIN = auto()
    """Marks a label, where diverged lanes may reconverge."""
    BRANCH = auto()
    CALL = auto()
    RETURN = auto()
    EXIT = auto()
    LOAD = auto()
    """Source: the address."""
    STORE = auto()
    """Sources: the address, then the values."""
    ATOMIC = auto()
    """Sources: the address, then the operands."""
    CHECK_ALIGNMENT = auto()
    """Source: the address."""
    UNDEFINE = auto()
    """Makes its result undefined."""
    FORGET = auto()
    """Makes `width` bytes undefined, starting at `offset + lane * width` in the warp's local memory."""
    ABSORB = auto()
    """Follows a library call, and makes its result undefined if it branched on an undefined value.

    If the call has no result, the undefined value is reported here.
    """
    FENCE = auto()
    COMMIT_COPIES = auto()
    AWAIT_COPIES = auto()
    """Waits for asynchronous copies until at most `offset` groups are pending."""
    ACTIVE_MASK = auto()
    CLOCK = auto()
    PRINT = auto()
    """Sources: the format string and the arguments."""
    ABORT = auto()
    """A failed assertion, with its message as the source, or a trap."""
    UNSUPPORTED = auto()
    MBARRIER = auto()
    """Sources: the address, and then a count and a number of bytes, or the parity to test for."""
    BEGIN = auto()
    """Starts an asynchronous operation, which makes the accesses that have `Flag.ENGINE`."""
    COMMIT = auto()
    AWAIT = auto()
    """Waits until at most `offset` groups are pending. For products, its result says if it has passed."""
    PROXY_FENCE = auto()
    CLUSTER_ARRIVE = auto()
    CLUSTER_TEST = auto()
    BARRIER = auto()
    """Sources: the barrier's number, the thread count or 0, and a predicate if it reduces."""
    # The remaining kinds are warp collectives. Their last source is the mask of lanes that wait for each
    # other.
    SYNC_WARP = auto()
    CONVERGE = auto()
    WARP_COMPUTE = auto()
    SHUFFLE = auto()
    """Sources: the value, the lane and the clamp."""
    VOTE = auto()
    MATCH = auto()
    REDUCE = auto()
    ELECT = auto()


class Mode(IntEnum):
    """The variant of a barrier, an atomic or a warp instruction."""

    NONE = 0
    UP = auto()
    DOWN = auto()
    BFLY = auto()
    IDX = auto()
    ALL = auto()
    ANY = auto()
    UNI = auto()
    BALLOT = auto()
    POPC = auto()
    ADD = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    ARRIVE = auto()
    EXCH = auto()
    CAS = auto()
    # What is done to an mbarrier, apart from ARRIVE.
    INIT = auto()
    DROP = auto()
    COMPLETE = auto()
    TEST = auto()
    # How an asynchronous operation completes.
    ON_BARRIER = auto()
    IN_BULK_GROUP = auto()
    READ_BY_BULK_GROUP = auto()
    IN_PRODUCT_GROUP = auto()
    EARLIER_COPIES = auto()
    """On an mbarrier, and it consists of the thread's `cp.async` copies so far."""


class Flag(IntEnum):
    NEGATED_GUARD = 1
    SHORT_ADDRESS = 2
    """The address is a 32-bit one, in shared memory."""
    SIGNED = 4
    STRONG = 8
    """The access is relaxed or stronger in PTX's memory model, so it cannot race with another such access."""
    VOLATILE = 16
    BLOCK_SCOPE = 32
    ASYNC = 64
    ALIGNED = 128
    """A barrier that all threads must reach at the same instruction."""
    LIBRARY = 256
    """The op is in a library function, which has no line in the user's source."""
    BARRIER_LOOP = 512
    """A branch back to the start of a loop that has a barrier in it."""
    GLOBAL_ONLY = 1024
    ACQUIRES = 1 << 11
    RELEASES = 1 << 12
    RELAXED = 1 << 13
    """A load that its author marked `relaxed`, and so chose not to acquire with."""
    READ_ONLY_CACHE = 1 << 14
    """A load that no write of the launch is coherent with, such as `__ldg`."""
    ENGINE = 1 << 15
    """An access by the copy engine or the tensor cores, for the operation that the thread began last."""
    PASSES_ON = 1 << 16
    """In a kernel with `wgmma`, an op that only moves its sources, or is part of a `wgmma`."""
    PRODUCT = 1 << 17
    """The part of a `wgmma` that writes accumulators."""
    BUILT_IN = 1 << 24
    """The op is in one of `isa.subroutines`, which do with many ops what a GPU does with one."""


class ResultUse(IntEnum):
    """How the result of an atomic, a volatile load or a call is used."""

    DROPPED = 0
    USED = 1
    POLLED = 2
    """It decides whether an enclosing loop ends."""
    RETURNED = 3
    PEEKED = 4
    """It decides a branch, such as whether an atomic is worth trying. A stale value may do for that."""


class Op(Struct):
    kind: Byte
    mode: Byte
    flow: Byte
    result_use: Byte
    results: Byte
    sources: Byte
    steering: Byte
    flags: Word
    guard: Word
    """A predicate register, or 0."""
    width: Word
    """Bytes in an element. For a call, the callee's number of ops."""
    target: Word
    """The pc that a branch or a call goes to. For a load, `Step.replica_bits`."""
    offset: int
    handler: int
    spread: int
    operands: Array[Word]


class Stretch(Struct):
    """Some ops in a row that only compute, with one handler for them all: see `lowering.stretches`."""

    handler: int
    operands: Array[Word]
    operand_count: int
    length: int
    work: int
    """How many ops it stands for, those of its callees included."""
    calls: Array[Word]
    call_count: int
    has_guards: int


# An address consists of a state space, a region's number in that space, and an offset in that region's window
# of 2**40 addresses. The region starts in the middle of its window, so an out-of-bounds pointer still
# identifies its region and cannot land in another.
SPACE_SHIFT = 56
WINDOW_SHIFT = 40
WINDOW_MIDDLE = 1 << (WINDOW_SHIFT - 1)
REGIONS_PER_SPACE = 1 << (SPACE_SHIFT - WINDOW_SHIFT)
# Shared memory addresses have the same layout in 32 bits.
SHORT_SHIFT = 24
SHORT_MIDDLE = 1 << (SHORT_SHIFT - 1)
SHARED_REGIONS = 1 << (32 - SHORT_SHIFT)
SHARED_OFFSET_BITS = 18
"""As on a GPU, so many low bits of a shared address are its offset in the block's shared memory."""

INITIALISED_BARRIER = 0x6D62617272696572
"""What the eight bytes of an mbarrier hold from `mbarrier.init` until `mbarrier.inval`."""


def region_address(space: int, number: int) -> int:
    return (space << SPACE_SHIFT) + (number << WINDOW_SHIFT) + WINDOW_MIDDLE


def lengthened(short: int) -> int:
    """The generic address for a 32-bit shared one."""
    start = region_address(Space.SHARED, (short >> SHORT_SHIFT) & (SHARED_REGIONS - 1))
    return start + (short & (2 * SHORT_MIDDLE - 1)) - SHORT_MIDDLE


def shortened(address: int) -> int:
    number = (address >> WINDOW_SHIFT) & (SHARED_REGIONS - 1)
    return (number << SHORT_SHIFT) + ((address + SHORT_MIDDLE) & (2 * SHORT_MIDDLE - 1))
