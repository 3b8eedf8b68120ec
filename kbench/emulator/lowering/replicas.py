"""Finds loads whose value some threads never use.

When a tensor has fewer elements than the block has threads, Triton replicates each element in several
threads. All of them load it and compute, but only the first stores the result. The loads of the other threads
(the replicas) have no effect, so they are not reported as racing with that store.

Starting from the threads that perform each effect, this works backwards to those that need each register.
"""

from collections import defaultdict
from functools import reduce
from operator import or_
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kbench.core.device import WARP_SIZE
from kbench.emulator.lowering.steps import Reg, Routine, Step
from kbench.emulator.lowering.thread_values import ThreadValues
from kbench.emulator.state.code import Flag, Kind, Mode

Threads: TypeAlias = int
"""A set of a block's threads, with one bit for each."""

_THREAD_BITS = 1023
_ONLY_RESULTS = (Kind.COMPUTE, Kind.LOAD, Kind.JOIN, Kind.SHUFFLE, Kind.REDUCE)


def mark_replicas(routine: Routine) -> None:
    block = routine.function.directives.get("reqntid")
    if not block or max(block[1:], default=1) > 1 or block[0] % WARP_SIZE or block[0] > _THREAD_BITS + 1:
        return  # `%tid.x` is the linear thread id only in a one-dimensional block.
    needs = _Needs(routine, block[0])
    for step, threads in zip(routine.steps, needs.of_steps(), strict=True):
        # Atomic and volatile loads may synchronise, so they matter in every thread.
        is_plain = not step.flags & (Flag.STRONG | Flag.VOLATILE)
        if step.kind == Kind.LOAD and step.flags & Flag.GLOBAL_ONLY and is_plain:
            step.replica_bits = _THREAD_BITS & ~int(np.bitwise_or.reduce(needs.ids(threads)))


class _Needs:
    def __init__(self, routine: Routine, count: int) -> None:
        self._steps, self._labels = routine.steps, routine.label_indices()
        self._count, self._everyone = count, (1 << count) - 1
        self._values = ThreadValues(routine, count)

    def of_steps(self) -> list[Threads]:
        """For each step, the threads in which it may have an effect, by itself or through its results."""
        needed = self._effects()
        if all(threads in (0, self._everyone) for threads in needed):
            return [self._everyone] * len(needed)
        wanted: dict[Reg, Threads] = defaultdict(int)
        before = None
        while (needed, wanted) != before:
            before = list(needed), dict(wanted)
            for index, step in reversed(list(enumerate(self._steps))):
                if step.kind == Kind.BRANCH:
                    low, high = sorted((index, self._labels[step.label]))
                    needed[index] |= reduce(or_, needed[low:high], 0)
                elif step.kind in _ONLY_RESULTS:
                    for result in step.results:
                        needed[index] |= wanted[result]
                threads = needed[index]
                if step.kind in (Kind.SHUFFLE, Kind.REDUCE) and threads != self._everyone:
                    threads |= self._suppliers(step, self.ids(threads))
                for register in step.reads:
                    wanted[register] |= threads
        return needed

    def _effects(self) -> list[Threads]:
        """For each step that does more than make its results, the threads that may perform it."""
        effects, arriving = [], self._everyone
        for step in self._steps:
            if step.kind == Kind.JOIN:
                arriving = self._everyone
            elif step.kind == Kind.BRANCH and step.guard:
                arriving &= self._where(step.guard, bool(step.flags & Flag.NEGATED_GUARD))
            if step.kind == Kind.BRANCH or step.kind in _ONLY_RESULTS:
                effects.append(0)
            elif step.guard:
                effects.append(arriving & self._where(step.guard, not step.flags & Flag.NEGATED_GUARD))
            else:
                effects.append(arriving)
        return effects

    def _suppliers(self, step: Step, receivers: NDArray[np.intp]) -> Threads:
        """The threads whose values a shuffle or a reduction may bring to these."""
        lane = receivers % WARP_SIZE
        operands = map(self._values.exactly, step.sources[1:3] if step.kind == Kind.SHUFFLE else ())
        match [each[receivers] for each in operands if each is not None]:
            case [distance, bounds]:
                ids = receivers - lane + _source_lane(step.mode, lane, distance % WARP_SIZE, bounds)
            case _:
                ids = (receivers - lane)[:, None] + np.arange(WARP_SIZE)
        return _as_set(np.bincount(ids.ravel(), minlength=self._count) > 0)

    def _where(self, predicate: Reg, value: bool) -> Threads:
        return _as_set(self._values.may_be(predicate, value))

    def ids(self, threads: Threads) -> NDArray[np.intp]:
        packed = np.frombuffer(threads.to_bytes(self._count // 8, "little"), np.uint8)
        return np.flatnonzero(np.unpackbits(packed, bitorder="little"))


def _as_set(members: NDArray[np.bool_]) -> Threads:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def _source_lane(
    mode: Mode, lane: NDArray[np.intp], distance: NDArray[np.int64], bounds: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The lane that `shfl.sync` reads, as the PTX ISA defines it."""
    segment = bounds >> 8 & WARP_SIZE - 1
    limit = lane & segment | bounds % WARP_SIZE & ~segment
    chosen = {Mode.UP: lane - distance, Mode.DOWN: lane + distance, Mode.BFLY: lane ^ distance}
    source = chosen.get(mode, lane & segment | distance & ~segment)
    return np.where(source >= limit if mode == Mode.UP else source <= limit, source, lane)
