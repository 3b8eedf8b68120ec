"""A saved run is loaded where none of the files that it was made from exist."""

import shutil
import subprocess
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import kbench as kb
from kbench.backends.binding.snapshot import snapshot
from kbench.core.memory import reserved
from kbench.core.run import Settings
from kbench.running.runs import perform, portable
from tests.backends.devices import require
from tests.ui.runs import built_softmax, scaled, softmax

X = np.linspace(-1, 1, 64, dtype=np.float32)


@pytest.fixture
def through_a_file(tmp_path):
    def reloaded(run, **options):
        loaded = kb.load(kb.save(run, tmp_path / "run.kbench"), **options)
        assert str(loaded) == str(portable(run))
        assert (loaded.findings, loaded.hints) == (run.findings, run.hints)
        for ours, theirs in zip(loaded.outputs, run.outputs, strict=True):
            assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
        return loaded

    return reloaded


def assert_reruns_alike(loaded, run):
    again = kb.rerun(loaded)
    assert [(f.kind, f.file, f.line) for f in again.findings] == [
        (f.kind, f.file, f.line) for f in run.findings
    ]
    for ours, theirs in zip(again.comparisons, run.comparisons, strict=True):
        np.testing.assert_array_equal(ours.status, theirs.status)


def test_a_faulty_kernel_is_rerun_explained_and_repaired(through_a_file):
    run = scaled((4, 50), spoiled=7, skipped=9)
    loaded = through_a_file(run)
    assert_reruns_alike(loaded, run)
    assert str(kb.explain(loaded, (0, 7))) == str(kb.explain(run, (0, 7)))
    repaired = kb.rerun(loaded, attrs={"SPOILED": -1, "SKIPPED": -1})
    assert repaired.ok and "200 of 200 match" in str(repaired)
    assert kb.rerun(
        loaded, source=loaded.kernel.source.replace("i != SKIPPED", "true").replace("? x", "? 2 * x")
    ).ok
    assert_reruns_alike(through_a_file(loaded), run)


def test_local_headers_travel_with_it(through_a_file, tmp_path):
    project = tmp_path / "my projéct"
    for name, text in {
        "src/main.cu": '#include "../util.cuh"\n#include <factor.h>\n#include <cstdint>\n'
        "__global__ void k(const float* x, float* y) { y[threadIdx.x] = FACTOR * next(x); }",
        "util.cuh": '#pragma once\n#include "include/factor.h"\n'
        "__device__ float next(const float* x) { return x[threadIdx.x + AHEAD]; }",
        "include/factor.h": "#pragma once\nconstexpr float FACTOR = 2;",
    }.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    options = ["-I", project / "include", "--use_fast_math", "-O3"]
    kernel = kb.from_cuda(project / "src/main.cu", defines={"AHEAD": 1}, options=options)
    run = kb.run(kernel, X, kb.out(64, "float32"), grid=1, block=64, reference=lambda x: 2 * x)
    shutil.rmtree(project)
    loaded = through_a_file(run)
    assert loaded.findings[0].file.endswith("util.cuh")
    assert_reruns_alike(loaded, run)
    repaired = kb.rerun(loaded, attrs={"AHEAD": 0})
    assert repaired.ok
    assert_reruns_alike(kb.rerun(through_a_file(repaired), attrs={"AHEAD": 1}), run)


def test_strides_aliases_structs_symbols_and_narrow_floats(through_a_file):
    source = """
    #include <cuda_bf16.h>
    #include <cuda_fp8.h>
    struct Pair { int key; float value; };
    struct Options { const float* back; double bias; bool on; };
    __constant__ float table[2];
    template <int N> __global__ void k(float* front, Options o, const __nv_fp8_e4m3* tiny,
        __nv_bfloat16 scale, __nv_bfloat16* y, Pair* pairs, float* nothing, float limit) {
      front[0] = 5;
      for (int i = 0; i < N; i++) {
        float value = o.back[-2 * i] * float(scale) + float(tiny[i]) + table[1] + o.bias * o.on;
        y[i] = fminf(value, limit);
        pairs[i] = {i, value};
      }
    }"""
    memory = np.arange(8, dtype=np.float32)
    pair = np.dtype([("key", "i4"), ("value", "f4")])
    values = np.array([19, 15, 23])
    run = kb.run(
        kb.from_cuda(source, "k<3>"),
        kb.inout(memory[1:2]),
        {"back": memory[5::-2], "bias": 1.0, "on": True},
        np.array([1, 1, 5], ml_dtypes.float8_e4m3fn),
        ml_dtypes.bfloat16(2),
        kb.out(3, "bfloat16"),
        kb.out(3, pair),
        None,
        float("inf"),
        symbols={"table": np.array([0, 7], np.float32)},
        grid=1,
        block=1,
        optimized=True,
        reference=lambda *_: (np.array([5.0]), values, np.array(list(enumerate(values)), pair)),
    )
    run.assert_ok()
    again = kb.rerun(through_a_file(run))
    assert again.ok and again.outputs[1].tolist() == [19, 15, 23]


