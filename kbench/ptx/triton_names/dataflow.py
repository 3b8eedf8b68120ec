"""A PTX function as a graph: which instruction makes each value, within which statement, and which use it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from kbench.ptx.syntax import Address, Function, Group, Instruction, Literal, Operand, Register, Symbol
from kbench.ptx.triton_names.source import Statement

Frames: TypeAlias = tuple[Statement, ...]
"""The statement that an instruction belongs to, and then each call that it was inlined through."""

_TYPE = re.compile(r"[bsu]\d+|(?:b?f16|e4m3|e5m2)(?:x2)?|t?f32|f64|pred")
_NO_RESULT = ("bar", "barrier", "bra", "call", "ret")


@dataclass(eq=False)
class Node:
    """An instruction, or a leaf: a "literal", a special register, or a value that a loop has "carried"."""

    name: str
    modifiers: tuple[str, ...] = ()
    operands: list["Node"] = field(default_factory=list)
    frames: Frames = ()
    is_in_library: bool = False
    line: int = 0
    """Of the PTX."""
    results: tuple[str, ...] = ()
    users: list["Node"] = field(default_factory=list)
    moved: "Node | None" = None
    """If it only passes a value on, between registers or threads or through shared memory, what made that."""
    has_crossed: bool = False
    """Within its statement, it depends on a value from another thread."""
    is_positional: bool = False
    """It depends on nothing but constants and the thread's own index."""
    is_pointer: bool = False
    defaults: list["Node"] = field(default_factory=list)
    """For a masked load, the moves that fill its registers beforehand."""

    @property
    def maker(self) -> "Node":
        return self.moved or self

    @property
    def types(self) -> list[str]:
        return [each for each in self.modifiers if _TYPE.fullmatch(each)]

    def is_within(self, frames: Frames) -> bool:
        if self.frames[-len(frames) :] == frames:
            return True
        # For its own functions, Triton 3.4 records only the outermost call.
        return self.is_in_library and self.frames == frames[-1:]

    def readers(self, through: tuple[str, ...] = ("mov",)) -> list["Node"]:
        """Its users, looking through the instructions that are named in `through`."""
        found, seen, pending = list[Node](), {self}, [self]
        while pending:
            for user in pending.pop().users:
                if user not in seen:
                    seen.add(user)
                    (pending if user.name in through else found).append(user)
        return found


def nodes_of(
    function: Function, pointers: set[str], locate: Callable[[Instruction], tuple[Frames, bool]]
) -> list[Node]:
    """`locate` gives an instruction's frames, and whether it comes from one of Triton's own functions.

    `pointers` names the parameters that are addresses.
    """
    body = function.body or []
    nodes = [_node(instruction, *locate(instruction)) for instruction in body]
    writers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for register in node.results:
            writers[register].append(node)
    loops = list(_loops(function))
    latest: dict[str, Node] = {}
    stored: dict[Frames, Node] = {}
    predicates = {each.operands[0]: each for each in body if each.opcode == "mov.pred"}
    for instruction, node in zip(body, nodes, strict=True):
        read = instruction.operands[bool(node.results) :]
        for register in _registers((*read, instruction.guard) if instruction.guard else read):
            for writer in writers.get(register, ()):
                if writer.line <= node.line or any(
                    writer.line in each and node.line in each for each in loops
                ):
                    writer.users.append(node)
        for operand in _flattened(read):
            if isinstance(operand, Register):
                node.operands.append(_value_in(operand.name, node, latest, writers, loops))
            elif isinstance(operand, Address):
                node.is_pointer = isinstance(operand.base, Symbol) and operand.base.name in pointers
            else:
                node.operands.append(Node("literal" if isinstance(operand, Literal) else "symbol"))
        if node.modifiers[:1] == ("mma_async",):
            start = _value_in(node.results[0], node, latest, writers, loops)
            _accumulate(node, start if _keeps_sums(instruction, predicates) else Node("literal"))
        _classify(node, stored)
        if instruction.guard and node.name == "ld":
            before = (latest[each] for each in node.results if each in latest)
            node.defaults = [each for each in before if each.name == "mov" and each.frames == node.frames]
        latest |= dict.fromkeys(node.results, node)
    return nodes


