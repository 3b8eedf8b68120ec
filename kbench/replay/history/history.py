"""A recorded history, with the source line, name and value of each node on request."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.faults import Space
from kbench.core.findings import Dim3, Origin
from kbench.core.grids import coordinates
from kbench.core.portions import Portion
from kbench.emulator.device.launch import Area, LoadedLaunch
from kbench.emulator.device.sites import Sites
from kbench.emulator.isa.subroutines import FILL
from kbench.emulator.lowering.lowered import routine_at
from kbench.emulator.state.code import REGIONS_PER_SPACE, SPACE_SHIFT, WINDOW_SHIFT
from kbench.replay.history.graph import Graph, find_passes, follow_links, spread_marks
from kbench.replay.history.nodes import Role, Trait
from kbench.replay.history.operations import Operation, instruction, library_function
from kbench.replay.history.recipes import recipes_for
from kbench.replay.history.rounding.estimating import find_makers
from kbench.replay.numbers import (
    FIRST_FLOAT,
    Format,
    Number,
    decoded,
    decoded_floats,
    named_number,
    scalar_of_type,
)
from kbench.replay.observers import compiled
from kbench.replay.variables import is_in_library, text_at

IN_MEMORY = (Role.INPUT, Role.STRAY, Role.LOADED, Role.STORED, Role.UNSET, Role.CONDENSED)
CALCULATED = (Role.COMPUTED, Role.UPDATED)
PART_OF = "part of "
"""Goes before the name of a variable that holds several narrow floats."""


@dataclass(frozen=True, slots=True)
class Place:
    """What is known about a site."""

    loaded: LoadedLaunch
    launch: int
    origin: Origin
    frames: tuple[Origin, ...]
    text: str
    pcs: tuple[int, ...]
    is_in_library: bool
    operation: Operation

    @property
    def number(self) -> int | None:
        """What users call its launch. None in a library's copy."""
        return None if self.loaded.launch.operation else self.loaded.memory.job.number_of(self.launch)

    @property
    def python_origin(self) -> Origin | None:
        return self.loaded.launch.module.python_origin(self.origin)

    @property
    def manages_threads(self) -> bool:
        return self.loaded.launch.module.dialect.manages_threads

    @property
    def fills(self) -> bool:
        """Whether it is where a tensor copy makes up the elements that lie outside its tensor."""
        return self.loaded.program.steps[self.pcs[0]].instruction.opcode.startswith(FILL)

    @property
    def has_no_caller(self) -> bool:
        """Library code of which the debug information does not say what it was inlined into."""
        return self.is_in_library and self.origin.file not in self.loaded.program.ptx.user_files.values()


def place_at(sites: Sites, site: int) -> Place:
    loaded, origin, pcs = sites.launch(site), sites.origin(site), sites.pcs(site)
    program = loaded.program
    routine, step = routine_at(program, pcs[0]), program.steps[pcs[0]]
    return Place(
        loaded,
        loaded.number,
        origin,
        tuple(sites.frames(site)),
        text_at(program.ptx, origin),
        tuple(pcs),
        is_in_library(program, routine, pcs[0]),
        library_function(routine) or instruction(step.name or step.instruction.opcode),
    )


