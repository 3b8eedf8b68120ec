extern __device__ int base;
__device__ int twice(int);
__managed__ int result;
__global__ void use() { result = twice(base + 1); }
int main() { use<<<1, 1>>>(); cudaDeviceSynchronize(); return result; }