"""Redoes a history's arithmetic without its rounding, a node at a time from the oldest.

Branches and addresses stay as they were recorded. So does a float whose bits are used as an integer, as in an
inlined `expf`: it is pinned. That keeps such tricks consistent, but also keeps whatever error the float had.
"""

import ctypes
import math
from typing import Any

from kbench.emulator.isa.formats import FORMATS, decode
from kbench.emulator.isa.words import unsigned
from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, address_of, at, integer, real
from kbench.emulator.native.values import F32, F64, U32, U64
from kbench.replay.history.graph import Graph, Mark, Meaning, bytes_of
from kbench.replay.history.nodes import Estimate, Node, Operand, Role, Suspect, Trait
from kbench.replay.history.rounding.rules import SAME, applied, magnitude
from kbench.replay.history.rounding.weighing import forget_rounding, probe_input, weigh_operand, weigh_result
from kbench.replay.numbers import FIRST_FLOAT, Format

ESTIMATE_WORDS = ctypes.sizeof(Estimate) // 8
_SUSPECT_WORDS = ctypes.sizeof(Suspect) // 8
_PAST_INTEGERS = 2.0**63
BLAMED_GROWTH = 32.0
"""A line is blamed for its share of the last doublings of the error, not for the first tiny ones."""


def _as_float(value: Any) -> float:
    number: float = real(value)
    return number


def _narrow_float(bits: Any, name: str, width: int) -> float:
    return _as_float(decode(bits.to(unsigned(width)), FORMATS[name]))


def _single(bits: Any) -> float:
    return _as_float(bits.to(U32).view(F32))


def _double(bits: Any) -> float:
    return _as_float(bits.view(F64))


def _unsigned(bits: Any) -> float:
    return _as_float(bits.view(U64))


def _truncated(value: float) -> Any:
    return integer(value)


def _in_float64(value: Any) -> float:
    return _as_float(value.to(F64))


@inlined
def _number(bits: int, size: int, form: int) -> float:
    if form == Format.F32:
        return _single(bits)
    return _other_number(bits, size, form)


@native
def _other_number(bits: int, size: int, form: int) -> float:
    if form == Format.F16:
        return _narrow_float(bits, "f16", 16)
    if form == Format.BF16:
        return _single(bits << 16)
    if form == Format.F64:
        return _double(bits)
    if form >= FIRST_FLOAT:
        return _narrow_float(bits, "e4m3", 8) if form == Format.E4M3 else _narrow_float(bits, "e5m2", 8)
    spare = 64 - 8 * size
    return _as_float(bits << spare >> spare) if form == Format.SIGNED else _unsigned(bytes_of(bits, 0, size))


@inlined
def operand_number(operand: Operand) -> float:
    return _number(operand.bits, operand.size, operand.format)


@inlined
def _recorded(node: Node) -> float:
    return _number(node.bits, node.size, node.format)


@inlined
def _is_finite(value: float) -> bool:
    return -math.inf < value and value < math.inf


@inlined
def _relative_error(value: float, exact: float) -> float:
    """At most 1."""
    if value == exact or (value != value and exact != exact):
        return 0.0
    error = magnitude((value - exact) / exact)
    return error if error < 1 else 1.0


@inlined
def _is_whole(g: Graph, operand: Operand) -> bool:
    return not operand.reference & 7 and operand.size == g.nodes[operand.reference >> 3].size


@inlined
def maker_of(g: Graph, operand: Operand) -> int:
    return g.makers[operand.reference >> 3]


@inlined
def is_carried(g: Graph, operand: Operand) -> bool:
    """Whether it is a float that stands for its maker's exact value."""
    maker = g.nodes[maker_of(g, operand)]
    if operand.format < FIRST_FLOAT or maker.format < FIRST_FLOAT or not _is_whole(g, operand):
        return False
    return maker.format == operand.format or maker.size < operand.size


@inlined
def _uses_bits(g: Graph, operand: Operand) -> bool:
    is_float = g.nodes[maker_of(g, operand)].format >= FIRST_FLOAT
    return is_float and operand.format != Format.ADDRESS and not is_carried(g, operand)


