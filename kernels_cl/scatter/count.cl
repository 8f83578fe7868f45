// How often each bin occurs in IN. A GPU counts with atomics, in local memory where the bins fit (see
// each_value.cl). On a CPU each work-item has a table of its own, and `add_tables` sums those.
//
// WIDTH   elements that IN reads at once.
// COPIES  on a CPU, interleaved copies of each count, so that a run of one bin does not wait on itself.

#if GPU_SHAPED && LOCAL_SLOTS
#define TALLY(bin, lane) atomic_inc(table + OWN_COPY(bin))
#elif GPU_SHAPED
#define TALLY(bin, lane) add_global(counts + (idx_t)bin, 1)
#else
#define TALLY(bin, lane) table[(size_t)bin * COPIES + lane % COPIES]++
#endif

#define TALLY_VECTOR(i) { \
    IN_T1 found[WIDTH]; \
    CAT(IN_T, _unpack)(IN_READ(i), found); \
    if (i + WIDTH <= size) { \
        UNROLL for (int l = 0; l < WIDTH; l++) TALLY(found[l], l); \
    } else { \
        UNROLL for (int l = 0; l < WIDTH; l++) if (i + l < size) TALLY(found[l], l); \
    } \
}

#if GPU_SHAPED

TALLY_KERNEL void count_bins(IN_PARAMS, __global ulong *counts, idx_t size, idx_t bins, idx_t spread) {
#if LOCAL_SLOTS
    __local uint table[LOCAL_SLOTS];
    CLEAR_LOCAL(table, bins);
#endif
    for (idx_t v = get_global_id(0); v < (size + WIDTH - 1) / WIDTH; v += get_global_size(0)) TALLY_VECTOR(v * WIDTH)
#if LOCAL_SLOTS
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_SLOT(bin, bins) {
        uint sum = 0;
        EACH_COPY(at, bin) sum += table[at];
        add_global(counts + bin, sum);
    }
#endif
}

#else

// A work-item takes `run` elements, which is fewer than 2^32, and its table starts every `pitch` entries.
KERNEL void count_bins(IN_PARAMS, __global uint *tables, idx_t size, idx_t pitch, idx_t run) {
    __global uint *table = tables + get_group_id(0) * pitch;
    for (idx_t k = 0; k < pitch; k++) table[k] = 0;
    idx_t first = (idx_t)get_group_id(0) * run, end = first + min(run, size - first);
    for (idx_t i = first; i < end; i += WIDTH) TALLY_VECTOR(i)
}

KERNEL void add_tables(
    __global const uint *tables, __global ulong *counts, idx_t bins, idx_t pitch, idx_t run, idx_t table_count
) {
    idx_t first = (idx_t)get_group_id(0) * run, end = first + min(run, bins - first);
    for (idx_t bin = first; bin < end; bin++) {
        ulong sum = 0;
        for (size_t table = 0; table < table_count; table++) {
            for (int copy = 0; copy < COPIES; copy++) sum += tables[table * pitch + (size_t)bin * COPIES + copy];
        }
        counts[bin] = sum;
    }
}

#endif
