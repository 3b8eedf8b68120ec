// A running sum of each row, tile by tile, with the collectives sharing their storage.
#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

struct RunningTotal {
    int total;
    __device__ int operator()(int tile_total) {
        int before = total;
        total += tile_total;
        return before;
    }
};

template <int THREADS, int ITEMS, cub::BlockScanAlgorithm ALGORITHM>
__device__ void scan_row(const int* in, int* out, int n) {
    using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<int, THREADS, ALGORITHM>;
    using Store = cub::BlockStore<int, THREADS, ITEMS, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union {
        typename Load::TempStorage load;
        typename Scan::TempStorage scan;
        typename Store::TempStorage store;
    } storage;

    RunningTotal running{0};
    for (int start = 0; start < n; start += THREADS * ITEMS) {
        int items[ITEMS];
        Load(storage.load).Load(in + start, items, n - start, 0);
        __syncthreads();
        Scan(storage.scan).InclusiveSum(items, items, running);
        __syncthreads();
        Store(storage.store).Store(out + start, items, n - start);
        __syncthreads();
    }
}

__global__ void cub_block_scan(const int* in, int* out, int n) {
    in += blockIdx.x * n;
    out += blockIdx.x * n;
    if (blockIdx.x % 2)
        scan_row<128, 3, cub::BLOCK_SCAN_WARP_SCANS>(in, out, n);
    else
        scan_row<128, 3, cub::BLOCK_SCAN_RAKING>(in, out, n);
}
