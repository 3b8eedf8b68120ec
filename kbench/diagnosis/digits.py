"""Spells two numbers that a sentence contrasts."""

from collections.abc import Callable
from typing import Any

import numpy as np


def told_apart(one: Any, other: Any, spell: Callable[[Any], str]) -> tuple[str, str]:
    """With all their digits, where `spell` would make different numbers look alike."""
    if spell(one) != spell(other) or np.asarray(one).dtype.names or one == other:
        return spell(one), spell(other)
    return str(np.asarray(one).item()), str(np.asarray(other).item())
