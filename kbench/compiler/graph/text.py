"""A graph as text, one array to a line."""

from kbench.compiler.graph.nodes import Graph, Node, window
from kbench.compiler.listing import Listing
from kbench.compiler.names import Names


def graph_listing(graph: Graph) -> Listing:
    taken = Names()
    labels = {node: taken.fresh(node.name) for node in graph.nodes if node.name}
    labels |= {node: repr(node.detail) for node in graph.nodes if node.op == "constant" and not node.shape}
    listing = Listing()
    parameters = ", ".join(f"{labels[node]}: {_type(node)}" for node in graph.inputs)
    listing.add(f"graph {graph.name}({parameters}):", graph.nodes[0].origin)
    with listing.indented():
        for number, node in enumerate(graph.nodes[len(graph.inputs) :]):
            if node.op != "constant" or node.shape:
                label = labels.setdefault(node, f"%{number}")
                operands = ", ".join([labels[arg] for arg in node.args] + _detail(node))
                note = "" if node.launch is None else f"  # stored by launch {node.launch}"
                listing.add(f"{label}: {_type(node)} = {node.op}({operands}){note}", node.origin)
        listing.add(f"return {', '.join(labels[node] for node in graph.outputs)}", graph.outputs[-1].origin)
    return listing


def _type(node: Node) -> str:
    return f"{node.dtype.name}{list(node.shape) or ''}"


def _detail(node: Node) -> list[str]:
    if node.op in ("slice", "place"):
        slices = window(node.detail, node.shape if node.op == "slice" else node.args[1].shape)
        spelled = (
            f"{s.start}:{'' if s.stop is None else s.stop}" + f":{s.step}" * (s.step != 1) for s in slices
        )
        return [f"[{', '.join(spelled)}]"]
    return [] if node.detail is None or node.op == "table" else [repr(node.detail)]
