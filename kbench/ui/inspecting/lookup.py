"""Looks up what a request refers to by number."""

from collections.abc import Sequence
from typing import TypeVar

from kbench.core.errors import Error
from kbench.core.wording import counted

T = TypeVar("T")


def numbered(items: Sequence[T], number: int, noun: str) -> T:
    if not 0 <= number < len(items):
        raise Error(f"There is no {noun} {number} among {counted(len(items), noun)}, counted from 0.")
    return items[number]
