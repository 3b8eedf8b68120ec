"""How tensor maps relate to dtypes, to the types of C++, and to Triton's descriptors."""

from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

from kbench.core.errors import Error
from kbench.core.tensor_maps import SIZE, SWIZZLES, TYPE_NAMES, TensorMap
from kbench.core.types import Type

TENSOR_MAP = Type("struct", "CUtensorMap", SIZE)


def element_type_of(dtype: np.dtype[Any]) -> str:
    """A type that the driver lacks, such as int8 or float8, is copied as unsigned integers of its size."""
    name = dtype.name if dtype.name in TYPE_NAMES else f"uint{8 * dtype.itemsize}"
    if name not in TYPE_NAMES:
        raise Error(f"A tensor map cannot hold {dtype}. View the array as elements of up to 8 bytes.")
    return name


def dtype_of_map(map: TensorMap) -> np.dtype[Any]:
    return np.dtype(TYPE_NAMES[map.element_type].removesuffix("_ftz").replace("tfloat", "float"))


def is_tensor_map(type: Type) -> bool:
    return type.kind == "struct" and type.name.removeprefix("const ") in ("CUtensorMap", "CUtensorMap_st")


def is_descriptor(value: Any) -> bool:
    return type(value).__name__ == "TensorDescriptor" and hasattr(value, "block_shape")


def map_of_descriptor(descriptor: Any, dtype: np.dtype[Any]) -> TensorMap:
    """It holds all that is needed to make the descriptor again, over a copy of its array."""
    name = "tfloat32" if getattr(descriptor, "round_f32_to_tf32", False) else element_type_of(dtype)
    swizzle = descriptor.layout.swizzle_byte_width if hasattr(descriptor, "layout") else None
    return TensorMap(
        TYPE_NAMES.index(name),
        0,
        tuple(descriptor.shape)[::-1],
        tuple(dtype.itemsize * stride for stride in descriptor.strides)[-2::-1],
        tuple(descriptor.block_shape)[::-1],
        (1,) * len(descriptor.shape),
        swizzle=SWIZZLES.index(swizzle or None),
        fills_with_nan=getattr(descriptor, "padding", None) == "nan",
    )
