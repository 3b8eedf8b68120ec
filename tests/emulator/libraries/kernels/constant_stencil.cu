// A 3 x 3 blur with its weights in constant memory, and a tile whose halo is clamped at the edges.
__constant__ float weights[3][3] = {{1, 2, 1}, {2, 4, 2}, {0, -1, 3}};

__global__ void constant_stencil(const float* in, float* out, int2 size) {
    __shared__ float tile[10][18];
    const int2 corner = make_int2(blockIdx.x * 16, blockIdx.y * 8);
    for (int y = threadIdx.y; y < 10; y += blockDim.y)
        for (int x = threadIdx.x; x < 18; x += blockDim.x)
            tile[y][x] = in[min(max(corner.y + y - 1, 0), size.y - 1) * size.x + min(max(corner.x + x - 1, 0), size.x - 1)];
    __syncthreads();
    const int x = corner.x + threadIdx.x, y = corner.y + threadIdx.y;
    if (x >= size.x || y >= size.y) return;
    float sum = 0;
    for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j) sum += weights[i][j] * tile[threadIdx.y + i][threadIdx.x + j];
    out[y * size.x + x] = sum;
}
