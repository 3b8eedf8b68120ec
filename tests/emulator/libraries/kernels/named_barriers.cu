// One warp fills two slots in turn and another empties them, each signalling through named barriers.
__device__ void arrive(int barrier) { asm volatile("bar.arrive %0, 64;" ::"r"(barrier) : "memory"); }
__device__ void await(int barrier) { asm volatile("bar.sync %0, 64;" ::"r"(barrier) : "memory"); }

__global__ void named_barriers(const float* in, float* out, int rows) {
    constexpr int FULL = 1, EMPTY = 3;
    __shared__ float slots[2][32];
    const int lane = threadIdx.x % 32;
    for (int row = 0; row < rows; ++row) {
        const int slot = row % 2;
        if (threadIdx.x < 32) {
            if (row >= 2) await(EMPTY + slot);
            slots[slot][lane] = in[row * 32 + lane];
            arrive(FULL + slot);
        } else {
            await(FULL + slot);
            out[row * 32 + lane] = 2 * slots[slot][31 - lane];
            if (row + 2 < rows) arrive(EMPTY + slot);
        }
    }
}
