import math
from collections import Counter
from dataclasses import dataclass, replace

from kbench.compiler.graph.nodes import LEAVES, REDUCTIONS, Graph, Node
from kbench.compiler.lowering.buffers import Buffers
from kbench.compiler.lowering.elements import Memory
from kbench.compiler.lowering.frame import domain
from kbench.compiler.lowering.nest import NestBuilder

MAX_AXIS_SWITCHES = 4
_COSTLY = ("divide", "power", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos")


def fuse(graph: Graph) -> Graph:
    """Decide which values are stored in memory, and by which launch.

    The rest are recomputed at each use.

    Two nodes are fused only if lowering them together succeeds, so this pass and the lowering always agree.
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
class _Cost:
    """The cost of computing a value from the nearest values in memory."""

    work: int = 0
    """The number of iterations in its largest reduction."""
    costly: bool = False
    switches: int = 0
    """How often its reductions switch to other axes.

    Each switch adds a launch that recomputes all before it.
    """
    direction: object = None


def _worth_storing(graph: Graph) -> set[Node]:
    """Choose the reduction operands to store: those costlier than the reduction, or often recomputed."""
    stored = {node for node in graph.nodes if node.op == "scatter_add" or node.reloaded}
    costs: dict[Node, _Cost] = {}
    for node in graph.nodes:
        own = math.prod(domain(node)[0]) if node.op in REDUCTIONS else 0
        for source in (arg.viewed() for arg in node.args if own and not node.on_tensor_cores):
            cost = costs[source]
            repeated = node.op == "matmul" and own > source.size and cost.costly
            if cost.work > own or repeated or cost.switches > MAX_AXIS_SWITCHES:
                stored.add(source)
                costs[source] = _Cost()
        operands = [_Cost(), *(costs[arg.viewed()] for arg in node.args)]
        latest = max(operands, key=lambda each: each.switches)
        direction = domain(node) if own else latest.direction
        costs[node] = (
            _Cost()
            if node.reloaded
            else _Cost(
                work=max(own, *(each.work for each in operands)),
                costly=bool(own) or node.op in _COSTLY or any(each.costly for each in operands),
                switches=latest.switches + (direction != latest.direction),
                direction=direction,
            )
        )
    return stored


def _settle(graph: Graph, stored: set[Node]) -> tuple[list[list[Node]], Counter[Node]]:
    """Repeat the grouping until `stored` stops growing.

    Returns the groups, last launch first, and their reductions.
    """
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
        # Launches are grouped last to first, so a node has a buffer by now only if a later launch loads it.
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
