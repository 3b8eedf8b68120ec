// A vectorised elementwise loop that takes its operation as a lambda, a virtual method or a function pointer.
#include <cmath>
#include <type_traits>

template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
    T lanes[N];
};

template <int N, class T, class Operation>
__device__ void for_each(const T* in, T* out, int n, Operation&& operation) {
    static_assert(std::is_floating_point<T>::value);
    const int start = (blockIdx.x * blockDim.x + threadIdx.x) * N;
    if (start + N <= n) {
        auto vector = *reinterpret_cast<const Vector<T, N>*>(in + start);
        for (T& lane : vector.lanes) lane = operation(lane);
        *reinterpret_cast<Vector<T, N>*>(out + start) = vector;
    } else {
        for (int i = start; i < n; ++i) out[i] = operation(in[i]);
    }
}

struct Activation {
    __device__ virtual float operator()(float x) const { return x; }
};
struct Gelu : Activation {
    __device__ float operator()(float x) const override { return x / 2 * (1 + std::erf(x * float(M_SQRT1_2))); }
};

__device__ float softplus(float x) { return std::log1p(std::exp(x)); }
__device__ float wave(float x) { return std::sin(x); }
__device__ float (*const finishes[])(float) = {wave, softplus};

__global__ void elementwise_lambdas(const float* in, float* out, int n, float gain, int finish, bool gelu) {
    Activation identity;
    Gelu smooth;
    const Activation& activation = gelu ? smooth : identity;
    for_each<4>(in, out, n, [&, gain](float x) { return finishes[finish](activation(gain * x)); });
}
