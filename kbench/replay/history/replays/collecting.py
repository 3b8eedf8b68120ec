"""Keeps the record small: drops the nodes that nothing leads to, and condenses a history that is too large.

Condensing first redoes all nodes without rounding. Then it keeps only these, with their estimates:

- The nodes that registers and memory refer to, without their operands.
- The witnesses that those estimates name: where a NaN was made, and where most was lost to rounding.
- Samples: one node for each site, role and array, by which faults are matched and lines are listed; the first
  node that rounding diverted; and the one that had to keep the largest error.
"""

from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, address_of, at
from kbench.emulator.native.primitives import fill_bytes
from kbench.emulator.state.code import WINDOW_SHIFT
from kbench.replay.history.graph import (
    NODE_BYTES,
    OPERAND_BYTES,
    Graph,
    Mark,
    bytes_used,
    copy_operand,
)
from kbench.replay.history.nodes import Estimate, Node, Role
from kbench.replay.history.rounding.estimating import ESTIMATE_WORDS, estimate_nodes, find_makers, pin_floats
from kbench.replay.numbers import FIRST_FLOAT, Format

SAMPLES_PER_SITE = 16
_FIRST_DIVERTED, _MOST_DRIFT = 0, 1
"""These samples take the places of site 0, which no op has."""

LEAST_GROWTH = 1 << 18
_BATCH = 128
_HOLDS_WITNESSES = 0x80
_WITH_OPERANDS = 2
_BIRTH_DEPTH = 8
"""How many levels are kept below the birth of a NaN, to say why its operands were what they were."""


@native
def collect(g: Graph, may_condense: bool) -> None:
    live_bytes = _mark(g)
    condenses = may_condense and (g.settled != 0 or live_bytes > g.limit)
    if condenses:
        find_makers(g)
        pin_floats(g)
        _take_samples(g, 1, g.settled)
        # In batches, so that the estimates are still in the cache.
        start = max(g.settled, 1)
        while start < g.node_count:
            stop = min(start + _BATCH, g.node_count)
            estimate_nodes(g, start, stop)
            _take_samples(g, start, stop)
            start = stop
        _condense(g)
        g.settled = g.node_count
    _compact(g)
    scanned = 0
    for index in range(g.shadow_count):
        scanned += max(g.shadows[index].high - g.shadows[index].low, 0)
    g.collect_at = 2 * bytes_used(g) + 4 * scanned + min(LEAST_GROWTH, g.limit)


@native
def _mark(g: Graph) -> int:
    """Mark all that the shadows lead to, and return its size in bytes."""
    marks = g.renumbered
    fill_bytes(address_of(marks), 0, 4 * g.node_count)
    for index in range(g.shadow_count):
        shadow = g.shadows[index]
        for position in range(shadow.low, shadow.high):
            if shadow.references[position]:
                marks[shadow.references[position] >> 3] = Mark.LIVE | Mark.INGREDIENT
    size = 0
    # Operands are older than their node, so one sweep from the newest finds all.
    index = g.node_count - 1
    while index:
        node = g.nodes[index]
        if marks[index]:
            size += NODE_BYTES + node.operand_count * OPERAND_BYTES
            marks[node.decision >> 3] |= Mark.LIVE
            for position in range(node.first_operand, node.first_operand + node.operand_count):
                operand = g.operands[position]
                marks[operand.reference >> 3] |= (
                    Mark.LIVE if operand.format == Format.ADDRESS else marks[index]
                )
            if index < g.settled:
                for place in range(2):
                    marks[g.estimates[index].suspects[place].worst] |= Mark.LIVE
                marks[g.estimates[index].born] |= Mark.LIVE
                marks[g.estimates[index].turned] |= Mark.LIVE
        index -= 1
    return size


@native
def _take_samples(g: Graph, start: int, stop: int) -> None:
    samples = g.samples.references
    for index in range(start, stop):
        if not g.renumbered[index]:
            continue
        if g.estimates[index].diverts and not samples[_FIRST_DIVERTED]:
            samples[_FIRST_DIVERTED] = 8 * index
        if g.estimates[index].drift > g.estimates[samples[_MOST_DRIFT] >> 3].drift:
            samples[_MOST_DRIFT] = 8 * index
        node = g.nodes[index]
        if index < g.settled:
            continue
        place = SAMPLES_PER_SITE * node.site
        last_place = place + SAMPLES_PER_SITE - 1
        while samples[place] and place < last_place and not _is_alike(g.nodes[samples[place] >> 3], node):
            place += 1
        # A fault is shown by the first value that it left undefined. Otherwise the latest node is best.
        if not samples[place] or node.role not in (Role.UNSET, Role.STRAY):
            samples[place] = 8 * index
            g.samples.high = max(g.samples.high, place + 1)


