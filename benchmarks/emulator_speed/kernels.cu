// The same four kernels as kernels.cl and triton_kernels.py.

__global__ void saxpy(const float* x, const float* y, float* out, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

__global__ void softmax(const float* x, float* out, int cols) {
    __shared__ float red[256];
    int t = threadIdx.x, base = blockIdx.x * cols;
    float top = -INFINITY;
    for (int c = t; c < cols; c += 256) top = fmaxf(top, x[base + c]);
    red[t] = top;
    __syncthreads();
    for (int s = 128; s > 0; s >>= 1) {
        if (t < s) red[t] = fmaxf(red[t], red[t + s]);
        __syncthreads();
    }
    top = red[0];
    __syncthreads();
    float sum = 0.0f;
    for (int c = t; c < cols; c += 256) sum += expf(x[base + c] - top);
    red[t] = sum;
    __syncthreads();
    for (int s = 128; s > 0; s >>= 1) {
        if (t < s) red[t] += red[t + s];
        __syncthreads();
    }
    sum = red[0];
    for (int c = t; c < cols; c += 256) out[base + c] = expf(x[base + c] - top) / sum;
}

__global__ void matmul(const float* a, const float* b, float* out, int n, int k) {
    __shared__ float ta[16][16], tb[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * 16 + tx, row = blockIdx.y * 16 + ty;
    float acc = 0.0f;
    for (int k0 = 0; k0 < k; k0 += 16) {
        ta[ty][tx] = a[row * k + k0 + tx];
        tb[ty][tx] = b[(k0 + ty) * n + col];
        __syncthreads();
        for (int j = 0; j < 16; j++) acc += ta[ty][j] * tb[j][tx];
        __syncthreads();
    }
    out[row * n + col] = acc;
}

__global__ void transpose(const float* x, float* out, int rows, int cols) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y;
    int c0 = blockIdx.x * 32, r0 = blockIdx.y * 32;
    for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = x[(r0 + ty + j) * cols + c0 + tx];
    __syncthreads();
    for (int j = 0; j < 32; j += 8) out[(c0 + ty + j) * rows + r0 + tx] = tile[tx][ty + j];
}
