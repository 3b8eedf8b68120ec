"""How the values of a call in Python become the parameters of the entry point that Triton compiled."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from kbench.core.errors import Error
from kbench.frontends.triton.descriptors import descriptor_parameters

SCALARS = {
    **{f"{kind[0]}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype("bfloat16"),
    "u1": np.dtype(bool),
    "i1": np.dtype(bool),
}
"""By the name that Triton gives a type in a signature."""


def flattened(compiled: Any, values: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The name, Triton's type and the value of each parameter. A dict may stand for a value with fields."""
    descriptors = iter(getattr(compiled.metadata, "tensordesc_meta", None) or ())

    def parameters(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
        if isinstance(kind, tuple):
            members = value.values() if isinstance(value, dict) else value
            for position, pair in enumerate(zip(kind, members, strict=True)):
                yield from parameters(f"{name}[{position}]", *pair)
        elif kind.startswith("tensordesc"):
            descriptor = SimpleNamespace(**value) if isinstance(value, dict) else value
            yield from descriptor_parameters(name, descriptor, next(descriptors, None))
        elif kind != "constexpr":
            yield name, kind, value

    for name, kind in compiled.src.signature.items():
        yield from parameters(name, kind, values.get(name))


def scalar(place: str, kind: str, value: Any) -> np.generic:
    """`value` with exactly the type that Triton calls `kind`."""
    dtype = SCALARS[kind]
    if not isinstance(value, int if dtype.kind in "iub" else int | float):
        raise Error(f"{place} must be {kind}, not {type(value).__name__}.")
    try:
        with np.errstate(over="ignore"):
            return cast(np.generic, dtype.type(value))
    except OverflowError:
        raise Error(f"{place} is {value}, which does not fit in {kind}.") from None
