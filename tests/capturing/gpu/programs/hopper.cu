// Prints what the runtime answers about clusters and tensor maps. hopper.txt has the answers of an H200.
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>

#define SAY(what, call) printf("%s: %s\n", what, ((call), cudaGetErrorName(cudaGetLastError())))

__device__ void note_rank(int* ranks) {
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(ranks[blockIdx.x + gridDim.x * blockIdx.y]));
}
__global__ void plain(int* ranks) { note_rank(ranks); }
__global__ void later(int* ranks) { note_rank(ranks); }
__global__ void __cluster_dims__(2) pairs(int* ranks) { note_rank(ranks); }
__global__ void __cluster_dims__() needy(int* ranks) { note_rank(ranks); }
__global__ void __launch_bounds__(32, 1, 2) bounded(int* ranks) { note_rank(ranks); }

struct Maps {
    int unused;
    CUtensorMap by_value;
    const CUtensorMap* in_memory;
};

// Both maps describe a matrix of 4 by 8. A box of 2 by 4 goes from one to the other.
__global__ void move_box(const __grid_constant__ Maps maps) {
    __shared__ alignas(128) float box[8];
    unsigned to = __cvta_generic_to_shared(box);
    __shared__ unsigned long long barrier;
    unsigned at = __cvta_generic_to_shared(&barrier);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(at) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32;" ::"r"(at) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {4, 1}], [%2];"
                 ::"r"(to), "l"(&maps.by_value), "r"(at) : "memory");
    asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" ::"r"(at) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 2}], [%1];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(maps.in_memory), "r"(to) : "memory");
}

static int* ranks;
static cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeClusterDimension}, {cudaLaunchAttributeCooperative}};

static cudaLaunchConfig_t config(dim3 grid, dim3 cluster, bool is_cooperative = false) {
    attributes[0].val.clusterDim = {cluster.x, cluster.y, cluster.z};
    attributes[1].val.cooperative = is_cooperative;
    return {grid, 1, 0, 0, attributes, 2};
}

static void launch(void (*kernel)(int*), dim3 grid, dim3 cluster, bool is_cooperative = false) {
    cudaLaunchConfig_t made = config(grid, cluster, is_cooperative);
    cudaLaunchKernelEx(&made, kernel, ranks);
}

static void print_ranks() {
    int host[8];
    cudaMemcpy(host, ranks, sizeof host, cudaMemcpyDeviceToHost);
    for (int rank : host) printf("%d ", rank);
    printf("are the ranks\n");
}

static void ask_about_clusters() {
    cudaMalloc(&ranks, 1 << 16);
    SAY("2x2", launch(plain, {4, 2}, {2, 2}));
    print_ranks();
    SAY("compiled in", (pairs<<<8, 1>>>(ranks)));
    print_ranks();
    SAY("no multiple", launch(plain, 6, 4));
    SAY("no multiple, compiled in", (pairs<<<3, 1>>>(ranks)));
    SAY("not as compiled", launch(pairs, 8, 4));
    SAY("no shape", (needy<<<8, 1>>>(ranks)));
    SAY("beyond the bounds", launch(bounded, 8, 4));
    SAY("zeros", launch(plain, 8, {0, 0, 0}));
    SAY("16", launch(plain, 16, 16));
    SAY("opt in", cudaFuncSetAttribute(plain, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    SAY("16 again", launch(plain, 16, 16));
    SAY("32", launch(plain, 32, 32));
    SAY("cooperative", launch(plain, 8192, 2, true));
    SAY("set, compiled in", cudaFuncSetAttribute(pairs, cudaFuncAttributeRequiredClusterWidth, 4));
    SAY("set x", cudaFuncSetAttribute(later, cudaFuncAttributeRequiredClusterWidth, 4));
    SAY("set y", cudaFuncSetAttribute(later, cudaFuncAttributeRequiredClusterHeight, 1));
    SAY("set z", cudaFuncSetAttribute(later, cudaFuncAttributeRequiredClusterDepth, 1));
    SAY("as set", (later<<<8, 1>>>(ranks)));
    print_ranks();

    cudaFuncAttributes found;
    cudaFuncGetAttributes(&found, pairs);
    int can, count = 0, largest[3] = {};
    cudaDeviceGetAttribute(&can, cudaDevAttrClusterLaunch, 0);
    cudaLaunchConfig_t made = config(16, 2);
    SAY("occupancy", cudaOccupancyMaxActiveClusters(&count, pairs, &made));
    made.numAttrs = 0;
    SAY("occupancy with no shape", cudaOccupancyMaxActiveClusters(largest, plain, &made));
    cudaOccupancyMaxPotentialClusterSize(largest, plain, &made);
    SAY("largest with no shape", cudaOccupancyMaxPotentialClusterSize(largest + 1, needy, &made));
    cudaOccupancyMaxPotentialClusterSize(largest + 2, pairs, &made);
    printf("%d %d %d %d, at most %d %d %d\n", can, found.clusterDimMustBeSet, found.requiredClusterWidth, count >= 66,
           largest[0], largest[1], largest[2]);
}

static int encode(CUtensorMap* map, float* matrix, cuuint32_t columns) {
    decltype(&cuTensorMapEncodeTiled) tiled;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&tiled, 12000, cudaEnableDefault);
    cuuint64_t shape[] = {8, 4}, strides[] = {32};
    cuuint32_t box[] = {columns, 2}, steps[] = {1, 1};
    return tiled(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, matrix, shape, strides, box, steps, {}, {}, {}, {});  // refused
}

static void use_tensor_maps() {
    float host[32], *source, *target;
    for (int i = 0; i < 32; i++) host[i] = i;
    for (float** each : {&source, &target}) {
        cudaMalloc(each, sizeof host);
        cudaMemcpy(*each, host, sizeof host, cudaMemcpyHostToDevice);
    }
    Maps maps = {};
    CUtensorMap map, *in_memory;
    encode(&maps.by_value, source, 4);
    encode(&map, target, 4);
    cudaMalloc(&in_memory, sizeof map);
    cudaMemcpy(in_memory, &map, sizeof map, cudaMemcpyHostToDevice);
    maps.in_memory = in_memory;
    SAY("move", (move_box<<<1, 1>>>(maps)));
    cudaMemcpy(host, target, sizeof host, cudaMemcpyDeviceToHost);
    printf("%g %g %g\n", host[16], host[20], host[27]);
    printf("a row of 12 bytes: %d\n", encode(&map, source, 3));
}

int main() {
    ask_about_clusters();
    use_tensor_maps();
}
