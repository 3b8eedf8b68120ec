"""Works out, from the events of one thread, what its variables held after any line."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Origin
from kbench.emulator.device.emulation import Emulation
from kbench.emulator.lowering.lowered import routine_at
from kbench.emulator.lowering.steps import Routine
from kbench.emulator.state.code import WINDOW_SHIFT
from kbench.ptx.naming import plain_name
from kbench.ptx.symbols import Name, Type
from kbench.replay.following import Happening
from kbench.replay.naming import member_at, spot
from kbench.replay.numbers import (
    Format,
    Number,
    decoded,
    named_number,
    scalar_of_area,
    scalar_of_type,
)
from kbench.replay.python_locals import PythonLocals
from kbench.replay.variables import own_locals, own_variables, register_names, text_at

Shown: TypeAlias = Number | str
UNDEFINED = "undefined"
MAX_VARIABLE_BYTES = 512
"""Of a longer local array, only this much is shown, besides the elements that the line itself set."""


class Line(NamedTuple):
    """One run of one line. `analysis.trace.Moment` describes the fields."""

    origin: Origin
    text: str
    function: str
    depth: int
    python: Origin | None
    locals: dict[str, Shown]
    changed: tuple[str, ...]


class Frames:
    """A cell is a result of an op, or a store of one size to one place. Each has the list of its events."""

    def __init__(self, emulation: Emulation, events: NDArray[Any]) -> None:
        self._sites, loaded = emulation.sites, emulation.launches[-1]
        self._loaded, self._events = loaded, events
        program = loaded.program
        self._names = {routine: register_names(program, routine) for routine in program.routines}
        self._locals = own_locals(program, loaded.areas)
        self._python = PythonLocals(program, self._sites, events)
        self._entries: dict[int, NDArray[np.intp]] = {}
        self._cells: dict[Routine, list[NDArray[np.intp]]] = defaultdict(list)
        kinds = events["kind"]
        in_local = np.isin(events["region"], list(self._locals)) & (events["place"] < MAX_VARIABLE_BYTES)
        kept = np.flatnonzero((kinds != Happening.LINE) & ((kinds != Happening.STORE) | in_local))
        keys = (
            events["place"][kept] << 32
            | events["region"][kept] << 8
            | events["size"][kept] << 2
            | kinds[kept]
        )
        order = np.argsort(keys, kind="stable")
        variables = {routine: own_variables(program, routine) for routine in program.routines}
        for cell in np.split(kept[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(kept) else ():
            _, place, region, kind, *_ = events[cell[0]].item()
            if kind == Happening.ENTRY:
                self._entries[place] = cell
            elif kind == Happening.REGISTER:
                self._cells[routine_at(program, place)].append(cell)
            else:
                for routine in (
                    routine for routine, names in variables.items() if self._locals[region] in names
                ):
                    self._cells[routine].append(cell)

    def line_starts(self) -> NDArray[np.intp]:
        """The first event of each line that the thread ran, and then the number of events."""
        return np.append(np.flatnonzero(self._events["kind"] == Happening.LINE), len(self._events))

    def origins(self, starts: NDArray[np.intp]) -> dict[Origin, NDArray[np.intp]]:
        """For each line, the positions in `starts` of the events that begin it."""
        sites = self._events["place"][starts]
        of_line: dict[Origin, list[int]] = defaultdict(list)
        for site in np.unique(sites).tolist():
            of_line[self._sites.origin(site)].append(site)
        return {origin: np.flatnonzero(np.isin(sites, own)) for origin, own in of_line.items()}

    def line(self, start: int, stop: int) -> Line:
        site, program = int(self._events["place"][start]), self._loaded.program
        origin = self._sites.origin(site)
        routine, *callers = (routine_at(program, pc) for pc in self._sites.pcs(site))
        return Line(
            origin,
            text_at(program.ptx, origin),
            plain_name(routine.function.name),
            sum(not caller.is_library for caller in callers),
            self._loaded.launch.module.python_origin(origin),
            *self._after(routine, start, stop),
        )

    def _after(self, routine: Routine, start: int, stop: int) -> tuple[dict[str, Shown], tuple[str, ...]]:
        """The variables of a routine after the events `start` to `stop`, and the names that those set."""
        entries = self._entries.get(routine.start, np.zeros(1, np.intp))
        entered = entries[max(int(np.searchsorted(entries, start, "right")) - 1, 0)]
        latest = (
            cell[position - 1] for cell in self._cells[routine] if (position := np.searchsorted(cell, stop))
        )
        values: dict[str, Shown] = {}
        changed = dict[str, None]()
        memory: dict[tuple[int, int], int | None] = {}
        indices = sorted({*(int(index) for index in latest if index >= entered), *range(start, stop)})
        labels = self._python.shown(indices, start)
        for index in indices:
            for name, value in self._effects(index, memory, labels.get(index)):
                values[name] = value
                changed.update({name: None} if index >= start else {})
        return values, tuple(changed)

    def _effects(
        self, index: int, memory: dict[tuple[int, int], int | None], label: str | None
    ) -> Iterator[tuple[str, Shown]]:
        """`label` is what to call the result, if it is an element of a Triton variable."""
        bits, place, region, kind, size, is_undefined = self._events[index].item()
        if label and (element := self._python.variable(index)):
            yield from self._in_register(replace(element, name=label), bits, size, is_undefined)
        elif kind == Happening.REGISTER:
            register = self._loaded.program.steps[place].results[region]
            for variable in self._names[routine_at(self._loaded.program, place)].get(register.name, ()):
                yield from self._in_register(variable, bits, size, is_undefined)
        elif kind == Happening.STORE and not self._loaded.is_compilers_own(self._loaded.areas[region]):
            for byte in range(size):
                memory[region, place + byte] = None if is_undefined else bits >> 8 * byte & 0xFF
            yield from self._in_memory(region, place, size, memory)

    def _in_register(
        self, variable: Name, bits: int, size: int, is_undefined: bool
    ) -> Iterator[tuple[str, Shown]]:
        for offset, length in _numbers(variable.type, 0, min(size, variable.type.size)):
            path, kind = member_at(variable.type, offset, length)
            form, _ = scalar_of_type(kind) or (Format.UNSIGNED, 0)
            yield (
                variable.name + path,
                UNDEFINED if is_undefined else self._shown(bits >> 8 * offset, length, form),
            )

    def _in_memory(
        self, region: int, place: int, size: int, memory: dict[tuple[int, int], int | None]
    ) -> Iterator[tuple[str, Shown]]:
        area = self._loaded.areas[region]
        if area.extent and area.extent.type:
            numbers = list(_numbers(area.extent.type, place, size))
        else:
            grain = min(size, (scalar_of_area(self._loaded, area) or (0, size))[1])
            numbers = [(offset, grain) for offset in range(place, place + size, grain)]
        for offset, length in numbers:
            name, form = named_number(self._loaded, area, offset, length)
            parts = [memory.get((region, offset + byte)) for byte in range(length)]
            bits = sum((part or 0) << 8 * byte for byte, part in enumerate(parts))
            yield name, UNDEFINED if None in parts else self._shown(bits, length, form or Format.UNSIGNED)

    def _shown(self, bits: int, size: int, form: Format) -> Shown:
        if form != Format.ADDRESS:
            return decoded(bits, size, form)
        area = next((a for a in self._loaded.areas if a.start >> WINDOW_SHIFT == bits >> WINDOW_SHIFT), None)
        return f"&{spot(self._loaded, area, bits - area.start).element}" if area else f"{bits:#x}"


def _numbers(kind: Type, start: int, size: int) -> Iterator[tuple[int, int]]:
    """The offset and size of each number of a variable that some bytes overlap."""
    position = start
    while position < start + size:
        scalar = scalar_of_type(member_at(kind, position, 1)[1])
        if scalar:
            position -= position % scalar[1]
            yield position, scalar[1]
        position += scalar[1] if scalar else 1
