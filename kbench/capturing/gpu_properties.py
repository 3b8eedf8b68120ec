"""The stand-in GPU as CUDA's queries describe it."""

from functools import cache

from cuda.bindings import runtime

from kbench.capturing import emulated_gpu as gpu

# The field of cudaDeviceProp, the cudaDeviceAttr for each of its values, and the values. All others are 0.
_PROPERTIES: tuple[tuple[str, str, int | tuple[int, ...]], ...] = (
    ("totalGlobalMem", "", gpu.MEMORY),
    ("totalConstMem", "TotalConstantMemory", gpu.CONSTANT_MEMORY),
    ("sharedMemPerBlock", "MaxSharedMemoryPerBlock", gpu.SHARED_WITHOUT_OPT_IN),
    ("sharedMemPerBlockOptin", "MaxSharedMemoryPerBlockOptin", gpu.LIMITS.shared),
    ("sharedMemPerMultiprocessor", "MaxSharedMemoryPerMultiprocessor", gpu.SHARED_PER_MULTIPROCESSOR),
    ("reservedSharedMemPerBlock", "ReservedSharedMemoryPerBlock", gpu.RESERVED_SHARED),
    ("regsPerBlock", "MaxRegistersPerBlock", gpu.REGISTERS_PER_MULTIPROCESSOR),
    ("regsPerMultiprocessor", "MaxRegistersPerMultiprocessor", gpu.REGISTERS_PER_MULTIPROCESSOR),
    ("warpSize", "WarpSize", gpu.WARP_SIZE),
    ("maxThreadsPerBlock", "MaxThreadsPerBlock", gpu.LIMITS.threads),
    ("maxThreadsDim", "MaxBlockDimX MaxBlockDimY MaxBlockDimZ", gpu.LIMITS.block),
    ("maxGridSize", "MaxGridDimX MaxGridDimY MaxGridDimZ", gpu.LIMITS.grid),
    ("multiProcessorCount", "MultiProcessorCount", gpu.MULTIPROCESSORS),
    ("maxThreadsPerMultiProcessor", "MaxThreadsPerMultiProcessor", gpu.THREADS_PER_MULTIPROCESSOR),
    ("maxBlocksPerMultiProcessor", "MaxBlocksPerMultiprocessor", gpu.BLOCKS_PER_MULTIPROCESSOR),
    ("clockRate", "ClockRate", gpu.CLOCK_KILOHERTZ),
    ("memoryClockRate", "MemoryClockRate", gpu.MEMORY_CLOCK_KILOHERTZ),
    ("memoryBusWidth", "GlobalMemoryBusWidth", gpu.MEMORY_BUS_BITS),
    ("l2CacheSize", "L2CacheSize", gpu.L2_CACHE),
    ("persistingL2CacheMaxSize", "MaxPersistingL2CacheSize", gpu.L2_CACHE * 5 // 8),
    ("accessPolicyMaxWindowSize", "MaxAccessPolicyWindowSize", 128 << 20),
    ("memPitch", "MaxPitch", 2**31 - 1),
    ("textureAlignment", "TextureAlignment", gpu.PITCH_ALIGNMENT),
    ("asyncEngineCount", "AsyncEngineCount", 2),
    ("singleToDoublePrecisionPerfRatio", "SingleToDoublePrecisionPerfRatio", 2),
    ("deviceOverlap", "GpuOverlap", 1),
    ("canMapHostMemory", "CanMapHostMemory", 1),
    ("canUseHostPointerForRegisteredMem", "CanUseHostPointerForRegisteredMem", 1),
    ("hostRegisterSupported", "HostRegisterSupported", 1),
    ("concurrentKernels", "ConcurrentKernels", 1),
    ("unifiedAddressing", "UnifiedAddressing", 1),
    ("managedMemory", "ManagedMemory", 1),
    ("concurrentManagedAccess", "ConcurrentManagedAccess", 1),
    ("cooperativeLaunch", "CooperativeLaunch", 1),
    ("clusterLaunch", "ClusterLaunch", 1),
    ("memoryPoolsSupported", "MemoryPoolsSupported", 1),
    ("streamPrioritiesSupported", "StreamPrioritiesSupported", 1),
    ("globalL1CacheSupported", "GlobalL1CacheSupported", 1),
    ("localL1CacheSupported", "LocalL1CacheSupported", 1),
    ("computePreemptionSupported", "ComputePreemptionSupported", 1),
)
_TENSOR_MAP_ACCESS = 127
"""An attribute that only the driver has a name for."""


@cache
def properties(capability: tuple[int, int]) -> tuple[dict[str, tuple[int, ...]], dict[int, int]]:
    """By field, and by attribute. The driver numbers its attributes as the runtime does."""
    major, minor = capability
    rows = (
        *_PROPERTIES,
        ("major", "ComputeCapabilityMajor", major),
        ("minor", "ComputeCapabilityMinor", minor),
    )
    fields = {field: values if isinstance(values, tuple) else (values,) for field, _, values in rows}
    attributes = {
        int(getattr(runtime.cudaDeviceAttr, f"cudaDevAttr{name}")): value
        for field, names, _ in rows
        for name, value in zip(names.split(), fields[field], strict=False)
    }
    attributes[_TENSOR_MAP_ACCESS] = 1
    return fields, attributes