def test_a_built_kernel_keeps_its_stages_but_not_its_python(through_a_file):
    run = built_softmax()
    loaded = through_a_file(run)
    assert [(s.name, s.text, s.origins) for s in loaded.kernel.stages if any(s.origins)] == [
        (s.name, s.text, s.origins) for s in run.kernel.stages if any(s.origins)
    ]
    assert_reruns_alike(loaded, run)
    assert str(kb.explain(loaded, (0, 3))) == str(kb.explain(run, (0, 3)))
    assert not kb.rerun(loaded, source=loaded.kernel.source.replace("expf(", "exp2f(")).ok
    with pytest.raises(kb.UnsupportedError, match=r"kb\.build"):
        kb.rerun(loaded, attrs={"bind_thread": "64"})
    with pytest.raises(kb.Error, match="reference="):
        kb.run(loaded.kernel, *run.arguments.given())
    assert kb.run(loaded.kernel, *run.arguments.given(), reference=softmax).ok


def test_scalars_empty_arrays_and_several_launches(through_a_file):
    def centred(x, scale, nothing):
        return (x - x.mean(0)) * scale - x.sum(), x.max(), nothing + 1

    arguments = (X.reshape(8, 8).T, 0.5, np.zeros((0, 3), np.int8))
    run = kb.run(kb.build(centred, *arguments), *arguments)
    assert len(run.job.launches) > 1
    assert_reruns_alike(through_a_file(run), run)


def test_a_rerun_says_which_part_of_a_saved_gradient_it_cannot_check(through_a_file):
    x = np.linspace(-1, 1, 20_000, dtype=np.float32)
    gradient = kb.build(kb.grad(np.sin), x, x)
    wrong = kb.run(gradient.revised(source=gradient.source.replace("cosf(", "sinf(")), x, x)
    assert not wrong.ok
    again = kb.rerun(through_a_file(wrong), source=gradient.source)
    assert again.ok and "no expected value" in again.unchecked[-1]


def test_ptx(through_a_file):
    text = scaled(8).kernel.stages[-1].text.replace(".target sm_90a, debug", ".target sm_90a")
    run = kb.run(kb.from_ptx(text), X, kb.out(63, "float32"), np.int32(64), grid=1, block=64)
    assert run.findings[0].kind == "out-of-bounds"
    loaded = through_a_file(run)
    assert_reruns_alike(loaded, run)
    assert_reruns_alike(kb.rerun(loaded, source=f"{text}// edited\n"), run)


def test_triton_is_rerun_without_triton(through_a_file, tmp_path):
    pytest.importorskip("triton")
    from tests.frontends.test_triton import run_shift, shift

    run = run_shift(kb.from_triton(shift, defines={"BLOCK": 32, "SLACK": 1}))
    loaded = through_a_file(run)
    script = "import sys, kbench as k; sys.modules['triton'] = None; print(k.rerun(k.load('run.kbench')))"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == str(run), done.stderr
    assert kb.explain(loaded, 99).line == kb.explain(run, 99).line
    assert kb.rerun(loaded, preset="tiny").findings[0].kind == "out-of-bounds"
    x, y, _, bias = loaded.arguments.given()
    for change in ({"attrs": {"SLACK": 0}}, {"source": "print(1)"}, {"arguments": (x, y, 1, bias)}):
        with pytest.raises(kb.UnsupportedError, match="from_triton"):
            kb.rerun(loaded, **change)


@pytest.mark.opencl
def test_opencl_runs_only_once_it_is_trusted(through_a_file, tmp_path):
    require("opencl")
    (tmp_path / "twice.h").write_text("#pragma once\nfloat twice(float x) { return 2 * x; }")
    (tmp_path / "k.cl").write_text(
        '#include "twice.h"\n#include "twice.h"\n'
        "__kernel void k(__global const float* x, __global float* y, __local float* room, int n) {\n"
        "  y[get_global_id(0)] = twice(x[get_global_id(0)]) + BIAS * n;\n}"
    )
    kernel = kb.from_opencl(tmp_path / "k.cl", defines={"BIAS": 1})
    arguments = (X, kb.out(64, "float32"), kb.local(4, "float32"), 3)
    run = kb.run(kernel, *arguments, grid=2, block=32, reference=lambda x, *_: 2 * x, backend="opencl")
    loaded = through_a_file(run)
    (tmp_path / "twice.h").unlink()
    for change in ({}, {"attrs": {"BIAS": 0}}, {"source": loaded.kernel.source}):
        with pytest.raises(kb.Error, match="trusted=True"):
            kb.rerun(loaded, **change)
    trusted = through_a_file(loaded, trusted=True)
    assert_reruns_alike(trusted, run)
    assert kb.rerun(trusted, attrs={"BIAS": 0}).ok


