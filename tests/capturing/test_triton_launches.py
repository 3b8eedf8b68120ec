import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import kbench as kb
from kbench.capturing.capture import capturing
from kbench.capturing.device import device
from kbench.capturing.options import Options
from kbench.core.program import Program

triton = pytest.importorskip("triton")
torch = pytest.importorskip("torch")
tl = triton.language
do_bench = triton.testing.do_bench

X = torch.arange(100.0)


def line_of(text):
    return next(n for n, line in enumerate(Path(__file__).read_text().split("\n"), 1) if text in line)


@triton.jit
def shift(x, out, n, bias, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, mask=offsets < n).to(tl.float32)
    if bias is not None:
        values = values + bias
    tl.store(out + offsets, values, mask=offsets < n)


def shifted(x=X, bias=0.5, n=100):
    out = torch.zeros(128)
    shift[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, bias, 32)
    return out[:100]


def test_launches_write_back_and_a_fault_names_both_lines():
    with kb.capture() as program:
        twice = shifted(shifted(), None)
        shifted(n=0)
        shifted(n=101)
    assert torch.equal(twice, X + 0.5)
    assert [run.ok for run in program.runs] == [True, True, False]
    (finding,) = program.findings
    assert (finding.kind, finding.file, finding.line) == ("out-of-bounds", __file__, line_of("tl.load("))
    assert "x[100]" in finding.message
    assert f":{line_of('shift[lambda')}" in finding.message


def test_a_captured_launch_can_be_edited_and_pickled():
    with kb.capture() as program:
        shifted()
    (run,) = program.runs
    assert [stage.name for stage in run.kernel.stages] == ["source", "ttir", "ttgir", "ptx"]
    assert run.kernel.attrs == {"BLOCK": 32, "num_warps": 4, "num_stages": 3}
    edited = kb.rerun(run, source=run.kernel.source.replace("values + bias", "values - bias"))
    np.testing.assert_array_equal(edited.outputs[0][:100], X - 0.5)
    again = kb.run(pickle.loads(pickle.dumps(run.kernel)), *run.arguments.given(), grid=4)
    np.testing.assert_array_equal(again.outputs[0][:100], X + 0.5)


def test_an_edit_replaces_the_kernel_in_the_whole_program():
    with kb.capture() as program:
        shifted()
    kernel = program.runs[0].kernel
    edit = kernel.revised(source=kernel.source.replace("values + bias", "values - bias"), attrs={"BLOCK": 64})
    with capturing(Program(), Options(replacements={(edit.file, edit.name): edit})) as program:
        assert torch.equal(shifted(), X - 0.5)
    assert program.runs[0].job.launches[0].grid == (2, 1, 1)
    assert program.runs[0].kernel.source == edit.source


@triton.jit
def tripled(value):
    return value * 3


@triton.jit
def apply(x, function: tl.constexpr):
    tl.store(x, function(tl.load(x)))


def test_an_edit_reaches_a_function_that_is_passed_as_an_argument():
    x = torch.ones(1)
    with kb.capture() as program:
        apply[(1,)](x, tripled)
    (run,) = program.runs
    again = kb.rerun(run, source=run.kernel.source.replace("value * 3", "value * 5"))
    with capturing(Program(), Options(replacements={(__file__, "apply"): again.kernel})):
        apply[(1,)](x, tripled)
    assert (again.outputs[0][0], x[0]) == (5, 15)


def test_all_is_undone_and_from_triton_works_meanwhile():
    from triton.compiler import ASTSource, CompiledKernel

    def state():
        classes = triton.JITFunction, triton.runtime.Autotuner, ASTSource, CompiledKernel
        return [dict(vars(each)) for each in (triton.runtime.driver, triton.testing, *classes)]

    before, out = state(), torch.zeros(100)
    with kb.capture() as program:
        compiled = shift.warmup(torch.float32, torch.float32, 100, 0.5, 32, grid=(1,))
        alone = kb.run(kb.from_triton(shift), X, kb.out(100, X.dtype), 100, 0.5, 32, grid=4)
        compiled[4, 1, 1](X, out, 100, 0.5, 32)
    assert len(program.runs) == 1
    assert torch.equal(out, X + 0.5)
    np.testing.assert_array_equal(alone.outputs[0], X + 0.5)
    assert state() == before
    assert compiled.module is None
    assert 0 not in shift.device_caches


def test_copies_of_a_kernel_name_their_own_files(tmp_path):
    import runpy

    source = "import triton\n@triton.jit\ndef poke(x):\n    triton.language.store(x + 1, 0)\n"
    paths = [tmp_path / name for name in ("one.py", "the other.py")]
    with kb.capture() as program:
        for path in paths:
            path.write_text(source)
            runpy.run_path(str(path))["poke"][(1,)](torch.zeros(1))
    assert [finding.file for finding in program.findings] == list(map(str, paths))


class Pointer:
    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def data_ptr(self):
        return self.array.ctypes.data


