"""Correct kernels in the styles of well-known libraries: each must match NumPy, with no finding."""

from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from tests.emulator.libraries.cases import CASES, check

KERNELS = sorted((Path(__file__).parent / "kernels").glob("*.cu"))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="debug"),
        pytest.param({"optimized": True}, id="optimized"),
        pytest.param({"backend": "cuda"}, id="gpu", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_a_correct_kernel_is_clean(path, settings):
    case = CASES[path.stem](np.random.default_rng(0))
    check(kb.from_cuda(path, case.name), case, **settings)
