"""How an instruction that only computes is described to the machine."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

from kbench.emulator.native.values import Scalar, Value

if TYPE_CHECKING:
    from kbench.emulator.isa.fragments import Fragment

WARP_SIZE = 32


class Flow(IntEnum):
    """Which bits of its results an instruction's undefined input bits make undefined."""

    ALL = 0
    COPY = 1
    """The one source becomes the one result, unchanged."""
    BITS = 2
    """Those that change when the undefined bits do. The machine finds them by trying zeros and ones."""
    HALVES = 3
    """The 16-bit half of the result in the same place. A second result takes the upper half."""
    PAIR = 4
    """The first source makes the upper half of the result, and the second the lower."""
    WARP = 5
    """Those that `Semantics.spread` gives."""
    UPWARDS = 6
    """The lowest of them and all above it, as a carry would."""


Compute = Callable[..., Value | tuple[Value, ...]]


@dataclass(frozen=True, slots=True)
class Semantics:
    """A pure function from the source operands to the results, each a vector with one lane per thread.

    Operands in braces count one by one. Lanes that are not active hold anything at all, so `compute`
    must not trap whatever it is given. A result narrower than its register is extended by its signedness.
    """

    results: tuple[Scalar, ...]
    sources: tuple[Scalar, ...]
    compute: Compute
    flow: Flow = Flow.ALL
    steering: tuple[int, ...] = ()
    """Under Flow.BITS, the sources, such as a shift count, of which any undefined bit spoils the result."""
    spread: Compute | None = None
    """Under Flow.WARP, the undefined bits of the results from those of the sources, all as unsigned integers.

    Such an instruction mixes lanes, so the whole warp must reach it together.
    """
    carry_in: bool = False
    carry_out: bool = False
    """The carry flag is the last of `sources`, or of `results`, though the instruction does not name it."""
    fragments: "tuple[Fragment, ...]" = ()
    """Under Flow.WARP, the matrices in its operands: A, B, C and D, or a source and a target."""
