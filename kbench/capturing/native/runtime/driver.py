"""The driver's calls that programs use beside the runtime's: those that make tensor maps."""

import ctypes
from dataclasses import replace

from cuda.bindings import runtime
from cuda.bindings.driver import CUresult

from kbench.capturing.native.runtime.arguments import Int, at, c_string, put, put_int
from kbench.capturing.native.runtime.context import Context
from kbench.capturing.native.runtime.errors import Failure, Status
from kbench.capturing.native.stand_in import library
from kbench.core import tensor_maps
from kbench.core.tensor_maps import TensorMap


class Driver:
    def __init__(self, context: Context) -> None:
        self._context = context

    def cudaGetDriverEntryPoint(self, name: int, result: int, flags: int, status: int) -> None:
        """It finds every function, as the linker does. One that we lack is refused when it is called."""
        text = ctypes.string_at(name).decode(errors="replace")
        found = getattr(library(), text, None) or getattr(library(), f"{text}_v2", None)
        put(result, ctypes.cast(found or 0, ctypes.c_void_p).value or 0)
        if status:
            put_int(status, found is None)

    def cudaGetDriverEntryPointByVersion(
        self, name: int, result: int, version: Int, flags: int, status: int
    ) -> None:
        self.cudaGetDriverEntryPoint(name, result, flags, status)

    cuGetProcAddress = cudaGetDriverEntryPointByVersion

    def cuGetErrorName(self, status: Int, result: int) -> int:
        return self._put_text(
            result, status in CUresult.__members__.values() and CUresult(status).name.encode()
        )

    def cuGetErrorString(self, status: Int, result: int) -> int:
        """The runtime has the same numbers and words for the errors that our calls give."""
        return self._put_text(
            result, status in Status.__members__.values() and runtime.cudaGetErrorString(Status(status))[1]
        )

    def cuTensorMapEncodeTiled(
        self,
        result: int,
        element_type: Int,
        rank: Int,
        address: int,
        shape: int,
        strides: int,
        box: int,
        element_strides: int,
        interleave: Int,
        swizzle: Int,
        l2_promotion: Int,
        fill: Int,
    ) -> None:
        _require_rank(rank, 1)
        made = TensorMap(
            *(element_type, address, _numbers(shape, rank, 8), _numbers(strides, rank - 1, 8)),
            *(_numbers(box, rank, 4), _numbers(element_strides, rank, 4)),
            *(interleave, swizzle, l2_promotion, fill),
        )
        _store(result, made)

    def cuTensorMapEncodeIm2col(
        self,
        result: int,
        element_type: Int,
        rank: Int,
        address: int,
        shape: int,
        strides: int,
        lower: int,
        upper: int,
        channels: Int,
        pixels: Int,
        element_strides: int,
        interleave: Int,
        swizzle: Int,
        l2_promotion: Int,
        fill: Int,
    ) -> None:
        _require_rank(rank, 3)
        corners = (at(ctypes.c_int32 * (rank - 2), each) for each in (lower, upper))
        made = TensorMap(
            *(element_type, address, _numbers(shape, rank, 8), _numbers(strides, rank - 1, 8)),
            *((channels, pixels), _numbers(element_strides, rank, 4)),
            *(interleave, swizzle, l2_promotion, fill),
            tuple(zip(*corners, strict=True)),
        )
        _store(result, made)

    def cuTensorMapReplaceAddress(self, result: int, address: int) -> None:
        if (old := TensorMap.decoded(at(ctypes.c_char * tensor_maps.SIZE, result).raw)) is None:
            raise _invalid("its tensor map has not been encoded")
        _store(result, replace(old, address=address))

    def _put_text(self, result: int, text: bytes | bool) -> int:
        self._context.failures.mark_read()
        put(result, c_string(text) if text else 0)
        return int(not text)


def _require_rank(rank: int, least: int) -> None:
    if not least <= rank <= tensor_maps.MOST_DIMENSIONS:
        raise _invalid(
            f"tensorRank is {rank}, and must lie between {least} and {tensor_maps.MOST_DIMENSIONS}"
        )


def _numbers(address: int, count: int, size: int) -> tuple[int, ...]:
    return tuple(at((ctypes.c_uint64 if size == 8 else ctypes.c_uint32) * count, address))


def _store(result: int, made: TensorMap) -> None:
    if problem := made.problem():
        raise _invalid(problem)
    at(ctypes.c_char * tensor_maps.SIZE, result).raw = made.encoded()


def _invalid(reason: str) -> Failure:
    return Failure(CUresult.CUDA_ERROR_INVALID_VALUE, reason, "CUDA_ERROR_INVALID_VALUE")
