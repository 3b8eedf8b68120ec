"""Records what a GPU makes of every case, for the tests to hold the emulator to.

    python -m tests.emulator.isa.recording                  needs nvcc, CuPy and an sm_90 GPU
    python -m tests.emulator.isa.recording --assemble-only  needs nvcc

To test on more operands, give --warps and --output, and name that file in KBENCH_RECORDING.
"""

import argparse
import io
import json
import lzma
import re
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from tests.emulator.isa import matrix_cases, scalar_cases, warp_cases, warpgroup_cases
from tests.emulator.isa.cases import HEADER, TILE_BYTES_PER_THREAD, WARP
from tests.emulator.isa.samples import width

COMMITTED = Path(__file__).with_name("recording.xz")
_CASES_PER_MODULE = 100


@cache
def candidates():
    families = scalar_cases, matrix_cases, warp_cases, warpgroup_cases
    return {case.name: case for family in families for case in family.cases()}


def _storage(case):
    return np.dtype(f"<u{max(max(map(width, case.results)), 16) // 8}")


def save(path, device, results):
    shapes = {name: words.shape for name, words in results.items()}
    header = json.dumps({"device": device, "shapes": shapes}).encode()
    arrays = (words.astype(_storage(candidates()[name])).tobytes() for name, words in results.items())
    path.write_bytes(lzma.compress(b"".join([header, b"\n", *arrays])))


def load(path):
    """Each case's results by its name, as uint64 with a row for each result and a column for each thread."""
    stream = io.BytesIO(lzma.decompress(path.read_bytes()))
    results = {}
    for name, (rows, threads) in json.loads(stream.readline())["shapes"].items():
        storage = _storage(candidates()[name])
        words = np.frombuffer(stream.read(rows * threads * storage.itemsize), storage)
        results[name] = words.reshape(rows, threads).astype(np.uint64)
    return results


def assemble(cases):
    """Those of the cases that ptxas accepts, and a cubin in which they are k0, k1..."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "cases.ptx"), Path(folder, "cases.cubin")
        while True:
            kernels = [case.kernel(f"k{index}") for index, case in enumerate(cases)]
            source.write_text(HEADER + "".join(kernels))
            command = ["nvcc", "-cubin", "-arch=sm_90a", source, "-o", cubin]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode == 0:
                return cases, cubin.read_bytes()
            ends = np.cumsum([text.count("\n") for text in kernels]) + HEADER.count("\n")
            refused = np.searchsorted(
                ends, [int(line) for line in re.findall(r"line (\d+); error", done.stderr)]
            )
            if not len(refused):
                raise RuntimeError(done.stderr)
            cases = [case for index, case in enumerate(cases) if index not in refused]


def _run(cupy, kernel, case, warps):
    threads = warps * WARP
    results = cupy.zeros((len(case.results), threads), np.uint64)
    scratch = cupy.zeros(threads * TILE_BYTES_PER_THREAD, np.uint8)
    arguments = cupy.asarray(case.operands(threads)), results, scratch, np.uint32(8 * threads)
    kernel((threads // case.block,), (case.block,), arguments)
    return results.get()


def _record(modules, warps, path):
    import cupy

    results = {}
    try:
        for cases, cubin in modules:
            module = cupy.cuda.Module()
            module.load(cubin)
            for index, case in enumerate(cases):
                results[case.name] = _run(cupy, module.get_function(f"k{index}"), case, case.warps or warps)
    finally:
        save(path, cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), results)
        print(f"Recorded {len(results)} cases in {path}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--warps", type=int, default=32, help="how many run each scalar case")
    parser.add_argument("--output", type=Path, default=COMMITTED)
    parser.add_argument("--assemble-only", action="store_true")
    arguments = parser.parse_args()
    cases = list(candidates().values())
    batches = [cases[start : start + _CASES_PER_MODULE] for start in range(0, len(cases), _CASES_PER_MODULE)]
    with ThreadPoolExecutor() as pool:
        modules = list(pool.map(assemble, batches))
    accepted = Counter(re.match(r"\w+", case.name)[0] for cases, _ in modules for case in cases)
    print(f"ptxas accepts {accepted.total()} of {len(cases)} cases: {dict(accepted)}")
    if not arguments.assemble_only:
        _record(modules, arguments.warps, arguments.output)


if __name__ == "__main__":
    main()
