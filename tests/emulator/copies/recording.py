"""Records what an sm_90 GPU makes of each copy: `python -m tests.emulator.copies.recording`.

A fault spoils its process, so the cases run in workers that are replaced after one.
"""

import json
import lzma
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.emulator.copies.cases import TYPES, UNKNOWN, cases

COMMITTED = Path(__file__).with_name("recording.xz")
_WORKERS = 8
_PATIENCE = 15


def load():
    """For each case its fault, or else the bytes that each barrier counted and the bits that changed."""
    return json.loads(lzma.decompress(COMMITTED.read_bytes()))


def changes(case, tensor, shared):
    return (np.concatenate(case.memories()) ^ np.concatenate([tensor, shared])).tobytes().hex()


def _checked(status, *results):
    if status:
        raise RuntimeError(status.name)
    return results[0] if results else None


def _encoded(cuda, map, address):
    wide, narrow = cuda.cuuint64_t, cuda.cuuint32_t
    head = cuda.CUtensorMapDataType(TYPES.index(map.type)), len(map.shape), address
    sizes = _listed(wide, map.shape), _listed(wide, map.strides or (0,))
    tail = (
        _listed(narrow, map.element_strides),
        cuda.CUtensorMapInterleave(map.interleave),
        cuda.CUtensorMapSwizzle(map.swizzle),
        cuda.CUtensorMapL2promotion(0),
        cuda.CUtensorMapFloatOOBfill(map.nan),
    )
    if map.corners:
        return _checked(*cuda.cuTensorMapEncodeIm2col(*head, *sizes, *map.corners, *map.box, *tail))
    return _checked(*cuda.cuTensorMapEncodeTiled(*head, *sizes, _listed(narrow, map.box), *tail))


def _listed(kind, values):
    return [kind(value) for value in values]


def _run(cuda, case):
    tensor, shared = case.memories()
    arrays = tensor, np.zeros(128, np.uint8), shared, np.full(case.blocks, UNKNOWN, np.int32)
    pointers = np.array([int(_checked(*cuda.cuMemAlloc(array.nbytes))) for array in arrays], np.uint64)
    for pointer, array in zip(pointers.tolist(), arrays, strict=True):
        _checked(*cuda.cuMemcpyHtoD(pointer, array.ctypes.data, array.nbytes))
    if case.map:
        try:
            encoded = _encoded(cuda, case.map, int(pointers[0]))
        except RuntimeError:
            return {"refused": True}
        _checked(*cuda.cuMemcpyHtoD(int(pointers[1]), encoded.getPtr(), 128))
    module = _checked(*cuda.cuModuleLoadData(case.ptx.encode() + b"\0"))
    kernel = _checked(*cuda.cuModuleGetFunction(module, b"k"))
    places = pointers.ctypes.data + 8 * np.arange(4, dtype=np.uint64)
    _checked(*cuda.cuLaunchKernel(kernel, case.blocks, 1, 1, 32, 1, 1, 0, 0, places.ctypes.data, 0))
    for pointer, array in zip(pointers.tolist(), arrays, strict=True):
        _checked(*cuda.cuMemcpyDtoH(array.ctypes.data, pointer, array.nbytes))
    return {"counted": arrays[3].tolist(), "changes": changes(case, tensor, shared)}


def _outcome(case):
    from cuda.bindings import driver as cuda

    _checked(*cuda.cuInit(0))
    _checked(*cuda.cuCtxSetCurrent(_checked(*cuda.cuDevicePrimaryCtxRetain(0))))
    try:
        return _run(cuda, case)
    except RuntimeError as error:
        return {"fault": str(error)}


def _record(names):
    known, results = cases(), {}
    while len(results) < len(names):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            for name in names[len(results) :]:
                try:
                    results[name] = pool.apply_async(_outcome, (known[name],)).get(_PATIENCE)
                except multiprocessing.TimeoutError:
                    results[name] = {"fault": "hang"}
                if "fault" in results[name]:
                    break
    return results


def main(path=COMMITTED):
    names = list(cases())
    with ThreadPoolExecutor(_WORKERS) as pool:
        parts = pool.map(_record, (names[start::_WORKERS] for start in range(_WORKERS)))
    results = {name: result for part in parts for name, result in part.items()}
    Path(path).write_bytes(lzma.compress(json.dumps({name: results[name] for name in names}).encode()))


if __name__ == "__main__":
    main(*sys.argv[1:])
