"""How the blocks of a cluster hand each other values in CUDA.

Each value is stored straight into the other block's shared memory, and counted there on an mbarrier. That is
much faster than a barrier of the cluster, which would first wait for all of the block's writes to memory.
"""

_ADDRESS = "(unsigned)__cvta_generic_to_shared({})"
_ARRIVALS = _ADDRESS.format("arrivals")

EXPECT = f"""\
__device__ inline void expect_from_cluster(unsigned long long* arrivals, int bytes) {{
    const unsigned address = {_ARRIVALS};
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(address) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
        :: "r"(address), "r"(bytes) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}}"""
ANNOUNCE = 'asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");'
"""Tells the cluster that this block has started, and expects its values."""
AWAIT_ANNOUNCEMENTS = 'asm volatile("barrier.cluster.wait;" ::: "memory");'
RECEIVE = f"""\
__device__ inline void receive_from_cluster(unsigned long long* arrivals) {{
    const unsigned address = {_ARRIVALS};
    for (unsigned done = 0; !done;)
        asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;"
            " selp.b32 %0, 1, 0, p; }}" : "=r"(done) : "r"(address) : "memory");
}}"""
_CONSTRAINTS = {"float": "f", "double": "d", "long long": "l", "unsigned long long": "l"}


def send_function(kind: str, size: int) -> str:
    """For values of the C type `kind`, which has 4 or 8 bytes."""
    return f"""\
__device__ inline void send_to_block(int block, {kind}* slot, {kind} value, unsigned long long* arrivals) {{
    unsigned target = {_ADDRESS.format("slot")};
    unsigned counter = {_ARRIVALS};
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(target) : "r"(block));
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(counter) : "r"(block));
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b{8 * size} [%0], %1, [%2];"
        :: "r"(target), "{_CONSTRAINTS.get(kind, "r")}"(value), "r"(counter) : "memory");
}}"""
