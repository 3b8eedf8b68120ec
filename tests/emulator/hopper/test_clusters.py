"""Distributed shared memory, the cluster's barrier, and mbarriers without copies."""

import numpy as np
import pytest

import kbench as kb
from tests.emulator.launching import X, clean, launch, only_finding

GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;"
EXCHANGE = """__shared__ float tile[32];
    cg::cluster_group cluster = cg::this_cluster();
    const float* theirs = cluster.map_shared_rank(tile, (cluster.block_rank() + 1) % cluster.num_blocks());
    tile[t] = x[i];
    int fault = y[i];
    if (fault == 1) __syncthreads();
    else if (fault == 2) { __cluster_barrier_arrive_relaxed(); __cluster_barrier_wait(); }
    else if (fault == 3 && cluster.block_rank() > 0) __cluster_barrier_wait();
    else cluster.sync();
    if (fault == 4) { tile[t] += 1; __syncthreads(); }
    y[i] = theirs[31 - t];
    if (fault != 5) cluster.sync();"""
FAULTS = {
    1: ("race", "may not have started"),
    2: ("race", "nothing to order"),
    3: ("hang", "lacks 96 of its 128 threads"),
    4: ("race", "put cluster.sync() between"),
    5: ("race", "may have exited"),
}


def exchange(fault=0, **settings):
    """The kernel chooses its fault as it runs, since its header is slow to compile."""
    y = kb.inout(np.full(256, fault, np.float32))
    return launch(EXCHANGE, GROUPS, grid=8, block=32, cluster=4, y=y, **settings)


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_blocks_read_each_others_shared_memory(backend):
    y, _ = clean(exchange(backend=backend))
    np.testing.assert_array_equal(y, np.roll(X.reshape(2, 4, 32), -1, 1)[..., ::-1].ravel())


@pytest.mark.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_block_knows_its_place_in_a_cluster_of_two_axes(backend):
    body = """__shared__ int cell;
    cg::cluster_group cluster = cg::this_cluster();
    int* first = cluster.map_shared_rank(&cell, 0);
    int* row = z + 8 * (blockIdx.y * gridDim.x + blockIdx.x);
    row[0] = cluster.block_rank(); row[1] = cluster.block_index().x; row[2] = cluster.block_index().y;
    row[3] = cg::this_grid().cluster_rank(); row[4] = cg::this_grid().num_clusters();
    row[5] = cluster.query_shared_rank(cluster.map_shared_rank(first, 3));
    row[6] = cluster.query_shared_rank(&cell); row[7] = __isClusterShared(first);"""
    _, z = clean(launch(body, GROUPS, grid=(4, 4), block=1, cluster=(2, 2), backend=backend))
    y, x = np.divmod(np.arange(16), 4)
    rank = x % 2 + y % 2 * 2
    expected = np.broadcast_arrays(rank, x % 2, y % 2, x // 2 + y // 2 * 2, 4, 3, rank, 1)
    np.testing.assert_array_equal(z[:128].reshape(16, 8).T, expected)


def test_a_history_crosses_to_the_peer():
    assert "x[63]" in str(kb.explain(exchange(), 0))


def test_a_sample_takes_whole_clusters():
    assert "Those that ran: 4, 5, 6, 7." in exchange(blocks=[6]).unchecked[0]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_peers_memory_needs_the_clusters_barrier(fault):
    (finding,), (kind, words) = exchange(fault).findings, FAULTS[fault]
    assert finding.kind == kind
    assert words in finding.message


BARRIERS = "#include <cuda/barrier>\nusing Barrier = cuda::barrier<cuda::thread_scope_block>;"
COPY = """__shared__ alignas(16) float tile[256];
    #pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ Barrier bar;
    if (t == 0) init(&bar, 64);
    {publish}
    cuda::memcpy_async(tile + 4 * t, x + 4 * t, cuda::aligned_size_t<{alignment}>(16), bar); // here
    {wait}
    y[t] = tile[255 - t]; // here
    bar.arrive_and_wait();"""


@pytest.mark.parametrize("alignment", [4, 16], ids=["cp.async", "cp.async.bulk"])
def test_only_the_wait_at_its_barrier_completes_a_copy(alignment):
    def copy(wait):
        return launch(COPY.format(publish="__syncthreads();", alignment=alignment, wait=wait), BARRIERS)

    np.testing.assert_array_equal(clean(copy("bar.arrive_and_wait();"))[0][:64], X[:-65:-1])
    assert "wait at the mbarrier at bar" in only_finding(copy("__syncthreads();"), "race").message


def test_a_barrier_is_initialised_before_its_use():
    run = launch(COPY.format(publish="", alignment=16, wait="bar.arrive_and_wait();"), BARRIERS)
    assert "which initialises it" in only_finding(run, "race").message
