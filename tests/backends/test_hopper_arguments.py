from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kbench as kb
from kbench.core.driver_maps import drivers_bytes, from_drivers_bytes
from kbench.core.tensor_maps import ELEMENT_TYPES, TensorMap
from tests.backends.devices import BACKENDS

X = np.random.default_rng(0).standard_normal((6, 16), np.float32)[:, :12]

DOUBLE = r"""#include <cuda.h>
__global__ void twice(const __grid_constant__ CUtensorMap x, const CUtensorMap* y) {
  __shared__ alignas(128) float box[32];
  __shared__ uint64_t barrier;
  unsigned to = __cvta_generic_to_shared(box), at = __cvta_generic_to_shared(&barrier);
  int column = 8 * blockIdx.x, row = 4 * blockIdx.y;
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;"
               "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%1], [%2, {%3, %4}], [%0];"
               "{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }"
               :: "r"(at), "r"(to), "l"(&x), "r"(column), "r"(row) : "memory");
  for (float& each : box) each *= FACTOR;
  asm volatile("fence.proxy.async;"
               "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
               :: "l"(y), "r"(column), "r"(row), "r"(to) : "memory");
}"""
RANKS = '__global__ void ranks(int* y) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(y[blockIdx.x])); }'


def doubled(source, **options):
    kernel = kb.from_cuda(DOUBLE, defines={"FACTOR": 2})
    target = kb.tensor_map(kb.out(X.shape, X.dtype), (4, 8))
    return kb.run(kernel, source, target, grid=(2, 2), block=1, reference=lambda x: 2 * x, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_array_behind_a_tensor_map_is_an_ordinary_input_or_output(backend, tmp_path):
    run = doubled(kb.tensor_map(X, (4, 8), l2_promotion=128), backend=backend)
    run.assert_ok()
    assert "y float32[6, 12]: 72 of 72 match" in str(run)
    assert kb.writers(run).block[5, 11] == 3
    assert "x[5, 11]" in str(kb.explain(run, (5, 11)))
    assert kb.rerun(run, preset="large").ok
    kb.save(run, tmp_path / "run.kbench")
    np.testing.assert_array_equal(kb.rerun(kb.load(tmp_path / "run.kbench")).outputs[0], 2 * X)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: kb.tensor_map(X, (4, 3)), "a row of the box has 12 bytes"),
        (lambda: kb.tensor_map(X, (4, 16), swizzle=32), "the swizzle allows 32"),
        (lambda: kb.tensor_map(np.zeros((4, 6), np.float32), (4, 4)), "globalStrides has 24"),
        (lambda: kb.tensor_map(X.T, (4, 4)), "last axis is contiguous"),
        (lambda: kb.tensor_map(X, 4), r"each axis of \(6, 12\)"),
        (lambda: kb.tensor_map(X, (4, 4), swizzle=3), "Choose from None, 32, 64, 128"),
        (lambda: kb.tensor_map(X, (4, 4), element_type="float16"), "has 2 bytes"),
        (lambda: kb.tensor_map(X.view(np.int32), (4, 4), fill="nan"), "only a floating type"),
        (lambda: kb.tensor_map([1.0], 4), "Pass a NumPy"),
        (lambda: doubled(kb.tensor_map(X[:, 1:], (4, 8))), "'x': globalAddress must be aligned"),
        (lambda: doubled(X), r"Pass kb.tensor_map\(array, box\)"),
    ],
)
def test_a_bad_tensor_map_is_refused_with_the_reason(make, words):
    with pytest.raises(kb.Error, match=words):
        make()


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_launch_may_give_the_shape_of_its_clusters(backend, tmp_path):
    y = kb.out(16, np.int32)
    run = kb.run(kb.from_cuda(RANKS), y, grid=16, block=1, cluster=4, backend=backend)
    kb.save(run, tmp_path / "run.kbench")
    loaded = kb.load(tmp_path / "run.kbench")
    assert "grid 16, cluster 4" in str(loaded)
    for size, each in ((4, run), (4, kb.rerun(loaded)), (16, kb.rerun(run, cluster=16))):
        np.testing.assert_array_equal(each.outputs[0], np.arange(16) % size)


@pytest.mark.parametrize(
    ("attribute", "cluster", "words"),
    [
        ("", 3, "grid.x of 32"),
        ("", 32, "1 to 8, or 16 on request"),
        ("__cluster_dims__(2)", 4, "compiled for clusters of 2"),
        ("__cluster_dims__(16)", None, r"Pass cluster=\(16, 1, 1\)"),
        ("__launch_bounds__(32, 1, 2)", 4, "allow 2"),
    ],
)
def test_a_cluster_that_the_driver_would_refuse(attribute, cluster, words):
    kernel = kb.from_cuda(f"__global__ void {attribute} k() {{}}")
    with pytest.raises(kb.Error, match=words):
        kb.run(kernel, grid=32, block=1, cluster=cluster)


@st.composite
def tensor_maps(draw):
    """Most are valid, and the others break one rule or two."""

    def mostly(good, bad):
        return draw(st.sampled_from(bad) if draw(st.integers(0, 40)) == 20 else good)

    def each(count, good, bad):
        return tuple(mostly(good, bad) for _ in range(count))

    rank, element_type = draw(st.integers(1, 5)), draw(st.integers(0, len(ELEMENT_TYPES) - 1))
    row = mostly(st.sampled_from([16, 32, 64, 128]), [8, 24, 256]) // ELEMENT_TYPES[element_type][1]
    is_im2col, corner = rank > 2 and draw(st.booleans()), (st.integers(-3, 3), [-17, 16, 128, -129])
    return TensorMap(
        element_type,
        mostly(st.just(0), [8, 16]),
        each(rank, st.integers(8, 2**30), [0, 1] if is_im2col else [0, 1, 2**32, 2**32 + 1]),
        each(rank - 1, st.integers(0, 2**35 - 1).map(lambda n: 32 * n), [8, 16, 2**40]),
        (row, *each(1 if is_im2col else rank - 1, st.integers(1, 4), [0, 256, 257, 1024, 1025])),
        each(rank, st.integers(1, 8), [0, 9]),
        *(mostly(st.just(0), [1, 2, 1, 2, 3]), draw(st.integers(0, 3)), draw(st.integers(0, 3))),
        mostly(st.integers(0, int(element_type > 5)), [1]),
        tuple(each(2, *corner) for _ in range((rank - 2) * is_im2col)),
    )


@pytest.mark.gpu
@settings(max_examples=3000)
@given(tensor_maps())
def test_the_driver_refuses_the_maps_that_we_refuse_and_its_bytes_can_be_read(map):
    import cupy

    map = replace(map, address=cupy.cuda.alloc(256).ptr + map.address)
    data = drivers_bytes(map)
    assert (data is None) == bool(map.problem()), map.problem()
    assert data is None or from_drivers_bytes(data) == map