class History:
    """Nodes are numbered from 1, oldest first. `roots` are the stores that made up the element."""

    def __init__(
        self,
        sites: Sites,
        nodes: NDArray[Any],
        operands: NDArray[Any],
        roots: tuple[int, ...],
        *,
        moments: NDArray[Any],
        meanings: NDArray[Any],
        settled_estimates: NDArray[Any],
        ingredients: tuple[Portion, ...],
        steering: tuple[Portion, ...],
    ) -> None:
        self.sites, self.nodes, self.operands, self.roots = sites, nodes, operands, roots
        self.moments, self._meanings, self.settled_estimates = moments, meanings, settled_estimates
        self.settled = len(settled_estimates)
        """The nodes below this are all that is left of the condensed steps. It is 0 if there are none."""
        self.ingredients, self.steering = ingredients, steering
        """The input elements that the value is made of, and those that only steered."""
        self.roles, self.formats, self.sizes = nodes["role"], nodes["format"], nodes["size"]
        self._firsts, self._counts = nodes["first_operand"], nodes["operand_count"]
        self._sites, self._threads, self._blocks = nodes["site"], nodes["thread"], nodes["block"]
        self.givers: NDArray[Any] = operands["reference"] >> 3
        """The node behind each operand."""
        self._places: dict[int, Place] = {}

    def span(self, node: int) -> range:
        """The indices of a node's operands. If one is an address, it comes last."""
        first = self._firsts.item(node)
        return range(first, first + self._counts.item(node))

    def inputs(self, node: int) -> list[int]:
        span = self.span(node)
        return [giver for giver in self.givers[span.start : span.stop].tolist() if giver]

    def place(self, node: int) -> Place:
        return self.place_of(self._sites.item(node))

    def place_of(self, site: int) -> Place:
        if site not in self._places:
            self._places[site] = place_at(self.sites, site)
        return self._places[site]

    def author(self, node: int) -> tuple[int, int]:
        return self._blocks.item(node), self._threads.item(node)

    def coordinates(self, node: int) -> tuple[Dim3, Dim3]:
        launch = self.place(node).loaded.launch
        block, thread = self.author(node)
        return coordinates(block, launch.grid), coordinates(thread, launch.block)

    def is_constant(self, node: int) -> bool:
        return not self.nodes["traits"].item(node) & Trait.VARIES

    def area(self, node: int) -> Area | None:
        address = int(self.nodes["address"][node])
        key = address >> SPACE_SHIFT, address >> WINDOW_SHIFT & REGIONS_PER_SPACE - 1
        areas = self.place(node).loaded.areas if self.roles.item(node) in IN_MEMORY else ()
        return next((area for area in areas if (area.space, area.number) == key), None)

    def described(self, node: int) -> tuple[str, Number]:
        """The variable or element that a node is, or "", and its value."""
        name, form = self.declared(node)
        return name, decoded(self.nodes["bits"].item(node), self.sizes.item(node), form)

    def declared(self, node: int) -> tuple[str, int]:
        """A node's name, and its format as the source declares it, as PTX moves integers unsigned."""
        record, loaded = self.nodes[node], self.place(node).loaded
        name, declared, size = "", None, int(record["size"])
        form = self.formats.item(node)
        if (area := self.area(node)) and not loaded.is_compilers_own(area):
            offset = int(record["address"]) - area.start
            name, declared = named_number(loaded, area, offset, size, self.place(node).pcs)
        elif variable := recipes_for(loaded.program).names[record["name"]]:
            scalar = scalar_of_type(variable.type)
            name, declared = variable.name, scalar[0] if scalar and scalar[1] == size else None
            if scalar and scalar[1] > size and form >= FIRST_FLOAT:
                name = PART_OF + name
        if form < FIRST_FLOAT and declared is not None:
            form = declared
        elif form == Format.UNSIGNED:
            form = self.used_as.item(self.sources[node]) if self.sizes[self.sources[node]] == size else form
        return name, form

    @cached_property
    def used_as(self) -> NDArray[np.uint8]:
        """For each maker, the format that its users read. Optimised code moves floats as plain bits."""
        forms, makers = self.operands["format"], self.sources[self.givers]
        chosen = (forms >= FIRST_FLOAT) & (self.formats[makers] == Format.UNSIGNED) & self.is_whole
        found = np.zeros(len(self.nodes), np.uint8)
        found[makers[chosen]] = forms[chosen]
        return found

    def operand_value(self, operand: int) -> Number:
        bits, _, size, form = self.operands[operand].item()
        return decoded(bits, size, form)

    @cached_property
    def floats(self) -> NDArray[np.float64]:
        return decoded_floats(self.nodes)

    @cached_property
    def operand_floats(self) -> NDArray[np.float64]:
        return decoded_floats(self.operands)

    @cached_property
    def is_whole(self) -> NDArray[np.bool_]:
        """For each operand, whether it is all of one node."""
        return np.asarray(
            (self.operands["reference"] & 7 == 0) & (self.operands["size"] == self.sizes[self.givers])
        )

    @cached_property
    def sources(self) -> NDArray[Any]:
        """For each node, the one that first made its value: itself, unless it only passes one on."""
        sources = np.zeros(len(self.nodes), np.uint32)
        self.call(find_makers, makers=sources)
        return sources

    def passes(self, last: int, in_any_thread: bool) -> NDArray[np.uint32]:
        """The passes of a loop that carried a value to `last`, latest first."""
        found, reached = np.empty((2, last + 1), np.uint32)
        return found[
            : self.call(find_passes, last, in_any_thread, found.ctypes.data, renumbered=reached)
        ].copy()

    @cached_property
    def is_ingredient(self) -> NDArray[np.bool_]:
        """For each node, whether the element's value is made of it. The others only steered."""
        return self._ingredients_of(self.roots)

    def _ingredients_of(self, nodes: Sequence[int]) -> NDArray[np.bool_]:
        return self.reached(nodes, self.operands["format"] != Format.ADDRESS)

    def reached(self, nodes: Sequence[int], is_followed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """All that some nodes lead to, through the operands in `is_followed`."""
        marks = np.zeros(len(self.nodes), np.uint32)
        marks[list(nodes)] = 1
        self.call(spread_marks, is_followed.ctypes.data, renumbered=marks)
        return marks.astype(bool)

    def having(self, operands: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each node, whether any of its operands is among `operands`."""
        found = np.zeros(len(self.nodes), bool)
        found[self.takers[operands]] = True
        return found

    @cached_property
    def is_maker(self) -> NDArray[np.bool_]:
        return np.asarray(self.sources == np.arange(len(self.nodes), dtype=np.uint32))

    @cached_property
    def is_passed_on(self) -> NDArray[np.bool_]:
        """For each operand, whether its node only passes it on."""
        return np.asarray(~self.is_maker[self.takers] & (self.operands["format"] != Format.ADDRESS))

    def call(self, function: Callable[..., Any], *arguments: int, **tables: NDArray[Any]) -> int:
        """Call a native function on a `Graph` of this history, which also has `tables` as its fields."""
        tables |= {"nodes": self.nodes, "operands": self.operands, "meanings": self._meanings}
        addresses = {name: table.ctypes.data for name, table in tables.items()}
        graph = Graph(node_count=len(self.nodes), settled=self.settled, **addresses)
        return compiled(function)(ctypes.addressof(graph), *arguments)

    @cached_property
    def takers(self) -> NDArray[np.uint32]:
        """The node that each operand belongs to."""
        return np.repeat(np.arange(len(self.nodes), dtype=np.uint32), self._counts)

    def maker(self, operand: int) -> int:
        """The node that first made an operand's value, or 0 for a literal."""
        return int(self.sources[self.givers[operand]])

    def _users_among(self, chosen: NDArray[np.bool_]) -> NDArray[np.uint32]:
        """For each node, the latest of those chosen that has it as an operand."""
        users = np.zeros(len(self.nodes), np.uint32)
        np.maximum.at(users, self.givers, self.takers * chosen[self.takers])
        return users

    @cached_property
    def _latest_users(self) -> NDArray[np.uint32]:
        """For each node, the next on a way to a root. Values come before addresses and decisions."""
        users = np.zeros(len(self.nodes), np.uint32)
        np.maximum.at(users, self.nodes["decision"] >> 3, np.arange(len(users), dtype=np.uint32))
        for better in map(self._users_among, (np.ones(len(users), bool), self.is_ingredient)):
            users = np.where(better, better, users)
        # What is left of the condensed steps hangs from the latest value that they made.
        results = np.flatnonzero((self.roles == Role.CONDENSED) & self.is_ingredient)
        users[np.flatnonzero(users[1 : self.settled] == 0) + 1] = (
            results[-1] if len(results) else self.roots[-1]
        )
        users[list(self.roots)] = 0
        return users

    def births_behind(self, nodes: NDArray[np.bool_]) -> list[int]:
        """The condensed steps that first made the NaNs and Infs among some nodes."""
        estimates = self.settled_estimates[nodes[: self.settled]]
        return [node for node in {*estimates["born"].tolist(), *estimates["turned"].tolist()} if node]

    def is_shared(self, node: int) -> bool:
        return bool(self.nodes["address"].item(node) >> SPACE_SHIFT == Space.SHARED)

    def name_given(self, node: int) -> str:
        """The name of the first variable or element that a node's value is put in."""
        maker = self.sources[node]
        while node and self.sources[node] == maker:
            if name := self.described(node)[0]:
                return name
            node = self._latest_users.item(node)
        return ""

    def chain(self, start: int, links: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """`start`, `links[start]` and so on, until a link is 0."""
        found = np.empty(len(self.nodes), np.uint32)
        return found[: self.call(follow_links, start, links.ctypes.data, found.ctypes.data)].copy()

    def path_through(self, trail: Sequence[int]) -> list[int]:
        """A path from a root through the nodes of `trail`, each of which is made from the next."""
        path: list[int] = []
        for node in trail:
            users = self._users_among(self._ingredients_of(path[-1:])) if path else self._latest_users
            upwards = self.chain(node, users).tolist()
            path[-1:] = upwards[::-1] if not path or upwards[-1] == path[-1] else path[-1:]
        return path
