// The least and the greatest of each work-group's share of IN. A NaN is both. A group with no share of
// its own repeats the last element.
//
// WIDTH       elements that IN reads at once.
// GROUP_SIZE  work-items in a group: a power of two.
// RESULT      the type of the two, which lie in memory as STORED_RESULT, at `found + 2 * (first + group)`.

#define LEAST(a, b) (b < a || b != b ? b : a)
#define GREATEST(a, b) (b > a || b != b ? b : a)

KERNEL __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void extremes(IN_PARAMS, __global STORED_RESULT *found, idx_t first, idx_t size) {
    idx_t vectors = (size + WIDTH - 1) / WIDTH, group = get_group_id(0);
#if GPU_SHAPED
    idx_t v = get_global_id(0), end = vectors, step = get_global_size(0);
#else
    idx_t share = (vectors - 1) / (idx_t)get_num_groups(0) + 1;
    idx_t v = group * share, end = min(v + share, vectors), step = 1;
#endif
    IN_T lows = IN_READ(min(v, vectors - 1) * WIDTH), highs = lows;
    for (v += step; v < end; v += step) {
        IN_T values = IN_READ(v * WIDTH);
        lows = LEAST(lows, values), highs = GREATEST(highs, values);
    }
    IN_T1 low[WIDTH], high[WIDTH];
    CAT(IN_T, _unpack)(lows, low);
    CAT(IN_T, _unpack)(highs, high);
    UNROLL for (int l = 1; l < WIDTH; l++) low[0] = LEAST(low[0], low[l]), high[0] = GREATEST(high[0], high[l]);

    __local IN_T1 group_low[GROUP_SIZE], group_high[GROUP_SIZE];
    int item = get_local_id(0);
    for (int others = GROUP_SIZE / 2; others; others /= 2) {
        if (item >= others && item < 2 * others) group_low[item] = low[0], group_high[item] = high[0];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < others) {
            low[0] = LEAST(low[0], group_low[item + others]);
            high[0] = GREATEST(high[0], group_high[item + others]);
        }
    }
    if (item == 0) {
        CAT(RESULT, _store)(found + 2 * (first + group), low[0]);
        CAT(RESULT, _store)(found + 2 * (first + group) + 1, high[0]);
    }
}
