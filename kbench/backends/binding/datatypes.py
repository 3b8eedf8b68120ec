"""Which NumPy dtypes go with which of the kernel's types."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kbench.core.arguments import as_dtype
from kbench.core.comparison import is_floating
from kbench.core.types import KIND_CODES, Type

# The narrow floats are structs around an integer, so only their names tell them apart.
NARROW_FLOATS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
ALIASES = {
    "half": "__half",
    "nv_half": "__half",
    "nv_bfloat16": "__nv_bfloat16",
    # These are PyTorch's.
    "Half": "__half",
    "BFloat16": "__nv_bfloat16",
    "Float8_e4m3fn": "__nv_fp8_e4m3",
    "Float8_e5m2": "__nv_fp8_e5m2",
}


def scalar_dtype(type: Type) -> np.dtype[Any] | None:
    """The dtype that `type` is, or None for an aggregate or a pointer."""
    name = type.name.split()[-1] if type.name else ""
    narrow = NARROW_FLOATS.get(ALIASES.get(name, name))
    if narrow and type.size <= as_dtype(narrow).itemsize:
        return as_dtype(narrow)
    return (
        np.dtype(f"{KIND_CODES[type.kind]}{type.size}")
        if type.kind in KIND_CODES and type.size <= 8
        else None
    )


def scalar_type(dtype: np.dtype[Any], name: str | None = None) -> Type:
    for struct, narrow in NARROW_FLOATS.items():
        if dtype.name == narrow:
            return Type("struct", struct, dtype.itemsize)
    kinds: dict[str, Any] = {code: kind for kind, code in KIND_CODES.items()}
    return Type(kinds.get(dtype.kind, "struct"), name or dtype.name, dtype.itemsize)


def leaves(type: Type, offset: int = 0) -> Iterator[tuple[int, Type]]:
    """The scalars and pointers within `type`, with their offsets. An array gives only its first element."""
    if scalar_dtype(type) is not None or type.kind not in ("array", "struct"):
        yield offset, type
    elif type.element is not None:
        yield from leaves(type.element, offset)
    else:
        for _, start, member in type.members:
            yield from leaves(member, offset + start)


def wanted_dtype(element: Type, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """What an array of `element` should hold, if `dtype` is surely a mistake."""
    inner = {scalar_dtype(leaf) for _, leaf in leaves(element)}
    wanted = inner.pop() if len(inner) == 1 else None
    if wanted is None or dtype.names or wanted == dtype:
        return None
    if element.size > wanted.itemsize and _may_carry(wanted, dtype):
        return None
    return None if _may_stand_for(wanted, dtype, element.name) else wanted


def _may_carry(lane: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """Vector types such as uint4 and float4 serve to move many narrower elements at once."""
    if lane.kind in "iu":
        return lane.kind == "u" or dtype.itemsize <= lane.itemsize
    return lane.itemsize >= 4 and dtype.itemsize <= 2


def _may_stand_for(wanted: np.dtype[Any], dtype: np.dtype[Any], name: str) -> bool:
    if is_floating(wanted):
        is_complex_of_it = dtype.kind == "c" and dtype.itemsize == 2 * wanted.itemsize
        is_raw_bits = wanted.itemsize <= 2 and dtype.kind == "u" and dtype.itemsize == wanted.itemsize
        return is_complex_of_it or is_raw_bits
    is_bytes = wanted == np.uint8 or (name.split()[-1] == "char" and "signed" not in name)
    if dtype.itemsize == wanted.itemsize:
        return wanted.kind == "u" or wanted.itemsize == 1 or not is_floating(dtype)
    is_packed = wanted.itemsize == 4 and dtype.itemsize <= (2 if wanted.kind == "u" else 1)
    return is_bytes or is_packed
