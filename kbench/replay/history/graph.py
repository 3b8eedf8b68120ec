"""Adds nodes to the record of a history, and walks it."""

import ctypes
from enum import IntEnum
from typing import Annotated

from kbench.emulator.native.functions import inlined, native
from kbench.emulator.native.pointers import Array, Byte, Struct, Word, address_of, at
from kbench.emulator.native.primitives import fill_bytes, shift_in_zeros
from kbench.replay.history.nodes import Estimate, Node, Operand, Role, Trait
from kbench.replay.numbers import FIRST_FLOAT, Format

NODE_BYTES = ctypes.sizeof(Node)
OPERAND_BYTES = ctypes.sizeof(Operand)
MOST_OPERANDS = 1 << 10


class Shadow(Struct):
    """References from outside the record. Only those from `low` up to `high` may be other than 0."""

    references: Array[Word]
    low: int
    high: int


class Mark(IntEnum):
    """What `Graph.renumbered` says of a node until it gets its new number."""

    LIVE = 1
    INGREDIENT = 2
    PINNED = 4


class Meaning(Struct):
    """What the recomputation needs to know about a site."""

    line: Word
    launch: Word
    rule: Byte
    clamp: Byte
    accuracy: Byte


class Graph(Struct):
    nodes: Array[Node]
    node_count: int
    operands: Array[Operand]
    operand_count: int
    moments: Array[Word]
    """For each node, how much work its block had done. By that it is found in the log of its thread."""
    renumbered: Array[Word]
    shadows: Array[Shadow]
    shadow_count: int
    limit: int
    """Once live nodes take more bytes than this, they are condensed."""
    collect_at: int

    meanings: Array[Meaning]
    estimates: Array[Estimate]
    settled: int
    """The nodes below this have their estimates. It is 0 until something is condensed."""
    makers: Array[Word]
    depths: Array[Byte]
    samples: Shadow
    """Nodes that are kept to stand for all that was condensed: see `collecting`."""
    values: Annotated[Array[float], MOST_OPERANDS]
    factors: Annotated[Array[float], 2]
    probe_squares: float
    rounded_operands: int
    """These three are of the node that is being weighed. `factors` are its first operands, as recorded."""

    # Where and by which thread the next node is made, and the operands that have been gathered for it.
    site: int
    block: int
    thread: int
    decision: int
    ordinal: int
    moment: int
    gathered: Annotated[Array[Operand], MOST_OPERANDS]
    gathered_count: int


@inlined
def bytes_of(bits: int, first: int, size: int) -> int:
    part: int = shift_in_zeros(bits, 8 * first) & shift_in_zeros(-1, 64 - 8 * size)
    return part


@inlined
def shifted(references: Array[Word], count: int) -> Array[Word]:
    return at(Array[Word], address_of(references) + 4 * count)


@inlined
def refer(references: Array[Word], node: int, size: int) -> None:
    for byte in range(size):
        references[byte] = 8 * node + byte


@inlined
def gather_reference(g: Graph, reference: int, bits: int, size: int, form: int) -> None:
    operand = g.gathered[g.gathered_count]
    g.gathered_count += 1
    operand.bits = bits
    operand.reference = reference
    operand.size = size
    operand.format = form


@inlined
def add_node(g: Graph, role: int, bits: int, size: int, form: int, first_gathered: int) -> int:
    """Its operands are those gathered from `first_gathered` on."""
    index = g.node_count
    g.node_count = index + 1
    node = g.nodes[index]
    first = g.operand_count
    count = g.gathered_count - first_gathered
    traits = 0
    for position in range(count):
        operand = g.gathered[first_gathered + position]
        copy_operand(g.operands[first + position], operand)
        traits |= g.nodes[operand.reference >> 3].traits
    g.operand_count = first + count
    g.gathered_count = first_gathered
    node.bits = bits
    node.address = 0
    node.site = g.site
    node.block = g.block
    node.first_operand = first
    node.decision = g.decision
    node.name = 0
    node.ordinal = g.ordinal
    g.moments[index] = g.moment
    node.thread = g.thread
    node.operand_count = count
    node.role = role
    node.size = size
    node.format = form
    node.traits = traits
    return index


