// A 32 x 16 tile of a @ b per block of two warps: cp.async into two stages, ldmatrix, then mma.sync.
#include <cuda_bf16.h>
#include <cstdint>

__device__ __forceinline__ uint32_t shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// Fills the 16 bytes with zeros where `valid` is false.
__device__ __forceinline__ void copy_async(void* to, const void* from, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0));
}

__global__ void __launch_bounds__(64)
mma_pipeline(const __nv_bfloat16* a, const __nv_bfloat16* b, float* c, int m, int n, int k) {
    __shared__ __align__(16) __nv_bfloat16 a_tiles[2][32][24], b_tiles[2][16][24];
    const int t = threadIdx.x, warp = t / 32, lane = t % 32;
    const int row = blockIdx.y * 32, col = blockIdx.x * 16;

    auto fetch = [&](int step) {
        copy_async(&a_tiles[step % 2][t / 2][t % 2 * 8], a + (row + t / 2) * k + step * 16 + t % 2 * 8, row + t / 2 < m);
        if (t < 32) copy_async(&b_tiles[step % 2][t / 2][t % 2 * 8], b + (step * 16 + t / 2) * n + col + t % 2 * 8, true);
    };

    float sum[2][4] = {};
    fetch(0);
    asm volatile("cp.async.commit_group;");
    for (int step = 0; step < k / 16; ++step) {
        if (step + 1 < k / 16) fetch(step + 1);
        asm volatile("cp.async.commit_group;\ncp.async.wait_group 1;" ::: "memory");
        __syncthreads();
        uint32_t left[4], right[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(left[0]), "=r"(left[1]), "=r"(left[2]), "=r"(left[3])
                     : "r"(shared_address(&a_tiles[step % 2][warp * 16 + lane % 16][lane / 16 * 8])));
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                     : "r"(shared_address(&b_tiles[step % 2][lane % 16][lane / 16 * 8])));
#pragma unroll
        for (int j = 0; j < 2; ++j)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(sum[j][0]), "+f"(sum[j][1]), "+f"(sum[j][2]), "+f"(sum[j][3])
                         : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * j]), "r"(right[2 * j + 1]));
        __syncthreads();
    }
    for (int j = 0; j < 2; ++j)
        for (int lower = 0; lower < 2; ++lower)
            if (int r = row + warp * 16 + lower * 8 + lane / 4; r < m)
                *reinterpret_cast<float2*>(c + r * n + col + j * 8 + lane % 4 * 2) = {sum[j][2 * lower], sum[j][2 * lower + 1]};
}
