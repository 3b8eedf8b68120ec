// Every block publishes a partial sum, and the last one to finish adds them up.
__device__ unsigned finished = 0;
__device__ volatile float partials[64];

__device__ float block_sum(float x) {
    __shared__ float warps[32];
    for (int step = 16; step; step /= 2) x += __shfl_down_sync(~0u, x, step);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
    __syncthreads();
    if (threadIdx.x < 32) {
        x = threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : 0;
        for (int step = 16; step; step /= 2) x += __shfl_down_sync(~0u, x, step);
    }
    return x;
}

__global__ void last_block(const float* in, float* total, int n) {
    __shared__ bool is_last;
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += in[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last) {
        sum = block_sum(threadIdx.x < gridDim.x ? partials[threadIdx.x] : 0);
        if (threadIdx.x == 0) {
            *total = sum;
            finished = 0;
        }
    }
}
