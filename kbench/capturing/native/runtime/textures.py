"""Makes CUDA arrays and texture objects, and copies to and from the arrays."""

import ctypes

from kbench.capturing import textures
from kbench.capturing.native.runtime.arguments import Extent, Int, at, put
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.copies import Copies
from kbench.capturing.textures import Channels, Options, Resource, array_of

_LAYERED_OR_CUBE = 0x01 | 0x04


class Textures:
    def __init__(self, context: Context, copies: Copies) -> None:
        self._context, self._copies = context, copies

    def cudaGetChannelDesc(self, result: int, array: int) -> None:
        image = array_of(array)
        bits = (8 * image.dtype.itemsize * (channel < image.channels) for channel in range(4))
        at(ctypes.c_int * 5, result)[:] = *bits, image.kind

    def cudaMallocArray(self, result: int, channels: int, width: int, height: int, flags: Int) -> None:
        self.cudaMalloc3DArray(result, channels, [width, height, 0], flags)

    def cudaMalloc3DArray(self, result: int, channels: int, extent: Extent, flags: Int) -> None:
        context = self._context
        if flags & _LAYERED_OR_CUBE:
            context.refuse("for a layered texture or a cube map")
        put(
            result,
            textures.make_array(at(Channels, channels), tuple(extent), context.name, context.origin),
        )

    def cudaFreeArray(self, array: int) -> None:
        textures.free_array(array, self._context.name, self._context.origin)

    def cudaCreateTextureObject(self, result: int, resource: int, options: int, view: int) -> None:
        context = self._context
        if view:
            context.refuse("with a resource view")
        given = at(Resource, resource), at(Options, options)
        put(result, textures.make_texture(*given, context.name, context.origin))

    def cudaDestroyTextureObject(self, handle: int) -> None:
        textures.destroy_texture(handle)

    def cudaMemcpy2DToArray(
        self, array: int, x: int, y: int, source: int, pitch: int, width: int, height: int, kind: Int
    ) -> None:
        self._copies.cudaMemcpy2D(*_rows(array, x, y, width, height), source, pitch, width, height, kind)

    def cudaMemcpy2DToArrayAsync(
        self,
        array: int,
        x: int,
        y: int,
        source: int,
        pitch: int,
        width: int,
        height: int,
        kind: Int,
        stream: int,
    ) -> None:
        target = _rows(array, x, y, width, height)
        self._copies.cudaMemcpy2DAsync(*target, source, pitch, width, height, kind, stream)

    def cudaMemcpy2DFromArray(
        self, target: int, pitch: int, array: int, x: int, y: int, width: int, height: int, kind: Int
    ) -> None:
        self._copies.cudaMemcpy2D(target, pitch, *_rows(array, x, y, width, height), width, height, kind)

    def cudaMemcpy2DFromArrayAsync(
        self,
        target: int,
        pitch: int,
        array: int,
        x: int,
        y: int,
        width: int,
        height: int,
        kind: Int,
        stream: int,
    ) -> None:
        source = _rows(array, x, y, width, height)
        self._copies.cudaMemcpy2DAsync(target, pitch, *source, width, height, kind, stream)

    def cudaMemcpyToArray(self, array: int, x: int, y: int, source: int, size: int, kind: Int) -> None:
        self._copies.cudaMemcpy(array_of(array).place(x, y, 0, 0, 0), source, size, kind)

    def cudaMemcpyFromArray(self, target: int, array: int, x: int, y: int, size: int, kind: Int) -> None:
        self._copies.cudaMemcpy(target, array_of(array).place(x, y, 0, 0, 0), size, kind)


def _rows(array: int, x: int, y: int, width: int, height: int) -> tuple[int, int]:
    """The address and the pitch of a rectangle."""
    image = array_of(array)
    return image.place(x, y, 0, width, height), image.pitch
