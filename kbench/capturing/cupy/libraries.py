"""Does on the host what CuPy leaves to cuBLAS and Thrust, and refuses NVIDIA's other libraries by name."""

import sys
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

import cupy
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kbench.capturing.calls import Tensor
from kbench.capturing.cupy.runtime import users_call
from kbench.capturing.device import device
from kbench.capturing.memory import host_array, host_bytes
from kbench.capturing.standing_in import set_until

_REFUSED = {
    "cupy_backends.cuda.libs.cusolver": "cuSOLVER",
    "cupyx._cusolver": "cuSOLVER",
    "cupy_backends.cuda.libs.cusparse": "cuSPARSE",
    "cupy_backends.cuda.libs.nccl": "NCCL",
    "cupy.cuda.cufft": "cuFFT",
}
_BY_LETTER = {"s": 0, "d": 1, "c": 4, "z": 5}
_DATA_TYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
"""By cudaDataType."""


def refuse(what: str, *arguments: Any, **options: Any) -> NoReturn:
    caller = users_call("")
    cure = "Do that step another way, or run the program on a GPU."
    device().refuse(f"{what}, which {caller} needs" if caller else what, cure)


def replace_library(undo: ExitStack, path: str, title: str, functions: Mapping[str, Any]) -> None:
    """CuPy imports each only when it needs it. All but `functions` is refused when it is called."""

    def missing(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.isupper():  # CuPy branches on constants, so they must differ.
            return zlib.crc32(name.encode()) >> 1
        # A class serves for a function too, and CuPy tests for instances of some.
        return type(name, (), {"__new__": partial(refuse, f"{title}'s {name}")})

    module = ModuleType(path)
    vars(module).update(functions, __getattr__=missing)
    parent, _, name = path.rpartition(".")
    set_until(undo, sys.modules, {path: module})
    for holder in {sys.modules[parent], cupy.cuda}:
        set_until(undo, vars(holder), {name: module})


def done(name: str, result: Tensor, values: Any, *reads: Tensor) -> None:
    """Store the result of an op that was done on the host, and log the op."""
    host_array(result)[...] = values
    device().note(name, [result], reads, stream=cupy.cuda.get_current_stream().ptr)


def dense(address: int, dtype: Any, *shape: int) -> Tensor:
    like = np.broadcast_to(np.empty((), dtype), shape)
    strides = like.itemsize * np.cumprod((*shape, 1)[:0:-1])[::-1]
    return Tensor(address, like.dtype, shape, tuple(strides.tolist()))


def _matrices(address: int, type: int, leading: int, stride: int, turns: int, *shape: int) -> Tensor:
    """cuBLAS's matrices are column-major. `shape` is (count, rows, columns), after any transposition."""
    dtype = np.dtype(_DATA_TYPES[type])
    steps = (stride, leading, 1) if turns else (stride, 1, leading)
    return Tensor(address, dtype, shape, tuple(step * dtype.itemsize for step in steps))


def _operand(tensor: Tensor, turns: int) -> NDArray[Any]:
    """Halves are summed in float32, as cuBLAS does for CuPy."""
    values = host_array(tensor).astype(np.float32 if tensor.dtype.itemsize == 2 else tensor.dtype)
    return values.conj() if turns == 2 else values


def _scale(address: int, like: NDArray[Any]) -> Any:
    return host_bytes(address, like.itemsize).view(like.dtype)[0]


# fmt: off
def _gemm_strided(
    handle: int, turns_a: int, turns_b: int, m: int, n: int, k: int, alpha: int,
    a: int, a_type: int, lda: int, a_stride: int, b: int, b_type: int, ldb: int, b_stride: int,
    beta: int, c: int, c_type: int, ldc: int, c_stride: int, count: int, *ignored: int,
) -> None:
    left = _matrices(a, a_type, lda, a_stride, turns_a, count, m, k)
    right = _matrices(b, b_type, ldb, b_stride, turns_b, count, k, n)
    result, reads = _matrices(c, c_type, ldc, c_stride, 0, count, m, n), [left, right]
    with np.errstate(all="ignore"):
        product = _operand(left, turns_a) @ _operand(right, turns_b)
        product *= _scale(alpha, product)
        if factor := _scale(beta, product):
            product += factor * _operand(result, 0)
            reads.append(result)
        done(users_call("cupy.matmul"), result, product, *reads)


def _gemm(
    handle: int, turns_a: int, turns_b: int, m: int, n: int, k: int, alpha: int, a: int, a_type: int,
    lda: int, b: int, b_type: int, ldb: int, beta: int, c: int, c_type: int, ldc: int, *ignored: int,
) -> None:
    _gemm_strided(
        handle, turns_a, turns_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc,
        0, 1,
    )


def _gemm_batched(
    type: int, handle: int, turns_a: int, turns_b: int, m: int, n: int, k: int, alpha: int, a: int, lda: int,
    b: int, ldb: int, beta: int, c: int, ldc: int, count: int,
) -> None:
    tables = (host_bytes(table, 8 * count).view(np.uint64).tolist() for table in (a, b, c))
    for left, right, result in zip(*tables, strict=True):
        _gemm(
            handle, turns_a, turns_b, m, n, k, alpha, left, type, lda, right, type, ldb, beta, result, type,
            ldc,
        )


def _geam(
    type: int, handle: int, turns_a: int, turns_b: int, m: int, n: int, alpha: int, a: int, lda: int,
    beta: int, b: int, ldb: int, c: int, ldc: int,
) -> None:
    """CuPy makes an array column-major with it."""
    like, total, reads = np.empty(0, _DATA_TYPES[type]), 0, []
    for scale, address, leading, turns in ((alpha, a, lda, turns_a), (beta, b, ldb, turns_b)):
        if factor := _scale(scale, like):
            reads.append(_matrices(address, type, leading, 0, turns, 1, m, n))
            total += factor * _operand(reads[-1], turns)
    result = _matrices(c, type, ldc, 0, 0, 1, m, n)
    done(users_call("cublas.geam"), result, total, *reads)
# fmt: on


def _order(values: NDArray[Any], descending: bool) -> NDArray[np.intp]:
    """Reversing the ascending order would reverse ties too, and put NaN first, which CuPy does not."""
    if descending:
        values = ~values if values.dtype.kind in "biu" else -values
    return np.argsort(values, kind="stable")


def _sort(dtype: Any, data: int, keys: int, shape: tuple[int, ...], descending: bool = False) -> None:
    tensor = dense(data, dtype, *shape)
    values = host_array(tensor)
    done("cupy.sort", tensor, np.take_along_axis(values, _order(values, descending), -1), tensor)


def _argsort(
    dtype: Any, indices: int, data: int, keys: int, shape: tuple[int, ...], descending: bool = False
) -> None:
    tensor = dense(data, dtype, *shape)
    done("cupy.argsort", dense(indices, np.intp, *shape), _order(host_array(tensor), descending), tensor)


def _lexsort(dtype: Any, indices: int, keys: int, count: int, size: int) -> None:
    tensor = dense(keys, dtype, count, size)
    done("cupy.lexsort", dense(indices, np.intp, size), np.lexsort(host_array(tensor)), tensor)


def install(undo: ExitStack) -> None:
    for path, title in _REFUSED.items():
        replace_library(undo, path, title, {})
    cublas: dict[str, Any] = {"gemmEx": _gemm, "gemmStridedBatchedEx": _gemm_strided}
    cublas |= {"create": lambda: 1, "destroy": lambda handle: None}
    cublas |= {"getVersion": lambda handle: 10 * cupy.cuda.runtime.runtimeGetVersion()}
    cublas |= {"CUBLAS_OP_N": 0, "CUBLAS_OP_T": 1, "CUBLAS_OP_C": 2}
    for letter, type in _BY_LETTER.items():
        cublas |= {
            f"{letter}gemmBatched": partial(_gemm_batched, type),
            f"{letter}geam": partial(_geam, type),
        }
    replace_library(undo, "cupy_backends.cuda.libs.cublas", "cuBLAS", cublas)
    set_until(undo, vars(cupy.cuda.thrust), {"sort": _sort, "argsort": _argsort, "lexsort": _lexsort})
