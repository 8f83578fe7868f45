// Binary search of a sorted table, for each element of IN. It follows key.cl.
//
// Every search takes the same steps and has no branch (Khuong and Morin, "Array layouts for comparison-based
// searching", 2017), so WIDTH of them run side by side and their cache misses overlap.
//
// STORED   the type that the table is stored as.
// PAIRED   1 for complex values, which have a minor key.
// RIGHT    1 to count the entries that equal a needle too.
// RUN      elements for each work-item.

#define KEY CAT(IN_T1, _key)
#define MINOR_KEY CAT(IN_T1, _minor_key)

INLINE bool precedes(__global const STORED *entry, IN_T1 needle, bool right) {
    IN_T1 value = CAT(IN_T1, _load)(entry);
#if PAIRED
    if (KEY(value) == KEY(needle)) return right ? MINOR_KEY(value) <= MINOR_KEY(needle) : MINOR_KEY(value) < MINOR_KEY(needle);
#endif
    return (KEY(value) < KEY(needle)) | (right & (KEY(value) == KEY(needle)));
}

KERNEL void search(IN_PARAMS, OUT_PARAMS, __global const STORED *table, idx_t offset, idx_t length, idx_t size) {
    table += offset;
    for (idx_t i = (idx_t)get_global_id(0) * RUN, end = min(i + RUN, size); i < end; i += WIDTH) {
        IN_T1 needles[WIDTH];
        CAT(IN_T, _unpack)(IN_READ(i), needles);
        idx_t low[WIDTH] = {0};
        for (idx_t left = length; left > 1; left -= left / 2)
            UNROLL for (int l = 0; l < WIDTH; l++)
                low[l] += left / 2 & -(idx_t)precedes(table + low[l] + left / 2, needles[l], RIGHT);
        long found[WIDTH];
        UNROLL for (int l = 0; l < WIDTH; l++) found[l] = low[l] + precedes(table + low[l], needles[l], RIGHT);
        OUT_WRITE(CAT(OUT_T, _pack)(found), i);
    }
}
