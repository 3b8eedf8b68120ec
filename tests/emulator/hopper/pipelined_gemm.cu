// c = a @ b.T in clusters of two blocks, which each load half of b for both. Two warpgroups multiply, and
// one more warp loads.
#include <primitives.cuh>

constexpr int STAGES = 2, ROWS = 128, COLUMNS = 16, DEPTH = 16;

__global__ void __cluster_dims__(2) gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                                         const __grid_constant__ CUtensorMap c, int steps) {
  __shared__ alignas(256) __nv_bfloat16 a_tiles[STAGES][ROWS * DEPTH], b_tiles[STAGES][COLUMNS * DEPTH];
  __shared__ alignas(128) float c_tile[ROWS][COLUMNS];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  const int t = threadIdx.x, rank = own_rank();
  for (int s = 0; s < STAGES && t == 0; s++) {
    init(&full[s], 1);
    init(&empty[s], 4);
  }
  sync_cluster();  // After the barriers are initialised.

  if (t == 256) {
    for (int step = 0; step < steps; step++) {
      const int s = step % STAGES;
      wait(&empty[s], (step / STAGES & 1) ^ 1);
      expect(&full[s], sizeof a_tiles[s] + sizeof b_tiles[s]);
      load(a_tiles[s], &a, step * DEPTH, blockIdx.x * ROWS, &full[s]);
      load_for_both(b_tiles[s] + rank * 8 * DEPTH, &b, step * DEPTH, rank * 8, &full[s]);
    }
  } else if (t < 256) {
    float sums[8] = {};
    for (int step = 0; step < steps; step++) {
      const int s = step % STAGES;
      wait(&full[s], step / STAGES & 1);
      multiply(sums, a_tiles[s] + t / 128 * 64 * DEPTH, b_tiles[s]);
      wait_for_products<1>(sums);
      if (step > 0 && t % 128 < 2) arrive(&empty[(step - 1) % STAGES], t % 2);
    }
    wait_for_products<0>(sums);
    for (int i = 0; i < 8; i++) c_tile[t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2 + i % 2] = sums[i];
    fence_proxy();
    asm volatile("bar.sync 1, 256;" ::: "memory");
    if (t == 0) {
      store(&c, 0, blockIdx.x * ROWS, c_tile);
      wait_for_stores();
    }
  }
  sync_cluster();  // Before any block exits.
}
