"""The log of one thread, with the source line, names and values of each entry on request."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from kbench.emulator.device.launch import Area
from kbench.emulator.lowering.lowered import routine_at
from kbench.emulator.lowering.steps import Routine, Step
from kbench.emulator.state.code import WINDOW_SHIFT, Kind
from kbench.ptx.symbols import Name
from kbench.replay.history.history import History, Place, place_at
from kbench.replay.history.logs.control import Way, control_of
from kbench.replay.history.logs.logger import MOST_ENTRIES, RESULT_BITS, Logger
from kbench.replay.survey import Survey
from kbench.replay.variables import assigned, mentions, own_locals, register_names

_LOGS_KEPT = 8


class Operand(NamedTuple):
    """A register of an entry. Positions count its results, then its sources, and then its guard."""

    log: "Log"
    entry: int
    position: int

    def field(self, name: str) -> Any:
        first = self.log.entries["first_register"].item(self.entry)
        return self.log.registers[name][first + self.position].tolist()

    @property
    def giver(self) -> "Operand | None":
        """The result that this register held before the entry ran. None for a literal or a parameter."""
        entry, position = divmod(self.field("giver"), 1 << RESULT_BITS)
        return Operand(self.log, entry, position) if entry else None


class Log:
    def __init__(self, logs: "Logs", launch: int, block: int, thread: int) -> None:
        self._logs, self.block, self.thread = logs, block, thread
        logger = Logger(block, thread)
        emulation = logs.survey.replay(logs.survey.blocks_before(launch, block), logger, None)
        self.sites, self.loaded = emulation.sites, emulation.launches[-1]
        self.entries, self.registers = logger.tables
        self.is_full = len(self.entries) == MOST_ENTRIES
        self._places: dict[int, Place] = {}
        self._runs: dict[int, NDArray[np.intp]] = {}
        self._names: dict[Routine, dict[str, list[Name]]] = {}

    def of_thread(self, thread: int) -> "Log":
        return self._logs.of_thread(self.loaded.number, self.block, thread)

    def site(self, entry: int) -> int:
        return int(self.entries["site"].item(entry))

    def has_run(self, entry: int) -> bool:
        return bool(self.entries["has_run"].item(entry))

    def place(self, entry: int) -> Place:
        if (site := self.site(entry)) not in self._places:
            self._places[site] = place_at(self.sites, site)
        return self._places[site]

    def step(self, entry: int) -> Step:
        return self.loaded.program.steps[self.place(entry).pcs[0]]

    def routine(self, entry: int) -> Routine:
        return routine_at(self.loaded.program, self.place(entry).pcs[0])

    def reads(self, entry: int) -> list[Operand]:
        """Its sources, and then its guard."""
        step = self.step(entry)
        return [Operand(self, entry, len(step.results) + index) for index in range(len(step.reads))]

    def variable(self, result: Operand) -> Name | None:
        """The variable that a result sets, if its line speaks of it."""
        program, step, routine = self.loaded.program, self.step(result.entry), self.routine(result.entry)
        if routine not in self._names:
            self._names[routine] = register_names(program, routine)
        if any(source in routine.parameters for source in step.sources):
            return None  # To receive an argument is no statement.
        names = assigned(program, step, step.results[result.position], self._names[routine])
        mentioned = (name for name in names if mentions(self.place(result.entry).text, name.name))
        return max(mentioned, key=lambda name: name.line, default=None)

    def area_at(self, address: int) -> Area | None:
        return self._areas.get(address >> WINDOW_SHIFT)

    @cached_property
    def _areas(self) -> dict[int, Area]:
        return {area.start >> WINDOW_SHIFT: area for area in self.loaded.areas}

    @cached_property
    def _own_locals(self) -> set[int]:
        return {
            self.loaded.areas[index].start for index in own_locals(self.loaded.program, self.loaded.areas)
        }

    def is_users_access(self, entry: int) -> bool:
        """False for a spill, and for shared memory that the compiler manages."""
        if (area := self.area_at(self.entries["address"].item(entry))) is None:
            return True
        is_local = area.extent and area.extent.lane_stride
        return area.start in self._own_locals if is_local else not self.loaded.is_compilers_own(area)

    def runs_of(self, site: int) -> NDArray[np.intp]:
        if site not in self._runs:
            self._runs[site] = np.flatnonzero(self.entries["site"] == site)
        return self._runs[site]

    def at_moment(self, moment: int, kind: Kind) -> int:
        """The entry of a store or a shuffle that another thread has seen, or 0."""
        found = np.flatnonzero(self.entries["moment"] == moment).tolist()
        return next(
            (each for each in found if each and self.has_run(each) and self.step(each).kind == kind), 0
        )

    def index(self, entry: int) -> int:
        """Among the steps of its routine."""
        return self.place(entry).pcs[0] - self.routine(entry).start

    def runs_beside(self, entry: int, index: int) -> NDArray[np.intp]:
        """The entries of another step of the same routine, called from the same place."""
        return self.runs_of(self.site(entry) - self.index(entry) + index)

    def going(self, entry: int, way: Way, start: int, stop: int) -> list[int]:
        """The entries between two others that went one way, at a branch in the routine of `entry`."""
        runs = self.runs_beside(entry, way.branch)
        runs = runs[runs.searchsorted(start) : runs.searchsorted(stop)]
        return list(runs[self.entries["has_run"][runs] == way.is_taken].tolist())

    def branches_around(self, entry: int) -> Iterator[int]:
        """Those that let an entry run, latest first, and those that ended its loops, innermost first."""
        while entry:
            call = self.entries["call"].item(entry)
            if not self.routine(entry).is_library:
                yield from sorted(self._letting_run(entry, call), reverse=True)
                for loop in control_of(self.routine(entry)).loops_around(self.index(entry)):
                    ends = (self.going(entry, way, entry, len(self.entries))[:1] for way in loop.exits)
                    yield from sorted(end for first in ends for end in first)[:1]
            entry = call

    def _letting_run(self, entry: int, call: int) -> Iterator[int]:
        control = control_of(self.routine(entry))
        for way in control.ways_past([self.index(entry)]):
            if not control.ends_loop(way):
                loops = control.loops_around(way.branch)
                passes = self.runs_beside(entry, loops[0].start) if loops else np.zeros(0, np.intp)
                start = int(passes[passes <= entry].max(initial=call))
                yield from self.going(entry, Way(way.branch, not way.is_taken), start, entry)[-1:]


class Logs:
    """Each log costs a replay of its block, so they are shared for as long as any step needs them."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self._known = WeakValueDictionary[tuple[int, int, int], Log]()
        self._latest = deque[Log](maxlen=_LOGS_KEPT)

    def of_thread(self, launch: int, block: int, thread: int) -> Log:
        if (log := self._known.get((launch, block, thread))) is None:
            log = self._known[launch, block, thread] = Log(self, launch, block, thread)
            self._latest.append(log)
        return log

    def entry_of(self, history: History, node: int) -> tuple[Log, int]:
        """The op that made a node. It is 0 if the thread had by then done more than a log can hold."""
        log = self.of_thread(history.place(node).launch, *history.author(node))
        site = log.sites.matching(history.sites, history.nodes["site"].item(node))
        runs = log.runs_of(site)
        found = runs[log.entries["moment"][runs] == history.moments[node]]
        return log, int(found[0]) if len(found) else 0
