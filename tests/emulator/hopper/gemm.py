"""Runs a warp-specialised matrix product, as it is or with one fault put in."""

from pathlib import Path

import ml_dtypes
import numpy as np

import kbench as kb

FOLDER = Path(__file__).parent
SOURCE = (FOLDER / "pipelined_gemm.cu").read_text()
A, B = (
    np.random.default_rng(rows).integers(-8, 9, (rows, 96)).astype(ml_dtypes.bfloat16) for rows in (512, 16)
)


def line_of(text):
    (number,) = (number for number, line in enumerate(SOURCE.split("\n"), 1) if text in line)
    return number


def run_gemm(old="", new="", optimized=False, **settings):
    assert not old or SOURCE.count(old) == 1
    kernel = kb.from_cuda(SOURCE.replace(old, new), options=["-isystem", str(FOLDER)])
    return kb.run(
        kernel,
        kb.tensor_map(A, (128, 16), swizzle=32),
        kb.tensor_map(B, (8, 16), swizzle=32),
        kb.tensor_map(kb.out((512, 16), np.float32), (128, 16)),
        6,
        grid=4,
        block=288,
        reference=lambda a, b, steps: a @ b.T,
        optimized=optimized,
        **{"budget": 2_000_000, **settings},
    )
