"""What native functions need in order to share memory with other threads."""

import time
from typing import Any

from kbench.emulator.native.pointers import integer
from kbench.emulator.native.values import BUILDER, PRED, S32, S64, Value, constant, external

_SHORT_WAIT = 100_000
"""In nanoseconds. Sleeping takes about as long as this, however little is asked for."""


def order_memory() -> None:
    """No access of this thread crosses it, as seen by a thread that does the same."""
    BUILDER.get().fence("acq_rel")


def fetch_and_add(array: Any, index: int, amount: int) -> Any:
    place = array.element(index)
    return Value(BUILDER.get().atomic_rmw("add", place.pointer(), integer(amount).llvm, "acq_rel"), S64)


def replace_if(array: Any, index: int, old: int, new: int) -> Any:
    """Atomically, if the element is still `old`. Tells whether it was."""
    builder, place = BUILDER.get(), array.element(index)
    before, after = (integer(number).to(place.scalar).llvm for number in (old, new))
    return Value(
        builder.extract_value(builder.cmpxchg(place.pointer(), before, after, "acq_rel", "acquire"), 1), PRED
    )


def nanoseconds(room: Any) -> Any:
    """`room` is an array of two integers, which this overwrites."""
    external("clock_gettime", S32.llvm(), constant(time.CLOCK_MONOTONIC, S32).llvm, integer(room).llvm)
    return room.element(0).load() * 1_000_000_000 + room.element(1).load()


def rest(waited: int) -> None:
    """Let other threads run, in a wait that has lasted so many nanoseconds."""
    with BUILDER.get().if_else((integer(waited) < _SHORT_WAIT).llvm) as (short, long):
        with short:
            external("sched_yield", S32.llvm())
        with long:
            external("usleep", S32.llvm(), constant(20, S32).llvm)
