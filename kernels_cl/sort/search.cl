// Binary search of a sorted table, for each element of IN. It follows key.cl.
//
// Every search takes the same steps and has no branch (Khuong and Morin, "Array layouts for comparison-based
// searching", 2017), so a vector of them runs side by side and their cache misses overlap. Needles often come in
// order, so a CPU first tries whether a whole vector lies at, or just after, the place of the one before.
//
// STORED   the type that the table is stored as.
// PAIRED   1 for complex values, which have a minor key.
// BEFORE   the comparison by which an entry is counted: < or <=.
// WIDTH    elements in a vector: more than 1, and 16 on a CPU.
// RUN      elements for each work-item.

#define KEY CAT(IN_T, _key)
#define MINOR_KEY CAT(IN_T, _minor_key)
#define TO_INDICES CAT(TO_IDX, WIDTH)
// How many entries count as just after.
#define NEAR 64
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
    idx_t latest = 0;
    for (idx_t i = (idx_t)get_global_id(0) * RUN, end = min(i + RUN, size); i < end; i += WIDTH) {
        IN_T needles = IN_READ(i);
        idx_t first = 0, span = length;
#if !GPU_SHAPED
        if (all(counted(table, latest, needles))) {
            for (idx_t reach = NEAR; reach; reach /= NEAR) {
                if (latest + reach < length && any(counted(table, latest + reach, needles))) break;
                first = latest, span = min(reach, length - latest);
            }
        }
#endif
        Indices low = first;
        for (idx_t left = span; left > 1; left -= left / 2) low += left / 2 & counted(table, low + left / 2, needles);
#if !GPU_SHAPED
        latest = low.sf;
#endif
        OUT_WRITE(CAT(convert_long, WIDTH)(low - counted(table, low, needles)), i);
    }
}
