// Scales each row to the range of e4m3, by a power of two, and converts it four elements at a time.
#include <cuda_bf16.h>
#include <cuda_fp8.h>

__global__ void fp8_quantize(const __nv_bfloat16* in, __nv_fp8_e4m3* out, float* restored) {
    const int start = (blockIdx.x * 32 + threadIdx.x) * 4;
    const __nv_bfloat162* pairs = reinterpret_cast<const __nv_bfloat162*>(in + start);
    const __nv_bfloat162 larger = __hmax2(__habs2(pairs[0]), __habs2(pairs[1]));
    const float top = __uint_as_float(__reduce_max_sync(~0u, __float_as_uint(float(__hmax(larger.x, larger.y)))));
    int exponent;
    frexpf(top, &exponent);
    const float scale = ldexpf(1, 8 - exponent);

    const float2 low = __bfloat1622float2(pairs[0]), high = __bfloat1622float2(pairs[1]);
    const __nv_fp8x4_e4m3 packed(make_float4(low.x * scale, low.y * scale, high.x * scale, high.y * scale));
    *reinterpret_cast<__nv_fp8x4_e4m3*>(out + start) = packed;
    for (int i = 0; i < 4; ++i) restored[start + i] = float(out[start + i]) / scale;
}
