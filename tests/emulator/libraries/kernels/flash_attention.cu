// Causal attention with an online softmax: one thread per query, keys and values staged in shared memory.
#include <cmath>

template <int D, int TILE>
__global__ void flash_attention(const float* __restrict__ q, const float* __restrict__ k,
                                const float* __restrict__ v, float* __restrict__ out, int n, float scale) {
    extern __shared__ float staged[];
    float* keys = staged;
    float* values = staged + TILE * D;
    const size_t head = size_t(blockIdx.y) * n * D;
    const int row = blockIdx.x * blockDim.x + threadIdx.x;

    float query[D], sum[D] = {};
    if (row < n)
        for (int d = 0; d < D; ++d) query[d] = q[head + row * D + d] * scale;
    float top = -INFINITY, weight = 0;

    const int end = min(n, int((blockIdx.x + 1) * blockDim.x));
    for (int start = 0; start < end; start += TILE) {
        for (int i = threadIdx.x; i < TILE * D && start + i / D < end; i += blockDim.x) {
            keys[i] = k[head + start * D + i];
            values[i] = v[head + start * D + i];
        }
        __syncthreads();
        // Rows past the tile's end hold stale or unwritten keys, whose scores the mask discards.
        if (row < n && start <= row) {
            float scores[TILE], new_top = top;
#pragma unroll
            for (int j = 0; j < TILE; ++j) {
                float dot = 0;
                for (int d = 0; d < D; ++d) dot += query[d] * keys[j * D + d];
                scores[j] = start + j <= row ? dot : -INFINITY;
                new_top = fmaxf(new_top, scores[j]);
            }
            const float fade = __expf(top - new_top);
            weight *= fade;
            for (int d = 0; d < D; ++d) sum[d] *= fade;
            for (int j = 0; j < TILE && start + j <= row; ++j) {
                const float p = __expf(scores[j] - new_top);
                weight += p;
                for (int d = 0; d < D; ++d) sum[d] += p * values[j * D + d];
            }
            top = new_top;
        }
        __syncthreads();
    }
    if (row < n)
        for (int d = 0; d < D; ++d) out[head + row * D + d] = sum[d] / weight;
}
