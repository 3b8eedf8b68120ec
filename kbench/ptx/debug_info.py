"""The user's names and types, from the debug information of a module."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from kbench.core.ptx import KERNELS_CACHED
from kbench.ptx.dwarf import (
    Attribute,
    Cursor,
    DebugInfo,
    Entry,
    Tag,
    read_dwarf,
    reporting_damage,
)
from kbench.ptx.dwarf_types import Types, readable_name
from kbench.ptx.naming import local_static_name
from kbench.ptx.symbols import WITNESS_PREFIX, FunctionNames, Name, Names, Type, described_array
from kbench.ptx.syntax import Module, Variable

_AT_ADDRESS, _PLUS_CONSTANT, _IN_REGISTER = 0x03, 0x23, 0x90
_DISCRIMINATOR = re.compile(r"\D_+(\d+)_?$")


class _Witness(NamedTuple):
    function: str
    name: Name


@lru_cache(maxsize=KERNELS_CACHED)
def read_names(module: Module) -> Names:
    """The result is shared between callers, who must not change it.

    A static variable whose type is not recorded gets a struct of its size, with no name and no members.
    """
    with reporting_damage():
        reader = _Reader(module, read_dwarf(module))
        reader.read()
    return reader.names


class _Reader:
    def __init__(self, module: Module, info: DebugInfo) -> None:
        self.names = Names()
        self._module = module
        self._info = info
        self._types = Types(info.entries)
        self._witnesses: dict[str, list[_Witness]] = defaultdict(list)
        self._statics = dict(module.variables)
        for function in module.functions.values():
            self._statics |= {
                n: v for n, v in function.variables.items() if v.space not in ("local", "param")
            }

    def read(self) -> None:
        for entry in self._info.entries.values():
            if entry.tag == Tag.FUNCTION:
                self._read_function(self._with_origin(entry))
            elif entry.tag == Tag.VARIABLE and _has_address(entry):
                name = self._name(entry)
                if name.symbol in self._statics and not name.name.startswith(WITNESS_PREFIX):
                    self.names.variables[name.symbol] = name
        for symbol, variable in self._statics.items():
            if described := described_array(symbol, variable.size):
                self.names.variables[symbol] = described
        if self.names.functions:
            for symbol, variable in self._statics.items():
                if symbol not in self.names.variables and (plain := local_static_name(symbol)):
                    self.names.variables[symbol] = self._witnessed(plain, variable)

    def _with_origin(self, entry: Entry) -> Entry:
        """Complete the entry of an inlined copy or a definition with the attributes of its declaration."""
        own = entry.attributes
        origin = own.get(Attribute.ABSTRACT_ORIGIN, own.get(Attribute.SPECIFICATION))
        if origin is None:
            return entry
        return Entry(
            entry.tag, self._with_origin(self._info.entries[origin]).attributes | own, entry.children
        )

    def _read_function(self, entry: Entry) -> None:
        lowered = entry.attributes.get(Attribute.LINKAGE_NAME, entry.attributes.get(Attribute.NAME, ""))
        function = FunctionNames()
        is_concrete = lowered in self._module.functions and Attribute.LOW_PC in entry.attributes
        for child, block in _declared_in(entry):
            if child.attributes.get(Attribute.NAME, "").startswith(WITNESS_PREFIX):
                witness = self._name(child)
                self._witnesses[witness.name.removeprefix(WITNESS_PREFIX)].append(_Witness(lowered, witness))
            elif is_concrete and not (name := self._name(child)).name.startswith(WITNESS_PREFIX):
                low, high = (block.attributes.get(end) for end in (Attribute.LOW_PC, Attribute.HIGH_PC))
                if child.tag == Tag.VARIABLE and isinstance(low, str) and isinstance(high, str):
                    name = replace(name, scope=(low, high))
                is_parameter = block is entry and child.tag == Tag.PARAMETER
                (function.parameters if is_parameter else function.variables).append(name)
        if is_concrete:
            self.names.functions[lowered] = function

    def _name(self, entry: Entry) -> Name:
        entry = self._with_origin(entry)
        registers: dict[str, None] = {}
        symbol, offset = None, 0
        for expression in self._locations(entry.attributes.get(Attribute.LOCATION)):
            operation = expression.integer(1)
            if operation == _IN_REGISTER:
                # The register's number is its name in ASCII, read as one big-endian integer.
                number = expression.leb128()
                registers[number.to_bytes((number.bit_length() + 7) // 8).decode(errors="replace")] = None
            elif operation == _AT_ADDRESS:
                symbol = str(expression.address())
                offset = (
                    expression.leb128()
                    if expression.more() and expression.integer(1) == _PLUS_CONSTANT
                    else 0
                )
        name = readable_name(entry.attributes.get(Attribute.NAME, ""))
        line = int(entry.attributes.get(Attribute.LINE, 0))
        return Name(name, self._types.of(entry), line, tuple(registers), symbol, offset)

    def _locations(self, location: Cursor | int | None) -> Iterator[Cursor]:
        """Yield the location expressions.

        An integer is the offset of a list with one for each range of instructions.
        """
        if isinstance(location, int):
            ranges = Cursor(self._info.locations, location)
            while (ranges.address(), ranges.address()) != (0, 0):
                yield from self._locations(ranges.block(ranges.integer(2)))
        elif location and location.more():
            yield location.copy()

    def _witnessed(self, name: str, variable: Variable) -> Name:
        # A function's static is mangled as _ZZ<function>E<name>. A second one of that name adds _0, and so
        # on.
        namesakes = [
            witness.name
            for witness in self._witnesses[name]
            if variable.name.startswith(f"_ZZ{_encoding(witness.function)}E{len(name)}{name}")
        ]
        later = _DISCRIMINATOR.search("x" + variable.name.rpartition(name)[2])
        index = int(later[1]) + 1 if later else 0
        if (
            index < len(namesakes)
            and (type_ := namesakes[index].type.element)
            and type_.size == variable.size
        ):
            return replace(
                namesakes[index], name=name, type=type_, registers=(), symbol=variable.name, offset=0
            )
        return Name(name, Type("struct", "", variable.size), 0, symbol=variable.name)


def _encoding(function: str) -> str:
    return function[2:] if function.startswith("_Z") else f"{len(function)}{function}"


def _has_address(entry: Entry) -> bool:
    location = entry.attributes.get(Attribute.LOCATION)
    return isinstance(location, Cursor) and location.more() and location.copy().integer(1) == _AT_ADDRESS


def _declared_in(scope: Entry) -> Iterator[tuple[Entry, Entry]]:
    """Each variable or parameter, with the innermost block that holds it."""
    for child in scope.children:
        if child.tag in (Tag.PARAMETER, Tag.VARIABLE):
            yield child, scope
        elif child.tag in (Tag.LEXICAL_BLOCK, Tag.INLINED_CALL):
            yield from _declared_in(child)
