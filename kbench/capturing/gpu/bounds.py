"""Works out which allocation each of a launch's pointers belongs to.

On a GPU, kbench has not seen every allocation being made, and no gap parts one from the next.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from kbench.capturing.binding import Bound
from kbench.capturing.calls import Call, Described, Tensor
from kbench.capturing.gpu import driver
from kbench.capturing.gpu.tensor_maps import ADDRESSES
from kbench.capturing.memory import AddressSpace
from kbench.core.job import Value, View
from kbench.replay.effects import may_access

Pool = Callable[[int], range | None]
"""Gives the bounds of the array that a library's allocator has put at an address, if it has."""

UNKNOWN_BOUNDS = "a pool of memory"
_UNSEEN = "an allocation that kbench did not see"


@contextmanager
def unseen_allocations(call: Call, memory: AddressSpace, pools: Sequence[Pool]) -> Iterator[None]:
    """Meanwhile `memory` has all that the launch's parameters point to."""
    owner = _Guesses()
    _adopt_arrays(call, memory, owner)
    for address in _raw_addresses(call):
        _find_bounds(address, memory, pools, owner)
    yield


def with_end_pointers(bound: Bound) -> Bound:
    """The `end` of a pair of iterators may equal the start of another allocation, but is never followed."""
    job, launch, allocations = bound.job, bound.launch, bound.allocations
    ends = {each.address + each.size: number for number, each in enumerate(allocations)}
    after = {
        number: ends[each.address]
        for number, each in enumerate(allocations)
        if each.size and each.address in ends
    }
    if not (unused := after.keys() - may_access(job) if after else set()):
        return bound

    def moved(view: View) -> View:
        if view.buffer not in unused or view.offset or view in bound.arrays.values():
            return view
        return replace(
            view, buffer=after[view.buffer], offset=allocations[after[view.buffer]].size, shape=(0,)
        )

    values = (
        Value(each.data, {at: moved(view) for at, view in each.pointers.items()})
        for each in launch.parameters
    )
    log = (*job.log[:-1], replace(launch, parameters=tuple(values)))
    return replace(
        bound, job=replace(job, log=log, views=tuple(dict.fromkeys((*job.views, *map(moved, job.views)))))
    )


class _Guesses:
    """Owns the allocations that were made unseen, and may go unseen too. They serve for one launch only."""


def _find_bounds(address: int, memory: AddressSpace, pools: Sequence[Pool], owner: _Guesses) -> None:
    """The end of a known allocation may be the start of another, and a freed one may be in use again."""
    known = memory.find(address)
    if known and not known.freed_at and address < known.address + known.size:
        return
    if not (mapped := driver.mapped_range(address)):
        return
    if block := next(filter(None, (pool(address) for pool in pools)), None):
        memory.adopt(block.start, len(block), _UNSEEN, None, owner)
    elif not known or known.freed_at:
        gap = mapped if known else memory.gap_around(address, mapped)
        memory.adopt(gap.start, len(gap), UNKNOWN_BOUNDS, None, owner)


def _adopt_arrays(call: Call, memory: AddressSpace, owner: _Guesses) -> None:
    """An array that lies in no known allocation becomes one, together with those that it overlaps."""
    spans: list[range] = []
    given = (each.tensor if isinstance(each, Described) else each for each in call.parameters)
    for start, size in sorted(each.span for each in given if isinstance(each, Tensor) and all(each.shape)):
        before = spans.pop() if spans and start < spans[-1].stop else range(start, start)
        spans.append(range(before.start, max(before.stop, start + size)))
    for span in spans:
        known = memory.find(span.start)
        if not known or span.stop > known.address + known.size:
            memory.adopt(span.start, len(span), _UNSEEN, None, owner)


def _raw_addresses(call: Call) -> Iterator[int]:
    for given in call.parameters:
        if isinstance(given, bytes):
            yield from filter(
                ADDRESSES.__contains__, np.frombuffer(given, np.uint64, len(given) // 8).tolist()
            )