@native
def find_makers(g: Graph) -> None:
    """For each node, the one that first made its value: itself, unless it only passes one on."""
    for index in range(1, g.node_count):
        node = g.nodes[index]
        first = g.operands[node.first_operand]
        passes_on = node.role >= Role.ASSIGNED
        if node.role == Role.MIXED and node.operand_count == 1 and node.size == 4:
            # A bfloat16 becomes a float32 by gaining two bytes of zeros.
            passes_on = g.nodes[first.reference >> 3].format == Format.BF16 and node.bits == first.bits << 16
        g.makers[index] = maker_of(g, first) if passes_on and _is_whole(g, first) else index


@native
def pin_floats(g: Graph) -> None:
    for index in range(max(g.settled, 1), g.node_count):
        node = g.nodes[index]
        if g.renumbered[index] & Mark.INGREDIENT and g.makers[index] == index:
            for position in range(node.first_operand, node.first_operand + node.operand_count):
                if _uses_bits(g, g.operands[position]):
                    g.renumbered[maker_of(g, g.operands[position])] |= Mark.PINNED
    for index in range(1, g.settled):
        if g.renumbered[index] & Mark.PINNED:
            _pin(g.estimates[index], g.nodes[index])


@inlined
def _pin(estimate: Estimate, node: Node) -> None:
    if estimate.error > estimate.drift:
        estimate.drift = estimate.error
    estimate.exact = _recorded(node)
    estimate.error = 0.0
    forget_rounding(estimate, node)


@native
def estimate_nodes(g: Graph, start: int, stop: int) -> None:
    """Call `find_makers` and `pin_floats` first. Only the nodes that are marked in `renumbered` count."""
    for index in range(start, stop):
        if not g.renumbered[index]:
            continue
        node = g.nodes[index]
        estimate = g.estimates[index]
        for word in range(ESTIMATE_WORDS):
            at(Array[int], address_of(estimate))[word] = 0
        if g.makers[index] == index:
            estimate.exact = _recorded(node)
            if node.operand_count and (node.role <= Role.MIXED or node.role >= Role.ASSIGNED):
                _redo(g, index, node, estimate)
            elif not _is_finite(estimate.exact):
                estimate.born = index
            else:
                probe_input(node, estimate)
        last = g.operands[node.first_operand + node.operand_count - 1]
        if node.operand_count and last.format == Format.ADDRESS:
            estimate.diverts |= g.estimates[maker_of(g, last)].is_changed
        estimate.is_diverted = estimate.diverts | g.estimates[node.decision >> 3].is_diverted
        for position in range(node.first_operand, node.first_operand + node.operand_count):
            estimate.is_diverted |= g.estimates[g.operands[position].reference >> 3].is_diverted


@inlined
def _redo(g: Graph, index: int, node: Node, estimate: Estimate) -> None:
    recorded = estimate.exact
    may_differ = node.format >= FIRST_FLOAT
    has_bad_operand = False
    estimate.is_wide = node.format == Format.F64 and node.role < Role.MIXED
    for position in range(node.operand_count):
        operand = g.operands[node.first_operand + position]
        given = g.estimates[maker_of(g, operand)]
        estimate.is_wide |= given.is_wide
        estimate.is_tipped |= given.is_tipped
        estimate.kept = given.kept if given.kept > estimate.kept else estimate.kept
        has_bad_operand |= given.born != 0
        if is_carried(g, operand):
            may_differ = True
            g.values[position] = given.exact
        else:
            may_differ |= given.is_changed != 0
            g.values[position] = _uncarried(g, estimate, operand)
    if has_bad_operand or not _is_finite(recorded):
        _find_birth(g, index, node, estimate)
    if not may_differ:
        return
    meaning = g.meanings[node.site]
    rule = rule_of(g, node)
    if not rule:
        _keep_recorded(g, node, estimate)
        return
    exact = applied(rule, meaning.clamp if node.role < Role.MIXED else 0, g.values, node.operand_count)
    if node.format < FIRST_FLOAT:
        _set_integer(g, node, estimate, exact)
    else:
        estimate.exact = exact if estimate.is_wide else _in_float64(exact)
        estimate.error = _relative_error(recorded, estimate.exact)
        if g.renumbered[index] & Mark.PINNED:
            _pin(estimate, node)
        elif _is_finite(exact):
            _weigh(g, node, estimate, exact)
    if estimate.error > 0:
        _find_culprit(g, node, estimate, exact)
        _blame(g, index, meaning, estimate)


