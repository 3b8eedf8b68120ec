// Makes each texture that the file argv[1] describes, fetches from it, and writes the results to argv[2].
#include <cuda_runtime.h>
#include <cstdio>
#include <vector>

enum Memory { LINEAR, PITCHED, ARRAY };

struct Case {
  int memory, rank, width, height, depth, kind, bits, channels;
  int modes[3], filter, read_mode, normalized, count;
  float border[4];
};

template <class T>
__global__ void fetch(cudaTextureObject_t texture, int rank, const float4* places, T* results, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float4 at = places[i];
  if (rank == 0) results[i] = tex1Dfetch<T>(texture, (int)at.x);
  if (rank == 1) results[i] = tex1D<T>(texture, at.x);
  if (rank == 2) results[i] = tex2D<T>(texture, at.x, at.y);
  if (rank == 3) results[i] = tex3D<T>(texture, at.x, at.y, at.z);
}

static cudaResourceDesc upload(const Case& c, char* texels) {
  auto bits = [&](int channel) { return channel < c.channels ? c.bits : 0; };
  auto format = cudaCreateChannelDesc(bits(0), bits(1), bits(2), bits(3), (cudaChannelFormatKind)c.kind);
  size_t row = c.width * c.channels * c.bits / 8;
  cudaResourceDesc resource = {};
  if (c.memory == LINEAR) {
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {nullptr, format, row};
    cudaMalloc(&resource.res.linear.devPtr, row);
    cudaMemcpy(resource.res.linear.devPtr, texels, row, cudaMemcpyHostToDevice);
  } else if (c.memory == PITCHED) {
    resource.resType = cudaResourceTypePitch2D;
    auto& image = resource.res.pitch2D = {nullptr, format, (size_t)c.width, (size_t)c.height};
    cudaMallocPitch(&image.devPtr, &image.pitchInBytes, row, c.height);
    cudaMemcpy2D(image.devPtr, image.pitchInBytes, texels, row, row, c.height, cudaMemcpyHostToDevice);
  } else if (c.rank < 3) {
    resource.resType = cudaResourceTypeArray;
    cudaMallocArray(&resource.res.array.array, &format, c.width, c.rank > 1 ? c.height : 0);
    cudaMemcpy2DToArray(resource.res.array.array, 0, 0, texels, row, row, c.height, cudaMemcpyHostToDevice);
  } else {
    resource.resType = cudaResourceTypeArray;
    cudaMemcpy3DParms copy = {};
    copy.extent = make_cudaExtent(c.width, c.height, c.depth);
    cudaMalloc3DArray(&resource.res.array.array, &format, copy.extent);
    copy.srcPtr = make_cudaPitchedPtr(texels, row, c.width, c.height);
    copy.dstArray = resource.res.array.array;
    copy.kind = cudaMemcpyHostToDevice;
    cudaMemcpy3D(&copy);
  }
  return resource;
}

int main(int, char** argv) {
  FILE *input = fopen(argv[1], "rb"), *output = fopen(argv[2], "wb");
  for (Case c; fread(&c, sizeof c, 1, input);) {
    std::vector<char> texels(c.width * c.height * c.depth * c.channels * c.bits / 8), data(16 * c.count);
    if (!fread(texels.data(), texels.size(), 1, input) || !fread(data.data(), data.size(), 1, input)) return 1;
    cudaResourceDesc resource = upload(c, texels.data());
    cudaTextureDesc options = {};
    for (int axis = 0; axis < 3; axis++) options.addressMode[axis] = (cudaTextureAddressMode)c.modes[axis];
    for (int channel = 0; channel < 4; channel++) options.borderColor[channel] = c.border[channel];
    options.filterMode = (cudaTextureFilterMode)c.filter;
    options.readMode = (cudaTextureReadMode)c.read_mode;
    options.normalizedCoords = c.normalized;
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &options, nullptr);
    int status = cudaGetLastError();
    if (!status) {
      float4 *places, *results;
      cudaMalloc(&places, data.size());
      cudaMalloc(&results, data.size());
      cudaMemcpy(places, data.data(), data.size(), cudaMemcpyHostToDevice);
      int blocks = (c.count + 63) / 64;
      if (c.kind == cudaChannelFormatKindFloat || c.read_mode) {
        fetch<<<blocks, 64>>>(texture, c.rank, places, results, c.count);
      } else if (c.kind == cudaChannelFormatKindSigned) {
        fetch<<<blocks, 64>>>(texture, c.rank, places, (int4*)results, c.count);
      } else {
        fetch<<<blocks, 64>>>(texture, c.rank, places, (uint4*)results, c.count);
      }
      status = cudaMemcpy(data.data(), results, data.size(), cudaMemcpyDeviceToHost);
      cudaDestroyTextureObject(texture);
    }
    fwrite(&status, sizeof status, 1, output);
    fwrite(data.data(), data.size(), 1, output);
  }
  return fclose(output);
}
