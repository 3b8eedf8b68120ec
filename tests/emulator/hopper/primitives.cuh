// Hopper's instructions, one function each.
#include <cuda.h>
#include <cuda_bf16.h>
#include <cstdint>

#define INLINE __device__ __forceinline__
#define ACC(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])

INLINE uint32_t at(const void* p) { return (uint32_t)__cvta_generic_to_shared(p); }
INLINE uint32_t in_block(const void* p, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(at(p)), "r"(rank));
  return mapped;
}
INLINE int own_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
INLINE void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void init(uint64_t* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at(bar)), "r"(count) : "memory");
}
INLINE void expect(uint64_t* bar, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at(bar)), "r"(bytes) : "memory");
}
INLINE void arrive(uint64_t* bar, int rank) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_block(bar, rank)) : "memory");
}
INLINE void wait(uint64_t* bar, int parity) {
  asm volatile("{\n.reg .pred done;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra AGAIN;\n}"
               ::"r"(at(bar)), "r"(parity) : "memory");
}

INLINE void load(void* to, const CUtensorMap* map, int x, int y, uint64_t* bar) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(at(to)), "l"(map), "r"(x), "r"(y), "r"(at(bar)) : "memory");
}
INLINE void load_for_both(void* to, const CUtensorMap* map, int x, int y, uint64_t* bar) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(at(to)), "l"(map), "r"(x), "r"(y), "r"(at(bar)), "h"((short)3) : "memory");
}
INLINE void store(const CUtensorMap* map, int x, int y, const void* from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\ncp.async.bulk.commit_group;"
               ::"l"(map), "r"(x), "r"(y), "r"(at(from)) : "memory");
}
INLINE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Rows of 16 bfloat16, with the 32-byte swizzle.
INLINE uint64_t descriptor(const void* p) { return (at(p) & 0x3ffff) >> 4 | 1ull << 16 | (256ull >> 4) << 32 | 3ull << 62; }
INLINE void multiply(float (&d)[8], const void* a, const void* b) {
  asm volatile("wgmma.fence.sync.aligned;" : ACC(d)::"memory");
  asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
               : ACC(d) : "l"(descriptor(a)), "l"(descriptor(b)) : "memory");
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int pending> INLINE void wait_for_products(float (&d)[8]) {
  asm volatile("wgmma.wait_group.sync.aligned %8;" : ACC(d) : "n"(pending) : "memory");
}
