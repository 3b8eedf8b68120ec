// (a + b).sum(0) in the style of a fusing compiler: tensors by value, with sizes and strides.
template <class T, int N>
struct Tensor {
    T* data;
    int64_t size[N];
    int64_t stride[N];
    __device__ T& operator[](int64_t i) { return data[i]; }
};

template <class T, int N>
struct alignas(sizeof(T) * N) Array {
    T items[N];
    __device__ void set(T value) {
        for (T& item : items) item = value;
    }
};

__global__ void tensor_structs(Tensor<float, 1> a, Tensor<float, 2> b, Tensor<float, 1> out) {
    const int64_t start = (blockIdx.x * int64_t(blockDim.x) + threadIdx.x) * 4;
    Array<float, 4> sum, loaded;
    sum.set(0);
    for (int64_t row = 0; row < b.size[0]; ++row) {
        for (int i = 0; i < 4; ++i)
            if (start + i < a.size[0]) loaded.items[i] = a[start + i] + b[row * b.stride[0] + (start + i) * b.stride[1]];
        // The lanes past the end add up garbage, which is never stored.
        for (int i = 0; i < 4; ++i) sum.items[i] += loaded.items[i];
    }
    if (start + 4 <= out.size[0])
        *reinterpret_cast<Array<float, 4>*>(&out[start]) = sum;
    else
        for (int i = 0; start + i < out.size[0]; ++i) out[start + i] = sum.items[i];
}
