import numpy as np
import pytest

import kbench as kb
from kbench.cli.results import result_of
from tests.backends.devices import BACKENDS

triton = pytest.importorskip("triton")
torch = pytest.importorskip("torch")
tl = triton.language

from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

X = np.arange(20 * 40, dtype=np.float32).reshape(20, 40)
BOX = (16, 32)


@triton.jit
def double(source, target):
    corner = [tl.program_id(0) * 16, tl.program_id(1) * 32]
    target.store(corner, 2 * source.load(corner))


@triton.jit
def double_through_own_descriptors(x, y, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [16, 32])
    double(source, tl.make_tensor_descriptor(y, [rows, columns], [columns, 1], [16, 32]))


@triton.jit
def negate(x, y):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + offsets, -tl.load(x + offsets))


def saved_and_rerun(run, folder):
    kb.save(run, folder / "run.kbench")
    return kb.rerun(kb.load(folder / "run.kbench"), backend="emulator")


@pytest.mark.parametrize("backend", BACKENDS)
def test_descriptors_from_the_host_become_tensor_maps(backend, tmp_path):
    maps = kb.tensor_map(X, BOX), kb.tensor_map(kb.out(X.shape, X.dtype), BOX)
    run = kb.run(kb.from_triton(double), *maps, grid=(2, 2), reference=lambda x: 2 * x, backend=backend)
    run.assert_ok()
    assert "cp.async.bulk.tensor" in run.kernel.stages[-1].text
    assert "for sm_90" in str(run) and result_of(run)["arch"] == "sm_90"
    assert kb.writers(run).block[19, 39] == 3
    np.testing.assert_array_equal(saved_and_rerun(run, tmp_path).outputs[0], 2 * X)


def test_tritons_own_descriptors_are_arguments_and_an_older_gpu_can_be_asked_for():
    source, target = (TensorDescriptor.from_tensor(torch.tensor(each), list(BOX)) for each in (X, 0 * X))
    kernel = kb.from_triton(double, arch="sm_80")
    run = kb.run(kernel, source, kb.inout(target), grid=(2, 2), reference=lambda x, y: 2 * x)
    assert run.ok and "for sm_80" in str(run) and "cp.async.bulk" not in run.kernel.stages[-1].text
    with pytest.raises(kb.Error, match="Choose 'sm_80' or 'sm_90'"):
        kb.from_triton(double, arch="sm_100")


@pytest.mark.parametrize("backend", BACKENDS)
def test_descriptors_made_on_the_device_get_scratch_memory(backend, tmp_path):
    kernel, y = kb.from_triton(double_through_own_descriptors), kb.out(X.shape, X.dtype)
    run = kb.run(kernel, X, y, *X.shape, grid=(2, 2), expected=2 * X, backend=backend)
    run.assert_ok()
    assert "tensormap.replace" in run.kernel.stages[-1].text and not run.hints
    assert saved_and_rerun(run, tmp_path).ok


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_program_of_several_blocks_is_a_cluster(backend, tmp_path):
    x = np.arange(3 * 1024, dtype=np.int32).reshape(3, 1024)
    kernel = kb.from_triton(negate, defines={"num_ctas": 2})
    run = kb.run(kernel, x, kb.out(x.shape, x.dtype), grid=3, expected=-x, backend=backend)
    run.assert_ok()
    again = saved_and_rerun(run, tmp_path)
    assert again.ok and "grid 6, cluster 2, block 128" in str(again)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_capture_compiles_each_kernel_for_what_it_needs(backend):
    where = "cpu" if backend == "emulator" else "cuda"
    x, rows = torch.tensor(X, device=where), torch.ones(3, 1024, dtype=torch.int32, device=where)
    y, z, negated = torch.zeros_like(x), torch.zeros_like(x), torch.zeros_like(rows)
    triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device=where))
    with kb.capture(backend=backend) as program:
        double[2, 2](*(TensorDescriptor.from_tensor(each, list(BOX)) for each in (x, y)))
        double_through_own_descriptors[2, 2](y, z, *x.shape)
        negate[(3,)](rows, negated, num_ctas=2)
        negate[(3,)](rows, negated)
    assert program.ok and not program.hints, str(program)
    plain = "sm_80" if backend == "emulator" else "sm_90"
    assert [result_of(run)["arch"] for run in program.runs] == ["sm_90", "sm_90", "sm_90", plain]
    for run, wanted in zip(program.runs, (2 * X, 4 * X, np.full((3, 1024), -1)), strict=False):
        np.testing.assert_array_equal(run.outputs, [wanted])
        np.testing.assert_array_equal(kb.rerun(run, backend="emulator").outputs, [wanted])


def test_a_capture_can_pose_as_hopper():
    with kb.capture(arch="sm_90") as program:
        assert torch.cuda.get_device_capability(0) == (9, 0)
        negate[(1,)](torch.ones(1024), torch.empty(1024))
    assert program.ok and "for sm_90" in str(program.runs[0])


def test_a_cooperative_grid_must_be_resident():
    x = torch.ones(1024)
    with kb.capture() as program, pytest.raises(RuntimeError, match="too many blocks"):
        negate[(9000,)](x, x, launch_cooperative_grid=True)
    assert "9,000 blocks must all be resident" in program.findings[0].message


def test_tritons_cublas_needs_no_gpu():
    from triton._C.libtriton import nvidia

    x, product = torch.tensor(X), torch.empty(20, 20)
    with kb.capture():
        nvidia.cublas.CublasLt(torch.empty(8)).matmul(x, x, product)
    np.testing.assert_allclose(product, X.astype(float) @ X.T, rtol=1e-6)
