"""A tensor map, which tells the TMA instructions how to cut a tensor into boxes, and its 128 bytes.

The driver's own layout is secret, so this one is ours. The address comes first, where it is found and
translated like any pointer among a kernel's parameters.
"""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

from kbench.core.arithmetic import ceil_div

SIZE = 128
ALIGNMENT = 64
MOST_DIMENSIONS = 5
ELEMENT_TYPES = (
    *(("uint8", 1), ("uint16", 2), ("uint32", 4), ("int32", 4), ("uint64", 8), ("int64", 8), ("float16", 2)),
    *(
        ("float32", 4),
        ("float64", 8),
        ("bfloat16", 2),
        ("float32_ftz", 4),
        ("tfloat32", 4),
        ("tfloat32_ftz", 4),
    ),
)
"""The name and the size of each CUtensorMapDataType, but for the packed ones."""

TYPE_NAMES = tuple(name for name, _ in ELEMENT_TYPES)
LIMITS = {
    "tensorRank": MOST_DIMENSIONS,
    "globalDim": 2**32,
    "globalStrides": 2**40 - 1,
    "boxDim": 256,
    "pixelsPerColumn": 1024,
    "elementStrides": 8,
}
CORNER_BITS = {3: 16, 4: 8, 5: 5}
"""For each rank of an im2col map, the size of a corner and of an instruction's offset."""
MARK = int.from_bytes(b"kbTM", "little")
NO_MAP = "128 bytes that are no tensor map"
"""What a finding calls those that lack the mark."""

_LAYOUT = struct.Struct("<Q6I4Q5I5I5I2H")
_FIRST_FLOAT_TYPE = 6
_LARGEST_BOX = 228 << 10
SWIZZLES = (None, 32, 64, 128)


class Field(IntEnum):
    """Offsets into the 128 bytes. Counts are stored less one, so that a kernel can start a map from zeros."""

    ADDRESS = 0
    MARK = 8
    RANK = 12
    ELEMENT_TYPE = 16
    INTERLEAVE = 20
    SWIZZLE = 24
    FILL = 28
    STRIDES = 32
    SHAPE = 64
    BOX = 84
    CORNERS = 92
    """An im2col map's box has two numbers. Pairs of 16-bit corners take the place of the others."""
    ELEMENT_STRIDES = 104
    IS_IM2COL = 124
    L2_PROMOTION = 126


@dataclass(frozen=True, slots=True)
class TensorMap:
    """The arguments of cuTensorMapEncodeTiled. Dimensions go from the innermost outwards."""

    element_type: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, for each dimension after the first."""
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    fills_with_nan: int = 0
    corners: tuple[tuple[int, int], ...] = ()
    """For cuTensorMapEncodeIm2col, the lower and the upper one along each axis of the image.

    `box` is then channelsPerPixel and pixelsPerColumn.
    """

    def problem(self) -> str | None:
        """Why the driver would refuse it, if it would."""
        for name, value, count in (
            ("tensorDataType", self.element_type, len(ELEMENT_TYPES)),
            ("interleave", self.interleave, 3),
            ("swizzle", self.swizzle, len(SWIZZLES)),
            ("l2Promotion", self.l2_promotion, 4),
            ("oobFill", self.fills_with_nan, 2),
        ):
            if not 0 <= value < count:
                return f"{name} is {value}, which compute capability 9.0 does not have"
        for name, values, least in (
            ("tensorRank", (len(self.shape),), 3 if self.interleave else 1),
            ("globalDim", self.shape, 1),
            ("globalStrides", self.strides, 0),
            ("boxDim", self.box[:1] if self.corners else self.box, 1),
            ("pixelsPerColumn", self.box[1:] if self.corners else (), 1),
            ("elementStrides", self.element_strides, 1),
        ):
            most = LIMITS[name]
            if bad := [value for value in values if not least <= value <= most]:
                return f"{name} has {bad[0]:,}, and must lie between {least} and {most:,}"
        alignment = 32 if self.interleave == 2 else 16
        if self.address % alignment:
            return f"globalAddress must be aligned to {alignment} bytes"
        if bad := [stride for stride in self.strides if stride % alignment]:
            return f"globalStrides has {bad[0]:,}, and must be multiples of {alignment} bytes"
        row, span = self.box[0] * ELEMENT_TYPES[self.element_type][1], SWIZZLES[self.swizzle]
        if row % 16:
            return f"a row of the box has {row} bytes, and must have a multiple of 16"
        if not self.interleave and span and row > span:
            return f"a row of the box has {row} bytes, and the swizzle allows {span}"
        steps = (1,) if self.corners else self.element_strides[1:]
        size = row * math.prod(
            ceil_div(length, step) for length, step in zip(self.box[1:], steps, strict=True)
        )
        if size > _LARGEST_BOX:
            return f"the box has {size:,} bytes, and may have at most {_LARGEST_BOX:,}"
        if self.fills_with_nan and self.element_type < _FIRST_FLOAT_TYPE:
            return "only a floating type can be filled with NaN"
        return self._corner_problem() if self.corners else None

    def _corner_problem(self) -> str | None:
        limit = 1 << CORNER_BITS[len(self.shape)] - 1
        for length, corners in zip(self.shape[1:], self.corners, strict=False):
            if bad := [corner for corner in corners if not -limit <= corner < limit]:
                return f"a corner is {bad[0]:,}, and must lie between {-limit:,} and {limit - 1:,}"
            if corners[0] >= length + corners[1]:
                return "there is no pixel between pixelBoxLowerCorner and pixelBoxUpperCorner"
        return None

    def encoded(self) -> bytes:
        def five(values: Iterable[int]) -> tuple[int, ...]:
            return (*values, 0, 0, 0, 0, 0)[:MOST_DIMENSIONS]

        corners = (lower % 2**16 | upper % 2**16 << 16 for lower, upper in self.corners)
        return _LAYOUT.pack(
            *(self.address, MARK, len(self.shape) - 1, self.element_type, self.interleave, self.swizzle),
            *(self.fills_with_nan, *five(self.strides)[:-1], *five(count - 1 for count in self.shape)),
            *five([*(count - 1 for count in self.box), *corners]),
            *(*five(step - 1 for step in self.element_strides), bool(self.corners), self.l2_promotion),
        )

    @staticmethod
    def decoded(data: bytes) -> "TensorMap | None":
        """None unless the bytes are a tensor map."""
        address, mark, outer, element_type, interleave, swizzle, fill, *sizes = _LAYOUT.unpack(data)
        if mark != MARK:
            return None
        shape, box, steps = (tuple(n + 1 for n in sizes[start : start + outer + 1]) for start in (4, 9, 14))
        (is_im2col, promotion), strides = sizes[-2:], tuple(sizes[:outer])
        made = TensorMap(
            element_type, address, shape, strides, box, steps, interleave, swizzle, promotion, fill
        )
        if not is_im2col:
            return made
        corners = struct.iter_unpack("<hh", data[Field.CORNERS : Field.CORNERS + 4 * (outer - 1)])
        return replace(made, box=box[:2], corners=tuple(corners))
