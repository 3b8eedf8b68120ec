"""The record of a value's history: a node for each number that was made or passed on.

A reference names one byte of a node, as `8 * node + byte`. Each byte of each register and of memory has one,
so packing, unpacking and copying bytewise lose nothing and need no node. Node 0 stands for none.
"""

from enum import IntEnum, auto
from typing import Annotated

from kbench.emulator.native.pointers import Array, Byte, Double, Half, Struct, Word

SOURCES = 6
PROBES = 3


class Role(IntEnum):
    COMPUTED = 0
    UPDATED = auto()
    """Computed by an atomic."""
    MIXED = auto()
    """The bytes of several nodes, read as one number."""
    CONSTANT = auto()
    PARAMETER = auto()
    """A parameter of the kernel, or a special register such as `threadIdx.x`."""
    INPUT = auto()
    UNSET = auto()
    """Read from a register or from memory that nothing had written, or from a lane that was not there."""
    STRAY = auto()
    """Read out of bounds."""
    CONDENSED = auto()
    """Its operands were dropped to keep a long history small. Its `Estimate` sums them up."""
    # From here on a node passes on its first operand.
    ASSIGNED = auto()
    LOADED = auto()
    STORED = auto()
    SHUFFLED = auto()


class Trait(IntEnum):
    """What a node inherits from its operands."""

    VARIES = 1
    """It is more than a function of constants."""
    FROM_MEMORY = 2
    """It depends on memory or on another thread. Only then are comparisons and addresses worth keeping."""


class Node(Struct):
    bits: int
    address: int
    """Where it was loaded or stored, if it was. For an unset register, its number."""
    site: Word
    block: Word
    first_operand: Word
    decision: Word
    """Its thread's latest comparison of values from memory. That one's `decision` is the one before."""
    name: Word
    ordinal: Word
    """How often its thread had run its site for this history. For an atomic, all threads count."""
    thread: Half
    operand_count: Half
    role: Byte
    size: Byte
    format: Byte
    traits: Byte


class Operand(Struct):
    bits: int
    reference: Word
    """A literal refers to node 0."""
    size: Byte
    format: Byte
    """ADDRESS if it only chose where to load or store."""


class Suspect(Struct):
    """A line that loses precision on the way of an error."""

    rise: Double
    """How much `worst` added to the relative error."""
    operations: Word
    """How many of the line's nodes the error has passed through."""
    worst: Word
    """The one that added most, or 0 if there is no such line."""


class Estimate(Struct):
    """What redoing a node without rounding finds. A node that only passes a value on has its maker's.

    Each number here is worked out from the estimates of the operands alone, in `estimating`. That is why it
    can be carried past steps that are then condensed.
    """

    exact: float
    variances: Annotated[Array[float], SOURCES]
    """Of the error that the types of its steps allow, for each `weighing.Source`."""
    blame: float
    """How much of that the line of `blamed_site` brought, by narrow rounding or by a cancellation."""
    probes: Annotated[Array[Double], PROBES]
    """How far it moves under each of a few random changes of the inputs by a roundoff."""
    narrow_bound: Double
    truncated: Double
    kept: Double
    """These three are as in `redoing.Redone`."""
    error: Double
    """The relative error of the recorded value, at most 1."""
    drift: Double
    """A relative error that had to stay in `exact`, because the node's bits are used or it has no rule."""
    integer: int
    """The bits of an integer that `is_changed`."""
    suspects: Annotated[Array[Suspect], 2]
    """The line that has lost most so far, and the one that it overtook."""
    lead: Double
    """By what factor the first has grown the error more than all other lines have."""
    born: Word
    """For a NaN or an Inf, the oldest node that made it, or else the oldest that gave it."""
    turned: Word
    """For a NaN, the oldest node that made it of an Inf."""
    blamed_site: Word
    roundings: Word
    """How many there are on the longest way from an input."""
    culprit: Half
    """Which operand brings the most error, counting from 1."""
    narrow_sums: Byte
    """How often in a row a sum was rounded to a narrow type on the way here."""
    holds_sum: Byte
    """Whether anything was added since the last such rounding."""
    is_tipped: Byte
    is_diverted: Byte
    """Whether it, or any node before it, `is_changed` or `diverts`."""
    is_changed: Byte
    is_wide: Byte
    """Whether float64 arithmetic went into it, so that `exact` is kept in extended precision."""
    diverts: Byte
    """Whether it is a comparison, an address or an integer that would have differed, and was not followed."""
