// A single-pass scan with decoupled look-back. Tiles are handed out in the order in which blocks start.
#include <cuda/atomic>

enum Status : int { EMPTY, AGGREGATE, PREFIX };

constexpr int TILES = 16;
__device__ int next_tile, status[TILES], aggregates[TILES], prefixes[TILES];

__global__ void look_back(const int* in, int* out, int n) {
    using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
    __shared__ int tile, before, scan[2][64];
    const int t = threadIdx.x;
    if (t == 0) tile = atomicInc(reinterpret_cast<unsigned*>(&next_tile), gridDim.x - 1);
    __syncthreads();

    const int i = tile * 64 + t;
    int side = 0;
    scan[side][t] = i < n ? in[i] : 0;
    __syncthreads();
    for (int step = 1; step < 64; step *= 2, side ^= 1) {
        scan[side ^ 1][t] = scan[side][t] + (t >= step ? scan[side][t - step] : 0);
        __syncthreads();
    }

    if (t == 0) {
        aggregates[tile] = scan[side][63];
        Flag(status[tile]).store(AGGREGATE, cuda::memory_order_release);
        int sum = 0;
        for (int earlier = tile - 1; earlier >= 0; --earlier) {
            int seen;
            while ((seen = Flag(status[earlier]).load(cuda::memory_order_acquire)) == EMPTY) __nanosleep(20);
            sum += seen == PREFIX ? prefixes[earlier] : aggregates[earlier];
            if (seen == PREFIX) break;
        }
        prefixes[tile] = sum + scan[side][63];
        Flag(status[tile]).store(PREFIX, cuda::memory_order_release);
        before = sum;
    }
    __syncthreads();
    if (i < n) out[i] = before + scan[side][t];
}
