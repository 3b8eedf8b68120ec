"""Says where a tensor core cuts off the terms of a sum. `emulator/isa/sums.py` has the exact rule."""

from kbench.emulator.native.functions import inlined, native
from kbench.replay.history.graph import Graph
from kbench.replay.history.nodes import Node
from kbench.replay.history.operations import Accuracy
from kbench.replay.history.rounding.rules import magnitude
from kbench.replay.numbers import Format

_LEAST_F16, _LEAST_E4M3 = 2.0**-14, 2.0**-6
_UNIT_OF_SUM, _UNIT_OF_SHORT_SUM = 2.0**-25, 2.0**-13


@inlined
def _aligned_size(g: Graph, node: Node, position: int) -> float:
    """A tensor core aligns a subnormal factor as if it were the smallest normal number."""
    form = g.operands[node.first_operand + position].format
    least = _LEAST_E4M3 if form == Format.E4M3 else _LEAST_F16 if form in (Format.F16, Format.E5M2) else 0.0
    size: float = magnitude(g.values[position])
    return least if size > 0 and size < least else size


@native
def last_place(g: Graph, node: Node) -> float:
    """The most that a term of a matrix product can lose. Its operands must be in `g.values`."""
    largest: float = magnitude(g.values[0])
    for term in range(node.operand_count // 2):
        size = _aligned_size(g, node, 2 * term + 1) * _aligned_size(g, node, 2 * term + 2)
        largest = size if size > largest else largest
    is_short = g.meanings[node.site].accuracy == Accuracy.SHORT_SUM
    return largest * (_UNIT_OF_SHORT_SUM if is_short else _UNIT_OF_SUM)
