// Sorts 128 keys in shared memory. Steps that stay within a warp need only __syncwarp.
#include <algorithm>
#include <cassert>

__global__ void bitonic_sort(double* keys) {
    __shared__ double staged[128];
    assert(blockDim.x == 128);
    const int t = threadIdx.x;
    staged[t] = keys[blockIdx.x * 128 + t];
    for (int run = 2; run <= 128; run *= 2)
        for (int gap = run / 2; gap; gap /= 2) {
            if (run > 32 && gap >= 16)
                __syncthreads();
            else
                __syncwarp();
            if (!(t & gap) && (staged[t] > staged[t + gap]) == !(t & run)) std::swap(staged[t], staged[t + gap]);
        }
    __syncwarp();
    keys[blockIdx.x * 128 + t] = staged[t];
}
