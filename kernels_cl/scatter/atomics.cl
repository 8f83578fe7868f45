// Atomic operations that OpenCL C 1.2 lacks.

#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

// A value that others may be changing, read to see whether an atomic is needed at all. A stale one only
// costs that atomic. Elsewhere than on NVIDIA's hardware the read is itself atomic, and so no data race.
#if NVIDIA
#define GLIMPSE(p) (*(p))
#else
#define GLIMPSE(p) atomic_or(p, 0)
#endif

// Adds to a 64-bit integer by halves. Whoever wraps the low half carries, so the sum is right once all
// have finished. In local memory this is also faster than a GPU's own 64-bit atomic.
#define ADD_BY_HALVES(space) \
    space uint *halves = (space uint *)sum; \
    uint low = (uint)value, high = (uint)(value >> 32); \
    if (low) high += atomic_add(halves, low) > ~low; \
    if (high) atomic_add(halves + 1, high);

INLINE void add_local(__local ulong *sum, ulong value) { ADD_BY_HALVES(__local) }

INLINE void add_global(__global ulong *sum, ulong value) {
#ifdef cl_khr_int64_base_atomics
    if (value) atom_add(sum, value);
#else
    ADD_BY_HALVES(__global)
#endif
}
