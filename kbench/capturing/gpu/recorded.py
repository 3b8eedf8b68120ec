"""Finds the memory that a launch on the GPU can reach, and holds the copies of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from kbench.capturing.binding import Bound, bind_call
from kbench.capturing.calls import Call
from kbench.capturing.gpu import driver
from kbench.capturing.gpu.bounds import Pool, unseen_allocations, with_end_pointers
from kbench.capturing.gpu.tensor_maps import with_our_maps
from kbench.capturing.host_lines import host_line
from kbench.capturing.memory import AddressSpace, Allocation
from kbench.capturing.options import Options
from kbench.core.errors import Error
from kbench.core.findings import Dim3
from kbench.core.job import ALLOCATION_ALIGNMENT
from kbench.core.memory import Buffer, Bytes
from kbench.core.ptx import Ptx
from kbench.ptx.parser import parse
from kbench.replay.effects import follows_stored_pointers


class TooLarge(Error):
    """What the launch can reach exceeds the limit on memory."""


@dataclass(slots=True)
class RealLaunch:
    """What can be said of a launch at no cost."""

    name: str
    function: int
    """The driver's handle of the kernel."""
    grid: Dim3
    stream: int
    describe: Callable[[], Call]
    """It is called only if the launch is to be recorded."""
    has_variables: bool = False
    """The program may set variables in the module of `function`, which is then a CUfunction."""


@dataclass(eq=False)
class Recorded:
    bound: Bound
    """Its buffers describe the allocations, but do not hold their bytes."""
    gpu: tuple[int, str]
    """The number and the name of the one that ran it."""
    is_repeat: bool
    before: list[Bytes] = field(default_factory=list)
    """A copy of each buffer."""
    after: dict[int, Bytes] = field(default_factory=dict)
    """A copy of each buffer that the launch may write, by its number."""

    @property
    def written(self) -> set[int]:
        return {view.buffer for view in self.bound.job.outputs}


def bind_on_gpu(
    launch: RealLaunch, number: int, memory: AddressSpace, options: Options, pools: Sequence[Pool]
) -> Bound:
    """It waits for the stream only to read the module's variables, or arrays that may hold pointers."""
    call = launch.describe()
    parameters = tuple(
        with_our_maps(np.frombuffer(each, np.uint8)).tobytes() if isinstance(each, bytes) else each
        for each in call.parameters
    )
    call, module = replace(call, parameters=parameters, origin=call.origin or host_line()), call.module
    assert module.ptx is not None
    variables = dict(_variables(module.ptx, launch.function, memory)) if launch.has_variables else {}
    is_searched, room = _follows_pointers(module.ptx, module.signatures[module.name].entry), options.memory

    def snapshot(allocation: Allocation) -> Buffer:
        nonlocal room
        if (room := room - allocation.size) < 0:
            raise TooLarge
        contents: Bytes = np.broadcast_to(np.uint8(0), allocation.size)
        if (is_searched or allocation in variables.values()) and not allocation.freed_at:
            contents = driver.download(allocation.address, allocation.size, call.stream)
            contents = with_our_maps(contents, allocation.address)
        return Buffer(
            allocation.size,
            contents,
            allocation.address % ALLOCATION_ALIGNMENT,
            made_by=allocation.made_by,
            freed_at=allocation.freed_at,
            allows_any_offset=True,
        )

    with unseen_allocations(call, memory, pools):
        return with_end_pointers(bind_call(call, number, memory, variables, options.budget, snapshot))


_follows_pointers = lru_cache(maxsize=1024)(follows_stored_pointers)


def _variables(ptx: Ptx, function: int, memory: AddressSpace) -> Iterator[tuple[str, Allocation]]:
    for name, size in _own_variables(ptx).items():
        if (found := driver.variable_range(function, name)) and len(found) == size:
            known = memory.find(found.start)
            if not known or (known.address, known.size) != (found.start, size):
                known = memory.adopt(found.start, size, f"the variable {name}", None, None)
            yield name, known


@lru_cache(maxsize=1024)
def _own_variables(ptx: Ptx) -> dict[str, int]:
    """The sizes of the program's variables. The compiler's strings and tables differ from build to build."""
    return {
        name: each.size
        for name, each in parse(ptx).variables.items()
        if each.space in ("global", "const")
        and not (each.extern or each.pointers or name.startswith(("$", "__")))
    }
