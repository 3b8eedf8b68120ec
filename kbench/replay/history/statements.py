"""Folds the nodes of a history into the user's statements, and the passes of a loop into one."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from kbench.core.faults import Space
from kbench.emulator.lowering.lowered import LoweredKernel, routine_at
from kbench.emulator.lowering.steps import ENDS_A_BLOCK
from kbench.emulator.state.code import SPACE_SHIFT, Kind, lengthened
from kbench.replay.history.history import PART_OF, History
from kbench.replay.history.nodes import Role
from kbench.replay.numbers import FIRST_FLOAT, Format
from kbench.replay.variables import mentions

LEAST_PASSES = 3
_LONGEST_STATEMENT = 256
"""How many nodes of the suspicious path one statement is taken to have at most."""
_ALWAYS_SHOWN = (Role.INPUT, Role.UNSET, Role.STRAY, Role.CONDENSED)


class Statements:
    """A statement is known by its head: the node that holds its result. `path` leads to the likely cause."""

    def __init__(self, history: History, path: Sequence[int]) -> None:
        self.history = history
        self.path = path
        self.on_path = set(path)
        self._next_on_path = dict(pairwise(path))

    def _is_head(self, node: int) -> bool:
        h = self.history
        role = h.roles.item(node)
        if role == Role.STORED:
            return not (h.is_shared(node) and (h.place(node).is_in_library or h.place(node).manages_threads))
        if h.nodes["name"].item(node):
            variable = h.described(node)[0].removeprefix(PART_OF)
            return role != Role.ASSIGNED or mentions(h.place(node).text, variable)
        return role in _ALWAYS_SHOWN or (role == Role.CONSTANT and h.place(node).fills)

    def _begins_another(self, node: int, head: int) -> bool:
        h = self.history
        place = h.place(node)
        if self._is_head(node):
            return True
        if (
            h.roles.item(node) in (Role.MIXED, Role.PARAMETER)
            or self._is_silent_copy(node)
            or self._is_pointer(node)
        ):
            return False
        if place.has_no_caller:
            return False
        return place.frames != h.place(head).frames or not (
            place.is_in_library or place.manages_threads or h.author(node) == h.author(head)
        )

    def _is_pointer(self, node: int) -> bool:
        h = self.history
        bits = h.nodes["bits"].item(node)
        if h.formats.item(node) >= FIRST_FLOAT:
            return False
        if 0 <= bits < 1 << 32:
            # An address in shared memory has 32 bits until it is made generic.
            address, areas = lengthened(bits), h.place(node).loaded.areas
            return any(area.size and area.start <= address <= area.start + area.size for area in areas)
        return bool(Space.NULL < bits >> SPACE_SHIFT <= Space.LOCAL)

    def _is_silent_copy(self, node: int) -> bool:
        h = self.history
        return h.roles.item(node) in (Role.ASSIGNED, Role.LOADED, Role.SHUFFLED) and bool(h.inputs(node))

    def ingredients(self, head: int) -> list[int]:
        """The heads of the statements that this one read from, the suspicious one first."""
        h = self.history
        if h.roles.item(head) == Role.CONDENSED:
            return [self._next_on_path[head]] if head in self._next_on_path else []
        found, seen, sites, pending = [], {head}, set[Hashable](), [head]
        while pending:
            node = pending.pop()
            if node != head:
                # Without names, a new pass of a loop shows only in that the same instruction comes again.
                key = h.nodes["site"].item(node), h.author(node), h.roles.item(node)
                repeats = (
                    key in sites and h.roles.item(node) == Role.COMPUTED and not h.place(node).is_in_library
                )
                if repeats or self._begins_another(node, head):
                    found.append(node)
                    continue
            sites.add((h.nodes["site"].item(node), h.author(node), h.roles.item(node)))
            decision = h.nodes["decision"].item(node) >> 3
            if decision and decision not in seen and self._is_condition_of(decision, node, head):
                seen.add(decision)
                found.append(decision)
            fresh = [giver for giver in dict.fromkeys(h.inputs(node)) if giver not in seen]
            seen.update(fresh)
            pending += reversed(fresh)
        return sorted(
            found, key=lambda node: (node not in self.on_path, h.formats.item(node) == Format.TRUTH)
        )

    def _is_condition_of(self, decision: int, node: int, head: int) -> bool:
        if self._next_on_path.get(node) == decision:
            return True
        condition, place = self.history.place(decision), self.history.place(node)
        if node != head or self.history.roles.item(node) == Role.INPUT:
            return False
        if condition.frames == place.frames:
            return not condition.is_in_library and self.history.formats.item(node) != Format.TRUTH
        levels = zip(reversed(condition.pcs), reversed(place.pcs), strict=False)
        compared, pc = next(((one, other) for one, other in levels if one != other), (0, 0))
        return pc in _governed(place.loaded.program, compared)

    @cached_property
    def _site_counts(self) -> Sequence[int]:
        return list(np.bincount(self.history.nodes["site"]))

    def passes(self, head: int, since: int) -> list[int]:
        """The passes of a loop that led to a statement after the node `since`, earliest first."""
        h = self.history
        if self._site_counts[h.nodes["site"][head]] < LEAST_PASSES or not h.inputs(head):
            return [head]
        passes = h.passes(head, self._is_atomic(head))
        return list((passes[passes > since] if head > since else passes)[::-1].tolist())

    def _is_atomic(self, node: int) -> bool:
        place = self.history.place(node)
        return place.loaded.program.steps[place.pcs[0]].kind == Kind.ATOMIC

    def condensed_passes(self, first: int) -> int:
        """How many passes of a statement came before the `first` that has its steps, and were condensed."""
        h = self.history
        if not h.settled or h.roles.item(first) in _ALWAYS_SHOWN:
            return 0
        earlier = np.flatnonzero(h.nodes["site"][h.settled : first] == h.nodes["site"][first]) + h.settled
        if not self._is_atomic(first):
            earlier = earlier[(h.nodes[["block", "thread"]][earlier] == h.nodes[["block", "thread"]][first])]
        return 0 if len(earlier) else int(h.nodes["ordinal"][first]) - 1

    def identity(self, head: int) -> Hashable:
        """A key that is equal whenever one statement sets one variable or array in one launch."""
        h = self.history
        role = h.roles.item(head)
        stem = h.described(head)[0].partition("[")[0].partition(".")[0]
        return (
            h.place(head).launch,
            h.place(head).frames,
            stem,
            role in _ALWAYS_SHOWN and role,
            h.formats.item(head) == Format.TRUTH,
        )

    def heads_on_path(self) -> list[int]:
        """Each statement of the suspicious path, the first time that it comes."""
        h, heads, head, seen = self.history, dict[Hashable, int](), 0, set[Hashable]()
        for node in self._new_on_path():
            if not head or self._begins_another(node, head):
                head = node
                if (key := (h.nodes["site"].item(node), h.roles.item(node))) not in seen:
                    seen.add(key)
                    heads.setdefault(self.identity(node), node)
        return list(heads.values())

    def _new_on_path(self) -> list[int]:
        """The path without most passes of its loops: each site's first node, and a few before that."""
        path = np.array(self.path, np.intp)
        nodes = self.history.nodes
        _, firsts = np.unique(nodes["site"][path] << 8 | nodes["role"][path], return_index=True)
        return list(path[np.unique(np.maximum(firsts[:, None] - np.arange(_LONGEST_STATEMENT), 0))].tolist())

    def one_for_each_line(self) -> Iterator[int]:
        """The latest node of each site, latest first."""
        h = self.history
        latest = np.zeros(h.nodes["site"].max() + 1, np.int64)
        np.maximum.at(latest, h.nodes["site"], np.arange(len(h.nodes)))
        for node in np.unique(latest)[:0:-1].tolist():
            makes_a_value = h.roles.item(node) in (Role.COMPUTED, Role.CONSTANT)
            if self._is_head(node) or (makes_a_value and not h.place(node).has_no_caller):
                yield node


@lru_cache(maxsize=256)
def _governed(program: LoweredKernel, comparison: int) -> frozenset[int]:
    """The ops that a comparison governs: those on only one side of the branch that follows it."""
    routine = routine_at(program, comparison)
    steps, labels = routine.steps, routine.label_indices()
    branch = next(
        index for index in range(comparison - routine.start, len(steps)) if steps[index].kind in ENDS_A_BLOCK
    )
    if steps[branch].kind != Kind.BRANCH or not steps[branch].guard:
        return frozenset()

    def reachable(start: int) -> set[int]:
        seen, pending = {branch}, [start]
        while pending:
            if (index := pending.pop()) not in seen:
                seen.add(index)
                step = steps[index]
                pending += [labels[step.label]] if step.kind == Kind.BRANCH else []
                pending += [index + 1] if step.guard or step.kind not in ENDS_A_BLOCK else []
        return seen

    return frozenset(
        routine.start + index for index in reachable(branch + 1) ^ reachable(labels[steps[branch].label])
    )
