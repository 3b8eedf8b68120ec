// Layer normalisation of half rows: 16-byte loads, and Welford's statistics merged by shuffles.
#include <cuda_fp16.h>

struct Moments {
    float mean, m2, count;
    __device__ void merge(const Moments& other) {
        const float total = count + other.count, delta = other.mean - mean;
        if (total == 0) return;
        mean += delta * other.count / total;
        m2 += other.m2 + delta * delta * count * other.count / total;
        count = total;
    }
};

union Packet {
    uint4 bits;
    half2 pairs[4];
};

__global__ void welford_layernorm(const half* in, const half* gain, half* out, int cols) {
    const int row = blockIdx.x * blockDim.y + threadIdx.y;
    const uint4* source = reinterpret_cast<const uint4*>(in + row * cols);
    Moments moments{};
    for (int i = threadIdx.x; i < cols / 8; i += warpSize) {
        Packet packet{__ldg(source + i)};
        for (half2 pair : packet.pairs) {
            moments.merge({__low2float(pair), 0, 1});
            moments.merge({__high2float(pair), 0, 1});
        }
    }
    for (int step = 16; step; step /= 2)
        moments.merge({__shfl_down_sync(~0u, moments.mean, step), __shfl_down_sync(~0u, moments.m2, step),
                       __shfl_down_sync(~0u, moments.count, step)});
    const float mean = __shfl_sync(~0u, moments.mean, 0);
    const float scale = __shfl_sync(~0u, rsqrtf(moments.m2 / moments.count + 1e-5f), 0);
    for (int i = threadIdx.x; i < cols / 8; i += warpSize) {
        Packet packet{source[i]};
        for (int j = 0; j < 4; ++j) {
            const float2 x = __half22float2(packet.pairs[j]);
            const half2 normal = __floats2half2_rn((x.x - mean) * scale, (x.y - mean) * scale);
            packet.pairs[j] = normal * reinterpret_cast<const half2*>(gain)[i * 4 + j];
        }
        reinterpret_cast<uint4*>(out + row * cols)[i] = packet.bits;
    }
}
