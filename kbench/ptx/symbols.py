"""The user's names and types, as the debug information of a module gives them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kbench.core.types import Type as Type

WITNESS_PREFIX = "kbench_type_of_"
"""Starts the name of a pointer that the CUDA front end declares only to record a shared variable's type."""

_ARRAY_SYMBOL = re.compile(r"kbench_array\$(\w+)\$(\w+)\$(\d{1,9})\$(\d{1,9}(?:x\d{1,9})*)\$", re.ASCII)
_KINDS: dict[str, Any] = {"float": "float", "int": "signed", "uint": "unsigned", "bool": "bool"}


@dataclass(frozen=True, slots=True)
class Name:
    """A source variable or parameter, and where it lives."""

    name: str
    type: Type
    line: int
    registers: tuple[str, ...] = ()
    """Every PTX register that holds it at some point."""
    symbol: str | None = None
    """The PTX variable that holds it, such as a shared array, a parameter or `__local_depot0`."""
    offset: int = 0
    """Its place within `symbol`."""
    scope: tuple[str, str] | None = None
    """For a local variable, the labels at which its block starts and ends."""


@dataclass(slots=True)
class FunctionNames:
    parameters: list[Name] = field(default_factory=list)
    variables: list[Name] = field(default_factory=list)
    """Locals of every scope, and those of functions inlined into this one."""


@dataclass(slots=True)
class Names:
    functions: dict[str, FunctionNames] = field(default_factory=dict)
    """By the function's name in the PTX."""
    variables: dict[str, Name] = field(default_factory=dict)
    """Shared, constant and global variables by their names in the PTX, wherever they are declared."""


def identifier(name: str) -> str:
    """A Python name as PTX can spell it."""
    return re.sub(r"\W|^_$", lambda match: f"u{ord(match[0]):04x}", name, flags=re.ASCII)


def array_symbol(name: str, dtype: str, item_size: int, shape: Sequence[int], unique: str) -> str:
    """A name for a PTX variable that describes it, for a front end whose compiler writes no DWARF."""
    extents = "x".join(map(str, shape)) or "1"
    return f"kbench_array${identifier(name)}${identifier(dtype)}${item_size}${extents}${unique}"


def described_array(symbol: str, size: int) -> Name | None:
    """What `array_symbol` was given, if it made this name."""
    if not (match := _ARRAY_SYMBOL.match(symbol)):
        return None
    name, dtype, item_size, extents = match.groups()
    element = Type(_KINDS.get(dtype.rstrip("0123456789"), "struct"), dtype, int(item_size))
    shape = tuple(map(int, extents.split("x")))
    return Name(name, Type("array", f"{dtype}{list(shape)}", size, element, shape), 0, symbol=symbol)
