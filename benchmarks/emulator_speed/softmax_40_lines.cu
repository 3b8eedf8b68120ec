constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;

__device__ float warp_max(float v) {
    for (int offset = 16; offset > 0; offset >>= 1) v = fmaxf(v, __shfl_xor_sync(0xffffffffu, v, offset));
    return v;
}

__device__ float warp_sum(float v) {
    for (int offset = 16; offset > 0; offset >>= 1) v += __shfl_xor_sync(0xffffffffu, v, offset);
    return v;
}

extern "C" __global__ void softmax_rows(const float* x, float* y, int cols) {
    __shared__ float maxima[kWarps];
    __shared__ float sums[kWarps];
    int lane = threadIdx.x % 32;
    int warp = threadIdx.x / 32;
    const float* in = x + blockIdx.x * cols;
    float* out = y + blockIdx.x * cols;

    float top = -INFINITY;
    for (int c = threadIdx.x; c < cols; c += kThreads) top = fmaxf(top, in[c]);
    top = warp_max(top);
    if (lane == 0) maxima[warp] = top;
    __syncthreads();
    top = warp_max(lane < kWarps ? maxima[lane] : -INFINITY);

    float total = 0.0f;
    for (int c = threadIdx.x; c < cols; c += kThreads) total += expf(in[c] - top);
    total = warp_sum(total);
    if (lane == 0) sums[warp] = total;
    __syncthreads();
    total = warp_sum(lane < kWarps ? sums[lane] : 0.0f);

    float scale = 1.0f / fmaxf(total, 1e-30f);
    for (int c = threadIdx.x; c < cols; c += kThreads) {
        out[c] = expf(in[c] - top) * scale;
    }
}
