"""What a tensor map needs to know of an array's dtype, and of a descriptor that was made for Triton."""

from typing import Any

import numpy as np

from kbench.core.errors import Error
from kbench.core.tensor_maps import ELEMENT_TYPES, TensorMap

TYPE_NAMES = [name for name, _ in ELEMENT_TYPES]
SWIZZLES = (None, 32, 64, 128)


def element_type_of(dtype: np.dtype[Any]) -> str:
    """A type that the driver lacks, such as int8 or float8, is copied as unsigned integers of its size."""
    name = dtype.name if dtype.name in TYPE_NAMES else f"uint{8 * dtype.itemsize}"
    if name not in TYPE_NAMES:
        raise Error(f"A tensor map cannot hold {dtype}. View the array as elements of up to 8 bytes.")
    return name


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
