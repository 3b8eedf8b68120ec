import math
from collections import Counter
from dataclasses import replace

from kbench.compiler.graph.nodes import LEAVES, REDUCTIONS, VIEWS, Graph, Node
from kbench.compiler.lowering.buffers import Buffers
from kbench.compiler.lowering.elements import Memory
from kbench.compiler.lowering.frame import domain
from kbench.compiler.lowering.nest import NestBuilder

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


def _worth_storing(graph: Graph) -> set[Node]:
    """Operands of reductions that hold more work than the reduction, or that a product would repeat."""
    stored = {node for node in graph.nodes if node.op == "scatter_add"}
    work: dict[Node, int] = {}
    costly: dict[Node, bool] = {}
    for node in graph.nodes:
        own = math.prod(domain(node)[0]) if node.op in REDUCTIONS else 0
        for arg in node.args if own else ():
            source = arg.viewed()
            repeated = node.op == "matmul" and own > source.size and costly[source]
            if work[source] > own or repeated:
                stored.add(source)
                view = arg
                while view.op in VIEWS:
                    work[view], costly[view], view = 0, False, view.args[0]
                work[source], costly[source] = 0, False
        work[node] = max([own, *(work[arg] for arg in node.args)])
        costly[node] = bool(own) or node.op in _COSTLY or any(costly[arg] for arg in node.args)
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
