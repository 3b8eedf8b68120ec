from dataclasses import replace

from kbench.compiler.dtypes import FLOAT16
from kbench.compiler.graph.nodes import Graph, Node


def divide_once(graph: Graph) -> Graph:
    """Where many float16 values share a divisor, multiply them by its reciprocal.

    The arithmetic will be float32, in which the extra rounding vanishes and the reciprocal of a float16
    cannot overflow. Other types lack that room, so they get this only with `fast_math`.
    """

    def rule(node: Node) -> Node:
        if node.op != "divide" or not (node.dtype == FLOAT16 or graph.options.fast_math):
            return node
        dividend, divisor = node.args
        if divisor.size == node.size or divisor.op == "constant":
            return node
        one = Node("constant", node.dtype, (), detail=1.0, origin=node.origin)
        inverse = Node(
            "divide", node.dtype, divisor.shape, (one, divisor), name="inverse", origin=node.origin
        )
        return replace(node, op="multiply", args=(dividend, inverse))

    return graph.rewritten(rule)
