"""The machine's tables that grow as it runs."""

from typing import Any

import numpy as np

from kbench.core.memory import reserved
from kbench.emulator.device.arenas import dtype_of
from kbench.emulator.state.agents import Reader, Token
from kbench.emulator.state.records import Context, Dependency, FaultRecord, Knowledge, Turn
from kbench.emulator.state.structs import HEADROOM, Machine

_MANY_OPS = 30_000


class Table:
    """The machine pauses when fewer than HEADROOM of its entries are free."""

    def __init__(self, machine: Machine, pointer: str, prefix: str, entry: type) -> None:
        self._machine, self._pointer = machine, pointer
        self._count, self._capacity = f"{prefix}_count", f"{prefix}_capacity"
        self.entries = np.zeros(0, dtype_of(entry))

    @property
    def used(self) -> Any:
        return self.entries[: getattr(self._machine, self._count)]

    def is_full(self, machine: Machine) -> bool:
        """For a machine that shares it."""
        return bool(getattr(machine, self._count) + HEADROOM > getattr(machine, self._capacity))

    def make_room(self) -> None:
        if (needed := getattr(self._machine, self._count) + HEADROOM) >= len(self.entries):
            self.reserve(2 * needed)

    def reserve(self, capacity: int) -> None:
        """Only the entries that get used take memory."""
        if capacity > len(self.entries):
            used, self.entries = self.used, reserved(capacity, self.entries.dtype)
            self.entries[: len(used)] = used
            setattr(self._machine, self._pointer, self.entries.ctypes.data)
        setattr(self._machine, self._capacity, len(self.entries))

    def fill(self, entries: Any) -> None:
        """Replace all that it holds."""
        setattr(self._machine, self._count, 0)
        self.reserve(len(entries) + 2 * HEADROOM)
        self.entries[: len(entries)] = entries
        setattr(self._machine, self._count, len(entries))


class Tables:
    """Those of a job's first machine."""

    def __init__(self, machine: Machine, ops: int) -> None:
        self.contexts = Table(machine, "contexts", "context", Context)
        self.turns = Table(machine, "turns", "turn", Turn)
        self.dependencies = Table(machine, "dependencies", "dependency", Dependency)
        self.knowledge = Table(machine, "knowledge", "knowledge", Knowledge)
        self.tokens = Table(machine, "tokens", "token", Token)
        self.readers = Table(machine, "readers", "reader", Reader)
        # Each load of undefined bits takes a slot, and a debug build of templates copies padding everywhere.
        machine.fault_slots = 1 << (12 if ops < _MANY_OPS else 17)
        self.faults = np.zeros(machine.fault_slots, dtype_of(FaultRecord))
        """This one does not grow."""
        machine.faults = self.faults.ctypes.data  # type: ignore[assignment]

    def make_room(self) -> None:
        for table in (
            self.contexts,
            self.turns,
            self.dependencies,
            self.knowledge,
            self.tokens,
            self.readers,
        ):
            table.make_room()