@native
def _weigh(g: Graph, node: Node, estimate: Estimate, exact: float) -> None:
    g.probe_squares = 0.0
    g.rounded_operands = 0
    for position in range(min(node.operand_count, 2)):
        factor = g.operands[node.first_operand + position]
        g.factors[position] = operand_number(factor)
    for position in range(node.operand_count):
        operand = g.operands[node.first_operand + position]
        given = g.estimates[maker_of(g, operand) if is_carried(g, operand) else 0]
        weigh_operand(g, node, estimate, position, given, operand_number(operand), exact)
    weigh_result(g, node, estimate, g.factors[0], _recorded(node))


@inlined
def rule_of(g: Graph, node: Node) -> int:
    if node.role == Role.MIXED:
        return SAME if node.operand_count == 1 and g.operands[node.first_operand].bits == node.bits else 0
    # A node that passes on only part of an integer, as a store of one byte does, makes a new number.
    return SAME if node.role >= Role.ASSIGNED else g.meanings[node.site].rule


@native
def _uncarried(g: Graph, estimate: Estimate, operand: Operand) -> float:
    maker = g.nodes[maker_of(g, operand)]
    given = g.estimates[maker_of(g, operand)]
    if given.is_changed:
        if operand.format < FIRST_FLOAT and not operand.reference & 7:
            return _number(given.integer, min(operand.size, maker.size), operand.format)
        estimate.diverts = True
    elif _uses_bits(g, operand) and _is_finite(_recorded(maker)) != _is_finite(given.exact):
        # Such as the test for an infinity with which an inlined `logf` takes another way.
        estimate.diverts = True
    return operand_number(operand)


@native
def _keep_recorded(g: Graph, node: Node, estimate: Estimate) -> None:
    for position in range(node.first_operand, node.first_operand + node.operand_count):
        given = g.estimates[maker_of(g, g.operands[position])]
        estimate.diverts |= given.is_changed
        if is_carried(g, g.operands[position]) and given.error > estimate.drift:
            estimate.drift = given.error
    forget_rounding(estimate, node)


@native
def _set_integer(g: Graph, node: Node, estimate: Estimate, exact: float) -> None:
    value = exact
    if g.operands[node.first_operand].format >= FIRST_FLOAT and not g.meanings[node.site].clamp:
        # A conversion from a float saturates.
        highest = _number(bytes_of(-1, 0, node.size), node.size, Format.UNSIGNED)
        lowest = -(highest + 1) / 2 if node.format == Format.SIGNED else 0.0
        value = 0.0 if value != value else lowest if value < lowest else value
        value = lowest + highest if value > lowest + highest else value
    if not magnitude(value) < _PAST_INTEGERS:
        estimate.diverts = value != estimate.exact
        return
    bits = bytes_of(_truncated(value), 0, node.size)
    if bits == bytes_of(node.bits, 0, node.size):
        return
    if node.format == Format.TRUTH:
        estimate.diverts = True
        return
    # Arithmetic on integers loses nothing, so it only hands on the error of the conversion.
    for position in range(node.first_operand, node.first_operand + node.operand_count):
        given = g.estimates[maker_of(g, g.operands[position])]
        if given.is_changed and given.error > estimate.error:
            estimate.error = given.error
    estimate.is_changed = True
    estimate.is_tipped = True
    estimate.integer = bits
    estimate.exact = _number(bits, node.size, node.format)
    if estimate.error == 0:
        estimate.error = _relative_error(_recorded(node), estimate.exact)


@inlined
def _find_culprit(g: Graph, node: Node, estimate: Estimate, exact: float) -> None:
    """Of several wrong operands, it is the one whose recorded value alone would spoil the result most."""
    wrong = 0
    for position in range(node.operand_count):
        if g.estimates[maker_of(g, g.operands[node.first_operand + position])].error > 0:
            wrong += 1
            estimate.culprit = estimate.culprit if wrong > 1 else position + 1
    meaning = g.meanings[node.site]
    most = -1.0
    for position in range(node.operand_count if wrong > 1 and node.role < Role.MIXED else 0):
        operand = g.operands[node.first_operand + position]
        if g.estimates[maker_of(g, operand)].error > 0:
            unspoiled = g.values[position]
            g.values[position] = operand_number(operand)
            effect = _relative_error(
                applied(meaning.rule, meaning.clamp, g.values, node.operand_count), exact
            )
            g.values[position] = unspoiled
            if effect > most:
                most = effect
                estimate.culprit = position + 1


