"""What can be traced gives NumPy's values, shapes and types."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import kbench as kb
from kbench.compiler.tracing.elementwise import UFUNCS
from tests.compiler import functions
from tests.compiler.functions import checked, normal

X, CUBE = normal(6, 10), normal(3, 4, 5)
PICKS = np.array([[0, -1, 2], [1, 1, -3]])
TABLE = np.array([0.5, -np.inf, 3, np.nan, 1, 2, 7, 9, 11, 13], "float32")


def like_numpy(function, *inputs, **attrs):
    run = checked(function, *inputs, **attrs)
    with np.errstate(all="ignore"):
        expected = function(*(each.copy() if isinstance(each, np.ndarray) else each for each in inputs))
    expected = [np.asarray(each) for each in (expected if isinstance(expected, tuple | list) else [expected])]
    assert [(each.dtype, each.shape) for each in run.outputs] == [
        (each.dtype, each.shape) for each in expected
    ]
    return run


@pytest.mark.parametrize(
    ("function", "inputs", "launches"),
    [
        (functions.softmax, [normal(5, 1001)], 1),
        (lambda x: functions.softmax(x, 0), [normal(70, 33)], 1),
        (lambda x: functions.log_softmax(x, 1), [normal(3, 50, 12)], 1),
        (functions.layernorm, [normal(9, 200), normal(200), normal(200, seed=1)], 1),
        (functions.rmsnorm, [normal(9, 256, dtype="float16"), normal(256, dtype="float16")], 1),
        (functions.gelu, [normal(7, 99, dtype=ml_dtypes.bfloat16)], 1),
        (functions.cross_entropy, [normal(13, 50), np.arange(13) * 3], 2),
        (functions.stencil, [normal(20, 37)], 1),
        (functions.attention, [normal(2, 19, 8, seed=seed) for seed in range(3)], 3),
        (functions.dense, [normal(2, 33, 47), normal(47, 65), normal(65)], 1),
        (functions.broadcast_sum, [normal(327680), normal(4, 327680)], 1),
    ],
)
def test_everyday_kernels(function, inputs, launches):
    assert len(like_numpy(function, *inputs).kernel.plan.launches) == launches


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        return np.array([0.0, -0.0, 0.25, -0.5, 1, -1, 2.5, 3, -7, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 64, limits.max, *([-1, -7, limits.min] if limits.min else [])], dtype)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "int8", "int32", "uint16", "uint64", "int64", "bool"]
)
def test_every_ufunc_at_edge_values(dtype):
    values = edge_values(dtype)
    a, b = values[:, None], values[None, :]
    ufuncs = []
    for ufunc in (getattr(np, name) for name in sorted(UFUNCS) if hasattr(np, name)):
        try:
            result = ufunc.resolve_dtypes((values.dtype,) * ufunc.nin + (None,))[-1]
        except TypeError:
            continue
        if values.dtype.kind == "f" or (result.kind != "f" and ufunc is not np.reciprocal):
            ufuncs.append(ufunc)

    def everything(a, b):
        exponent = b if values.dtype.kind in "fb" else b & 7
        return tuple(each(*(a, exponent if each is np.power else b)[: each.nin]) for each in ufuncs)

    like_numpy(everything, a, b)


def test_promotion():
    def mixed(h, f, i, u, flag):
        return (
            h + f,
            h * 2.5,
            i + u,
            i / 2,
            u + flag,
            i * 2.5,
            f + i,
            i < 300,
            np.where(flag, u, 1.5),
            flag + flag,
        )

    numbers = np.arange(1, 8)
    like_numpy(mixed, *(numbers.astype(dtype) for dtype in ("float16", "float32", "int8", "uint8", "bool")))


def test_scalar_arguments_are_not_baked_in():
    def scaled(x, scale, shift, count, flag):
        return np.where(flag, x * (scale / 2) + shift, 0) + count

    kernel = like_numpy(scaled, X, 0.5, np.float32(2), 3, True).kernel
    kb.run(kernel, X, -4.0, np.float32(7), 11, True).assert_ok()


def test_a_hint_says_where_the_reference_is_only_float16():
    (hint,) = kb.build(lambda pixels, x: np.sqrt(pixels) * x, np.ones(10, "uint8"), X).hints
    assert "np.sqrt of 8-bit values in float16" in hint.message


def test_python_numbers_compute_as_in_python():
    def scaled(x, _1, flag):
        return np.where(_1 > 0, x, -x), x * 2**-_1 * _1**-1, x * (flag + flag - (_1 == 2))

    like_numpy(scaled, X, 3, True)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)])
def test_reductions(axis):
    def floating(x):
        names = ["sum", "prod", "max", "min", "mean", "var", "std"]
        return (*(getattr(np, name)(x, axis) for name in names), x.std(axis, ddof=1, keepdims=True))

    def counting(x):
        return (x > 0).sum(axis), (x > 1).any(axis), (x > -1).all(axis), x.astype("int8").mean(axis)

    like_numpy(floating, CUBE)
    like_numpy(counting, CUBE)


@pytest.mark.parametrize("attrs", [{}, {"bind_thread": "5 2"}, {"bind_block": "3 1", "bind_thread": "32"}])
def test_nans_and_ties_in_reductions(attrs):
    x = np.tile(np.round(normal(200)), (5, 1))
    x[1, [70, 150]], x[2], x[3, -1], x[4, 0] = np.nan, -np.inf, np.nan, np.inf
    like_numpy(lambda x: (x.max(1), x.min(1), x.argmax(1), x.argmin(1)), x, **attrs)


def assignments(x):
    y = x.copy()
    row = y[1]
    y[::2, 1:4] = 7
    row *= 2
    y[y < -1] = 0
    y.T[-1] = x[:, 0]
    x -= 1
    return y, row, x


def histogram(x, picks):
    counts = np.zeros_like(x, "int16", shape=4)
    np.add.at(counts, picks, 1)
    sums = np.ones_like(x)
    np.add.at(sums, picks[0], x[:3])
    return counts, sums


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: (x.T, x.reshape(5, -1), x[::-2, None, 3:], x[2], x[1, 2], x, x, x[..., 4:1]), [X]),
        (
            lambda x: (np.moveaxis(x, 0, 2).ravel(), x.mT, np.flip(x, 1), np.expand_dims(x, 1).squeeze()),
            [CUBE],
        ),
        (lambda x, p: (x[p], x[:, p], x[p, :, p], x[:, p, 0], x[1, ..., p[0]], x[[2, 0]]), [CUBE, PICKS]),
        (lambda x, p: (np.take(x, p, 1), np.take_along_axis(x[:2], p, 1), x[x.argmax(0)]), [X, PICKS]),
        (lambda x: (np.concatenate([x, x[:2] * 2]), np.stack([x, -x], 1), *np.split(x, [3, 4], 1)), [X]),
        (lambda x: (np.pad(x, 2), np.pad(x, (1, 3), "edge"), np.roll(x, -3), np.diff(x), np.triu(x, 1)), [X]),
        (
            lambda x: (
                x[0] @ x[1],
                x @ x[0],
                x[:, 0] @ x,
                x.dot(x.T),
                np.outer(x[0], x[1]),
                x[:, :1] @ x[:1],
            ),
            [X],
        ),
        (
            lambda x: (
                np.einsum("bij,bkj->bik", x, x),
                np.einsum("...ij->...j", x),
                np.linalg.norm(x, axis=1),
            ),
            [CUBE],
        ),
        (
            lambda x: (
                x + TABLE,
                x * np.arange(10),
                np.full_like(x, 3),
                np.clip(x, None, 0.5),
                x.astype(bool),
            ),
            [X],
        ),
        (lambda x: (x + 1, x.sum(0), x.sum(1), x.T @ x, x.max(1)), [np.zeros((0, 4), "float32")]),
        (lambda x: x * 2, [np.zeros((3, 0), "int32")]),
        (lambda x: (x + 1, x.sum(), x[None]), [np.array(2.5, "float32")]),
        (lambda x: x - x.mean(0) - x.max(1, keepdims=True) / x.std(), [X]),
        (assignments, [X]),
        (histogram, [X, PICKS]),
    ],
)
def test_shapes_views_and_gathers(function, inputs):
    like_numpy(function, *inputs)


def products(x, c):
    return (
        np.tensordot(c, c, ((0, 2), (0, 2))),
        np.tensordot(x, x.T, 1),
        np.inner(x, x),
        np.vecdot(x, x[0]),
        np.dot(x[:2, :4], c),
        np.cross(x[:, :3], x[0, 3:6]),
        np.subtract.outer(x[0], x[:, 0]),
        np.einsum("iji->ij", c[..., :3]),
    )


def rearranged(x, c):
    return (
        np.hstack([x[0], 1]),
        np.vstack([x, x[0]]),
        np.column_stack([x, x[:, 0]]),
        *np.array_split(x, 4, 1),
        np.tile(x, (2, 1, 3)),
        x.repeat(2, 0),
        np.diag(x[0], -2),
        c.diagonal(1, 2, 0),
        np.pad(x, 13, "reflect"),
        np.pad(x, (14, 1), "symmetric"),
        sliding_window_view(c, (2, 3), (0, -1)),
        x.reshape(-1, order="C"),
        x[:, TABLE > 2],
    )


def masked(x, c):
    holes = x * TABLE
    return (
        np.nansum(holes[:, 2:], 1),
        np.nanmean(holes, 0),
        np.nanmax(holes, 0),
        np.nan_to_num(holes),
        np.average(x, 1, x[0] ** 2),
        np.select([x > 1, x < 0], [x, 1], 0.5),
        np.sqrt(x, out=np.ones_like(x), where=x > 0),
        np.clip(c, 0, 1, out=c),
        x.sum(1, where=x > 0),
        np.linalg.norm(x, np.inf, 1),
        np.mean((x * 9).astype("int32"), dtype="int32"),
    )


@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:All-NaN slice")
@pytest.mark.parametrize("function", [products, rearranged, masked])
def test_shorthands(function):
    like_numpy(function, X, CUBE)


WITHOUT_AXES = {
    "an argument": lambda x, point: point,
    "its copy": lambda x, point: point.copy(),
    "its cast": lambda x, point: point.astype("float64"),
    "its transpose": lambda x, point: point.T,
    "its element": lambda x, point: point[()],
    "its double": lambda x, point: point * 2,
    "zeros": lambda x, point: np.zeros_like(x, shape=()),
    "a choice": lambda x, point: np.where(point > 0, point, 2),
    "a view": lambda x, point: x[1, 2, ...],
    "a squeezed view": lambda x, point: x[1:2, 2:3].squeeze(),
    "an element": lambda x, point: x[1, 2],
    "a maximum": lambda x, point: np.nanmax(x),
    "its reshape": lambda x, point: x.max().reshape(()),
    "its method copy": lambda x, point: x.max().copy(),
    "its function copy": lambda x, point: np.copy(x.max()),
    "a clipped one": lambda x, point: np.clip(point, 0, 1),
    "a contraction": lambda x, point: np.tensordot(x, x),
}


@pytest.mark.parametrize("make", WITHOUT_AXES.values(), ids=WITHOUT_AXES)
def test_adding_in_place_changes_an_array_without_axes_but_no_scalar(make):
    def add_one(x, point):
        x, point = x.copy(), point.copy()
        value = alias = make(x, point)
        value += 1
        return value, alias, x, point

    like_numpy(add_one, X, np.array(1.5, "float32"))


def test_a_view_of_a_scalar_is_a_copy():
    def add_one(x):
        largest = x.max()
        row = largest[None]
        row += 1
        return largest, row

    like_numpy(add_one, X)


def test_assignment_through_index_arrays():
    def assign(x, labels):
        y = x.copy()
        y[np.arange(len(x)), labels] -= 1
        y[:, [7, 2]] = x[:, :2]
        y[labels[:2], 9] = 5
        return y

    def ambiguous(x, labels):
        x[labels] = x
        return x

    labels = np.array([3, 3, -1, 0, 2, 5])
    like_numpy(assign, X, labels)
    with pytest.raises(kb.UnsupportedError, match="one element twice"):
        kb.build(ambiguous, X, labels)


def test_isinstance_sees_what_numpy_would_pass():
    def inspecting(x, n, scale):
        assert isinstance(x, np.ndarray) and isinstance(n, int) and isinstance(scale, np.float32 | np.float64)
        return x * n if np.isscalar(n) and not np.isscalar(x) else x

    like_numpy(inspecting, X, 3, np.float32(2))


def test_the_reference_keeps_the_limits_of_the_kernels_type():
    def epsilon(x):
        return np.finfo(x.dtype).eps

    def limited(x):
        return x / np.sqrt(x * x + epsilon(x)), np.where(x > 0, x, np.finfo(x.dtype).min)

    like_numpy(limited, normal(50, dtype="float16") / 20)


@pytest.mark.parametrize("diagonal", [-3, 0, 1, 200])
def test_a_triangular_mask_needs_no_table(diagonal):
    mask = np.triu(np.full((300, 260), -np.inf, "float32"), diagonal)
    assert "table" not in like_numpy(lambda x: x + mask[None], normal(260)).kernel.source


def test_long_chains_and_repeated_stencils_stay_small():
    def chain(x):
        for _ in range(300):
            x = x * 0.999 + 0.01
        return x

    def smooth(x):
        for _ in range(12):
            x = (x[:-2] + x[1:-1] + x[2:]) / 3
        return x

    def balance(x):
        for turn in range(40):
            x = x / x.sum(turn % 2, keepdims=True)
        return x

    like_numpy(chain, X)
    assert kb.build(balance, X).source.count(" / ") < 40 * 8
    assert len(like_numpy(smooth, normal(40)).kernel.source.splitlines()) < 400


def test_huge_arrays_get_64_bit_indices():
    """The GPU tests run one."""
    huge = np.broadcast_to(np.float16(0), (70_000, 40_000))
    assert "const long long i" in kb.build(functions.softmax, huge).source
    assert "const long long" not in kb.build(functions.softmax, huge[:1000]).source
