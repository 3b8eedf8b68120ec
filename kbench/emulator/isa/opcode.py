"""Matches an opcode against the instruction tables.

A table's row is a function that consumes the modifiers it understands. It matches only if none is left over.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from kbench.emulator.native.values import F32, F64, PRED, Scalar

T = TypeVar("T")

SIGNED = ("s16", "s32", "s64")
UNSIGNED = ("u16", "u32", "u64")
INTEGERS = (*SIGNED, *UNSIGNED)
UNTYPED = ("b16", "b32", "b64")
WIDE_INTEGERS = ("s32", "u32", "s64", "u64")
MOVABLE = ("f32", "f64", *UNTYPED, *INTEGERS)


class MismatchError(Exception):
    """Raised by a table's row when the instruction is not one that it describes."""


class Opcode:
    """As in ptxas, modifiers may come in any order, except that types keep theirs."""

    def __init__(self, text: str, results: int = 0, sources: int = 0) -> None:
        self.name, *self.modifiers = text.split(".")
        self.results = results
        self.sources = sources

    def maybe(self, *choices: str) -> str:
        """Take the first modifier that is among `choices`, or else give the empty string."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def flag(self, modifier: str) -> bool:
        return bool(self.maybe(modifier))

    def take(self, *choices: str) -> str:
        modifier = self.maybe(*choices)
        require(bool(modifier))
        return modifier

    def type(self, *choices: str) -> Scalar:
        return scalar(self.take(*choices))


def require(condition: bool) -> None:
    if not condition:
        raise MismatchError


def scalar(name: str) -> Scalar:
    """The type in which an integer, untyped, predicate, f32 or f64 operand is handled."""
    special = {"pred": PRED, "f32": F32, "f64": F64}
    return special.get(name) or Scalar("s" if name[0] == "s" else "u", int(name[1:]))


def first_match(
    tables: Iterable[Mapping[str, Callable[[Opcode], T]]], text: str, results: int = 0, sources: int = 0
) -> T | None:
    """Return the result of the first row that consumes every modifier of `text`, or None."""
    for table in tables:
        opcode = Opcode(text, results, sources)
        if opcode.name not in table:
            continue
        try:
            made = table[opcode.name](opcode)
        except MismatchError:
            continue
        if not opcode.modifiers:
            return made
    return None
