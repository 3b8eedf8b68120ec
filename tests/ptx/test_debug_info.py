import pytest

import kbench as kb
from kbench.core.ptx import Ptx
from kbench.ptx.debug_info import read_names
from kbench.ptx.parser import parse
from tests.frontends.compiling import compile_ptx

SOURCE = """\
#include <cuda_fp16.h>
struct Base { short id; };
template <class T, int N> struct Tensor : Base { T* data; int size[N]; Tensor* next; union{int i; T f;}; };
__constant__ double taps[3];
__device__ __forceinline__ float staged(float x) {
    __shared__ float stage[2][5];
    float doubled = 2 * x;
    stage[0][threadIdx.x] = doubled;
    return stage[1][0];
}
template <int N> __global__ void k(Tensor<float, 2> t, const half* __restrict__ h, unsigned long n, bool) {
    __shared__ __align__(16) half2 tile[N][300], other[N + 1];
    extern __shared__ int dynamic[];
    float before[2], local[3][70000 / N];
    float sum = 0;
    for (int i = 0; i < n; ++i) sum += local[i][i] + before[i] + taps[i] + dynamic[i];
    { __shared__ int twin[2]; twin[n] = 1; }
    { __shared__ short twin[4]; twin[n] = 1; }
    tile[n][n] = other[n];
    t.data[0] = staged(sum);
}
"""


@pytest.fixture(scope="module")
def ptx():
    return compile_ptx(kb.from_cuda(SOURCE, "k<7>"))


@pytest.fixture(scope="module")
def entry(ptx):
    return parse(ptx).functions[ptx.entries["k<7>"]]


@pytest.fixture(scope="module")
def names(ptx, entry):
    return read_names(parse(ptx)).functions[entry.name]


def test_parameters_have_their_cpp_types(names):
    assert [(p.name, p.type.name, p.type.kind, p.type.size) for p in names.parameters] == [
        ("t", "Tensor<float,2>", "struct", 40),
        ("h", "const __half*", "pointer", 8),
        ("n", "unsigned long", "unsigned", 8),
        ("", "bool", "bool", 1),
    ]


def test_members_include_those_of_bases_and_anonymous_unions(names):
    tensor = names.parameters[0].type
    layout = [("id", 0), ("data", 8), ("size", 16), ("next", 24), ("i", 32), ("f", 32)]
    assert [(name, offset) for name, offset, _ in tensor.members] == layout
    assert tensor.members[3][2].element.members is tensor.members


def test_locals_are_in_registers_or_in_the_depot(names, entry):
    locals_ = {name.name: name for name in names.variables}
    assert set(locals_) - {"dynamic"} == {"before", "local", "sum", "i", "x", "doubled"}
    assert {entry.registers[register] for register in locals_["sum"].registers} == {"f32"}
    array = locals_["local"]
    assert (array.type.shape, array.line, array.offset) == ((3, 10000), 14, locals_["before"].offset + 8)
    assert array.offset + array.type.size <= entry.variables[array.symbol].size


def test_shared_and_constant_variables_have_their_shapes(ptx):
    variables = read_names(parse(ptx)).variables
    assert sorted((name.name, name.type.name, name.line) for name in variables.values()) == [
        ("dynamic", "int[]", 13),
        ("other", "__half2[8]", 12),
        ("stage", "float[2][5]", 6),
        ("taps", "double[3]", 4),
        ("tile", "__half2[7][300]", 12),
        ("twin", "int[2]", 17),
        ("twin", "short[4]", 18),
    ]


def test_inlined_code_knows_its_call_site(entry):
    inlined = [i.location for i in entry.body if i.location and i.location.line in (7, 8, 9)]
    assert {location.inlined_at.line for location in inlined} == {20}


def test_there_are_no_names_without_debug_information():
    names = read_names(parse(compile_ptx(kb.from_cuda(SOURCE, "k<7>"), optimized=True)))
    assert (names.functions, names.variables) == ({}, {})


def test_damaged_debug_information_is_refused_and_the_cure_works(ptx):
    with pytest.raises(kb.CompileError, match=r"delete its \.section blocks"):
        read_names(parse(Ptx(ptx.text.replace(".debug_abbrev\n\t{", ".other\n\t{"), "k.ptx")))
    assert parse(Ptx(ptx.text.partition(".section")[0], "k.ptx")).functions