@inlined
def copy_operand(target: Operand, source: Operand) -> None:
    for word in range(OPERAND_BYTES // 8):
        at(Array[int], address_of(target))[word] = at(Array[int], address_of(source))[word]


@inlined
def _run_length(references: Array[Word], size: int) -> int:
    """How many of the first bytes are consecutive bytes of one node, or all belong to no node."""
    first = references[0]
    length = 1
    if first < 8:
        while length < size and references[length] < 8:
            length += 1
    else:
        while length < min(size, 8 - (first & 7)) and references[length] == first + length:
            length += 1
    return length


@inlined
def gather(g: Graph, references: Array[Word], bits: int, size: int, form: int) -> None:
    """Take bytes as one operand of the next node."""
    reference = references[0]
    if _run_length(references, size) < size:
        reference = _mixed(g, references, bits, size)
    gather_reference(g, reference, bits, size, form)


@native
def _mixed(g: Graph, references: Array[Word], bits: int, size: int) -> int:
    first = g.gathered_count
    byte = 0
    while byte < size:
        length = _run_length(shifted(references, byte), size - byte)
        if references[byte] >= 8:
            part = bytes_of(bits, byte, length)
            gather_reference(g, references[byte], part, length, Format.UNSIGNED)
        byte += length
    return 8 * add_node(g, Role.MIXED, bits, size, Format.UNSIGNED, first)


@inlined
def is_float(g: Graph, reference: int) -> bool:
    return g.nodes[reference >> 3].format >= FIRST_FLOAT


@inlined
def is_whole(g: Graph, references: Array[Word], size: int) -> bool:
    first = references[0]
    return not first & 7 and g.nodes[first >> 3].size == size and _run_length(references, size) == size


@inlined
def piece_length(g: Graph, references: Array[Word], size: int, grain: int) -> int:
    """The length of the first number among some bytes: one float, or else up to `grain` other bytes."""
    if is_float(g, references[0]):
        return _run_length(references, size)
    length = 1
    while length < min(size, grain) and not is_float(g, references[length]):
        length += 1
    return length


@native
def pass_on(g: Graph, references: Array[Word], bits: int, size: int, role: int, pointer: int) -> Node:
    """Make the bytes refer to a new node that has the old ones as its operand."""
    form = g.nodes[references[0] >> 3].format if is_whole(g, references, size) else Format.UNSIGNED
    gather(g, references, bits, size, form)
    return place_node(g, references, bits, size, role, form, pointer)


@inlined
def place_node(
    g: Graph, references: Array[Word], bits: int, size: int, role: int, form: int, pointer: int
) -> Node:
    if g.nodes[pointer >> 3].traits & Trait.FROM_MEMORY:
        gather_reference(g, pointer, 0, 8, Format.ADDRESS)
    index = add_node(g, role, bits, size, form, 0)
    refer(references, index, size)
    return g.nodes[index]


@inlined
def bytes_used(g: Graph) -> int:
    return g.node_count * NODE_BYTES + g.operand_count * OPERAND_BYTES


@native
def spread_marks(g: Graph, is_followed: Array[Byte]) -> None:
    """Mark in `renumbered` all that the marked nodes lead to, through the operands in `is_followed`."""
    index = g.node_count - 1
    while index:
        node = g.nodes[index]
        if g.renumbered[index]:
            for position in range(node.first_operand, node.first_operand + node.operand_count):
                if is_followed[position]:
                    g.renumbered[g.operands[position].reference >> 3] = 1
        index -= 1
    g.renumbered[0] = 0


@native
def find_passes(g: Graph, last: int, in_any_thread: bool, found: Array[Word]) -> int:
    """List and count the passes of a loop: nodes at the site of `last`, each depending on the next."""
    reached = g.renumbered
    fill_bytes(address_of(reached), 0, 4 * (last + 1))
    model = g.nodes[last]
    count = 0
    index = last
    while index:
        node = g.nodes[index]
        if index == last or reached[index] == count:
            is_own = in_any_thread or (node.thread == model.thread and node.block == model.block)
            if node.site == model.site and node.role == model.role and is_own:
                found[count] = index
                count += 1
            for position in range(node.first_operand, node.first_operand + node.operand_count):
                reached[g.operands[position].reference >> 3] = count
        index -= 1
    return count


@native
def follow_links(g: Graph, start: int, links: Array[Word], found: Array[Word]) -> int:
    """List and count the nodes from `start` on, each being the link of the one before, until a link is 0."""
    count = 0
    node = start
    while node and count < g.node_count:
        found[count] = node
        count += 1
        node = links[node]
    return count
