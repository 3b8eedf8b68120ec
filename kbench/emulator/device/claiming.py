"""Prepares global memory for a crew: see `checkers.claims`."""

import numpy as np
from numpy.typing import NDArray

from kbench.core.memory import PAGE, reserved
from kbench.emulator.checkers.ordering import TIME_SHIFT
from kbench.emulator.checkers.races import Use
from kbench.emulator.device.arenas import GlobalMemory
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.lowering.pointers import find_pointers
from kbench.emulator.state.code import Flag, Kind


def may_exchange(loaded: LoadedLaunch) -> bool:
    """Whether the code has a strong access that may go to global memory."""
    ops, addresses = loaded.program.ops, find_pointers(loaded.program).addresses
    strong = np.flatnonzero(
        (ops["kind"] == Kind.ATOMIC) | (ops["flags"] & (Flag.STRONG | Flag.VOLATILE) != 0)
    )
    targets = {target for pc in strong for target in addresses.get(loaded.program.steps[pc], ())}
    return bool(loaded.memory.reach.regions(loaded.number, targets))


def first_claims(loaded: LoadedLaunch, launched_at: int) -> NDArray[np.int64]:
    """`Crew.claims`, in which chunk 0 has all that the launch has touched so far."""
    size, claimed = 0, []
    for number, memory in enumerate(loaded.memory.globals):
        memory.arena.is_frozen, memory.arena.first_claim = number not in loaded.written, size
        if not memory.arena.is_frozen:
            size += memory.tables["writes"].size // 32
            claimed.append(memory)
    claims = reserved(size + 1, np.int64, loaded.blocks is None)
    for memory in claimed:
        arena = memory.arena
        pages = arena.lowest_page + np.flatnonzero(memory.pages[arena.lowest_page : arena.highest_page + 1])
        words = PAGE // memory.granule // 32
        bits = np.packbits(_is_stamped(memory, pages, launched_at), 1, "little").view(np.uint32)
        claims[arena.first_claim + words * pages[:, np.newaxis] + np.arange(words)] = bits
    return claims


def _is_stamped(memory: GlobalMemory, pages: NDArray[np.intp], since: int) -> NDArray[np.bool_]:
    """A row for each page."""

    def entries(table: str | int) -> NDArray[np.int64]:
        return memory.tables[table].reshape(memory.pages.size, -1)[pages]

    found = entries("writes") >= since << TIME_SHIFT
    for use in (Use.READ, Use.ATOMIC_WRITE, Use.ATOMIC_READ, Use.ENGINE_READ):
        if memory.arena.kinds_seen >> use & 1:
            found |= entries(use) >= (1 if use == Use.ENGINE_READ else since << TIME_SHIFT)
    return found