def _loops(function: Function) -> Iterator[range]:
    """The lines of PTX from the target of each backward branch to the branch."""
    body = function.body or []
    for index, branch in enumerate(body):
        target = branch.operands[0] if branch.opcode.startswith("bra") else None
        if isinstance(target, Symbol) and (start := function.labels.get(target.name, len(body))) <= index:
            yield range(body[start].ptx_line, branch.ptx_line + 1)


def _node(instruction: Instruction, frames: Frames, is_in_library: bool) -> Node:
    name, *modifiers = instruction.opcode.replace("::", ".").split(".")
    first = () if name in _NO_RESULT else instruction.operands[:1]
    results = tuple(each.name for each in _flattened(first) if isinstance(each, Register))
    return Node(name, tuple(modifiers), [], frames, is_in_library, instruction.ptx_line, results)


def _value_in(
    register: str, reader: Node, latest: dict[str, Node], writers: dict[str, list[Node]], loops: list[range]
) -> Node:
    if register not in writers:
        return Node(register.partition(".")[0], is_positional=register.startswith("%tid"))
    if (writer := latest.get(register)) is None:
        return Node("carried")
    entered = (loop for loop in loops if reader.line in loop and writer.line not in loop)
    if any(other.line in loop for loop in entered for other in writers[register]):
        return Node("carried", is_pointer=writer.is_pointer)
    return writer


def _keeps_sums(wgmma: Instruction, predicates: dict[Operand, Instruction]) -> bool:
    """False if a `wgmma` is sure to start from zero. `predicates` has the moves that set those."""
    keeps = wgmma.operands[3]
    return (predicates[keeps].operands[1] if keeps in predicates else keeps) != Literal(0)


def _accumulate(node: Node, start: Node) -> None:
    """A `wgmma` adds to its own results. It counts as an `mma` whose last operand is what they held."""
    node.name = "mma"
    node.operands.append(start)
    start.users.append(node)


def _classify(node: Node, stored: dict[Frames, Node]) -> None:
    """`stored` has the latest value that each statement put in shared memory."""
    operands, is_shared = node.operands, "shared" in node.modifiers
    is_literal = [each.maker.name == "literal" for each in operands]
    # sm_80 has no other arithmetic on bfloat16 than this, so it multiplies by 1 or adds -0.
    if node.name == "fma" and node.modifiers[-1].startswith("bf16") and any(is_literal[1:]):
        node.name, node.operands = ("mul", operands[:2]) if is_literal[2] else ("add", operands[::2])
    if node.name == "shfl" or (node.name == "mov" and (all(is_literal) or not any(is_literal))):
        node.moved = operands[0].maker if operands else None
    elif is_shared and node.name in ("st", "stmatrix", "cp"):
        stored[node.frames] = node if node.name == "cp" else operands[0].maker
    elif is_shared and node.name in ("ld", "ldmatrix"):
        node.moved = stored.get(node.frames)
    if node.name in ("add", "mad", "mov", "selp", "sub"):
        node.is_pointer = any(each.is_pointer for each in operands)
    crosses = node.name in ("shfl", "redux") or (is_shared and node.name == "ld")
    node.has_crossed = crosses or any(each.has_crossed and each.frames == node.frames for each in operands)
    node.is_positional = any(each.is_positional for each in operands) and all(
        each.is_positional or literal for each, literal in zip(operands, is_literal, strict=True)
    )


def _flattened(operands: tuple[Operand, ...]) -> Iterator[Operand]:
    for operand in operands:
        yield from _flattened(operand.items) if isinstance(operand, Group) else (operand,)


def _registers(operands: tuple[Operand, ...]) -> set[str]:
    bases = (each.base if isinstance(each, Address) else each for each in _flattened(operands))
    return {each.name for each in bases if isinstance(each, Register)}
