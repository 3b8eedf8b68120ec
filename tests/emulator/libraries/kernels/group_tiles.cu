// A softmax with a tile of 16 threads per row, and a count of the positive inputs by coalesced groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cfloat>

namespace cg = cooperative_groups;

__global__ void group_tiles(const float* in, float* out, int* positives, int rows, int cols) {
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<16> tile = cg::tiled_partition<16>(block);
    const int row = blockIdx.x * tile.meta_group_size() + tile.meta_group_rank();
    if (row >= rows) return;
    in += row * cols;
    out += row * cols;

    float top = -FLT_MAX, sum = 0;
    for (int i = tile.thread_rank(); i < cols; i += tile.size()) {
        top = fmaxf(top, in[i]);
        if (in[i] > 0) {
            cg::coalesced_group active = cg::coalesced_threads();
            if (active.thread_rank() == 0) atomicAdd(positives, active.size());
        }
    }
    top = cg::reduce(tile, top, cg::greater<float>());
    for (int i = tile.thread_rank(); i < cols; i += tile.size()) sum += expf(in[i] - top);
    for (int step = tile.size() / 2; step; step /= 2) sum += tile.shfl_xor(sum, step);
    for (int i = tile.thread_rank(); i < cols; i += tile.size()) out[i] = expf(in[i] - top) / sum;
}
