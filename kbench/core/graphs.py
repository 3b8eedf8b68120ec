"""Finds what can be reached in a directed graph."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def closure(starts: Iterable[T], onward: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts`, and all that any number of steps `onward` lead to."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        fresh = set(onward(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen
