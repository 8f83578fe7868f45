// The smallest key of each segment of each row, in one read of the data, whatever its order.
//
// The k smallest elements of a row all lie in the k segments with the smallest minima, ties going to the earlier
// segment. So a selection among the minima, and another among those segments, replace one over the whole row.
// These are the delegates of Gaihre et al., "Dr. Top-k" (2021). Needs keys.cl.
//
// SEGMENT      elements in a segment: a power of two, and whole vectors.
// STORED       the unsigned type of KEY_BITS bits.
// INTERLEAVED  1 where neighbouring rows are neighbours in memory. IN is then read at (index, row), and the minima
//              are stored as (segment, row).
// GROUP        work-items in a group.
// TILE         elements for each group.

#if INTERLEAVED

KERNEL void select_minima(IN_PARAMS, __global STORED *minima, idx_t largest, idx_t rows, idx_t length) {
    const idx_t segments = (length + SEGMENT - 1) / SEGMENT, vectors = (rows + WIDTH - 1) / WIDTH;
    const idx_t run = GPU_SHAPED ? 1 : TILE / (SEGMENT * WIDTH), first = (idx_t)get_global_id(0) * run;
    for (idx_t job = first; job < min(first + run, segments * vectors); job++) {
        const idx_t segment = job / vectors, row = job % vectors * WIDTH;
        keys_t best = LAST_KEY;
        _Pragma("unroll 8") for (int i = 0; i < SEGMENT; i++)
            best = min(best, KEYS_OF(IN_READ(min(segment * SEGMENT + i, length - 1), row)));
        const key_t *lanes = (const key_t *)&best;
        EACH_LANE(l) if (row + l < rows) minima[segment * rows + row + l] = lanes[l];
    }
}

#else

// A word of padding to every 32 keeps the segments that a warp reads in different banks.
#define PADDED(i) ((i) + (i) / 32)

KERNEL __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void select_minima(IN_PARAMS, __global STORED *minima, idx_t largest, idx_t rows, idx_t length) {
    const uint tiles = (length + TILE - 1) / TILE, group = get_group_id(0);
    const idx_t row = group / tiles, first = (idx_t)(group % tiles) * TILE;
    minima += row * ((length + SEGMENT - 1) / SEGMENT) + first / SEGMENT;
#if GPU_SHAPED
    __local key_t keys[PADDED(TILE)];
    const uint item = get_local_id(0);
    IN_Leaves leaves[TILE / GROUP];
    UNROLL for (int r = 0; r < TILE / GROUP; r++)
        leaves[r] = IN_LOAD(row, min(first + (idx_t)item + r * GROUP, length - 1));
    UNROLL for (int r = 0; r < TILE / GROUP; r++)
        keys[PADDED(item) + PADDED(r * GROUP)] = KEYS_OF(IN_EVAL(leaves[r]).v0);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint start = item * SEGMENT; start < TILE && first + (idx_t)start < length; start += GROUP * SEGMENT) {
        key_t best = LAST_KEY;
        UNROLL for (int i = 0; i < SEGMENT; i++) best = min(best, keys[PADDED(start) + i]);
        minima[start / SEGMENT] = best;
    }
#else
    for (idx_t start = first; start < min(first + TILE, length); start += SEGMENT) {
        keys_t best = LAST_KEY;
        for (idx_t i = start; i < min(start + SEGMENT, length); i += WIDTH) best = min(best, KEYS_OF(IN_READ(row, i)));
        *minima++ = least(best);
    }
#endif
}

#endif
