"""The writers that instrumented PTX gives, against the emulator's own, and the replays that rest on them.

Instrumented PTX is plain PTX, so without a GPU the emulator runs it in the GPU's place.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from kbench.backends import device_provenance
from kbench.backends.device_provenance import DeviceProvenance
from kbench.backends.emulator import emulate
from kbench.backends.write_tracing import WriteTracer
from kbench.core.errors import UnsupportedError
from kbench.core.run import Cached
from kbench.core.stamps import SITE_SHIFT, Stamps
from tests.emulator.libraries.cases import CASES

LIBRARY = Path(__file__).parents[1] / "emulator" / "libraries" / "kernels"
X = np.random.default_rng(0).standard_normal(512).astype(np.float32)


def with_tracer(run, execute):
    return replace(run, provenance=Cached(DeviceProvenance(run.job, WriteTracer(run.job, 90, execute))))


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def traced(request):
    """Turns a run on the emulator into one whose writers come from instrumented code."""
    if request.param == "cuda":
        return lambda run: kb.rerun(run, backend="cuda")
    return lambda run: with_tracer(run, lambda job, progress: emulate(job).outputs)


def cuda(parameters, body, before=""):
    """`i` is the thread's global index."""
    index = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
    return kb.from_cuda(f"{before}\n__global__ void k({parameters}) {{ {index}\n{body}\n}}", "k")


def assert_same_writers(run, other, fields=("launch", "block", "thread", "line")):
    for output in range(len(run.outputs)):
        ours, theirs = kb.writers(run, output), kb.writers(other, output)
        for field in fields:
            np.testing.assert_array_equal(getattr(theirs, field), getattr(ours, field), field)
        assert theirs.files == ours.files
    assert other.provenance.value.whole is None


def replayed(run, index):
    """For each launch, the blocks that explaining an element takes, or None for all."""
    schedule = run.provenance.value.around_element(0, index, lambda share: None).schedule
    return {launch: None if blocks is None else blocks.tolist() for launch, blocks in schedule.items()}


def assert_same_history(run, other, index):
    ours, theirs = kb.explain(run, index), kb.explain(other, index)
    places = [[(s.launch, s.block, s.thread, s.line, s.result) for s in e.steps] for e in (ours, theirs)]
    assert places[0] and places[0] == places[1] and ours.verdict == theirs.verdict


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(
    ("parameter", "dtype", "body"),
    [
        ("float* y", "f4", "if (i % 3 == 0)\n y[i] = 1;\nelse if (i % 3 == 1)\n y[i] = 2;"),
        ("float4* y", "f4", "if (i < 20) y[i] = make_float4(1, 2, 3, 4);"),
        ("char* y", "i1", "y[95 - i] = i;"),
        ("short* y", "i1", "if (i < 40) y[i] = i;"),
        ("int* y", "i4,i4,i4", "if (i % 2) y[3 * i + i % 3] = i;"),
        ("int* y", "i4", "__shared__ int s[96]; int own[2];\nput(i % 3 ? i % 3 == 1 ? s + i : own : y + i);"),
        ("int* y", "i4", "void (*volatile f)(int*) = put;\nf(y + i);"),
        ("int* y", "i4", "if (i % 2)\n atomicExch(y + i, 1);\nelse\n atomicMax(y + i, 1);"),
        ("__half2* y", "f2", "if (i < 40)\n y[i] = __floats2half2_rn(1, 2);"),
    ],
    ids=["branches", "vector", "bytes", "wide", "records", "generic", "pointer", "atomics", "halves"],
)
def test_each_kind_of_write(traced, parameter, dtype, body, optimized):
    before = "#include <cuda_fp16.h>\n__device__ __noinline__ void put(int* p) {\n *p = 1;\n}"
    kernel, y = cuda("void* out", f"{parameter} = (decltype(y))out;\n{body}", before), np.zeros(96, dtype)
    run = kb.run(kernel, kb.inout(y), grid=3, block=32, optimized=optimized)
    assert (kb.writers(run).block >= 0).any()
    assert_same_writers(run, traced(run))


def test_a_strided_output_of_a_launch_with_three_axes(traced):
    body = """int b = (blockIdx.z * 3 + blockIdx.y) * 2 + blockIdx.x;
    int t = (threadIdx.z * 2 + threadIdx.y) * 4 + threadIdx.x;
    y[3 * t - 6000 * b] = 1;"""
    y = np.zeros((12, 6000), np.float32)[::-1, 5:53:3]
    run = kb.run(cuda("float* y", body), kb.inout(y), grid=(2, 3, 2), block=(4, 2, 2))
    other = traced(run)
    assert_same_writers(run, other)
    assert np.array_equal(kb.writers(other).block, np.indices(y.shape)[0])