@pytest.mark.opencl
def test_built_opencl_is_explained_through_its_twin(through_a_file):
    require("opencl")
    run = kb.run(kb.build(lambda x, scale: softmax(x * scale), X, 2.0), X, 2.0, backend="opencl")
    loaded = through_a_file(run)
    assert kb.explain(loaded, 5).thread == kb.explain(run, 5).thread
    assert kb.rerun(loaded, backend="emulator").ok
    with pytest.raises(kb.Error, match="trusted=True"):
        kb.rerun(loaded)
    assert kb.rerun(through_a_file(loaded, trusted=True)).ok


def test_a_view_with_wide_gaps_is_saved_without_them(through_a_file, tmp_path):
    source = """__global__ void gather(const float* x, float* y) {
      y[blockIdx.x * 256 + threadIdx.x] = x[blockIdx.x * (1LL << 28) + threadIdx.x];
    }"""
    x = reserved(9 << 28, np.float32).reshape(9, -1)[:, :256]
    x[...] = np.arange(x.size).reshape(x.shape)
    run = kb.run(
        kb.from_cuda(source), x, kb.out(x.shape, "float32"), grid=9, block=256, reference=lambda x: x
    )
    loaded = through_a_file(run)
    assert (tmp_path / "run.kbench").stat().st_size < 50_000
    assert loaded.job.buffers[0].sparse == run.job.buffers[0].sparse
    assert loaded.job.buffers[0].size > 8 << 30
    np.testing.assert_array_equal(kb.rerun(loaded).outputs[0], x)


def test_a_sampled_run_stays_sampled(through_a_file):
    run = scaled(640, spoiled=639, blocks=[0, -1, (3, 0, 0)])
    loaded = through_a_file(run)
    assert loaded.settings.blocks == loaded.job.blocks == run.settings.blocks
    assert loaded.comparisons[0].ran.tolist() == [*range(64), *range(192, 256), *range(576, 640)]
    assert_reruns_alike(loaded, run)
    assert str(kb.explain(loaded, 639)) == str(kb.explain(run, 639))


def test_a_borrowed_input_that_has_changed_is_refused(tmp_path):
    x = X.copy()
    arguments = snapshot((x, kb.out(64, "float32"), 64), largest_copy=0)
    run = perform(scaled(8).kernel, arguments, Settings(grid=1, block=64), None)
    x[0] = 7
    with pytest.raises(kb.Error, match="changed since the run"):
        kb.save(run, tmp_path / "run.kbench")


def test_an_access_that_only_optimised_code_misaligns_is_found_again(through_a_file):
    source = "__global__ void k(const float* x, float2* y) {\n  *y = *(const float2*)(x + 1);\n}"
    run = kb.run(kb.from_cuda(source), X, kb.out(2, "float32"), grid=1, block=1)
    assert run.findings[0].kind == "misaligned"
    assert_reruns_alike(through_a_file(run), run)


def test_saving_neither_compiles_nor_replays(tmp_path, monkeypatch):
    run = scaled(8, spoiled=2)
    monkeypatch.setattr("kbench.frontends.cuda.code.compile_program", None)
    monkeypatch.setattr("kbench.emulator.device.emulation.Emulation.__init__", None)
    assert kb.load(kb.save(run, tmp_path / "run.kbench")).findings == run.findings


def test_the_log_comes_back_as_it_was(through_a_file):
    arguments = (X.reshape(8, 8).T, X.reshape(8, 8), 0.1)
    attrs = {"enable_atomic_add": True}
    run = kb.run(kb.build(lambda x, y, by: (x - y.mean(0) * by).sum(), *arguments, attrs=attrs), *arguments)
    ours, theirs = through_a_file(run).job, run.job
    assert (ours.views, ours.outputs, ours.made) == (theirs.views, theirs.outputs, theirs.made)
    for one, other in zip(ours.launches, theirs.launches, strict=True):
        assert replace(one, module=other.module) == other
        assert (one.module.ptx.text, one.module.origins) == (other.module.ptx.text, other.module.origins)
    for one, other in zip(ours.buffers, theirs.buffers, strict=True):
        assert one.size == other.size
        np.testing.assert_array_equal(one.contents, other.contents)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = kb.save(scaled(8), tmp_path / "run.kbench")
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(kb.Error, match="No space left"):
        kb.save(scaled(8, spoiled=1), path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize("name", ["missing/run.kbench", "."])
def test_a_path_that_cannot_be_written(tmp_path, name):
    with pytest.raises(kb.Error, match="Choose another path"):
        kb.save(scaled(8), tmp_path / name)
