from dataclasses import replace

import pytest

from kbench.core.tensor_maps import SIZE, TensorMap

HALVES = TensorMap(6, 1 << 40, (4096, 2**32, 3), (8192, 1 << 39), (64, 256, 1), (1, 2, 8), swizzle=3)


def test_a_map_survives_its_bytes():
    assert HALVES.problem() is None
    assert len(HALVES.encoded()) == SIZE
    assert TensorMap.decoded(HALVES.encoded()) == HALVES
    assert TensorMap.decoded(bytes(SIZE)) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"address": 8}, "aligned to 16"),
        ({"strides": (8200, 16)}, "multiples of 16"),
        ({"box": (64, 257, 1)}, "boxDim has 257"),
        ({"box": (4, 1, 1)}, "multiple of 16"),
        ({"box": (128, 1, 1)}, "swizzle allows 128"),
        ({"shape": (4096, 0, 3)}, "globalDim has 0"),
        ({"box": (64, 256, 256)}, "at most 233,472"),
        ({"element_type": 1, "fills_with_nan": 1}, "floating"),
    ],
)
def test_what_the_driver_refuses_is_named(change, words):
    assert words in replace(HALVES, **change).problem()