@pytest.mark.parametrize("shape", [(16, 16), (32, 8), (8, 32)], ids=str)
@pytest.mark.parametrize("layout", ["row", "col"])
def test_a_matrix_fragment(traced, shape, layout):
    body = f"""wmma::fragment<wmma::accumulator, {shape[0]}, {shape[1]}, 16, float> c;
    wmma::fill_fragment(c, threadIdx.x);
    wmma::store_matrix_sync(y, c, 40, wmma::mem_{layout}_major);"""
    kernel = cuda("float* y", body, "#include <mma.h>\nusing namespace nvcuda;")
    run = kb.run(kernel, kb.inout(np.full((32, 40), -1, np.float32)), grid=1, block=32)
    other = traced(run)
    assert_same_writers(run, other)
    assert np.array_equal(kb.writers(other).thread, other.outputs[0])


def test_plain_ptx(traced):
    source = """.version 8.0
    .target sm_80
    .address_size 64
    .func nothing() { ret; }
    .func put(.reg .b64 p) { st.u32 [p+128], 2; ret; } // st.global.u32 [p], 0;
    .entry k(.param .u64 y) {
        .reg .b64 %a; .reg .b32 %i; .reg .pred %p;
        ld.param.u64 %a, [y]; mov.u32 %i, %tid.x; mad.wide.u32 %a, %i, 4, %a;
        setp.lt.u32 %p, %i, 5;
        @%p st.global.u32 [%a], 1; call nothing; @!%p call put, (%a);
        { .reg .b64 %a; ld.param.u64 %a, [y]; setp.eq.u32 %p, %i, 9;
    here: @%p atom.global.exch.b64 %a,
            [%a+64], 0; }
        ret;
    }"""
    run = kb.run(kb.from_ptx(source), kb.inout(np.zeros(64, np.int32)), grid=1, block=32)
    assert set(kb.writers(run).line) == {-1, 5, 10, 12}
    assert_same_writers(run, traced(run))


def test_triton(traced):
    pytest.importorskip("triton")
    from benchmarks.production_sizes import attention

    other = traced(attention(192).run())
    run = kb.rerun(other, backend="emulator")  # It keeps the architecture that a GPU had it compiled for.
    assert_same_writers(run, other)
    assert_same_history(run, other, (-1, -1))
    assert replayed(other, (70, 3)) == {0: [1]}


@pytest.mark.parametrize("name", ["mma_pipeline", "tensor_structs", "wmma_gemm"])
def test_kernels_in_the_styles_of_libraries(traced, name):
    case = CASES[name](np.random.default_rng(0))
    run = kb.run(kb.from_cuda(LIBRARY / f"{name}.cu", case.name), *case.arguments, **case.launch)
    assert_same_writers(run, traced(run))


def test_an_element_in_place_takes_one_block(traced):
    run = kb.run(cuda("float* y", "y[i] += y[i] * y[i];"), kb.inout(X), grid=16, block=32)
    other = traced(run)
    assert_same_history(run, other, 100)
    assert replayed(other, (100,)) == {0: [3]}


def test_a_sum_of_atomics_takes_its_contributors_and_no_more(traced):
    kernel = cuda("const float* x, float* y", "atomicAdd(y + blockIdx.x % 4, x[i]);\natomicAdd(y + 4, 1);")
    run = kb.run(kernel, X.round(), kb.inout(np.zeros(5, np.float32)), grid=16, block=32)
    other = traced(run)
    assert_same_history(run, other, 1)
    assert replayed(other, (1,)) == {0: [1, 5, 9, 13]}


@pytest.mark.parametrize("counter", ["y + 16", "&count"])
def test_blocks_that_exchange_values_are_all_replayed(traced, counter):
    body = f"y[blockIdx.x] = atomicAdd({counter}, 1);"
    kernel = cuda("int* y", body, "__device__ int count;")
    run = kb.run(kernel, kb.inout(np.zeros(17, np.int32)), grid=16, block=1)
    other = traced(run)
    assert kb.explain(other, 9).steps[0].result == kb.explain(run, 9).steps[0].result
    assert replayed(other, (9,)) == {0: None}


@pytest.fixture(scope="module")
def two_launches():
    def squares(x):
        return (x * x).sum(1)

    x = np.random.default_rng(0).integers(-3, 4, (3, 1 << 16)).astype(np.float32)
    run = kb.run(kb.build(squares, x), x)
    assert len(run.job.launches) == 2
    return run