@inlined
def _blame(g: Graph, index: int, meaning: Meaning, estimate: Estimate) -> None:
    """A running vote for the line that loses most, for when the way of the error can no longer be walked."""
    operand = g.operands[g.nodes[index].first_operand + estimate.culprit - 1]
    before = g.estimates[maker_of(g, operand) if estimate.culprit else 0]
    growth = estimate.error / before.error if before.error > 0 else BLAMED_GROWTH
    rise = estimate.error - before.error
    is_leading = _is_on_line(g, before.suspects[0], meaning.line)
    lead = before.lead * growth
    if not is_leading:
        lead = (before.lead if before.lead < BLAMED_GROWTH else BLAMED_GROWTH) / growth
    # A sum that passes near zero has a large relative error for a moment, so the lead may change back.
    swaps = lead <= 1 and (not is_leading or before.suspects[1].worst != 0)
    for place in range(2):
        suspect = estimate.suspects[place ^ swaps]
        if _is_on_line(g, before.suspects[place], meaning.line):
            _copy_suspect(suspect, before.suspects[place])
            _add_operation(suspect, index, rise)
        elif place == 1 and swaps and not is_leading:
            _add_operation(suspect, index, rise)
        else:
            _copy_suspect(suspect, before.suspects[place])
    estimate.lead = growth if lead == 0 else 1 / lead if swaps else lead


@inlined
def _is_on_line(g: Graph, suspect: Suspect, line: int) -> bool:
    return suspect.worst != 0 and g.meanings[g.nodes[suspect.worst].site].line == line


@inlined
def _copy_suspect(target: Suspect, source: Suspect) -> None:
    for word in range(_SUSPECT_WORDS):
        at(Array[int], address_of(target))[word] = at(Array[int], address_of(source))[word]


@inlined
def _add_operation(suspect: Suspect, index: int, rise: float) -> None:
    suspect.operations += 1
    if not suspect.worst or rise > suspect.rise:
        suspect.worst = index
        suspect.rise = rise


@native
def _find_birth(g: Graph, index: int, node: Node, estimate: Estimate) -> None:
    """A NaN or an Inf comes from the operands that are like it, or else from any that is not finite."""
    result = estimate.exact
    is_float = node.format >= FIRST_FLOAT
    if is_float and _is_finite(result):
        return
    is_inherited = False
    has_bad_operand = False
    for attempt in range(2 if is_float else 1):
        for position in range(node.first_operand, node.first_operand + node.operand_count):
            operand = g.operands[position]
            value = operand_number(operand)
            is_like = operand.bits == node.bits or (value != value and result != result)
            has_bad_operand |= not _is_finite(value)
            if is_like or (attempt and not is_inherited and not _is_finite(value)):
                is_inherited |= is_like
                _inherit_birth(g, estimate, g.estimates[maker_of(g, operand)])
    if is_float and not is_inherited and has_bad_operand and result != result and not estimate.turned:
        estimate.turned = index
    if is_float and not estimate.born:
        estimate.born = index


@inlined
def _inherit_birth(g: Graph, estimate: Estimate, given: Estimate) -> None:
    if given.born and (not estimate.born or _rank_as_birth(g, given.born) < _rank_as_birth(g, estimate.born)):
        estimate.born = given.born
    if given.turned and (not estimate.turned or given.turned < estimate.turned):
        estimate.turned = given.turned


@inlined
def _rank_as_birth(g: Graph, index: int) -> int:
    """An infinite constant or input was meant, so a computed one comes first."""
    is_computed = g.nodes[index].role < Role.MIXED and g.nodes[index].traits & Trait.VARIES
    return index if is_computed else index + (1 << 32)


@native
def is_mostly_inherited(g: Graph, index: int) -> bool:
    """Whether most of a computed float's error came in with its operands, not from its own rounding."""
    node = g.nodes[index]
    meaning = g.meanings[node.site]
    for position in range(node.operand_count):
        operand = g.operands[node.first_operand + position]
        g.values[position] = operand_number(operand)
    own = _relative_error(_recorded(node), applied(meaning.rule, meaning.clamp, g.values, node.operand_count))
    return meaning.rule != 0 and 2 * own < g.estimates[index].error
