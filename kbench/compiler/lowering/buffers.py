"""Gives each array in memory a buffer with a name of its own."""

from kbench.compiler.graph.nodes import VIEWS, Graph, Node
from kbench.compiler.ir.expressions import Buffer, Space
from kbench.compiler.names import Names

_SPACES: dict[str, Space] = {"scalar": "scalar", "table": "constant"}


class Buffers(dict[Node, Buffer]):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = Names()
        for node in graph.inputs + graph.outputs:
            self[node]

    def __missing__(self, node: Node) -> Buffer:
        source = node
        while not source.name and source.op in (*VIEWS, "cast") and source.args[0] not in self:
            source = source.args[0]
        fallback = "out" if node in self._graph.outputs else "table" if node.op == "table" else "temporary"
        self[node] = Buffer(
            self._names.fresh(source.name or fallback),
            node.dtype,
            node.shape,
            _SPACES.get(node.op, "global"),
            zeroed=node.op == "scatter_add",
            contents=node.detail.tobytes() if node.op == "table" else b"",
        )
        return self[node]

    def names(self) -> Names:
        """A fresh set of names for one nest, with the buffers' taken."""
        return Names(buffer.name for buffer in self.values())
