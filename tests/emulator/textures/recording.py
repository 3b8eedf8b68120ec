"""The textures that `fetching.cu` reads. To record a GPU's results, with nvcc:

python -m tests.emulator.textures.recording
"""

import lzma
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

PROGRAM, COMMITTED = (Path(__file__).with_name(name) for name in ("fetching.cu", "recording.xz"))
LINEAR, PITCHED, ARRAY = range(3)
WRAP, CLAMP, MIRROR, BORDER = range(4)


@dataclass(frozen=True)
class Case:
    memory: int
    rank: int
    """0 for `tex1Dfetch`."""
    texels: np.ndarray
    """By depth, height, width and channel."""
    places: np.ndarray
    modes: tuple = (CLAMP, CLAMP, CLAMP)
    filter: int = 0
    read_mode: int = 0
    normalized: int = 0

    def encoded(self):
        (depth, height, width, channels), dtype = self.texels.shape, self.texels.dtype
        form = "iuf".index(dtype.kind), 8 * dtype.itemsize, channels
        options = *self.modes, self.filter, self.read_mode, self.normalized, len(self.places)
        head = struct.pack(
            "15i4f", self.memory, self.rank, width, height, depth, *form, *options, 0.25, -3, 7, 0.6
        )
        return head + self.texels.tobytes() + self.places.astype(np.float32).tobytes()


def _scrambled(*shape):
    """Numbers from 0 to 1 that no version of NumPy changes."""
    words = np.arange(1, np.prod(shape) + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    words = (words ^ words >> 15) * np.uint32(0x85EBCA6B)
    return ((words ^ words >> 13) / 2**32).reshape(shape)


def case(memory, rank, dtype="f4", channels=1, count=64, **options):
    sizes = np.array([(7, 1, 1), (7, 1, 1), (7, 5, 1), (7, 5, 3)][rank])
    dtype, numbers = np.dtype(dtype), _scrambled(*sizes[::-1], channels)
    texels = numbers * 8 - 3 if dtype.kind == "f" else (numbers * 256.0**dtype.itemsize).astype(np.int64)
    places = _scrambled(count, 4) * 3.5 - 1.25
    places[::2] = places[::2] / 3.5 + 0.35
    places[:, :3] *= sizes
    places[::3] = np.round(places[::3] * 2) / 2
    places[:, :3] /= sizes if options.get("normalized") else 1
    return Case(memory, rank, texels.astype(dtype), places, **options)


def cases():
    for dtype, channels in (
        ("f4", 1),
        ("f4", 4),
        ("f2", 2),
        ("i1", 4),
        ("u1", 1),
        ("i2", 1),
        ("u2", 2),
        ("i4", 2),
    ):
        yield f"fetch {dtype} x {channels}", case(LINEAR, 0, dtype, channels)
        yield f"border {dtype} x {channels}", case(ARRAY, 2, dtype, channels, modes=(BORDER,) * 3)
    for dtype in ("u1", "i1", "u2", "i2"):
        yield f"fetch {dtype} as floats", case(LINEAR, 0, dtype, 2, read_mode=1)
        yield (
            f"filter {dtype}",
            case(PITCHED, 2, dtype, 4, read_mode=1, filter=1, modes=(CLAMP, BORDER, CLAMP)),
        )
    yield "filter f2", case(ARRAY, 2, "f2", 2, filter=1)
    for rank, filter, normalized in product((1, 2, 3), (0, 1), (0, 1)):
        for modes in (
            (WRAP, MIRROR, BORDER),
            (MIRROR, BORDER, CLAMP),
            (BORDER, CLAMP, WRAP),
            (CLAMP, WRAP, MIRROR),
        ):
            options = {"filter": filter, "normalized": normalized, "modes": modes}
            yield f"{rank}D {options}", case(ARRAY, rank, **options)
    for width in (8192, 8193, 20_000, 65_536, 100_000):
        ramp = np.arange(width, dtype=np.float32).reshape(1, 1, -1, 1)
        places = _scrambled(192, 4) ** 3
        yield f"{width} texels", Case(ARRAY, 1, ramp, places, filter=1, normalized=1)
    yield "pitched and wrapped", case(PITCHED, 2, normalized=1, modes=(WRAP, MIRROR, WRAP))
    yield "fetch with every option", case(LINEAR, 0, filter=1, modes=(BORDER,) * 3)
    yield "filtered integers", case(ARRAY, 2, "u1", filter=1)
    yield "normalised words", case(ARRAY, 2, "i4", read_mode=1)
    yield "normalised floats", case(ARRAY, 2, read_mode=1)
    yield "three channels", case(LINEAR, 0, channels=3)


def plan(named):
    return b"".join(each.encoded() for _, each in named)


def results(named, data):
    """For each case, the status of making its texture, and four words for each fetch."""
    ends = np.cumsum([1 + 4 * len(each.places) for _, each in named])
    parts = np.split(np.frombuffer(data, np.uint32), ends[:-1])
    return {name: (part[0], part[1:].reshape(-1, 4)) for (name, _), part in zip(named, parts, strict=True)}


def record(named, path):
    with tempfile.TemporaryDirectory() as folder:
        program, given, made = (Path(folder, name) for name in ("fetching", "plan", "results"))
        given.write_bytes(plan(named))
        subprocess.run(["nvcc", "-arch=native", PROGRAM, "-o", program], check=True)
        subprocess.run([program, given, made], check=True)
        Path(path).write_bytes(lzma.compress(made.read_bytes(), preset=2))


if __name__ == "__main__":
    record(list(cases()), *sys.argv[1:] or [COMMITTED])
