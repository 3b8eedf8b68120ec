"""C++ types from their DWARF entries."""

import math
import re
from dataclasses import replace
from typing import Literal

from kbench.core.types import VOID
from kbench.ptx.dwarf import Attribute, Cursor, Entry, Tag
from kbench.ptx.naming import plain_name
from kbench.ptx.symbols import Type

_ENCODINGS: dict[int, Literal["bool", "float", "signed"]] = {2: "bool", 4: "float", 5: "signed", 6: "signed"}
_POINTERS: dict[int, str] = {Tag.POINTER: "*", Tag.REFERENCE: "&", Tag.RVALUE_REFERENCE: "&&"}
_QUALIFIERS: dict[int, str] = {Tag.CONST: "const ", Tag.VOLATILE: "volatile "}
_AGGREGATES = (Tag.STRUCT, Tag.CLASS, Tag.UNION)
_MADE_UP_NAME = re.compile(r"__[CE]\d+|_Z.*Ut\d*_E?|")
_BASE_CLASS = "__b_"


class Types:
    def __init__(self, entries: dict[int, Entry]) -> None:
        self._entries = entries
        self._types: dict[Entry, Type] = {}
        self._unfilled: list[tuple[Entry, Type]] = []

    def of(self, entry: Entry) -> Type:
        """The type of a variable or parameter."""
        found = self._referenced(entry)
        # Members are filled in after their struct exists, so that a struct can hold a pointer to itself.
        while self._unfilled:
            aggregate, type_ = self._unfilled.pop()
            type_.members.extend(self._members(aggregate, 0))
        return found

    def _referenced(self, entry: Entry) -> Type:
        if Attribute.TYPE not in entry.attributes:
            return VOID
        target = self._entries[entry.attributes[Attribute.TYPE]]
        if target not in self._types:
            self._types[target] = self._build(target)
        return self._types[target]

    def _build(self, entry: Entry) -> Type:
        name = entry.attributes.get(Attribute.NAME, "")
        size = int(entry.attributes.get(Attribute.BYTE_SIZE, 0))
        if entry.tag == Tag.BASE_TYPE:
            return (
                Type(_ENCODINGS.get(entry.attributes[Attribute.ENCODING], "unsigned"), name, size)
                if size
                else VOID
            )
        if entry.tag == Tag.ENUMERATION:
            return Type("signed", readable_name(name), size)
        if entry.tag in _AGGREGATES:
            aggregate = Type("struct", "" if _MADE_UP_NAME.fullmatch(name) else readable_name(name), size)
            self._unfilled.append((entry, aggregate))
            return aggregate
        inner = self._referenced(entry)
        if entry.tag in _POINTERS:
            return Type("pointer", inner.name + _POINTERS[entry.tag], 8, inner)
        if entry.tag == Tag.ARRAY:
            return _array(
                inner, tuple(_extent(child) for child in entry.children if child.tag == Tag.SUBRANGE)
            )
        if entry.tag in _QUALIFIERS and inner.kind != "pointer":
            return replace(
                inner, name=_QUALIFIERS[entry.tag] + inner.name.removeprefix(_QUALIFIERS[entry.tag])
            )
        if entry.tag == Tag.TYPEDEF:
            return inner if inner.name else replace(inner, name=readable_name(name))
        return inner if entry.tag in (Tag.RESTRICT, *_QUALIFIERS) else VOID

    def _members(self, aggregate: Entry, start: int) -> list[tuple[str, int, Type]]:
        """Return the struct's members, including those of its base classes and anonymous unions."""
        members = []
        for member in aggregate.children:
            place = member.attributes.get(
                Attribute.MEMBER_LOCATION, 0 if aggregate.tag == Tag.UNION else None
            )
            if member.tag not in (Tag.MEMBER, Tag.INHERITANCE) or place is None:
                continue
            offset = start + _member_offset(place)
            name = member.attributes.get(Attribute.NAME, "")
            if name and not name.startswith(_BASE_CLASS):
                members.append((name, offset, self._referenced(member)))
            else:
                members += self._members(self._entries[member.attributes[Attribute.TYPE]], offset)
        return members


def readable_name(name: str) -> str:
    """NVIDIA's compilers leave some names mangled, such as those of lambdas and of nested types."""
    return "lambda" if name.startswith("_ZZ") and "Ul" in name and name.endswith("_") else plain_name(name)


def _member_offset(place: Cursor | int) -> int:
    if isinstance(place, int):
        return place
    expression = place.copy()
    expression.integer(1)  # Skip the operator, which only adds the offset that follows.
    return expression.leb128()


def _extent(subrange: Entry) -> int:
    return int(
        subrange.attributes.get(Attribute.COUNT, subrange.attributes.get(Attribute.UPPER_BOUND, -1) + 1)
    )


def _array(inner: Type, shape: tuple[int, ...]) -> Type:
    if inner.kind == "array" and inner.element:
        inner, shape = inner.element, shape + inner.shape
    name = inner.name + "".join(f"[{extent or ''}]" for extent in shape)
    return Type("array", name, inner.size * math.prod(shape), inner, shape)
