"""Cuts a copy in three dimensions into copies of rows."""

import ctypes
from collections.abc import Iterator

from kbench.capturing.textures import array_of


class _Side(ctypes.Structure):
    """One end of a cudaMemcpy3DParms: a cudaArray, a cudaPos and a cudaPitchedPtr."""

    _fields_ = tuple(
        (name, ctypes.c_size_t) for name in ("array", "x", "y", "z", "address", "pitch", "width", "height")
    )

    def plane(self, number: int, width: int, height: int) -> tuple[int, int]:
        """Its address and its pitch."""
        if not self.array:
            return self.address + ((self.z + number) * self.height + self.y) * self.pitch + self.x, self.pitch
        image = array_of(self.array)
        return image.place(self.x * image.texel_size, self.y, self.z + number, width, height), image.pitch


class Copy3D(ctypes.Structure):
    """A cudaMemcpy3DParms. Its width is in texels if either side is an array, and otherwise in bytes."""

    _fields_ = (("source", _Side), ("target", _Side), ("extent", ctypes.c_size_t * 3), ("kind", ctypes.c_int))

    def planes(self) -> Iterator[tuple[int, int, int, int, int, int, int]]:
        """The arguments of cudaMemcpy2D for each plane."""
        (width, height, depth), array = self.extent, self.target.array or self.source.array
        width *= array_of(array).texel_size if array else 1
        for z in range(depth):
            target, source = (side.plane(z, width, height) for side in (self.target, self.source))
            yield *target, *source, width, height, self.kind
