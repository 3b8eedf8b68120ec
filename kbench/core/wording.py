"""How messages spell counts, lists, elements, numbers and sizes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kbench.core.comparison import members
from kbench.core.findings import Dim3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def enumerated(items: Iterable[object]) -> str:
    """Such as `0, 2 and 3`."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def element(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def number(value: Any) -> str:
    if np.asarray(value).dtype.names:
        return f"({', '.join(map(number, members(np.asarray(value))))})"
    plain = np.asarray(value).item()
    return f"{plain:.8g}" if isinstance(plain, float | complex) else str(plain)


def told_apart(one: Any, other: Any, spell: Callable[[Any], str] = number) -> tuple[str, str]:
    """Two numbers, with all their digits where `spell` would make different ones look alike."""
    if spell(one) != spell(other) or np.asarray(one).dtype.names or one == other:
        return spell(one), spell(other)
    return str(np.asarray(one).item()), str(np.asarray(other).item())


def extents(dim: Dim3) -> str:
    return "x".join(map(str, dim)).removesuffix("x1").removesuffix("x1")
