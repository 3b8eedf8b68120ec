"""How far the errors that a recomputation had to keep can have moved its result."""

import math

from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Double
from kbench.replay.history.graph import Graph
from kbench.replay.history.nodes import Node, Role
from kbench.replay.history.rounding.estimating import is_carried, maker_of, operand_number, rule_of
from kbench.replay.history.rounding.rules import applied, magnitude
from kbench.replay.numbers import FIRST_FLOAT


@native
def spread_doubts(g: Graph, doubts: Array[Double]) -> None:
    """For a float, the doubt is absolute. For the bits of one, it is relative."""
    for index in range(1, g.node_count):
        node = g.nodes[index]
        estimate = g.estimates[index]
        if g.makers[index] != index:
            continue
        kept = estimate.kept if index < g.settled and estimate.kept > estimate.drift else estimate.drift
        share = kept / (1 - kept)
        doubt = 0.0
        for position in range(node.operand_count):
            operand = g.operands[node.first_operand + position]
            maker = maker_of(g, operand)
            if doubts[maker] == 0:
                continue
            if is_carried(g, operand) and node.format >= FIRST_FLOAT and rule_of(g, node):
                doubt += _response(g, node, position, doubts[maker])
            elif g.nodes[maker].format >= FIRST_FLOAT:
                share += doubts[maker] / magnitude(g.estimates[maker].exact)
            else:
                share += doubts[maker]
        if node.format < FIRST_FLOAT:
            doubts[index] = share
        else:
            doubts[index] = doubt + (share * magnitude(estimate.exact) if share < 1 else math.inf)


@inlined
def _response(g: Graph, node: Node, moved: int, distance: float) -> float:
    """How far a node's value moves when one operand moves either way."""
    for position in range(node.operand_count):
        operand = g.operands[node.first_operand + position]
        exact = g.estimates[maker_of(g, operand)].exact
        g.values[position] = exact if is_carried(g, operand) else operand_number(operand)
    rule = rule_of(g, node)
    clamp = g.meanings[node.site].clamp if node.role < Role.MIXED else 0
    middle = g.values[moved]
    unmoved = applied(rule, clamp, g.values, node.operand_count)
    most = 0.0
    for side in range(2):
        g.values[moved] = middle + (distance if side else -distance)
        result = applied(rule, clamp, g.values, node.operand_count)
        change = 0.0 if result == unmoved else magnitude(result - unmoved)
        most = math.inf if change != change else change if change > most else most
    return most
