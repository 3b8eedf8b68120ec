import re

import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from tests.compiler.opencl.running import checked, normal, softmax

pytestmark = pytest.mark.opencl
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def extension_hints(run):
    return [hint for hint in run.hints if "lacks the extension" in hint.message]


def assert_same_bits(actual, expected):
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.isnan(actual), ~numbers)
    assert np.array_equal(actual[numbers].view("u2"), expected[numbers].view("u2"))


def test_a_float16_softmax_needs_no_extension_and_says_so(pretend):
    pretend(without="cl_khr_fp16")
    run = checked(softmax, normal((32, 32), "float16"))
    (hint,) = extension_hints(run)
    assert "cl_khr_fp16" in hint.message and "stored as half and computed as float" in hint.message
    assert "half* restrict x" in run.kernel.source and "EXTENSION" not in run.kernel.source
    assert not extension_hints(checked(softmax, normal((32, 32))))


@pytest.mark.parametrize("vector", [1, 4])
@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_every_16_bit_float_and_every_tie_converts_as_in_numpy(dtype, vector):
    every = np.arange(2**16, dtype="u2").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("f8")
        ties = ((wide + np.roll(wide, 1)) / 2).astype("f4")
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        kernel = kb.build(
            lambda a, b: (a.astype("f4"), b.astype(dtype)), every, near, attrs={"vector": vector}
        )
        widened, rounded = kb.run(kernel, every, near, backend="opencl").outputs
        assert np.array_equal(widened, wide, equal_nan=True)
        assert_same_bits(rounded, near.astype(dtype))


def test_float64_is_rounded_to_half_only_once():
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40] * 2)
    for vector in (1, 2):
        assert_same_bits(checked(lambda x: x.astype("f2"), x, vector=vector).outputs[0], x.astype("f2"))


def test_a_float16_accumulator_rounds_at_each_step():
    x = np.ones(3000, "f2")
    attrs = {"accumulate": "float16", "thread_reduction": False}
    run = kb.run(kb.build(lambda x: x.sum(), x, attrs=attrs), x, backend="opencl")
    assert run.outputs[0] == 2048 and not run.ok


def test_scalars_and_bools_of_every_kind_are_passed():
    def mixed(x, mask, flag, half, brain, number, count):
        return np.where(mask & flag, x * half + brain, number), ~mask, mask * count

    scalars = (True, np.float16(0.3), BFLOAT16.type(1.7), 0.1, 2**40)
    checked(mixed, normal(64), normal(64) > 0, *scalars, vector=4)


def test_tables_may_hold_any_value():
    table, flags = np.array([np.nan, -np.inf, 1e-3, np.inf], "f4"), np.array([True, False, False, True])
    checked(lambda x: (x + table, np.where(flags, x, np.nan), x * table.astype("f8")), normal((3, 4)))


def test_float_functions_agree_with_numpy_at_special_values():
    names = """floor_divide remainder fmod copysign maximum minimum fmax fmin hypot logaddexp arctan2
        divide sign cbrt exp2 expm1 log1p log2 tanh arcsinh arctan floor ceil trunc rint
        isnan isinf isfinite signbit"""
    functions = [getattr(np, name) for name in names.split()]
    values = np.array([0, -0.0, 1, -2.5, 0.5, 7, np.inf, -np.inf, np.nan], "f4")
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    checked(lambda a, b: [f(*(a, b)[: f.nin]) for f in functions], a, b)


def test_integers_agree_with_numpy_at_their_edges():
    def edges(dtype):
        limits = np.iinfo(dtype)
        values = np.array([0, 1, 3, 8, 33, 64, limits.max, limits.min, max(limits.min, -1)], dtype)
        return [each.ravel() for each in np.meshgrid(values, values)]

    def operations(*arrays):
        functions = (np.floor_divide, np.remainder, np.left_shift, np.right_shift, np.maximum, np.bitwise_xor)
        return [f(a, b) for a, b in zip(arrays[::2], arrays[1::2], strict=True) for f in functions]

    checked(operations, *(each for dtype in ("i1", "u2", "i4", "i8", "u8") for each in edges(dtype)))


