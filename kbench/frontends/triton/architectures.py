"""Chooses the GPU architecture that a Triton kernel is compiled for, such as 90."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from kbench.core.errors import Error
from kbench.frontends.triton.functions import is_gluon, reachable

AMPERE, HOPPER = 80, 90
FOR_E4M3 = 89
"""It has no more than Ampere, but for that type."""
NAMES = {"sm_80": AMPERE, "sm_90": HOPPER}

_asks_for_hopper: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def named_architecture(name: str | None) -> int | None:
    if name is None:
        return None
    if not isinstance(name, str) or name not in NAMES:
        raise Error(f"arch is {name!r}. Choose {' or '.join(map(repr, NAMES))}, which the emulator can run.")
    return NAMES[name]


def default_architecture(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> int:
    """Hopper for a launch that has no meaning without it, or that an older GPU would do in another way."""
    if function.fn not in _asks_for_hopper:
        trees = (ast.parse(each.src) for each in reachable(function))
        _asks_for_hopper[function.fn] = any(_is_hoppers(node) for tree in trees for node in ast.walk(tree))
    has_clusters = (keywords.get("num_ctas") or 1) > 1
    is_for_hopper = _asks_for_hopper[function.fn] or is_gluon(function) or has_clusters
    return HOPPER if is_for_hopper or _has_descriptor((*args, *keywords.values())) else AMPERE


def _is_hoppers(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name.endswith("_tensor_descriptor")
        case ast.keyword(arg="warp_specialize", value=value):
            return not (isinstance(value, ast.Constant) and not value.value)
    return False


def _has_descriptor(value: Any) -> bool:
    return any(map(_has_descriptor, value)) if isinstance(value, tuple) else hasattr(value, "block_shape")
