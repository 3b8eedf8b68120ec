"""Drives one machine through one launch, a slice of work at a time."""

import ctypes
from collections.abc import Callable

import numpy as np

from kbench.core.memory import reserved
from kbench.emulator.device.arenas import Keeper, aligned_zeros, apart
from kbench.emulator.device.endless import LoopWatcher
from kbench.emulator.device.launch import SLOT_BYTES, LoadedLaunch
from kbench.emulator.device.printing import Printer
from kbench.emulator.device.residents import Residents
from kbench.emulator.device.sites import Sites
from kbench.emulator.machine.scheduler import run_slice
from kbench.emulator.native.functions import entry_point
from kbench.emulator.state.memory import Access
from kbench.emulator.state.structs import COVER_SLOTS, KNOWLEDGE, Machine, Status


class Driver:
    def __init__(
        self,
        machine: Machine,
        loaded: LoadedLaunch,
        printer: Printer,
        sites: Callable[[Machine], Sites],
        like: "Driver | None" = None,
    ) -> None:
        """It gives the machine all that it needs for itself alone. `like` is the first of a crew."""
        self.machine, self.loaded, self.printer, self.sites = machine, loaded, printer, sites
        self.residents: Residents = Residents(loaded, machine, like.residents if like else None)
        self.watcher = LoopWatcher(loaded)
        self.instructions = 0
        """How many warp instructions have run."""
        self.heat = aligned_zeros(8 * len(loaded.program.steps)).view(np.int64)
        self._keeper = keeper = Keeper()
        machine.heat = keeper.pin(self.heat)
        machine.access = keeper.pin(apart(Access()))
        machine.covers = keeper.zeros(COVER_SLOTS)
        machine.queue = keeper.pin(reserved(KNOWLEDGE, np.uint32))
        machine.scratch_registers = keeper.pin(aligned_zeros(2 * SLOT_BYTES * len(machine.scratch_operands)))  # type: ignore[arg-type]
        machine.search_root = machine.watched_warp = machine.unserved_lanes = 0
        machine.idle_work = machine.polls = machine.paused_path = 0

    def run_slice(self, fuel: int) -> Status:
        machine = self.machine
        machine.fuel, machine.unspent = fuel, 0
        status = Status(entry_point(run_slice)(ctypes.addressof(machine)))
        self.instructions += fuel - machine.fuel - machine.unspent
        return status

    def serve(self, status: Status) -> bool:
        """Do what the machine has stopped for, if that concerns no other machine. Tell whether it was so."""
        machine = self.machine
        if status == Status.PRINT:
            self.printer.print(self.loaded, machine, self.sites(machine).step(machine.status_site).sources)
        elif status == Status.AT_BACK_EDGE:
            self.watcher.at_back_edge(machine, self.sites(machine))
        elif status == Status.NEEDS_FINER and not (area := self.loaded.areas[machine.status_region]).memory:
            self.residents.shared_of(area.rank).refine(machine.status_width)
        else:
            return False
        return True
