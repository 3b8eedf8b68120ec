// Reverses each row through shared memory, which cuda::memcpy_async fills under a cuda::barrier.
#include <cuda/barrier>

#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void pipeline_barrier(const float* in, float* out, int rows) {
    __shared__ float staged[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    const int t = threadIdx.x;
    if (t == 0) init(&barrier, blockDim.x);
    __syncthreads();
    for (int row = 0; row < rows; ++row) {
        cuda::memcpy_async(staged + t, in + row * 64 + t, sizeof(float), barrier);
        barrier.arrive_and_wait();
        out[row * 64 + t] = staged[63 - t];
        barrier.arrive_and_wait();
    }
}
