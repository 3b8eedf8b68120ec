"""Small functions for what OpenCL C lacks: 16-bit floats as values, and atomic sums of floats."""

FUNCTIONS = {
    "round_to_half": """\
static inline float round_to_half(float value) {
    ushort bits;
    vstore_half(value, 0, (half*)&bits);
    return vload_half(0, (half*)&bits);
}""",
    "round_double_to_half": """\
static inline float round_double_to_half(double value) {
    ushort bits;
    vstore_half(value, 0, (half*)&bits);
    return vload_half(0, (half*)&bits);
}""",
    "from_bfloat16": """\
static inline float from_bfloat16(bfloat16 value) {
    return as_float((uint)value << 16);
}""",
    "to_bfloat16": """\
static inline bfloat16 to_bfloat16(float value) {
    const uint bits = as_uint(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;  // Ties go to even.
}""",
    # The loops compare bits, not values, or a NaN would keep them going for ever.
    "atomic_add_float32": """\
static inline void atomic_add_float32(__global float* address, float value) {
    volatile __global uint* word = (volatile __global uint*)address;
    uint expected, found = *word;
    do {
        expected = found;
        found = atomic_cmpxchg(word, expected, as_uint(as_float(expected) + value));
    } while (found != expected);
}""",
    "atomic_add_float64": """\
static inline void atomic_add_float64(__global double* address, double value) {
    volatile __global ulong* word = (volatile __global ulong*)address;
    ulong expected, found = *word;
    do {
        expected = found;
        found = atom_cmpxchg(word, expected, as_ulong(as_double(expected) + value));
    } while (found != expected);
}""",
}
