// The same four kernels as kernels.cu.

__kernel void saxpy(__global const float *x, __global const float *y,
                    __global float *out, float a, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = a * x[i] + y[i];
}

__kernel void softmax(__global const float *x, __global float *out, int cols) {
    __local float red[256];
    int t = get_local_id(0), base = get_group_id(0) * cols;
    float top = -INFINITY;
    for (int c = t; c < cols; c += 256) top = fmax(top, x[base + c]);
    red[t] = top;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int s = 128; s > 0; s >>= 1) {
        if (t < s) red[t] = fmax(red[t], red[t + s]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    top = red[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0.0f;
    for (int c = t; c < cols; c += 256) sum += exp(x[base + c] - top);
    red[t] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int s = 128; s > 0; s >>= 1) {
        if (t < s) red[t] += red[t + s];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    sum = red[0];
    for (int c = t; c < cols; c += 256) out[base + c] = exp(x[base + c] - top) / sum;
}

__kernel void matmul(__global const float *a, __global const float *b,
                     __global float *out, int n, int k) {
    __local float ta[16][16], tb[16][16];
    int tx = get_local_id(0), ty = get_local_id(1);
    int col = get_global_id(0), row = get_global_id(1);
    float acc = 0.0f;
    for (int k0 = 0; k0 < k; k0 += 16) {
        ta[ty][tx] = a[row * k + k0 + tx];
        tb[ty][tx] = b[(k0 + ty) * n + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < 16; j++) acc += ta[ty][j] * tb[j][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[row * n + col] = acc;
}

__kernel void transpose(__global const float *x, __global float *out, int rows, int cols) {
    __local float tile[32][33];
    int tx = get_local_id(0), ty = get_local_id(1);
    int c0 = get_group_id(0) * 32, r0 = get_group_id(1) * 32;
    for (int j = 0; j < 32; j += 8) tile[ty + j][tx] = x[(r0 + ty + j) * cols + c0 + tx];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = 0; j < 32; j += 8) out[(c0 + ty + j) * rows + r0 + tx] = tile[tx][ty + j];
}
