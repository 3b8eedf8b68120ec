// The tests find each line that should be named by the comment at its end.
#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

#include "kernels.cuh"

void overrun_in_blas(float* x);

struct alignas(16) Four {
    float values[4];
};

__global__ void sum(const float* x, float* y) {
    float total;
    total += x[0] + x[1];  // unset
    *y = total;
}

__global__ void copy_four(const float* x, float* y) {
    *(Four*)y = *(const Four*)(x + 1);  // wide
}

__global__ void insist(const float* x) {
    assert(*x > 0);  // device assert
}

__global__ void greedy(volatile float* x) {
    float kept[100];
#pragma unroll
    for (int i = 0; i < 100; i++) kept[i] = x[i];
#pragma unroll
    for (int i = 0; i < 100; i++) x[i] = kept[99 - i];
}

static int deeper(int depth) { return deeper(depth + 1) + 1; }

int fault(const char* name) {
    auto is = [&](const char* wanted) { return !strcmp(name, wanted); };
    float *x = ramp(8), *y = ramp(8), *fresh, host[16];
    cudaMalloc(&fresh, 32);
    if (is("kernels")) {
        scale<float, 3><<<1, 32>>>(x, y, 8);  // launch
        sum<<<1, 1>>>(ramp(4), ramp(1));
        copy_four<<<1, 1>>>(ramp(8), ramp(4));
        mirror<<<2, 4>>>((int*)ramp(8), (int*)ramp(8));
    }
    if (is("calls")) {
        sum<<<1, 2048>>>(x, y);                          // block
        cudaMemcpy(host, x, 64, cudaMemcpyDeviceToHost);  // long copy
        cudaMemcpy(host, x, 32, cudaMemcpyHostToDevice);  // direction
        cudaMemcpy(nullptr, x, 32, cudaMemcpyDefault);    // null
        greedy<<<1, 1024>>>(x);                           // registers
        overrun_in_blas(x);
        cudaFree(y);
        cudaFree(y);  // free
        return x[1];  // host touch
    }
    if (is("unwritten")) {
        scale<float, 3><<<1, 4>>>(x, fresh, 8);
        cudaMemcpy(host, fresh, 32, cudaMemcpyDeviceToHost);  // junk
        return fabs(host[7] - 21) > 1e-3 ? 9 : 0;
    }
    if (is("refused")) {
        cudaExtent extent = {};
        cudaMallocMipmappedArray(nullptr, nullptr, extent, 1);  // refused
    }
    if (is("device assert")) insist<<<1, 1>>>(x);
    if (is("exit")) exit(3);
    if (is("assert")) assert(!"host");             // host assert
    if (is("segfault")) printf("%s.", (char*)16);  // segfault
    if (is("overflow")) deeper(0);
    if (is("interrupt")) {
        kill(getpid(), SIGINT);
        for (;;) pause();
    }
    return 0;
}