def test_a_quotient_that_is_whole_stays_whole():
    a, b = np.meshgrid(np.arange(1, 200, dtype="f4"), np.arange(1, 200, dtype="f4"))
    checked(lambda a, b: (np.floor(a / b), np.floor(np.sqrt(a))), a * b, b)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_blocks_add_up_with_atomics(dtype):
    x = np.random.default_rng(0).integers(0, 3, (3, 100)).astype(dtype)
    attrs = {"atomic_reduction": True, "tile": (1, 8), "bind_block": (7, 3)}
    run = checked(lambda x: x.sum(1), x, **attrs)
    assert re.search(rf"atomic_add_{dtype}|atom_add", run.kernel.source)
    assert np.array_equal(run.outputs[0], x.astype("f8").sum(1))


def test_missing_wide_atomics_are_named(pretend):
    pretend(without="cl_khr_int64_base_atomics")
    with pytest.raises(kb.UnsupportedError, match=r"test_types.py:\d+: .*cl_khr_int64_base_atomics"):
        checked(lambda x: x.sum(), np.arange(100), atomic_reduction=True, tile=(8,), bind_block=4)


def test_names_that_opencl_has_taken_are_free_to_use():
    def kernel(local, half, read_only, get_local_id, cl_khr_fp64, step, max):
        vload_half = local + half + read_only
        size_t = vload_half * get_local_id - cl_khr_fp64
        return size_t * size_t + step * max + vload_half

    checked(kernel, *[normal(5, "float16")] * 7)


def test_fast_math_uses_the_native_functions():
    x = normal((4, 50))
    kernel = kb.build(softmax, x, attrs={"target": "opencl", "fast_math": True})
    assert "native_exp(" in kernel.source
    kb.run(kernel, x, backend="opencl", rtol=1e-3).assert_ok()


def assert_free_of_doubles(source):
    assert not re.search(r"double|fp64|\d\.\d+(?![\def])|\de[-+]\d+(?![\df])", source)


def test_python_numbers_need_no_float64(pretend):
    pretend(without="cl_khr_fp64")
    run = checked(lambda x, scale: softmax(x * scale + 0.1).mean(0), normal((5, 40)), 0.3)
    assert_free_of_doubles(run.kernel.source)
    assert not extension_hints(run)


def test_float64_on_the_way_becomes_float_with_a_hint_at_its_line(pretend):
    def scaled(x, rate):
        y = x * np.linspace(1, 2, 5000) / np.sqrt(2)
        return (y.sum() * (1 - rate)).astype("float32")

    pretend(without="cl_khr_fp64")
    x = np.abs(normal(5000))
    kernel = kb.build(scaled, x, 0.25, attrs={"tile": (256,), "bind_block": 5})
    run = kb.run(kernel, x, 0.25, backend="opencl", rtol=1e-5)
    run.assert_ok()
    assert_free_of_doubles(run.kernel.source)
    (hint,) = extension_hints(run)
    assert "cl_khr_fp64" in hint.message and hint.line == scaled.__code__.co_firstlineno + 1
    twin = kb.rerun(run, backend="emulator")
    assert twin.ok and "double" not in twin.kernel.source


def test_arrays_of_float64_are_refused_with_a_cure_that_works(pretend):
    pretend(without="cl_khr_fp64")
    with pytest.raises(kb.UnsupportedError, match=r"running.py:\d+: .*cl_khr_fp64.*argument 'x'"):
        checked(softmax, normal((2, 9), "float64"))
    with pytest.raises(kb.UnsupportedError, match=r"cl_khr_fp64.*result 'out'.*astype\(np.float32\)"):
        checked(lambda x: x / 4, np.arange(9))
    checked(lambda x: (x / 4).astype(np.float32), np.arange(9))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_contended_atomics_lose_nothing_and_end_on_a_nan(dtype):
    x = np.ones((2, 2**17), dtype)
    x[1, 1000] = np.nan
    run = checked(lambda x: x.sum(1), x, atomic_reduction=True, tile=(1, 1), bind_block=2**17)
    assert run.outputs[0][0] == 2**17 and np.isnan(run.outputs[0][1])
