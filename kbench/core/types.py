"""The types of a kernel's parameters and variables."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True, eq=False)
class Type:
    """A C++ type, with typedefs resolved and qualifiers ignored."""

    kind: Literal["void", "bool", "signed", "unsigned", "float", "pointer", "array", "struct"]
    name: str
    """As the user would write it, such as `const float*`."""
    size: int
    element: "Type | None" = None
    """What a pointer or reference points to, or what an array holds."""
    shape: tuple[int, ...] = ()
    """All the extents of an array, so `element` is never itself an array. An unsized extent is 0."""
    members: list[tuple[str, int, "Type"]] = field(default_factory=list, repr=False)
    """The name, byte offset and type of each data member, inherited ones included."""


VOID = Type("void", "void", 0)
KIND_CODES = {"bool": "b", "signed": "i", "unsigned": "u", "float": "f"}
"""NumPy's letter for each kind of number."""
