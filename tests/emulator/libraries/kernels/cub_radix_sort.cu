// Sorts each row and returns the order too.
#include <cub/cub.cuh>

__global__ void cub_radix_sort(const float* in, float* sorted, int* order) {
    constexpr int THREADS = 64, ITEMS = 4;
    using Sort = cub::BlockRadixSort<float, THREADS, ITEMS, int>;
    __shared__ Sort::TempStorage storage;

    const int row = blockIdx.x * THREADS * ITEMS;
    float keys[ITEMS];
    int places[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, in + row, keys);
    for (int i = 0; i < ITEMS; ++i) places[i] = threadIdx.x * ITEMS + i;
    Sort(storage).SortBlockedToStriped(keys, places);
    cub::StoreDirectStriped<THREADS>(threadIdx.x, sorted + row, keys);
    cub::StoreDirectStriped<THREADS>(threadIdx.x, order + row, places);
}
