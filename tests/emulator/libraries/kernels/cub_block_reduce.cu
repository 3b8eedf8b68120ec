// The sum and the position of the maximum of rows that are shorter than the block.
#include <cub/block/block_reduce.cuh>

struct Best {
    float value;
    int index;
};

__global__ void cub_block_reduce(const float* in, float* sums, int* positions, int n) {
    using Sum = cub::BlockReduce<float, 256>;
    using Max = cub::BlockReduce<Best, 256, cub::BLOCK_REDUCE_RAKING>;
    __shared__ Sum::TempStorage sum_storage;
    __shared__ Max::TempStorage max_storage;

    float x;  // Threads past the end leave it unset, and CUB is told to ignore them.
    if (threadIdx.x < n) x = in[blockIdx.x * n + threadIdx.x];
    float sum = Sum(sum_storage).Sum(x, n);
    auto larger = [](const Best& a, const Best& b) { return b.value > a.value ? b : a; };
    Best best = Max(max_storage).Reduce(Best{x, int(threadIdx.x)}, larger, n);
    if (threadIdx.x == 0) {
        sums[blockIdx.x] = sum;
        positions[blockIdx.x] = best.index;
    }
}
