"""The pieces from which the messages of findings are made."""

from typing import NamedTuple

from kbench.core.faults import Space
from kbench.core.findings import Dim3, Kind, Origin
from kbench.core.grids import coordinates
from kbench.core.module import Module
from kbench.replay.faults import Fault, Site


class Wording(NamedTuple):
    kind: Kind
    what: str
    cure: str = ""
    names_threads: bool = False
    origin: Origin | None = None
    """The line to blame, if it is not that of the fault itself."""


def triple(extents: Dim3) -> str:
    return "({},{},{})".format(*extents)


def line_name(fault: Fault, origin: Origin) -> str:
    return line_in(fault.loaded.launch.module, origin)


def line_in(module: Module, origin: Origin) -> str:
    return f"line {origin.line}" if origin.file == module.file else str(origin)


def site_name(fault: Fault, site: Site | None = None) -> str:
    innermost, *callers = (line_name(fault, frame) for frame in (site or fault.at).frames)
    return f"{innermost} (called from {callers[-1]})" if callers else innermost


def thread_name(fault: Fault, thread: int) -> str:
    return f"thread {triple(coordinates(thread, fault.loaded.launch.block))}"


def block_name(fault: Fault, block: int) -> str:
    return f"block {triple(coordinates(block, fault.loaded.launch.grid))}"


def members(noun: str, mask: int) -> str:
    """Such as "lanes 0-3, 8"."""
    runs: list[list[int]] = []
    for number in (number for number in range(32) if mask >> number & 1):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{noun}{'s' * (mask.bit_count() > 1)} {listed}"


def actor(fault: Fault, site: Site | None = None) -> str:
    """What makes an access: a line, or an asynchronous operation that the line began."""
    operation = (site or fault.at).operation
    return f"the {operation} on " * bool(operation) + site_name(fault, site)


def place_name(fault: Fault) -> str:
    is_foreign = fault.area and fault.area.space == Space.SHARED and fault.owner != fault.block
    return fault.spot.element + (f" of {block_name(fault, fault.owner)}" if is_foreign else "")


def barrier_name(fault: Fault) -> str:
    whose = f" of {block_name(fault, fault.barrier_owner)}" * (fault.barrier_owner != fault.block)
    return f"the mbarrier at {fault.barrier_spot.element}{whose}"


def phase_name(phase: int) -> str:
    return f"phase {phase} (parity {phase % 2})"


def verb(site: Site) -> str:
    if site.awaits == "mbarrier":
        return "uses"
    if site.frees:
        return "frees"
    return {"store": "writes", "atomic": "atomically updates"}.get(site.access or "", "reads")
