"""Says where in the user's source a site of the machine is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Origin
from kbench.emulator.device.launch import LoadedLaunch
from kbench.emulator.lowering.lowered import LoweredKernel, routine_at
from kbench.emulator.lowering.steps import Step


def user_lines(program: LoweredKernel, pc: int) -> Iterator[Origin]:
    """The user's lines that an op is inlined within, innermost first."""
    location = program.steps[pc].instruction.location
    if location and not location.line and not location.inlined_at:
        # Line 0 marks code that the compiler added. It serves the statement that follows.
        routine = routine_at(program, pc)
        later = (
            program.steps[index].instruction.location
            for index in range(pc, routine.start + len(routine.steps))
        )
        location = next((found for found in later if found and found.line), None)
    while location:
        if location.line and location.file in program.ptx.user_files:
            yield program.ptx.origin(location.file, location.line)
        location = location.inlined_at


class Sites:
    def __init__(self, contexts: NDArray[Any], launches: list[LoadedLaunch]) -> None:
        self._contexts = contexts
        self._launches = launches
        self._roots = np.flatnonzero(contexts["depth"] == 0)

    @property
    def whole_frames(self) -> int:
        """How many functions have local variables that the emulator cannot tell apart."""
        return max((loaded.program.layout.whole_frames for loaded in self._launches), default=0)

    def launch(self, site: int) -> LoadedLaunch:
        return self._launches[int(np.searchsorted(self._roots, self._context(site), "right")) - 1]

    def pcs(self, site: int) -> list[int]:
        """The op's pc, then that of each call that led to it."""
        context = self._contexts[self._context(site)]
        pcs = [site - int(context["site_offset"])]
        while context["depth"]:
            pcs.append(int(context["call_pc"]))
            context = self._contexts[context["parent"]]
        return pcs

    def step(self, site: int) -> Step:
        return self.launch(site).program.steps[self.pcs(site)[0]]

    def frames(self, site: int) -> list[Origin]:
        """The user's own frames, innermost first. Code with no line information gives its line of PTX."""
        program = self.launch(site).program
        frames = [origin for pc in self.pcs(site) for origin in user_lines(program, pc)]
        lines = (program.steps[pc].instruction.ptx_line for pc in self.pcs(site))  # A subroutine has none.
        return list(dict.fromkeys(frames)) or [Origin(program.ptx.file, next(filter(None, lines), 0))]

    def origin(self, site: int) -> Origin:
        return self.frames(site)[0]

    def matching(self, other: "Sites", site: int) -> int:
        """The site here that is `site` in another emulation of the job, or 0 if no thread got to it here.

        Sites are numbered as their functions are first called, so the numbers depend on which blocks ran.
        """
        launch, (pc, *calls) = other.launch(site).number, other.pcs(site)
        roots = zip(self._roots, self._launches, strict=True)
        contexts, table = [int(root) for root, loaded in roots if loaded.number == launch], self._contexts
        for call in reversed(calls):
            is_callee = np.isin(table["parent"], contexts) & (table["call_pc"] == call) & (table["depth"] > 0)
            contexts = np.flatnonzero(is_callee).tolist()
        return int(table["site_offset"][contexts[0]]) + pc if contexts else 0

    def _context(self, site: int) -> int:
        return int(np.searchsorted(self._contexts["first_site"], site, "right")) - 1
