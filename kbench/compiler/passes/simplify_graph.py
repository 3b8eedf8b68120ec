from dataclasses import replace
from typing import Any

from kbench.compiler.dtypes import FLOATS
from kbench.compiler.graph.nodes import Graph, Node


def simplify_graph(graph: Graph) -> Graph:
    """Compute equal values once, and turn small constant powers into products."""
    seen: dict[tuple[Any, ...], Node] = {}

    def rule(node: Node) -> Node:
        if node.op == "power" and node.args[1].op == "constant" and node.args[0].shape == node.shape:
            node = _expand_power(node)
        if node.op == "reshape" and node.args[0].op == "reshape":
            node = replace(node, args=node.args[0].args)
        if node.op == "reshape" and node.args[0].shape == node.shape:
            return node.args[0]
        detail = node.detail.tobytes() if node.op == "table" else repr(node.detail)
        return seen.setdefault((node.op, node.dtype, node.shape, node.args, detail), node)

    return graph.rewritten(rule)


def _expand_power(power: Node) -> Node:
    base, exponent = power.args
    square = power.derive("multiply", base, base)
    forms = {
        2.0: square,
        3.0: power.derive("multiply", square, base),
        4.0: power.derive("multiply", square, square),
    }
    if power.dtype in FLOATS:
        forms[0.5] = power.derive("sqrt", base)
        forms[-1.0] = power.derive("divide", replace(exponent, detail=1.0), base)
    return replace(forms.get(exponent.detail, power), name=power.name)
