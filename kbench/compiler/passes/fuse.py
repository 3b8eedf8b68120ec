import math
from collections import Counter
from dataclasses import dataclass, replace

from kbench.compiler.graph.nodes import LEAVES, REDUCTIONS, Graph, Node
from kbench.compiler.lowering.buffers import Buffers
from kbench.compiler.lowering.elements import Memory
from kbench.compiler.lowering.frame import domain
from kbench.compiler.lowering.nest import NestBuilder

MAX_TURNS = 4
_COSTLY = ("divide", "power", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos")


def fuse(graph: Graph) -> Graph:
    """Decide which values go through memory, and which launch stores each. All else is computed where used.

    The test of whether two things fuse is to lower them together, so lowering cannot disagree.
    """
    if any(node.launch is not None for node in graph.nodes):
        return graph
    graph = _with_distinct_outputs(graph)
    pinned = _worth_storing(graph)
    while True:
        stored = set(pinned)
        groups, fused = _settle(graph, stored)
        repeated = [node for node in graph.nodes if fused[node] > 1]
        if not repeated:
            break
        pinned.update(repeated)
    launches = {node: number for number, group in enumerate(reversed(groups)) for node in group}
    old = iter(graph.nodes[len(graph.inputs) :])

    def mark(node: Node) -> Node:
        original = next(old)
        return replace(node, launch=launches.get(original), reloaded=original in stored)

    return graph.rewritten(mark)


def _with_distinct_outputs(graph: Graph) -> Graph:
    outputs: list[Node] = []
    for node in graph.outputs:
        outputs.append(node.derive("copy", node) if node in outputs or node.op in LEAVES else node)
    return replace(graph, outputs=tuple(outputs))


@dataclass(frozen=True, slots=True)
class _Burden:
    """What it takes to compute a value from the nearest values in memory."""

    work: int = 0
    """The steps of its largest reduction."""
    costly: bool = False
    turns: int = 0
    """How often its reductions change direction. Each turn is a launch that computes all before it again."""
    direction: object = None


def _worth_storing(graph: Graph) -> set[Node]:
    """Operands of reductions that hold more work than the reduction, or that would be computed too often."""
    stored = {node for node in graph.nodes if node.op == "scatter_add"}
    burdens: dict[Node, _Burden] = {}
    for node in graph.nodes:
        own = math.prod(domain(node)[0]) if node.op in REDUCTIONS else 0
        for source in (arg.viewed() for arg in node.args if own):
            burden = burdens[source]
            repeated = node.op == "matmul" and own > source.size and burden.costly
            if burden.work > own or repeated or burden.turns > MAX_TURNS:
                stored.add(source)
                burdens[source] = _Burden()
        operands = [_Burden(), *(burdens[arg.viewed()] for arg in node.args)]
        latest = max(operands, key=lambda each: each.turns)
        direction = domain(node) if own else latest.direction
        burdens[node] = _Burden(
            work=max(own, *(each.work for each in operands)),
            costly=bool(own) or node.op in _COSTLY or any(each.costly for each in operands),
            turns=latest.turns + (direction != latest.direction),
            direction=direction,
        )
    return stored


def _settle(graph: Graph, stored: set[Node]) -> tuple[list[list[Node]], Counter[Node]]:
    """Group until no more gets stored. Returns the groups, last launch first, and their reductions."""
    while True:
        before = len(stored)
        result = _group(graph, stored)
        if len(stored) == before:
            return result


def _group(graph: Graph, stored: set[Node]) -> tuple[list[list[Node]], Counter[Node]]:
    buffers = Buffers(graph)

    def build(group: list[Node], memory: set[Node]) -> NestBuilder:
        builder = NestBuilder(group[0], Memory(memory, buffers.__getitem__), buffers.names())
        for node in group[1:]:
            builder.store(node)
        return builder

    groups = []
    fused: Counter[Node] = Counter()
    waiting = [node for node in graph.nodes if node in graph.outputs and node.size]
    for root in reversed(graph.nodes):
        # Only what a later launch loads has a buffer by now.
        if root.op in LEAVES or not (root in waiting or (root in buffers and root in stored and root.size)):
            continue
        waiting = [node for node in waiting if node is not root]
        group = [root]
        builder = build(group, stored)
        for output in reversed(waiting.copy()):
            if output not in stored and builder.index_for(output) is not None:
                larger = build([*group, output], trial := set(stored))
                if trial == stored:
                    group, builder = [*group, output], larger
                    waiting.remove(output)
        groups.append(group)
        fused.update(builder.reductions)
    return groups, fused
