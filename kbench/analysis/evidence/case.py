"""A wrong element with its history: what it read, and what it would be if some values were others."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.analysis.elements import Element
from kbench.core.faults import Space
from kbench.core.findings import Origin
from kbench.core.job import View
from kbench.core.run import Run
from kbench.replay.footprints import Footprints
from kbench.replay.history.history import IN_MEMORY, History
from kbench.replay.history.influence import Influence
from kbench.replay.history.inputs import elements_at
from kbench.replay.history.logs.addressing import Term, terms_of
from kbench.replay.history.logs.log import Logs
from kbench.replay.history.nodes import Role
from kbench.replay.history.rounding.recomputing import Recomputation
from kbench.replay.numbers import FLOATS, Format, decoded
from kbench.replay.survey import Survey

_SHARE_OF_ERROR_LEFT = 0.02


@dataclass(frozen=True, slots=True, eq=False)
class Reads:
    """For each time that a history read an element of one input, the node and the element's flat index."""

    nodes: NDArray[np.intp]
    elements: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Case:
    run: Run
    survey: Survey
    output: int
    index: tuple[int, ...]
    element: Element
    history: History

    @property
    def value(self) -> Any:
        return self.element.replayed.output.item()

    @property
    def expected(self) -> Any:
        assert self.element.seen.expected is not None
        return self.element.seen.expected.item()

    def origin(self, node: int) -> Origin:
        return self.history.place(node).origin

    def by_site(self, nodes: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
        """The nodes of each instruction together, the oldest first."""
        sites = self.history.nodes["site"][nodes]
        return (nodes[sites == site] for site in dict.fromkeys(sites.tolist()))

    def reads(self, view: View) -> Reads:
        h, nodes, offsets = self.history, [np.zeros(0, np.intp)], [np.zeros(0, np.int64)]
        inputs = np.flatnonzero(h.roles == Role.INPUT)
        for alike in self.by_site(inputs):
            loaded = h.place(int(alike[0])).loaded
            for area in loaded.areas:
                if area.space == Space.GLOBAL and not area.extent and loaded.buffer_of(area) == view.buffer:
                    starts = h.nodes["address"][alike] - area.start
                    # One load may bring several elements.
                    for byte in range(0, int(h.sizes[alike].max()), view.dtype.itemsize):
                        is_inside = (starts >= 0) & (starts < area.size) & (byte < h.sizes[alike])
                        nodes.append(alike[is_inside])
                        offsets.append(starts[is_inside] + byte)
        is_element, starts, indices = elements_at(view, np.concatenate(offsets))
        elements = np.ravel_multi_index(indices, view.shape) if indices else np.zeros_like(starts)
        return Reads(np.concatenate(nodes)[is_element], elements)

    @cached_property
    def influence(self) -> Influence:
        return Influence(self.history)

    @cached_property
    def logs(self) -> Logs:
        return Logs(self.survey)

    def address_terms(self, node: int) -> list[Term]:
        """Of a load or a store. A library's copy has none that the user wrote."""
        if self.history.place(node).number is None or self.history.roles.item(node) not in (
            *IN_MEMORY,
            Role.UPDATED,
        ):
            return []
        log, entry = self.logs.entry_of(self.history, node)
        return terms_of(log.reads(entry)[0]) if entry else []

    @cached_property
    def terms_of_output(self) -> dict[object, Term]:
        return {term.identity: term for term in self.address_terms(self.history.roots[0])}

    def way_from(self, node: int) -> list[int]:
        """The first node of each instruction on a way from a node to the element."""
        path = np.array(self.history.path_through([node])[::-1], np.intp)
        return [int(nodes[0]) for nodes in self.by_site(path)]

    def has_read(self, view: View, node: int, elements: NDArray[np.bool_]) -> bool:
        """Whether the block of a node read most of some elements, for whatever purpose."""
        launch, (block, _) = self.history.place(node).launch, self.history.author(node)
        footprints = Footprints(block, range(self.survey.job.launches[launch].thread_count))
        self.survey.replay(self.survey.blocks_before(launch, block), footprints, None)
        return bool(2 * elements.flat[footprints.elements(view, False)].sum() > elements.sum())

    def supposing(self, nodes: NDArray[np.intp], values: Any) -> float:
        """The element without rounding, if some floats had been made with other values. Branches stay."""
        h = copy.copy(self.history)
        h.nodes = h.nodes.copy()
        values = np.broadcast_to(values, nodes.shape)
        h.nodes["format"][nodes] = formats = self.formats[nodes]
        with np.errstate(all="ignore"):
            for form, dtype in FLOATS.items():
                chosen = formats == form
                h.nodes["bits"][nodes[chosen]] = values[chosen].astype(dtype).view(f"u{dtype.itemsize}")
        h.nodes["role"][nodes] = Role.CONSTANT
        return float(Recomputation(h, lambda share: None).estimates["exact"][h.sources[h.roots[0]]])

    def float_of(self, node: int) -> float:
        h = self.history
        return float(decoded(h.nodes["bits"].item(node), h.sizes.item(node), self.formats.item(node)))

    @cached_property
    def formats(self) -> NDArray[np.uint8]:
        """Optimised code makes a float constant as plain bits."""
        h = self.history
        return np.where(h.used_as != 0, h.used_as, h.formats)

    @cached_property
    def can_suppose(self) -> bool:
        """The element is one float that can be worked out again, and is wrong without rounding too."""
        h = self.history
        is_float = (
            len(h.roots) == 1
            and FLOATS.get(Format(h.formats[h.sources[h.roots[0]]])) == self.element.view.dtype
        )
        if not is_float or h.settled or not math.isfinite(self.expected):
            return False
        return not self.is_near(self.supposing(np.zeros(0, np.intp), 0.0), self.expected)

    def is_near(self, value: float | None, target: float) -> bool:
        """Within the tolerance, and so small a part of the element's error away that it is no luck."""
        error = abs(self.value - self.expected)
        allowed = float(self.element.seen.allowed) + 1e-5 * abs(target)
        return value is not None and abs(value - target) <= min(allowed, _SHARE_OF_ERROR_LEFT * error)
