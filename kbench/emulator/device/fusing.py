"""Gives a kernel's hot stretches one handler each, once that pays for itself.

A stretch is compiled when running its ops one by one has cost as much as compiling will, or is going to
within the launch. What was lost is counted by formula, so it adds up over reruns and over edits elsewhere.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from kbench.core.ptx import KERNELS_CACHED
from kbench.emulator.device.arenas import Keeper
from kbench.emulator.isa.handlers import Formula, formula_handler, has_handler
from kbench.emulator.lowering.lowered import LoweredKernel, routine_at
from kbench.emulator.lowering.stretches import Fusion, fuse, stretch_end
from kbench.emulator.machine.stretches import publish
from kbench.emulator.native.functions import entry_point
from kbench.emulator.state.code import Stretch

# All of these are in the time of one op, about 6 ns.
WORTH_A_LOOK = 4_000
"""For each op, to work out its stretch's formula."""
LOADING = 150_000
COMPILING = 800_000
COMPILING_EACH_OP = 60_000

_LOST: dict[str, float] = defaultdict(float)
"""By the symbol of a formula."""
_LOCK = threading.Lock()


@dataclass(slots=True)
class _Candidate:
    formula: Formula
    cost: float
    fusions: dict[int, Fusion]
    """By their first op."""


class Fuser:
    def __init__(self, program: LoweredKernel) -> None:
        self._program = program
        self.stretches = np.zeros(len(program.steps), np.int64)
        """See `Machine.stretches`."""
        self._heat = np.zeros(len(program.steps))
        self._is_seen = np.zeros(len(program.steps), np.bool_)
        self._candidates: dict[str, _Candidate] = {}
        self._keeper = Keeper()

    def learn(self, heat: NDArray[np.int64], more: float) -> None:
        """`heat` is new since the last call, and the launch should bring `more` times as much again."""
        with _LOCK:
            self._heat += heat
            self._find(np.flatnonzero((self._heat + more * heat >= WORTH_A_LOOK) & ~self._is_seen).tolist())
            for symbol, candidate in list(self._candidates.items()):
                lost = sum(heat.item(pc) * (fusion.work - 1) for pc, fusion in candidate.fusions.items())
                _LOST[symbol] += lost
                if _LOST[symbol] + more * lost >= candidate.cost:
                    self._install(self._candidates.pop(symbol))

    def _find(self, pcs: list[int]) -> None:
        for pc in pcs:
            if self._is_seen[pc]:
                continue
            routine = routine_at(self._program, pc)
            start = pc - routine.start
            end = stretch_end(routine, start)
            self._is_seen[pc : routine.start + max(end, start + 1)] = True
            if end - start > 1:
                fusion = fuse(routine, start, end)
                formula = fusion.formula
                if (symbol := formula.symbol) not in self._candidates:
                    cost = (
                        LOADING
                        if has_handler(formula)
                        else COMPILING + COMPILING_EACH_OP * len(formula.parts)
                    )
                    self._candidates[symbol] = _Candidate(formula, cost, {})
                self._candidates[symbol].fusions[pc] = fusion

    def _install(self, candidate: _Candidate) -> None:
        handler, pin = formula_handler(candidate.formula), self._keeper.pin
        for pc, fusion in candidate.fusions.items():
            operands = np.array([register.number for register in fusion.registers], np.uint32)
            calls = np.array(fusion.calls, np.uint32)
            stretch = Stretch(handler, pin(operands), len(operands), fusion.length, fusion.work, pin(calls))
            stretch.call_count = len(calls)
            stretch.has_guards = any(part.guard is not None for part in candidate.formula.parts)
            entry_point(publish)(self.stretches.ctypes.data, pc, pin(stretch))


@lru_cache(maxsize=KERNELS_CACHED)
def fuser_of(program: LoweredKernel) -> Fuser:
    return Fuser(program)


class Thermometer:
    """Reads the heat of one launch's machines, ever more rarely."""

    def __init__(self, program: LoweredKernel) -> None:
        self._fuser = fuser_of(program)
        self._heat: NDArray[np.int64] | int = 0
        self._instructions = 0

    def read(self, heats: list[NDArray[np.int64]], instructions: int, to_come: float) -> None:
        """`instructions` have run so far, and each thread should have `to_come` left."""
        new = instructions - self._instructions
        if new >= (max(self._instructions // 2, 1) if to_come else WORTH_A_LOOK):
            heat = np.sum(heats, 0)
            self._fuser.learn(heat - self._heat, to_come / new)
            self._heat, self._instructions = heat, instructions
