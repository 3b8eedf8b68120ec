// Scatters into bins: a maximum by compare-and-swap, and a sum under a spin lock per bin.
__device__ int locks[8];

__device__ void atomic_max(float* address, float value) {
    int* bits = reinterpret_cast<int*>(address);
    int seen = atomicOr(bits, 0), expected;
    do {
        expected = seen;
        seen = atomicCAS(bits, expected, __float_as_int(fmaxf(value, __int_as_float(expected))));
    } while (seen != expected);
}

__global__ void scatter_locks(const float* values, const int* bins, float* tops, volatile double* sums) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, bin = bins[i];
    atomic_max(tops + bin, values[i]);
    while (atomicCAS(locks + bin, 0, 1)) {}
    __threadfence();
    sums[bin] = sums[bin] + values[i];
    __threadfence();
    atomicExch(locks + bin, 0);
}
