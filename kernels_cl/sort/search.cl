// Binary search of a sorted table, for each element of IN. It follows key.cl.
//
// Every search takes the same steps and has no branch (Khuong and Morin, "Array layouts for comparison-based
// searching", 2017), so a vector of them runs side by side and their cache misses overlap.
//
// STORED   the type that the table is stored as.
// PAIRED   1 for complex values, which have a minor key.
// BEFORE   the comparison by which an entry is counted: < or <=.
// WIDTH    elements in a vector: more than 1.
// RUN      elements for each work-item.

#define KEY CAT(IN_T, _key)
#define MINOR_KEY CAT(IN_T, _minor_key)
#define TO_INDICES CAT(TO_IDX, WIDTH)
typedef CAT(CAT(idx, WIDTH), _t) Indices;

// All ones in each lane whose entry is counted.
INLINE Indices counted(__global const STORED *table, Indices at, IN_T needles) {
    IN_T entries = CAT(IN_T, _gather)(table, at);
#if PAIRED
    return TO_INDICES(KEY(entries) == KEY(needles) ? MINOR_KEY(entries) BEFORE MINOR_KEY(needles)
                                                   : KEY(entries) < KEY(needles));
#else
    return TO_INDICES(KEY(entries) BEFORE KEY(needles));
#endif
}

KERNEL void search(IN_PARAMS, OUT_PARAMS, __global const STORED *table, idx_t offset, idx_t length, idx_t size) {
    table += offset;
    for (idx_t i = (idx_t)get_global_id(0) * RUN, end = min(i + RUN, size); i < end; i += WIDTH) {
        IN_T needles = IN_READ(i);
        Indices low = 0;
        for (idx_t left = length; left > 1; left -= left / 2) low += left / 2 & counted(table, low + left / 2, needles);
        OUT_WRITE(CAT(convert_long, WIDTH)(low - counted(table, low, needles)), i);
    }
}