def test_other_kinds_of_pointer():
    halves, eights = X.half(), X.to(torch.float8_e4m3fn)
    with kb.capture() as program:
        assert torch.equal(shifted(Pointer(X.numpy().copy())), X + 0.5)
        assert torch.equal(shifted(triton.reinterpret(halves.view(torch.int16), tl.float16)), X + 0.5)
        assert torch.equal(shifted(eights), eights.float() + 0.5)
    assert program.ok
    for run in program.runs:
        np.testing.assert_array_equal(kb.rerun(run).outputs[0], run.outputs[0])


Scaled = namedtuple("Scaled", ["data", "gain"])


@triton.jit
def gather(descriptor, scaled, table, address, out):
    columns = tl.arange(0, 16)[None, :]
    total = descriptor.load([1, 0]) + tl.load(scaled.data + columns) * scaled.gain
    total += tl.load(address.to(tl.pointer_type(tl.float32)) + columns)
    if table is not None:
        total += tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + columns)
    tl.make_tensor_descriptor(out, [1, 16], [16, 1], [1, 16]).store([0, 0], total)


def test_descriptors_tuples_and_addresses(tmp_path):
    from triton.tools.tensor_descriptor import TensorDescriptor

    rows, out, fewer = X[:64].reshape(4, 16).clone(), torch.zeros(16), torch.zeros(16)
    given = TensorDescriptor.from_tensor(rows, [1, 16]), Scaled(rows[2], 2.0)
    with kb.capture(arch="sm_80") as program:
        gather[(1,)](*given, torch.tensor([rows[3].data_ptr()]), rows.data_ptr(), out)
        gather[(1,)](*given, None, rows.data_ptr(), fewer)
    assert program.ok
    assert torch.equal(out, rows.sum(0) + rows[2])
    np.testing.assert_array_equal(kb.rerun(program.runs[0]).outputs[0], out)
    kb.save(program.runs[1], tmp_path / "gather.kbench")
    np.testing.assert_array_equal(kb.rerun(kb.load(tmp_path / "gather.kbench")).outputs[0], out - rows[3])


@triton.autotune([triton.Config({"BLOCK": n}) for n in (8, 32, 64)], key=[], cache_results=True)
@triton.jit
def bump(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 8)
    places = x + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) + 1)


@pytest.mark.parametrize(("autotune", "blocks"), [("first", [32, 32]), ("all", [64, 32, 32])])
def test_autotuning(autotune, blocks, monkeypatch):
    monkeypatch.setattr(bump, "check_disk_cache", None)
    x = torch.zeros(32)
    with kb.capture(autotune=autotune) as program:
        bump[(1,)](x)
        bump[(1,)](x)
    assert torch.equal(x, torch.full([32], 2.0))
    assert [run.kernel.attrs["BLOCK"] for run in program.runs] == blocks
    assert [run.ok for run in program.runs] == [block == 32 for block in blocks]
    assert any("configuration of bump" in sentence for sentence in program.unchecked)
    assert not bump.cache


def test_a_benchmark_may_change_stream_without_waiting():
    with kb.capture() as program:
        once = shifted()
        device().streams.create(77, False)
        compiled = shift.warmup(once, once, 100, 0.5, 32, grid=(1,))
        do_bench(lambda: compiled[4, 1, 1](once, once, 100, 0.5, 32, stream=77))
        shifted(once)
    assert program.ok
    assert len(program.runs) == 3


def test_benchmarks_run_once_and_say_so(tmp_path):
    @triton.testing.perf_report(triton.testing.Benchmark(["n"], [100, 10**9], "bias", [1.5], ["a"], "p", {}))
    def benchmark(n, bias):
        assert len(do_bench(lambda: shifted(n=n, bias=bias), quantiles=[0.5, 0.2, 0.8])) == 3

    with kb.capture() as program:
        benchmark.run(print_data=True, save_path=tmp_path)
    assert len(program.runs) == 1
    assert ["do_bench" in program.unchecked[0], "first size" in program.unchecked[1]] == [True, True]
    assert not list(tmp_path.iterdir())


@triton.jit(debug=True)
def talk(x):
    tl.device_print("x is", tl.load(x))
    tl.device_assert(tl.load(x) > 0, "not positive")


def test_prints_and_assertions(capsys):
    with pytest.raises(kb.Error, match="not positive"), kb.capture() as program:
        talk[(1,)](torch.tensor([7]), num_warps=1)
        talk[(1,)](torch.tensor([0]), num_warps=1)
    assert "x is: 7" in capsys.readouterr().out
    assert [finding.line for finding in program.findings] == [line_of("tl.device_assert(")]
    assert kb.rerun(program.runs[1]).findings[0].kind == "assert"


def test_the_interpreter_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(kb.UnsupportedError, match="TRITON_INTERPRET"), kb.capture():
        triton.jit(shift.fn)[(4,)](X, torch.zeros(100), 100, 0.5, 32)
