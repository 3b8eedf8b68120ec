__device__ int base = 20;
__device__ int twice(int x) { return 2 * x; }