"""A history redone without its rounding, and the line that lost the most."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbench.core.findings import Origin
from kbench.core.job import Progress
from kbench.emulator.device.arenas import dtype_of
from kbench.replay.history.graph import Mark
from kbench.replay.history.history import CALCULATED, History
from kbench.replay.history.nodes import Estimate
from kbench.replay.history.rounding.doubting import spread_doubts
from kbench.replay.history.rounding.estimating import (
    BLAMED_GROWTH,
    estimate_nodes,
    is_mostly_inherited,
    pin_floats,
)
from kbench.replay.numbers import FIRST_FLOAT, Number, decoded

_CHUNK = 1 << 16


@dataclass(frozen=True, slots=True)
class Loss:
    node: int
    """The latest on the line that lost the most."""
    operations: int
    before: float
    """The relative error of what came into that line."""
    worst: int


class Recomputation:
    def __init__(self, history: History, progress: Progress) -> None:
        self._history = h = history
        self.estimates = np.zeros(len(h.nodes), dtype_of(Estimate))
        """An `Estimate` for each node. Those of nodes that only pass a value on are at `history.sources`."""
        self.estimates[: h.settled] = h.settled_estimates
        self._marks = np.where(h.is_ingredient, np.uint32(Mark.LIVE | Mark.INGREDIENT), np.uint32(Mark.LIVE))
        self._call(pin_floats)
        for start in range(max(h.settled, 1), len(h.nodes), _CHUNK):
            self._call(estimate_nodes, start, min(start + _CHUNK, len(h.nodes)))
            progress(start / len(h.nodes))
        self._errors = self.estimates["error"]
        self.is_double = bool(self.estimates["is_wide"][h.sources[list(h.roots)]].any())
        self.drifting = int(self.estimates["drift"].argmax())
        self.drift = float(self.estimates["drift"][self.drifting])
        """The largest relative error that a pinned or unknown operation keeps. `drifting` is its node."""
        self.diverted = int(self.estimates["diverts"].argmax())
        """The first comparison, address or integer that would have been different, and was not followed."""

    def _call(self, function: Any, *arguments: int) -> int:
        h = self._history
        return h.call(
            function, *arguments, renumbered=self._marks, estimates=self.estimates, makers=h.sources
        )

    def value(self, node: int) -> Number | None:
        """None where it is as recorded."""
        h = self._history
        estimate = self.estimates[h.sources[node]]
        if estimate["is_changed"]:
            return decoded(int(estimate["integer"]), h.sizes.item(node), h.declared(node)[1])
        return float(estimate["exact"]) if estimate["error"] else None

    def error(self, node: int) -> float:
        return float(self._errors[self._history.sources[node]])

    def doubt(self) -> float:
        """How far the errors that were kept may have moved the element. Inf if that cannot be told."""
        h, doubts = self._history, np.zeros(len(self._history.nodes))
        self._call(spread_doubts, doubts.ctypes.data)
        makers = h.sources[list(h.roots)]
        return float(doubts[makers].sum()) if (h.formats[makers] >= FIRST_FLOAT).all() else math.inf

    def _culprit(self, node: int) -> int:
        """The maker of the operand that brings the most error, or 0."""
        h, position = self._history, self.estimates["culprit"].item(node)
        return h.maker(h.span(node)[position - 1]) if position and h.span(node) else 0

    def _way_of_error(self) -> NDArray[np.uint32]:
        """From the root down by the operand that brings the most error, as far as the condensed part."""
        h, positions = self._history, self.estimates["culprit"]
        wrong = np.flatnonzero(positions[h.settled :]) + h.settled
        culprits = np.zeros(len(h.nodes), np.uint32)
        culprits[wrong] = h.sources[h.givers[h.nodes["first_operand"][wrong] + positions[wrong] - 1]]
        return h.chain(max((int(h.sources[root]) for root in h.roots), key=self.error), culprits)

    def greatest_loss(self) -> Loss | None:
        """Sums by line how the error grew on its way to the root."""
        h, way = self._history, self._way_of_error()
        errors, operations = np.append(self._errors[way], 0), np.ones(len(way), np.int64)
        if not errors[0]:
            return None
        suspect = self.estimates["suspects"][way[-1], 0]
        if way[-1] < h.settled and suspect["worst"]:
            # What the condensed steps lost goes to the line that lost most among them.
            way[-1], operations[-1] = suspect["worst"], suspect["operations"]
        gains = -np.diff(np.log2(np.maximum(errors, errors[0] / BLAMED_GROWTH)))
        sites = h.nodes["site"][way]
        lines: dict[Origin, list[int]] = defaultdict(list)
        for site in dict.fromkeys(sites.tolist()):
            lines[h.place_of(site).origin].append(site)
        site_gains = np.bincount(sites, gains)
        worst = np.flatnonzero(np.isin(sites, max(lines.values(), key=lambda on: site_gains[on].sum())))
        steepest = worst[gains[worst].argmax()]
        return Loss(
            int(way[worst[0]]), int(operations[worst].sum()), errors[worst[-1] + 1], int(way[steepest])
        )

    def magnified(self, node: int) -> int:
        """The operand's maker, if most of a node's error came in with it, not from its own rounding."""
        h = self._history
        is_float = h.formats.item(node) >= FIRST_FLOAT and h.roles.item(node) in CALCULATED
        return self._culprit(node) if is_float and self._call(is_mostly_inherited, node) else 0


def relative_error(value: Any, exact: Any) -> float:
    """At most 1."""
    if value == exact or (value != value and exact != exact):
        return 0.0
    error = float(abs(value - exact) / abs(exact)) if exact else math.inf
    return error if error < 1 else 1.0
