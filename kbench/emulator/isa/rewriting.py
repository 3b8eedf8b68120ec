"""Helpers for expanding a compound instruction into simpler ones."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

from kbench.emulator.isa.opcode import MismatchError, Opcode, require
from kbench.ptx.syntax import Address, Group, Instruction, Literal, Operand, Register

T = TypeVar("T")

Written: TypeAlias = "Operand | int | list[Register] | list[Operand]"
"""A number stands for a literal, and a list for operands in braces."""

LANE = Register("%laneid")


class Fresh(Protocol):
    def __call__(self, type_name: str, name: str = "", /) -> Register:
        """Declare a temporary register. Calls with the same `name` return the same register."""


class Rewriter:
    def __init__(self, compound: Instruction, fresh: Fresh, types: Mapping[str, str]) -> None:
        self.compound = compound
        self.fresh = fresh
        self.types = types
        self.instructions: list[Instruction] = []

    def operands(self, fewest: int, most: int | None = None) -> tuple[Operand, ...]:
        require(fewest <= len(self.compound.operands) <= (most or fewest))
        return self.compound.operands

    def emit(self, opcode: str, *operands: Written, guard: Register | None = None) -> None:
        written = tuple(map(as_operand, operands))
        self.instructions.append(self.compound._replace(opcode=opcode, operands=written, guard=guard))

    def compute(self, opcode: str, *sources: Written) -> Register:
        """Emit an instruction, and return the new register that receives its result."""
        result_type = opcode.split(".")[-2 if opcode.startswith("cvt.") else -1]
        wide = ".wide." in opcode or result_type.endswith("64")
        is_predicate = opcode.startswith(("setp", "isspacep")) or result_type == "pred"
        result = self.fresh("pred" if is_predicate else "b64" if wide else "b32")
        self.emit(opcode, result, *sources)
        return result

    def pointer(self, operand: Operand, space: str) -> Register:
        """Compute the address into a register, which has 32 bits for shared memory and 64 otherwise."""
        address = expect(operand, Address)
        return self.compute(f"add.{pointer_type(space)}", address.base or 0, address.offset)

    def require_aligned(self, pointer: Register, space: str, size: int) -> None:
        self.emit("kbench.aligned.shared" if space == ".shared" else "kbench.aligned", pointer, size)


def as_operand(written: Written) -> Operand:
    if isinstance(written, int):
        return Literal(written)
    return Group("{", tuple(written)) if isinstance(written, list) else written


def expect(operand: Operand, kind: type[T]) -> T:
    if not isinstance(operand, kind):
        raise MismatchError
    return operand


def items(operand: Operand, count: int) -> Sequence[Operand]:
    found = operand.items if isinstance(operand, Group) else (operand,)
    require(len(found) == count)
    return found


def displaced(operand: Operand, offset: int) -> Address:
    address = expect(operand, Address)
    return Address(address.base, address.offset + offset)


def take_space(opcode: Opcode, *others: str) -> str:
    """The state space with its dot, or the empty string for a generic address."""
    space = opcode.maybe("shared", "shared::cta", "shared::cluster", *others).partition("::")[0]
    return space and f".{space}"


def pointer_type(space: str) -> str:
    return "u32" if space == ".shared" else "u64"
