// Scans and reductions over logical warps of 8 lanes, which shuffle, and of 12, which use shared memory.
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

__global__ void cub_warp(const int* in, int* scanned, int* totals) {
    using Scan = cub::WarpScan<int, 8>;
    using Reduce = cub::WarpReduce<int, 12>;
    __shared__ Scan::TempStorage scan_storage[8];
    __shared__ Reduce::TempStorage reduce_storage[2];

    const int x = in[threadIdx.x];
    Scan(scan_storage[threadIdx.x / 8]).ExclusiveSum(x, scanned[threadIdx.x]);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (lane < 12) {
        const int total = Reduce(reduce_storage[warp]).Sum(x);
        if (lane == 0) totals[warp] = total;
    }
}