@inlined
def _is_alike(one: Node, other: Node) -> bool:
    return one.role == other.role and not (one.address ^ other.address) >> WINDOW_SHIFT


@inlined
def _keep(g: Graph, index: int, depth: int) -> None:
    """A node of depth 1 is kept without its operands. Otherwise they are kept to one level less."""
    holds = g.depths[index] & _HOLDS_WITNESSES
    g.depths[index] = holds | max(g.depths[index] ^ holds, depth)


@native
def _condense(g: Graph) -> None:
    fill_bytes(address_of(g.depths), 0, g.node_count)
    for index in range(g.shadow_count):
        shadow = g.shadows[index]
        is_samples = address_of(shadow) == address_of(g.samples)
        for position in range(shadow.low, shadow.high):
            kept = shadow.references[position] >> 3
            if kept:
                _keep(g, kept, _WITH_OPERANDS if is_samples else 1)
                g.depths[kept] |= 0 if is_samples else _HOLDS_WITNESSES
    index = g.node_count - 1
    while index:
        g.renumbered[index] = g.depths[index] != 0
        if g.depths[index]:
            _cut(g, index, g.nodes[index], g.estimates[index])
        index -= 1


@native
def _cut(g: Graph, index: int, node: Node, estimate: Estimate) -> None:
    maker = g.nodes[g.makers[index]]
    if g.makers[index] != index:
        diverts = estimate.diverts
        is_diverted = estimate.is_diverted
        _copy_estimate(estimate, g.estimates[g.makers[index]])
        estimate.diverts |= diverts
        estimate.is_diverted |= is_diverted
    if g.depths[index] & _HOLDS_WITNESSES:
        for place in range(2):
            _keep(g, estimate.suspects[place].worst, _WITH_OPERANDS)
        _keep(g, estimate.born, _BIRTH_DEPTH)
        _keep(g, estimate.turned, _WITH_OPERANDS)
    else:
        for place in range(2):
            estimate.suspects[place].worst = 0
        estimate.born = 0
        estimate.turned = 0
    node.decision = 0
    depth = g.depths[index] & ~_HOLDS_WITNESSES
    if depth > 1:
        for position in range(node.first_operand, node.first_operand + node.operand_count):
            _keep(g, g.operands[position].reference >> 3, depth - 1)
        return
    if node.operand_count and (node.role <= Role.MIXED or node.role >= Role.ASSIGNED):
        node.role = Role.CONDENSED
    node.operand_count = 0
    if node.format < FIRST_FLOAT and maker.format >= FIRST_FLOAT:
        node.format = Format.F32  # It is a bfloat16 that gained two bytes of zeros.


@inlined
def _copy_estimate(target: Estimate, source: Estimate) -> None:
    for word in range(ESTIMATE_WORDS):
        at(Array[int], address_of(target))[word] = at(Array[int], address_of(source))[word]


@native
def _compact(g: Graph) -> None:
    """Move the marked nodes together, and turn their marks into their new numbers."""
    renumbered = g.renumbered
    renumbered[0] = 0
    count = g.node_count
    settled = g.settled
    g.node_count = 1
    g.operand_count = 0
    for index in range(1, count):
        if renumbered[index]:
            renumbered[index] = g.node_count
            if index < settled:
                _move_estimate(g, g.estimates[g.node_count], g.estimates[index])
                g.settled = g.node_count + 1
            g.moments[g.node_count] = g.moments[index]
            _move_down(g, g.nodes[index])
    for index in range(g.shadow_count):
        shadow = g.shadows[index]
        for position in range(shadow.low, shadow.high):
            if shadow.references[position]:
                shadow.references[position] = _renumbered(g, shadow.references[position])


@inlined
def _renumbered(g: Graph, reference: int) -> int:
    return 8 * g.renumbered[reference >> 3] + (reference & 7)


@inlined
def _move_estimate(g: Graph, estimate: Estimate, old: Estimate) -> None:
    _copy_estimate(estimate, old)
    for place in range(2):
        estimate.suspects[place].worst = g.renumbered[estimate.suspects[place].worst]
    estimate.born = g.renumbered[estimate.born]
    estimate.turned = g.renumbered[estimate.turned]


@inlined
def _move_down(g: Graph, old: Node) -> None:
    node = g.nodes[g.node_count]
    g.node_count += 1
    for word in range(NODE_BYTES // 8):
        at(Array[int], address_of(node))[word] = at(Array[int], address_of(old))[word]
    for position in range(node.operand_count):
        operand = g.operands[g.operand_count + position]
        copy_operand(operand, g.operands[node.first_operand + position])
        operand.reference = _renumbered(g, operand.reference)
    node.first_operand = g.operand_count
    node.decision = _renumbered(g, node.decision)
    g.operand_count += node.operand_count
