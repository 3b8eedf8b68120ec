import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbench.core.comparison import Comparison, Tolerance
from kbench.ui.inspecting.arrays import ShownArray
from kbench.ui.inspecting.patches import sample_region
from kbench.ui.inspecting.pooling import box_for, worst_in_boxes
from kbench.ui.inspecting.scales import scale_of
from kbench.ui.protocol.requests import Region


def shown(output, expected, atol=0.5):
    comparison = Comparison("y", output, expected, np.zeros(output.shape, bool), Tolerance(atol=atol))
    return ShownArray(comparison, is_output=True, is_scalar=False)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 5)), min_size=1, max_size=4))
def test_each_box_keeps_its_largest_element(axes):
    shape, box = zip(*axes, strict=True)
    badness = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(np.float32)
    kept = badness[worst_in_boxes(badness, box)]
    assert kept.shape == tuple(-(-extent // size) for extent, size in axes)
    for cell in np.ndindex(kept.shape):
        region = tuple(slice(at * size, (at + 1) * size) for at, size in zip(cell, box, strict=True))
        assert kept[cell] == badness[region].max()


def test_boxes_cut_the_long_axes_and_spare_the_short():
    assert box_for((4096, 4096), 512 * 512) == (8, 8)
    assert box_for((4, 1 << 20), 1 << 12) == (1, 1024)
    assert box_for((3, 5), 15) == (1, 1)


@pytest.mark.parametrize(
    ("shape", "wrong", "layout", "count"),
    [
        ((1001,), (1000,), {"row": None, "column": 0}, (4, 8)),
        ((3, 1001), (2, 77), {"row": None, "column": 1}, (4, 8)),
        ((30, 5, 61), (29, 3, 60), {"row": 0, "column": 2}, (8, 8)),
        ((30, 5, 61), (29, 3, 60), {"row": 2, "column": 0}, (16, 4)),
    ],
)
def test_one_wrong_element_survives_any_layout(shape, wrong, layout, count):
    output = np.random.default_rng(0).uniform(0, 0.4, shape)
    output[wrong] = 1
    region = Region(**layout, at=wrong, fold=64, step=(4, 8), count=count)
    sample = sample_region(shown(output, np.zeros(shape)), region)
    assert wrong in zip(*sample.index, strict=True)
    assert len(sample.index[0]) <= np.prod(count)


def test_the_ratio_is_above_one_just_where_an_element_is_wrong():
    output = np.array([0, 0.5, np.nextafter(0.5, 1), 1e300, np.inf, np.nan, 0, np.nan])
    expected = np.array([0, 0, 0, 0, 0, 0, np.nan, np.nan])
    assert (shown(output, expected).badness > 1).tolist() == [0, 0, 1, 1, 1, 1, 1, 0]


def test_the_histogram_parts_right_from_wrong_at_the_tolerance():
    scale = scale_of(shown(np.array([0, 0.1, 0.5, 0.5001, 7, np.nan]), np.zeros(6)), "ratio")
    edge = round(len(scale.counts) * np.log(1 / scale.low) / np.log(scale.high / scale.low))
    assert (sum(scale.counts[:edge]), sum(scale.counts[edge:])) == (3, 2)


def test_the_tolerance_is_marked_in_the_unit_of_the_field():
    array = shown(np.array([2.25, 11.0]), np.array([2.0, 10.0]))
    assert scale_of(array, "absolute").tolerance == pytest.approx((0.5, 0.5))
    assert scale_of(array, "relative").tolerance == pytest.approx((0.05, 0.25))


@pytest.mark.parametrize("value", [0.0, 3.0, np.nan, np.inf, -1.7e308, 5e-324])
def test_every_scale_of_a_constant_array_has_a_range(value):
    array = shown(np.full(4, value), np.zeros(4))
    for field in array.fields:
        scale = scale_of(array, field)
        assert -np.inf < scale.low < scale.high < np.inf
