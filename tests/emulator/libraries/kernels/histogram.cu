// A histogram kept per block, where the lanes that hold the same value elect one to add for them all.
__global__ void histogram(const unsigned char* in, unsigned* counts, int n) {
    __shared__ unsigned bins[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
    __syncthreads();
    for (int start = blockIdx.x * blockDim.x; start < n; start += gridDim.x * blockDim.x) {
        const int i = start + threadIdx.x;
        const unsigned present = __ballot_sync(~0u, i < n);
        if (i < n) {
            const unsigned peers = __match_any_sync(present, in[i]);
            if (__ffs(peers) - 1 == threadIdx.x % 32) atomicAdd(&bins[in[i]], __popc(peers));
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x)
        if (bins[i]) atomicAdd(&counts[i], bins[i]);
}
