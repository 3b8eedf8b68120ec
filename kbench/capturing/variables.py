"""The memory of one module's `__device__` and `__constant__` variables."""

from kbench.capturing.memory import AddressSpace, Allocation
from kbench.core import heap
from kbench.core.ptx import Ptx
from kbench.replay.effects import first_contents


class Variables:
    """Each goes by its name in the PTX."""

    def __init__(self, memory: AddressSpace) -> None:
        self._memory = memory
        self.in_use: dict[str, Allocation] = {}
        """Those that the host or a launch may have changed. Only these are copied into a job."""
        self._places: dict[str, Allocation] = {}

    def place_of(self, name: str, size: int) -> Allocation:
        """What streams know a variable by, even before anything has changed it."""
        if name not in self._places:
            # The heap moves as it grows, so an empty allocation stands for it.
            size = 0 if name == heap.NAME else size
            self._places[name] = self._memory.allocate(size, f"the variable {name}", None)
        return self._places[name]

    def use(self, ptx: Ptx, name: str) -> Allocation:
        if name not in self.in_use:
            contents = first_contents(ptx, name)
            self.in_use[name] = self.place_of(name, contents.size)
            self.in_use[name].data[:] = contents
        return self.in_use[name]

    def renew_heap(self, size: int) -> Allocation:
        """The heap is kept packed, so its size changes."""
        if heap.NAME in self.in_use:
            self._memory.forget(self.in_use[heap.NAME])
        self.in_use[heap.NAME] = self._memory.allocate(size, heap.NAME, None)
        return self.in_use[heap.NAME]