def test_a_later_launch_takes_the_writers_of_the_scratch_that_it_reads(traced, two_launches):
    other = traced(two_launches)
    assert_same_writers(two_launches, other)
    assert_same_history(two_launches, other, 1)
    assert replayed(other, (1,))[0] == two_launches.provenance.value.blocks_behind([(0, (1,))])[0].tolist()


def test_a_block_of_a_later_launch_starts_from_the_devices_memory(traced, two_launches):
    other = traced(two_launches)
    assert str(kb.trace(other, 0, 0, launch=1)) == str(kb.trace(two_launches, 0, 0, launch=1))
    assert list(other.provenance.value.around_block(1, 0, lambda share: None).schedule) == [1]


def test_an_unwritten_element_has_its_neighbours(traced):
    run = kb.run(cuda("float* y", "if (i != 40) y[i] = 1;"), kb.out(64, "f4"), grid=2, block=32)
    ours, theirs = kb.explain(run, 40), kb.explain(traced(run), 40)
    assert len(ours.neighbours) == 2 and (theirs.verdict, theirs.neighbours) == (
        ours.verdict,
        ours.neighbours,
    )


def test_parts_of_a_huge_output_are_traced_alone(traced, monkeypatch):
    monkeypatch.setattr(device_provenance, "MOST_STAMPS", 10)
    run = kb.run(cuda("float* y", "y[i] = 1;"), kb.out((8, 16), "f4"), grid=4, block=32)
    provenance, whole = traced(run), kb.writers(run)
    kb.writers(provenance)
    for index in [
        (3, 4),
        (slice(None, None, -3), 2),
        5,
        (np.array([1, -2]), np.array([3, 0])),
        whole.block > 2,
    ]:
        found = provenance.provenance.value.writers(0, index, lambda share: None)
        assert np.array_equal(found.block, whole.block[index]) and np.array_equal(
            found.thread, whole.thread[index]
        )


@pytest.mark.parametrize(
    ("body", "blocks"), [("if (i) y[i] = 2 * x[i];", [3]), ("if (i) atomicAdd(y + i % 128, x[i]);", None)]
)
def test_a_saved_run_keeps_its_writers(traced, tmp_path, body, blocks):
    kernel, y = cuda("const float* x, float* y", body), np.zeros_like(X)
    run = kb.run(kernel, X.round(), kb.inout(y), grid=32, block=16)
    other = traced(run)
    other = replace(other, settings=replace(other.settings, backend="cuda"))
    loaded = kb.load(kb.save(kb.load(kb.save(other, tmp_path / "a.kbench")), tmp_path / "b.kbench"))
    assert_same_writers(other, loaded)
    assert_same_history(run, loaded, 50)
    assert replayed(loaded, (50,)) == {0: blocks}
    assert kb.explain(loaded, 0).verdict == kb.explain(run, 0).verdict


@pytest.mark.parametrize("stamp", [-1, 2 << SITE_SHIFT])
def test_saved_writers_that_name_no_site_are_refused(tmp_path, stamp):
    run = kb.run(cuda("float* y", "y[i] = i;"), kb.out(4, "f4"), grid=1, block=4)
    path = kb.save(replace(run, stamps={0: Stamps(np.full(4, stamp), ((0, None),))}), tmp_path / "a.kbench")
    with pytest.raises(kb.Error, match=r"damaged.*writers"):
        kb.load(path)


def test_the_emulator_answers_when_the_device_cannot():
    def refuse(job, progress):
        raise UnsupportedError("The GPU is gone.")

    run = kb.run(cuda("float* y", "y[i] = i;"), kb.out(64, "f4"), grid=2, block=32)
    other = with_tracer(run, refuse)
    assert np.array_equal(kb.writers(other).block, np.arange(64) // 32)
    assert_same_history(run, other, 40)


@pytest.mark.gpu
def test_a_nan_in_the_last_of_a_million_blocks_has_its_origin():
    body = "float a = x[i];\nfloat b = logf(a);\ny[i] = 2 * b;"
    x = np.ones(1 << 25, np.float32)
    x[-7] = -1
    kernel = cuda("const float* x, float* y", body)
    run = kb.run(kernel, x, kb.out(x.shape, x.dtype), grid=1 << 20, block=32, backend="cuda")
    (finding,) = run.findings
    assert (finding.kind, finding.line, finding.block, finding.thread) == (
        "nonfinite",
        4,
        (2**20 - 1, 0, 0),
        (25, 0, 0),
    )
    assert np.array_equal(kb.writers(run).block, np.arange(x.size) // 32)
    assert kb.accesses(run, block=-1).written["y"].tolist() == list(range(x.size - 32, x.size))
