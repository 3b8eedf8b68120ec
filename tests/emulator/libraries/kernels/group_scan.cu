// A scan by tiles of two warps, over data that the block copied asynchronously.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

__global__ void group_scan(const int* in, int* out) {
    __shared__ alignas(16) int staged[128];
    cg::thread_block block = cg::this_thread_block();
    cg::memcpy_async(block, staged, in + blockIdx.x * 128, sizeof(staged));
    cg::wait(block);
    auto tile = cg::tiled_partition<64>(block);
    out[blockIdx.x * 128 + block.thread_rank()] = cg::inclusive_scan(tile, staged[block.thread_rank()]);
}
