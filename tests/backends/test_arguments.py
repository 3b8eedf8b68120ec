"""Arguments against signatures. Binding needs the compiler, but no backend."""

import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import kbench as kb
from kbench.backends.binding.snapshot import snapshot
from kbench.backends.preparing import prepare
from kbench.core.run import Settings

PRELUDE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
template <class T, int N> struct Tensor { T* data; long long size[N]; long long stride[N]; };
struct Mixed { char tag; double weight; short steps[3]; };
struct Empty {};
"""


@cache
def kernel(parameters, before=""):
    return kb.from_cuda(
        f"{PRELUDE if re.search('__|[A-Z]', parameters) else ''}{before} __global__ void k({parameters}) "
        f"{{}}",
        "k",
    )


def bound(kernel, *values, symbols=None, grid=1, block=1, **settings):
    return prepare(kernel, snapshot(values, symbols), Settings(grid=grid, block=block, **settings))[1]


def seen(job, view):
    return view.of(job.buffers[view.buffer].contents)


@given(st.data())
def test_views_keep_their_strides_their_skew_and_their_overlap(data):
    base = np.arange(120, dtype=data.draw(st.sampled_from(["u1", "f4", "f8"]))).reshape(4, 5, 6)
    views = [
        base[(*np.index_exp[data.draw(arrays.basic_indices(base.shape, allow_ellipsis=False))], ...)].T
        for _ in range(3)
    ]
    taken = snapshot(views)
    for view, array in zip(views, taken.values, strict=True):
        copy = taken.contents(array)
        assert np.array_equal(copy, view)
        if view.size:
            assert copy.strides == view.strides
            address = taken.buffers[array.view.buffer].skew + array.view.offset
            assert (address - (view.ctypes.data - base.ctypes.data)) % 256 == 0
            assert not np.shares_memory(copy, view)
        for other, theirs in zip(views, taken.values, strict=True):
            assert np.shares_memory(copy, taken.contents(theirs)) == np.shares_memory(view, other)


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(24.0, requires_grad=True).reshape(4, 6).to(torch.bfloat16)
    job = bound(
        kernel("__nv_bfloat16* a, __nv_bfloat16* b, float* c"),
        x.T[1:],
        kb.inout(x[2]),
        kb.out(x.shape, torch.float32),
    )
    a, b, c = job.views
    assert (a.buffer, a.strides, job.buffers[a.buffer].skew, c.shape) == (b.buffer, (2, 12), 2, (4, 6))
    assert np.array_equal(seen(job, a), np.arange(24).reshape(4, 6).T[1:])
    assert [view.name for view in job.outputs] == ["b", "c"]


POINTERS = (
    "float* f, const float4* f4, __half2* h2, __nv_bfloat16* b, char* c, void* v, int* i, "
    "uint4* u4, bool* m, Mixed* s, __nv_fp8_e4m3* e"
)
NAMES = re.findall(r"\* (\w+)", POINTERS)


def pointers(name, dtype):
    return bound(kernel(POINTERS), *(np.zeros(8, dtype) if each == name else None for each in NAMES))


@pytest.mark.parametrize(
    "case",
    [
        "f:float32",
        "f:complex64",
        "f4:float32",
        "f4:float16",
        "h2:float16",
        "b:bfloat16",
        "b:uint16",
        "c:float64",
        "v:int64",
        "i:uint32",
        "i:int8",
        "u4:float16",
        "m:bool",
        "m:uint8",
        "s:uint8",
        "e:float8_e4m3fn",
    ],
)
def test_suitable_arrays_raise_no_alarm(case):
    name, dtype = case.split(":")
    assert [view.name for view in pointers(name, dtype).views] == [name]


@pytest.mark.parametrize(
    "case",
    [
        "f:float64",
        "f:int32",
        "f:float16",
        "f4:float64",
        "h2:float32",
        "h2:bfloat16",
        "b:float16",
        "i:int64",
        "i:float32",
        "m:int64",
        "e:float8_e5m2",
    ],
)
def test_a_wrong_dtype_names_the_parameter_and_the_cure_works(case):
    name, dtype = case.split(":")
    with pytest.raises(kb.Error, match=f"'{name}' is .* array of {dtype}") as caught:
        pointers(name, dtype)
    assert pointers(name, re.search(r"Make it (\w+)", str(caught.value))[1]).views


SCALARS = "int n, float a, double d, unsigned long long u, bool flag, __half h, float2 z, Empty e"
GOOD = {"n": -3, "a": 2, "d": 0.1, "u": 2**63, "flag": True, "h": 1.5, "z": (1, 2), "e": ()}


def test_python_scalars_take_the_parameters_types():
    data = [value.data for value in bound(kernel(SCALARS), *GOOD.values()).launches[0].parameters]
    wanted = [
        np.int32(-3),
        np.float32(2),
        np.float64(0.1),
        np.uint64(2**63),
        np.True_,
        np.float16(1.5),
        np.complex64(1 + 2j),
        np.uint8(0),
    ]
    assert data == [value.tobytes() for value in wanted]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n", 1.5),
        ("n", 2**31),
        ("n", np.zeros(3)),
        ("u", -1),
        ("a", None),
        ("a", "1"),
        pytest.param("a", 10**400, id="huge"),
        ("z", (1, 2, 3)),
    ],
)
def test_a_wrong_scalar_names_the_parameter(name, value):
    with pytest.raises(kb.Error, match=f"'{name}' is "):
        bound(kernel(SCALARS), *(GOOD | {name: value}).values())


def test_a_wrong_count_names_what_is_missing():
    with pytest.raises(kb.Error, match=r"k\(float\* x, int n\) takes 2 arguments, not 1.*'n'"):
        bound(kernel("float* x, int n"), np.zeros(1, np.float32))


def test_arguments_in_one_tuple_as_for_cupy_get_their_own_cure():
    with pytest.raises(kb.Error, match="one by one, not as a tuple"):
        bound(kernel("float* x, int n"), (np.zeros(1, np.float32), 1))


MIXED = np.dtype([("tag", "i1"), ("weight", "f8"), ("steps", "i2", 3)], align=True)


def test_structs_from_dicts_tuples_and_records():
    structs, x = kernel("Tensor<float, 2> t, Mixed m"), np.zeros((3, 4), np.float32)
    record = np.zeros(1, MIXED)
    record[0] = (7, 0.5, (1, 2, 3))
    for tensor, mixed in [
        ((kb.inout(x), x.shape, [4, 1]), {"weight": 0.5, "tag": 7, "steps": (1, 2, 3)}),
        ({"data": kb.inout(x), "size": np.array(x.shape), "stride": (4, 1)}, record),
    ]:
        job = bound(structs, tensor, mixed)
        t, m = job.launches[0].parameters
        assert np.frombuffer(t.data, np.int64).tolist() == [0, 3, 4, 4, 1]
        assert t.pointers[0] == job.outputs[0] and job.outputs[0].name == "t.data"
        assert np.frombuffer(m.data, MIXED) == record
    with pytest.raises(kb.Error, match=r"'t\.data' is float\*"):
        bound(structs, (x.astype(np.float64), (3, 4), (4, 1)), record[0])
    with pytest.raises(kb.Error, match="'stride' is missing"):
        bound(structs, {"data": x, "size": (3, 4)}, record[0])
    with pytest.raises(kb.Error, match="raw address"):
        bound(structs, np.array((x.ctypes.data, 0), [("data", "u8"), ("rest", "i8", 4)])[()], record[0])
    with pytest.raises(kb.Error, match="align=True"):
        bound(structs, (x, (3, 4), (4, 1)), np.zeros(1, "i1,f8,3i2")[0])


PTX = """.version 8.0\n.target sm_80\n.address_size 64
.visible .entry k(.param .u64 x, .param .f32 a, .param .u32 n,
    .param .align 8 .b8 s[16]) .reqntid 32, 2 { ret; }"""


def test_ptx_without_debug_information_is_checked_by_size():
    plain, x = kb.from_ptx(PTX), np.zeros(4)
    launch = bound(plain, x, 1, 2, (np.int32(5), x), block=None).launches[0]
    assert [value.data for value in launch.parameters[1:3]] == [
        np.float32(1).tobytes(),
        np.int32(2).tobytes(),
    ]
    assert (launch.block, list(launch.parameters[3].pointers)) == ((32, 2, 1), [8])
    for wrong, name in [((x, 1, x, (x, x)), "n"), ((x, 1, 2.5, (x, x)), "n"), ((x, 1, 2, (1, x)), "s")]:
        with pytest.raises(kb.Error, match=f"'{name}' is "):
            bound(plain, *wrong, block=None)
    with pytest.raises(kb.Error, match=r"block=\(32, 2, 1\)"):
        bound(plain, x, 1, 2, (x, x), block=64)


def test_symbols_are_checked_like_parameters():
    taps = kernel("", "__constant__ float taps[4]; __device__ int count;")
    job = bound(taps, symbols={"taps": np.ones(3, np.float32), "count": 2})
    assert [value.data for value in job.symbols.values()] == [np.float32([1, 1, 1, 0]).tobytes(), b"\2\0\0\0"]
    for symbols, complaint in [
        ({"taps": np.ones(4)}, "float32"),
        ({"taps": np.ones(5, np.float32)}, "room"),
        ({"tap": 1}, "tap"),
    ]:
        with pytest.raises(kb.Error, match=complaint):
            bound(taps, symbols=symbols)


@pytest.mark.parametrize(
    ("launch", "complaint"),
    [
        ({"block": 1025}, r"block\.x is 1,025"),
        ({"block": (64, 32)}, "2,048 threads"),
        ({"block": (1, 1, 65)}, r"block\.z"),
        ({"grid": (1, 65536)}, r"grid\.y"),
        ({"grid": 0}, r"grid\.x is 0"),
        ({"grid": 2.5}, "grid is 2.5"),
        ({"grid": None}, "needs a launch"),
        ({"block": 512}, "launch bounds"),
        ({"shared": 227 * 1024}, "4,096 of static"),
        ({"shared": -1}, "shared is -1"),
        ({"block": lambda TILE: TILE}, "'TILE'.*BLOCK"),
        ({"backend": "gpu"}, "'cuda'"),
    ],
)
def test_launches_that_a_gpu_refuses(launch, complaint):
    source = "__global__ void __launch_bounds__(BLOCK) k() { __shared__ float s[1024]; s[0] = 0; }"
    bounded = kb.from_cuda(source, defines={"BLOCK": 256})
    with pytest.raises(kb.Error, match=complaint):
        bound(bounded, **launch)
    fitting = bound(bounded, block=lambda BLOCK: BLOCK, grid=lambda meta: meta["BLOCK"], shared=223 * 1024)
    assert fitting.launches[0].block == fitting.launches[0].grid == (256, 1, 1)


def test_values_that_are_no_arguments():
    endless = []
    endless.append(endless)
    for value in [object(), kb.inout([1, 2]), np.array(["a"]), np.zeros(2, ">f4"), endless]:
        with pytest.raises(kb.Error, match="Argument 2"):
            snapshot([1, value])
    for shape, dtype in [(-1, "f4"), (2.5, "f4"), (np.zeros(3), "f4"), (2, "float33")]:
        with pytest.raises(kb.Error):
            kb.out(shape, dtype)
    assert kb.out(3, "bfloat16").dtype == ml_dtypes.bfloat16


def test_a_mask_is_not_dropped_in_silence():
    x = np.ma.masked_less(np.arange(4.0), 2)
    with pytest.raises(kb.Error, match="Argument 1 has masked elements"):
        kb.run(kb.build(np.negative, x), x)


@pytest.mark.parametrize("shape", [(1,) * 100, (0, 2**70), (0, 2**62, 2**62)])
def test_an_output_needs_a_shape_that_an_array_can_have(shape):
    with pytest.raises(kb.Error, match="a shape that no array can have"):
        kb.out(shape, np.float32)


def kinds_of_reading_four(x):
    source = "__global__ void k(const float4* x, float4* y) { *y = *x; }"
    run = kb.run(kb.from_cuda(source), x, kb.out(4, np.float32), grid=1, block=1)
    return [finding.kind for finding in run.findings]


@pytest.mark.parametrize("borrow", [np.asarray, np.from_dlpack, lambda tensor: tensor.numpy()[:4]])
def test_a_tensor_that_numpy_borrows_keeps_its_alignment(borrow):
    tensor = pytest.importorskip("torch").ones(12)
    assert [kinds_of_reading_four(borrow(tensor[start:])) for start in (1, 4)] == [["misaligned"], []]


@pytest.mark.gpu
@pytest.mark.parametrize("borrow", ["asarray", "from_dlpack"])
def test_gpu_memory_keeps_its_alignment_whoever_borrows_it(borrow):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    tensor, array = torch.ones(12, device="cuda"), cupy.ones(12, np.float32)
    for owner, borrowed in ((tensor, getattr(cupy, borrow)), (array, torch.from_dlpack)):
        found = [kinds_of_reading_four(borrowed(owner[start:])) for start in (1, 4)]
        assert found == [["misaligned"], []]


@pytest.mark.parametrize("value", [1 + 2j, np.complex64(1 + 2j), np.array(1 + 2j)])
def test_a_complex_number_fills_an_array_of_two(value):
    kernel = kb.from_cuda("struct C { float parts[2]; }; __global__ void k(C a, C* y) { *y = a; }")
    assert kb.run(kernel, value, kb.out(1, np.complex64), grid=1, block=1).outputs[0][0] == 1 + 2j
