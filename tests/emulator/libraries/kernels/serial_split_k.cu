// The slices of a matrix-vector product take turns at the output, under a semaphore in global memory.
__device__ int turn;

__device__ void wait_for(int ticket) {
    int seen = -1;
    while (__syncthreads_and(seen != ticket))
        if (threadIdx.x == 0) asm volatile("ld.global.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(&turn) : "memory");
}

__device__ void pass_to(int ticket) {
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("st.global.release.gpu.b32 [%0], %1;" ::"l"(&turn), "r"(ticket) : "memory");
}

__global__ void serial_split_k(const float* a, const float* x, float* y, int k) {
    float sum = 0;
    for (int i = blockIdx.x; i < k; i += gridDim.x) sum += a[threadIdx.x * k + i] * x[i];
    wait_for(blockIdx.x);
    y[threadIdx.x] = blockIdx.x ? y[threadIdx.x] + sum : sum;
    pass_to((blockIdx.x + 1) % gridDim.x);
}
